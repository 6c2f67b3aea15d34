"""Support vector machines, as libsvm evaluates them."""

import itertools
from typing import Any, Literal

import numpy as np

from ir import ops
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import require
from ir.formats.onnx.operators.ml.scores import Transform, both_classes, labelled, rows_of, table, transformed
from ir.formats.onnx.table import translates
from ir.types import f32, i32

Kernel = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]
_MAX_ROUNDS = 100


def _kernel(rows: Node, vectors: Node, kind: str, parameters: list[float] | None) -> Node:
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kind == "RBF":
        return ((rows[:, None] - vectors).square().sum([2]) * -gamma).exp()
    products = rows.linear(vectors)
    if kind == "LINEAR":
        return products
    return (products * gamma + offset) ** degree if kind == "POLY" else (products * gamma + offset).tanh()


@translates("ai.onnx.ml.SVMRegressor")
def regressor(
    x: Node,
    *,
    coefficients: list[float],
    rho: list[float],
    n_supports: int,
    one_class: int,
    kernel_type: Kernel,
    post_transform: Transform,
    kernel_params: list[float] | None = None,
    support_vectors: list[float] | None = None,
) -> Node:
    """ONNX Runtime ignores `post_transform`."""
    rows = rows_of(x)
    if n_supports:
        rows = _kernel(rows, table(support_vectors, n_supports, -1), kernel_type, kernel_params)
    scores = rows.linear(table(coefficients, 1, -1), table(rho[:1]))
    return (scores > 0).where(ops.ones(f32), -1) if one_class else scores


@translates("ai.onnx.ml.SVMClassifier", note="with support vectors")
def classifier(
    x: Node,
    *,
    coefficients: list[float],
    rho: list[float],
    classlabels_ints: list[int],
    kernel_type: Kernel,
    post_transform: Transform,
    kernel_params: list[float] | None = None,
    support_vectors: list[float] | None = None,
    vectors_per_class: list[int] | None = None,
    prob_a: list[float] | None = None,
    prob_b: list[float] | None = None,
) -> list[Node]:
    """Each pair of classes has a score, and a vote."""
    classes, counts = len(classlabels_ints), vectors_per_class or []
    if not sum(counts):
        raise UnsupportedError("a classifier without support vectors is not supported; write it as a LinearClassifier")
    require(classes > 1 and len(counts) == classes, f"expected vectors for each of {classes} classes, got {counts}")
    pairs, owners = np.array(list(itertools.combinations(range(classes), 2))), np.repeat(np.arange(classes), counts)
    given = np.array(coefficients, np.float32).reshape(classes - 1, len(owners))
    weights = given[pairs[:, 1] - 1] * (owners == pairs[:, :1]) + given[pairs[:, 0]] * (owners == pairs[:, 1:])
    kernel = _kernel(rows_of(x), table(support_vectors, len(owners), -1), kernel_type, kernel_params)
    scores = kernel.linear(ops.constant(weights), table(rho))
    winners = (scores > 0).where(*(ops.constant(each.astype(np.int32)) for each in pairs.T))
    label = labelled(classlabels_ints, winners[..., None].equal(ops.arange(classes)).cast(i32).sum([1]).argmax(1))
    if prob_a:
        chances = (-(scores * table(prob_a) + table(prob_b))).sigmoid().clip(1e-7, 1 - 1e-7)
        return [label, transformed(_coupled(chances, pairs, classes), post_transform)]
    if classes == 2:
        return [label, both_classes(scores, post_transform, post_transform != "NONE")]
    return [label, transformed(scores, post_transform)]


def _coupled(chances: Node, pairs: Any, classes: int) -> Node:
    """Wu, Lin and Weng's iteration for the probabilities that best explain those of the pairs."""
    first, second = (ops.constant(each.astype(np.int32)) for each in pairs.T)
    odds = ops.zeros(f32[chances.shape[0], classes, classes]).at[:, first, second].set(chances)
    odds = odds.at[:, second, first].set(1 - chances)
    is_own = ops.constant(np.eye(classes, dtype=bool))
    q = is_own.where(odds.square().sum([1])[:, None], -odds * odds.mT)

    def products(p: Node) -> tuple[Node, Node]:
        qp = (q * p[:, None]).sum([2])
        return qp, (p * qp).sum([1], keepdims=True)

    def is_open(p: Node) -> Node:
        qp, pqp = products(p)
        return (qp - pqp).abs().max([1], True) >= 0.005 / classes

    def improve(p: Node, which: Node) -> tuple[Node, None]:
        qp, pqp = products(p)
        change = (pqp - qp[:, which, None]) / q[:, which, which, None]
        return (p + is_own[which].where(change, 0)) / (1 + change), None

    def step(state: Node) -> tuple[Node, Node]:
        rounds, p = state
        return rounds + 1, is_open(p).where(ops.iterate(improve, p, ops.arange(classes).array_to_vector())[0], p)

    start = 0, ops.ones(f32[chances.shape[0], classes]) / classes
    return ops.while_loop(
        lambda state: (state[0] < _MAX_ROUNDS) & is_open(state[1]).any(), step, start, max_steps=_MAX_ROUNDS
    )[1]
