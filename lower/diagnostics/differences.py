"""Where two values of one type differ, in the words of a message."""

from collections.abc import Iterator, Sequence

import numpy as np

from ir.types import TupleType, Type, VectorType
from ir.values import Array, Value, Wide, leaves_of, to_integers


def first_place(of: Type, a: Value, b: Value, masks: Sequence[Array]) -> tuple[str, tuple[str, str]] | None:
    """The first element that a leaf's mask marks, and what each value has there."""
    for path, first, second, mask in zip(_paths(of), leaves_of(a), leaves_of(b), masks, strict=True):
        if np.any(mask):
            index = tuple(np.argwhere(np.asarray(mask))[0].tolist())
            return _place(path, index), (str(_numbers(first)[index]), str(_numbers(second)[index]))
    return None


def _numbers(leaf: Value) -> Array:
    if isinstance(leaf, Wide):
        return to_integers(leaf)
    return leaf.view(np.uint8) if leaf.dtype == bool else leaf


def differs(a: Value, b: Value, tolerance: float) -> Array:
    if isinstance(a, Wide):
        return np.asarray(abs(to_integers(a) - to_integers(b)) > int(tolerance), bool)
    if a.dtype == bool:
        return a != b
    if a.dtype.kind in "iu":
        return (np.maximum(a, b) - np.minimum(a, b)).view(f"u{a.itemsize}") > int(tolerance)
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        return ~np.isclose(a.astype(wide), b.astype(wide), 0, tolerance, equal_nan=True)


def _paths(of: Type) -> Iterator[tuple[int | str | None, ...]]:
    """The way to each leaf, with None for the index into a vector."""
    if isinstance(of, VectorType):
        yield from ((None, *path) for path in _paths(of.element))
    elif isinstance(of, TupleType):
        keys: Sequence[int | str] = of.names or range(len(of.elements))
        for key, member in zip(keys, of.elements, strict=True):
            yield from ((key, *path) for path in _paths(member))
    else:
        yield ()


def leaf_places(of: Type) -> list[str]:
    """What messages call each leaf of a result."""
    return ["result" + "".join("[:]" if key is None else f"[{key!r}]" for key in path) for path in _paths(of)]


def _place(path: tuple[int | str | None, ...], index: tuple[int, ...]) -> str:
    rest = iter(index)
    keys = [next(rest) if key is None else key for key in path]
    return "result" + "".join(f"[{key!r}]" for key in (*keys, *rest))
