"""Dimensions inside a shape function, and arithmetic on them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ir.errors import GraphError, brief
from ir.types import Dim, as_dim, dimensions, format_dim, formulas, is_symbolic
from ir.types.formulas import Expression

_LARGEST = 2**63 - 1


class Unknown:
    """A dimension whose size is not known yet. It equals only itself, or another with the same name or formula."""

    def __init__(self, name: Dim = None) -> None:
        self.name = as_dim(name)

    def __eq__(self, other: object) -> bool:
        return self is other or (self.name is not None and isinstance(other, Unknown) and self.name == other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return format_dim(self.name)

    def __add__(self, other: Any) -> Size:
        return add(self, other)

    def __sub__(self, other: Any) -> Size:
        return subtract(self, other)

    def __rsub__(self, other: Any) -> Size:
        return subtract(other, self)

    def __mul__(self, other: Any) -> Size:
        return multiply(self, other)

    def __floordiv__(self, other: Any) -> Size:
        return divide(self, other)

    def __rfloordiv__(self, other: Any) -> Size:
        return divide(other, self)

    __radd__, __rmul__ = __add__, __mul__


Size = int | Unknown


def as_size(given: Any) -> Size:
    """Reads a size, a name, or None or -1 for a new unknown dimension."""
    if isinstance(given, Unknown):
        return given
    if given is None or (isinstance(given, str) and given) or isinstance(given, Expression) or is_symbolic(given):
        return Unknown(given)
    if isinstance(given, int | np.integer) and not isinstance(given, bool) and -1 <= given <= _LARGEST:
        return Unknown() if given == -1 else operator.index(given)
    raise GraphError(f"a dimension must be a size from 0 to 2^63 - 1, a name, or -1 for unknown, got {brief(given)}")


def to_dim(size: Size) -> Dim:
    """The dimension as types hold it."""
    return size.name if isinstance(size, Unknown) else size


def merge(first: Any, second: Any) -> Size:
    """The more precise of two dimensions that must be equal. As in built-in ops, two names are two dimensions."""
    first, second = as_size(first), as_size(second)
    if not dimensions.agree(to_dim(first), to_dim(second)):
        raise GraphError(f"dimensions must be equal, got {first} and {second}")
    return first if dimensions.merge([to_dim(first), to_dim(second)], "dimensions") == to_dim(first) else second


def broadcast(first: Size, second: Size) -> Size:
    if first == 1 or second == 1 or first == second:
        return second if first == 1 else first
    if not dimensions.agree(to_dim(first), to_dim(second)):
        raise GraphError(f"the dimensions {first} and {second} differ, and neither is 1")
    return as_size(dimensions.broadcast((to_dim(first),), (to_dim(second),))[0])


def _compute(function: Callable[[Any, Any], Any], sign: str, first: Size, second: Size) -> Size:
    if to_dim(first) is None or to_dim(second) is None:
        return Unknown()
    result = function(to_dim(first), to_dim(second))
    if isinstance(result, int) and not 0 <= result <= _LARGEST:
        raise GraphError(f"the dimension {first} {sign} {second} {'is negative' if result < 0 else 'overflows'}")
    return as_size(result)


def add(first: Any, second: Any) -> Size:
    first, second = as_size(first), as_size(second)
    return first if second == 0 else second if first == 0 else _compute(operator.add, "+", first, second)


def subtract(first: Any, second: Any) -> Size:
    first, second = as_size(first), as_size(second)
    return first if second == 0 else _compute(operator.sub, "-", first, second)


def multiply(first: Any, second: Any) -> Size:
    first, second = as_size(first), as_size(second)
    if first == 0 or second == 0:
        return 0
    return first if second == 1 else second if first == 1 else _compute(operator.mul, "*", first, second)


def divide(first: Any, second: Any, evenly: bool = False) -> Size:
    """Rounds down, unless `evenly` makes a remainder an error."""
    first, second = as_size(first), as_size(second)
    if isinstance(first, int) and isinstance(second, int):
        if second == 0:
            raise GraphError(f"cannot divide the dimension {first} by 0")
        if evenly and first % second:
            raise GraphError(f"the dimension {first} must be a multiple of {second}")
    return first if second == 1 else _compute(operator.floordiv, "//", first, second)


def minimum(first: Any, second: Any) -> Size:
    first, second = as_size(first), as_size(second)
    return 0 if first == 0 or second == 0 else _compute(formulas.minimum, "min", first, second)


def maximum(first: Any, second: Any) -> Size:
    return _compute(formulas.maximum, "max", as_size(first), as_size(second))
