"""Scalar types as the standard's dtypes, and its rules of promotion."""

import functools
from dataclasses import dataclass
from typing import Any

import ml_dtypes

from ir import types
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.tracing import graph_of
from ir.errors import GraphError, brief
from ir.types import COMPLEX_OF, SCALAR_TYPES, ScalarType, bit, c64, f32, i32, scalar_for
from ir.types.formulas import Formula, Real

Operand = Any
"""A node, an array, a number or a size."""
Device = Graph | None
"""The graph to build in, as `x.device` gives it. Inside `ir.trace` it may be left out."""

_KINDS = {
    "bool": ["bit"],
    "signed integer": ["signed"],
    "unsigned integer": ["unsigned"],
    "integral": ["signed", "unsigned"],
    "real floating": ["float"],
    "complex floating": ["complex"],
    "numeric": ["signed", "unsigned", "float", "complex"],
}
_STANDARD = [
    scalar
    for scalar in SCALAR_TYPES.values()
    if not scalar.is_wide and scalar not in (types.f16, types.bf16, *types.NARROW_TYPES)
]


def graph_for(device: Device, *operands: Operand) -> Graph:
    if device is not None and not isinstance(device, Graph):
        raise GraphError(f"device: expected a node's .device, got {brief(device)}; lower.compile chooses the hardware")
    return graph_of(operands, "constant") if device is None else device


def _default_of(number: Any) -> ScalarType | None:
    """Gives the type of a Python number or a size that stands alone, and None for anything else."""
    if isinstance(number, Formula | Real):
        return f32 if isinstance(number, Real) else i32
    return {bool: bit, int: i32, float: f32, complex: c64}.get(type(number))


def _dtype_of(given: Any) -> ScalarType:
    if isinstance(given, Node):
        return given.scalar
    return scalar_for(given if isinstance(given, ScalarType | type) else getattr(given, "dtype", given))


def _promoted_pair(a: ScalarType, b: ScalarType) -> ScalarType | None:
    if a is b:
        return a
    if a.is_inexact and b.is_inexact:
        real = a.real if a.real is b.real else SCALAR_TYPES[f"f{max(a.real.bits, b.real.bits, 32)}"]
        return COMPLEX_OF[real] if a.is_complex or b.is_complex else real
    if not (a.is_integer and b.is_integer):
        return None
    if a.kind == b.kind:
        return a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    bits = max(signed.bits, 2 * unsigned.bits)
    return SCALAR_TYPES[f"i{bits}"] if bits <= max(signed.bits, 64) else None


def _common(a: ScalarType, b: ScalarType) -> ScalarType:
    if (found := _promoted_pair(a, b)) is None:
        raise GraphError(f"the array API has no common type for {a} and {b}; convert one with astype")
    return found


def result_type(*arrays_and_dtypes: Any) -> ScalarType:
    """Python's numbers take on the type of the arrays, if that is of their kind or a higher one."""
    numbers = [default for each in arrays_and_dtypes if (default := _default_of(each)) is not None]
    fixed = [_dtype_of(each) for each in arrays_and_dtypes if _default_of(each) is None]
    if not fixed and not numbers:
        raise GraphError("result_type: expected at least one array or dtype")
    if not fixed:
        return max(numbers, key=[bit, i32, f32, c64].index)
    result = functools.reduce(_common, fixed)
    for number in numbers:
        if number is c64 or (not result.is_inexact and number is f32) or (result is bit and number is not bit):
            result = _common(result, number)
    return result


def promoted(*operands: Operand, device: Device = None) -> list[Node]:
    """Gives the operands as nodes of their common type."""
    graph = graph_for(device, *operands)
    given = [each if _default_of(each) is not None else graph.as_node(each) for each in operands]
    scalar = result_type(*given)
    return [graph.as_node(each, scalar).astype(scalar) for each in given]


def node_of(x: Operand) -> Node:
    return promoted(x)[0]


def astype(x: Operand, dtype: Any, /, *, copy: bool = True, device: Device = None) -> Node:
    return node_of(x).astype(dtype)


def can_cast(from_: Any, to: Any, /) -> bool:
    return _promoted_pair(_dtype_of(from_), scalar_for(to)) is scalar_for(to)


def isdtype(dtype: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise GraphError(f"kind: expected one of {', '.join(map(repr, _KINDS))}, got {kind!r}")
    return scalar_for(dtype).kind in _KINDS[kind] if isinstance(kind, str) else scalar_for(dtype) is scalar_for(kind)


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: ScalarType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: ScalarType


def finfo(type: Any, /) -> FloatInfo:
    if not (scalar := _dtype_of(type).real).is_float:
        raise GraphError(f"finfo: expected a float or complex type, got {scalar}")
    info = ml_dtypes.finfo(scalar.dtype)
    return FloatInfo(scalar.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), scalar)


def iinfo(type: Any, /) -> IntegerInfo:
    if not (scalar := _dtype_of(type)).is_integer:
        raise GraphError(f"iinfo: expected an integer type, got {scalar}")
    return IntegerInfo(scalar.bits, scalar.max, scalar.min, scalar)


class NamespaceInfo:
    """What `__array_namespace_info__()` gives."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return None

    def devices(self) -> tuple[Device, ...]:
        return (None,)

    def default_dtypes(self, *, device: Device = None) -> dict[str, ScalarType]:
        return {"real floating": f32, "complex floating": c64, "integral": i32, "indexing": i32}

    def dtypes(self, *, device: Device = None, kind: Any = None) -> dict[str, ScalarType]:
        return {scalar.dtype.name: scalar for scalar in _STANDARD if kind is None or isdtype(scalar, kind)}
