"""Rearranging elements, and reading them at indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.errors import GraphError, brief
from ir.numpy.dtypes import Operand, graph_for, node_of, promoted
from ir.types import Dim, Shape, as_dim, i32
from ir.types.dimensions import broadcast, merge, normalize_axes, normalize_axis, product, size
from ir.types.formulas import Formula

Axes = int | Sequence[int] | None


def as_shape(shape: Any) -> list[Any]:
    return list(shape) if isinstance(shape, tuple | list) else [shape]


def axes_of(axis: Axes, rank: int) -> tuple[int, ...]:
    return normalize_axes(None if axis is None else as_shape(axis), rank)


def along(x: Node, axis: int, element: Any) -> Node:
    """Indexes one axis."""
    return x[*[slice(None)] * normalize_axis(axis, x.ndim), element]


def reshape(x: Operand, /, shape: Dim | Sequence[Dim], *, copy: bool | None = None) -> Node:
    return node_of(x).reshape(as_shape(shape))


def broadcast_to(x: Operand, /, shape: Sequence[Dim]) -> Node:
    return node_of(x).broadcast_to(as_shape(shape))


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    return broadcast((), *(tuple(map(as_dim, shape)) for shape in shapes))


def broadcast_arrays(*arrays: Operand) -> tuple[Node, ...]:
    nodes = [graph_for(None, *arrays).as_node(each) for each in arrays]
    shape = broadcast_shapes(*(x.shape for x in nodes))
    return tuple(x.broadcast_to(shape) for x in nodes)


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Node:
    x = node_of(x)
    return x if tuple(axes) == tuple(range(x.ndim)) else x.permute_axes(axes)


def moveaxis(x: Operand, source: int | Sequence[int], destination: int | Sequence[int], /) -> Node:
    x = node_of(x)
    sources, destinations = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(sources) != len(destinations):
        raise GraphError(f"moveaxis: expected a destination for each of {brief(source)}, got {brief(destination)}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def swapaxes(x: Operand, first: int, second: int, /) -> Node:
    order = list(range(node_of(x).ndim))
    first, second = normalize_axis(first, len(order)), normalize_axis(second, len(order))
    order[first], order[second] = second, first
    return permute_dims(x, order)


def matrix_transpose(x: Operand, /) -> Node:
    return swapaxes(x, -1, -2)


def expand_dims(x: Operand, /, axis: int | Sequence[int] = 0) -> Node:
    x = node_of(x)
    new = axes_of(axis, rank := x.ndim + len(as_shape(axis)))
    return x[tuple(None if each in new else slice(None) for each in range(rank))]


def squeeze(x: Operand, /, axis: int | Sequence[int]) -> Node:
    x = node_of(x)
    dropped = axes_of(axis, x.ndim)
    if any(isinstance(x.shape[each], int) and x.shape[each] != 1 for each in dropped):
        raise GraphError.at(x, f"squeeze takes axes of size 1, got {brief(axis)} of {x.type}")
    return x.reshape([dim for each, dim in enumerate(x.shape) if each not in dropped])


def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Node:
    nodes = promoted(*arrays)
    return nodes[0].graph.concatenate([x.flatten() for x in nodes] if axis is None else nodes, axis or 0)


def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Node:
    return concat([expand_dims(x, axis) for x in promoted(*arrays)], axis=axis)


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Node, ...]:
    x = node_of(x)
    return tuple(along(x, axis, index) for index in range(size(x.shape[normalize_axis(axis, x.ndim)])))


def flip(x: Operand, /, *, axis: Axes = None) -> Node:
    x = node_of(x)
    flipped = axes_of(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if each in flipped else None) for each in range(x.ndim))]


def roll(x: Operand, /, shift: Any, *, axis: Axes = None) -> Node:
    x = node_of(x)
    if axis is None:
        return roll(x.flatten(), shift, axis=0).reshape(x.shape)
    axes = [normalize_axis(each, x.ndim) for each in as_shape(axis)]
    shifts = list(shift) if isinstance(shift, tuple | list) else [shift] * len(axes)
    if len(shifts) != len(axes):
        raise GraphError(f"roll: expected a shift for each of {brief(axis)}, got {brief(shift)}")
    for each, by in zip(axes, shifts, strict=True):
        if not (isinstance(length := x.shape[each], int) and isinstance(by, int)):
            x = x.gather((x.graph.arange(length) - by) % length, each)
        elif length and (cut := -by % length):
            x = concat([along(x, each, slice(cut, None)), along(x, each, slice(cut))], axis=each)
    return x


def tile(x: Operand, repetitions: Sequence[Dim], /) -> Node:
    x, times = node_of(x), as_shape(repetitions)
    rank = max(x.ndim, len(times))
    pairs = list(zip([1] * (rank - len(times)) + times, (1,) * (rank - x.ndim) + x.shape, strict=True))
    spread = x.reshape([dim for _, own in pairs for dim in (1, own)]).broadcast_to(
        [dim for pair in pairs for dim in pair]
    )
    return spread.reshape(list(map(product, pairs)))


def repeat(x: Operand, repeats: Any, /, *, axis: int | None = None) -> Node:
    """Counts that a node holds give a size that depends on data."""
    x = node_of(x).flatten() if axis is None else node_of(x)
    axis = normalize_axis(axis or 0, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, int | np.integer | Formula):
        spread = expand_dims(x, axis + 1).broadcast_to([*before, length, repeats, *after])
        return spread.reshape([*before, product([length, as_dim(repeats)]), *after])
    if not isinstance(repeats, Node) and np.size(repeats) == 1:
        return repeat(x, np.asarray(repeats).item(), axis=axis)
    if not isinstance(repeats, Node):
        merge([length, len(repeats)], "the axis and the number of counts")
        return x.gather(np.repeat(np.arange(len(repeats), dtype=np.int32), repeats), axis)
    if not repeats.scalar.is_integer:
        raise GraphError.at(repeats, f"repeat takes integer counts, got {repeats.type}")
    counts = x.graph.assert_("a count of repeat is negative", (repeats >= 0).all(), repeats)
    counts = (counts if counts.scalar.bits >= 32 else counts.cast(i32)).broadcast_to([length])
    return x.gather(counts.cum_sum(0).search_sorted(x.graph.arange(counts.sum(), counts.scalar), True), axis)


def _from_front(x: Node, indices: Operand, axis: int) -> Node:
    given = x.graph.as_node(indices)
    if not given.scalar.is_signed:
        return given
    given = given if given.scalar.bits >= 32 else given.cast(i32)
    wrapped = given + x.graph.from_size(x.shape[normalize_axis(axis, x.ndim)], given.scalar)
    return ((given < 0) & (wrapped >= 0)).where(wrapped, given)


def take(x: Operand, indices: Operand, /, *, axis: int | None = None) -> Node:
    x = graph_for(None, x, indices).as_node(x)
    x = x.flatten() if axis is None else x
    return x.gather(_from_front(x, indices, axis or 0), axis or 0)


def take_along_axis(x: Operand, indices: Operand, /, *, axis: int = -1) -> Node:
    x = graph_for(None, x, indices).as_node(x)
    return x.take_along_axis(_from_front(x, indices, axis), axis)
