"""Rows that no slice reads are not computed, and the rest keep their values."""

import jax
import numpy as np
import pytest

import ir
import lower
from ir import f32, ops
from lower.passes.rows import without_unread_rows

READS = {
    "one token": (lambda y: y[:, 0], (3, 1)),
    "the last": (lambda y: y[:, -1:], (3, 1)),
    "by a gather": (lambda y: y.gather(np.int32(5), 1), (3, 1)),
    "two near ones": (lambda y: (y[:, 2], y[:, 4, 1:3]), (3, 3)),
    "backwards": (lambda y: y[1:, 6:1:-2], (2, 5)),
    "back to the start": (lambda y: y[2, 3::-1], (1, 4)),
    "most": (lambda y: y[:, 1:], (3, 8)),
    "with the whole": (lambda y: (y[:, 0], y), (3, 8)),
    "with a sum": (lambda y: y[:, 0] + y.sum([1]), (3, 8)),
    "with nothing": (lambda y: (y[:, 0], y[:, :0]), (3, 8)),
    "with a new axis": (lambda y: y[:, None, 0], (3, 8)),
}


def block(read):
    def function(x, up, down, positions):
        hidden = ops.layer_norm(ops.linear(x, up) + positions, positions[0])
        return read(ops.rms_norm(hidden.gelu() @ down + x) * x[:, :1])

    shapes = (3, 8, 4), (6, 4), (6, 4), (8, 6)
    random = np.random.default_rng(0)
    inputs = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    return ir.trace(function, *(f32[shape] for shape in shapes)), inputs


@pytest.mark.parametrize("name", READS)
def test_only_what_is_read(name):
    graph, inputs = block(READS[name][0])
    products = [node for node in without_unread_rows(graph).get_nodes() if node.op in ("Linear", "Matmul")]
    assert [node.shape[:2] for node in products] == [READS[name][1]] * 2
    found, wanted = lower.compile(graph)(*inputs), ir.evaluate(graph, inputs)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-4, 1e-5), found, wanted)


def test_the_gradient_is_that_of_the_whole():
    (graph, inputs), whole = block(lambda y: y[:, 3]), lower.compile(block(lambda y: y)[0])
    part = lower.compile(graph)
    found = jax.grad(lambda given: part(*given).sum())(inputs)
    wanted = jax.grad(lambda given: whole(*given)[:, 3].sum())(inputs)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-4, 1e-5), found, wanted)


def test_a_norm_over_the_sliced_axis_sees_all_of_it():
    graph = ir.trace(lambda x, w: ops.layer_norm(x @ w, axis=1)[1, 2], f32[3, 8, 4], f32[4, 4])
    inputs = [np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((3, 8, 4), (4, 4))]
    assert [node.shape for node in without_unread_rows(graph).get_nodes() if node.op == "Matmul"] == [(1, 8, 4)]
    np.testing.assert_allclose(lower.compile(graph)(*inputs), ir.evaluate(graph, inputs), 1e-4, 1e-5)


def test_a_draw_keeps_its_place():
    graph = ir.trace(lambda x: (x @ x).dropout(0.5, training=True)[5], f32[8, 8])
    assert without_unread_rows(graph) is graph
