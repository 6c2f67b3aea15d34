"""Linear algebra."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ir.ops import complexes
from ir.ops import matrices as ops
from ir.values import Value
from lower.kernels import varying
from lower.lowering.walk import JaxWalk

complexes.complex.rule("jax")(lambda walk, real, imag: lax.complex(*jnp.broadcast_arrays(real, imag)))


def _diagonal(a: Array) -> Array:
    steps = jnp.arange(a.shape[-1], dtype=jnp.int32)
    return lax.stop_gradient(a)[..., steps, steps]


def _in_batch(walk: JaxWalk, a: Array) -> Array:
    return jnp.broadcast_to(a, (*walk.shape[:-2], *a.shape[-2:]))


@ops.solve.rule("jax")
def _solve(walk: JaxWalk, a: Array, b: Array) -> Array:
    """The factors serve the check, the solution and its derivatives."""
    if 0 in a.shape:
        return jnp.zeros(walk.shape, a.dtype)
    a, b = varying.along_with(a, b), varying.along_with(b, a)
    factors, pivots = jax.scipy.linalg.lu_factor(lax.stop_gradient(a))
    walk.check((_diagonal(factors) != 0).all(-1) | ~ops.is_finite(jnp, a), ops.SINGULAR)
    factored = _in_batch(walk, factors), jnp.broadcast_to(pivots, walk.shape[:-1])
    solution: Array = lax.custom_linear_solve(
        lambda x: jnp.matmul(a, x, precision=lax.Precision.HIGHEST),
        _in_batch(walk, b),
        lambda _, x: jax.scipy.linalg.lu_solve(factored, x),
        lambda _, x: jax.scipy.linalg.lu_solve(factored, x, trans=1),
    )
    return _where_finite(a, solution)


def _where_finite(a: Array, result: Array) -> Array:
    return jnp.where(ops.is_finite(jnp, a)[..., None, None], result, jnp.nan)


@ops.triangular_solve.rule("jax")
def _triangular_solve(walk: JaxWalk, a: Array, b: Array, *, lower: bool) -> Array:
    walk.check(_diagonal(a) != 0, ops.SINGULAR)
    return lax.linalg.triangular_solve(_in_batch(walk, a), _in_batch(walk, b), left_side=True, lower=lower)


@ops.cholesky.rule("jax")
def _cholesky(walk: JaxWalk, a: Array) -> Array:
    factor = jnp.linalg.cholesky(a)
    walk.check((_diagonal(factor).real > 0).all(-1) | ~ops.is_finite(jnp, a), ops.INDEFINITE)
    return _where_finite(a, factor)


@ops.qr.rule("jax")
def _qr(walk: JaxWalk, a: Array, *, complete: bool) -> Value:
    return tuple(jnp.linalg.qr(a, "complete" if complete and a.shape[-1] != a.shape[-2] else "reduced"))


@ops.svd.rule("jax")
def _svd(walk: JaxWalk, a: Array, *, full_matrices: bool) -> Value:
    return tuple(jnp.linalg.svd(a, full_matrices and a.shape[-1] != a.shape[-2]))


ops.slogdet.rule("jax")(lambda walk, a: tuple(jnp.linalg.slogdet(a)))
ops.eigh.rule("jax")(lambda walk, a: tuple(jnp.linalg.eigh(a)))
ops.lu.rule("jax")(lambda walk, a: tuple(lax.linalg.lu(a)[:2]))
