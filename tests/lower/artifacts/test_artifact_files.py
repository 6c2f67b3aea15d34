"""The file itself: old ones stay readable, and bad ones say what is wrong."""

import json
import os
import pickle
import random
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import ir
import lower
from ir.formats.storage import Source
from lower.artifacts import contents

SAMPLE = Path(__file__).parent / "samples/version1.lowered"
DOCS = Path(__file__).parents[3] / "docs/deployment.md"


def sample_graph():
    """What `SAMPLE` was exported from, with its gradient. The sample stays as it is when the format moves on."""
    g = ir.create_context().create_graph()
    x, ids = g.input(ir.f32["batch", 2], "x"), g.input(ir.i32["batch"], "ids")
    wide = g.constant(ir.i64[2000], np.arange(2000) << 40).gather(ids).set_name("lookup")
    return g.set_output_node({"y": x * g.parameter("w", np.float32([2, 3])), "wide": wide}).finalize()


def check_sample(function):
    result = function([[1, 2], [3, 4]], ids=[1, 1999])
    assert (result["y"].tolist(), result["wide"].tolist()) == ([[2, 6], [6, 12]], [1 << 40, 1999 << 40])
    with pytest.raises(ir.RunError, match=r"'lookup'.*index 2000 is out of range"):
        function([[1, 2]], [2000])


def rewritten(tmp_path, manifest=None, **members):
    """The sample with valid checksums, after `manifest` has edited it and with other members by folder."""
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(path := tmp_path / "edited.lowered", "w") as new:
        for name in old.namelist():
            data = members.get(name.partition("/")[0], old.read(name))
            if name == "lowered.json" and manifest:
                manifest(parsed := json.loads(data))
                data = json.dumps(parsed)
            if data is not None:
                new.writestr(name, data)
    return path


@pytest.mark.filterwarnings("ignore:JAX .* cannot read")
def test_version_1_still_runs(monkeypatch):
    for name in "load", "loads", "Unpickler":
        monkeypatch.setattr(pickle, name, None)
    check_sample(lower.load_exported(SAMPLE))
    assert str(contents.read(Source(SAMPLE.read_bytes(), "sample")).modules[0].kept()) == str(sample_graph())


def test_a_module_that_jax_cannot_read_is_lowered_again(tmp_path):
    with pytest.warns(RuntimeWarning, match="the graph that it keeps is lowered again"):
        check_sample(lower.load_exported(rewritten(tmp_path, modules=b"from another age")))


def test_a_calling_convention_that_jax_has_dropped_is_lowered_again(tmp_path, monkeypatch):
    monkeypatch.setattr(jax.export, "minimum_supported_calling_convention_version", 1000)
    with pytest.warns(RuntimeWarning, match="what JAX 0.4.1 wrote"):
        check_sample(lower.load_exported(rewritten(tmp_path, lambda m: m.update(jax="0.4.1"))))


def test_an_unreadable_module_without_a_graph_is_an_error(tmp_path):
    path = rewritten(tmp_path, lambda m: m["modules"][0].update(graph=None), modules=b"from another age")
    with pytest.raises(ir.FormatError, match=r"cannot be lowered again.*keeps no graph"):
        check_sample(lower.load_exported(path))


def test_every_truncation_says_so():
    data = SAMPLE.read_bytes()
    for length in [*range(1, 64), *range(64, len(data), 97), *range(len(data) - 64, len(data))]:
        with pytest.raises(ir.FormatError, match="is truncated"):
            contents.read(Source(data[:length], "cut"))


def test_a_flipped_bit_is_found_or_harmless():
    def held(artifact):
        (module,) = artifact.modules
        return module.serialized, module.constants, str(module.kept()), artifact.parameters, artifact.messages

    data, generator, found = SAMPLE.read_bytes(), random.Random(0), 0
    expected = held(contents.read(Source(data, "whole")))
    for position in [*generator.sample(range(4, len(data)), 200), *range(len(data) - 400, len(data) - 22)]:
        flipped = bytearray(data)
        flipped[position] ^= 1 << generator.randrange(8)
        try:
            assert held(contents.read(Source(bytes(flipped), "flipped"))) == expected
        except ir.FormatError as error:
            assert "is damaged" in str(error)
            found += 1
    assert found > 200


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"manifest": lambda m: m.update(version=3, modules=None)}, "version 3, which is newer"),
        ({"manifest": lambda m: m.update(version="1")}, "damaged .expected a version"),
        ({"manifest": lambda m: m.pop("inputs")}, "damaged .it lacks 'inputs'"),
        ({"manifest": lambda m: m.update(output="f33")}, "is damaged"),
        ({"manifest": lambda m: m.update(modules=[])}, "is damaged"),
        ({"manifest": lambda m: m["modules"][0].update(margins=["8-rows"])}, "no input has the size 'rows'"),
        ({"modules": None}, "damaged .it lacks 'modules/0.jax'"),
        ({"arrays": b"1234"}, r"damaged .arrays/\w+.0 is missing, or is no f32\[2\]"),
        ({"lowered.json": b"{"}, "damaged .lowered.json is not JSON"),
        ({"lowered.json": None}, "expected an artifact from lower.export, got a zip file without"),
    ],
)
def test_bad_contents_say_what_is_wrong(changes, message, tmp_path):
    with pytest.raises(ir.FormatError, match=message):
        lower.load_exported(rewritten(tmp_path, **changes))


@pytest.mark.parametrize(("data", "message"), [(b"", "an empty file"), (b"lower-ir 1", "content that starts with")])
def test_other_files_are_refused(data, message, tmp_path):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(ir.FormatError, match=f"expected an artifact from lower.export, got {message}"):
        lower.load_exported(tmp_path / "file")


def test_an_interrupted_export_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    (path := tmp_path / "model.lowered").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lower.export(ir.trace(lambda x: x, ir.f32), path)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("model.lowered", b"old")]


def test_the_documented_lines_call_it_with_jax_alone(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)
    (alone,) = [block for block in blocks if "zipfile" in block]
    monkeypatch.chdir(tmp_path)
    exec(blocks[0], made := {})
    script = f"import sys; sys.modules['ir'] = sys.modules['lower'] = None\n{alone}\nprint(y.tolist())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    expected = ir.evaluate(made["g"], [np.ones((5, 4)), np.arange(5)])
    np.testing.assert_allclose(json.loads(printed), expected, rtol=1e-5)
    with pytest.raises(RuntimeError, match="index 10 is out of range"):
        exec(alone.replace("np.arange(5", "np.arange(6, 11"), {})


@pytest.mark.filterwarnings("ignore:JAX .* cannot read")
def test_version_2_still_runs():
    """It was exported from `concatenate([cache, new]) * mask`, for `f32["past"]`, `f32["seq"]` and `f32[mask]`."""
    function = lower.load_exported(SAMPLE.with_name("version2.lowered"))
    assert function([], [1, 2], [3, 4]).tolist() == [3, 8]
    assert function([1], [2], [5]).tolist() == [5, 10]
