"""Graphs and models inside other graphs, and Python's containers through them."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pytest

import ir
import lower
from ir import f32, i32, ops
from tests.support.engines import both_engines
from tests.support.trees import assert_trees_equal

W, X = np.float32([[1, 2], [3, 4]]), np.float32([[1, 0], [0, 2], [1, 1]])


@pytest.fixture
def layer():
    return ir.trace(lambda x: x @ ops.parameter("w", W) + ops.parameter("shift", 1.0, trainable=False), f32["n", 2])


@both_engines
def test_calls_with_one_prefix_share_their_parameters(engine, layer):
    graph = ir.trace(lambda x: layer(layer(layer(x, prefix="a."), prefix="a.")[:1], prefix="b."), f32["rows", 2])
    assert (list(graph.parameters), list(graph.buffers)) == (["a.w", "b.w"], ["a.shift", "b.shift"])
    assert_trees_equal(engine(graph.with_parameters({"b.w": -W}))(X), ((X @ W + 1) @ W + 1)[:1] @ -W + 1)


def test_parameters_may_be_nodes_also_inside_a_loop(layer):
    def build(w, x):
        return ops.iterate(lambda state, _: (layer(x=state, parameters={"w": w}), None), x, ops.repeat((), 2))[0]

    graph = ir.trace(build, W, X)
    assert (graph.parameters, list(graph.buffers)) == ({}, ["shift"])
    assert_trees_equal(ir.evaluate(graph, [2 * W, X]), (X @ W * 2 + 1) @ W * 2 + 1)


def test_two_calls_count_their_own_sizes():
    positives = ir.trace(lambda x: x[x > 0], f32["n"])
    graph = ir.trace(lambda x: ops.concatenate([positives(x), positives(-x)], 0), f32[3])
    assert lower.compile(graph)([1, -2, 3]).tolist() == [1, 3, 2]


def test_a_parameter_is_one_node_unless_its_value_differs():
    graph = ir.create_context().create_graph()
    assert graph.parameter("w", W) is graph.parameter("w", W.copy())
    with pytest.raises(ir.GraphError, match="another value"):
        graph.parameter("w", -W)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, x: g(x, x), "1 input"),
        (lambda g, x: g(x.T), r"f32\[n,2\]"),
        (lambda g, x: g(x, parameters={"W": x}), "no parameter 'W'"),
        (lambda g, x: g(x, parameters={"w": x}), r"expected f32\[2,2\], got f32\[3,2\]"),
        (lambda g, x: g(x) + g.with_parameters({"w": -W})(x), "another name or prefix"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(layer, call, message):
    with pytest.raises(ir.GraphError, match=message):
        ir.trace(lambda x: call(layer, x), X)


def test_a_graph_on_arrays_says_what_runs_it(layer):
    with pytest.raises(ir.GraphError, match=r"lower\.compile"):
        layer(X)


class Pair(NamedTuple):
    count: Any
    sum: Any


@dataclasses.dataclass(frozen=True)
class State:
    pair: Pair
    more: dict
    label: str = "kept"


@both_engines
def test_containers_keep_their_classes_through_loops_and_branches(engine):
    def step(state, x):
        assert isinstance(state, State) and state.label == "kept"
        pair = ops.cond(x > 0, lambda p: Pair(p.count + 1, p.sum + x), lambda p: p._replace(sum=p.sum - x), state.pair)
        return State(pair, {"a": state.more["a"] + 1, "b": state.more["b"]}), None

    def build(x):
        last, _ = ops.iterate(step, State(Pair(0, 0.0), {"b": x, "a": x}), x.array_to_vector())
        doubled = ops.while_loop(lambda p: p.sum < 20, lambda p: Pair(p.count, 2 * p.sum), last.pair)
        return doubled.count, doubled.sum, last.more["a"]

    count, total, moved = engine(ir.trace(build, f32[3]))([1, -2, 3])
    assert (count, total, moved.tolist()) == (2, 24, [4, 1, 6])


def test_optax_trains_inside_a_loop_as_it_does_in_jax():
    adam, start = optax.adamw(0.1), {"w": W, "b": W[0]}

    def update(slopes, state, weights):
        changes, state = adam.update(slopes, state, weights)
        return optax.apply_updates(weights, changes), state

    def loss(weights, x):
        return ((x @ weights["w"] + weights["b"]) ** 2).mean()

    def build(x):
        def step(carried, _):
            weights, state = carried
            return lower.wrap(update)(ir.grad(loss)(weights, x), state, weights), None

        return ops.iterate(step, (start, adam.init(start)), ops.repeat((), 4))[0][0]

    weights, state = start, adam.init(start)
    for _ in range(4):
        weights, state = update(jax.grad(loss)(weights, X), state, weights)
    assert_trees_equal(lower.compile(ir.trace(build, X))(X), weights, slack=10)


@both_engines
@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap, lambda f: lambda k: jax.lax.map(f, k)])
def test_a_compiled_function_in_a_wrapped_one_keeps_its_checks_as_data(engine, transform, tmp_path):
    inner = lower.compile(ir.trace(lambda k: ops.constant(f32[2], [5, 6])[k], i32[2]))
    is_plain = transform(inner) is inner
    graph = ir.trace(lower.wrap(transform(lambda k: inner(k) * 2)), i32[2] if is_plain else i32[1, 2])
    lower.export(graph, tmp_path / "outer.lowered")
    for function in engine(graph), lower.load_exported(tmp_path / "outer.lowered"):
        assert function([1, 0] if is_plain else [[1, 0]]).ravel().tolist() == [12, 10]
        with pytest.raises(ir.RunError, match="index 7"):
            function([1, 7] if is_plain else [[1, 7]])
