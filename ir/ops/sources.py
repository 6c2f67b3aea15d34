"""Ops without operands: inputs, parameters, constants and sizes."""

from typing import Any

import ml_dtypes

from ir.core.node import Node
from ir.core.registry.signature import Amount, Length, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import NUMBERS, require_kind
from ir.padding.padder import Padder
from ir.padding.rules import keeps_apart, pads_by, unchanged
from ir.types import ArrayType, ScalarType, Type, format_dim, i32, is_size
from ir.values import TypedValue, Value, filled


@primitive("Input", traits=Trait.COMPLEX | Trait.NARROW)
def input(*, type: Type) -> Type:
    """The next argument of the graph."""
    return type


@primitive("Parameter", traits=Trait.COMPLEX | Trait.NARROW)
def parameter(*, value: TypedValue, trainable: bool = True) -> Type:
    """A named input of the root graph with a stored value. One that is not trainable is a buffer."""
    return value.type


@primitive("Constant", traits=Trait.COMPLEX | Trait.NARROW)
def constant(*, value: TypedValue) -> Type:
    """A fixed value of any type."""
    return value.type


@parameter.rule("any")
@constant.rule("any")
def _stored(walk: Walk, *, value: TypedValue, trainable: bool = False) -> Value:
    return walk.constant(value)


@primitive("Zeros", traits=Trait.COMPLEX)
def zeros(*, type: Type) -> Type:
    """A value of any type with 0 in every element."""
    return type


@primitive("Ones", traits=Trait.COMPLEX)
def ones(*, type: Type) -> Type:
    """A value of any type with 1 in every element."""
    return type


zeros.rule("any")(lambda walk, *, type: filled(walk.xp, type, 0))
ones.rule("any")(lambda walk, *, type: filled(walk.xp, type, 1))


@primitive("Arange")
def arange(*, n: Length, scalar_type: ScalarType = i32) -> Type:
    """The numbers 0 to `n - 1`, all of which an integer type must hold. `n` may be an open size, or a node
    that holds a count.
    """
    result = ArrayType((n,), scalar_type)
    require_kind(result, NUMBERS, max_bits=64)
    if is_size(n) and scalar_type.is_integer and n - 1 > scalar_type.max:
        raise GraphError(f"{n - 1} does not fit {scalar_type}; choose a wider type")
    return result


@arange.rule("any")
def _arange(walk: Walk, *, n: int, scalar_type: ScalarType) -> Value:
    if scalar_type.is_float:  # Counting in floats would round the step as well as the result.
        return walk.xp.arange(n).astype(scalar_type.dtype)
    return walk.xp.arange(n, dtype=scalar_type.dtype)


@primitive("FromSize")
def from_size(*, size: Amount, scalar_type: ScalarType = i32) -> Type:
    """A size as a scalar, which must hold it. In `x.sum() / n` or `x + (n - 1)`, a size becomes this by itself."""
    result = ArrayType((), scalar_type)
    require_kind(result, NUMBERS, max_bits=64)
    largest = float(ml_dtypes.finfo(scalar_type.dtype).max) if scalar_type.is_float else scalar_type.max
    if isinstance(size, int) and not (-largest if scalar_type.is_float else scalar_type.min) <= size <= largest:
        raise GraphError(f"{format_dim(size)} does not fit {scalar_type}; choose a wider type")
    return result


@from_size.rule("any")
def _from_size(walk: Walk, *, size: int, scalar_type: ScalarType) -> Value:
    if isinstance(size, int):
        return walk.xp.asarray(float(size) if scalar_type.is_float else size, scalar_type.dtype)
    return walk.xp.asarray(size).astype(scalar_type.dtype)


pads_by(unchanged, input, parameter, constant, zeros, ones)


@arange.rule("padding")
@keeps_apart
def _padded_arange(p: Padder, *, n: Any, scalar_type: ScalarType) -> Node:
    if scalar_type.is_float or p.sizes.capacity(n) - 1 <= scalar_type.max:
        return p.apply()
    p.sizes.require(scalar_type.max + 1 - n, f"a number does not fit {scalar_type}")
    return p.apply(scalar_type=i32).cast(scalar_type)


@from_size.rule("padding")
def _padded_from_size(p: Padder, *, size: Any, scalar_type: ScalarType) -> Node:
    largest = int(ml_dtypes.finfo(scalar_type.dtype).max) if scalar_type.is_float else scalar_type.max
    p.sizes.require(largest - size, f"the size does not fit {scalar_type}")
    p.sizes.require(
        size - (-largest if scalar_type.is_float else scalar_type.min), f"the size does not fit {scalar_type}"
    )
    return p.sizes.value(size, scalar_type)
