"""Reading and writing at indices that are data. An index out of range, or negative, fails the run."""

from typing import Any, Literal

import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Indices, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import broadcast_leaf, checked_indices, common_scalar, fails_unless_in_range, widen
from ir.padding.padder import Padder
from ir.padding.values import Padded, check_indices, safe_indices, with_length
from ir.types import ArrayType, Type, bit, i32
from ir.types.dimensions import broadcast, normalize_axis, shapes_agree, sizes
from ir.values import Array, Value, Wide, filled, from_integers, map_arrays, to_integers


def _effects(node: Node) -> Effect:
    return fails_unless_in_range(node.operands[1], node.operands[0].shape[node.attrs["axis"]])


def gathered_type(a: ArrayType, indices: ArrayType, axis: int) -> ArrayType:
    axis = normalize_axis(axis, a.rank)
    return a.with_shape(a.shape[:axis] + indices.shape + a.shape[axis + 1 :])


@primitive("Gather", effects=_effects, traits=Trait.SELECTS)
def gather(a: ArrayType, indices: Indices, *, axis: int = 0) -> Type:
    """`numpy.take`: the axis is replaced by the shape of the indices, which may repeat."""
    return gathered_type(a, indices, axis)


@gather.rule("any")
def _gather(walk: Walk, a: Value, indices: Array, *, axis: int) -> Value:
    indices = checked_indices(walk, indices, a.shape[axis])
    if 0 in a.shape or 0 in indices.shape:
        return filled(walk.xp, walk.type)
    return map_arrays(lambda array: walk.take(array, indices, axis), a)


@primitive("TakeAlongAxis", effects=_effects, traits=Trait.SELECTS)
def take_along_axis(a: ArrayType, indices: Indices, *, axis: int) -> Type:
    """`numpy.take_along_axis`: one index for each element of the result. The other axes broadcast."""
    if a.rank != indices.rank:
        raise GraphError(f"ranks differ, {a} and {indices}")
    axis = normalize_axis(axis, a.rank)
    return a.with_shape(broadcast((*a.shape[:axis], 1, *a.shape[axis + 1 :]), indices.shape))


@take_along_axis.rule("any")
def _take_along_axis(walk: Walk, a: Value, indices: Array, *, axis: int) -> Value:
    indices = checked_indices(walk, indices, a.shape[axis])
    if 0 in a.shape or 0 in indices.shape:
        return filled(walk.xp, walk.type)
    return map_arrays(lambda array: walk.xp.take_along_axis(array, indices, axis), a)


Combine = Literal["set", "add", "multiply", "max", "min"]


@primitive("Scatter", effects=_effects, traits=Trait.COMPLEX)
def scatter(a: ArrayType, indices: Indices, updates: ArrayType, *, axis: int = 0, combine: Combine = "set") -> Type:
    """A copy of `a` with the updates combined into the places that `gather(a, indices, axis)` reads.

    The updates broadcast to that result's shape. Of repeated indices the last wins under "set", and all
    count otherwise. Bits, 128-bit integers and complex numbers take "set" and "add".
    """
    common_scalar(a, updates)
    wanted = gathered_type(a, indices, axis)
    if not shapes_agree(broadcast(updates.shape, wanted.shape), wanted.shape):
        raise GraphError(f"the updates must broadcast to {wanted}, got {updates}")
    if (a.scalar.bits in (1, 128) or a.scalar.is_complex) and combine not in ("set", "add"):
        raise GraphError(f"{a.scalar} combines only by 'set' or 'add', got {combine!r}")
    return a


def scatter_operands(walk: Walk, indices: Array, updates: Value, axis: int) -> tuple[Array, Value]:
    """Checked indices of rank 1, and the updates with their axes for the indices merged likewise."""
    a, indices_type, _ = (operand.array_type for operand in walk.node.operands)
    axis %= a.rank
    indices = checked_indices(walk, indices, walk.shape[axis]).reshape(indices.size)
    updates = broadcast_leaf(walk.xp, updates, sizes(gathered_type(a, indices_type, axis).shape))
    shape = (*a.shape[:axis], indices.size, *a.shape[axis + 1 :])
    return indices, map_arrays(lambda array: array.reshape(shape), updates)


@scatter.rule("numpy")
def _scatter(walk: Walk, a: Value, indices: Array, updates: Value, *, axis: int, combine: Combine) -> Value:
    scalar = walk.scalar
    indices, updates = scatter_operands(walk, indices, updates, axis)
    result, updates = (to_integers(x) if isinstance(x, Wide) else np.array(widen(x)) for x in (a, updates))
    places: Any = (*[slice(None)] * (axis % result.ndim), indices)
    if combine == "set":
        result[places] = updates
    else:
        add = np.bitwise_xor if scalar is bit else np.add
        ufuncs: dict[str, np.ufunc] = {"add": add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}
        ufuncs[combine].at(result, places, updates)
    return from_integers(result, scalar) if isinstance(a, Wide) else result.astype(scalar.dtype)


@gather.rule("padding")
@take_along_axis.rule("padding")
def _padded_gather(p: Padder, a: Padded, indices: Padded, *, axis: int) -> Node:
    return p.apply(a, safe_indices(indices, a.shape[axis]))


@scatter.rule("padding")
def _padded_scatter(p: Padder, a: Padded, indices: Padded, updates: Padded, *, axis: int, combine: Combine) -> Node:
    """The updates in the padding go to a spare row."""
    if (live := indices.live()) is None:
        return p.apply(a, safe_indices(indices, a.shape[axis]), updates)
    check_indices(indices, a.shape[axis])
    spare = p.sizes.capacity(a.shape[axis])
    return p.apply(with_length(a.node, axis, spare + 1), live.where(indices.node.cast(i32), spare), updates)
