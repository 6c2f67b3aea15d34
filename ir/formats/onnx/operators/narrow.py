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
    if scalar.carrier.is_integer:  # These wrap, even from floats.
        return x.cast(i32).cast(scalar)
    if scalar is f8e8m0:
        return _exponent(cast(x, f32), saturate, round_mode)
    largest = float(ml_dtypes.finfo(scalar.dtype).max)
    return (cast(x, f32).clip(-largest, largest) if saturate else x).cast(scalar)


def _exponent(x: Node, saturate: int, round_mode: str) -> Node:
    words = x.bitcast(i32) & (2**31 - 1)
    code = (words.minimum(_NAN << 23) + {"up": 2**23 - 1, "nearest": 2**22, "down": 0}[round_mode]) >> 23
    code = code.minimum(_LARGEST) if saturate else words.equal(0).where(_NAN, code)
    return x.is_nan().where(_NAN, code).cast(u8).bitcast(f8e8m0)
