"""The stable sorting permutation of rows whose keys span any number of words."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lower.kernels import varying

# Below this, a comparison sort is as quick as the packed one and compiles sooner.
MIN_PACKED_ROWS = 4096


def stable_order(words: Sequence[Array], bits: Sequence[int]) -> Array:
    """Returns the `int32` permutation that sorts rows in ascending order, keeping equal rows as they are.

    `words` are unsigned `[n]` arrays, most significant first. Only the low `bits[i]` bits of `words[i]`
    may be set.
    """
    return _stable_order(list(words), tuple(bits))


@functools.partial(jax.jit, static_argnames="bits")
def _stable_order(words: list[Array], bits: tuple[int, ...]) -> Array:
    rows = words[0].shape[0]
    if not isinstance(rows, int) or rows < MIN_PACKED_ROWS:
        return comparison_order(words)
    return lax.platform_dependent(
        words, cpu=lambda keys: packed_order(keys, bits), cuda=order_by_words, default=comparison_order
    )


def comparison_order(words: Sequence[Array]) -> Array:
    """Sorts row numbers as the payload of the keys."""
    if len(words) > 2:
        return order_by_words(words)
    return lax.sort((*words, lax.iota(np.int32, words[0].shape[0])), num_keys=len(words), is_stable=True)[-1]


def order_by_words(words: Sequence[Array]) -> Array:
    """Sorts by one word at a time, from the last. XLA gives a GPU's radix sort only one key, with one payload."""
    if len(words) == 1:
        return comparison_order(words)

    def sort_by(order: Array, word: Array) -> tuple[Array, None]:
        return lax.sort((take(word, order), order), num_keys=1, is_stable=True)[1], None

    # One sort in a loop compiles in the same time however long the key is.
    return varying.scan(sort_by, lax.iota(np.int32, words[0].shape[0]), jnp.stack(words), reverse=True)[0]


def packed_order(words: Sequence[Array], bits: Sequence[int]) -> Array:
    """Sorts integers that hold a digit of the key above the row's position.

    XLA's CPU sort is several times faster on one integer array than on keys with a payload.
    """
    rows = words[0].shape[0]
    dtype = jax.dtypes.canonicalize_dtype(np.uint64)  # uint32 when x64 is off.
    digit_bits = 8 * dtype.itemsize - _position_bits(rows)
    if rows < 2 or (dtype == np.uint32 and sum(bits) > 2 * digit_bits):
        return comparison_order(words)
    words = [word.astype(dtype) for word in words]
    if sum(bits) <= digit_bits:
        fields = [word << sum(bits[index + 1 :]) for index, word in enumerate(words)]
        return _sort_digit(functools.reduce(jnp.bitwise_or, fields))
    return _radix_order(jnp.stack(words), digit_bits)


def take(values: Array, indices: Array) -> Array:
    """`values[indices]` along the last axis, for indices known to be in range."""
    return values.at[..., indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _position_bits(rows: int) -> int:
    return (rows - 1).bit_length()


def _sort_digit(digit: Array) -> Array:
    """The stable order of the low bits of `digit`: as many as fit beside a position."""
    shift = _position_bits(len(digit))
    packed = lax.sort((digit << shift) | lax.iota(digit.dtype, len(digit)), is_stable=False)
    return (packed & (2**shift - 1)).astype(np.int32)


def _radix_order(keys: Array, digit_bits: int) -> Array:
    """Orders the columns of `[words, n]` keys, a digit at a time."""
    # Wide types mostly hold narrow values, so only the bits that the range of each word needs are sorted.
    keys = keys - keys.min(axis=1, keepdims=True)
    widths = 8 * keys.dtype.itemsize - lax.clz(keys.max(axis=1)).astype(np.int32)
    offsets = lax.cumsum(widths, reverse=True) - widths
    total = offsets[0] + widths[0]

    def digit_at(start: Array) -> Array:
        # XLA shifts everything out when the amount is too large, as a negative one is once unsigned.
        up, down = (offsets - start).astype(keys.dtype), (start - offsets).astype(keys.dtype)
        return jnp.bitwise_or.reduce((keys << up[:, None]) | (keys >> down[:, None]), axis=0)

    def next_digit(state: tuple[Array, Array]) -> tuple[Array, Array]:
        order, start = state
        return take(order, _sort_digit(take(digit_at(start), order))), start + digit_bits

    # The leading digit settles keys that are well spread, but for a few pairs. If it does not, every digit is
    # sorted in turn, least significant first. Equal rows are still in their first order, so that is stable.
    order = _sort_digit(digit_at(jnp.maximum(total - digit_bits, 0)))
    order, settled = _swap_pairs(order, take(keys, order))
    state = order, jnp.where(settled, total, 0)
    return varying.while_loop(lambda state: state[1] < total, next_digit, state)[0]


def _swap_pairs(order: Array, keys: Array) -> tuple[Array, Array]:
    """Swaps neighbours whose `[words, n]` keys descend, and says whether that leaves all in order."""
    falls = _falls(keys)
    alone = falls & ~jnp.pad(falls[:-1], (1, 0))
    steps = jnp.pad(alone, (0, 1)).astype(np.int32) - jnp.pad(alone, (1, 0))
    sources = lax.iota(np.int32, len(order)) + steps
    return take(order, sources), ~_falls(take(keys, sources)).any()


def _falls(keys: Array) -> Array:
    """Whether each column of `[words, n]` keys, but the last, is greater than the next."""
    before, after = keys[:, :-1], keys[:, 1:]
    place = lax.broadcasted_iota(np.int32, before.shape, 0)
    first_fall = jnp.where(before > after, place, len(keys)).min(axis=0)
    first_rise = jnp.where(before < after, place, len(keys)).min(axis=0)
    return first_fall < first_rise
