"""Dense layers."""

from jax import lax

from ir.ops import layers as ops
from ir.types import f32
from ir.values import Array
from lower.walk import JaxWalk


@ops.linear.rule("jax")
def _linear(walk: JaxWalk, a: Array, weight: Array, *bias: Array) -> Array:
    """A single row goes as a vector: for a matrix of one row, XLA would transpose the weight on every call."""
    scalar = walk.type.scalar
    if not scalar.is_float:
        return walk.expand([a, weight, *bias])
    sum_type = (scalar if scalar.bits > 16 else f32).dtype
    if all(dim == 1 for dim in a.shape[:-1]):
        operands, axes = (weight, a.reshape(a.shape[-1])), ((1,), (0,))
    else:
        operands, axes = (a, weight), ((a.ndim - 1,), (1,))
    product = lax.dot_general(*operands, (axes, ((), ())), walk.lowering.precision, sum_type)
    if bias:
        product += lax.broadcast_to_rank(bias[0].astype(sum_type), product.ndim)
    return product.astype(scalar.dtype).reshape(walk.type.shape)
