"""Layer norm."""

import math

import numpy as np
from jax import lax

from ir.ops import norms as ops
from ir.values import Array
from lower.walk import JaxWalk


@ops.layer_norm.rule("jax")
def _layer_norm(walk: JaxWalk, a: Array, *affine: Array, axis: int, epsilon: float) -> Array:
    length = math.prod(a.shape[axis:])
    if a.dtype != np.float32 or not all(isinstance(dim, int) and dim for dim in a.shape):
        return walk.expand([a, *affine])
    rows, share = a.reshape(-1, length), np.float32(1 / length)
    total = rows.sum(1, keepdims=True)
    # Spelled apart from the deviations below, these join their sum's kernel, and are never stored.
    deviations = (rows * np.float32(length) - total) * share
    variance = (deviations * deviations).sum(1, keepdims=True) * share
    result = ((rows - total * share) * lax.rsqrt(variance + np.float32(epsilon))).reshape(a.shape)
    result = result * affine[0] if affine else result
    return result + affine[1] if len(affine) > 1 else result
