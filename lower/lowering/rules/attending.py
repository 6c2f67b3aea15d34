"""Attention."""

from functools import partial
from typing import Any

from jax import Array, lax

from ir.ops import attending as ops
from lower.kernels import attention
from lower.kernels.barriers import barrier
from lower.lowering.walk import JaxWalk


@ops.attention.rule("jax")
def _attention(walk: JaxWalk, query: Array, key: Array, value: Array, *bias: Array, **attrs: Any) -> Array:
    def by_body(query: Array, key: Array, value: Array, *bias: Array) -> Array:
        if bias:
            # All layers share one mask. XLA would broadcast it to the size of the scores once, and read that in each.
            key, mask = barrier(key, *bias)
            return walk.expand([query, key, value, mask])
        return walk.expand([query, key, value])

    depth = query.shape[-1]
    if not isinstance(depth, int) or 0 in (*query.shape, *key.shape, *value.shape):
        return by_body(query, key, value, *bias)
    attrs["scale"] = depth**-0.5 if attrs["scale"] is None else attrs["scale"]
    in_blocks = partial(attention.attend, precision=walk.lowering.precision, **attrs)
    return lax.platform_dependent(query, key, value, *bias, cpu=by_body, default=in_blocks)
