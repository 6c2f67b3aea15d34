import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import ir
from ir.formats import ciphercore, text
from ir.types import SCALAR_TYPES

SAMPLES = Path(__file__).parent / "samples"


def weighted(scale=1):
    graph = ir.create_context().create_graph()
    weights = graph.parameter("größe", np.arange(100, dtype=np.float32) * scale)
    return graph.set_output_node((graph.input(ir.f32, name="x") * weights).sum()).finalize()


def array_files(folder):
    return sorted(folder.glob("*.safetensors"))


@pytest.mark.parametrize("version", range(1, text.VERSION + 1))
def test_the_sample_of_each_version_opens(version):
    graph = ir.load(SAMPLES / f"version{version}.ir")
    assert ir.fingerprint(graph) == "83016293969eff659c03b9d27a4a44f7434ce8a579ddcd51764ccdd849d811af"
    result = ir.evaluate(graph, {"x": np.ones((2, 10), np.float32)})
    assert result["total"].tolist() == [2 * (450 + 10 * column) + 0.5 for column in range(10)]
    assert result["wide"].tolist() == [-(2**127), 2**100]
    assert (graph.name, graph.context.version, list(graph.buffers)) == ("sample", 3, ["start"])


@pytest.mark.parametrize("scalar", [each for each in SCALAR_TYPES.values() if each is not ir.f8e8m0], ids=str)  # No 0.
def test_large_values_of_every_type_come_back(scalar, tmp_path):
    graph = ir.create_context().create_graph()
    of = ir.tuple_type([scalar[10, 10], scalar, scalar[0]])
    graph.set_output_node(graph.constant(of, (np.asfortranarray(np.tri(10, dtype=int)), 1, []))).finalize()
    ir.save(graph, tmp_path / "my model")
    loaded = ir.load(tmp_path / "my model")
    assert str(loaded) == str(graph) and "stored(" in str(graph)
    assert ir.evaluate(loaded)[0].tolist() == np.tri(10).tolist()


@pytest.mark.parametrize(
    "scalar", [each for each in SCALAR_TYPES.values() if each.bits < 128 and not each.is_narrow], ids=str
)
def test_the_array_file_is_what_the_safetensors_library_writes(scalar, tmp_path):
    array = np.tri(10, 11).astype(scalar.dtype)
    ir.save(graph := ir.trace(lambda: ir.ops.parameter("w", array)), tmp_path / "g.ir")
    key = f"{graph.parameter_nodes[0].attrs['value'].digest}.0"
    (arrays,) = array_files(tmp_path)
    assert arrays.read_bytes() == safetensors.numpy.save({key: array})
    arrays.write_bytes(safetensors.numpy.save({key: array, "other": np.ones(3)}, metadata={"a": "note"}))
    assert str(ir.load(tmp_path / "g.ir")) == str(graph)


def test_a_graph_without_large_values_is_one_file_with_its_text(tmp_path):
    graph = ir.trace(lambda x: x + 1, ir.i32)
    ir.save(graph, tmp_path / "g.ir")
    assert [path.read_text() for path in tmp_path.iterdir()] == [str(graph)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_read_the_same_however_an_editor_saved_them(encoding, newline, tmp_path):
    path = tmp_path / "MODEL.TXT"
    ir.save(weighted(), path)
    path.write_bytes((path.read_text("utf-8") + "\n\n").replace("\n", newline).encode(encoding))
    assert str(ir.load(path)) == str(weighted())


def test_a_ciphercore_context_is_recognised(tmp_path):
    graph = ir.trace(lambda a, b: a * b, ir.i32, ir.i32)
    (tmp_path / "context").write_bytes(ciphercore.dumps(graph.context).encode("utf-16"))
    assert ir.evaluate(ir.load(tmp_path / "context"), [6, 7]) == 42


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "got an empty file"),
        (b"\x80\x04\x95 pickle", "expected our text form or .* CipherCore context"),
        (b"lower-ir 1\n# gr\xf6\xdfe", "line 2: expected UTF-8 text, got the byte 0xf6"),
        (b'{"version": 2', "g.ir: "),
    ],
)
def test_other_content_is_refused(content, message, tmp_path):
    (tmp_path / "g.ir").write_bytes(content)
    with pytest.raises(ir.FormatError, match=message):
        ir.load(tmp_path / "g.ir")


def test_bad_paths_are_format_errors(tmp_path):
    for path in tmp_path / "no" / "g.ir", tmp_path, None, "a\0b":
        with pytest.raises(ir.FormatError, match=r"cannot read|expected the path"):
            ir.load(path)
        with pytest.raises(ir.FormatError, match=r"cannot write|expected the path"):
            ir.save(weighted(), path)


def test_the_size_limit_is_adjustable(monkeypatch):
    monkeypatch.setattr(ir.limits, "file_bytes", 10)
    with pytest.raises(ir.FormatError, match="over the limit of 10;"):
        ir.load(SAMPLES / "version1.ir")


def _reshaped(data):
    return safetensors.numpy.save({key: array.reshape(10, 10) for key, array in safetensors.numpy.load(data).items()})


def _with_header(edit):
    def damage(data):
        end = 8 + int.from_bytes(data[:8], "little")
        ((key, entry),) = json.loads(data[8:end]).items()
        header = json.dumps(edit(key, entry)).encode()
        return len(header).to_bytes(8, "little") + header + data[end:]

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1] + b"\x01",
        lambda data: data[:-4],
        lambda data: b"",
        lambda data: b"\xff" * 8 + data[8:],
        lambda data: safetensors.numpy.save({"other": np.zeros(3)}),
        _reshaped,
        lambda data: data + b"\0",
        lambda data: data[:9] + b"\xff" + data[10:],
        _with_header(lambda key, entry: [entry]),
        _with_header(lambda key, entry: {key: None}),
        _with_header(lambda key, entry: {key: entry, "overlapping": entry}),
        _with_header(lambda key, entry: {key: {**entry, "dtype": "I32"}}),
        _with_header(lambda key, entry: {key: {**entry, "data_offsets": [0.0, 400.0]}}),
        _with_header(lambda key, entry: {key: {**entry, "data_offsets": [0, 7]}, "b": {"data_offsets": [7, 400]}}),
    ],
)
def test_a_damaged_array_file_is_refused(damage, tmp_path):
    ir.save(weighted(), tmp_path / "g.ir")
    (arrays,) = array_files(tmp_path)
    arrays.write_bytes(damage(arrays.read_bytes()))
    with pytest.raises(ir.FormatError, match="is damaged"):
        ir.load(tmp_path / "g.ir")
    ir.save(weighted(), tmp_path / "g.ir")
    assert str(ir.load(tmp_path / "g.ir")) == str(weighted())


def test_the_array_file_must_lie_beside_the_text(tmp_path):
    ir.save(weighted(), tmp_path / "g.ir")
    (arrays,), original = array_files(tmp_path), (tmp_path / "g.ir").read_text("utf-8")
    (tmp_path / "inner").mkdir()
    for name, message in (arrays.name, "is missing"), (f"../{arrays.name}", "own folder"), (str(arrays), "own folder"):
        (tmp_path / "inner" / "g.ir").write_text(original.replace(arrays.name, name), "utf-8")
        with pytest.raises(ir.FormatError, match=message):
            ir.load(tmp_path / "inner" / "g.ir")


@pytest.mark.parametrize("failing_write", [1, 2])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_failed_save_leaves_the_folder_as_it_was(failing_write, error, tmp_path, monkeypatch):
    ir.save(weighted(), tmp_path / "g.ir")
    before, writes = {path: path.read_bytes() for path in tmp_path.iterdir()}, []

    def sync(descriptor):
        writes.append(descriptor)
        if len(writes) == failing_write:
            raise error

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises((ir.FormatError, KeyboardInterrupt)):
        ir.save(weighted(2), tmp_path / "g.ir")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_superseded_array_file_goes_with_its_last_user(tmp_path):
    ir.save(weighted(), tmp_path / "g.ir")
    shutil.copy(tmp_path / "g.ir", tmp_path / "backup")
    ir.save(weighted(2), tmp_path / "g.ir")
    ir.save(weighted(3), tmp_path / "g.ir")
    assert len(array_files(tmp_path)) == 2
    assert ir.evaluate(ir.load(tmp_path / "backup"), [1]) == 4950
    ir.save(ir.trace(lambda x: x, ir.u8), tmp_path / "backup")
    assert len(array_files(tmp_path)) == 1
    assert ir.evaluate(ir.load(tmp_path / "g.ir"), [1]) == 3 * 4950


def test_saving_keeps_a_link_and_permissions(tmp_path):
    (tmp_path / "store").mkdir()
    real, link = tmp_path / "store" / "g.ir", tmp_path / "link.ir"
    ir.save(weighted(), real)
    real.chmod(0o600)
    link.symlink_to(real)
    ir.save(weighted(2), link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert str(ir.load(link)) == str(ir.load(real)) == str(weighted(2))


def test_a_long_chain_saves_and_loads(tmp_path):
    graph = ir.create_context().create_graph()
    node = x = graph.input(ir.u32)
    for _ in range(100_000):
        node = node + x
    ir.save(graph.set_output_node(node).finalize(), tmp_path / "chain.ir")
    assert ir.load(tmp_path / "chain.ir").get_output_node().id == 100_000


def test_deeply_nested_calls_save_and_load(tmp_path):
    graph = ir.trace(lambda x: x, ir.u8)
    for _ in range(1500):
        graph = ir.trace(lambda x, inner=graph: x.graph.call(inner, [x.graph.call(inner, [x])]), ir.u8)
    ir.save(graph, tmp_path / "deep.ir")
    with ir.limits.override(expanded_nodes=2**1600):
        assert len(ir.load(tmp_path / "deep.ir").reachable_graphs()) == 1501
