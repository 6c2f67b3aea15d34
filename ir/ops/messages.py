"""Message passing: each edge of a graph forms a message from rows of arrays, and each target reduces its messages.

Axes after the first broadcast against each other, aligned at the right. The optional `edge_mask` is 0 for an edge
that is only padding: it may hold any index and any features, and takes no part. Another edge's index fails the run
if it is negative or out of range.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.signature import Indices, Length, composite
from ir.core.registry.table import register
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.arithmetic import truncating_divide
from ir.ops.common import FLOATS, require_kind, require_rank, widen
from ir.ops.edge_op import EdgeOp, MessageOp, ReduceOp, checked_operands
from ir.ops.edges import Place, tile_edges
from ir.ops.reductions import in_f32
from ir.padding.padder import Padder
from ir.padding.rules import pads_by
from ir.padding.sizes import NoRule
from ir.padding.values import Padded
from ir.types import ArrayType, Dim, TupleType, Type, bit, i32
from ir.types.dimensions import broadcast, merge, shapes_agree
from ir.types.formulas import Formula
from ir.values import Array, Value


def _edge_op(name: str, *places: Place, into: Place = "target", **options: Any) -> Callable[[Any], EdgeOp]:
    return lambda type_rule: register(EdgeOp(name, type_rule, places, into, **options))


def _edge_count(indices: dict[str, ArrayType], per_edge: dict[str, ArrayType], optional: Sequence[Type]) -> Dim:
    """Checks all that describes the edges. `per_edge` holds the features that have a row for each."""
    masks = [each for each in optional[:1] if not isinstance(each, TupleType)]
    lists = dict(indices)
    for mask in masks:
        if not isinstance(mask, ArrayType) or mask.scalar is not bit:
            raise GraphError(f"edge_mask must hold bits, got {mask}; compare it with 0")
        lists["edge_mask"] = mask
    for position, tiles in enumerate(optional[len(masks) :]):
        if position or len(indices) != 2 or not _are_tiles(tiles):
            raise GraphError(f"only an edge mask and the tiles of prepare_edges may follow the indices, got {tiles}")
    for name, each in lists.items():
        if each.rank != 1 and not shapes_agree(each.shape, (None, 1)):
            raise GraphError(f"{name} must have the shape [edges] or [edges,1], got {each}")
        if each.rank == 2 and each.shape[1] != 1:
            raise GraphError(f"the second axis of {name} must be known to be 1, got {each}")
    (first, first_type), *_ = indices.items()
    if any(each.scalar is not first_type.scalar for each in indices.values()):
        listing = " and ".join(f"{name} is {each}" for name, each in indices.items())
        raise GraphError(f"the indices must have one scalar type, but {listing}; convert one")
    count = first_type.shape[0]
    for name, each in (lists | per_edge).items():
        count = merge([count, each.shape[0]], f"{name} needs one row for each edge: the lengths of {first} and {name}")
    return count


def _are_tiles(given: Type) -> bool:
    def is_side(side: Type) -> bool:
        leaves = [leaf for leaf in side.members if isinstance(leaf, ArrayType) and leaf.scalar is i32]
        if not isinstance(side, TupleType) or len(side.members) != 3 or [leaf.rank for leaf in leaves] != [1, 2, 2]:
            return False
        return leaves[1] == leaves[2] and shapes_agree(leaves[0].shape, leaves[1].shape[1:])

    return isinstance(given, TupleType) and len(given.members) == 2 and all(map(is_side, given.members))


def _message_type(**features: ArrayType) -> ArrayType:
    """The type of one message."""
    for name, each in features.items():
        require_rank(each, 1, f"for {name} an array")
        if not each.scalar.is_float and each.scalar.bits not in (32, 64):
            raise GraphError(f"{name} must hold floats, or integers of 32 or 64 bits, got {each}; convert it")
    first, *others = features.values()
    listing = " and ".join(f"{name} is {each}" for name, each in features.items())
    if any(other.scalar is not first.scalar for other in others):
        raise GraphError(f"the features must have one scalar type, but {listing}; convert one")
    try:
        return first.with_shape(broadcast(*(each.shape[1:] for each in features.values())))
    except GraphError as error:
        raise GraphError(f"{listing}, and after their first axes the {error}") from None


def _rows_of(message: ArrayType, rows: Dim) -> ArrayType:
    return message.with_shape((rows, *message.shape))


@_edge_op("SendUERecv", "source", "edge", function_name="send_ue_recv")
def send_ue_recv(
    x: ArrayType,
    y: ArrayType,
    src_index: Indices,
    dst_index: Indices,
    *optional: Type,
    message_op: MessageOp = "add",
    reduce_op: ReduceOp = "sum",
    out_size: Length = None,
) -> Type:
    """Row `r` reduces the messages `x[src_index[e]] <message_op> y[e]` of the edges with `dst_index[e] == r`.

    There are `out_size` rows, by default as many as `x` has, and one without messages is 0. Integers wrap, their
    quotients and means round toward zero, and a divisor of 0 fails the run. Half-precision floats are computed in
    `f32`. NaN propagates, and tied extremes share the gradient equally. Edges with a 0 in `edge_mask` take no part.
    """
    message = _message_type(x=x, y=y)
    _edge_count({"src_index": src_index, "dst_index": dst_index}, {"y": y}, optional)
    return _rows_of(message, x.shape[0] if out_size is None else out_size)


@_edge_op("SendURecv", "source", function_name="send_u_recv")
def send_u_recv(
    x: ArrayType,
    src_index: Indices,
    dst_index: Indices,
    *optional: Type,
    reduce_op: ReduceOp = "sum",
    out_size: Length = None,
) -> Type:
    """As `send_ue_recv`, with the messages `x[src_index[e]]`."""
    message = _message_type(x=x)
    _edge_count({"src_index": src_index, "dst_index": dst_index}, {}, optional)
    return _rows_of(message, x.shape[0] if out_size is None else out_size)


@_edge_op("SendUV", "source", "target", into="edge", function_name="send_uv")
def send_uv(
    x: ArrayType, y: ArrayType, src_index: Indices, dst_index: Indices, *optional: Type, message_op: MessageOp = "add"
) -> Type:
    """Row `e` is `x[src_index[e]] <message_op> y[dst_index[e]]`, or 0 where `edge_mask` is 0."""
    message = _message_type(x=x, y=y)
    return _rows_of(message, _edge_count({"src_index": src_index, "dst_index": dst_index}, {}, optional))


def _segment_type(data: ArrayType, segment_ids: Indices, *optional: Type, num_segments: Length) -> Type:
    message = _message_type(data=data)
    _edge_count({"segment_ids": segment_ids}, {"data": data}, optional)
    if num_segments is None:
        raise GraphError("num_segments must be a size or a name, since no shape may depend on data")
    return _rows_of(message, num_segments)


def _segment_op(reduce_op: ReduceOp, noun: str, traits: Trait = Trait.NONE) -> EdgeOp:
    doc = f"Row `r` is the {noun} of the rows of `data` whose id is `r`, as in `send_ue_recv`. Ids have any order."
    return _edge_op(f"Segment{reduce_op.title()}", "edge", reduce_op=reduce_op, doc=doc, traits=traits)(_segment_type)


segment_sum = _segment_op("sum", "sum")
segment_mean = _segment_op("mean", "mean", Trait.MEAN)
segment_max = _segment_op("max", "maximum", Trait.EXTREME)
segment_min = _segment_op("min", "minimum", Trait.EXTREME)

PRIMITIVES = (send_ue_recv, send_u_recv, send_uv, segment_sum, segment_mean, segment_max, segment_min)


@_edge_op("SegmentSoftmax", "edge", into="edge", traits=Trait.BOUNDED)
def segment_softmax(data: ArrayType, segment_ids: Indices, *optional: Type, num_segments: Length) -> Type:
    """`exp(data)` scaled to sum to 1 over the rows that share an id, safe from overflow. Masked rows are 0."""
    require_kind(data, FLOATS)
    _segment_type(data, segment_ids, *optional, num_segments=num_segments)
    return data


@composite(segment_softmax)
@in_f32
def _segment_softmax(data: Node, ids: Node, mask: Node | None = None, *, num_segments: int) -> Node:
    peak = segment_max(data.stop_gradient(), ids, num_segments, edge_mask=mask)
    if num_segments == 0:
        return data.graph.zeros(data.type)
    count = data.shape[0]

    def kept(rows: Node, blank: int) -> Node:
        if mask is None:
            return rows
        return mask.reshape(ArrayType((count, *[1] * (len(rows.shape) - 1)), bit)).where(rows, blank)

    ids = kept(ids.reshape(ids.array_type.with_shape([count])), 0)
    weights = kept(data - peak.is_finite().where(peak, 0).gather(ids, 0), 0).exp()
    totals = segment_sum(weights, ids, num_segments, edge_mask=mask)
    return kept(weights / kept(totals.gather(ids, 0), 1), 0)


def _meaning(walk: Walk, *operands: Value, message_op: MessageOp | None = None, **_: Any) -> Array:
    op, features, edges = checked_operands(walk, operands)
    if edges.by_source is not None and edges.by_target is not None:
        found = (*edges.by_source, *edges.by_target)
        wanted = (*tile_edges(edges.source, edges.target), *tile_edges(edges.target, edges.source))
        walk.check(all(map(np.array_equal, found, wanted)), "the tiles belong to other edges; prepare these again")
    live = np.arange(len(edges.target)) if edges.mask is None else np.flatnonzero(edges.mask)

    def rows(place: Place) -> Array:
        return live if place == "edge" else getattr(edges, place)[live].astype(np.intp)

    messages, *other = (widen(array[rows(place)]) for array, place in zip(features, op.places, strict=True))
    if message_op is not None:
        divide = np.divide if walk.scalar.is_float else truncating_divide
        functions: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": divide}
        messages = functions[message_op](messages, *other)
    result = np.zeros(walk.shape, messages.dtype)
    if op.into == "edge":
        result[live] = messages
    else:
        result = _reduced(result, rows("target"), messages, op.reduce_op(walk.node))
    return result.astype(walk.scalar.dtype)


def _reduced(zeros: Array, targets: Array, messages: Array, reduce_op: ReduceOp) -> Array:
    if reduce_op in ("max", "min"):
        zeros[targets] = messages  # Any one of a row's messages serves to start from.
        (np.maximum if reduce_op == "max" else np.minimum).at(zeros, targets, messages)
        return zeros
    np.add.at(zeros, targets, messages)
    if reduce_op == "sum":
        return zeros
    counts = np.bincount(targets, minlength=len(zeros)).clip(1).astype(zeros.dtype)
    return (np.divide if zeros.dtype.kind == "f" else truncating_divide)(zeros.T, counts).T


for _op in PRIMITIVES:
    _op.rule("numpy")(_meaning)


def _padded_messages(p: Padder, *operands: Padded, **attrs: Any) -> Node:
    """A padded edge is one that the mask leaves out."""
    op = p.node.definition
    assert isinstance(op, EdgeOp)
    features, indices = list(operands[: len(op.places)]), operands[len(op.places) :][: len(op.index_names)]
    optional = operands[len(features) + len(indices) :]
    masks, tiles = ([x.node for x in optional if isinstance(x.type, kind)] for kind in (ArrayType, TupleType))
    if any(each.is_padded() for each in optional if isinstance(each.type, TupleType)):
        raise NoRule("prepared edges may not be padded")
    masks = [mask.flatten() for mask in masks]
    if (live := p.sizes.live(indices[0].shape[:1])) is not None:
        masks, tiles = [live & masks[0] if masks else live], []
    for name, index, (rows, what) in zip(op.index_names, indices, op.limits(p.node), strict=True):
        if isinstance(rows, Formula):
            flat = index.node.flatten()
            wide = flat if flat.scalar.bits >= 32 else flat.cast(i32)
            holds = (wide >= 0) & (wide < p.sizes.value(p.sizes.plain(rows), wide.scalar))
            message = f"{name} holds {{value}}, which is out of range for {what}"
            p.sizes.check(holds | ~masks[0] if masks else holds, message, flat)
    if attrs.get("message_op") == "div":
        features[1] = features[1].filled(1)
    return p.apply(*features, *indices, *masks, *tiles)


pads_by(_padded_messages, *PRIMITIVES, segment_softmax)
