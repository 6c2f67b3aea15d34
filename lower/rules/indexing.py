"""Scatter."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from ir.ops import indexing as ops
from ir.ops.common import select, widen
from ir.values import Array, Value, map_arrays
from lower.kernels.bits import unsigned
from lower.rules.reductions import summed
from lower.walk import JaxWalk


@ops.scatter.rule("jax")
def _scatter(walk: JaxWalk, a: Value, indices: Array, updates: Value, *, axis: int, combine: ops.Combine) -> Value:
    indices, updates = ops.scatter_operands(walk, indices, updates, axis)
    if 0 in a.shape or 0 in indices.shape:
        return a
    axis %= len(a.shape)
    places = (*[slice(None)] * axis, indices)
    if combine == "set":
        return _set_last(walk, a, indices, updates, axis)
    if combine == "add":
        return summed(lambda target, terms: target.at[places].add(terms, mode="clip"), a, updates)
    if combine == "multiply":
        target, factors = map(widen if walk.type.scalar.is_float else unsigned, (a, updates))
        return target.at[places].multiply(factors, mode="clip").astype(a.dtype)
    return getattr(a.at[places], combine)(updates, mode="clip")


def _set_last(walk: JaxWalk, a: Value, indices: Array, updates: Value, axis: int) -> Value:
    """XLA leaves open which of repeated indices wins, so the last update of each place is found first."""
    if indices.size == 1:
        return map_arrays(lambda old, new: lax.dynamic_update_slice_in_dim(old, new, indices[0], axis), a, updates)
    last = jnp.full(a.shape[axis], -1, np.int32).at[indices].max(lax.iota(np.int32, indices.size), mode="clip")
    is_written = (last >= 0).reshape(last.shape + (1,) * (len(a.shape) - axis - 1))
    return select(jnp, is_written, map_arrays(lambda array: walk.take(array, last, axis), updates), a)
