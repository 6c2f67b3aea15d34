"""Elementwise functions of floats."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from ir.ops import functions as ops
from lower.kernels import wide
from lower.lowering.rules.arithmetic import elementwise

for _op, _function in {
    ops.exp: lax.exp,
    ops.expm1: lax.expm1,
    ops.log: lax.log,
    ops.log1p: lax.log1p,
    ops.sqrt: lax.sqrt,
    ops.rsqrt: lax.rsqrt,
    ops.sin: lax.sin,
    ops.cos: lax.cos,
    ops.tan: lax.tan,
    ops.asin: lax.asin,
    ops.acos: lax.acos,
    ops.atan: lax.atan,
    ops.atan2: lax.atan2,
    ops.hypot: jnp.hypot,
    ops.logaddexp: jnp.logaddexp,
    ops.sinh: lax.sinh,
    ops.cosh: lax.cosh,
    ops.tanh: lax.tanh,
    ops.asinh: lax.asinh,
    ops.acosh: lax.acosh,
    ops.atanh: lax.atanh,
    ops.erf: lax.erf,
    ops.sigmoid: lax.logistic,
    ops.floor: lax.floor,
    ops.ceil: lax.ceil,
    ops.round: partial(lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN),
}.items():
    elementwise(_op, _function)  # type: ignore[arg-type]

elementwise(ops.relu, jax.nn.relu, lambda a: wide.maximum(a, wide.constant(0, a)))
ops.stop_gradient.rule("jax")(lambda walk, a: lax.stop_gradient(a))
