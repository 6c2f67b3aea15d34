"""Elementwise arithmetic."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.core.registry.op import Op
from ir.ops import arithmetic as ops
from ir.ops.common import broadcast_leaf, constant_of, widen
from ir.types import bit
from ir.values import Value, Wide, map_arrays
from lower.kernels import varying, wide
from lower.kernels.bits import converted, unsigned
from lower.lowering.walk import JaxWalk

Function = Callable[..., Any]
_MAX_UNROLLED_EXPONENT = 64


def elementwise(
    op: Op,
    plain: Function,
    on_wide: Function | None = None,
    *,
    on_bits: Function | None = None,
    on_integers: Function | None = None,
    check: Callable[[JaxWalk, Value], None] | None = None,
    takes_scalars: bool = False,
) -> None:
    """Lowers an op to a function of operands of one shape. `check` gets the last operand first.

    If `plain` also `takes_scalars`, they are not broadcast, or a loop would store them at full size for its gradient.
    """

    @op.rule("jax")
    def _(walk: JaxWalk, *operands: Value) -> Value:
        if check is not None:
            check(walk, operands[-1])
        scalar = walk.node.operands[0].scalar
        special = on_wide if scalar.is_wide else on_bits if scalar is bit else scalar.is_integer and on_integers
        if takes_scalars and not special and any(operand.shape == () for operand in operands):
            return plain(*operands)
        return (special or plain)(*(broadcast_leaf(jnp, operand, walk.shape) for operand in operands))


def wrapping(function: Function) -> Function:
    return lambda *operands: converted(function(*map(unsigned, operands)), operands[0].dtype)


def _ring(op: Op, plain: Function, on_wide: Function, on_bits: Function) -> None:
    elementwise(op, plain, on_wide, on_bits=on_bits, on_integers=wrapping(plain), takes_scalars=True)


_ring(ops.add, lax.add, wide.add, lax.bitwise_xor)
_ring(ops.subtract, lax.sub, wide.subtract, lax.bitwise_xor)
_ring(ops.multiply, lax.mul, wide.multiply, lax.bitwise_and)
_ring(ops.negative, operator.neg, wide.negative, lambda a: a)

elementwise(ops.maximum, lax.max, wide.maximum, on_bits=lax.bitwise_or)
elementwise(ops.minimum, lax.min, wide.minimum, on_bits=lax.bitwise_and)
elementwise(ops.absolute, lax.abs, wide.absolute, on_integers=lambda a: lax.select(a < 0, wrapping(operator.neg)(a), a))
elementwise(ops.sign, lax.sign, wide.sign)

elementwise(ops.bitwise_and, lax.bitwise_and, partial(map_arrays, lax.bitwise_and))
elementwise(ops.bitwise_or, lax.bitwise_or, partial(map_arrays, lax.bitwise_or))
elementwise(ops.bitwise_xor, lax.bitwise_xor, partial(map_arrays, lax.bitwise_xor))
elementwise(ops.bitwise_not, lax.bitwise_not, partial(map_arrays, lax.bitwise_not))

elementwise(ops.shift_left, wrapping(lax.shift_left), lambda a, b: wide.shift_left(a, wide.shift_amount(b)))
elementwise(ops.shift_right, jnp.right_shift, lambda a, b: wide.shift_right(a, wide.shift_amount(b)))

_division = partial(elementwise, check=ops.check_divisor)
_division(ops.divide, lax.div, lambda a, b: wide.divide(a, b)[0])
_division(ops.fmod, lax.rem, lambda a, b: wide.divide(a, b)[1])
_division(ops.floor_divide, jnp.floor_divide, lambda a, b: wide.floor_divide(a, b)[0])
_division(ops.modulo, jnp.remainder, lambda a, b: wide.floor_divide(a, b)[1])


@ops.power.rule("jax")
def _power(walk: JaxWalk, a: Array, b: Array) -> Array:
    ops.check_exponent(walk, b)
    a, b = jnp.broadcast_arrays(a, b)
    is_float = walk.scalar.is_inexact
    known = constant_of(walk.node.operands[1])
    if known is not None and known.size == 1 and complex(known.item()) in range(_MAX_UNROLLED_EXPONENT):
        raise_to = partial(lax.integer_pow, y=int(complex(known.item()).real))
        return raise_to(widen(a)).astype(a.dtype) if is_float else wrapping(raise_to)(a)
    return lax.pow(a, b) if is_float else wrapping(_square_and_multiply)(a, b)


def _square_and_multiply(base: Array, exponent: Array) -> Array:
    def next_bit(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        result, square, rest = state
        return jnp.where(rest & 1, result * square, result), square * square, rest >> 1

    return varying.fori_loop(0, 8 * base.dtype.itemsize, next_bit, (jnp.ones_like(base), base, exponent))[0]


@ops.truncate.rule("jax")
def _truncate(walk: JaxWalk, a: Value, *, scale: int) -> Value:
    scalar = walk.scalar
    if isinstance(a, Wide):
        return wide.truncate(a, scale)
    if scale == 1:
        return a
    if scale <= scalar.max:
        return lax.div(a, np.array(scale, scalar.dtype))
    return -(a == scalar.dtype.type(scalar.min)).astype(a.dtype) if scale == -scalar.min else jnp.zeros_like(a)
