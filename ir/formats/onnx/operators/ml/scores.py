"""What the models share: rows of features, and what becomes of their scores."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ir import ops
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import cast, rank, require
from ir.types import ScalarType, f32, i64

Transform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def rows_of(x: Node, scalar: ScalarType = f32) -> Node:
    require(rank(x) in (1, 2), f"expected rows of features, got {x.type}")
    return cast(x if rank(x) == 2 else x[None], scalar)


def table(values: Sequence[float] | None, *shape: int) -> Node:
    return ops.constant(np.array([] if values is None else values, np.float32).reshape(shape or -1))


def labelled(labels: Sequence[int], indices: Node) -> Node:
    return ops.constant(i64[len(labels)], labels).gather(indices)


def transformed(scores: Node, transform: str) -> Node:
    if transform == "SOFTMAX_ZERO":  # A score of 0 stays 0.
        is_zero = scores.abs() <= 1e-7
        weights = (scores - scores.max([1], True)).exp()
        return is_zero.where(weights * scores, weights) / is_zero.where(0, weights).sum([1], keepdims=True)
    if transform == "PROBIT":  # By Winitzki's approximation of the inverse error function, as in ONNX Runtime.
        x = 2 * scores - 1
        logarithm = ((1 - x) * (1 + x)).log()
        middle = 2 / (math.pi * 0.147) + logarithm / 2
        return (x < 0).where(-1, ops.ones(x.type)) * (
            2 * ((middle * middle - logarithm / 0.147).sqrt() - middle)
        ).sqrt()
    return scores.softmax(1) if transform == "SOFTMAX" else scores.sigmoid() if transform == "LOGISTIC" else scores


def both_classes(score: Node, transform: str, is_probability: bool) -> Node:
    """Gives two columns for the one score of a binary classifier."""
    if transform == "PROBIT":
        raise UnsupportedError("PROBIT of a binary classifier's one score is not supported")
    if transform == "LOGISTIC":
        return ops.concatenate([-score, score], 1).sigmoid()
    return ops.concatenate([1 - score if is_probability else -score, score], 1)
