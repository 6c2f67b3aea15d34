"""Gathers and scatters. An index out of range fails the run."""

import math
from typing import Literal

import numpy as np

from ir.core.node import Node
from ir.formats.onnx.operators.common import (
    along,
    axis_of,
    cast,
    checked,
    from_front,
    full,
    move_axis,
    on_axis,
    open_dims,
    rank,
    require,
    reshaped,
)
from ir.formats.onnx.operators.selections import mask_of
from ir.formats.onnx.sizes import as_size
from ir.formats.onnx.table import Site, Sizes, Statistic, translates
from ir.formats.onnx.values import building
from ir.ops.common import constant_of
from ir.ops.coordinates import place_type
from ir.types import bit, i32, i64, is_size, u8
from ir.types.dimensions import normalize_axis, shapes_agree, size
from ir.types.formulas import most

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_COMBINES = {"none": "set", "add": "add", "mul": "multiply", "max": "max", "min": "min", "mean": "mean"}


@translates("Gather")
def gather(x: Node, indices: Node, *, axis: int) -> Node:
    return x.gather(from_front(indices, open_dims(x)[axis_of(x, axis)]), axis)


@translates("GatherElements")
def gather_elements(x: Node, indices: Node, *, axis: int) -> Node:
    axis = axis_of(x, axis)
    _require_within(x, indices, axis)
    corner = x.get_slice([slice(None if i == axis else dim) for i, dim in enumerate(open_dims(indices))])
    corner = reshaped(
        corner, [*indices.shape[:axis], x.shape[axis], *indices.shape[axis + 1 :]]
    )  # A check, for open sizes.
    return corner.take_along_axis(from_front(indices, open_dims(x)[axis]), axis=axis)


def _require_within(x: Node, indices: Node, axis: int) -> None:
    fits = rank(x) == rank(indices) and all(
        i == axis or most(dim - open_dims(indices)[i]) >= 0 for i, dim in enumerate(open_dims(x))
    )
    require(fits, f"the indices {indices.type} must have the rank of {x.type}, and no other axis longer")


def _in_range(indices: Node, length: int) -> Node:
    """Indices from the front, checked unless they are known to be in range."""
    indices = from_front(indices, length)
    known = constant_of(indices)
    if known is not None and is_size(length) and np.all((known >= 0) & (known < length)):
        return indices
    holds = (indices >= 0) & (indices < length)
    return checked(indices, holds, f"an index is out of range for a length of {length}")


def _strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _tuples_from_front(indices: Node, lengths: tuple[int, ...]) -> Node:
    """Tuples that do not fit the lengths stay as they are, for the op to refuse."""
    fits = rank(indices) > 0 and open_dims(indices)[-1] <= len(lengths)
    return from_front(indices, lengths[: open_dims(indices)[-1]]) if fits else indices


@translates("GatherND")
def gather_nd(x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    if not batch_dims and (masked := mask_of(indices, x)) is not None:
        return x.compress(masked[0], size=masked[1])
    return x.gather_nd(_tuples_from_front(indices, open_dims(x)[batch_dims:]), batch_dims)


@translates("ScatterND")
def scatter_nd(x: Node, indices: Node, updates: Node, *, reduction: Reduction = "none") -> Node:
    fits = rank(indices) > 0 and shapes_agree(updates.shape, indices.shape[:-1] + x.shape[size(indices.shape[-1]) :])
    require(fits, f"the indices {indices.type} and the updates {updates.type} do not fit {x.type}")
    if reduction == "none" and (masked := mask_of(indices, x)) is not None:
        return x.masked_set(masked[0], updates)
    return _scattered(x, _tuples_from_front(indices, open_dims(x)), updates, reduction)


def _scattered(x: Node, tuples: Node, updates: Node, reduction: Reduction) -> Node:
    if x.scalar is bit and reduction != "none":  # ONNX adds bools as "or", where our bits add as "xor".
        return _scattered(x.cast(u8), tuples, updates.cast(u8), "max" if reduction == "add" else reduction).cast(bit)
    return x.scatter_nd(tuples, updates, _COMBINES[reduction])


@translates("ScatterElements", "Scatter")
def scatter_elements(x: Node, indices: Node, updates: Node, *, axis: int, reduction: Reduction = "none") -> Node:
    axis, shape = axis_of(x, axis), open_dims(x)
    _require_within(x, indices, axis)
    require(shapes_agree(indices.shape, updates.shape), f"the shapes of {indices.type} and of {updates.type} differ")
    places = cast(_in_range(indices, shape[axis]), place_type(shape)) * _strides(shape)[axis]
    for other, stride in enumerate(_strides(shape)):
        if other != axis:
            along_other = building().arange(shape[other], places.scalar)[: indices.shape[other]]
            places += on_axis(reshaped(along_other, [indices.shape[other]]) * stride, other, rank(x))
    return _scattered(x.flatten(), places[..., None], updates, reduction).reshape(shape)


@translates("TensorScatter")
def tensor_scatter(
    cache: Node, update: Node, offsets: Node | None = None, *, axis: int, mode: Literal["linear", "circular"]
) -> Node:
    require(axis_of(cache, axis) != 0, "the sequence axis may not be the batch axis")
    rows, update = move_axis(cache, axis, 1), move_axis(update, axis, 1)
    batch, length, *rest = open_dims(rows)
    offsets = full([batch], 0, i32) if offsets is None else offsets
    steps = offsets[:, None] + building().arange(update.shape[1], offsets.scalar)
    if mode == "circular":
        steps %= length
    steps = checked(steps, (steps >= 0) & (steps < length), f"the update does not fit a cache of length {length}")
    places = steps + building().arange(batch, steps.scalar)[:, None] * length
    return move_axis(rows.reshape([batch * length, *rest]).scatter(places, update).reshape(rows.shape), 1, axis)


@translates("OneHot")
def one_hot(site: Site, indices: Node, depth: Sizes, values: Statistic, *, axis: int) -> Node:
    require(len(depth) == 1, f"'depth' must be one number, got {len(depth)}")
    classes = as_size(cast(depth[0], i64) if isinstance(depth[0], Node) else depth[0])
    axis = normalize_axis(axis, rank(indices) + 1)
    indices = indices if indices.scalar is i32 else cast(indices, i64)
    if site.version >= 11:
        indices = from_front(indices, classes)
    each = on_axis(building().arange(n=classes, scalar_type=indices.scalar), axis, rank(indices) + 1)
    return along(indices, axis, None).equal(each).where(values[1], values[0])


@translates("ReverseSequence")
def reverse_sequence(x: Node, lengths: Node, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]) -> Node:
    require(batch_axis != time_axis, "the batch axis and the time axis must differ")
    longest = open_dims(x)[time_axis]
    lengths = checked(lengths, (lengths >= 0) & (lengths <= longest), f"a length is not from 0 to {longest}")
    lengths = on_axis(cast(lengths, i32), batch_axis, rank(x))
    steps = on_axis(building().arange(n=longest), time_axis, rank(x))
    sources = (steps < lengths).where(lengths - 1 - steps, steps)
    return x.take_along_axis(sources.reshape([*x.shape[:2], *[1] * (rank(x) - 2)]), axis=time_axis)
