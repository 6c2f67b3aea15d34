"""Normalisations."""

import math
from collections.abc import Sequence
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.common import widened
from ir.formats.torch.table import Site, translates

Weight = Node | None


def _in_one_type(op: Any, x: Node, *others: Weight, **attrs: Any) -> Node:
    """Half inputs may have `f32` weights."""
    if len(others) > 1 and others[-2] is None and others[-1] is not None:  # A bias without a weight.
        others = (*others[:-2], xp.ones_like(others[-1]), others[-1])
    scalar = xp.result_type(x, *(each for each in others if each is not None))
    result: Node = op(x.astype(scalar), *(None if each is None else each.astype(scalar) for each in others), **attrs)
    return result.astype(x.dtype)


def _statistics(x: Node, axes: Sequence[int], epsilon: float, keepdims: bool = False) -> tuple[Any, Any]:
    """The mean and the reciprocal of the deviation, which PyTorch gives for its own backward pass."""
    return lambda: x.mean(axes, keepdims), lambda: (x.var(axes, keepdims) + epsilon).rsqrt()


@translates("native_layer_norm")
def _layer_norm(
    site: Site, x: Node, shape: Sequence[Any], weight: Weight, bias: Weight, epsilon: float
) -> tuple[Any, ...]:
    result = _in_one_type(ops.layer_norm, x, weight, bias, axis=-len(shape), epsilon=epsilon)
    return result, *_statistics(x, range(-len(shape), 0), epsilon, True)


@translates("rms_norm")
def _rms_norm(site: Site, x: Node, shape: Sequence[Any], weight: Weight, epsilon: float | None) -> Node:
    epsilon = xp.finfo(widened(x)).eps if epsilon is None else epsilon
    return _in_one_type(ops.rms_norm, x, weight, axis=-len(shape), epsilon=epsilon)


@translates("native_group_norm")
def _group_norm(
    site: Site,
    x: Node,
    weight: Weight,
    bias: Weight,
    batch: Any,
    channels: int,
    space: Any,
    groups: int,
    epsilon: float,
) -> tuple[Any, ...]:
    result = _in_one_type(ops.group_norm, x, weight, bias, groups=groups, epsilon=epsilon)
    return result, *_statistics(x.reshape([batch, groups, channels // groups * space]), [2], epsilon)


@translates("_native_batch_norm_legit_functional")
def _batch_norm(
    site: Site,
    x: Node,
    weight: Weight,
    bias: Weight,
    mean: Weight,
    variance: Weight,
    training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Any, ...]:
    """Its last two results are the running statistics after this batch."""
    if not training:
        nothing = xp.zeros(0, dtype=x.dtype)
        return (
            _in_one_type(ops.batch_norm, x, mean, variance, weight, bias, epsilon=epsilon),
            nothing,
            nothing,
            mean,
            variance,
        )
    axes, wide = [0, *range(2, x.ndim)], widened(x)
    own_mean, own_variance = wide.mean(axes), wide.var(axes)

    def moved(old: Any, new: Node) -> Node:
        return site.cast((1 - momentum) * old.astype(new.dtype) + momentum * new.stop_gradient(), old.dtype)

    terms: Any = math.prod(x.shape[axis] for axis in axes)
    return (
        _in_one_type(ops.batch_norm, x, own_mean, own_variance, weight, bias, epsilon=epsilon),
        own_mean,
        lambda: (own_variance + epsilon).rsqrt(),
        lambda: moved(mean, own_mean),
        lambda: moved(variance, own_variance * terms / site.cast(terms - 1, wide.dtype)),
    )


@translates("_native_batch_norm_legit_no_training")
def _stored_batch_norm(
    site: Site, x: Node, weight: Weight, bias: Weight, mean: Node, variance: Node, *rates: float
) -> tuple[Any, ...]:
    return _batch_norm(site, x, weight, bias, mean, variance, False, *rates)


@translates("_native_batch_norm_legit.no_stats")
def _own_batch_norm(
    site: Site, x: Node, weight: Weight, bias: Weight, training: bool, *rates: float
) -> tuple[Any, ...]:
    return _batch_norm(site, x, weight, bias, None, None, True, *rates)
