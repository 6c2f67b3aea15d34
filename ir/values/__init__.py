"""How every backend holds a value.

A leaf is an array, or a `Wide` for 128 bits. Tuples and named tuples are Python tuples. A vector is its
element's structure with one more leading axis on each array.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ir.types import ArrayType, ScalarType, Shape, TupleType, Type, VectorType
from ir.types.dimensions import sizes

Array = Any
"""A NumPy array, a JAX array or a tracer."""
Value = Any
"""An array, a `Wide`, or nested tuples of them."""

_LOW_BITS = (1 << 64) - 1


@dataclass(frozen=True, eq=False, repr=False)
class Wide:
    """An array of 128-bit integers, as two `uint64` arrays in two's complement. It is a JAX pytree."""

    low: Array
    high: Array
    signed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.low.shape)

    def tolist(self) -> Any:
        """The elements as Python integers, in nested lists."""
        return to_integers(self).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        """Python's integers, in an array of objects. Another dtype must hold them all."""
        return np.array(self.tolist(), dtype or object).reshape(self.shape)

    def __repr__(self) -> str:
        is_on_host = isinstance(self.low, np.ndarray) and isinstance(self.high, np.ndarray)
        shown = np.array2string(to_integers(self), separator=", ") if is_on_host else f"{self.low!r}, {self.high!r}"
        return f"Wide({shown}, signed={self.signed})"


def to_integers(leaf: Value) -> np.ndarray[Any, Any]:
    """The elements of an integer or `bit` leaf as Python integers, in an array of objects."""
    if not isinstance(leaf, Wide):
        array = np.asarray(leaf)
        return (array.view(np.uint8) if array.dtype == bool else array).astype(object)
    high = np.asarray(leaf.high).astype(np.int64 if leaf.signed else np.uint64)
    return np.asarray((high.astype(object) << 64) | np.asarray(leaf.low).astype(object), object)


def from_integers(integers: Any, scalar: ScalarType) -> Value:
    """A leaf holding the Python integers, wrapped to the type's width."""
    integers = np.asarray(integers, object)
    low = np.asarray(integers & (_LOW_BITS if scalar.bits > 1 else 1), object).astype(np.uint64)
    if not scalar.is_wide:
        return low.astype(scalar.dtype)
    return Wide(low, np.asarray(integers >> 64 & _LOW_BITS, object).astype(np.uint64), scalar.is_signed)


def first_number(leaf: Value) -> int | float:
    """The first element of a leaf, as Python's own number."""
    first = map_arrays(lambda array: np.asarray(array).flat[:1], leaf)
    return float(first[0]) if not isinstance(first, Wide) and first.dtype.kind in "fV" else int(to_integers(first)[0])


def map_arrays(function: Callable[..., Array], *values: Value) -> Value:
    """Applies a function to the corresponding arrays of values of one structure."""
    first = values[0]
    if isinstance(first, tuple):
        return tuple(map_arrays(function, *members) for members in zip(*values, strict=True))
    if isinstance(first, Wide):
        return Wide(function(*(v.low for v in values)), function(*(v.high for v in values)), first.signed)
    return function(*values)


def leaves_of(value: Value) -> Iterator[Value]:
    """The leaves of a value, in the order of `Type.leaves`."""
    if isinstance(value, tuple):
        for member in value:
            yield from leaves_of(member)
    else:
        yield value


def arrays_of(value: Value) -> Iterator[Array]:
    for leaf in leaves_of(value):
        yield from (leaf.low, leaf.high) if isinstance(leaf, Wide) else (leaf,)


def bytes_of(array: Array) -> memoryview:
    """The elements in row-major order. They are copied only if they lie in another."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def build_value(of: Type, make_leaf: Callable[[ArrayType], Value], outer: Shape = ()) -> Value:
    """A value whose leaves `make_leaf` makes from their stored types, in the order of `Type.leaves`."""
    if isinstance(of, VectorType):
        return build_value(of.element, make_leaf, (*outer, of.length))
    if isinstance(of, TupleType):
        return tuple(build_value(element, make_leaf, outer) for element in of.elements)
    return make_leaf(next(of.leaves(outer)))


def filled(xp: Any, of: Type, number: int = 0) -> Value:
    """A value with `number`, 0 or 1, in every element. `xp` is `numpy` or `jax.numpy`."""

    def make_leaf(leaf: ArrayType) -> Value:
        def full(number: int) -> Array:
            return xp.broadcast_to(xp.asarray(number, leaf.scalar.dtype), sizes(leaf.shape))

        return Wide(full(number), full(0), leaf.scalar.is_signed) if leaf.scalar.is_wide else full(number)

    return build_value(of, make_leaf)


@dataclass(frozen=True, eq=False, repr=False)
class TypedValue:
    """The stored value of a constant or a parameter. Two are equal when their types and bytes are."""

    type: Type
    value: Value
    """Read-only NumPy arrays that nothing else writes to."""

    def __post_init__(self) -> None:
        for array in arrays_of(self.value):
            array.flags.writeable = False

    @cached_property
    def size(self) -> int:
        """The number of elements."""
        return sum(array.size for array in arrays_of(self.value))

    @cached_property
    def fill(self) -> int | float | None:
        """The number that every element of a leaf is, bit for bit, if there is one."""
        if (
            isinstance(self.value, tuple)
            or not self.size
            or not isinstance(self.type, ArrayType)
            or self.type.has_complex
            or self.type.has_narrow
        ):
            return None
        for array in arrays_of(self.value):
            words = array.reshape(-1).view(f"u{array.dtype.itemsize}")
            if words[-1] != words[0] or words.min() != words.max():
                return None
        return first_number(self.value)

    @cached_property
    def digest(self) -> str:
        hasher = hashlib.sha256(str(self.type).encode())
        for array in arrays_of(self.value):
            hasher.update(bytes_of(array))
        return hasher.hexdigest()[:32]

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, TypedValue) and self.type == other.type and self.digest == other.digest

    def __hash__(self) -> int:
        return self._sample_hash

    @cached_property
    def _sample_hash(self) -> int:
        """Large values are read whole only when two look alike. Weak tables ask again while Python shuts down."""
        return hash((self.type, *(array.flat[:8].tobytes() for array in arrays_of(self.value))))

    def __repr__(self) -> str:
        return f"<value of {self.type}>"
