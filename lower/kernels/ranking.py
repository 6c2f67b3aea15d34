"""Finding the best elements of long rows on a CPU, by first finding the blocks that hold them.

XLA takes a plain maximum with vector instructions, but keeps track of a position one element at a time.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lower.kernels import reducing

_MIN_LENGTH = 512
_MIN_LENGTH_FOR_EACH = 128


def has_long_rows(array: Array, wanted: int = 1) -> bool:
    """Whether blocks pay, where this many elements of each row are wanted."""
    is_fixed = all(isinstance(size, int) and size for size in array.shape)
    return is_fixed and array.shape[-1] >= max(_MIN_LENGTH, _MIN_LENGTH_FOR_EACH * wanted)


def position(find: Callable[..., Array], extreme: Callable[..., Array], rows: Array) -> Array:
    """`find` is `lax.argmax` or `lax.argmin`, and `extreme` is `jnp.max` or `jnp.min`."""
    length, last = rows.shape[-1], rows.ndim - 1
    width = _width(length)
    whole = length // width * width
    peaks = reducing.extreme(extreme, rows[..., :whole].reshape(*rows.shape[:-1], -1, width))
    if whole < length:  # The last block overlaps the one before, which wins any tie.
        peaks = jnp.concatenate([peaks, reducing.extreme(extreme, rows[..., None, -width:])], -1)
    start = jnp.minimum(find(peaks, last, np.int32) * width, length - width)
    block = _taken(rows, start[..., None] + lax.iota(np.int32, width))
    found: Array = start + find(block, last, np.int32)
    return found


def top_positions(top: Callable[[Array], Array], rows: Array) -> Array:
    """`top` gives the positions of the best few along the last axis.

    Those few lie in as many blocks with the best peaks, or in what is left over at the end.
    """
    *outer, length = rows.shape
    width = _width(length // jax.eval_shape(top, rows).shape[-1])
    whole = length // width * width
    peaks = reducing.extreme(jnp.max, rows[..., :whole].reshape(*outer, -1, width))
    chosen = jnp.sort(top(peaks))  # So the earlier of equals comes first.
    rest = jnp.broadcast_to(jnp.arange(whole, length, dtype=np.int32), (*outer, length - whole))
    places = jnp.concatenate([(chosen[..., None] * width + lax.iota(np.int32, width)).reshape(*outer, -1), rest], -1)
    return _taken(places, top(_taken(rows, places)))


def _taken(rows: Array, places: Array) -> Array:
    return jnp.take_along_axis(rows, places, -1, mode="promise_in_bounds")


def _width(length: int) -> int:
    return max(1 << math.isqrt(length).bit_length() - 1, 32)
