"""Variances and norms in `f32` at fixed sizes. The rest run as their bodies."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.core.registry.signature import Ints
from ir.ops import norms as ops
from ir.ops import reductions
from ir.types.dimensions import normalize_axes
from lower.kernels import moments, reducing
from lower.lowering.walk import JaxWalk


def _takes_kernel(a: Array) -> bool:
    return a.dtype == np.float32 and all(isinstance(dim, int) and dim for dim in a.shape)


@reductions.var.rule("jax")
def _var(walk: JaxWalk, a: Array, *, axes: Ints | None, keepdims: bool) -> Array:
    if not _takes_kernel(a):
        return walk.expand([a])
    return moments.variance(a, tuple(sorted(normalize_axes(axes, a.ndim)))).reshape(walk.shape)


@ops.layer_norm.rule("jax")
def _layer_norm(walk: JaxWalk, a: Array, *affine: Array, axis: int, epsilon: float) -> Array:
    if not _takes_kernel(a):
        return walk.expand([a, *affine])
    result = moments.standardized(a.reshape(-1, math.prod(a.shape[axis:])), epsilon)[0].reshape(a.shape)
    result = result * reducing.spread(affine[0], a.shape) if affine else result
    return result + reducing.spread(affine[1], a.shape) if len(affine) > 1 else result


@ops.batch_norm.rule("jax")
def _batch_norm(
    walk: JaxWalk, a: Array, mean: Array, variance: Array, *affine: Array, axis: int, epsilon: float
) -> Array:
    if not _takes_kernel(a) or len(affine) < 2:
        return walk.expand([a, mean, variance, *affine])
    scale = lax.rsqrt(variance + np.float32(epsilon)) * affine[0]
    others = [each for each in range(a.ndim) if each != axis % a.ndim]
    return moments.rescaled(a, *(jnp.expand_dims(each, others) for each in (mean, scale, affine[1])))
