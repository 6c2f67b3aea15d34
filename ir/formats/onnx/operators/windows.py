"""Convolutions and pooling."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import cast, counting, dims, full, open_dims, rank, require, widen
from ir.formats.onnx.operators.kinks import euclidean_norm, magnitude, root
from ir.formats.onnx.operators.reductions import first_extreme
from ir.formats.onnx.table import KnownInts, Site, translates
from ir.formats.onnx.values import building
from ir.ops.windows import Sliding
from ir.types import i64, is_size
from ir.types.dimensions import sizes
from ir.types.formulas import maximum

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]
PerAxis = list[int] | None

_DISPUTED = "with count_include_pad, a dilated window that ceil_mode cuts short is refused"


def sliding_over(
    space: Sequence[int], window: Sequence[int], auto_pad: str, pads: PerAxis, strides: PerAxis, dilations: PerAxis
) -> Sliding:
    axes = len(space)
    strides, dilations, pads = strides or [1] * axes, dilations or [1] * axes, pads or [0] * 2 * axes
    fits = len(window) == len(strides) == len(dilations) == axes and len(pads) == 2 * axes
    require(fits, f"the window, strides, dilations and pads must all be for {axes} spatial axes")
    plain = Sliding.of(tuple(window), tuple(strides), tuple(pads[:axes]), tuple(pads[axes:]), tuple(dilations))
    if auto_pad in ("NOTSET", ""):
        return plain
    if auto_pad == "VALID":  # As in ONNX Runtime's pools, `auto_pad` overrules `pads`.
        return Sliding.of(tuple(window), tuple(strides), (0,), (0,), tuple(dilations))
    along = zip(space, strides, plain.span, strict=True)
    totals = [maximum((length - 1) // stride * stride + span - length, 0) for length, stride, span in along]
    return Sliding(plain.window, plain.stride, *_halves(totals, auto_pad), plain.dilation)


def _halves(totals: Sequence[int], auto_pad: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    smaller, larger = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)


def window_attributes(sliding: Sliding) -> dict[str, Any]:
    return {name: value for name, value in vars(sliding).items() if name != "window"}


def window_of(weight: Node, kernel_shape: PerAxis) -> tuple[int, ...]:
    window = dims(weight)[2:]
    require(
        not kernel_shape or tuple(kernel_shape) == window, f"kernel_shape is {kernel_shape}, but W is {weight.type}"
    )
    return window


@translates("Conv")
def conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
) -> Node:
    sliding = sliding_over(open_dims(x)[2:], window_of(weight, kernel_shape), auto_pad, pads, strides, dilations)
    return x.conv(weight, bias, groups=group, **window_attributes(sliding))


@translates("ConvTranspose")
def conv_transpose(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
    output_padding: PerAxis = None,
    output_shape: PerAxis = None,
) -> Node:
    space = np.array(dims(x)[2:] if output_shape else [1] * (rank(x) - 2))  # Without a shape, the sizes cancel.
    sliding = sliding_over(space.tolist(), window_of(weight, kernel_shape), "NOTSET", pads, strides, dilations)
    extra, low, high = np.array(output_padding or [0] * len(space)), sliding.pad_low, sliding.pad_high
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(space) :] if output_shape else space * sliding.stride
        totals = (space - 1) * sliding.stride + extra + sliding.span - wanted
        low, high = _halves(np.maximum(totals, 0).tolist(), auto_pad)
        extra = extra + np.maximum(-totals, 0)
    options = {**window_attributes(sliding), "pad_low": low, "pad_high": high}
    return x.conv_transpose(weight, bias, groups=group, output_padding=extra.tolist(), **options)


def _pooling(x: Node, window: list[int], auto_pad: str, ceil_mode: int, *rest: PerAxis) -> dict[str, Any]:
    """With automatic padding, both modes give the same number of windows."""
    sliding = sliding_over(open_dims(x)[2:], window, auto_pad, *rest)
    return {**vars(sliding), "ceil_mode": bool(ceil_mode) and auto_pad in ("NOTSET", "")}


@translates("AveragePool", note=_DISPUTED)
def average_pool(
    x: Node,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    count_include_pad: int,
    ceil_mode: int = 0,
    pads: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
) -> Node:
    options = _pooling(x, kernel_shape, auto_pad, ceil_mode, pads, strides, dilations)
    pooled = x.avg_pool(count_padding=bool(count_include_pad), **options)
    if count_include_pad and options["ceil_mode"] and max(options["dilation"]) > 1:
        # Without dilation we count as PyTorch does, which is where such nodes come from. It has no dilated mean.
        whole = Sliding(**{name: each for name, each in options.items() if name != "ceil_mode"}).counts(x.shape)
        if whole != pooled.shape[2:]:
            raise UnsupportedError(f"{_DISPUTED}, since ONNX and ONNX Runtime divide it by different counts")
    return pooled


@translates("LpPool")
def lp_pool(
    x: Node,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    p: int,
    ceil_mode: int = 0,
    pads: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
) -> Node:
    return x.lp_pool(p=p, **_pooling(x, kernel_shape, auto_pad, ceil_mode, pads, strides, dilations))


@translates("MaxPool")
def max_pool(
    site: Site,
    x: Node,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    storage_order: Literal[0, 1] = 0,
    pads: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
) -> list[Node]:
    options = _pooling(x, kernel_shape, auto_pad, ceil_mode, pads, strides, dilations)
    pooled = x.max_pool(**options)
    if not site.wants(1):
        return [pooled]
    del options["ceil_mode"]
    return [pooled, _winners(x, pooled, Sliding(**options).covering(dims(x), dims(pooled)[2:]), storage_order)]


def _taps(sliding: Sliding, counts: Sequence[int]) -> list[tuple[slice, ...]]:
    return list(itertools.product(*(sliding.taps(axis, count) for axis, count in enumerate(counts))))


def _winners(x: Node, pooled: Node, sliding: Sliding, is_column_major: int) -> Node:
    """The place in all of `x` of each window's first largest element."""
    batch, channels, *space = dims(x)
    places = counting(math.prod(space)).reshape(space, order="F" if is_column_major else "C")
    places = np.pad(places, list(zip(sliding.pad_low, sliding.pad_high, strict=True)), constant_values=-1)
    padded = x.pad(low=sliding.pad_low, high=sliding.pad_high)
    winners = full(dims(pooled), -1, i64)
    for tap in reversed(_taps(sliding, dims(pooled)[2:])):
        candidate = padded[:, :, *tap]
        wins = (candidate.equal(pooled) | candidate.not_equal(candidate)) & (places[tap] >= 0)
        winners = wins.where(places[tap], winners)
    return winners + (counting(batch * channels) * math.prod(space)).reshape(batch, channels, *[1] * len(space))


@translates("MaxUnpool")
def max_unpool(
    x: Node,
    indices: Node,
    output_shape: KnownInts | None = None,
    *,
    kernel_shape: list[int],
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Node:
    sliding = sliding_over(dims(x)[2:], kernel_shape, "NOTSET", pads, strides, None)
    space = (np.array(dims(x)[2:]) - 1) * sliding.stride + sliding.span - sliding.pad_low - sliding.pad_high
    shape = output_shape or [*dims(x)[:2], *space.tolist()]
    return full([math.prod(shape)], 0, x.scalar).scatter(indices, x).reshape(shape)


@translates("GlobalAveragePool")
def global_average_pool(x: Node) -> Node:
    return x.mean(range(2, rank(x)), True)


@translates("GlobalMaxPool")
def global_max_pool(x: Node) -> Node:
    """As a pool, so that the first of tied elements gets the gradient."""
    if all(map(is_size, x.shape[2:])):
        return x.max_pool(window=x.shape[2:]) if rank(x) > 2 else x
    cells = x.reshape([*x.shape[:2], math.prod(open_dims(x)[2:])])
    return first_extreme(cells, 2, False, is_largest=True).reshape([*x.shape[:2], *[1] * (rank(x) - 2)])


@translates("GlobalLpPool")
def global_lp_pool(x: Node, *, p: int) -> Node:
    axes = range(2, rank(x))
    if p == 2:
        return cast(euclidean_norm(widen(x), axes, True), x.scalar)
    return cast(root((magnitude(widen(x)) ** p).sum(axes, keepdims=True), p), x.scalar)


@translates("Col2Im")
def col2im(
    x: Node,
    image_shape: KnownInts,
    block_shape: KnownInts,
    *,
    pads: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
) -> Node:
    sliding = sliding_over(image_shape, block_shape, "NOTSET", pads, strides, dilations)
    cells = math.prod(image_shape)
    # Padding goes to one spare cell.
    places = counting(cells, dtype=np.int32).reshape(image_shape)
    places = np.pad(places, list(zip(sliding.pad_low, sliding.pad_high, strict=True)), constant_values=cells)
    targets = np.stack([places[tap].ravel() for tap in _taps(sliding, sizes(sliding.counts(tuple(image_shape))))])
    batch, channels = dims(x)[0], dims(x)[1] // len(targets)
    image = building().zeros(x.scalar[batch, channels, cells + 1])
    image = image.scatter(targets, x.reshape([batch, channels, *targets.shape]), axis=2, combine="add")
    return image[..., :cells].reshape([batch, channels, *image_shape])
