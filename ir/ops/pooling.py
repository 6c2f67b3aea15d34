"""Pooling over the last axes of an array, so that batch and channel axes are optional.

`stride=None` steps by the window. `ceil_mode` also keeps a last window that reaches past the padding, unless it
starts past the elements.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.signature import Amounts, Ints, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.ops.common import FLOATS, NUMBERS, Kinds, require_kind, require_rank
from ir.ops.reductions import in_f32
from ir.ops.windows import (
    Sliding,
    lowest,
    padded_for_windows,
    per_axis,
    slid_type,
    window_max,
    window_sum,
    with_fixed_margins,
)
from ir.padding.padder import Padder
from ir.padding.values import Padded, on_axis
from ir.types import ArrayType, Type, f32, is_symbolic
from ir.types.dimensions import size, sizes


def _sliding(window: Ints, stride: Ints | None, pad_low: Ints, pad_high: Ints, dilation: Ints) -> Sliding:
    sliding = Sliding.of(window, window if stride is None else stride, pad_low, pad_high, dilation)
    per_axis("pad_low", pad_low, sliding.rank, 0)
    per_axis("pad_high", pad_high, sliding.rank, 0)
    return sliding


def _reduce(reduction: Op, a: Node, sliding: Sliding, ceil_mode: bool) -> Node:
    if any(map(is_symbolic, a.shape[-sliding.rank :])):  # Then the padding may not depend on the size.
        high = tuple(
            high + ceil_mode * (stride - 1) for high, stride in zip(sliding.pad_high, sliding.stride, strict=True)
        )
        pooled = reduction(a, **asdict(replace(sliding, pad_high=high)))
        counts = sliding.counts(a.shape, ceil_mode)
        return pooled if pooled.shape[-sliding.rank :] == counts else pooled[..., *(slice(count) for count in counts)]
    counts = sizes(sliding.counts(a.shape, ceil_mode))
    return reduction(a, **asdict(sliding.covering(sizes(a.shape), counts)))


@primitive("MaxPool", traits=Trait.HALF_SAFE)
def max_pool(
    a: ArrayType,
    *,
    window: Ints,
    stride: Ints | None = None,
    pad_low: Amounts = (0,),
    pad_high: Amounts = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Type:
    """The largest element of each window. NaN propagates, and the first of tied elements gets the gradient."""
    require_kind(a, NUMBERS, max_bits=64)
    return slid_type(a, _sliding(window, stride, pad_low, pad_high, dilation), ceil_mode)


@composite(max_pool)
def _max_pool(a: Node, *, ceil_mode: bool, **attrs: Any) -> Node:
    return _reduce(window_max, a, _sliding(**attrs), ceil_mode)


@primitive("AvgPool")
def avg_pool(
    a: ArrayType,
    *,
    window: Ints,
    stride: Ints | None = None,
    pad_low: Amounts = (0,),
    pad_high: Amounts = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    count_padding: bool = False,
    divisor: int | None = None,
) -> Type:
    """The sum of each window, divided by `divisor` or else by its number of elements.

    Padding counts among them if `count_padding` is set. What `ceil_mode` adds past the padding never does.
    """
    require_kind(a, FLOATS)
    if divisor == 0:
        raise GraphError("the divisor may not be 0")
    return slid_type(a, _sliding(window, stride, pad_low, pad_high, dilation), ceil_mode)


@composite(avg_pool)
@in_f32
def _avg_pool(a: Node, *, ceil_mode: bool, count_padding: bool, divisor: int | None, **attrs: Any) -> Node:
    sliding = _sliding(**attrs)
    total = _reduce(window_sum, a, sliding, ceil_mode)
    if divisor is not None:
        return total / float(divisor)
    if any(map(is_symbolic, a.shape[-sliding.rank :])):
        return _over_open_cells(total, a.shape, sliding, count_padding, a.graph.from_size)
    return total / _cells(a, total, sliding, count_padding)


def _over_open_cells(
    totals: Node, shape: Any, sliding: Sliding, count_padding: bool, value_of: Callable[[Any], Node]
) -> Node:
    """Divides by `_cells` for sizes that only the program knows."""
    graph = totals.graph
    for axis in range(-sliding.rank, 0):
        starts = graph.arange(totals.shape[axis])[:, None] * sliding.stride[axis] - value_of(sliding.pad_low[axis])
        places = starts + graph.arange(sliding.window[axis]) * sliding.dilation[axis]
        if count_padding:
            inside = places < value_of(shape[axis] + sliding.pad_high[axis])
        else:
            inside = (places >= 0) & (places < value_of(shape[axis]))
        totals /= on_axis(inside.cast(totals.scalar).sum([1]), axis, len(shape))
    return totals


def _cells(a: Node, pooled: Node, sliding: Sliding, count_padding: bool) -> Any:
    """How many elements each window has, in a shape that broadcasts against the result."""
    factors = []
    for axis in range(-sliding.rank, 0):
        low, high, length = sliding.pad_low[axis], sliding.pad_high[axis], size(a.shape[axis])
        starts = np.arange(size(pooled.shape[axis]))[:, None] * sliding.stride[axis] - low
        places = starts + np.arange(sliding.window[axis]) * sliding.dilation[axis]
        cells = (places < length + high if count_padding else (places >= 0) & (places < length)).sum(1)
        factors.append(cells[:1] if np.all(cells == cells[0]) else cells)
    return functools.reduce(np.multiply.outer, factors).astype(a.scalar.dtype)


@primitive("LpPool")
def lp_pool(
    a: ArrayType,
    *,
    p: float,
    window: Ints,
    stride: Ints | None = None,
    pad_low: Amounts = (0,),
    pad_high: Amounts = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    absolute: bool = True,
    scale_cut_windows: bool = False,
) -> Type:
    """`sum(abs(a) ** p) ** (1 / p)` of each window, with a gradient of 0 where the sum is 0.

    An infinite `p` gives the largest or smallest magnitude. PyTorch has `absolute=False`, and `scale_cut_windows`,
    which scales up the sum of a window that `ceil_mode` cut short.
    """
    require_kind(a, FLOATS)
    if p == 0 or math.isnan(p):
        raise GraphError(f"p must be a number other than 0, got {p}")
    return slid_type(a, _sliding(window, stride, pad_low, pad_high, dilation), ceil_mode)


@composite(lp_pool)
@in_f32
def _lp_pool(a: Node, *, p: float, ceil_mode: bool, absolute: bool, scale_cut_windows: bool, **attrs: Any) -> Node:
    sliding = _sliding(**attrs)
    magnitudes = a * a.sign() if absolute or math.isinf(p) else a  # Unlike `abs`, with a gradient of 0 at 0.
    if math.isinf(p):
        sign = math.copysign(1, p)
        return _reduce(window_max, magnitudes * sign, sliding, ceil_mode) * sign
    total = _reduce(window_sum, magnitudes**p, sliding, ceil_mode)
    if scale_cut_windows and ceil_mode:
        total = total * (math.prod(sliding.window) / _cells(a, total, sliding, True))
    if p <= 1:
        return total ** (1 / p)
    is_zero = total.equal(0)
    return is_zero.where(0, is_zero.where(1, total) ** (1 / p))


def _adaptive(
    name: str, doc: str, kinds: Kinds, along: Callable[[Node, int, int], Node], traits: Trait = Trait.NONE
) -> Op:
    def type_rule(a: ArrayType, *, output_size: Ints) -> Type:
        require_kind(a, kinds, max_bits=64)
        require_rank(a, len(output_size))
        kept = a.rank - len(output_size)
        if min(output_size, default=0) < 1 or 0 in a.shape[kept:]:
            raise GraphError(f"expected positive output sizes and no empty axis to pool, got {list(output_size)}")
        return a.with_shape(a.shape[:kept] + output_size)

    @in_f32
    def body(a: Node, *, output_size: Ints) -> Node:
        for axis in range(-1, -len(output_size) - 1, -1):
            if a.shape[axis] != output_size[axis]:
                a = along(a, axis, output_size[axis])
        return a

    windows = "Of O windows on an axis of L, number i runs from floor(i L / O) up to ceil((i + 1) L / O)."
    op = primitive(name, doc=f"{doc} {windows}", traits=traits)(type_rule)
    composite(op)(body)
    return op


def _side_by_side(a: Node, axis: int, count: int) -> tuple[Node, Any]:
    """The windows along an axis in blocks of one width, and their widths. A short one repeats its last element."""
    length = size(a.shape[axis])
    starts, stops = np.arange(count) * length // count, -(-np.arange(1, count + 1) * length // count)
    if length % count:
        places = np.minimum(starts[:, None] + np.arange(max(stops - starts)), stops[:, None] - 1)
        a = a.gather(places.reshape(-1).astype(np.int32), axis)
    return a, stops - starts


def _blocks(reduction: Op, a: Node, axis: int, width: int) -> Node:
    window = (width, *[1] * (-axis - 1))
    return reduction(a, window=window, stride=window)


def _max_along(a: Node, axis: int, count: int) -> Node:
    a, widths = _side_by_side(a, axis, count)
    return _blocks(window_max, a, axis, widths.max())


def _mean_along(a: Node, axis: int, count: int) -> Node:
    a, widths = _side_by_side(a, axis, count)
    column = (-1, *[1] * (-axis - 1))
    if widths.min() < widths.max():
        a = a.mixed_multiply((np.arange(widths.max()) < widths[:, None]).reshape(column))
    return _blocks(window_sum, a, axis, widths.max()) / widths.reshape(column).astype(a.scalar.dtype)


adaptive_max_pool = _adaptive(
    "AdaptiveMaxPool", "`max_pool` to given sizes of the last axes.", NUMBERS, _max_along, traits=Trait.HALF_SAFE
)
adaptive_avg_pool = _adaptive("AdaptiveAvgPool", "`avg_pool` to given sizes of the last axes.", FLOATS, _mean_along)


def _padded_pool(p: Padder, a: Padded, fill: Any, attrs: dict[str, Any], **changed: Any) -> Node:
    sliding = _sliding(*(attrs[name] for name in ("window", "stride", "pad_low", "pad_high", "dilation")))
    a, sliding = with_fixed_margins(p, a, sliding, fill)
    margins = {"pad_low": sliding.pad_low, "pad_high": sliding.pad_high}
    return p.apply(padded_for_windows(p, a, sliding, fill, attrs["ceil_mode"]), **margins, **changed)


@max_pool.rule("padding")
def _padded_max_pool(p: Padder, a: Padded, **attrs: Any) -> Node:
    return _padded_pool(p, a, lowest(a.scalar), attrs)


@lp_pool.rule("padding")
def _padded_lp_pool(p: Padder, a: Padded, /, **attrs: Any) -> Node:
    if not 0 < attrs["p"] < math.inf or (attrs["scale_cut_windows"] and attrs["ceil_mode"]):
        a.require_fixed(range(-len(attrs["window"]), 0), "with these attributes, the axes that it pools")
    return _padded_pool(p, a, 0, attrs)


@avg_pool.rule("padding")
def _padded_avg_pool(p: Padder, a: Padded, *, count_padding: bool, divisor: int | None, **attrs: Any) -> Node:
    sliding = _sliding(*(attrs[name] for name in ("window", "stride", "pad_low", "pad_high", "dilation")))
    is_whole = not attrs["ceil_mode"] and (count_padding or not any(sliding.pad_low + sliding.pad_high))
    if divisor is not None or is_whole or not a.is_padded(range(-sliding.rank, 0)):
        return _padded_pool(p, a, 0, attrs)
    wide = f32 if a.scalar.bits < 32 else a.scalar
    totals = _padded_pool(p, Padded(a.node.cast(wide), ArrayType(a.shape, wide), p.sizes), 0, attrs, divisor=1)
    return _over_open_cells(totals, a.shape, sliding, count_padding, p.sizes.value).cast(a.scalar)


@adaptive_max_pool.rule("padding")
@adaptive_avg_pool.rule("padding")
def _padded_adaptive_pool(p: Padder, a: Padded, *, output_size: Ints) -> Node:
    """Each window is a mask over its whole axis."""
    if not a.is_padded(range(-len(output_size), 0)):
        return p.apply(a)
    node = a.node.cast(f32) if a.scalar.is_float and a.scalar.bits < 32 else a.node
    for axis in range(-1, -len(output_size) - 1, -1):
        p.sizes.require(a.shape[axis] - 1, "the axis to pool is empty")
        count, length, later = output_size[axis], p.sizes.value(a.shape[axis]), [1] * (-1 - axis)
        numbers, places = p.graph.arange(count)[:, None], p.graph.arange(node.shape[axis])
        inside = (places >= numbers * length // count) & (places * count < (numbers + 1) * length)
        inside = inside.reshape([*inside.shape, *later])
        rows = node.reshape([*node.shape[:axis], 1, *node.shape[axis:]])
        if p.node.definition is adaptive_avg_pool:
            node = inside.where(rows, 0).sum([axis]) / inside.cast(node.scalar).sum([axis]).maximum(1)
        else:
            rows = inside.where(rows, lowest(node.scalar))
            node = rows.take_along_axis(rows.argmax(axis, keepdims=True), axis=axis).sum([axis])
    return node.cast(a.scalar)
