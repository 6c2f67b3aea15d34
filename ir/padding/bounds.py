"""The values that a formula takes while each of its names runs from 0 to a capacity."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ir.types.formulas import Atom, Formula, atoms_of, names_of

_MAX_TRIED = 2**18


def computed(size: Any, value_of: Callable[[Any], Any]) -> Any:
    """Gives a formula's value from those of its names and atoms, which may be arrays or nodes."""
    terms = []
    for monomial, coefficient in size.terms.items():
        factors = [*map(value_of, monomial), *([] if monomial and coefficient == 1 else [coefficient])]
        terms.append(functools.reduce(operator.mul, factors))
    return functools.reduce(operator.add, terms)


def interval(size: Any, capacities: Mapping[Any, int]) -> tuple[int, int]:
    """Gives numbers that the size is never below and never above."""
    if not isinstance(size, Formula):
        return size, size
    low = high = 0
    for monomial, coefficient in size.terms.items():
        ends = [coefficient]
        for factor in monomial:
            ends = [a * b for a in (min(ends), max(ends)) for b in _factor_interval(factor, capacities)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _factor_interval(factor: Any, capacities: Mapping[Any, int]) -> tuple[int, int]:
    if not isinstance(factor, Atom):
        return 0, capacities[factor]
    lows, highs = zip(*(interval(each, capacities) for each in factor.arguments), strict=True)
    if factor.kind != "//":
        return (max if factor.kind == "max" else min)(lows), (min if factor.kind == "min" else max)(highs)
    if isinstance(divisor := factor.arguments[1], int):
        return lows[0] // divisor, highs[0] // divisor
    return min(lows[0], 0), max(highs[0], 0)


def largest(size: Formula, capacities: Mapping[Any, int]) -> int:
    """`interval` counts a name that is added and taken away twice, and that would grow with each layer of a network."""
    low, high = interval(size, capacities)
    names = list(dict.fromkeys(names_of(size)))
    if _only_grows(size) or math.prod(capacities[name] + 1 for name in names) > _MAX_TRIED or high - low >= 2**62:
        return high
    grids = dict(zip(names, np.ix_(*(np.arange(capacities[name] + 1) for name in names)), strict=True))

    @functools.cache
    def value_of(factor: Any) -> Any:
        if not isinstance(factor, Atom):
            return grids[factor]
        first, *others = (computed(each, value_of) if isinstance(each, Formula) else each for each in factor.arguments)
        if factor.kind == "//":
            return first // np.maximum(others[0], 1)
        return functools.reduce(np.minimum if factor.kind == "min" else np.maximum, others, first)

    return int(np.max(computed(size, value_of)))


def _only_grows(size: Formula) -> bool:
    atoms = [each for each in atoms_of(size) if isinstance(each, Atom)]
    if any(atom.kind == "//" and isinstance(atom.arguments[1], Formula) for atom in atoms):
        return False
    parts = [size, *(each for atom in atoms for each in atom.arguments if isinstance(each, Formula))]
    return all(coefficient > 0 for part in parts for monomial, coefficient in part.terms.items() if monomial)
