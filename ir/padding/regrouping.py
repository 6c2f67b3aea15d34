"""Reshaping a padded array. It costs nothing unless padding lies between true elements that become neighbours."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ir.core.node import Node
from ir.padding import helpers
from ir.padding.sizes import Sizes
from ir.padding.values import Padded, with_length
from ir.types import i32
from ir.types.formulas import Formula, maximum

Dims = Sequence[Any]


def regrouped(a: Padded, shape: Dims) -> Node:
    """Gives the true elements in this shape, which holds as many, at its capacities."""
    sizes, groups = a.sizes, list(_groups(a.shape, shape))
    node = a.node.reshape(a.scalar[tuple(math.prod(sizes.room(old)) for old, _ in groups)])
    for axis, (old, new) in enumerate(groups):
        if _is_dense(old) and _is_dense(new):
            node = with_length(node, axis, math.prod(sizes.room(new)))
        else:
            node = helpers.pick(node, _sources(sizes, old, new).flatten(), axis=axis)
    return node.reshape(a.scalar[tuple(sizes.room(shape))])


def _groups(old: Dims, new: Dims) -> Iterator[tuple[Dims, Dims]]:
    """Cuts both shapes wherever the axes before hold equally many elements."""
    if 0 in old or 0 in new:
        yield old, new
        return
    while old and new:
        pairs = ((i, j) for i in range(1, len(old) + 1) for j in range(1, len(new) + 1))
        i, j = next(
            (pair for pair in pairs if math.prod(old[: pair[0]]) == math.prod(new[: pair[1]])), (len(old), len(new))
        )
        yield old[:i], new[:j]
        old, new = old[i:], new[j:]
    if old or new:
        yield old, new


def _is_dense(dims: Dims) -> bool:
    """Whether the true elements are the first ones in row-major order."""
    return not any(isinstance(dim, Formula) for dim in [dim for dim in dims if dim != 1][1:])


def _sources(sizes: Sizes, old: Dims, new: Dims) -> Node:
    """Gives for each place of the new axes the place among the old ones, flattened at their capacities."""
    graph = sizes.graph
    true = graph.zeros(i32)
    for dim in new:
        true = true[..., None] * sizes.value(dim) + graph.arange(sizes.capacity(dim))
    if _is_dense(old):
        return true
    places, stride = graph.zeros(i32), 1
    for dim in old[:0:-1]:
        length = sizes.value(maximum(dim, 1))
        rows = helpers.quotient(true, length)
        places, true, stride = places + (true - rows * length) * stride, rows, stride * sizes.capacity(dim)
    return places + true * stride
