"""`ir.vmap`, beside `jax.vmap` and beside a loop over the slices."""

import jax
import numpy as np
import pytest

import ir
import lower
from ir import f32, i32, ops
from ir.core.registry.operation import Effect
from tests.support.engines import both_engines
from tests.support.open_graphs import random_graph, random_inputs
from tests.support.trees import assert_trees_equal

A = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)


@both_engines
@pytest.mark.parametrize(
    ("in_axes", "out_axes"), [(0, 0), ((1, {"a": -2, "b": None}), -1), ((None, 2), ({"s": 0, "t": 1}))]
)
def test_axes_mean_what_they_do_in_jax(engine, in_axes, out_axes):
    def function(x, more):
        return {"s": x.sum() * more["a"], "t": more["a"] + more["b"].sum()}

    given = A, {"a": A + 1, "b": A * 2}
    graph = ir.trace(ir.vmap(function, in_axes, out_axes), *given)
    assert_trees_equal(engine(graph)(*given), jax.vmap(function, in_axes, out_axes)(*given))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seeds", [range(5), pytest.param(range(5, 65), marks=pytest.mark.slow)])
def test_random_graphs_agree_with_a_loop(seeds):
    compared = 0
    for seed in seeds:
        model = random_graph(seed, steps=4)
        slices = [random_inputs(seed + 1000 * each, {"n": 6, "m": 4}) for each in range(3)]
        try:
            expected = tuple(map(np.stack, zip(*(ir.evaluate(model, each, key=0) for each in slices), strict=True)))
        except (ir.InputError, ir.RunError, ValueError):
            continue
        if not model.effects & (Effect.RANDOM | Effect.SIZES):
            batches = list(map(np.stack, zip(*slices, strict=True)))
            graph = ir.trace(ir.vmap(model), *batches)
            assert_trees_equal(jax.device_get(lower.compile(graph)(*batches)), expected, slack=1e4)
            assert_trees_equal(ir.evaluate(graph, batches), expected)
            compared += 1
    assert compared


@pytest.mark.parametrize("buckets", [None, {"n": [8]}])
def test_gradients_of_each_example_and_the_gradient_of_their_sum(buckets):
    def build(transforms, w, x):
        each = transforms.vmap(transforms.grad(lambda w, row: (row @ w) ** 3), (None, 0))
        return each(w, x), transforms.grad(lambda w: (each(w, x) ** 2).sum())(w)

    graph = ir.trace(lambda w, x: build(ir, w, x), f32[2], f32["n", 2])
    function = lower.compile(graph, buckets=buckets, pad_values=buckets and {"x": np.nan})
    assert_trees_equal(function(A[0, 0], A[1]), build(jax, A[0, 0], A[1]), slack=10)


def test_each_slice_draws_its_own_numbers_on_both_engines():
    graph = ir.trace(ir.vmap(lambda x: x + ops.random_uniform(type=x.type)), f32["n"])
    drawn = ir.evaluate(graph, [np.zeros(5)], key=1)
    assert len(set(drawn.tolist())) == 5
    for buckets in None, "auto":
        assert_trees_equal(lower.compile(graph, buckets=buckets)(np.zeros(5), key=1), drawn)


def test_the_first_slice_to_fail_is_reported_and_no_padded_one_fails():
    graph = ir.trace(ir.vmap(lambda row, k: row[k]), f32["n", 2], i32["n"])
    for function in lower.compile(graph, buckets={"n": [8]}, pad_values={"k": 99}), lambda *x: ir.evaluate(graph, x):
        assert_trees_equal(function(A[0], [0, 1, 1, 0]), A[0, range(4), [0, 1, 1, 0]])
        with pytest.raises(ir.RunError, match="index 5 "):
            function(A[0], [0, 5, 7, 0])


@both_engines
def test_slices_that_count_or_print_take_turns(engine, capfd):
    graph = ir.trace(ir.vmap(lambda row: ops.print("row", row[row > 0].sum())), A[0])
    assert_trees_equal(engine(graph)(A[0]), np.maximum(A[0], 0).sum(1))
    jax.effects_barrier()
    assert capfd.readouterr().err.count("row") == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_axes": (0, 1)}, "length"),
        ({"in_axes": None}, "give axis_size"),
        ({"in_axes": (0,)}, "in_axes: expected an axis"),
        ({"in_axes": 3}, "axis 3"),
    ],
)
def test_axes_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ir.GraphError, match=message):
        ir.trace(ir.vmap(ops.add, **options), A, A)
