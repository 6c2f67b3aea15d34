"""GELU. The other activations run as their bodies."""

import math

import jax
import numpy as np
from jax import Array, lax

from ir.ops import activations as ops
from lower.lowering.walk import JaxWalk

_ROOT_HALF = math.sqrt(0.5)


@ops.gelu.rule("jax")
def _gelu(walk: JaxWalk, a: Array, *, approximate: str) -> Array:
    return _exact_gelu(a) if approximate == "none" and a.dtype == np.float32 else walk.expand([a])


@jax.custom_jvp
def _exact_gelu(a: Array) -> Array:
    return a * 0.5 * (lax.erf(a * _ROOT_HALF) + 1)


@_exact_gelu.defjvp
def _exact_gelu_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The sign keeps this `erf` apart from the value's. XLA would store a shared one until the backward pass."""
    (a,), (da,) = primals, tangents
    share, density = 0.5 * (1 - lax.erf(a * -_ROOT_HALF)), lax.exp(-0.5 * a * a) * (1 / math.sqrt(2 * math.pi))
    return _exact_gelu(a), da * (share + a * density)
