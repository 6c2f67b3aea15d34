"""Converting between the Python values that users hold and the form of `ir.values`.

Nothing is converted that would change an integer, or read a float as one.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from ir import types
from ir.errors import GraphError, InputError, brief, count
from ir.types import ArrayType, Dim, ScalarType, Shape, TupleType, Type, VectorType, format_shape, is_size
from ir.types.dimensions import bind, merge
from ir.values import Array, TypedValue, Value, Wide, arrays_of, filled, leaves_of, map_arrays, to_integers
from ir.values.exact import as_array, convert
from ir.values.tables.frames import is_frame, read_frame


def read_value(given: Any, declared: Type, where: str, xp: Any = np) -> tuple[Value, Type]:
    """A user's value in our form, and its type: `declared` with the value's own sizes.

    Arrays that already have the right dtype are not copied. Pass `jax.numpy` as `xp` if some may be traced.
    """
    value = _read(given, declared, (), where, xp)
    try:
        actual = _actual_type(value, declared, 0)
        bind(declared, actual, {})
    except GraphError as error:
        raise InputError(f"{where}: {error}") from None
    return value, actual


def to_host(value: Value, of: Type) -> Any:
    """A value as users get it: the same, but with a dict for each named tuple."""
    if isinstance(of, VectorType):
        return to_host(value, of.element)
    if isinstance(of, TupleType):
        members = tuple(map(to_host, value, of.elements))
        return members if of.names is None else dict(zip(of.names, members, strict=True))
    return value


def from_host(value: Any, of: Type) -> Value:
    """The inverse of `to_host`, which checks nothing."""
    if isinstance(of, VectorType):
        return from_host(value, of.element)
    if isinstance(of, TupleType):
        return tuple(map(from_host, value if of.names is None else map(value.get, of.names), of.elements))
    return value


def store_value(given: Any, declared: Type | None = None, where: str = "the value") -> TypedValue:
    """A private copy of a user's value, for a constant or a parameter."""
    if isinstance(given, TypedValue):
        if declared in (None, given.type):
            return given
        given = to_host(given.value, given.type)
    value, actual = read_value(given, declared or infer_type(given, where), where)
    if any(map(is_traced, arrays_of(value))):
        raise InputError(f"{where}: a value traced by JAX cannot be stored in a graph; make it an input")
    return TypedValue(actual, map_arrays(lambda array: np.array(array, order="C"), value))


def infer_type(given: Any, where: str = "the value") -> Type:
    """Arrays keep their dtype. Python's floats are `f32`, and its integers `i32` if they fit."""
    if isinstance(given, Mapping):
        return types.named_tuple_type({name: infer_type(member, where) for name, member in given.items()})
    if isinstance(given, tuple):
        return types.tuple_type([infer_type(member, where) for member in given])
    if isinstance(given, Wide):
        return ArrayType(given.shape, types.i128 if given.signed else types.u128)
    array = given if is_traced(given) else as_array(given, where)
    first = given[0] if isinstance(given, list) and given else given
    if hasattr(first, "dtype") and array.dtype in types.SCALAR_OF_DTYPE:
        return ArrayType(array.shape, types.SCALAR_OF_DTYPE[array.dtype])
    if array.dtype.kind not in "iuO":
        return ArrayType(array.shape, {"b": types.bit, "c": types.c64}.get(array.dtype.kind, types.f32))
    low, high = (int(array.min()), int(array.max())) if array.size else (0, 0)
    fitting = (s for s in (types.i32, types.i64, types.u64, types.i128) if s.min <= low and high <= s.max)
    return ArrayType(array.shape, next(fitting, types.u128))


def is_traced(given: Any) -> bool:
    """Whether this is a JAX tracer, found out without importing JAX."""
    return any(base.__name__ == "Tracer" for base in type(given).__mro__)


def _read(given: Any, declared: Type, outer: Shape, where: str, xp: Any) -> Value:
    """`outer` holds the lengths of the enclosing vectors, whose elements come stacked."""
    if isinstance(declared, ArrayType):
        return _read_leaf(given, declared.with_shape(outer + declared.shape), where, xp)
    if isinstance(declared, VectorType):
        if isinstance(given, list) and not outer:
            return _read_elements(given, declared, where, xp)
        return _read(given, declared.element, (*outer, declared.length), where, xp)
    assert isinstance(declared, TupleType)
    if not isinstance(given, dict | tuple) and is_frame(given):
        given = read_frame(given, declared, where)
    if dataclasses.is_dataclass(given) and declared.names is not None:
        given = {name: getattr(given, name) for name in declared.names if hasattr(given, name)}
    keys = _member_keys(() if given is None and not declared.elements else given, declared, where)
    pairs = zip(keys, declared.elements, strict=True)
    return tuple(_read(given[key], member, outer, f"{where}[{key!r}]", xp) for key, member in pairs)


def _member_keys(given: Any, declared: TupleType, where: str) -> list[Any]:
    if declared.names is None:
        if not isinstance(given, tuple | list) or len(given) != len(declared.elements):
            wanted = count(len(declared.elements), "member")
            raise InputError(f"{where}: expected a tuple of {wanted}, {declared}, got {brief(given)}")
        return list(range(len(given)))
    if not isinstance(given, Mapping):
        raise InputError(f"{where}: expected a dict, {declared}, got {brief(given)}")
    if set(given) != set(declared.names):
        raise InputError(f"{where}: expected the fields {list(declared.names)}, got {list(given)}")
    return list(declared.names)


def _read_elements(given: list[Any], declared: VectorType, where: str, xp: Any) -> Value:
    if is_size(declared.length) and len(given) != declared.length:
        raise InputError(f"{where}: expected {declared}, got a list of {count(len(given), 'element')}")
    if not given:
        empty = filled(np, VectorType(0, declared.element.map(lambda d: d if is_size(d) else 0, lambda s: s)))
        return empty if any(True for _ in declared.leaves()) else _Leafless(empty, 0)
    if isinstance(declared.element, ArrayType) and isinstance(given[0], int | float | list):
        return _read_leaf(given, next(declared.leaves()), where, xp)
    elements = [_read(element, declared.element, (), f"{where}[{i}]", xp) for i, element in enumerate(given)]
    if not any(True for _ in declared.leaves()):
        return _Leafless(elements[0], len(given)) if not is_size(declared.length) else elements[0]
    return _stack(elements, where, xp)


class _Leafless(tuple[Any, ...]):
    """A vector without arrays, which remembers how long the user's list was."""

    length: int

    def __new__(cls, members: tuple[Any, ...], length: int) -> "_Leafless":
        vector = super().__new__(cls, members)
        vector.length = length
        return vector


def _stack(elements: list[Value], where: str, xp: Any) -> Value:
    def stack(*arrays: Array) -> Array:
        if other := next(([a.shape] for a in arrays if a.shape != arrays[0].shape), None):
            shapes = f"{format_shape(arrays[0].shape)} and {format_shape(other[0])}"
            raise InputError(f"{where}: the elements must have one shape, got {shapes}")
        return (xp if any(map(is_traced, arrays)) else np).stack(arrays)

    return map_arrays(stack, *elements)


def _actual_type(value: Value, declared: Type, depth: int) -> Type:
    if isinstance(declared, ArrayType):
        return declared.with_shape(value.shape[depth:])
    if isinstance(declared, TupleType):
        members = zip(value, declared.elements, strict=True)
        return TupleType(tuple(_actual_type(*member, depth) for member in members), declared.names)
    assert isinstance(declared, VectorType)
    lengths: list[Dim] = [leaf.shape[depth] for leaf in leaves_of(value)]
    lengths = lengths or [getattr(value, "length", declared.length) if depth == 0 else declared.length]
    length = merge(lengths, "the lengths of a vector's arrays")
    return VectorType(length, _actual_type(value, declared.element, depth + 1))


def _read_leaf(given: Any, declared: ArrayType, where: str, xp: Any) -> Value:
    scalar = declared.scalar
    if xp is not np and _holds_traced(given):
        given = _stack(given, where, xp) if all(map(is_traced, given)) else xp.asarray(given)
    if isinstance(given, Wide):
        leaf = _read_wide(given, scalar, where)
    elif not scalar.is_wide and _is_plain_array(given) and given.dtype == scalar.dtype:
        leaf = given
    elif is_traced(given):
        leaf = _convert_traced(given, scalar, where)
    else:
        array = as_array(given, where)
        if array.size == 0 and array.ndim < declared.rank and isinstance(given, list):
            array = array.reshape(*array.shape, *(d if is_size(d) else 0 for d in declared.shape[array.ndim :]))
        leaf = convert(array, scalar, where)
    if len(leaf.shape) != declared.rank:
        raise InputError(f"{where}: expected {declared}, got the shape {format_shape(leaf.shape)}")
    return leaf


def _is_plain_array(given: Any) -> bool:
    """NumPy's or JAX's. Subclasses such as masked arrays and matrices have rules of their own."""
    return type(given) is np.ndarray or (hasattr(given, "aval") and not isinstance(given, int | float))


def _holds_traced(given: Any) -> bool:
    return isinstance(given, list | tuple) and any(is_traced(item) or _holds_traced(item) for item in given)


def _read_wide(given: Wide, scalar: ScalarType, where: str) -> Value:
    halves = (given.low, given.high)
    if any(getattr(half, "dtype", None) != np.uint64 or half.shape != given.low.shape for half in halves):
        raise InputError(f"{where}: the halves of a 128-bit value must be uint64 arrays of one shape")
    if scalar.is_wide and scalar.is_signed == given.signed:
        return given
    if any(map(is_traced, halves)):
        raise InputError(f"{where}: expected {scalar}, got a traced {'i' if given.signed else 'u'}128")
    return convert(to_integers(given), scalar, where)


def _convert_traced(given: Array, scalar: ScalarType, where: str) -> Array:
    """A tracer's elements cannot be looked at, so its dtype alone must show that none changes."""
    source = types.SCALAR_OF_DTYPE.get(given.dtype)
    if source is not None and not scalar.is_wide:
        if source.is_narrow or scalar.is_narrow:
            safe = False
        elif source.is_complex or scalar.is_complex:
            safe = scalar.is_complex and source.is_inexact
        elif source.is_float or scalar.is_float:
            safe = scalar.is_float and (source.is_float or source.bits < scalar.bits)
        else:
            safe = scalar.min <= source.min and source.max <= scalar.max
        if safe and not (scalar is types.bf16 and source.is_integer and source.bits > 8):
            return given.astype(scalar.dtype)
    raise InputError(f"{where}: expected {scalar}, got a traced {given.dtype} array; convert it with astype")
