"""Matrix products."""

import math

import jax.numpy as jnp

from ir.ops import products as ops
from ir.ops.common import broadcast_leaf, is_transposed
from ir.values import Value, Wide, map_arrays
from lower.kernels import dense, matmul
from lower.lowering.walk import JaxWalk


@ops.matmul.rule("jax")
def _matmul(walk: JaxWalk, a: Value, b: Value) -> Value:
    if walk.scalar.is_complex:
        return jnp.matmul(a, b, precision=walk.lowering.precision)
    if walk.scalar.is_float and is_transposed(walk.node.operands[1]):
        return dense.product(a, b.T, walk.lowering.precision).astype(a.dtype)
    if not walk.scalar.is_float:
        a, b = _as_batches(a, b)
    if isinstance(a, Wide):
        low, high = matmul.matmul128(a.low, a.high, b.low, b.high)
        product: Value = Wide(low, high, a.signed)
    else:
        product = matmul.matmul(a, b, precision=walk.lowering.precision)
    return map_arrays(lambda array: array.reshape(walk.shape), product)


def _as_batches(a: Value, b: Value) -> tuple[Value, Value]:
    """Matrices in batches of one shape. A batch times a single matrix becomes one tall product."""
    if len(b.shape) == 1:
        b = map_arrays(lambda array: array[:, None], b)
    if len(b.shape) == 2:
        return map_arrays(lambda array: array.reshape(math.prod(array.shape[:-1]), array.shape[-1]), a), b
    if len(a.shape) == 1:
        a = map_arrays(lambda array: array[None], a)
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return broadcast_leaf(jnp, a, batch + a.shape[-2:]), broadcast_leaf(jnp, b, batch + b.shape[-2:])
