"""Attention."""

from typing import Any

from jax import lax

from ir.ops import attending as ops
from ir.values import Array
from lower.walk import JaxWalk


@ops.attention.rule("jax")
def _attention(walk: JaxWalk, query: Array, key: Array, value: Array, *bias: Array, **attrs: Any) -> Array:
    if bias:
        # All layers share one mask. XLA would broadcast it to the size of the scores once, and read that in each.
        key, bias = lax.optimization_barrier((key, bias))
    return walk.expand([query, key, value, *bias])
