"""Operators whose result's size depends on the data."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ir.core.node import Node
from ir.core.tracing import trace_body
from ir.execution.interpreter import evaluate
from ir.formats.onnx.operators.common import along, axis_of, checked, rank, require
from ir.formats.onnx.sizes import counted
from ir.formats.onnx.table import KnownInt, Selector, translates
from ir.formats.onnx.values import Tensor, building, require_known, unknowns_of
from ir.types import bit, i64
from ir.types.formulas import maximum, minimum


def _are_known(*tensors: Tensor) -> bool:
    """A buffer becomes known for this. No input joins the signature, since every call would compile."""
    if not any(each.is_input or each.obstacle for each in unknowns_of(list(tensors))):
        require_known(tensors, "the size of the result")
    return all(each.known is not None for each in tensors)


def _select(function: Callable[..., Any], *tensors: Tensor) -> Any:
    """Known operands give a known result, and so a fixed size."""
    if _are_known(*tensors):
        return evaluate(trace_body(function, [each.type for each in tensors]), [each.known for each in tensors])
    return function(*(each.node for each in tensors))


@translates("NonZero")
def non_zero(x: Selector) -> Any:
    if _are_known(x):
        return np.argwhere(x.known != 0).T.astype(np.int64)
    mask = x.node if x.scalar is bit else x.node.not_equal(0)
    return counted(("NonZero", x.content), lambda: mask.nonzero(i64))


def mask_of(tuples: Node, x: Node) -> tuple[Node, str] | None:
    """Gives the mask and the name of its count, if these index `x` as exporters write `x[mask]`."""
    if tuples.op != "PermuteAxes" or tuples.attrs["axes"][0] % 2 == 0 or tuples.operands[0].op != "Nonzero":
        return None
    (mask,), name = tuples.operands[0].operands, tuples.operands[0].attrs["size"]
    return (mask, name) if mask.shape and mask.shape == x.shape[: rank(mask)] else None


@translates("Compress")
def compress(x: Node, condition: Selector, *, axis: int | None = None) -> Node:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis_of(x, axis))
    require(len(condition.shape) == 1, f"the condition must have rank 1, got {condition.type}")
    if _are_known(condition):
        return x.gather(np.flatnonzero(condition.known).astype(np.int32), axis)  # type: ignore[arg-type]
    mask, length = condition.node, x.shape[axis]
    if mask.shape[0] != length:  # A shorter condition leaves the rest out.
        shared = minimum(mask.shape[0], length)
        if maximum(mask.shape[0], length) != length:
            mask = checked(mask, ~mask[length:], "the condition chooses an element past the end")[:shared]
        x = along(x, axis, slice(shared))
    return x.compress(mask, axis)


@translates("Unique")
def unique(x: Selector, *, sorted: int, axis: int | None = None) -> list[Any]:
    found = _select(lambda x: x.unique_all(axis, bool(sorted), i64), x)
    return [found[name] for name in ("values", "indices", "inverse_indices", "counts")]


@translates("NonMaxSuppression")
def non_max_suppression(
    boxes: Selector,
    scores: Selector,
    most: KnownInt = None,  # type: ignore[assignment]
    iou_threshold: Selector | None = None,
    score_threshold: Selector | None = None,
    *,
    center_point_box: Literal[0, 1],
) -> Any:
    require(len(boxes.shape) == len(scores.shape) == 3, f"got the boxes {boxes.type} and the scores {scores.type}")

    def choose(boxes: Node, scores: Node, *thresholds: Node) -> Node:
        if center_point_box:
            middle, half = boxes[..., :2], boxes[..., 2:] / 2
            boxes = building().concatenate([middle - half, middle + half], -1)
        scalars = (each.reshape([]) for each in thresholds)
        return boxes[:, None].non_max_suppression(scores, *scalars, max_count=max(most or 0, 0), scalar_type=i64)

    thresholds = [iou_threshold or Tensor(np.zeros((), scores.scalar.dtype)), *filter(None, [score_threshold])]
    return _select(choose, boxes, scores, *thresholds)
