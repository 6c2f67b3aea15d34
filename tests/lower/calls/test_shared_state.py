"""A call sees its inputs and parameters as they were when it began, and a copy of a function stands alone."""

import copy
import pickle

import jax
import numpy as np
import pytest

import ir
import lower
from ir import f32, ops
from lower.calls import parameters
from tests.support.compilations import compilations


def scaling():
    return ir.trace(lambda x: (x * ops.parameter("w", np.ones(4, np.float32))).sum(), f32["n", 4])


def test_an_input_may_be_written_to_after_the_call():
    n = 600
    raw = np.zeros(4 * n * n + 64, np.uint8)
    start = -raw.ctypes.data % 64  # JAX reads an aligned array in place.
    x = raw[start : start + 4 * n * n].view(np.float32).reshape(n, n)
    f = lower.compile(ir.trace(lambda x: ((x @ x).tanh() @ x + x).max(), f32[n, n]))
    for _ in range(10):
        x[:] = 1
        y = f(x)
        x[:] = 0
        assert y == n + 1


def test_a_read_only_view_as_a_parameter_follows_its_base():
    f, base, x = lower.compile(scaling()), np.ones(1, np.float32), np.ones((1, 4), np.float32)
    f.parameters["w"] = np.broadcast_to(base, (4,))
    assert f(x) == 4
    base[:] = 5
    assert f(x) == 20


def test_a_call_sees_old_or_new_parameters_but_no_mix(monkeypatch):
    f = lower.compile(ir.trace(lambda: ops.parameter("a", np.float32(0)) + ops.parameter("b", np.float32(0))))
    f.parameters.update(a=np.array(1.0), b=np.array(1.0))  # Of another type, so each call converts them.
    read_value = parameters.read_value

    def with_another_threads_update(*arguments):
        f.parameters.update(a=np.array(10, np.float32), b=np.array(10, np.float32))
        return read_value(*arguments)

    monkeypatch.setattr(parameters, "read_value", with_another_threads_update)
    assert [f(), f()] == [2, 20]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))], ids=["copy", "pickle"])
def test_a_copy_has_the_options_and_its_own_parameters(duplicate):
    f, x = lower.compile(scaling(), device=jax.devices()[0], strict=True), np.ones((2, 4), np.float32)
    f.warmup(n=2)
    f.parameters["w"] = np.full(4, 2, np.float32)
    other = duplicate(f)
    f.parameters["w"][:] = 3
    assert (f(x), other(x)) == (24, 16)
    with pytest.raises(ir.Error, match="strict"):
        other(x[:1])


def test_a_deep_copy_compiles_nothing():
    f, x = lower.compile(scaling()), np.ones((2, 4), np.float32)
    f(x)
    other = copy.deepcopy(f)
    with compilations() as events:
        assert float(other(x)) == 8
    assert not events


def test_a_loaded_artifact_refuses_to_be_pickled(tmp_path):
    lower.export(scaling(), tmp_path / "file")
    with pytest.raises(ir.UnsupportedError, match="load its file again"):
        pickle.dumps(lower.load_exported(tmp_path / "file"))
