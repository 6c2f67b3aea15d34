"""Choosing among the boxes that a detector proposes."""

import math
from typing import Any

from ir.core.node import Node
from ir.core.registry.counting import counting
from ir.core.registry.signature import Length
from ir.errors import GraphError
from ir.ops.common import FLOATS, common_scalar, require_kind, require_rank
from ir.ops.selections import coordinates_of, require_indexable, set_places, sorted_by
from ir.padding.padder import Padder
from ir.padding.rules import keeps_apart
from ir.padding.values import Padded
from ir.types import ArrayType, ScalarType, Type, bit, f32, i32
from ir.types.dimensions import broadcast, merge, product, shapes_agree


@counting("NonMaxSuppression")
def non_max_suppression(
    boxes: ArrayType,
    scores: ArrayType,
    iou_threshold: ArrayType,
    score_threshold: ArrayType | None = None,
    *,
    max_count: int | None = None,
    scalar_type: ScalarType = i32,
    size: Length = None,
) -> Type:
    """The indices of the boxes that remain when each, best score first, removes those that it overlaps too much.

    `boxes` is `[..., n, 4]`, with two opposite corners for each, and `scores` is `[..., n]`. A box is removed if its
    intersection over union with a chosen one is above `iou_threshold`, or its score is not above `score_threshold`.
    Each row of the scores chooses up to `max_count` by itself, and ties go to the first. The result is `[size]` for one
    row, and otherwise `[size, rank]` with whole indices into the scores. The leading axes of the boxes broadcast.
    """
    thresholds = [iou_threshold] if score_threshold is None else [iou_threshold, score_threshold]
    common_scalar(boxes, scores, *thresholds)
    require_kind(boxes, FLOATS)
    require_rank(boxes, 2, "boxes")
    require_rank(scores, 1, "scores")
    merge([boxes.shape[-1], 4], "the coordinates of a box and those of two corners")
    merge([boxes.shape[-2], scores.shape[-1]], "the numbers of boxes and of scores")
    if not shapes_agree(broadcast(boxes.shape[:-1], scores.shape), scores.shape):
        raise GraphError(f"the leading axes of the boxes must broadcast to those of {scores}, got {boxes}")
    if any(each.shape for each in thresholds) or (max_count or 0) < 0:
        raise GraphError("the thresholds must be scalars, and max_count may not be negative")
    require_indexable(scores.shape, scalar_type)
    return ArrayType((size,) if scores.rank == 1 else (size, scores.rank), scalar_type)


def _choose(
    boxes: Node,
    scores: Node,
    overlap: Node,
    floor: Node | None = None,
    *,
    max_count: int | None,
    live: Node | None = None,
    **_: Any,
) -> tuple[Node, tuple[Node, Node]]:
    """`live` broadcasts to the scores, and is 0 for those that are only padding."""
    graph, n, rows = boxes.graph, scores.shape[-1], product(scores.shape[:-1])
    if boxes.scalar.bits < 32:
        boxes, overlap = boxes.cast(f32), overlap.cast(f32)

    def choose_in_row(_: Node, row: Node) -> tuple[Any, Any]:
        order = sorted_by(-row[1], graph.arange(n))
        corners = row[0].gather(order).T
        alive = row[2].gather(order)
        kept = _suppress(corners[:2].minimum(corners[2:]), corners[:2].maximum(corners[2:]), alive, overlap, max_count)
        return (), (kept, order)

    every_box = boxes.broadcast_to([*scores.shape, 4]).reshape(boxes.scalar[rows, n, 4])
    eligible = graph.ones(bit[scores.shape]) if floor is None else scores > floor
    columns = (each.reshape(each.scalar[rows, n]) for each in (scores, eligible if live is None else eligible & live))
    table = graph.zip(each.array_to_vector() for each in (every_box, *columns))
    chosen = graph.iterate(choose_in_row, (), table)[1]
    kept, order = (graph.map(lambda pair, i=i: pair[i], chosen).vector_to_array() for i in range(2))
    number, places = set_places(kept)
    return number, (places, order.flatten())


def _suppress(low: Node, high: Node, alive: Node, overlap: Node, max_count: int | None) -> Node:
    """Takes one step for each box that stays. The boxes are sorted, with one in each column."""
    graph, areas = low.graph, (high - low).prod([0])
    if alive.shape == (0,):
        return alive

    def step(state: Node) -> tuple[Node, Node, Node]:
        alive, kept, taken = state
        best = alive.cast(i32).argmax(0)
        is_best = graph.arange(alive.shape[0], best.scalar).equal(best)
        sides = high.minimum(high.gather(best, 1)[:, None]) - low.maximum(low.gather(best, 1)[:, None])
        shared = sides.maximum(0).prod([0])
        is_covered = shared / (areas + areas.gather(best) - shared) > overlap
        return alive & ~(is_covered | is_best), kept | is_best, taken + 1

    most = i32.max if max_count is None else min(max_count, i32.max)
    start = alive, graph.zeros(alive.type), graph.zeros(i32)
    return graph.while_loop(lambda state: state[0].any() & (state[2] < most), step, start)[1]


def _indices(chosen: Node, boxes: Node, scores: Node, *_: Node, scalar_type: ScalarType, size: int, **__: Any) -> Node:
    places = chosen[0][:size]
    box = chosen[1].gather(places).cast(scalar_type)
    if len(scores.shape) == 1:
        return box
    leading = [each.cast(scalar_type) for each in coordinates_of(places, scores.shape)[:-1]]
    return boxes.graph.stack([*leading, box], [len(scores.shape)]).T


non_max_suppression.count, non_max_suppression.finish = _choose, _indices


@non_max_suppression.rule("padding")
@keeps_apart
def _padded_suppression(p: Padder, boxes: Padded, scores: Padded, *thresholds: Padded, size: str, **attrs: Any) -> Node:
    *rows, n = p.sizes.room(scores.shape)
    room = math.prod(rows) * (n if attrs["max_count"] is None else min(n, attrs["max_count"]))
    operands = [each.node.stop_gradient() for each in (boxes, scores, *thresholds)]
    number, chosen = _choose(*operands, live=scores.live(), **attrs)
    p.count(size, number, room)
    return _indices(p.graph.as_node(chosen), *operands, size=room, **attrs)
