"""Arrays as files hold them. Elements of 2 or 4 bits share a byte, the first in its lowest bits."""

import math

import numpy as np

from ir.types import SCALAR_OF_DTYPE, ScalarType
from ir.values import Array


def packed(array: Array) -> Array:
    """Gives a narrow array as a vector of bytes, and any other as it is."""
    if not (scalar := SCALAR_OF_DTYPE[array.dtype]).is_narrow:
        return array
    codes = np.ascontiguousarray(array).reshape(-1).view(np.uint8) & (2**scalar.bits - 1)
    rows = np.pad(codes, (0, -len(codes) % (8 // scalar.bits))).reshape(-1, 8 // scalar.bits)
    return np.bitwise_or.reduce(rows << np.arange(0, 8, scalar.bits, dtype=np.uint8), axis=1)


def packed_length(scalar: ScalarType, shape: tuple[int, ...]) -> int:
    return -(-math.prod(shape) * scalar.bits // 8)


def unpacked(data: Array, scalar: ScalarType, shape: tuple[int, ...]) -> Array:
    """Takes the bytes of an array of any type. Raises a `ValueError` if they are too few or too many."""
    if scalar.is_narrow and scalar.bits < 8:
        codes = data.reshape(packed_length(scalar, shape), 1) >> np.arange(0, 8, scalar.bits, dtype=np.uint8)
        data = (codes & (2**scalar.bits - 1)).reshape(-1)[: math.prod(shape)]
        data.flags.writeable = False
    return data.view(scalar.dtype).reshape(shape)
