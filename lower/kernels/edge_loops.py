"""Evaluating a sweep over edges, a chunk of them at a time, so that only one chunk's messages are in memory."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.ops.common import widen
from ir.ops.edges import Edges, Place, Tiles
from lower.kernels import reducing, varying

Combine = Literal["add", "max", "min"]
Reader = Callable[[Array, Place], Array]
"""Gives the rows of an array that some edges read."""


@dataclass(frozen=True)
class Sweep:
    """Each edge applies `function` to its rows of some operands, and combines the message into its row of a result.

    The function is elementwise. The operands and the result have one rank, and their rows broadcast to one shape,
    that of a message. A message is summed over the axes where the result has the size 1.
    """

    function: Callable[..., Array]
    places: tuple[Place, ...]
    into: Place
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    combine: Combine = "add"
    is_repeatable: bool = False
    """Whether the messages must equal, bit for bit, those of another sweep over the same operands."""

    @property
    def working_dtype(self) -> np.dtype[Any]:
        return widen(np.empty(0, self.dtype)).dtype

    @property
    def neutral(self) -> Array:
        """What a row holds that no edge reaches."""
        dtype = self.working_dtype
        low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return jnp.asarray(np.array({"add": 0, "max": low, "min": high}[self.combine], dtype))


class Tuning(NamedTuple):
    chunk_elements: int
    sums_by_product: bool
    """Whether a product with ones beats a sum over the last axes. On CPUs it is three times as fast."""


CPU = Tuning(1 << 19, True)
"""A chunk's messages stay in the cache, and are still worth sharing out among threads."""
PORTABLE = Tuning(1 << 26, False)
"""A GPU fuses the messages into their scatter, and so stores none."""
TPU = Tuning(1 << 22, False)
"""A TPU stores a chunk's messages, in rows that it pads to 128 elements."""

# Tiles pay for their empty slots and their extra indices only when rows are this long.
_MIN_TILED_ROW = 8
_COMBINE = {"add": lax.add, "max": lax.max, "min": lax.min}


def run(sweep: Sweep, operands: Sequence[Array], edges: Edges, tuning: Tuning) -> Array:
    row = jnp.broadcast_shapes(sweep.shape[1:], *(operand.shape[1:] for operand in operands))
    count, row_size = edges.target.shape[0], math.prod(row)
    if 0 in (count, row_size, sweep.shape[0], *(operand.shape[0] for operand in operands)):
        return lax.full_like(edges.target, sweep.neutral, sweep.dtype, sweep.shape)
    if not isinstance(count * row_size, int):
        return _Loop(sweep, lax.optimization_barrier(operands), edges, row, False).at_once()
    if count * row_size <= tuning.chunk_elements:
        loop = _Loop(sweep, operands, edges, row, False)
        return loop.in_chunks(-(-count // 2)) if sweep.is_repeatable else loop.at_once()

    # Were the indices constants of the caller's, XLA would spend seconds folding whatever is computed from them.
    loop = _Loop(sweep, operands, lax.optimization_barrier(edges), row, tuning.sums_by_product)
    chunk = max(1, tuning.chunk_elements // row_size)
    if sweep.into == "edge" and row == sweep.shape[1:] and not sweep.is_repeatable:
        return loop.at_once()  # The messages are the result.
    tiles = None if sweep.into == "edge" else getattr(loop.edges, f"by_{sweep.into}")
    if tiles is None or row_size < _MIN_TILED_ROW or not isinstance(tiles.positions.size, int):
        return loop.in_chunks(chunk)
    return loop.scatter_tiles(tiles, min(-(-chunk // 2), len(tiles.rows)))


@dataclass(frozen=True)
class _Loop:
    sweep: Sweep
    operands: Sequence[Array]
    edges: Edges
    row: tuple[int, ...]
    sums_by_product: bool

    def at_once(self) -> Array:
        messages, is_live = self._of_edges(lambda array: array, self.edges.target.shape[0]), self.edges.mask
        if self.sweep.into == "edge":
            return self._blanked(messages, is_live).astype(self.sweep.dtype)
        rows = getattr(self.edges, self.sweep.into)
        return self._scatter(self._start(), rows, messages, is_live).astype(self.sweep.dtype)

    def in_chunks(self, chunk: int) -> Array:
        return self._map_chunks(chunk) if self.sweep.into == "edge" else self._scatter_chunks(chunk)

    def _map_chunks(self, chunk: int) -> Array:
        def step(result: Array, start: Array, is_new: Array) -> Array:
            part = functools.partial(_slice, start=start, size=chunk)
            messages = self._blanked(self._of_edges(part, chunk), jax.tree.map(part, self.edges.mask))
            return lax.dynamic_update_slice_in_dim(result, messages.astype(result.dtype), start, 0)

        return _over_chunks(step, self._start().astype(self.sweep.dtype), len(self.edges.target), chunk)

    def _scatter_chunks(self, chunk: int) -> Array:
        def step(result: Array, start: Array, is_new: Array) -> Array:
            part = functools.partial(_slice, start=start, size=chunk)
            is_live = is_new if self.edges.mask is None else is_new & part(self.edges.mask)
            rows = part(getattr(self.edges, self.sweep.into))
            return self._scatter(result, rows, self._of_edges(part, chunk), is_live)

        return _over_chunks(step, self._start(), len(self.edges.target), chunk).astype(self.sweep.dtype)

    def scatter_tiles(self, tiles: Tiles, chunk: int) -> Array:
        """XLA scatters on one thread, but fuses the reading and combining of a tile's slots and runs it on all."""

        def step(result: Array, start: Array, is_new: Array) -> Array:
            rows, positions, others = (_slice(array, start, chunk, axis=array.ndim - 1) for array in tiles)
            slots = [self._of_slot(rows, *slot) for slot in zip(positions, others, strict=True)]
            return self._scatter(result, rows, self._summed(functools.reduce(combine, slots)), is_new)

        combine = _COMBINE[self.sweep.combine]
        return _over_chunks(step, self._start(), len(tiles.rows), chunk).astype(self.sweep.dtype)

    def _of_edges(self, part: Callable[[Array], Array], count: int) -> Array:
        """The messages of some consecutive edges, in the shape of the result's rows."""

        def read(array: Array, place: Place) -> Array:
            return part(array) if place == "edge" else _take(array, part(getattr(self.edges, place)))

        return self._summed(self._messages(read, count))

    def _of_slot(self, rows: Array, positions: Array, others: Array) -> Array:
        def read(array: Array, place: Place) -> Array:
            return _take(array, positions if place == "edge" else rows if place == self.sweep.into else others)

        is_live = positions >= 0
        if self.edges.mask is not None:
            is_live &= _take(self.edges.mask, positions)
        return self._blanked(self._messages(read, len(rows)), is_live)

    def _messages(self, read: Reader, count: int) -> Array:
        shape = (count, *self.row)
        rows = (jnp.broadcast_to(widen(array), shape) for array in map(read, self.operands, self.sweep.places))
        return jnp.broadcast_to(self.sweep.function(*rows), shape).astype(self.sweep.working_dtype)

    def _summed(self, messages: Array) -> Array:
        shape = (messages.shape[0], *self.sweep.shape[1:])
        axes = tuple(axis for axis in range(1, len(shape)) if shape[axis] != messages.shape[axis])
        if axes and self.sums_by_product and math.prod(shape[axes[0] :]) == 1:
            terms = messages.reshape(math.prod(shape), -1)
            return jnp.dot(terms, jnp.ones(terms.shape[1], terms.dtype), precision="highest").reshape(shape)
        return reducing.total(messages, axes, keepdims=True) if axes else messages

    def _blanked(self, messages: Array, is_live: Array | None) -> Array:
        if is_live is None:
            return messages
        return jnp.where(lax.expand_dims(is_live, range(1, messages.ndim)), messages, self.sweep.neutral)

    def _start(self) -> Array:
        return lax.full_like(self.edges.target, self.sweep.neutral, self.sweep.working_dtype, self.sweep.shape)

    def _scatter(self, result: Array, rows: Array, messages: Array, is_live: Array | None) -> Array:
        places = result.at[rows if is_live is None else jnp.where(is_live, rows, -1)]
        return getattr(places, self.sweep.combine)(messages, mode="drop", wrap_negative_indices=False)


def _over_chunks(step: Callable[[Array, Array, Array], Array], result: Array, count: int, chunk: int) -> Array:
    """The last chunk overlaps the one before it, since padding would copy the edges' features.

    There are at least two steps, so that XLA keeps the loop, which reads its operands from memory. Otherwise what
    computes them could fuse with the function, into a multiply-add say, and round in another way in each sweep.
    """
    dtype = np.int32 if count + 2 * chunk < 2**31 else np.int64

    def body(number: Array, result: Array) -> Array:
        start = jnp.minimum(number * chunk, count - chunk)
        return step(result, start, start + lax.iota(dtype, chunk) >= number * chunk)

    return varying.fori_loop(dtype(0), dtype(max(2, -(-count // chunk))), body, result)


def _slice(array: Array, start: Array, size: int, axis: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)


def _take(array: Array, rows: Array) -> Array:
    return array.at[rows].get(mode="clip", wrap_negative_indices=False)
