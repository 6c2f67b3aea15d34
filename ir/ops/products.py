"""Matrix products. Integers wrap, and on bits a sum is a parity."""

import math

import numpy as np

from ir.core.node import Node
from ir.core.registry.signature import composite, primitive
from ir.core.registry.traits import Trait
from ir.execution.walk import Walk
from ir.ops.common import broadcast_type, common_scalar, require_rank, widen
from ir.padding.padder import Padder
from ir.padding.values import Padded
from ir.types import ArrayType, Type, bit
from ir.types.dimensions import broadcast, merge, sizes
from ir.values import Value, Wide, from_integers, to_integers


def _contract(a: ArrayType, b: ArrayType) -> None:
    common_scalar(a, b)
    merge([a.shape[-1], b.shape[-2 if b.rank > 1 else 0]], "inner sizes")


@primitive("Matmul", traits=Trait.PRODUCT | Trait.OWN_KERNEL | Trait.COMPLEX)
def matmul(a: ArrayType, b: ArrayType) -> Type:
    """`numpy.matmul`: batch axes broadcast, and an operand of rank 1 counts as a row or a column."""
    require_rank(a, 1)
    require_rank(b, 1)
    _contract(a, b)
    columns = b.shape[-1:] if b.rank > 1 else ()
    return a.with_shape(broadcast(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns)


@matmul.rule("numpy")
def _matmul(walk: Walk, a: Value, b: Value) -> Value:
    scalar = walk.scalar
    if isinstance(a, Wide):
        product = np.matmul(to_integers(a), to_integers(b)) if a.shape[-1] else np.zeros(walk.shape, object)
        return from_integers(product, scalar)
    if scalar is bit:
        return np.asarray(np.matmul(a.astype(np.uint8), b.astype(np.uint8)) & 1, bool)
    return np.asarray(np.matmul(widen(a), widen(b)), scalar.dtype)


@primitive("Dot", traits=Trait.PRODUCT | Trait.NEVER_MEANS_TO_WRAP | Trait.COMPLEX)
def dot(a: ArrayType, b: ArrayType) -> Type:
    """`numpy.dot`: contracts the last axis of `a` with the second-to-last of `b`. A scalar just multiplies."""
    if not a.shape or not b.shape:
        return broadcast_type(a, b)
    _contract(a, b)
    return a.with_shape(a.shape[:-1] + (b.shape[:-2] + b.shape[-1:] if b.rank > 1 else ()))


@composite(dot)
def _dot(a: Node, b: Node) -> Node:
    if not a.shape or not b.shape:
        return a * b
    if (rank := len(b.shape)) <= 2:
        return a @ b
    *batch, inner, columns = sizes(b.shape)
    matrix = b.permute_axes([rank - 2, *range(rank - 2), rank - 1]).reshape([inner, math.prod(batch) * columns])
    return (a @ matrix).reshape([*a.shape[:-1], *batch, columns])


@primitive("Gemm", traits=Trait.PRODUCT | Trait.NEVER_MEANS_TO_WRAP | Trait.OWN_KERNEL | Trait.COMPLEX)
def gemm(a: ArrayType, b: ArrayType, *, transpose_a: bool = False, transpose_b: bool = False) -> Type:
    """`matmul` of operands of rank 2 or more, after swapping the last two axes of each whose flag is set."""
    require_rank(a, 2)
    require_rank(b, 2)
    a, b = (x.with_shape(x.shape[i] for i in _axes(x.rank, flag)) for x, flag in ((a, transpose_a), (b, transpose_b)))
    return matmul.type_rule(a, b)


def _axes(rank: int, swaps_last: bool) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2] if swaps_last else list(range(rank))


@composite(gemm)
def _gemm(a: Node, b: Node, *, transpose_a: bool, transpose_b: bool) -> Node:
    a, b = (
        x.permute_axes(_axes(len(x.shape), True)) if flag else x for x, flag in ((a, transpose_a), (b, transpose_b))
    )
    return a @ b


def contracted(a: Padded, a_axis: int, b: Padded, b_axis: int) -> tuple[Padded, Padded]:
    """Gives the factors of a sum over these axes. Among floats, 0 times garbage may be NaN, so both need zeros."""
    return a.filled(0, [a_axis]), b.filled(0, [b_axis]) if a.scalar.is_inexact else b


@matmul.rule("padding")
@dot.rule("padding")
def _padded_product(p: Padder, a: Padded, b: Padded) -> Node:
    return p.apply(*contracted(a, -1, b, -min(b.rank, 2))) if a.rank and b.rank else p.apply(a, b)


@gemm.rule("padding")
def _padded_gemm(p: Padder, a: Padded, b: Padded, *, transpose_a: bool, transpose_b: bool) -> Node:
    return p.apply(*contracted(a, -2 if transpose_a else -1, b, -1 if transpose_b else -2))
