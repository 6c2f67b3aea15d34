"""Types for named and unknown dimensions, from code that only works on sizes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ir.errors import GraphError
from ir.types import Dim, Type, is_size
from ir.types.dimensions import bound_dim, dimension_names, dims_of, paired_dims

Extra = TypeVar("Extra")

# Small and large, so that a clamp shows, and with many divisors, so that a kernel which tiles accepts some.
_SIZES = (2, 12, 384)
_MAX_PEER_SIZES = 4


def generalize(infer: Callable[[tuple[Type, ...]], tuple[Type, Extra]], types: Sequence[Type]) -> tuple[Type, Extra]:
    """What `infer` gives for several sizes, with each dimension a size or a name only if it was that every time.

    This is a forecast: a call runs the type rules again on its real sizes.
    """
    runs, errors = [], []
    for binding in _bindings(types):
        try:
            runs.append((binding, *infer(_bound(types, binding))))
        except GraphError as error:
            errors.append(f"{error} (tried with {', '.join(map(str, _bound(types, binding)))})")
    if not runs:
        raise GraphError(errors[0])
    _, first, extra = runs[0]
    if any(paired_dims(first, result) is None for _, result, _ in runs):
        raise GraphError("the result's rank or dtype depends on the operands' sizes; give the inputs fixed sizes")
    given = [*runs[0][0], *(dim for dim in dims_of(types) if not is_size(dim))]
    candidates = {tuple(_value(dim, binding) for binding, _, _ in runs): dim for dim in given}

    def general(sizes: tuple[Dim, ...]) -> Dim:
        return None if len(runs) == 1 else sizes[0] if len(set(sizes)) == 1 else candidates.get(sizes)

    dims = map(general, zip(*(dims_of([result]) for _, result, _ in runs), strict=True))
    return first.map(lambda _: next(dims), lambda scalar: scalar), extra


def _bindings(types: Sequence[Type]) -> Iterator[dict[Dim, int]]:
    dims = list(dict.fromkeys(dims_of(types)))
    names: list[Dim] = [*dimension_names(types), *([None] if None in dims else [])]
    for size in _SIZES:
        yield {name: size * multiple for multiple, name in enumerate(names, 1)}
    # A name may have to equal another, or the size of another operand.
    peers = itertools.islice((dim for dim in dims if is_size(dim) and dim > 0), _MAX_PEER_SIZES)
    for size in dict.fromkeys([3, 8, *peers]):
        yield dict.fromkeys(names, size)


def _bound(types: Sequence[Type], binding: dict[Dim, int]) -> tuple[Type, ...]:
    return tuple(each.map(lambda dim: _value(dim, binding), lambda scalar: scalar) for each in types)


def _value(dim: Dim, binding: dict[Dim, int]) -> Dim:
    return binding[None] if dim is None else bound_dim(dim, binding)  # type: ignore[arg-type]
