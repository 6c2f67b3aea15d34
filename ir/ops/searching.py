"""Between values and their places: searching a sorted array, and marking an index."""

from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.signature import Indices, Length, primitive
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import ANY, checked_indices, common_scalar, fails_unless_in_range, require_kind, widen
from ir.padding.padder import Padder
from ir.padding.rules import keeps_apart
from ir.padding.values import Padded, last_in_order, safe_indices
from ir.types import ArrayType, ScalarType, Type, f32, i32
from ir.values import Array, filled


@primitive("SearchSorted")
def search_sorted(sorted: ArrayType, values: ArrayType, *, right: bool = False) -> Type:
    """For each value, as `i32`, how many elements of an ascending vector are less, or with `right` not greater.

    NaN is larger than all else.
    """
    common_scalar(sorted, values)
    require_kind(sorted, ANY, max_bits=64)
    if sorted.rank != 1:
        raise GraphError(f"expected a sorted array of rank 1, got {sorted}")
    return values.with_scalar(i32)


@search_sorted.rule("any")
def _search_sorted(walk: Walk, sorted: Array, values: Array, *, right: bool) -> Array:
    if 0 in sorted.shape:
        return filled(walk.xp, walk.type)
    return walk.xp.asarray(walk.xp.searchsorted(widen(sorted), widen(values), "right" if right else "left"), np.int32)


@search_sorted.rule("padding")
@keeps_apart
def _padded_search_sorted(p: Padder, sorted: Padded, values: Padded, *, right: bool) -> Node:
    return p.apply(sorted.filled(last_in_order(sorted.scalar)), values).minimum(p.sizes.value(sorted.shape[0]))


@primitive("OneHot", effects=lambda node: fails_unless_in_range(node.operands[0], node.attrs["n"]))
def one_hot(indices: Indices, *, n: Length, scalar_type: ScalarType = f32) -> Type:
    """A new last axis of `n`, with 1 at the index and 0 elsewhere. One out of range, or negative, fails the run."""
    result = ArrayType((*indices.shape, n), scalar_type)
    require_kind(result, ANY, max_bits=64)
    return result


@one_hot.rule("any")
def _one_hot(walk: Walk, indices: Array, *, n: int, scalar_type: ScalarType) -> Array:
    checked = checked_indices(walk, indices, n)
    return (checked[..., None] == walk.xp.arange(n, dtype=checked.dtype)).astype(scalar_type.dtype)


@one_hot.rule("padding")
@keeps_apart
def _padded_one_hot(p: Padder, indices: Padded, *, n: Any, scalar_type: ScalarType) -> Node:
    return p.apply(safe_indices(indices, n))
