"""Open sizes as numbers: polynomials over names, in which quotients and extremes count as names.

The form is canonical for `+`, `-` and `*`. So two sizes that compare equal are equal, but two that differ in form may
still have one value. Every name stands for an integer from 0 up.
"""

from __future__ import annotations

import functools
import json
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ir.errors import GraphError

MAX_CHARACTERS = 4000
"""The length of a formula. Each product of sums multiplies it."""

EXTREMES: dict[str, Callable[[Any, Any], Any]] = {"min": min, "max": max}
"""For sizes that are not formulas. `lower` puts JAX's functions here, which also take the symbols of an export."""

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_CASES_DEEP = 3


def quote(name: str) -> str:
    """A name as the text form writes it: bare if it is a plain word, else as a JSON string."""
    return str(name) if _PLAIN_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=not name.isprintable())


def _is_whole(given: Any) -> bool:
    return isinstance(given, Formula | int | np.integer)


def _operator(exact: Callable[[Any, Any], Any] | None, real: Any, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        pair = (other, self) if reflected else (self, other)
        if exact is not None and _is_whole(self) and _is_whole(other):
            return exact(*pair)
        if _is_whole(other) or isinstance(other, Real | float | np.floating):
            return Real(real, *pair)
        if isinstance(self, str) and isinstance(other, str) and real is operator.add:
            return "".join(pair)  # A name is also a string.
        return NotImplemented

    return method


def _both_ways(exact: Callable[[Any, Any], Any] | None, real: Any) -> tuple[Any, Any]:
    return _operator(exact, real), _operator(exact, real, reflected=True)


class _Arithmetic:
    __array_ufunc__ = None  # So that a NumPy integer leaves the operation to us.

    __add__, __radd__ = _both_ways(lambda a, b: _sum(a, b, 1), operator.add)
    __sub__, __rsub__ = _both_ways(lambda a, b: _sum(a, b, -1), operator.sub)
    __mul__, __rmul__ = _both_ways(lambda a, b: _product(a, b), operator.mul)
    __floordiv__, __rfloordiv__ = _both_ways(lambda a, b: _quotient(a, b), operator.floordiv)
    __mod__, __rmod__ = _both_ways(lambda a, b: a - a // b * b, operator.mod)
    __truediv__, __rtruediv__ = _both_ways(None, operator.truediv)
    __pow__, __rpow__ = _both_ways(lambda a, b: _power(a, b), operator.pow)

    def __neg__(self) -> Any:
        return 0 - self


@dataclass(frozen=True)
class Real(_Arithmetic):
    """Arithmetic on sizes that leaves the integers, such as `n ** -0.5`. It is an operand, and never a dimension."""

    function: Callable[[Any, Any], Any]
    left: Any
    right: Any


class Formula(_Arithmetic):
    """A size that is not known yet."""

    terms: Terms

    def _compare(self, other: Any, sign: str) -> bool:
        if not _is_whole(other):
            return NotImplemented
        excess = (self - other if ">" in sign else other - self) - ("=" not in sign)
        if least(excess) >= 0 or most(excess) < 0:
            return least(excess) >= 0
        raise GraphError(
            f"whether {text_of(self)} {sign} {text_of(other)} depends on the sizes; use ir.min_dim or ir.max_dim,"
            " or compare ops.from_size of them in the graph"
        )

    def __lt__(self, other: Any) -> bool:
        return self._compare(other, "<")

    def __le__(self, other: Any) -> bool:
        return self._compare(other, "<=")

    def __gt__(self, other: Any) -> bool:
        return self._compare(other, ">")

    def __ge__(self, other: Any) -> bool:
        return self._compare(other, ">=")

    def __index__(self) -> NoReturn:
        raise _NotAnInteger(
            f"the size {text_of(self)} is not known while the graph is built, so Python cannot count it"
        )


class _NotAnInteger(GraphError, TypeError):
    """Python and NumPy try other meanings after a `TypeError`."""


class Name(Formula, str):
    """A named size. It equals its name as a string, and has a string's methods."""

    @functools.cached_property
    def terms(self) -> Terms:  # type: ignore[override]
        return {(self,): 1}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self),)

    def _compare(self, other: Any, sign: str) -> bool:
        if not isinstance(other, str):
            return super()._compare(other, sign)
        if isinstance(other, Name):
            warnings.warn(
                "two named sizes compare as text; for their values use ir.min_dim or ir.max_dim", stacklevel=3
            )
        return sign[0] == ("<" if str(self) < str(other) else ">") if self != other else "=" in sign


class LooseName(Name):
    """A name that may be the same size as another one, since no user chose to tell the two apart.

    It comes from arithmetic, from data or from a file. It equals the `Name` that is spelled like it.
    """


@dataclass(frozen=True)
class Atom:
    """A factor that is not a name."""

    text: str
    kind: str = field(compare=False)
    """"//", "min", "max", or "broadcast" for whichever of its arguments is not 1."""
    arguments: tuple[Any, ...] = field(compare=False)


Monomial = tuple[Name | Atom, ...]
Terms = dict[Monomial, int]


class Expression(Formula):
    """A formula that is more than a name."""

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _order(term[0])))
        self.text = "".join(_term_text(*term) for term in self.terms.items()).removeprefix("+")
        if len(self.text) > MAX_CHARACTERS:
            raise GraphError(f"the formula of a size may have at most {MAX_CHARACTERS:,} characters; name the size")

    def __eq__(self, other: object) -> bool:
        return self.text == other.text if isinstance(other, Expression) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.text,))

    def __repr__(self) -> str:
        return self.text


# Spelling


def text_of(size: Any) -> str:
    return quote(size) if isinstance(size, str) else str(size)


def _factor_text(factor: Name | Atom) -> str:
    return factor.text if isinstance(factor, Atom) else quote(factor)


def _order(monomial: Monomial) -> tuple[int, list[str]]:
    """Leading terms come first. Multiplying keeps this order, as long division needs."""
    return -len(monomial), list(map(_factor_text, monomial))


def _term_text(monomial: Monomial, coefficient: int) -> str:
    if coefficient.bit_length() > MAX_CHARACTERS:
        raise GraphError(f"the formula of a size may not hold a number over 2^{MAX_CHARACTERS}")
    is_alone = coefficient == 1 and len(monomial) == 1
    factors = [_factor_text(f) if is_alone or not _is_a(f, "//") else f"({_factor_text(f)})" for f in monomial]
    if abs(coefficient) != 1 or not factors:
        factors.insert(0, str(abs(coefficient)))
    return ("-" if coefficient < 0 else "+") + "*".join(factors)


def _is_a(factor: Any, kind: str) -> bool:
    return isinstance(factor, Atom) and factor.kind == kind


def _atom(kind: str, arguments: Iterable[Any]) -> Any:
    if kind == "//":
        arguments = tuple(arguments)
        text = "//".join(f"({each})" if isinstance(each, Expression) else text_of(each) for each in arguments)
    else:
        arguments = tuple(sorted(arguments, key=lambda each: (isinstance(each, int), text_of(each))))
        text = f"{kind}({','.join(map(text_of, arguments))})"
    return Expression({(Atom(text, kind, arguments),): 1})


# Arithmetic


def _terms(size: Any) -> Terms:
    return size.terms if isinstance(size, Formula) else {(): int(size)} if size else {}


def _from_terms(terms: Terms) -> Any:
    match [(monomial, coefficient) for monomial, coefficient in terms.items() if coefficient]:
        case []:
            return 0
        case [((), constant)]:
            return constant
        case [((str(name),), 1)]:
            return LooseName(name)
        case several:
            return Expression(dict(several))


def _sum(first: Any, second: Any, sign: int) -> Any:
    terms = dict(_terms(first))
    for monomial, coefficient in _terms(second).items():
        terms[monomial] = terms.get(monomial, 0) + sign * coefficient
    return _from_terms(terms)


def _product(first: Any, second: Any) -> Any:
    terms: Terms = {}
    for left, a in _terms(first).items():
        for right, b in _terms(second).items():
            monomial = tuple(sorted(left + right, key=_factor_text))
            terms[monomial] = terms.get(monomial, 0) + a * b
    return _from_terms(terms)


def _power(base: Any, exponent: Any) -> Any:
    is_polynomial = not isinstance(exponent, Formula) and 0 <= exponent < 64
    return math.prod([base] * exponent) if is_polynomial else Real(operator.pow, base, exponent)


def _quotient(dividend: Any, divisor: Any) -> Any:
    if isinstance(divisor, Formula):
        exact = exact_quotient(dividend, divisor)
        return _atom("//", [_from_terms(_terms(dividend)), divisor]) if exact is None else exact
    if (divisor := int(divisor)) <= 0:
        if divisor == 0:
            raise GraphError(f"cannot divide the size {text_of(dividend)} by 0")
        return -dividend // -divisor
    terms = _terms(dividend)
    rest = {monomial: each % divisor if not monomial else each for monomial, each in terms.items() if each % divisor}
    whole = _from_terms({monomial: (each - rest.get(monomial, 0)) // divisor for monomial, each in terms.items()})
    if not any(rest):
        return whole
    common = math.gcd(divisor, *(each for monomial, each in rest.items() if monomial))
    remainder, divisor = _from_terms({monomial: each // common for monomial, each in rest.items()}), divisor // common
    for coefficient, atom, others in _linear_atoms(remainder):
        if coefficient == 1 and atom.kind == "//" and isinstance(inner := atom.arguments[1], int):
            return whole + (atom.arguments[0] + others * inner) // (inner * divisor)
    return whole + _atom("//", [remainder, divisor])


def exact_quotient(dividend: Any, divisor: Any) -> Any:
    """Gives the polynomial that is the quotient, or None if there is none. The divisor is not 0."""
    quotient, (leading, scale) = 0, next(iter(_terms(divisor).items()))
    while dividend != 0:
        monomial, coefficient = next(iter(_terms(dividend).items()))
        left = list(monomial)
        for factor in leading:
            if factor not in left:
                return None
            left.remove(factor)
        if coefficient % scale:
            return None
        step = _from_terms({tuple(left): coefficient // scale})
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def _linear_atoms(size: Any) -> Iterator[tuple[int, Atom, Any]]:
    """Gives each way to write the size as `coefficient * atom + others`."""
    for monomial, coefficient in _terms(size).items():
        if len(monomial) == 1 and isinstance(monomial[0], Atom):
            yield coefficient, monomial[0], _from_terms({**size.terms, monomial: 0})


def _extreme(kind: str, sizes: Iterable[Any]) -> Any:
    pending = list(sizes)
    if not any(isinstance(each, Formula) for each in pending):
        return pending[0] if len(pending) == 1 else functools.reduce(EXTREMES[kind], pending)
    sign = 1 if kind == "max" else -1
    kept: list[Any] = []
    while pending:
        size = _from_terms(_terms(pending.pop()))
        if any(least(sign * (other - size)) >= 0 for other in kept):
            continue
        kept = [other for other in kept if least(sign * (size - other)) < 0]
        nested = [each for each in _linear_atoms(size) if each[1].kind in EXTREMES]
        if len(nested) == 1 and (kept or pending) and (nested[0][0] > 0) == (nested[0][1].kind == kind):
            coefficient, atom, others = nested[0]
            pending += [coefficient * each + others for each in atom.arguments]
        else:
            kept.append(size)
    return _turned(kept[0]) if len(kept) == 1 else _atom(kind, kept)


def _turned(size: Any) -> Any:
    """Writes `n - max(n-3, 0)` as `min(n, 3)`."""
    nested = [each for each in _linear_atoms(size) if each[1].kind in EXTREMES]
    if len(nested) != 1 or nested[0][0] > 0:
        return size
    coefficient, atom, others = nested[0]
    return _atom("min" if atom.kind == "max" else "max", [coefficient * each + others for each in atom.arguments])


def minimum(*sizes: Any) -> Any:
    return _extreme("min", sizes)


def maximum(*sizes: Any) -> Any:
    return _extreme("max", sizes)


def stretched(*sizes: Any) -> Any:
    """Gives the size that these broadcast to, if they do."""
    parts = [part for size in sizes for part in _arguments(size, "broadcast") if part != 1]
    parts = list(dict.fromkeys(parts))
    for part in parts:
        if not isinstance(part, Formula) or least(part) > 1 or all(_is_one_with(each, part) for each in parts):
            return part
    return _atom("broadcast", parts) if parts else 1


def _arguments(size: Any, kind: str) -> tuple[Any, ...]:
    for coefficient, atom, others in _linear_atoms(size) if isinstance(size, Expression) else ():
        if (coefficient, atom.kind, others) == (1, kind, 0):
            return atom.arguments
    return (size,)


def _is_one_with(size: Any, other: Formula) -> bool:
    """Whether `size` is 1 whenever `other` is."""
    if isinstance(other, Name) and isinstance(size, Formula):
        return bool(evaluate(size, {other: 1}) == 1)
    return all(each == other or (isinstance(each, int) and each >= 1) for each in _arguments(size, "min"))


# Bounds


def least(size: Any, depth: int = _CASES_DEEP) -> float:
    """Gives a number that the size is never below."""
    if not isinstance(size, Formula):
        return int(size)
    bound: float = 0
    for monomial, coefficient in size.terms.items():
        ranges = list(map(_range, monomial))
        if len(ranges) > 1 and min(low for low, _ in ranges) < 0:
            return -math.inf
        ends = [low if coefficient > 0 else high for low, high in ranges]
        if 0 not in ends:
            is_bounded = bound != -math.inf and all(abs(end) != math.inf for end in ends)
            bound = bound + coefficient * math.prod(ends) if is_bounded else -math.inf
    if depth and bound < 0 and len(size.terms) > 1:
        for each in _linear_atoms(size):
            if (bound := max(bound, _least_by_cases(*each, depth - 1))) >= 0:
                break
    return bound


def most(size: Any) -> float:
    return -least(-size)


def _least_by_cases(coefficient: int, atom: Atom, others: Any, depth: int) -> float:
    if atom.kind != "//":
        cases = [least(coefficient * each + others, depth) for each in atom.arguments]
        return max(cases) if atom.kind == ("max" if coefficient > 0 else "min") else min(cases)
    dividend, divisor = atom.arguments
    if not isinstance(divisor, int):
        return -math.inf
    scaled = least(divisor * others + coefficient * (dividend - (divisor - 1) * (coefficient > 0)), depth)
    return scaled if scaled == -math.inf else -(-scaled // divisor)


@functools.lru_cache(4096)
def _range(factor: Name | Atom) -> tuple[float, float]:
    if not isinstance(factor, Atom):
        return 0, math.inf
    lows, highs = list(map(least, factor.arguments)), list(map(most, factor.arguments))
    if factor.kind in EXTREMES:
        choose = min if factor.kind == "min" else max
        return choose(lows), choose(highs)
    if factor.kind == "broadcast":
        return max(min(lows), 0), max(highs)
    if isinstance(divisor := factor.arguments[1], int):
        low, high = (end if abs(end) == math.inf else end // divisor for end in (lows[0], highs[0]))
        return low, high
    return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)


# Giving names their values


def atoms_of(size: Any) -> Iterator[Name | Atom]:
    """Gives the names and atoms of a size, with those inside its atoms."""
    for monomial in size.terms if isinstance(size, Formula) else ():
        for factor in monomial:
            yield factor
            for argument in factor.arguments if isinstance(factor, Atom) else ():
                yield from atoms_of(argument)


def names_of(size: Any) -> list[Name]:
    return [size] if isinstance(size, Name) else [each for each in atoms_of(size) if isinstance(each, Name)]


def evaluate(size: Any, values: Mapping[Any, Any]) -> Any:
    """Gives the size with these values for some of its names or atoms. It is None if one that it needs is None."""
    if isinstance(size, str):
        return values.get(size, size)
    if not isinstance(size, Expression):
        return size
    total = 0
    for monomial, coefficient in size.terms.items():
        factors = [values[each] if each in values else _evaluate_factor(each, values) for each in monomial]
        if any(each is None for each in factors):
            return None
        total = total + math.prod(factors, start=coefficient)
    return total


def _evaluate_factor(factor: Name | Atom, values: Mapping[Any, Any]) -> Any:
    if not isinstance(factor, Atom):
        return factor
    arguments = [evaluate(each, values) for each in factor.arguments]
    if any(each is None for each in arguments):
        return None
    if factor.kind != "//":
        return FUNCTIONS[factor.kind](*arguments)
    if arguments[1] == 0:
        raise GraphError(f"the size {factor.text} divides by 0")
    return arguments[0] // arguments[1]


FUNCTIONS: dict[str, Callable[..., Any]] = {"min": minimum, "max": maximum, "broadcast": stretched}
"""By their names in a formula's text."""
