"""Ranking and Fourier transforms."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.ops import numerics as ops
from ir.ops.common import widen
from ir.values import filled
from lower.kernels import bits, ranking
from lower.lowering.walk import JaxWalk
from lower.runtime import x64


@ops.top_indices.rule("jax")
def _top_indices(walk: JaxWalk, a: Array, *, k: int, largest: bool) -> Array:
    if 0 in walk.shape:
        return filled(jnp, walk.type)
    top, a = partial(_top, k=k, largest=largest), lax.stop_gradient(a)
    if not largest or a.dtype != np.float32 or not ranking.has_long_rows(a, k):
        return top(a)
    return lax.platform_dependent(a, cpu=partial(ranking.top_positions, top), default=top)


def _top(a: Array, k: int, largest: bool) -> Array:
    if a.dtype == np.float32:  # The one type for which XLA has a quick selection on a CPU. It ranks by sign bit too.
        keys = jnp.where(a == 0, 0, a if largest else -a)
        keys = jnp.where(jnp.isnan(a), np.copysign(np.float32(np.nan), np.float32(1 if largest else -1)), keys)
    else:
        keys = bits.ordered_word(a.astype(np.uint8) if a.dtype == np.bool_ else a)
        keys = keys if largest else ~keys
    return lax.top_k(keys, k)[1].astype(np.int32)


@ops.fourier.rule("jax")
def _fourier(walk: JaxWalk, a: Array, *, inverse: bool) -> Array:
    def transform(dtype: np.dtype, a: Array) -> Array:
        return ops.transformed(walk, a, inverse, dtype)

    plain = partial(transform, widen(a).dtype)
    if inverse or not x64.is_enabled():
        return plain(a)
    # Rounding noise follows the largest bin of a spectrum, and would swamp the small ones. A CPU has cheap doubles.
    return lax.platform_dependent(a, cpu=partial(transform, np.dtype(np.float64)), default=plain)
