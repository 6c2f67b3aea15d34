"""Changing the scalar type."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.ops import conversions as ops
from ir.types import ScalarType, bit, f32
from ir.values import Value, Wide, arrays_of
from lower.kernels import bits, wide
from lower.lowering.walk import JaxWalk


@ops.cast.rule("jax")
def _cast(walk: JaxWalk, a: Value, *, scalar_type: ScalarType) -> Value:
    result = ops.cast_by(_converted, a, walk.node.operands[0].scalar, scalar_type)
    if scalar_type.is_narrow:  # Or XLA may drop the rounding.
        return lax.optimization_barrier(lax.stop_gradient(result))
    return result


def _converted(a: Value, source: ScalarType, scalar_type: ScalarType) -> Value:
    signed = scalar_type.is_signed
    if scalar_type is bit:
        return wide.is_nonzero(a) if isinstance(a, Wide) else a != 0
    if isinstance(a, Wide):
        if scalar_type.is_float:
            return wide.to_float(a, scalar_type.dtype)
        return Wide(a.low, a.high, signed) if scalar_type.is_wide else a.low.astype(scalar_type.dtype)
    if scalar_type.is_wide:
        return (wide.from_float if source.is_float else wide.extend)(a, signed)
    if scalar_type.is_float and scalar_type.bits == 16 and source.bits >= 32 and source is not f32:
        a = _float_to_odd(a) if source.is_float else bits.rounded_to_odd(a)
    return bits.converted(a, scalar_type.dtype)


# XLA reaches a half type by way of `f32`, and so rounds twice. That does no harm if the first rounding sets the
# last bit whenever it drops any.


def _float_to_odd(a: Array) -> Array:
    nearest = a.astype(np.float32)
    exact, rounded = lax.stop_gradient((a, nearest))
    back = rounded.astype(exact.dtype)
    toward_zero = lax.bitcast_convert_type(rounded, np.uint32) - (abs(back) > abs(exact)).astype(np.uint32)
    odd = lax.bitcast_convert_type(toward_zero | 1, np.float32)
    return jnp.where(jnp.isfinite(rounded) & (back != exact) & (rounded != 0), nearest + (odd - rounded), nearest)


@ops.a2b.rule("jax")
def _a2b(walk: JaxWalk, a: Value) -> Array:
    return jnp.concatenate([bits.unpack(words) for words in arrays_of(a)], axis=-1)


@ops.b2a.rule("jax")
def _b2a(walk: JaxWalk, a: Array, *, scalar_type: ScalarType) -> Value:
    if scalar_type.is_wide:
        return Wide(bits.pack(a[..., :64], np.uint64), bits.pack(a[..., 64:], np.uint64), scalar_type.is_signed)
    return bits.converted(bits.pack(a, np.dtype(f"uint{scalar_type.bits}")), scalar_type.dtype)
