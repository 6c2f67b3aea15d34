"""Normalisation layers. Variances are biased, `epsilon` goes inside the root, and half types compute in `f32`."""

import math
from typing import Any

from ir.core.node import Node
from ir.core.registry.signature import composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.ops.common import FLOATS, common_scalar, require_kind, require_rank
from ir.ops.convolutions import per_channel
from ir.ops.reductions import in_f32
from ir.padding.padder import Padder
from ir.padding.rules import PaddingRule, at_capacity, pads_by
from ir.padding.values import Padded
from ir.types import ArrayType, Type, is_size
from ir.types.dimensions import broadcast, merge, normalize_axis, shapes_agree, total


def _check(a: ArrayType, arrays: tuple[ArrayType | None, ...], epsilon: float) -> list[ArrayType]:
    given = [array for array in arrays if array is not None]
    require_kind(a, FLOATS)
    common_scalar(a, *given)
    if not 0 <= epsilon < math.inf:
        raise GraphError(f"epsilon must be finite and not negative, got {epsilon}")
    return given


def _over_last_axes(a: ArrayType, arrays: tuple[ArrayType | None, ...], axis: int, epsilon: float) -> Type:
    normalize_axis(axis, a.rank)
    for array in _check(a, arrays, epsilon):
        if not shapes_agree(broadcast(a.shape, array.shape), a.shape):
            raise GraphError(f"a weight or bias must broadcast to the input {a}, got {array}")
    return a


def _by_channel(a: ArrayType, arrays: tuple[ArrayType | None, ...], axis: int, epsilon: float) -> Type:
    channels = a.shape[normalize_axis(axis, a.rank)]
    for array in _check(a, arrays, epsilon):
        if array.rank != 1:
            raise GraphError(f"expected one value for each channel, got {array}")
        merge([channels, array.shape[0]], "the numbers of channels")
    return a


def _standardized(a: Node, first_axis: int, epsilon: float, *, centered: bool = True) -> Node:
    axes = range(first_axis % len(a.shape), len(a.shape))
    a = a - a.mean(axes, True) if centered else a
    return a * (a.square().mean(axes, True) + epsilon).rsqrt()


def _affine(a: Node, weight: Node | None = None, bias: Node | None = None) -> Node:
    a = a if weight is None else a * weight
    return a if bias is None else a + bias


@primitive("LayerNorm", traits=Trait.ROW_NORM | Trait.BOUNDED)
def layer_norm(
    a: ArrayType,
    weight: ArrayType | None = None,
    bias: ArrayType | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Type:
    """Gives the axes from `axis` on a mean of 0 and a variance of 1, then applies `weight` and `bias`."""
    return _over_last_axes(a, (weight, bias), axis, epsilon)


@composite(layer_norm)
@in_f32
def _layer_norm(a: Node, *affine: Node, axis: int, epsilon: float) -> Node:
    return _affine(_standardized(a, axis, epsilon), *affine)


@primitive("RmsNorm", traits=Trait.ROW_NORM | Trait.BOUNDED)
def rms_norm(a: ArrayType, weight: ArrayType | None = None, *, axis: int = -1, epsilon: float = 1e-5) -> Type:
    """Divides the axes from `axis` on by their root mean square, then applies `weight`."""
    return _over_last_axes(a, (weight,), axis, epsilon)


@composite(rms_norm)
@in_f32
def _rms_norm(a: Node, *affine: Node, axis: int, epsilon: float) -> Node:
    return _affine(_standardized(a, axis, epsilon, centered=False), *affine)


@primitive("BatchNorm", traits=Trait.BOUNDED)
def batch_norm(
    a: ArrayType,
    mean: ArrayType,
    variance: ArrayType,
    weight: ArrayType | None = None,
    bias: ArrayType | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Type:
    """`(a - mean) / sqrt(variance + epsilon) * weight + bias`, with one value of each for a channel along `axis`."""
    return _by_channel(a, (mean, variance, weight, bias), axis, epsilon)


@composite(batch_norm)
@in_f32
def _batch_norm(a: Node, mean: Node, variance: Node, *affine: Node, axis: int, epsilon: float) -> Node:
    after = len(a.shape) - 1 - axis % len(a.shape)
    scale = _affine((variance + epsilon).rsqrt(), *affine[:1])
    return _affine(a - per_channel(mean, after), *(per_channel(each, after) for each in (scale, *affine[1:])))


@primitive("GroupNorm", traits=Trait.BOUNDED)
def group_norm(
    a: ArrayType, weight: ArrayType | None = None, bias: ArrayType | None = None, *, groups: int, epsilon: float = 1e-5
) -> Type:
    """Normalises `[batch, channels, *space]` over space and groups of channels; `weight` and `bias` are per channel."""
    require_rank(a, 2, "an input [batch, channels, *space]")
    if groups < 1 or (is_size(a.shape[1]) and a.shape[1] % groups):
        raise GraphError(f"groups must be positive and divide the channels of {a}, got {groups}")
    return _by_channel(a, (weight, bias), 1, epsilon)


@composite(group_norm)
@in_f32
def _group_norm(a: Node, *affine: Node, groups: int, epsilon: float) -> Node:
    batch, channels, *space = a.shape
    grouped = _standardized(a.reshape([batch, groups, total([channels]) // groups, *space]), 2, epsilon)
    return _affine(grouped.reshape(a.shape), *(per_channel(each, len(space)) for each in affine))


@primitive("InstanceNorm", traits=Trait.BOUNDED)
def instance_norm(
    a: ArrayType, weight: ArrayType | None = None, bias: ArrayType | None = None, *, epsilon: float = 1e-5
) -> Type:
    """Normalises `[batch, channels, *space]` over space; `weight` and `bias` are per channel."""
    require_rank(a, 3, "an input [batch, channels, *space]")
    return _by_channel(a, (weight, bias), 1, epsilon)


@composite(instance_norm)
@in_f32
def _instance_norm(a: Node, *affine: Node, epsilon: float) -> Node:
    return _affine(_standardized(a, 2, epsilon), *(per_channel(each, len(a.shape) - 2) for each in affine))


def _normalising(first_axis: int) -> PaddingRule:
    def rule(p: Padder, a: Padded, *affine: Padded, epsilon: float, **attrs: Any) -> Node:
        """Without an epsilon, a row of zeros would put NaN into the gradient of the weight."""
        axes = range(attrs.get("axis", first_axis) % a.rank, a.rank)
        is_plain = not a.is_padded(axes) and (epsilon > 0 or not p.is_differentiable)
        return p.apply(a, *affine) if is_plain else p.expand(a, *affine)

    return rule


pads_by(_normalising(-1), layer_norm, rms_norm)
pads_by(_normalising(1), group_norm)
pads_by(_normalising(2), instance_norm)
pads_by(at_capacity, batch_norm)
