"""Sorting, searching and sets."""

from typing import Literal, NamedTuple

from ir.core.node import Node
from ir.errors import GraphError, brief
from ir.numpy.dtypes import Operand, node_of, promoted
from ir.numpy.manipulation import moveaxis, stack, take
from ir.ops.selections import sorted_by
from ir.types import bit


def argsort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Node:
    rows = moveaxis(x, axis, -1)
    if rows.ndim == 1 and not descending:  # Which has the quicker kernel.
        return sorted_by(rows, rows.graph.arange(rows.shape[0]))
    return moveaxis(rows.top_indices(rows.shape[-1], descending), -1, axis)


def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Node:
    x = node_of(x)
    if x.ndim == 1 and axis in (0, -1) and not descending:
        return sorted_by(x, x)
    return x.take_along_axis(argsort(x, axis=axis, descending=descending), axis)


def searchsorted(
    x1: Operand, x2: Operand, /, *, side: Literal["left", "right"] = "left", sorter: Operand = None
) -> Node:
    if side not in ("left", "right"):
        raise GraphError(f"side: expected 'left' or 'right', got {brief(side)}")
    ordered, values = promoted(x1, x2)
    return (ordered if sorter is None else take(ordered, sorter)).search_sorted(values, side == "right")


def nonzero(x: Operand, /) -> tuple[Node, ...]:
    return tuple(node_of(x).astype(bit).nonzero())


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Node:
    values, members = promoted(x1, x2)
    ordered = sort(members.flatten())
    found = (ordered.search_sorted(values, True) > ordered.search_sorted(values)) & values.equal(values)
    return ~found if invert else found


class UniqueAll(NamedTuple):
    values: Node
    indices: Node
    inverse_indices: Node
    counts: Node


class UniqueCounts(NamedTuple):
    values: Node
    counts: Node


class UniqueInverse(NamedTuple):
    values: Node
    inverse_indices: Node


def unique_all(x: Operand, /) -> UniqueAll:
    """The values ascend. Unlike in `ops.unique`, each NaN is a value of its own."""
    x = node_of(x)
    keys = flat = x.flatten()
    if x.dtype.is_inexact:
        classes = stack([flat.real, flat.imag], axis=1).unique_all(axis=0) if x.dtype.is_complex else flat.unique_all()
        keys = flat.is_nan().where(x.graph.arange(flat.shape[0]) + flat.shape[0], classes["inverse_indices"])
    found = keys.unique_all()
    indices = found["indices"]
    return UniqueAll(flat.gather(indices), indices, found["inverse_indices"].reshape(x.shape), found["counts"])


def unique_counts(x: Operand, /) -> UniqueCounts:
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /) -> Node:
    return unique_all(x).values
