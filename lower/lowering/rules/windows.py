"""Window reductions."""

import math
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ir.core.registry.signature import Ints
from ir.ops import windows as ops
from ir.ops.padding import padded
from ir.ops.windows import Sliding, fold_taps, lowest
from lower.kernels import pooling, reducing
from lower.lowering.rules.reductions import summed
from lower.lowering.walk import JaxWalk

_MAX_FUSED_TAPS = 9
_MAX_UNROLLED_SIDES = 64


def _reduce_window(a: Array, sliding: Sliding, identity: ArrayLike, combine: Callable[..., Array]) -> Array:
    lead = (1,) * (a.ndim - sliding.rank)
    window, stride, dilation = lead + sliding.window, lead + sliding.stride, lead + sliding.dilation
    return lax.reduce_window(a, identity, combine, window, stride, "VALID", window_dilation=dilation)


def _by_axes(reduce: Callable[..., Array], walk: JaxWalk, sliding: Sliding) -> Callable[[Array], Array]:
    taps = {}
    for axis in range(-sliding.rank, 0):
        slices = sliding.taps(axis, walk.shape[axis])
        taps[axis % len(walk.shape)] = tuple((each.start, each.stop, each.step) for each in slices)
    return partial(pooling.by_axes, reduce, taps_by_axis=taps)


def _suits_slices(a: Array, sliding: Sliding) -> bool:
    return sum(sliding.window) <= _MAX_UNROLLED_SIDES and all(isinstance(size, int) and size for size in a.shape)


@ops.window_max.rule("jax")
def _window_max(walk: JaxWalk, a: Array, **attrs: Ints) -> Array:
    sliding, fill = Sliding.of(**attrs), lowest(walk.scalar)
    # JAX cannot differentiate a dilated `reduce_window`.
    if math.prod(sliding.window) <= _MAX_FUSED_TAPS or max(sliding.dilation) > 1:
        return fold_taps(walk, a, sliding, fill, pooling.first_largest)

    def whole_windows(elements: Array) -> Array:
        largest = partial(_reduce_window, identity=fill, combine=lax.max)
        any_set = partial(_reduce_window, identity=np.False_, combine=lax.bitwise_or)
        return reducing.extreme(largest, elements, sliding, any_set)

    a = padded(jnp, a, sliding.pad_low, sliding.pad_high, fill)
    if not _suits_slices(a, sliding):
        return whole_windows(a)
    return lax.platform_dependent(a, cpu=_by_axes(pooling.largest, walk, sliding), default=whole_windows)


@ops.window_sum.rule("jax")
def _window_sum(walk: JaxWalk, a: Array, **attrs: Ints) -> Array:
    sliding = Sliding.of(**attrs)

    def whole_windows(terms: Array) -> Array:
        add_up = partial(_reduce_window, sliding=sliding, identity=np.zeros((), terms.dtype), combine=lax.add)
        return reducing.isolated(add_up, terms)

    def add_up(terms: Array) -> Array:
        terms = padded(jnp, terms, sliding.pad_low, sliding.pad_high, np.zeros((), terms.dtype))
        if not _suits_slices(terms, sliding):
            return whole_windows(terms)
        return lax.platform_dependent(terms, cpu=_by_axes(pooling.total, walk, sliding), default=whole_windows)

    return summed(add_up, a)
