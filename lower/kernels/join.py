"""Looking rows up by key: the heart of every join."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lower.kernels import varying
from lower.kernels.sort import comparison_order, order_by_words, take

# Each method compiles more slowly than the one before, so it is kept for sizes that repay that.
MAX_PAIRS = 2**16
MIN_HASHED_ROWS = 2**12
MIN_SHRINKING_ROWS = 2**18
# The share of keys still colliding is about squared by each round, so ordinary keys need three or four.
HASH_ROUNDS = 8
# Odd, with well mixed bits. 32-bit words use the low halves.
MULTIPLIERS = (0xBF58476D85EBCA6B, 0x94D049BBC2B2AE35)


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
    if table_rows + probe_rows < MIN_HASHED_ROWS:
        return sorted_match(table, probe)
    by_words = functools.partial(sorted_match, order_of=order_by_words)
    return lax.platform_dependent(table, probe, cpu=hashed_match, cuda=by_words, default=sorted_match)


def pairwise_match(table: Keys, probe: Keys) -> Array:
    """Compares every probe row with every table row."""
    equal = [x == y[:, None] for x, y in zip(table.words, probe.words, strict=True)]
    matches = functools.reduce(jnp.logical_and, equal, table.valid & probe.valid[:, None])
    return jnp.where(matches, lax.broadcasted_iota(np.int32, matches.shape, 1), -1).max(axis=1)


def sorted_match(table: Keys, probe: Keys, order_of: Callable[[Sequence[Array]], Array] = comparison_order) -> Array:
    """Sorts both sides together, which puts a probe row's match last among the table rows before it."""
    table_rows = table.valid.shape[0]
    words = [jnp.concatenate(pair) for pair in zip(table.words, probe.words, strict=True)]
    order = order_of(words)
    findable = take(jnp.concatenate([table.valid, jnp.zeros_like(probe.valid)]), order)
    latest = lax.cummax(jnp.where(findable, lax.iota(np.int32, order.shape[0]), -1))
    nearest = jnp.where(latest >= 0, take(order, jnp.maximum(latest, 0)), -1)
    candidates = jnp.zeros_like(order).at[order].set(nearest, unique_indices=True)[table_rows:]
    return jnp.where(_holds_key(table, candidates, probe), candidates, -1)


class Search(NamedTuple):
    """A hash join under way. The `valid` rows of each side are those still to be settled."""

    table: Keys
    probe: Keys
    matches: Array

    @classmethod
    def start(cls, table: Keys, probe: Keys) -> "Search":
        return cls(table, probe, jnp.full(len(probe.valid), -1, np.int32))

    def unfinished(self) -> Array:
        return self.table.valid.any() & self.probe.valid.any()


def hashed_match(table: Keys, probe: Keys) -> Array:
    """Hashes in rounds. The last row to claim a slot keeps it, and keys that lose try another hash.

    Rows with one key share a slot in every round, so they win or lose together, and the winner is their
    last. Keys that lose every round are left to `sorted_match`, which bounds the worst case.
    """
    search = Search.start(table, probe)
    if len(table.valid) + len(probe.valid) < MIN_SHRINKING_ROWS:
        return _settle_all(search)
    # This round takes a number, and so a hash, that the later ones do not.
    search = _settle_few(_hash_round(search, jnp.uint32(HASH_ROUNDS)))
    return _if_unfinished(_settle_all, search)


def _hash_round(search: Search, number: Array) -> Search:
    table, probe, matches = search
    slot_count = count_slots(len(table.valid))
    # Settled rows all go to one spare slot, which stays in the cache.
    table_slots, probe_slots = (
        jnp.where(side.valid, slot_of(side.words, number, slot_count), slot_count) for side in (table, probe)
    )
    owners = _last_rows(table_slots, slot_count + 1)
    placed = _holds_key(table, take(owners, table_slots), table)
    candidates = take(owners, probe_slots)
    found = _holds_key(table, candidates, probe)
    return Search(
        Keys(table.words, table.valid & ~placed),
        Keys(probe.words, probe.valid & (candidates >= 0) & ~found),
        jnp.where(found, candidates, matches),
    )


def _hash_rounds(search: Search) -> Search:
    return varying.while_loop(
        lambda state: (state[1] < HASH_ROUNDS) & state[0].unfinished(),
        lambda state: (_hash_round(*state), state[1] + 1),
        (search, jnp.uint32(0)),
    )[0]


def _settle_few(search: Search) -> Search:
    """Runs the rounds on the unsettled rows alone, if they fit in a quarter of the space."""
    table, table_rows, table_fits = _shrink(search.table)
    probe, probe_rows, probe_fits = _shrink(search.probe)
    few = _hash_rounds(Search.start(table, probe))
    matches = jnp.where(few.matches >= 0, take(table_rows, jnp.maximum(few.matches, 0)), -1)
    done = table_fits & probe_fits & ~few.unfinished()
    return Search(
        search.table,
        Keys(search.probe.words, search.probe.valid & ~done),
        _raise_at(search.matches, probe_rows, jnp.where(done, matches, -1)),
    )


def _shrink(side: Keys) -> tuple[Keys, Array, Array]:
    """The first valid rows in order, where they came from, and whether they are all."""
    size = len(side.valid) // 4 + 32
    ranks = jnp.cumsum(side.valid, dtype=np.int32)
    rows = _last_rows(jnp.where(side.valid, jnp.minimum(ranks - 1, size), size), size + 1)[:size]
    valid, rows = rows >= 0, jnp.maximum(rows, 0)
    return Keys([take(word, rows) for word in side.words], valid), rows, ranks[-1] <= size


def _last_rows(slots: Array, slot_count: int) -> Array:
    """Gives, for each slot, the last row that names it, or -1."""
    return _raise_at(jnp.full(slot_count, -1, np.int32), slots, lax.iota(np.int32, len(slots)))


def _raise_at(values: Array, indices: Array, updates: Array) -> Array:
    return values.at[indices].max(updates, mode="promise_in_bounds", wrap_negative_indices=False)


def _settle_all(search: Search) -> Array:
    def sort_instead(search: Search) -> Search:
        table, probe, matches = search
        # XLA would hoist the sort out of its loop if no key depended on what the loop changes.
        rest = Keys([jnp.where(probe.valid, word, 0) for word in probe.words], probe.valid)
        matches = jnp.maximum(matches, sorted_match(table, rest))
        return Search(table, Keys(probe.words, jnp.zeros_like(probe.valid)), matches)

    # This loop runs at most once. A `cond` alone would sort every time under `vmap`.
    return _if_unfinished(
        lambda rest: varying.while_loop(Search.unfinished, sort_instead, rest).matches, _hash_rounds(search)
    )


def _if_unfinished(settle: Callable[[Search], Array], search: Search) -> Array:
    """Skips a loop together with the work that XLA hoists out of it."""
    return varying.cond(search.unfinished(), settle, lambda search: search.matches, search)


def count_slots(rows: int) -> int:
    """The size of the hash table for so many rows: a power of two, at most a quarter full."""
    return min(4 << (rows - 1).bit_length(), 2**30)


def slot_of(words: Sequence[Array], round_number: Array, slot_count: int) -> Array:
    """Hashes each row to a slot, differently in each round."""
    state = jnp.multiply(round_number + 1, np.uint32(0x9E3779B9))
    for word in words:
        half = 4 * max(word.dtype.itemsize, 4)
        mixed = state ^ word
        for multiplier in MULTIPLIERS:
            mixed *= mixed.dtype.type(multiplier % 4**half)
            mixed ^= mixed >> half
        state = mixed.astype(np.uint32)
    return (state & (slot_count - 1)).astype(np.int32)


def _holds_key(table: Keys, candidates: Array, wanted: Keys) -> Array:
    """Whether each candidate, a table row or -1, has the key of the valid row that wants it."""
    rows = jnp.maximum(candidates, 0)
    equal = [take(x, rows) == y for x, y in zip(table.words, wanted.words, strict=True)]
    return functools.reduce(jnp.logical_and, equal, wanted.valid & (candidates >= 0))
