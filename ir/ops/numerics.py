"""Ops that no short body in other ops could stand for: reading bits, ranking, Fourier transforms, determinants."""

from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.signature import Amount, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import ANY, FLOATS, NUMBERS, require_kind, require_rank, widen
from ir.ops.matrices import identity
from ir.padding.padder import Padder
from ir.padding.rules import by_rows, pads_by
from ir.padding.values import Padded, last_in_order, lowest
from ir.types import ArrayType, ScalarType, Type, i32, is_size
from ir.types.dimensions import agree, merge
from ir.values import Array, filled


@primitive("Bitcast", elementwise=True, traits=Trait.LINEAR | Trait.NARROW)
def bitcast(a: ArrayType, *, scalar_type: ScalarType) -> Type:
    """Reads the bits of each integer or float as a number of another type of the same width, up to 64."""
    for leaf in (a, a.with_scalar(scalar_type)):
        require_kind(leaf.with_scalar(leaf.scalar.carrier), NUMBERS, max_bits=64)
    if a.scalar.bits != scalar_type.bits:
        raise GraphError(f"the widths of {a.scalar} and {scalar_type} differ; use cast")
    return a.with_scalar(scalar_type)


bitcast.rule("any")(lambda walk, a, *, scalar_type: a.view(scalar_type.dtype))


@primitive("TopIndices")
def top_indices(a: ArrayType, *, k: Amount, largest: bool = True) -> Type:
    """The positions, as `i32`, of the `k` largest or smallest elements along the last axis, best first.

    Of equal elements the earlier comes first. NaN is larger than all else, and -0 equals 0.
    """
    require_kind(a, ANY, max_bits=64)
    require_rank(a, 1)
    if is_size(k) and (k < 0 or (is_size(a.shape[-1]) and k > a.shape[-1])):
        raise GraphError(f"k must be from 0 to the size of the last axis of {a}, got {k}")
    return ArrayType((*a.shape[:-1], k), i32)


@top_indices.rule("numpy")
def _top_indices(walk: Walk, a: Array, *, k: int, largest: bool) -> Array:
    if not largest:
        return np.argsort(widen(a), kind="stable")[..., :k].astype(np.int32)
    from_end = np.argsort(widen(a)[..., ::-1], kind="stable")[..., ::-1]
    return (a.shape[-1] - 1 - from_end[..., :k]).astype(np.int32)


@primitive("Fourier")
def fourier(a: ArrayType, *, inverse: bool = False) -> Type:
    """The discrete Fourier transform of `[..., n, 2]`, whose last axis holds real and imaginary parts.

    The inverse divides by `n`.
    """
    require_kind(a, FLOATS)
    require_rank(a, 2)
    if not agree(a.shape[-1], 2):
        raise GraphError(f"expected a last axis of 2, for the real and the imaginary part, got {a}")
    return a


def transformed(walk: Walk, a: Array, inverse: bool, dtype: Any) -> Array:
    """What `Fourier` does, computed in floats of `dtype`."""
    if 0 in a.shape:
        return filled(walk.xp, walk.type)
    parts = a.astype(dtype)
    spectrum = (walk.xp.fft.ifft if inverse else walk.xp.fft.fft)(parts[..., 0] + 1j * parts[..., 1])
    return walk.xp.stack([spectrum.real, spectrum.imag], -1).astype(a.dtype)


fourier.rule("numpy")(lambda walk, a, *, inverse: transformed(walk, a, inverse, np.float64))


@primitive("Determinant", traits=Trait.COMPLEX)
def determinant(a: ArrayType) -> Type:
    """The determinant of each square matrix of floats in the last two axes."""
    require_kind(a, FLOATS)
    require_rank(a, 2)
    merge(a.shape[-2:], "the sides of a square matrix")
    return a.with_shape(a.shape[:-2])


determinant.rule("any")(lambda walk, a: walk.xp.asarray(walk.xp.linalg.det(widen(a))).astype(a.dtype))


pads_by(by_rows("the axis that it transforms", [-2]), fourier)


@top_indices.rule("padding")
def _padded_top_indices(p: Padder, a: Padded, *, k: Any, largest: bool) -> Node:
    p.sizes.require(a.shape[-1] - k, "k is over the size of the last axis")
    ranked = a.filled(lowest(a.scalar) if largest else last_in_order(a.scalar), [-1]).node
    return p.apply(ranked, k=min(p.sizes.room([k, a.shape[-1]])))


@determinant.rule("padding")
def _padded_determinant(p: Padder, a: Padded) -> Node:
    return p.apply(a.filled(identity(a.node)))
