"""Linear models."""

from ir.core.node import Node
from ir.formats.onnx.operators.common import require
from ir.formats.onnx.operators.ml.scores import Transform, both_classes, labelled, rows_of, table, transformed
from ir.formats.onnx.table import translates
from ir.types import i32


@translates("ai.onnx.ml.LinearRegressor")
def regressor(
    x: Node,
    *,
    coefficients: list[float],
    targets: int,
    post_transform: Transform,
    intercepts: list[float] | None = None,
) -> Node:
    scores = rows_of(x).linear(table(coefficients, targets, -1), table(intercepts) if intercepts else None)
    return scores if targets == 1 and post_transform != "PROBIT" else transformed(scores, post_transform)


@translates("ai.onnx.ml.LinearClassifier")
def classifier(
    x: Node,
    *,
    coefficients: list[float],
    intercepts: list[float],
    classlabels_ints: list[int],
    post_transform: Transform,
    multi_class: int,
) -> list[Node]:
    scores = rows_of(x).linear(table(coefficients, len(intercepts), -1), table(intercepts))
    if len(intercepts) > 1:
        return [labelled(classlabels_ints, scores.argmax(1)), transformed(scores, post_transform)]
    require(len(classlabels_ints) == 2, f"one score needs two labels, got {len(classlabels_ints)}")
    return [labelled(classlabels_ints, (scores[:, 0] > 0).cast(i32)), both_classes(scores, post_transform, True)]
