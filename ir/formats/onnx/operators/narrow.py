"""ONNX's rules for converting to the narrow types."""

import ml_dtypes

from ir.core.node import Node
from ir.formats.onnx.operators.common import cast
from ir.types import ScalarType, f8e8m0, f32, i32, u8

_NAN, _LARGEST = 255, 254
"""The codes of `f8e8m0`, which are the exponents of `f32`."""


def converted(x: Node, scalar: ScalarType, saturate: int = 1, round_mode: str = "up") -> Node:
    if not scalar.is_narrow or x.scalar is scalar:
        return cast(x, scalar)
    if scalar.carrier.is_integer:
        return (_rounded(cast(x, f32), scalar) if x.scalar.is_float else x).cast(i32).cast(scalar)
    if scalar is f8e8m0:
        return _exponent(cast(x, f32), saturate, round_mode)
    largest = float(ml_dtypes.finfo(scalar.dtype).max)
    return (cast(x, f32).clip(-largest, largest) if saturate else x).cast(scalar)


def _rounded(x: Node, scalar: ScalarType) -> Node:
    """Halves go away from 0, as in ONNX Runtime. Out of range ONNX defines nothing, and its own tests expect 0."""
    limits, whole = ml_dtypes.iinfo(scalar.dtype), x.abs().floor()
    nearest = x.sign() * (x.abs() - whole >= 0.5).where(whole + 1, whole)
    return ((nearest >= int(limits.min)) & (nearest <= int(limits.max))).where(nearest, 0)


def _exponent(x: Node, saturate: int, round_mode: str) -> Node:
    words = x.bitcast(i32) & (2**31 - 1)
    code = (words.minimum(_NAN << 23) + {"up": 2**23 - 1, "nearest": 2**22, "down": 0}[round_mode]) >> 23
    code = code.minimum(_LARGEST) if saturate else words.equal(0).where(_NAN, code)
    return x.is_nan().where(_NAN, code).cast(u8).bitcast(f8e8m0)
