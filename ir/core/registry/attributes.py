"""Checking attribute values against the Python annotations that declare them."""

import operator
import typing
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any

import numpy as np

from ir.errors import GraphError, brief
from ir.types import ScalarType, Type, as_dim, as_items, as_scalar, as_type, is_symbolic
from ir.types.formulas import Formula

Coercion = Callable[[Any], Any]
"""Gives an attribute value in its stored, immutable form, or raises `GraphError`."""


def as_integer(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise GraphError(f"expected an integer, got {brief(value)}")
    return operator.index(value)


def as_amount(value: Any) -> Any:
    """A string is a name."""
    if isinstance(value, str | Formula) or is_symbolic(value) or hasattr(type(value), "as_size"):
        return as_dim(value)
    return as_integer(value)


def _as_float(value: Any) -> float:
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if not is_number or (isinstance(value, int) and value.bit_length() > 1023):
        raise GraphError(f"expected a number, got {brief(value)}")
    return float(value)


def _as_bool(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise GraphError(f"expected True or False, got {brief(value)}")
    return bool(value)


_SIMPLE: dict[Any, Coercion] = {int: as_integer, float: _as_float, bool: _as_bool, Type: as_type, ScalarType: as_scalar}


def coercion_for(annotation: Any) -> Coercion:
    """Understands classes, `X | None`, `tuple[X, ...]`, `Literal[...]` and `Annotated[X, coercion]`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return typing.cast(Coercion, arguments[1])
    if origin in (UnionType, typing.Union):
        (present,) = (coercion_for(argument) for argument in arguments if argument is not NoneType)
        return lambda value: None if value is None else present(value)
    if origin is tuple:
        return _sequence_of(arguments[0])
    if origin is typing.Literal:
        return _one_of(arguments)
    return _SIMPLE.get(annotation) or _instance_of(annotation)


def _sequence_of(annotation: Any) -> Coercion:
    item = coercion_for(annotation)
    are_integers = item in (as_integer, as_amount)

    def coerce(value: Any) -> tuple[Any, ...]:
        if are_integers and isinstance(value, int | np.integer | Formula):
            return (item(value),)
        return tuple(map(item, as_items(value, "integers" if are_integers else "values")))

    return coerce


def _one_of(choices: tuple[str, ...]) -> Coercion:
    def coerce(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise GraphError(f"expected one of {', '.join(map(repr, choices))}, got {brief(value)}")
        return choices[choices.index(value)]

    return coerce


def _instance_of(kind: type) -> Coercion:
    def coerce(value: Any) -> Any:
        if issubclass(kind, Type):
            value = as_type(value)
        if not isinstance(value, kind):
            raise GraphError(f"expected a value of class {kind.__name__}, got {brief(value)}")
        return value

    return coerce
