"""Convolutions of `[batch, channels, *space]`, with any number of spatial axes. The kernel is not flipped.

A per-axis attribute has one entry for each spatial axis, or a single entry for all. Integers wrap.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ir.core.node import Node
from ir.core.registry.operation import open_sizes
from ir.core.registry.signature import Amounts, Ints, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import NUMBERS, common_scalar, require_kind, require_rank, widen
from ir.ops.padding import pad, padded
from ir.ops.reductions import in_f32
from ir.ops.windows import Sliding, padded_for_windows, per_axis, with_fixed_margins
from ir.padding.padder import Padder
from ir.padding.sizes import NoRule
from ir.padding.values import Padded, at_least
from ir.types import ArrayType, Dim, Type, is_size
from ir.types.dimensions import merge, product, sizes, total
from ir.types.formulas import minimum
from ir.values import Array


def _check_operands(a: ArrayType, weight: ArrayType, groups: int) -> None:
    require_kind(a, NUMBERS, max_bits=64)
    require_rank(a, 3, "an input [batch, channels, *space]")
    common_scalar(a, weight)
    if weight.rank != a.rank:
        raise GraphError(f"ranks differ, the input {a} and the weight {weight}")
    if groups < 1 or (is_size(weight.shape[0]) and weight.shape[0] % groups):
        raise GraphError(f"groups must be positive and divide the first axis of the weight {weight}, got {groups}")


def check_bias(a: ArrayType, bias: ArrayType | None, channels: Dim) -> None:
    if bias is not None:
        common_scalar(a, bias)
        if bias.rank != 1:
            raise GraphError(f"expected a bias of rank 1, got {bias}")
        merge([bias.shape[0], channels], "the sizes of the bias and of the output")


def per_channel(values: Any, spatial_rank: int) -> Any:
    """A node or an array of rank 1 in the shape that broadcasts along the channels."""
    return values.reshape([*values.shape, *[1] * spatial_rank])


@primitive("Conv", traits=Trait.PRODUCT | Trait.OWN_KERNEL)
def conv(
    a: ArrayType,
    weight: ArrayType,
    bias: ArrayType | None = None,
    *,
    stride: Ints = (1,),
    pad_low: Amounts = (0,),
    pad_high: Amounts = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Type:
    """Correlates with a weight `[out, channels / groups, *window]`. Padding is 0, and crops if negative."""
    _check_operands(a, weight, groups)
    merge([a.shape[1], product([weight.shape[1], groups])], "the channels of the input and those the weight takes")
    check_bias(a, bias, weight.shape[0])
    if not all(map(is_size, weight.shape[2:])):
        return a.with_shape([a.shape[0], weight.shape[0], *[None] * (a.rank - 2)])
    sliding = Sliding.of(sizes(weight.shape[2:]), stride, pad_low, pad_high, dilation)
    return a.with_shape((a.shape[0], weight.shape[0], *sliding.counts(a.shape)))


@conv.rule("numpy")
def _conv(walk: Walk, a: Array, weight: Array, bias: Array | None = None, *, groups: int, **attrs: Ints) -> Array:
    sliding = Sliding.of(weight.shape[2:], **attrs)
    rank, (batch, outputs, *space) = sliding.rank, walk.shape
    array = padded(np, widen(a), sliding.pad_low, sliding.pad_high)
    windows: Array = sliding_window_view(array, sliding.span, tuple(range(2, a.ndim)))
    windows = windows[..., *(slice(None, None, step) for step in sliding.stride + sliding.dilation)]
    windows = np.moveaxis(windows, range(-rank, 0), range(2, 2 + rank))
    inner = math.prod(weight.shape[1:])
    columns = windows.reshape(batch, groups, inner, math.prod(space))
    result = (widen(weight).reshape(groups, outputs // groups, inner) @ columns).reshape(walk.shape)
    return (result if bias is None else result + per_channel(widen(bias), rank)).astype(a.dtype, copy=False)


@composite(conv)
@in_f32
def _as_product(a: Node, weight: Node, bias: Node | None = None, *, groups: int, **attrs: Ints) -> Node:
    """One matrix product, for the types that a backend has no quick convolution of."""
    (outputs, channels, *window), batch = sizes(weight.shape), a.shape[0]
    sliding = Sliding.of(tuple(window), **attrs)
    space = sizes(sliding.counts(a.shape))
    a = pad(a, low=sliding.pad_low, high=sliding.pad_high)
    for axis in range(-1, -sliding.rank - 1, -1):  # An axis at a time takes far fewer slices than a tap at a time.
        after = (slice(None),) * (-axis - 1)
        a = a.graph.concatenate([a[:, :, None, ..., tap, *after] for tap in sliding.taps(axis, space[axis])], 2)
    inner = channels * math.prod(window)
    columns = a.reshape([batch, groups, inner, math.prod(space)])
    result = (weight.reshape([groups, outputs // groups, inner]) @ columns).reshape([batch, outputs, *space])
    return result if bias is None else result + per_channel(bias, sliding.rank)


@primitive("ConvTranspose", traits=Trait.PRODUCT | Trait.OWN_KERNEL)
def conv_transpose(
    a: ArrayType,
    weight: ArrayType,
    bias: ArrayType | None = None,
    *,
    stride: Ints = (1,),
    pad_low: Amounts = (0,),
    pad_high: Amounts = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
    output_padding: Ints = (0,),
) -> Type:
    """The transpose of `conv`, with a weight `[channels, out / groups, *window]`.

    An axis of L becomes `(L - 1) * stride + span - pad_low - pad_high + output_padding`, where `span` is how far
    the dilated window reaches.
    """
    _check_operands(a, weight, groups)
    merge([a.shape[1], weight.shape[0]], "the channels of the input and those the weight takes")
    outputs = product([weight.shape[1], groups])
    check_bias(a, bias, outputs)
    if not all(map(is_size, weight.shape[2:])):
        return a.with_shape([a.shape[0], outputs, *[None] * (a.rank - 2)])
    sliding = Sliding.of(sizes(weight.shape[2:]), stride, pad_low, pad_high, dilation)
    axes = zip(a.shape[2:], sliding.stride, sliding.span, *spread_padding(sliding, output_padding), strict=True)
    space = [total([product([dim, step]), low + high - span + 2 - step]) for dim, step, span, low, high in axes]
    if 0 in a.shape[2:] or any(is_size(dim) and dim < 1 for dim in space):
        raise GraphError(f"the spatial axes may not be empty, and those of the result would be {space}")
    return a.with_shape([a.shape[0], outputs, *space])


def spread_padding(sliding: Sliding, output_padding: Ints) -> tuple[Ints, Ints]:
    """The padding of the plain convolution that equals a transposed one, once its input is spread by the stride."""
    extra = per_axis("output_padding", output_padding, sliding.rank, 0)
    low = tuple(span - 1 - amount for span, amount in zip(sliding.span, sliding.pad_low, strict=True))
    high = tuple(
        span - 1 - amount + more for span, amount, more in zip(sliding.span, sliding.pad_high, extra, strict=True)
    )
    return low, high


def _spread(a: Node, stride: Ints) -> Node:
    """Puts `stride - 1` zeros after each element of the spatial axes."""
    batch, channels, *space = sizes(a.shape)
    apart = a.reshape([batch, channels, *(dim for length in space for dim in (length, 1))])
    apart = pad(apart, low=[0] * 2 * len(space), high=[amount for step in stride for amount in (0, step - 1)])
    return apart.reshape([batch, channels, *(length * step for length, step in zip(space, stride, strict=True))])


@composite(conv_transpose)
def _conv_transpose(a: Node, weight: Node, *bias: Node, groups: int, output_padding: Ints, **attrs: Ints) -> Node:
    channels, outputs, *window = sizes(weight.shape)
    sliding = Sliding.of(tuple(window), **attrs)
    low, high = spread_padding(sliding, output_padding)
    high = tuple(amount - step + 1 for amount, step in zip(high, sliding.stride, strict=True))
    # Cropping comes last, since it may reach into the padding of the other end.
    a = pad(_spread(a, sliding.stride), low=[max(n, 0) for n in low], high=[max(n, 0) for n in high])
    a = pad(a, low=[min(n, 0) for n in low], high=[min(n, 0) for n in high])
    flipped = weight[:, :, *[slice(None, None, -1)] * sliding.rank].reshape(
        [groups, channels // groups, outputs, math.prod(window)]
    )
    flipped = flipped.permute_axes([0, 2, 1, 3]).reshape([groups * outputs, channels // groups, *window])
    return conv(a, flipped, *bias, dilation=sliding.dilation, groups=groups)


def _padded_channels(a: Padded, weight: Padded, axis: int, groups: int) -> tuple[Padded, Padded]:
    """`axis` is that of the weight which meets the channels."""
    weight.require_fixed(range(2 if groups == 1 else 0, weight.rank), "the window, and the channels of groups,")
    return a.filled(0, [1]), weight.filled(0, [axis])


@conv.rule("padding")
def _padded_conv(p: Padder, a: Padded, weight: Padded, *bias: Padded, groups: int, **attrs: Ints) -> Node:
    a, weight = _padded_channels(a, weight, 1, groups)
    a, sliding = with_fixed_margins(p, a, Sliding.of(weight.shape[2:], **attrs), 0)
    margins = {"pad_low": sliding.pad_low, "pad_high": sliding.pad_high}
    return p.apply(padded_for_windows(p, a, sliding, 0), weight, *bias, **margins)


@conv_transpose.rule("padding")
def _padded_conv_transpose(p: Padder, a: Padded, weight: Padded, *bias: Padded, groups: int, **attrs: Ints) -> Node:
    if any(open_sizes(attrs)):
        raise NoRule("its margins may not follow from padded sizes")
    a, weight = _padded_channels(a, weight, 0, groups)
    node = a.filled(0, range(2, a.rank)).node
    for axis, stride in enumerate(per_axis("stride", attrs["stride"], a.rank - 2), 2):
        p.sizes.require(minimum(a.shape[axis], p.shape[axis]) - 1, "the spatial axes may not be empty")
        if a.is_padded([axis]):
            extra = p.shape[axis] - a.shape[axis] * stride
            needed = p.sizes.capacity(p.shape[axis]) - (extra if isinstance(extra, int) else 0)
            node = at_least(node, axis, -(-needed // stride))
    return p.apply(node, weight, *bias)
