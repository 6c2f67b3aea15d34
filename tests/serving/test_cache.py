"""The cache on disk saves compiling, and is never stale or harmed by damage."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ir
import lower
from ir import f32, i32, ops
from lower import cache
from tests.serving.test_serving import compilations

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def graph(factor=3):
    def job(table, i):
        scaled = table * ops.parameter("w", 2**70, ir.i128) * np.full(2000, factor)
        return {"picked": scaled[i], "noise": ops.random_uniform(f32[2])}

    return ir.trace(job, ir.i128[2000], i32)


def run(folder, factor=3, index=5):
    """The result, and whether it took a compilation."""
    f = lower.compile(graph(factor), cache=folder)
    with compilations() as events:
        result = f(np.arange(2000), index, key=1)
    return result["picked"].tolist(), bool(events)


def test_a_second_function_compiles_nothing_and_keeps_its_checks(tmp_path):
    assert run(tmp_path) == (15 * 2**70, True)
    assert run(tmp_path) == (15 * 2**70, False)
    with compilations() as events, pytest.raises(ir.RunError, match=r"Gather, test_cache.py:\d+\): index -4"):
        run(tmp_path, index=-4)
    assert not events
    assert run(tmp_path, factor=4) == (20 * 2**70, True)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: b"", lambda data: data[:500] + b"x" + data[501:]]
)
def test_a_damaged_entry_is_replaced(tmp_path, damage):
    run(tmp_path)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert run(tmp_path) == (15 * 2**70, True)
    assert run(tmp_path) == (15 * 2**70, False)


def test_a_new_version_or_a_redefined_op_misses(tmp_path, monkeypatch):
    for factor in 2, 3:
        with ir.op_scope():
            definition = ir.OpDefinition("Times", inputs=["x: float"], outputs=["y: float"])
            times = lower.register_op(definition, lambda x: x * factor)  # noqa: B023
            assert lower.compile(ir.trace(lambda x: times(x), f32), cache=tmp_path)(1.0) == factor  # noqa: B023
    run(tmp_path)
    monkeypatch.setattr(cache, "_installation", lambda: "another version")
    assert run(tmp_path)[1]


def test_programs_that_print_are_not_stored(tmp_path, capfd):
    lower.compile(ir.trace(lambda x: x.print("seen"), i32), cache=tmp_path)(1)
    assert "seen" in capfd.readouterr().err and not list(tmp_path.iterdir())


def test_writers_may_race_and_the_size_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 50_000)
    store = cache.Cache(tmp_path)

    def use(number):
        key, content = f"{number % 12:064}", bytes([number % 12]) * 10_000
        store.write(key, content)
        return store.read(key) in (content, None)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(use, range(100)))
    use(0)
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 50_000


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX permissions")
def test_an_entry_that_others_could_have_written_is_not_run(tmp_path):
    run(tmp_path)
    next(tmp_path.iterdir()).chmod(0o666)
    assert run(tmp_path)[1]


def test_an_unusable_folder_only_warns(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(RuntimeWarning, match="not cached"):
        assert run(tmp_path / "file" / "cache")[0] == 15 * 2**70
