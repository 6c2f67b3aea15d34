"""A dense layer in which each group of rows has a weight of its own, as the experts of a mixture do."""

import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import FLOATS, INTEGERS, common_scalar, compute, in_range, require_kind
from ir.ops.products import contracted
from ir.padding.padder import Padder
from ir.padding.values import Padded, check_indices
from ir.types import ArrayType, Type
from ir.types.dimensions import merge
from ir.values import Array

_MAX_ROWS = 2**29
"""The lowering counts rows in `i32`, and pads them to about twice as many."""
_PAST_THE_ROWS = "a group's end of {value} is not from 0 to the number of rows"


@primitive("GroupedLinear", effects=Effect.FAILS, traits=Trait.PRODUCT | Trait.OWN_KERNEL)
def grouped_linear(a: ArrayType, weights: ArrayType, ends: ArrayType) -> Type:
    """Rows `[count, in]` that are sorted by group, each times the transpose of its group's weight `[out, in]`.

    `weights` is `[groups, out, in]`. `ends` has an integer for each group: the row after its last. A group may be
    empty, and rows after the last group give 0. An end that lies before the previous one, or past the rows, fails the
    run. The work grows with the rows, and not with the rows times the groups.
    """
    require_kind(a, FLOATS)
    require_kind(ends, INTEGERS, max_bits=64)
    common_scalar(a, weights)
    if (a.rank, weights.rank, ends.rank) != (2, 3, 1):
        raise GraphError(f"expected [count, in], [groups, out, in] and [groups], got {a}, {weights} and {ends}")
    if isinstance(a.shape[0], int) and a.shape[0] > _MAX_ROWS:
        raise GraphError(f"expected at most {_MAX_ROWS:,} rows, got {a}; take them in parts")
    merge([a.shape[1], weights.shape[2]], "the last axes of the rows and of the weights")
    merge([weights.shape[0], ends.shape[0]], "the numbers of weights and of ends")
    return a.with_shape((a.shape[0], weights.shape[1]))


def checked_ends(walk: Walk, ends: Array, count: int) -> Array:
    """The ends in the dtype that backends index with."""
    walk.check(in_range(ends, count + 1), _PAST_THE_ROWS, ends)
    walk.check(ends[1:] >= ends[:-1], "a group's end of {value} lies before the previous one", ends[1:])
    return ends.astype(np.int32)


@grouped_linear.rule("numpy")
def _grouped_linear(walk: Walk, a: Array, weights: Array, ends: Array) -> Array:
    result, start = np.zeros(walk.shape, a.dtype), 0
    for weight, end in zip(weights, checked_ends(walk, ends, len(a)), strict=True):
        result[start:end], start = compute(np.matmul, walk.scalar, a[start:end], weight.T), end
    return result


@grouped_linear.rule("padding")
def _padded_grouped_linear(p: Padder, a: Padded, weights: Padded, ends: Padded) -> Node:
    """Padded rows lie after the last group."""
    ends.require_fixed([0], "the number of groups")
    check_indices(ends, a.shape[0] + 1, _PAST_THE_ROWS)
    return p.apply(*contracted(a, -1, weights, -1), ends)
