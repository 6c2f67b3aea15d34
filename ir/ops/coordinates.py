"""Reading and writing at tuples of indices. An index out of range, or negative, fails the run."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Dims, Indices, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError, count
from ir.execution.walk import Walk
from ir.ops.common import checked_indices, common_scalar, constant_of
from ir.ops.indexing import scatter
from ir.padding.padder import Padder
from ir.padding.sizes import NoRule
from ir.padding.values import Padded, check_indices, with_length
from ir.types import ArrayType, ScalarType, Shape, Type, f32, format_shape, i32, i64
from ir.types.dimensions import broadcast, merge, product, shapes_agree, size, sizes
from ir.values import Array


def _fails_unless_within(indices: Node, shape: Shape) -> Effect:
    """Constant indices cannot fail if they are in range for the first axes of the shape."""
    known, lengths = constant_of(indices), shape[: _depth(indices.array_type)]
    if known is None or not all(isinstance(length, int) for length in lengths):
        return Effect.FAILS
    return Effect.PURE if np.all((known >= 0) & (known < np.array(lengths))) else Effect.FAILS


def _depth(indices: ArrayType) -> int:
    if not indices.shape or not isinstance(depth := indices.shape[-1], int):
        raise GraphError(f"expected indices with a last axis of fixed size, which holds each tuple, got {indices}")
    return depth


@primitive("RavelIndex", effects=lambda node: _fails_unless_within(node.operands[0], node.attrs["shape"]))
def ravel_index(indices: Indices, *, shape: Dims, scalar_type: ScalarType = i32) -> Type:
    """`numpy.ravel_multi_index` of the tuples along the last axis: their places in the flattened `shape`.

    The result's type must hold every place. An index out of range for its own axis, or negative, fails the run.
    """
    if _depth(indices) != len(shape):
        raise GraphError(f"expected tuples of {len(shape)} for the shape {format_shape(shape)}, got {indices}")
    if scalar_type not in (i32, i64):
        raise GraphError(f"places are i32 or i64, got {scalar_type}")
    if isinstance(places := product(shape), int) and places > scalar_type.max:
        raise GraphError(f"the shape {format_shape(shape)} has more places than {scalar_type} can count")
    return ArrayType(indices.shape[:-1], scalar_type)


@ravel_index.rule("any")
def _ravel_index(walk: Walk, indices: Array, *, shape: Dims, scalar_type: ScalarType) -> Array:
    places = walk.xp.zeros(walk.shape, scalar_type.dtype)
    for axis, length in enumerate(sizes(shape)):
        places = places * length + checked_indices(walk, indices[..., axis], length)
    return walk.xp.asarray(places, scalar_type.dtype)


def place_type(shape: Shape) -> ScalarType:
    """The narrowest type that counts the elements of a shape."""
    places = product(shape)
    return i64 if isinstance(places, int) and places > i32.max else i32


def _effects(node: Node) -> Effect:
    return _fails_unless_within(node.operands[1], node.operands[0].shape[node.attrs.get("batch_dims", 0) :])


@primitive("GatherND", effects=_effects, traits=Trait.SELECTS)
def gather_nd(a: ArrayType, indices: Indices, *, batch_dims: int = 0) -> Type:
    """`a[i, j, ...]` for each tuple along the last axis of `indices`. The axes that it leaves come last.

    The first `batch_dims` axes of both operands pair up, and the tuples index the axes after those. An index out of
    range, or negative, fails the run.
    """
    end = batch_dims + _depth(indices)
    if not 0 <= batch_dims < indices.rank:
        raise GraphError(f"batch_dims must be from 0 to {indices.rank - 1} for the indices {indices}, got {batch_dims}")
    if end > a.rank:
        batch = f" after {count(batch_dims, 'batch dimension')}" if batch_dims else ""
        raise GraphError(f"tuples of {_depth(indices)}{batch} need an array of rank {end} or more, got {a}")
    shared = [merge([a.shape[i], indices.shape[i]], f"the sizes of the batch axis {i}") for i in range(batch_dims)]
    return a.with_shape([*shared, *indices.shape[batch_dims:-1], *a.shape[end:]])


@composite(gather_nd)
def _gather_nd(a: Node, indices: Node, *, batch_dims: int) -> Node:
    shape, end = sizes(a.shape), batch_dims + size(indices.shape[-1])
    indexed, rest = shape[batch_dims:end], shape[end:]
    places = ravel_index(indices, indexed, place_type(indexed))
    if not batch_dims:
        return a.reshape([math.prod(indexed), *rest]).gather(places)
    batch = math.prod(shape[:batch_dims])
    rows = a.reshape([batch, math.prod(indexed), math.prod(rest)])
    chosen = places.reshape([batch, math.prod(sizes(places.shape[batch_dims:])), 1])
    return rows.take_along_axis(chosen, axis=1).reshape([*places.shape, *rest])


Combine = Literal["set", "add", "multiply", "max", "min", "mean"]


@primitive("ScatterND", effects=_effects, traits=Trait.NEVER_MEANS_TO_WRAP | Trait.COMPLEX)
def scatter_nd(a: ArrayType, indices: Indices, updates: ArrayType, *, combine: Combine = "set") -> Type:
    """A copy of `a` with the updates combined into the places that `gather_nd(a, indices)` reads.

    The updates broadcast to that result's shape. Of repeated tuples the last wins under "set", and all count otherwise.
    "mean" counts the old element too, and rounds integers down. Bits, 128-bit integers and complex numbers
    take "set" and "add".
    """
    common_scalar(a, updates)
    wanted = gather_nd.type_rule(a, indices)
    assert isinstance(wanted, ArrayType)
    if not shapes_agree(broadcast(updates.shape, wanted.shape), wanted.shape):
        raise GraphError(f"the updates must broadcast to {wanted}, got {updates}")
    if (a.scalar.bits in (1, 128) or a.scalar.is_complex) and combine not in ("set", "add"):
        raise GraphError(f"{a.scalar} combines only by 'set' or 'add', got {combine!r}")
    return a


@composite(scatter_nd)
def _scatter_nd(a: Node, indices: Node, updates: Node, *, combine: Combine) -> Node:
    shape, depth = sizes(a.shape), size(indices.shape[-1])
    places = ravel_index(indices, shape[:depth], place_type(shape[:depth]))
    rows = a.reshape([math.prod(shape[:depth]), *shape[depth:]])
    if combine != "mean":
        return scatter(rows, places, updates, combine=combine).reshape(shape)
    wide = a.scalar if a.scalar.bits == 64 else f32 if a.scalar.is_float else i64
    total = scatter(rows.cast(wide), places, updates.cast(wide), combine="add")
    ones = a.graph.ones(wide[rows.shape[0], *[1] * (len(shape) - depth)])
    terms = scatter(ones, places, 1, combine="add")
    return (total / terms if wide.is_float else total // terms).cast(a.scalar).reshape(shape)


def _checked_tuples(indices: Padded, shape: Sequence[Any]) -> Node:
    """Gives the tuples as `i32`, with zeros in their padding."""
    if 0 in shape[: _depth(indices.node.array_type)]:
        raise NoRule("the axes that it indexes may not be empty")
    column = ArrayType(indices.shape[:-1], indices.scalar)
    for axis in range(indices.shape[-1]):
        check_indices(Padded(indices.node[..., axis], column, indices.sizes), shape[axis])
    return indices.filled(0).node.cast(i32)


@ravel_index.rule("padding")
def _padded_ravel_index(p: Padder, indices: Padded, *, shape: Sequence[Any], scalar_type: ScalarType) -> Node:
    p.sizes.require(scalar_type.max - math.prod(shape), f"there are more places than {scalar_type} can count")
    _checked_tuples(indices, shape)
    places = p.graph.zeros(p.sizes.room_type(p.type))
    for axis, length in enumerate(shape):
        places = places * p.sizes.value(length, scalar_type) + indices.node[..., axis].cast(scalar_type)
    return places


@gather_nd.rule("padding")
def _padded_gather_nd(p: Padder, a: Padded, indices: Padded, *, batch_dims: int) -> Node:
    return p.apply(a, _checked_tuples(indices, a.shape[batch_dims:]))


@scatter_nd.rule("padding")
def _padded_scatter_nd(p: Padder, a: Padded, indices: Padded, updates: Padded, *, combine: Combine) -> Node:
    """The updates in the padding go to a spare row."""
    tuples, live, depth = _checked_tuples(indices, a.shape), indices.live(), indices.shape[-1]
    if live is None:
        return p.apply(a, tuples, updates)
    if not depth:
        raise NoRule("its tuples may not be empty")
    spare = p.sizes.capacity(a.shape[0])
    outside = np.array([spare, *[0] * (depth - 1)], np.int32)
    return p.apply(with_length(a.node, 0, spare + 1), live.where(tuples, outside), updates)
