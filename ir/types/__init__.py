"""Types: scalars and arrays (the leaves), vectors, tuples and named tuples."""

from __future__ import annotations

import contextlib
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeGuard

import ml_dtypes
import numpy as np

from ir import limits
from ir.errors import GraphError, brief, suggest
from ir.types.formulas import Expression, Formula, Name, quote

Dim = int | str | Expression | None
"""A size, a name such as "batch", a formula of names, or unknown. Types hold names as `Name`, which can do sums."""
Shape = tuple[Dim, ...]

_CHARACTERS_PER_PART = 32
_MAX_SHOWN_PARTS = 1000
_MAX_SHOWN_BITS = 256


def is_size(dim: Dim) -> TypeGuard[int]:
    return dim is not None and not isinstance(dim, (str, Expression))


def is_symbolic(dim: Any) -> bool:
    """Whether this is one of the sizes that stay open in an export: a dimension expression of JAX's."""
    return hasattr(type(dim), "dimension_as_value")


def format_dim(dim: Dim) -> str:
    if isinstance(dim, int) and dim.bit_length() > _MAX_SHOWN_BITS:  # Python refuses to print thousands of digits.
        return f"over 2^{dim.bit_length() - 1}"
    return "?" if dim is None else quote(dim) if isinstance(dim, str) else str(dim)


def format_shape(shape: Iterable[Dim]) -> str:
    return f"[{','.join(map(format_dim, shape))}]"


@dataclass(frozen=True, eq=False, repr=False)
class ScalarType:
    """The type of one element. `f32[2, 3]` is short for `array_type([2, 3], f32)`."""

    name: str
    kind: Literal["bit", "unsigned", "signed", "float", "complex", "narrow"]
    bits: int
    dtype: np.dtype[Any]
    """How elements are stored. A 128-bit integer is two arrays of this dtype."""

    __iter__ = None  # `__getitem__` would otherwise make this an endless sequence.

    def __getitem__(self, shape: Dim | Shape) -> ArrayType:
        return array_type(shape if isinstance(shape, tuple | list) else [shape], self)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name  # Scalar types compare by identity, so a copy must be the same object.

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def is_inexact(self) -> bool:
        """Whether it is a float or complex, and so rounds and has derivatives."""
        return self.kind in ("float", "complex")

    @property
    def real(self) -> ScalarType:
        """The type of a complex number's parts. Any other type gives itself."""
        return SCALAR_TYPES[f"f{self.bits // 2}"] if self.is_complex else self

    @property
    def is_narrow(self) -> bool:
        """Whether it is only for storage: a float of up to 8 bits, or an integer of 2 or 4."""
        return self.kind == "narrow"

    @property
    def carrier(self) -> ScalarType:
        """The ordinary type that holds each value of a narrow one. Any other type gives itself."""
        return {"f": f32, "i": i8, "u": u8}[self.name[0]] if self.is_narrow else self

    @property
    def is_integer(self) -> bool:
        """True from 8 to 128 bits; `bit` is not an integer type."""
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def is_wide(self) -> bool:
        """Whether a value of this type is a `Wide`, which is two arrays."""
        return self.is_integer and self.bits == 128

    @property
    def min(self) -> int:
        return -(1 << self.bits - 1) if self.carrier.is_signed else 0

    @property
    def max(self) -> int:
        return (1 << self.bits - self.carrier.is_signed) - 1


def _integer_pair(bits: int) -> tuple[ScalarType, ScalarType]:
    unsigned = np.dtype(f"uint{min(bits, 64)}")
    signed = unsigned if bits == 128 else np.dtype(f"int{bits}")
    return ScalarType(f"u{bits}", "unsigned", bits, unsigned), ScalarType(f"i{bits}", "signed", bits, signed)


bit = ScalarType("bit", "bit", 1, np.dtype(bool))
u8, i8 = _integer_pair(8)
u16, i16 = _integer_pair(16)
u32, i32 = _integer_pair(32)
u64, i64 = _integer_pair(64)
u128, i128 = _integer_pair(128)
f16 = ScalarType("f16", "float", 16, np.dtype(np.float16))
bf16 = ScalarType("bf16", "float", 16, np.dtype(ml_dtypes.bfloat16))
f32 = ScalarType("f32", "float", 32, np.dtype(np.float32))
f64 = ScalarType("f64", "float", 64, np.dtype(np.float64))
c64 = ScalarType("c64", "complex", 64, np.dtype(np.complex64))
c128 = ScalarType("c128", "complex", 128, np.dtype(np.complex128))
u2 = ScalarType("u2", "narrow", 2, np.dtype(ml_dtypes.uint2))
i2 = ScalarType("i2", "narrow", 2, np.dtype(ml_dtypes.int2))
u4 = ScalarType("u4", "narrow", 4, np.dtype(ml_dtypes.uint4))
i4 = ScalarType("i4", "narrow", 4, np.dtype(ml_dtypes.int4))
f4e2m1 = ScalarType("f4e2m1", "narrow", 4, np.dtype(ml_dtypes.float4_e2m1fn))
f8e4m3fn = ScalarType("f8e4m3fn", "narrow", 8, np.dtype(ml_dtypes.float8_e4m3fn))
f8e4m3fnuz = ScalarType("f8e4m3fnuz", "narrow", 8, np.dtype(ml_dtypes.float8_e4m3fnuz))
f8e5m2 = ScalarType("f8e5m2", "narrow", 8, np.dtype(ml_dtypes.float8_e5m2))
f8e5m2fnuz = ScalarType("f8e5m2fnuz", "narrow", 8, np.dtype(ml_dtypes.float8_e5m2fnuz))
f8e8m0 = ScalarType("f8e8m0", "narrow", 8, np.dtype(ml_dtypes.float8_e8m0fnu))

NARROW_TYPES = u2, i2, u4, i4, f4e2m1, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0
COMPLEX_OF = {f32: c64, f64: c128}
SCALAR_TYPES = {
    s.name: s
    for s in (bit, u8, i8, u16, i16, u32, i32, u64, i64, u128, i128, f16, bf16, f32, f64, c64, c128, *NARROW_TYPES)
}
SCALAR_OF_DTYPE = {s.dtype: s for s in SCALAR_TYPES.values() if not s.is_wide}
REAL_OF_DTYPE = {dtype: s for dtype, s in SCALAR_OF_DTYPE.items() if not s.is_complex}


@dataclass(frozen=True, repr=False)
class Type:
    """The type of a node. Equality is structural, and includes field names and their order."""

    _depth: int = field(default=0, init=False, compare=False)
    parts: int = field(default=1, init=False, compare=False)
    """How many types it consists of, itself included. Long field names count as more."""

    @property
    def members(self) -> tuple[Type, ...]:
        """The types directly inside this one. A vector has one, whatever its length."""
        return ()

    def leaves(self, outer: Shape = ()) -> Iterator[ArrayType]:
        """The arrays that store a value, depth first. Each enclosing vector adds a leading axis."""
        for member in self.members:
            yield from member.leaves(outer)

    def map(self, on_dim: Callable[[Dim], Dim], on_scalar: Callable[[ScalarType], ScalarType]) -> Type:
        """The same structure with other dimensions and scalar types."""
        raise NotImplementedError

    @cached_property
    def is_concrete(self) -> bool:
        """Whether every dimension and length is a size."""
        return all(member.is_concrete for member in self.members)

    @cached_property
    def widest(self) -> int:
        """The width in bits of the widest scalar type inside, or of a complex one's parts."""
        return max((member.widest for member in self.members), default=0)

    @cached_property
    def has_complex(self) -> bool:
        return any(member.has_complex for member in self.members)

    @cached_property
    def has_narrow(self) -> bool:
        return any(member.has_narrow for member in self.members)

    @property
    def needs_x64(self) -> bool:
        """Whether JAX would cut a value of this type with its x64 mode off."""
        return self.widest >= 64

    def _measure(self, names: Iterable[str] = ()) -> None:
        """Refuses a type so large that walking it would exhaust the stack, or printing it take minutes."""
        depth = 1 + max((member._depth for member in self.members), default=0)
        parts = 1 + sum(member.parts for member in self.members) + sum(map(len, names)) // _CHARACTERS_PER_PART
        require_type_depth(depth)
        require_type_parts(parts)
        object.__setattr__(self, "_depth", depth)
        object.__setattr__(self, "parts", parts)


def outline(of: Type) -> str:
    """A type for a message. One that has doubled a few times would fill megabytes."""
    return str(of) if of.parts <= _MAX_SHOWN_PARTS else f"a type of {of.parts:,} parts"


def require_type_depth(depth: int) -> None:
    if depth > limits.type_depth:
        remedy = f"flatten its tuples, or {limits.advice('type_depth')}"
        raise GraphError(f"a type may nest at most {limits.type_depth} levels deep; {remedy}")


def require_type_parts(parts: int) -> None:
    if parts > limits.type_parts:
        remedy = f"use a vector or an array, or {limits.advice('type_parts')}"
        raise GraphError(f"a type may have at most {limits.type_parts:,} parts; {remedy}")


@dataclass(frozen=True, repr=False)
class ArrayType(Type):
    """A leaf: an array, or a scalar when the shape is empty."""

    shape: Shape
    scalar: ScalarType

    def __post_init__(self) -> None:
        if str in map(type, self.shape):
            object.__setattr__(self, "shape", tuple(map(as_dim, self.shape)))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> ArrayType:
        return ArrayType(tuple(shape), self.scalar)

    def with_scalar(self, scalar: ScalarType) -> ArrayType:
        return ArrayType(self.shape, scalar)

    def leaves(self, outer: Shape = ()) -> Iterator[ArrayType]:
        yield self.with_shape(outer + self.shape) if outer else self

    def map(self, on_dim: Callable[[Dim], Dim], on_scalar: Callable[[ScalarType], ScalarType]) -> ArrayType:
        return ArrayType(tuple(map(on_dim, self.shape)), on_scalar(self.scalar))

    @cached_property
    def is_concrete(self) -> bool:
        return all(map(is_size, self.shape))

    @cached_property
    def widest(self) -> int:
        return self.scalar.real.bits

    @property
    def has_complex(self) -> bool:
        return self.scalar.kind == "complex"

    @property
    def has_narrow(self) -> bool:
        return self.scalar.kind == "narrow"

    def __repr__(self) -> str:
        return self.scalar.name + (format_shape(self.shape) if self.shape else "")


@dataclass(frozen=True, repr=False)
class VectorType(Type):
    length: Dim
    element: Type

    def __post_init__(self) -> None:
        if type(self.length) is str:
            object.__setattr__(self, "length", Name(self.length))
        self._measure()

    @property
    def members(self) -> tuple[Type, ...]:
        return (self.element,)

    def leaves(self, outer: Shape = ()) -> Iterator[ArrayType]:
        return self.element.leaves((*outer, self.length))

    def map(self, on_dim: Callable[[Dim], Dim], on_scalar: Callable[[ScalarType], ScalarType]) -> VectorType:
        return VectorType(on_dim(self.length), self.element.map(on_dim, on_scalar))

    @cached_property
    def is_concrete(self) -> bool:
        return is_size(self.length) and self.element.is_concrete

    def __repr__(self) -> str:
        return f"vec({format_dim(self.length)},{self.element})"


@dataclass(frozen=True, repr=False)
class TupleType(Type):
    """A tuple, or a named tuple when `names` is not None."""

    elements: tuple[Type, ...]
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.names is not None and len(set(self.names)) != len(self.names):
            repeated = next(name for name, times in Counter(self.names).items() if times > 1)
            raise GraphError(f"field names must be distinct, but {repeated!r} is repeated")
        self._measure(self.names or ())

    @property
    def members(self) -> tuple[Type, ...]:
        return self.elements

    @cached_property
    def fields(self) -> dict[str, Type]:
        """The members by name; empty for a plain tuple."""
        return dict(zip(self.names or (), self.elements, strict=False))

    def position(self, name: str) -> int:
        if self.names is None or name not in self.fields:
            raise GraphError(f"{self} has no field {name!r}{suggest(name, self.fields)}")
        return self.names.index(name)

    def map(self, on_dim: Callable[[Dim], Dim], on_scalar: Callable[[ScalarType], ScalarType]) -> TupleType:
        return TupleType(tuple(element.map(on_dim, on_scalar) for element in self.elements), self.names)

    def __repr__(self) -> str:
        if self.names is not None:
            return "{" + ", ".join(f"{quote(name)}: {member}" for name, member in self.fields.items()) + "}"
        return f"({', '.join(map(str, self.elements))}{',' if len(self.elements) == 1 else ''})"


def as_dim(dim: Any) -> Dim:
    """A node, which holds a count, gives the name that stands for that count."""
    if dim is None or isinstance(dim, Formula) or is_symbolic(dim):
        return dim
    if isinstance(dim, str) and dim:
        return Name(dim)
    if hasattr(type(dim), "as_size"):
        return as_dim(dim.as_size())
    if isinstance(dim, int | np.integer) and not isinstance(dim, bool) and dim >= 0:
        return operator.index(dim)
    raise GraphError(f"a dimension must be a size from 0 up, a name or None, got {brief(dim)}")


def as_scalar(scalar: Any) -> ScalarType:
    if isinstance(scalar, ArrayType) and not scalar.shape:
        return scalar.scalar
    if not isinstance(scalar, ScalarType):
        raise GraphError(f"expected a scalar type such as ir.f32 or ir.i64, got {brief(scalar)}")
    return scalar


def scalar_for(dtype: Any) -> ScalarType:
    """Accepts NumPy's dtypes too. Python's `int`, `float` and `complex` have 32-bit parts, as its numbers do here."""
    if isinstance(dtype, ScalarType):
        return dtype
    if isinstance(dtype, type) and dtype in (int, float, complex):
        return {int: i32, float: f32, complex: c64}[dtype]
    with contextlib.suppress(TypeError, ValueError, KeyError):
        if dtype is not None:
            return SCALAR_OF_DTYPE[np.dtype(dtype)]
    return as_scalar(dtype)


def as_type(given: Any) -> Type:
    """Accepts a bare scalar type such as `i32` wherever a type is wanted."""
    if isinstance(given, ScalarType):
        return ArrayType((), given)
    if not isinstance(given, Type):
        raise GraphError(f"expected a type such as ir.array_type([2, 3], ir.f32), got {brief(given)}")
    return given


def as_items(given: Any, what: str) -> list[Any]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise GraphError(f"expected a list of {what}, got {brief(given)}")
    return list(given)


def as_pairs(given: Any, what: str) -> list[tuple[str, Any]]:
    """Named things, given as a mapping or as a list of pairs."""
    pairs = list(given.items()) if isinstance(given, Mapping) else as_items(given, f"(name, {what}) pairs")
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise GraphError(f"expected a (name, {what}) pair, got {brief(pair)}")
    return [(name, item) for name, item in pairs]


def scalar_type(st: ScalarType) -> ArrayType:
    """The type of a single element."""
    return ArrayType((), as_scalar(st))


def array_type(shape: Iterable[Dim], st: ScalarType) -> ArrayType:
    """An array. Each dimension is a size, a name or None (unknown); an empty shape gives a scalar."""
    return ArrayType(tuple(map(as_dim, as_items(shape, "dimensions"))), as_scalar(st))


def vector_type(n: Dim, t: Type | ScalarType) -> VectorType:
    """`n` values of type `t`."""
    return VectorType(as_dim(n), as_type(t))


def tuple_type(elements: Iterable[Type | ScalarType]) -> TupleType:
    """A fixed sequence of values of any types."""
    return TupleType(tuple(map(as_type, as_items(elements, "types"))))


def named_tuple_type(elements: Iterable[tuple[str, Type | ScalarType]] | Mapping[str, Type | ScalarType]) -> TupleType:
    """A tuple whose members have distinct names, from (name, type) pairs or a dict."""
    pairs = as_pairs(elements, "type")
    return TupleType(tuple(as_type(member) for _, member in pairs), tuple(name for name, _ in pairs))
