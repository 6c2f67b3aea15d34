"""Reasoning about dimensions that may be sizes, formulas or unknown.

Only what is wrong for every size is refused here; the rest is checked again when a call binds the names.
Two different names count as different dimensions, unless one of them is loose.
"""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from ir.errors import GraphError, brief
from ir.types import ArrayType, Dim, Shape, TupleType, Type, VectorType, as_dim, format_dim, format_shape, is_size
from ir.types.formulas import Expression, LooseName, Name, evaluate, maximum, minimum, names_of, stretched

_TOO_LONG = re.compile(r"^.{400}|[0-9]{20}")


class Equations(list[tuple[Dim, Dim]]):
    may_stretch = False
    """Whether some of the pairs broadcast, so that a 1 would do as well."""


_equations: ContextVar[Equations | None] = ContextVar("equations", default=None)


def dim(name: str) -> Any:
    """The size of this name, for arithmetic: `f32[2 * ir.dim("n") + 1]`. A node's `shape` holds such sizes already."""
    return _known(name)


def min_dim(first: Dim, *others: Dim) -> Any:
    """The least of some sizes, which may be open."""
    return minimum(*map(_known, (first, *others)))


def max_dim(first: Dim, *others: Dim) -> Any:
    """The largest of some sizes, which may be open."""
    return maximum(*map(_known, (first, *others)))


def _known(given: Any) -> Any:
    if given is None:
        raise GraphError(f"expected a size or a name, got {brief(given)}; give the input's dimension a name")
    return given if type(given) is int else as_dim(given)


@contextlib.contextmanager
def noting_equations() -> Iterator[Equations]:
    """Collects the pairs of dimensions that type rules want to be equal, and cannot compare."""
    token = _equations.set(pairs := Equations())
    try:
        yield pairs
    finally:
        _equations.reset(token)


def agree(first: Dim, second: Dim) -> bool:
    """Whether the two may be the same size."""
    if first is None or second is None or first == second:
        return True
    if (is_size(first) and is_size(second)) or {type(first), type(second)} <= {Name, str}:
        return False
    if (pairs := _equations.get()) is not None:
        pairs.append((first, second))
    return True


def shapes_agree(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(map(agree, first, second))


def merge(dims: Iterable[Dim], what: str) -> Dim:
    """The most precise of some dimensions that must be equal."""
    best: Dim = None
    for dim in dims:
        if not agree(best, dim):
            raise GraphError(f"{what} differ, {format_dim(best)} and {format_dim(dim)}")
        best = max(best, dim, key=_precision)
    return best


def _precision(dim: Dim) -> int:
    return 0 if dim is None else 3 if is_size(dim) else 2 if isinstance(dim, str) else 1


def broadcast(*shapes: Shape) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        dims = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        try:
            merged = merge(dims, "sizes") if dims else 1
            if len(set(dims)) > 1 and (pairs := _equations.get()) is not None:
                pairs.may_stretch = True
            if not is_size(merged):  # Each of them may stand for 1.
                merged = None if None in dims else stretched(*dims)
            result.append(merged)
        except GraphError as error:
            listing = " and ".join(map(format_shape, dict.fromkeys(shapes)))
            raise GraphError(f"shapes {listing} do not broadcast: at axis {axis} the {error}") from None
    return tuple(result)


def total(dims: Iterable[Dim]) -> Any:
    terms: list[Any] = [dim for dim in dims if dim != 0]
    return terms[0] if len(terms) == 1 else None if None in terms else sum(terms)


def product(dims: Iterable[Dim]) -> Any:
    factors: list[Any] = [dim for dim in dims if dim != 1]
    if 0 in factors or None in factors:
        return 0 if 0 in factors else None
    result = factors[0] if factors else 1
    for factor in factors[1:]:
        if (result := _if_short(result * factor)) is None:
            break
    return result


def _if_short(dim: Dim) -> Dim:
    return None if isinstance(dim, Expression) and _TOO_LONG.search(dim.text) else dim


def without_long_formulas(of: Type) -> Type:
    """A formula that grew at every node would make building take more than linear time."""
    if isinstance(of, ArrayType) and Expression in map(type, of.shape):
        return of.with_shape(map(_if_short, of.shape))
    return of


def sizes(shape: Shape) -> tuple[int, ...]:
    """The shape of a specialised type, in which every dimension is a size."""
    known = tuple(dim for dim in shape if is_size(dim))
    if len(known) != len(shape):
        raise GraphError(f"the shape {format_shape(shape)} must consist of sizes here")
    return known


def size(dim: Dim) -> int:
    return sizes((dim,))[0]


def element_count(of: Type) -> int:
    """The number of elements in a value of a concrete type."""
    return sum(math.prod(sizes(leaf.shape)) for leaf in of.leaves())


def dimension_names(types: Sequence[Type]) -> list[str]:
    dims = (dim for each in types for leaf in each.leaves() for dim in leaf.shape)
    return list(dict.fromkeys(name for dim in dims for name in names_of(dim)))


def with_named_dims(types: Sequence[Type], labels: Sequence[Any]) -> list[Type]:
    """Gives each unknown dimension a loose name, such as `x_0` for the first dimension of the type labelled `x`."""
    taken = set(dimension_names(types))

    def named(spares: Iterator[str], dim: Dim) -> Dim:
        spare = next(spares)
        if dim is not None:
            return dim
        while spare in taken:
            spare += "_"
        taken.add(spare)
        return LooseName(spare)

    stems = (f"input{position}" if label is None else label for position, label in enumerate(labels))
    spares = (map(f"{stem}_".__add__, map(str, itertools.count())) for stem in stems)
    return [of.map(functools.partial(named, own), lambda scalar: scalar) for of, own in zip(types, spares, strict=True)]


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GraphError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front; None stands for all of them."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(result)) != len(result):
        raise GraphError(f"axes must be distinct, got {list(axes)}")
    return result


def paired_dims(first: Type, second: Type) -> list[tuple[Dim, Dim]] | None:
    """The dimensions of two types side by side, or None if they differ in anything else."""
    pairs: list[tuple[Dim, Dim]] = []
    match first, second:
        case ArrayType(), ArrayType() if first.scalar is second.scalar and first.rank == second.rank:
            return list(zip(first.shape, second.shape, strict=True))
        case VectorType(), VectorType():
            pairs.append((first.length, second.length))
        case TupleType(), TupleType() if first.names == second.names:
            if len(first.elements) != len(second.elements):
                return None
        case _:
            return None
    for members in zip(first.members, second.members, strict=True):
        if (inner := paired_dims(*members)) is None:
            return None
        pairs += inner
    return pairs


def dims_of(types: Iterable[Type]) -> list[Dim]:
    return [dim for of in types for dim, _ in paired_dims(of, of) or ()]


def types_agree(first: Type, second: Type) -> bool:
    """Whether the two may be the same type once their names are bound."""
    if first == second:
        return True
    pairs = paired_dims(first, second)
    return pairs is not None and all(agree(*pair) for pair in pairs)


def bind(declared: Type, actual: Type, bindings: dict[str, Dim]) -> None:
    """Adds to `bindings` what the names in `declared` must stand for to make it `actual`."""
    if declared.is_concrete and declared == actual:
        return
    pairs = paired_dims(declared, actual)
    if pairs is None or not all(not is_size(want) or agree(want, got) for want, got in pairs):
        raise GraphError(f"expected {declared}, got {actual}")
    for want, got in pairs:
        if isinstance(want, str):
            if not agree(bindings.get(want), got):
                earlier = format_dim(bindings[want])
                raise GraphError(f"expected {declared}, got {actual}, but {want!r} is already {earlier}")
            bindings[want] = merge([bindings.get(want), got], "sizes")


def bind_formulas(declared: Type, actual: Type, bindings: dict[str, Dim]) -> None:
    """Checks the formulas that `bind` passes over. One such as `2*n+1` binds its name, if no other dimension has."""
    for want, got in () if declared.is_concrete else paired_dims(declared, actual) or ():
        if not isinstance(want, Expression):
            continue
        value = evaluate(want, bindings)
        if isinstance(got, int) and len(names := set(names_of(value))) == 1:
            name = names.pop()
            offset, next_one = evaluate(value, {name: 0}), evaluate(value, {name: 1})
            if name not in bindings and next_one > offset and value == (next_one - offset) * name + offset:
                bindings[name] = max((got - offset) // (next_one - offset), 0)
                value = evaluate(value, bindings)
        if not agree(value, got):
            raise GraphError(f"expected {declared}, got {actual}, but {want} cannot be {format_dim(got)} here")


def bound_dim(dim: Dim, bindings: Mapping[str, Dim]) -> Dim:
    value: Dim = evaluate(dim, bindings)
    if isinstance(value, int) and value < 0:
        raise GraphError(f"the size {format_dim(dim)} is {value}, and a size may not be negative")
    return value


def substitute(declared: Type, bindings: Mapping[str, Dim]) -> Type:
    return declared if declared.is_concrete else declared.map(lambda dim: bound_dim(dim, bindings), lambda s: s)
