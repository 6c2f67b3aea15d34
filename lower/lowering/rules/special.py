"""Special functions. Half types compute in `f32`."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jax.scipy.special
from jax import Array, lax

from ir.ops import special as ops
from lower.lowering.walk import JaxWalk


def _in_f32(function: Callable[..., Array], walk: JaxWalk, *operands: Array, **attrs: Any) -> Array:
    wide = jnp.float64 if walk.scalar.bits == 64 else jnp.float32
    return function(*(jnp.broadcast_to(x, walk.shape).astype(wide) for x in operands), **attrs).astype(
        walk.scalar.dtype
    )


def _reflected(series: Callable[[Array], Array], sign: Array | int, at_pole: float, b: Array) -> Array:
    """XLA's sum of `(b + k) ** -s` is wrong for a negative `b`, so those terms are summed from the other side."""
    is_pole, is_negative = (b <= 0) & (b == jnp.floor(b)), (b < 0) & (b != jnp.floor(b))
    low = jnp.where(is_negative, b, -0.5)
    fraction = low - jnp.floor(low)
    below = jnp.where(is_negative, sign * (series(1 - fraction) - series(1 - low)), 0)
    return jnp.where(is_pole, at_pole, series(jnp.where(is_negative, fraction, jnp.where(is_pole, 1, b))) + below)


def _polygamma(a: Array, n: int) -> Array:
    sign = (-1) ** (n + 1)
    return _reflected(lambda x: lax.polygamma(jnp.full_like(x, n), x), sign, sign * jnp.inf, a)


@jax.custom_jvp
def _digamma(a: Array) -> Array:
    return jnp.where(a == 0, -jnp.copysign(jnp.inf, a), lax.digamma(a))


@jax.custom_jvp
def _lgamma(a: Array) -> Array:
    return lax.lgamma(a)


_digamma.defjvps(lambda tangent, _, a: tangent * _polygamma(a, 1))
_lgamma.defjvps(lambda tangent, _, a: tangent * _digamma(a))


def _zeta(a: Array, b: Array) -> Array:
    total = _reflected(lambda x: jax.scipy.special.zeta(a, x), 1 - 2 * lax.stop_gradient(a % 2), jnp.inf, b)
    is_undefined = (a < 1) | ((b < 0) & (b != jnp.floor(b)) & (a != jnp.floor(a)))
    return jnp.where(a == 1, jnp.inf, jnp.where(is_undefined, jnp.nan, total))


_FUNCTIONS: dict[Any, Callable[..., Array]] = {
    ops.erfc: lax.erfc,
    ops.erfinv: lax.erf_inv,
    ops.ndtri: jax.scipy.special.ndtri,
    ops.lgamma: _lgamma,
    ops.digamma: _digamma,
    ops.polygamma: _polygamma,
    ops.igamma: lax.igamma,
    ops.igammac: lax.igammac,
    ops.zeta: _zeta,
    ops.bessel_i0e: lax.bessel_i0e,
    ops.bessel_i1e: lax.bessel_i1e,
}
for _op, _function in _FUNCTIONS.items():
    _op.rule("jax")(functools.partial(_in_f32, _function))
