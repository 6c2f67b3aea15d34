"""Ensembles of decision trees, held as arrays."""

from typing import Any, Literal

import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import FLOATS, NUMBERS, common_scalar, require_kind
from ir.padding.padder import Padder
from ir.padding.values import Padded
from ir.types import ArrayType, Type, i32
from ir.types.dimensions import sizes
from ir.values import Array


@primitive("Forest", effects=Effect.FAILS, traits=Trait.OWN_KERNEL)
def forest(
    rows: ArrayType,
    features: ArrayType,
    limits: ArrayType,
    children: ArrayType,
    leaves: ArrayType,
    *,
    combine: Literal["sum", "min", "max"] = "sum",
) -> Type:
    """For each of `[n, columns]` rows and each group of trees, combines the leaves that the row reaches, in order.

    `features` and `limits` are `[groups, trees, branches]`, `children` has a last axis of 2 besides, and `leaves`
    is `[groups, trees, leaves, values]`. The result is `[n, groups, values]`. A row starts at branch 0, and goes to
    the second child if its feature is greater than the limit. A child is a later branch, or `branches` plus the number
    of a leaf. The run fails if one is neither, or if a feature is no column. Only the leaves have a gradient.
    """
    require_kind(rows, NUMBERS, max_bits=64)
    require_kind(leaves, FLOATS)
    common_scalar(rows, limits)
    layout = sizes(features.shape)
    if rows.rank != 2 or len(layout) != 3 or 0 in (*layout, rows.shape[1], *sizes(leaves.shape)):
        raise GraphError(
            f"expected rows of rank 2 and features of rank 3, with no empty trees, got {rows} and {features}"
        )
    if (features, limits.shape, children) != (i32[layout], layout, i32[*layout, 2]):
        raise GraphError(f"expected {i32[layout]}, limits of that shape and {i32[*layout, 2]} as the branches")
    if leaves.rank != 4 or leaves.shape[:2] != layout[:2]:
        raise GraphError(f"expected leaves of rank 4 for {layout[0]} groups of {layout[1]} trees, got {leaves}")
    return leaves.with_shape((rows.shape[0], layout[0], leaves.shape[3]))


def check_trees(walk: Walk, rows: Array, features: Array, children: Array, leaves: Array) -> None:
    branches = features.shape[2]
    is_later = (children > walk.xp.arange(branches, dtype=np.int32)[:, None]) & (children < branches + leaves.shape[2])
    walk.check(is_later, "a child is neither a later branch nor a leaf")
    walk.check((features >= 0) & (features < rows.shape[1]), "the feature {value} is no column", features)


@forest.rule("numpy")
def _forest(
    walk: Walk, rows: Array, features: Array, limits: Array, children: Array, leaves: Array, *, combine: str
) -> Array:
    check_trees(walk, rows, features, children, leaves)
    groups, trees, branches = features.shape
    result, join = np.empty(walk.shape, leaves.dtype), {"sum": np.add, "min": np.minimum, "max": np.maximum}[combine]
    for group, tree in np.ndindex(groups, trees):
        at = np.zeros(len(rows), np.int32)
        while (inner := np.flatnonzero(at < branches)).size:
            own = group, tree, at[inner]
            at[inner] = children[*own, (rows[inner, features[own]] > limits[own]).astype(np.int32)]
        found = leaves[group, tree, at - branches]
        result[:, group] = join(result[:, group], found) if tree else found
    return result


@forest.rule("padding")
def _padded_forest(p: Padder, rows: Padded, *trees: Padded, **attrs: Any) -> Node:
    rows.require_fixed([1], "the columns")
    return p.apply(rows, *trees)
