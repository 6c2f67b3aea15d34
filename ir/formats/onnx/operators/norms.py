"""Normalisation layers."""

import math
from typing import Literal

from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import axis_of, cast, open_dims, rank, widen
from ir.formats.onnx.operators.kinks import euclidean_norm, magnitude, root
from ir.formats.onnx.table import ElementType, Site, Statistic, translates
from ir.formats.onnx.tensors import scalar_of
from ir.types import f64


def _stashed(x: Node, stash_type: int) -> Node:
    """Our norms compute in `f32` or wider anyway, so only a wish for `f64` changes anything."""
    return cast(x, f64) if scalar_of(stash_type) is f64 else x


def _like(x: Node, *others: Node | None) -> list[Node | None]:
    return [None if other is None else cast(other, x.scalar) for other in others]


@translates("BatchNormalization", note="training needs opset 14")
def batch_normalization(
    site: Site,
    x: Node,
    scale: Node,
    bias: Node,
    mean: Statistic,
    variance: Statistic,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Node]:
    if not training_mode and any(site.outputs[1:]):
        raise UnsupportedError("the outputs for training need training_mode=1, from opset 14")
    given, stored = x, (mean, variance)
    if not spatial or rank(x) == 1:  # Then each element of a sample is a channel.
        x = x.reshape([open_dims(x)[0], math.prod(open_dims(x)[1:])])
    x = x if all(each.scalar is x.scalar for each in (scale, bias, *stored)) else widen(x)
    running = []
    if training_mode:
        axes = [0, *range(2, rank(x))]
        mean, variance = widen(x).mean(axes), widen(x).var(axes)
        pairs = zip(stored, (mean, variance), strict=True)
        running = [cast(cast(old, new.scalar) * momentum + new * (1 - momentum), old.scalar) for old, new in pairs]
    operands = (cast(each, x.scalar).flatten() for each in (mean, variance, scale, bias))
    return [cast(x.batch_norm(*operands, epsilon=epsilon), given.scalar).reshape(given.shape), *running]


@translates("InstanceNormalization")
def instance_normalization(x: Node, scale: Node, bias: Node, *, epsilon: float) -> Node:
    return x.instance_norm(scale, bias, epsilon=epsilon)


@translates("GroupNormalization")
def group_normalization(
    site: Site, x: Node, scale: Node, bias: Node, *, num_groups: int, epsilon: float, stash_type: ElementType = 1
) -> Node:
    if site.version < 21:  # Which had one scale and one bias for each group.
        shape = [num_groups, open_dims(x)[1] // num_groups]
        scale, bias = (each[:, None].broadcast_to(shape).flatten() for each in (scale, bias))
    wide = _stashed(x, stash_type)
    return cast(wide.group_norm(*_like(wide, scale, bias), groups=num_groups, epsilon=epsilon), x.scalar)


@translates("LayerNormalization")
def layer_normalization(
    site: Site,
    x: Node,
    scale: Node,
    bias: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: ElementType = 1,
) -> list[Node]:
    wide = _stashed(x, stash_type)
    result = cast(wide.layer_norm(*_like(wide, scale, bias), axis=axis, epsilon=epsilon), x.scalar)
    if not any(site.outputs[1:]):
        return [result]
    axes = range(axis_of(x, axis), rank(x))
    statistics = widen(wide).mean(axes, True), (widen(wide).var(axes, True) + epsilon).rsqrt()
    return [result, *(cast(each, scalar_of(stash_type)) for each in statistics)]


@translates("RMSNormalization")
def rms_normalization(x: Node, scale: Node, *, axis: int, epsilon: float, stash_type: ElementType) -> Node:
    wide = _stashed(x, stash_type)
    if wide.scalar is scale.scalar:
        return wide.rms_norm(scale, axis=axis, epsilon=epsilon)
    return cast(cast(wide.rms_norm(axis=axis, epsilon=epsilon), x.scalar), scale.scalar) * scale


@translates("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    site: Site, x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: ElementType = 1
) -> list[Node]:
    result = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if not site.wants(1):
        return [result]
    squares = widen(_stashed(x, stash_type)).square().mean(range(axis_of(x, axis), rank(x)), True)
    return [result, cast((squares + epsilon).rsqrt(), scalar_of(stash_type))]


@translates("MeanVarianceNormalization")
def mean_variance_normalization(x: Node, *, axes: list[int], epsilon: float = 1e-9) -> Node:
    wide = widen(x)
    return cast((wide - wide.mean(axes or None, True)) / (root(wide.var(axes or None, True)) + epsilon), x.scalar)


@translates("LpNormalization")
def lp_normalization(x: Node, *, axis: int, p: Literal[1, 2]) -> Node:
    wide = widen(x)
    norm = euclidean_norm(wide, [axis], True) if p == 2 else magnitude(wide).sum([axis], keepdims=True)
    return cast(wide / norm.equal(0).where(1, norm), x.scalar)


@translates("LRN")
def local_response_normalization(x: Node, *, size: int, alpha: float, beta: float, bias: float) -> Node:
    wide, after = widen(x), [0] * (rank(x) - 2)
    window = {
        "window": [size, *[1] * len(after)],
        "pad_low": [(size - 1) // 2, *after],
        "pad_high": [size // 2, *after],
    }
    return cast(wide / (wide.square().window_sum(**window) * (alpha / size) + bias) ** beta, x.scalar)
