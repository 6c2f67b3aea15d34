"""Attention for accelerators. It multiplies in the operands' own type, and holds the scores of one block of queries.

A gradient computes each block's scores again. The loop leaves the leading axes whole, so a mesh can divide them.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lower.kernels import varying

MAX_SCORES = 2**25
_MIN_QUERIES = 128
"""The side of a TPU's matrix unit."""


def _scores_per_query(query: Array, key: Array) -> Any:
    return math.prod(jnp.broadcast_shapes(query.shape[:-2], key.shape[:-2])) * key.shape[-2]


def attend(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    *,
    scale: float,
    causal: bool,
    zero_masked: bool,
    precision: lax.Precision,
) -> Array:
    """As the op `Attention`, for operands with elements."""
    dtype, length = query.dtype, query.shape[-2]
    wide = jnp.promote_types(dtype, np.float32)
    is_half = dtype != wide
    multiply = _half_product if is_half else functools.partial(jnp.matmul, precision=precision)

    def of_rows(queries: Array, keys: Array, values: Array, bias: Array | None, rows: Array) -> Array:
        # Scores that end in a sum with the product round alike in each kernel. Half queries would lose digits.
        scores = multiply(queries, keys.astype(dtype).mT) * scale if is_half else multiply(queries * scale, keys.mT)
        scores = scores if bias is None else scores + bias.astype(wide)
        if causal:
            scores = jnp.where(lax.iota(np.int32, key.shape[-2]) <= rows[:, None], scores, -np.inf)
        peak = lax.stop_gradient(scores).max(-1, keepdims=True)
        shifted = jnp.where(jnp.isfinite(peak), scores - peak, 0) if zero_masked else scores - peak
        weights = jnp.exp(shifted)
        total = weights.sum(-1, keepdims=True)
        if is_half:  # Where small quotients would underflow.
            result = multiply(weights.astype(dtype), values.astype(dtype)) / total
        else:  # XLA makes one kernel of a whole softmax.
            result = multiply(weights / total, values)
        return (jnp.where(jnp.isfinite(peak), result, 0) if zero_masked else result).astype(dtype)

    each = _scores_per_query(query, key)
    block = max(MAX_SCORES // each // _MIN_QUERIES, 1) * _MIN_QUERIES if isinstance(each, int) else _MIN_QUERIES
    if isinstance(length, int) and length <= block:
        return of_rows(query, key, value, bias, lax.iota(np.int32, length))

    keys, values = key.astype(wide), value.astype(wide)  # Their gradients are summed over the blocks in this type.

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(_: None, part: tuple[Array, Array]) -> tuple[None, Array]:
        queries, rows = part
        own = bias if bias is None or bias.shape[-2:-1] in ((), (1,)) else jnp.take(bias, rows, -2, mode="clip")
        return None, of_rows(queries, keys, values, own, rows)

    blocks = (length + block - 1) // block
    padded = jnp.pad(query, [*[(0, 0)] * (query.ndim - 2), (0, blocks * block - length), (0, 0)])
    queries = jnp.moveaxis(padded.reshape(*query.shape[:-2], blocks, block, query.shape[-1]), -3, 0)
    _, results = varying.scan(step, None, (queries, lax.iota(np.int32, blocks * block).reshape(blocks, block)))
    return lax.collapse(jnp.moveaxis(results, 0, -3), -3, -1)[..., :length, :]


@jax.custom_jvp
def _half_product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.DEFAULT, preferred_element_type=np.float32)


@functools.partial(_half_product.defjvp, symbolic_zeros=True)
def _half_product_slope(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    """The products give half types, so that their transposes take half types."""
    (a, b), (da, db) = primals, tangents
    pairs = [
        pair for pair in ((da, b), (a, db)) if not any(type(x) is jax.custom_derivatives.SymbolicZero for x in pair)
    ]
    terms = [jnp.matmul(*pair, precision=lax.Precision.DEFAULT).astype(np.float32) for pair in pairs]
    return _half_product(a, b), functools.reduce(jnp.add, terms)
