"""`checks="deferred"` fails the result, for whoever reads it."""

import jax
import numpy as np
import pytest

import ir
import lower

TABLE = np.float32([1, 2, 3])
WAYS = {
    "direct": lambda f: f,
    "jit": jax.jit,
    "vmap": lambda f: lambda x, i: jax.vmap(f, (None, 0))(x, np.int32([0, i]))[1],
    "grad": lambda f: jax.jit(lambda x, i: jax.grad(f)(x, i) @ x),
}


@pytest.mark.parametrize("way", WAYS)
def test_reading_a_result_raises_if_a_check_failed(way):
    pick = WAYS[way](lower.compile(ir.trace(lambda x, i: x[i], ir.f32[3], ir.i32), checks="deferred"))
    assert pick(TABLE, np.int32(1)) == 2
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="index 7 is out of range"):
        np.asarray(pick(TABLE, np.int32(7)))
    assert pick(TABLE, np.int32(2)) == 3


def test_it_leaves_a_callers_function_without_effects():
    graph = ir.trace(lambda x, i: x[i], ir.f32[3], ir.i32)
    effects = [
        jax.make_jaxpr(lower.compile(graph, checks=x))(TABLE, np.int32(1)).effects for x in ("raise", "deferred")
    ]
    assert list(map(bool, effects)) == [True, False]
