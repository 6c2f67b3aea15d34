"""Looking rows up by key: the heart of every join."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lower.kernels.sort import stable_order, take

# Up to this many pairs of rows, comparing them all is quick and compiles fastest.
MAX_PAIRS = 2**16
# The share of keys still colliding is about squared by each round, so ordinary keys need four or five.
HASH_ROUNDS = 8


class Keys(NamedTuple):
    """One side of a join."""

    words: Sequence[Array]
    valid: Array


def last_match(
    table_words: Sequence[Array], table_valid: Array, probe_words: Sequence[Array], probe_valid: Array
) -> Array:
    """For each valid probe row, the `int32` index of the last valid table row with equal words, else -1.

    The words are unsigned 1-D arrays, and the two sides have equally many.
    """
    return _last_match(Keys(list(table_words), table_valid), Keys(list(probe_words), probe_valid))


@jax.jit
def _last_match(table: Keys, probe: Keys) -> Array:
    table_rows, probe_rows = table.valid.shape[0], probe.valid.shape[0]
    if any(isinstance(rows, int) and rows == 0 for rows in (table_rows, probe_rows)):
        return jnp.full(probe_rows, -1, np.int32)
    types = [jnp.promote_types(x.dtype, y.dtype) for x, y in zip(table.words, probe.words, strict=True)]
    table, probe = (
        Keys([word.astype(dtype) for word, dtype in zip(side.words, types, strict=True)], side.valid)
        for side in (table, probe)
    )
    if not (isinstance(table_rows, int) and isinstance(probe_rows, int)):
        return sorted_match(table, probe)
    if table_rows * probe_rows <= MAX_PAIRS:
        return pairwise_match(table, probe)
    return lax.platform_dependent(table, probe, cpu=hashed_match, default=sorted_match)


def pairwise_match(table: Keys, probe: Keys) -> Array:
    """Compares every probe row with every table row."""
    equal = [x == y[:, None] for x, y in zip(table.words, probe.words, strict=True)]
    matches = functools.reduce(jnp.logical_and, equal, table.valid & probe.valid[:, None])
    return jnp.where(matches, lax.broadcasted_iota(np.int32, matches.shape, 1), -1).max(axis=1)


def sorted_match(table: Keys, probe: Keys) -> Array:
    """Sorts both sides together, which puts a probe row's match last among the table rows before it."""
    table_rows = table.valid.shape[0]
    words = [jnp.concatenate(pair) for pair in zip(table.words, probe.words, strict=True)]
    order = stable_order(words, [8 * word.dtype.itemsize for word in words])
    findable = take(jnp.concatenate([table.valid, jnp.zeros_like(probe.valid)]), order)
    latest = lax.cummax(jnp.where(findable, lax.iota(np.int32, order.shape[0]), -1))
    nearest = jnp.where(latest >= 0, take(order, jnp.maximum(latest, 0)), -1)
    candidates = jnp.zeros_like(order).at[order].set(nearest, unique_indices=True)[table_rows:]
    return jnp.where(_holds_key(table, candidates, probe), candidates, -1)


def hashed_match(table: Keys, probe: Keys) -> Array:
    """Hashes in rounds. The last row to claim a slot keeps it, and keys that lose try another hash.

    Rows with one key share a slot in every round, so they win or lose together, and the winner is their
    last. Keys that lose every round are left to `sorted_match`, which bounds the worst case.
    """
    rows = lax.iota(np.int32, len(table.valid))
    slot_count = count_slots(len(rows))

    # The state is the round, the rows of each side that are still open, and the matches so far.
    def unfinished(state: tuple[Array, ...]) -> Array:
        return state[1].any() & state[2].any()

    def hash_round(state: tuple[Array, ...]) -> tuple[Array, ...]:
        number, table_open, probe_open, matches = state
        table_slots = jnp.where(table_open, slot_of(table.words, number, slot_count), slot_count)
        probe_slots = jnp.where(probe_open, slot_of(probe.words, number, slot_count), slot_count)
        owners = jnp.full(slot_count + 1, -1, np.int32)
        owners = owners.at[table_slots].max(jnp.where(table_open, rows, -1), mode="promise_in_bounds")
        placed = _holds_key(table, take(owners, table_slots), table)
        candidates = take(owners, probe_slots)
        found = _holds_key(table, candidates, probe)
        matches = jnp.where(found, candidates, matches)
        return number + 1, table_open & ~placed, (candidates >= 0) & ~found, matches

    def sort_instead(state: tuple[Array, ...]) -> tuple[Array, ...]:
        return *state[:2], jnp.zeros_like(probe.valid), sorted_match(table, probe)

    state: tuple[Array, ...] = (
        jnp.uint32(0),
        table.valid,
        probe.valid,
        jnp.full(len(probe.valid), -1, np.int32),
    )
    state = lax.while_loop(lambda state: (state[0] < HASH_ROUNDS) & unfinished(state), hash_round, state)
    # This loop runs at most once. A `cond` would sort every time under `vmap`.
    return lax.while_loop(unfinished, sort_instead, state)[3]


def count_slots(rows: int) -> int:
    """The size of the hash table for so many rows: a power of two, at most half full."""
    return min(2 << (rows - 1).bit_length(), 2**30)


def slot_of(words: Sequence[Array], round_number: Array, slot_count: int) -> Array:
    """Hashes each row to a slot, differently in each round."""
    state = jnp.multiply(round_number + 1, np.uint32(0x9E3779B9))
    for word in words:
        for shift in range(0, 8 * word.dtype.itemsize, 32):
            state = (state ^ (word >> shift).astype(np.uint32)) * np.uint32(0x85EBCA6B)
            state = (state ^ (state >> 15)) * np.uint32(0xC2B2AE35)
            state ^= state >> 16
    return (state & (slot_count - 1)).astype(np.int32)


def _holds_key(table: Keys, candidates: Array, wanted: Keys) -> Array:
    """Whether each candidate, a table row or -1, has the key of the valid row that wants it."""
    rows = jnp.maximum(candidates, 0)
    equal = [take(x, rows) == y for x, y in zip(table.words, wanted.words, strict=True)]
    return functools.reduce(jnp.logical_and, equal, wanted.valid & (candidates >= 0))
