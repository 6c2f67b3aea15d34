"""Sums of products."""

import string
from collections.abc import Sequence

from ir.core.node import Node
from ir.errors import GraphError, brief
from ir.numpy.dtypes import Operand
from ir.numpy.elementwise import checked
from ir.numpy.manipulation import axes_of, moveaxis
from ir.types.dimensions import merge


def matmul(x1: Operand, x2: Operand, /) -> Node:
    a, b = checked("matmul", "numeric", x1, x2)
    return a @ b


def einsum(equation: str, /, *operands: Operand) -> Node:
    nodes = checked("einsum", "numeric", *operands)
    return nodes[0].graph.apply("Einsum", nodes, {"equation": equation})


def tensordot(x1: Operand, x2: Operand, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Node:
    a, b = checked("tensordot", "numeric", x1, x2)
    given = (list(range(-axes, 0)), list(range(axes))) if isinstance(axes, int) else axes
    own, other = axes_of(given[0], a.ndim), axes_of(given[1], b.ndim)
    if len(own) != len(other):
        raise GraphError(f"tensordot: expected as many axes of both operands, got {brief(axes)}")
    first, second = list(string.ascii_lowercase[: a.ndim]), list(string.ascii_uppercase[: b.ndim])
    for axis, partner in zip(own, other, strict=True):
        merge([a.shape[axis], b.shape[partner]], "tensordot: the summed sizes")
        second[partner] = first[axis]
    kept = [label for label in first + second if not (label in first and label in second)]
    return einsum(f"{''.join(first)},{''.join(second)}->{''.join(kept)}", a, b)


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Node:
    a, b = (moveaxis(x, axis, -1) for x in checked("vecdot", "numeric", x1, x2))
    merge([a.shape[-1], b.shape[-1]], "vecdot: the summed sizes")
    return ((a.conj() if a.dtype.is_complex else a) * b).sum([-1])
