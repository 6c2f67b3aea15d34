"""`grouped_linear` beside a plain loop over the groups."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
import lower
from ir import bf16, f32, i32, i64, ops, u8
from lower.kernels import grouped

rng = np.random.default_rng(0)
WEIGHTS = rng.normal(size=(4, 5, 3)).astype(np.float32)
GRAPH = ir.trace(ops.grouped_linear, f32["count", 3], f32[4, 5, 3], i32[4])


def by_loop(rows, weights, ends, xp=jnp):
    parts = [rows[start:end] @ weights[at].T for at, (start, end) in enumerate(itertools.pairwise([0, *ends]))]
    return xp.concatenate([*parts, np.zeros((len(rows) - ends[-1], 5), np.float32)])


def portable(rows, weights, ends):
    return jax.vmap(partial(grouped.product, precision="highest"), (0, None, None))(rows[None], weights, ends)[0]


FORMS = {
    "interpreter": lambda: lambda *operands: ir.evaluate(GRAPH, operands),
    "compiled": lambda: lower.compile(GRAPH),
    "padded": lambda: lower.compile(GRAPH, buckets="auto"),
    "portable": lambda: jax.jit(portable),
}


@pytest.mark.parametrize("form", FORMS)
def test_groups_of_any_sizes(form):
    f = FORMS[form]()
    for count in 0, 1, 4, 45:
        rows = rng.normal(size=(count, 3)).astype(np.float32)
        extremes = [[0, 0, 0, 0], [count] * 4, [0, 0, 0, count], np.minimum([1, 2, 3, count], count)]
        for ends in map(np.int32, [*extremes, *np.sort(rng.integers(count + 1, size=(20, 4)))]):
            np.testing.assert_allclose(f(rows, WEIGHTS, ends), by_loop(rows, WEIGHTS, ends, np), atol=1e-5)


@pytest.mark.parametrize("form", ["compiled", "padded", "portable"])
def test_derivatives_keep_a_nan_in_its_group(form):
    rows, weights, ends = rng.normal(size=(29, 3)).astype(np.float32), WEIGHTS.copy(), np.int32([2, 2, 27, 27])
    rows[0] = rows[28] = weights[1] = weights[3] = np.nan

    def everything(f):
        def slopes(rows, weights):
            result, backward = jax.vjp(lambda *operands: f(*operands, ends), rows, weights)
            return result, *backward(result + 1)

        operands = rows, weights
        values, backward = jax.vjp(slopes, *operands)
        return *values, *jax.jvp(slopes, operands, operands)[1], *backward(jax.tree.map(jnp.ones_like, values))

    for found, expected in zip(*(jax.jit(partial(everything, f))() for f in (FORMS[form](), by_loop)), strict=True):
        assert np.isnan(expected).mean() <= 0.25
        np.testing.assert_allclose(found, expected, 1e-4, 1e-3)


def test_each_member_of_a_batch_has_its_own_groups():
    rows, ends = rng.normal(size=(2, 6, 3)).astype(np.float32), np.int32([[1, 2, 3, 6], [0, 5, 5, 5]])
    found = jax.vmap(lower.compile(GRAPH), (0, None, 0))(rows, WEIGHTS, ends)
    np.testing.assert_allclose(found, [by_loop(rows[at], WEIGHTS, ends[at]) for at in (0, 1)], atol=1e-5)


@pytest.mark.parametrize("index", [u8, i64], ids=str)
def test_half_types_and_other_integers(index):
    operands = [rng.integers(-2, 3, shape).astype(bf16.dtype) for shape in [(300, 3), (4, 5, 3)]]
    ends = np.array([0, 100, 200, 255], index.dtype)
    graph = ir.trace(ops.grouped_linear, bf16[300, 3], bf16[4, 5, 3], index[4])
    expected = by_loop(*map(np.float32, operands), ends.tolist(), np).astype(bf16.dtype)
    for found in lower.compile(graph)(*operands, ends), ir.evaluate(graph, [*operands, ends]):
        np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


@pytest.mark.parametrize("form", ["interpreter", "compiled", "padded"])
@pytest.mark.parametrize(
    ("ends", "message"),
    [([-1, 2, 3, 6], "-1 is not from 0"), ([1, 2, 3, 7], "7 is not from 0"), ([3, 2, 4, 6], "2 lies before")],
)
def test_ends_out_of_order_fail(form, ends, message):
    with pytest.raises(ir.RunError, match=message):
        FORMS[form]()(np.ones((6, 3), np.float32), WEIGHTS, np.int32(ends))


def test_operands_that_do_not_fit_are_refused():
    with pytest.raises(ir.GraphError, match="numbers of weights and of ends"):
        ir.trace(ops.grouped_linear, f32[6, 3], f32[4, 5, 3], i32[3])
    with pytest.raises(ir.GraphError, match=r"expected \[count, in\]"):
        ir.trace(ops.grouped_linear, f32[6, 3], f32[5, 3], i32[4])
    with pytest.raises(ir.GraphError, match="at most 536,870,912 rows"):
        ir.trace(ops.grouped_linear, f32[2**31, 3], f32[4, 5, 3], i64[4])


def test_the_loop_is_lowered_under_strict_promotion():
    f = lower.compile(ir.trace(ops.grouped_linear, bf16[40, 3], bf16[4, 5, 3], i32[4]))
    operands = np.ones((40, 3), bf16.dtype), np.ones((4, 5, 3), bf16.dtype), np.int32([0, 9, 30, 38])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        _, slopes = jax.jit(jax.grad(lambda *x: f(*x).sum(), (0, 1)))(*operands)
    np.testing.assert_array_equal(np.float32(slopes[:, 0, 0]), [0, 9, 21, 8])
