"""Reductions and prefix sums."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.core.registry.op import Op
from ir.core.registry.signature import Ints
from ir.ops import reductions as ops
from ir.ops.common import widen
from ir.types import ScalarType
from ir.types.dimensions import normalize_axes
from ir.values import Value, Wide, map_arrays
from lower.kernels import ranking, reducing, wide
from lower.kernels.bits import converted, unsigned
from lower.lowering.walk import JaxWalk

Reduce = Callable[[Value, Ints, ScalarType], Value]


def summed(add_up: Callable[..., Array], *operands: Value) -> Value:
    """Applies a sum that keeps its dtype, such as `cumsum`, as the operands' ring has it."""
    if isinstance(operands[0], Wide):
        return wide.summed(add_up, *operands)
    dtype = operands[0].dtype
    if jnp.issubdtype(dtype, jnp.inexact):
        return add_up(*map(widen, operands)).astype(dtype)
    total = add_up(*map(unsigned, operands))
    return converted(total & 1 if dtype == np.bool_ else total, dtype)


def _sum(a: Value, axes: Ints, scalar: ScalarType) -> Value:
    return summed(lambda terms: reducing.total(terms, axes), a)


def _prod(a: Value, axes: Ints, scalar: ScalarType) -> Value:
    if isinstance(a, Wide):
        return wide.reduce(wide.multiply, a, 1, axes)
    factors = widen(a) if scalar.is_inexact else unsigned(a)
    return converted(jnp.prod(factors, axes, factors.dtype), a.dtype)


def _max(a: Value, axes: Ints, scalar: ScalarType) -> Value:
    return wide.reduce(wide.maximum, a, scalar.min, axes) if isinstance(a, Wide) else reducing.extreme(jnp.max, a, axes)


def _min(a: Value, axes: Ints, scalar: ScalarType) -> Value:
    return wide.reduce(wide.minimum, a, scalar.max, axes) if isinstance(a, Wide) else reducing.extreme(jnp.min, a, axes)


def _reduction(op: Op, reduce: Reduce) -> None:
    @op.rule("jax")
    def _(walk: JaxWalk, a: Value, *, axes: Ints | None, keepdims: bool) -> Value:
        axes = tuple(sorted(normalize_axes(axes, len(a.shape))))
        reduced = reduce(a, axes, walk.scalar) if axes else a
        return map_arrays(lambda array: array.reshape(walk.shape), reduced)


def _position(op: Op, find: Callable[..., Array], extreme: Reduce) -> None:
    @op.rule("jax")
    def _(walk: JaxWalk, a: Value, *, axis: int, keepdims: bool) -> Array:
        axis %= len(a.shape)
        if isinstance(a, Wide):
            best = map_arrays(partial(jnp.expand_dims, axis=axis), extreme(a, (axis,), walk.node.operands[0].scalar))
            return lax.argmax(wide.equal(a, best), axis, np.int32).reshape(walk.shape)
        plain = partial(find, axis=axis, index_dtype=np.int32)
        if axis < a.ndim - 1 or a.dtype not in (np.float32, np.float64) or not ranking.has_long_rows(a):
            return plain(a).reshape(walk.shape)
        by_blocks = partial(ranking.position, find, jnp.max if op is ops.argmax else jnp.min)
        return lax.platform_dependent(lax.stop_gradient(a), cpu=by_blocks, default=plain).reshape(walk.shape)


_reduction(ops.sum, _sum)
_reduction(ops.prod, _prod)
_reduction(ops.max, _max)
_reduction(ops.min, _min)
_position(ops.argmax, lax.argmax, _max)
_position(ops.argmin, lax.argmin, _min)
ops.cum_sum.rule("jax")(lambda walk, a, *, axis: summed(partial(lax.cumsum, axis=axis % len(a.shape)), a))


@ops.cum_prod.rule("jax")
def _cum_prod(walk: JaxWalk, a: Array, *, axis: int) -> Array:
    return converted(lax.cumprod(widen(a) if walk.scalar.is_inexact else unsigned(a), axis % a.ndim), a.dtype)
