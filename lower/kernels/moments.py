"""Means, variances and what norms do with them, with derivatives that keep only one array of the input's size.

XLA's CPU backend stores an array that a sum shares with any other reader, even a mere broadcast. So each sum spells its
deviations from the mean in a way of its own, and they join its kernel.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from lower.kernels.barriers import exact_divisor, stored
from lower.kernels.reducing import spread, total

Axes = tuple[int, ...]


def _mean(terms: Array, axes: Axes) -> Array:
    """A quotient, since XLA would contract a product with the subtraction after it, and not in every kernel."""
    sums = total(terms, axes, keepdims=True)
    return sums / exact_divisor(np.asarray(math.prod(terms.shape[axis] for axis in axes), terms.dtype), sums.shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def variance(x: Array, axes: Axes) -> Array:
    """It keeps the axes, with a size of 1."""
    deviations = x + spread(-_mean(x, axes), x.shape)
    return _mean(deviations * deviations, axes)


@variance.defjvp
def _variance_slope(axes: Axes, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return variance(x, axes), 2 * _mean((x - spread(_mean(x, axes), x.shape)) * dx, axes)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def standardized(rows: Array, epsilon: float) -> tuple[Array, Array]:
    """Gives each row a mean of 0 and a variance of 1. The second result is the factor that each took."""
    deviations = rows - spread(_mean(rows, (1,)), rows.shape)

    def of_shared_deviations() -> Array:
        """This form lets a GPU take the sum and the product after it as one kernel."""
        return jnp.mean(deviations * deviations, 1, keepdims=True)

    squares = lax.platform_dependent(cpu=lambda: variance(rows, (1,)), default=of_shared_deviations)
    scale = lax.rsqrt(squares + np.asarray(epsilon, rows.dtype))
    return deviations * spread(scale, rows.shape), scale


@standardized.defjvp
def _standardized_slope(epsilon: float, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    result, scale = standardized(primals[0], epsilon)
    (result,) = stored(result)  # Or XLA would keep the input as well, to compute this again.
    scaled = tangents[0] * spread(scale, result.shape)
    along = _mean(result * scaled, (1,))
    slope = scaled - spread(_mean(scaled, (1,)), result.shape) - result * spread(along, result.shape)
    return (result, scale), (slope, -scale * along)


@jax.custom_jvp
def rescaled(x: Array, mean: Array, scale: Array, shift: Array) -> Array:
    """`(x - mean) * scale + shift`. The last three have one shape, which broadcasts to that of `x`."""
    return (x - spread(mean, x.shape)) * spread(scale, x.shape) + spread(shift, x.shape)


@functools.partial(rescaled.defjvp, symbolic_zeros=True)
def _rescaled_slope(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The mean and the shift share one sum in the gradient."""
    x, mean, scale, _ = primals
    dx, dmean, dscale, dshift = (None if isinstance(each, SymbolicZero) else each for each in tangents)
    slope = jnp.zeros_like(x) if dx is None else dx * spread(scale, x.shape)
    if dscale is not None:
        slope += (x - spread(stored(mean)[0], x.shape)) * spread(dscale, x.shape)
    if dmean is not None:
        dshift = -dmean * scale if dshift is None else dshift - dmean * scale
    return rescaled(*primals), slope if dshift is None else slope + spread(dshift, x.shape)
