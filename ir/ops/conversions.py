"""Changing the scalar type: numerically, or between integers and their bits."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from ir.core.registry.signature import Bits, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import INTEGERS, require_kind, widen
from ir.padding.rules import pads_by, unchanged
from ir.types import ArrayType, ScalarType, Type, bit
from ir.types.dimensions import agree
from ir.values import Array, Value, Wide, arrays_of, from_integers, to_integers


@primitive("Cast", elementwise=True, traits=Trait.LINEAR | Trait.COMPLEX | Trait.NARROW)
def cast(a: ArrayType, *, scalar_type: ScalarType) -> Type:
    """Converts each element.

    Integers wrap to a narrower type and round to the nearest float. Floats round toward zero to an integer,
    stop at its type's limits, and give 0 for NaN. Anything but zero becomes the bit 1. A complex number becomes only
    another, or a bit. A narrow float is reached by way of `f32`, and has no gradient. Beyond its range it is infinite
    if it can be, else NaN, or else its largest value.
    """
    if a.scalar.is_complex and not (scalar_type.is_complex or scalar_type is bit):
        raise GraphError(f"a cast to {scalar_type} would drop the imaginary part; take .real or abs first")
    if a.scalar.is_wide and scalar_type.is_complex:
        raise GraphError(f"cast {a.scalar} to {scalar_type.real} first")
    return a.with_scalar(scalar_type)


@cast.rule("numpy")
def _cast(walk: Walk, a: Value, *, scalar_type: ScalarType) -> Value:
    return cast_by(_converted, a, walk.node.operands[0].scalar, scalar_type)


def cast_by(convert: Callable[..., Value], a: Value, source: ScalarType, target: ScalarType) -> Value:
    """`convert(a, source, target)` is for the ordinary types, and a narrow one goes by way of its carrier."""
    result = convert(a.astype(source.carrier.dtype) if source.is_narrow else a, source.carrier, target.carrier)
    if target.is_narrow and target.carrier.is_integer and source.carrier.is_float:
        result = result.clip(target.min, target.max)
    return result.astype(target.dtype) if target.is_narrow else result


def _converted(a: Value, source: ScalarType, scalar_type: ScalarType) -> Value:
    if scalar_type is bit:
        return np.asarray((to_integers(a) if isinstance(a, Wide) else widen(a)) != 0)
    if source.is_float and scalar_type.is_integer:
        return _saturate(np.asarray(a, np.float64), scalar_type)
    if source.is_wide and scalar_type.is_float:
        digits = ml_dtypes.finfo(scalar_type.dtype).nmant + 1
        rounded = np.vectorize(lambda n: _round_to_digits(n, digits), otypes=[np.float64])(to_integers(a))
        return rounded.astype(scalar_type.dtype)
    if source.is_wide or scalar_type.is_wide:
        return from_integers(to_integers(a), scalar_type)
    return np.asarray(widen(a)).astype(scalar_type.dtype)


def _round_to_digits(integer: int, digits: int) -> float:
    """Rounds once, where going through `float` would round twice."""
    spare = max(abs(integer).bit_length() - digits, 0)
    kept, dropped = divmod(integer, 1 << spare)
    return math.ldexp(kept + (2 * dropped + kept % 2 > 1 << spare), spare)


def _saturate(floats: Array, scalar: ScalarType) -> Value:
    above, below = floats >= float(scalar.max + 1), floats <= scalar.min
    inside = np.where(above | below | np.isnan(floats), 0, floats)
    integers = np.vectorize(int, otypes=[object])(inside) if scalar.is_wide else inside.astype(scalar.dtype)
    integers[above], integers[below] = scalar.max, scalar.min
    return from_integers(integers, scalar) if scalar.is_wide else integers


@primitive("A2B", function_name="a2b")
def a2b(a: ArrayType) -> Type:
    """The bits of integers along a new last axis, in two's complement, least significant first."""
    require_kind(a, INTEGERS)
    return ArrayType((*a.shape, a.scalar.bits), bit)


@a2b.rule("numpy")
def _a2b(walk: Walk, a: Value) -> Array:
    words = np.stack(list(arrays_of(a)), axis=-1)
    little_endian = np.ascontiguousarray(words, words.dtype.newbyteorder("<"))
    return np.unpackbits(little_endian.view(np.uint8), axis=-1, bitorder="little").view(bool)


@primitive("B2A", function_name="b2a")
def b2a(a: Bits, *, scalar_type: ScalarType) -> Type:
    """The inverse of `a2b`. The last axis must be exactly as long as the integer type is wide."""
    if not scalar_type.is_integer:
        raise GraphError(f"bits convert to an integer type, not to {scalar_type}")
    if not a.shape or not agree(a.shape[-1], scalar_type.bits):
        raise GraphError(f"expected a last axis of {scalar_type.bits} bits for {scalar_type}, got {a}")
    return ArrayType(a.shape[:-1], scalar_type)


@b2a.rule("numpy")
def _b2a(walk: Walk, a: Array, *, scalar_type: ScalarType) -> Value:
    packed = np.ascontiguousarray(np.packbits(a, axis=-1, bitorder="little"))
    words: Any = packed.view(scalar_type.dtype.newbyteorder("<")).astype(scalar_type.dtype)
    return Wide(words[..., 0], words[..., 1], scalar_type.is_signed) if scalar_type.is_wide else words[..., 0]


pads_by(unchanged, a2b, b2a)
