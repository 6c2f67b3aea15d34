"""Convolutions."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from ir.ops import convolutions as ops
from ir.ops.windows import Sliding
from ir.registry.signature import Ints
from ir.values import Array
from lower.walk import JaxWalk


def _is_native(walk: JaxWalk) -> bool:
    """XLA convolves integers slowly on a CPU and not at all on a GPU, so those run as a matrix product."""
    return bool(walk.type.scalar.is_float)


def _convolve(walk: JaxWalk, a: Array, weight: Array, bias: tuple[Array, ...], **options: Any) -> Array:
    result = lax.conv_general_dilated(a, weight, precision=walk.lowering.precision, **options)
    return result + ops.per_channel(bias[0], a.ndim - 2) if bias else result


@ops.conv.rule("jax")
def _conv(walk: JaxWalk, a: Array, weight: Array, *bias: Array, groups: int, **attrs: Ints) -> Array:
    if not _is_native(walk):
        return walk.expand([a, weight, *bias])
    sliding = Sliding.of(weight.shape[2:], **attrs)
    padding = list(zip(sliding.pad_low, sliding.pad_high, strict=True))
    options = {"window_strides": sliding.stride, "rhs_dilation": sliding.dilation, "feature_group_count": groups}
    return _convolve(walk, a, weight, bias, padding=padding, **options)


@ops.conv_transpose.rule("jax")
def _conv_transpose(
    walk: JaxWalk, a: Array, weight: Array, *bias: Array, groups: int, output_padding: Ints, **attrs: Ints
) -> Array:
    if not _is_native(walk):
        return walk.expand([a, weight, *bias])
    channels, outputs, *window = weight.shape
    sliding = Sliding.of(tuple(window), **attrs)
    flipped = jnp.flip(weight, range(2, a.ndim)).reshape(groups, channels // groups, outputs, *window)
    flipped = flipped.swapaxes(1, 2).reshape(groups * outputs, channels // groups, *window)
    padding = list(zip(*ops.spread_padding(sliding, output_padding), strict=True))
    options = {"lhs_dilation": sliding.stride, "rhs_dilation": sliding.dilation, "feature_group_count": groups}
    return _convolve(walk, a, flipped, bias, window_strides=(1,) * sliding.rank, padding=padding, **options)
