"""What the translator families share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.errors import GraphError, UnsupportedError, brief
from ir.formats.onnx.tensors import NumpyArray
from ir.formats.onnx.values import building
from ir.formats.storage import require_unpackable
from ir.ops.common import constant_of
from ir.types import ScalarType, f32, is_size
from ir.types.dimensions import normalize_axis, sizes


def dims(x: Node) -> tuple[int, ...]:
    """For a translator that needs true integers. The model is then imported for each signature."""
    if not x.type.is_concrete:
        raise UnsupportedError(f"it needs fixed sizes, got {x.type}")
    return sizes(x.shape)


def open_dims(x: Node) -> tuple[Any, ...]:
    """Integers or formulas. Two that compare as different may still be equal."""
    return x.shape


def reshaped(x: Node, shape: Sequence[Any]) -> Node:
    return x if tuple(shape) == x.shape else x.reshape(shape)


def rank(x: Node) -> int:
    return len(x.shape)


def axis_of(x: Any, axis: int) -> int:
    return normalize_axis(axis, len(x.shape))


def cast(x: Node, scalar: ScalarType) -> Node:
    return x if x.scalar is scalar else x.cast(scalar)


def widen(x: Node) -> Node:
    """Half-precision floats as `f32`."""
    return x.cast(f32) if x.scalar.is_float and x.scalar.bits < 32 else x


def carried(x: Node) -> Node:
    """A narrow type as the ordinary one that holds it."""
    return cast(x, x.scalar.carrier)


def constant(value: Any, scalar: ScalarType) -> Node:
    return building().constant(np.asarray(value).astype(scalar.dtype))


def require_table(*shape: int) -> None:
    """Call this before making an array of 64-bit numbers whose sizes the model only declares."""
    require_unpackable(8 * math.prod(shape), f"a table of the shape {brief(list(shape))}")


def counting(start: int, stop: int | None = None, step: int = 1, dtype: Any = np.int64) -> NumpyArray:
    """`np.arange` within the limits."""
    start, stop = (0, start) if stop is None else (start, stop)
    require_table(-((start - stop) // step))
    return np.arange(start, stop, step, dtype=dtype)


def full(shape: Sequence[int], value: Any, scalar: ScalarType) -> Node:
    return constant(value, scalar).broadcast_to(shape)


def along(x: Node, axis: int, element: int | slice | None) -> Node:
    """Indexes one axis."""
    return x.get_slice([*[slice(None)] * (axis if element is None else axis_of(x, axis)), element])


def flip(x: Node, axis: int) -> Node:
    return along(x, axis, slice(None, None, -1))


def move_axis(x: Node, source: int, target: int) -> Node:
    order = list(range(rank(x)))
    order.insert(axis_of(x, target), order.pop(axis_of(x, source)))
    return x if order == sorted(order) else x.permute_axes(order)


def on_axis(values: Any, axis: int, target_rank: int) -> Any:
    """A node or an array of rank 1, in the shape that broadcasts along one axis."""
    return values.reshape([*values.shape, *[1] * (target_rank - 1 - normalize_axis(axis, target_rank))])


def from_front(indices: Node, length: Any) -> Node:
    """ONNX counts negative indices from the end. One that is out of range stays as it is, for the error to show."""
    lengths = length if isinstance(length, tuple) else (length,)
    if not all(map(is_size, lengths)):
        if (known := constant_of(indices)) is not None and np.all(known >= 0):
            return from_front(indices, 0)
        parts = [building().from_size(each, indices.scalar) for each in lengths]
        length = building().stack(parts) if isinstance(length, tuple) else parts[0]
    elif (known := constant_of(indices)) is not None:
        length = np.array(length, np.int64)
        known = np.where((known < 0) & (known >= -length), known + length, known)
        return building().constant(known.astype(np.int32) if np.all(abs(known) < 2**31) else known)
    else:
        length = constant(length, indices.scalar)
    return ((indices < 0) & (indices >= -length)).where(indices + length, indices)


def checked(value: Node, holds: Node, message: str) -> Node:
    return building().assert_(message, holds.all(), value)


def require(holds: bool, message: str) -> None:
    if not holds:
        raise GraphError(message)
