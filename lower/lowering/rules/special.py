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


_FUNCTIONS: dict[Any, Callable[..., Array]] = {
    ops.erfc: lax.erfc,
    ops.erfinv: lax.erf_inv,
    ops.ndtri: jax.scipy.special.ndtri,
    ops.lgamma: lax.lgamma,
    ops.digamma: lambda a: jnp.where(a == 0, -jnp.copysign(jnp.inf, a), lax.digamma(a)),
    ops.polygamma: lambda a, n: lax.polygamma(jnp.full_like(a, n), a),
    ops.igamma: lax.igamma,
    ops.igammac: lax.igammac,
    ops.zeta: jax.scipy.special.zeta,
    ops.bessel_i0e: lax.bessel_i0e,
    ops.bessel_i1e: lax.bessel_i1e,
}
for _op, _function in _FUNCTIONS.items():
    _op.rule("jax")(functools.partial(_in_f32, _function))
