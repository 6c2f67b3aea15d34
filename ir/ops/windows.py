"""Windows that slide over the last axes of an array, and reducing each of them.

A per-axis attribute has one entry for each axis of the window, or a single entry for all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.signature import Ints, primitive
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.arrays import MAX_STEP
from ir.ops.common import NUMBERS, require_kind, require_rank, widen
from ir.ops.padding import padded, with_margins
from ir.padding.padder import Padder
from ir.padding.values import Padded
from ir.types import ArrayType, ScalarType, Shape, Type, is_size
from ir.types.dimensions import size
from ir.types.formulas import Formula, maximum, minimum
from ir.values import Array


def per_axis(name: str, given: Ints, rank: int, least: int | None = None) -> Ints:
    if len(given) not in (1, rank):
        raise GraphError(f"{name} needs one entry, or one for each of {rank} axes, got {list(given)}")
    if least is not None and min(given, default=least) < least:
        raise GraphError(f"{name} must be at least {least}, got {list(given)}")
    return given * rank if len(given) == 1 else given


@dataclass(frozen=True)
class Sliding:
    """Where the windows lie. The fields are named as the ops' attributes are, and have an entry for each axis."""

    window: Ints
    stride: Ints
    pad_low: Ints
    pad_high: Ints
    dilation: Ints

    @staticmethod
    def of(window: Ints, stride: Ints, pad_low: Ints, pad_high: Ints, dilation: Ints) -> Sliding:
        if not (rank := len(window)):
            raise GraphError("the window needs at least one axis")
        return Sliding(
            per_axis("window", window, rank, 1),
            tuple(min(step, MAX_STEP) for step in per_axis("stride", stride, rank, 1)),
            per_axis("pad_low", pad_low, rank),
            per_axis("pad_high", pad_high, rank),
            per_axis("dilation", dilation, rank, 1),
        )

    @property
    def rank(self) -> int:
        return len(self.window)

    @property
    def span(self) -> Ints:
        """How many elements a window reaches across."""
        return tuple(step * (taps - 1) + 1 for taps, step in zip(self.window, self.dilation, strict=True))

    def counts(self, shape: Shape, ceil_mode: bool = False) -> Shape:
        """The number of windows along each of the last axes of `shape`."""
        return tuple(self._count(axis, dim, ceil_mode) for axis, dim in enumerate(shape[-self.rank :]))

    def _count(self, axis: int, dim: Any, ceil_mode: bool) -> Any:
        low, high, stride, span = self.pad_low[axis], self.pad_high[axis], self.stride[axis], self.span[axis]
        if dim is None or (
            not is_size(dim) and stride == 1 and low + high == span - 1 and not (ceil_mode and high >= span)
        ):
            return dim
        count = (dim + low + high - span + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode and high + stride > span:  # A last window that would start in the high padding is dropped.
            count = maximum(minimum(count, (dim + low - 1) // stride + 1), count - 1)
        if is_size(dim) and dim + min(low, 0) + min(high, 0) < 0:
            raise GraphError(f"the padding of {low} and {high} crops more than an axis of {dim} has")
        if is_size(dim) and count < 1:
            raise GraphError(f"a window that spans {span} does not fit an axis of {dim} padded by {low} and {high}")
        return count

    def covering(self, shape: tuple[int, ...], counts: tuple[int, ...]) -> Sliding:
        """Gives the sliding with just the high padding that `counts` windows need."""
        axes = zip(shape[-self.rank :], counts, self.stride, self.span, self.pad_low, strict=True)
        high = tuple(maximum((count - 1) * stride + span - low - dim, 0) for dim, count, stride, span, low in axes)
        return replace(self, pad_high=high)

    def taps(self, axis: int, count: int) -> list[slice]:
        """Gives, for each place in the window, the elements of a padded axis that `count` windows have there."""
        stride, starts = self.stride[axis], range(0, self.span[axis], self.dilation[axis])
        return [slice(start, start + (count - 1) * stride + 1, stride) for start in starts]


def slid_type(a: ArrayType, sliding: Sliding, ceil_mode: bool = False) -> ArrayType:
    require_rank(a, sliding.rank)
    return a.with_shape(a.shape[: -sliding.rank] + sliding.counts(a.shape, ceil_mode))


def lowest(scalar: ScalarType) -> Array:
    """What no element is below."""
    return np.array(-np.inf if scalar.is_float else scalar.min, scalar.dtype)


def fold_taps(walk: Walk, array: Array, sliding: Sliding, fill: Any, combine: Callable[[Array, Array], Array]) -> Array:
    """Reduces each window one axis at a time, so that the work follows the sum of its sides, not their product."""
    array = padded(walk.xp, array, sliding.pad_low, sliding.pad_high, fill)
    for axis in range(-1, -sliding.rank - 1, -1):
        after = (slice(None),) * (-axis - 1)
        parts = [array[..., tap, *after] for tap in sliding.taps(axis, walk.shape[axis])]
        array = functools.reduce(combine, parts)
    return array


def _window_reduction(name: str, doc: str, ufunc: np.ufunc, fill: Callable[[ScalarType], Any]) -> Op:
    def type_rule(
        a: ArrayType,
        *,
        window: Ints,
        stride: Ints = (1,),
        pad_low: Ints = (0,),
        pad_high: Ints = (0,),
        dilation: Ints = (1,),
    ) -> Type:
        require_kind(a, NUMBERS, max_bits=64)
        return slid_type(a, Sliding.of(window, stride, pad_low, pad_high, dilation))

    def meaning(walk: Walk, a: Array, **attrs: Ints) -> Array:
        scalar = walk.scalar
        return fold_taps(walk, widen(a), Sliding.of(**attrs), fill(scalar), ufunc).astype(scalar.dtype, copy=False)

    op = primitive(name, doc=doc)(type_rule)
    op.rule("numpy")(meaning)
    return op


window_sum = _window_reduction(
    "WindowSum", "The sum of each window over the last axes. Padding is 0, and integers wrap.", np.add, lambda _: 0
)
window_max = _window_reduction(
    "WindowMax",
    "The largest element of each window over the last axes. Padding is the type's lowest value, NaN propagates,"
    " and the first of tied elements gets the gradient.",
    np.maximum,
    lowest,
)


def padded_for_windows(p: Padder, a: Padded, sliding: Sliding, fill: Any, ceil_mode: bool = False) -> Node:
    """Gives the operand with what a window reads past its true end, and with room for all windows of the result."""
    node = a.filled(fill, range(-sliding.rank, 0)).node
    for axis in (axis for axis in range(-sliding.rank, 0) if a.is_padded([axis])):
        low, high, count = sliding.pad_low[axis], sliding.pad_high[axis], p.shape[axis]
        p.sizes.require(count - 1, "the window does not fit the axis")
        p.sizes.require(a.shape[axis] + min(low, 0) + min(high, 0), "the padding crops more than the axis has")
        last = (p.sizes.capacity(count) - 1) * sliding.stride[axis] - low
        needed = last + 1 if ceil_mode else last + sliding.span[axis] - high
        if (more := max(needed, -min(low, 0) - min(high, 0)) - size(node.shape[axis])) > 0:
            later = [0] * (-1 - axis)
            node = node.pad(fill, low=[0, *later], high=[more, *later])
    return node


@window_sum.rule("padding")
def _padded_sum(p: Padder, a: Padded, **attrs: Ints) -> Node:
    return p.apply(padded_for_windows(p, a, Sliding.of(**attrs), 0))


@window_max.rule("padding")
def _padded_max(p: Padder, a: Padded, **attrs: Ints) -> Node:
    return p.apply(padded_for_windows(p, a, Sliding.of(**attrs), lowest(a.scalar)))


def with_fixed_margins(p: Padder, a: Padded, sliding: Sliding, fill: Any) -> tuple[Padded, Sliding]:
    """Adds to the operand any margins that follow from open sizes, as those of ONNX's `auto_pad` do."""
    if not any(isinstance(each, Formula) for each in sliding.pad_low + sliding.pad_high):
        return a, sliding
    node, zeros = with_margins(a, sliding.pad_low, sliding.pad_high, fill), (0,) * sliding.rank
    space = map(sum, zip(a.shape[-sliding.rank :], sliding.pad_low, sliding.pad_high, strict=True))
    wider = ArrayType((*a.shape[: -sliding.rank], *space), a.scalar)
    return Padded(node, wider, p.sizes).as_type(wider), replace(sliding, pad_low=zeros, pad_high=zeros)
