"""Elementwise arithmetic and sums on 128-bit integers."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.values import Wide, map_arrays
from lower.kernels import limbs, varying
from lower.kernels.bits import rounded_to_odd

_LOW_32 = np.uint64(2**32 - 1)


def constant(number: int, like: Wide) -> Wide:
    high, low = divmod(number % 2**128, 2**64)
    return Wide(jnp.asarray(np.uint64(low)), jnp.asarray(np.uint64(high)), like.signed)


def broadcast(*operands: Wide) -> list[Wide]:
    shape = jnp.broadcast_shapes(*(operand.shape for operand in operands))
    return [map_arrays(lambda half: jnp.broadcast_to(half, shape), operand) for operand in operands]


def select(mask: Array, a: Wide, b: Wide) -> Wide:
    return Wide(jnp.where(mask, a.low, b.low), jnp.where(mask, a.high, b.high), a.signed)


def add(a: Wide, b: Wide) -> Wide:
    low, high = limbs.add((a.low, a.high), (b.low, b.high))
    return Wide(low, high, a.signed)


def subtract(a: Wide, b: Wide) -> Wide:
    return Wide(a.low - b.low, a.high - b.high - (a.low < b.low), a.signed)


def multiply(a: Wide, b: Wide) -> Wide:
    low, high = limbs.multiply((a.low, a.high), (b.low, b.high))
    return Wide(low, high, a.signed)


def negative(a: Wide) -> Wide:
    return subtract(constant(0, a), a)


def negate_where(mask: Array, a: Wide) -> Wide:
    return select(mask, negative(a), a)


def is_negative(a: Wide) -> Array:
    return (a.high >> 63 != 0) & a.signed


def is_nonzero(a: Wide) -> Array:
    return a.low | a.high != 0


def absolute(a: Wide) -> Wide:
    return negate_where(is_negative(a), a)


def sign(a: Wide) -> Wide:
    return negate_where(is_negative(a), extend(is_nonzero(a), a.signed))


def equal(a: Wide, b: Wide) -> Array:
    return (a.low == b.low) & (a.high == b.high)


def less(a: Wide, b: Wide) -> Array:
    dtype = np.int64 if a.signed else np.uint64
    return (a.high.astype(dtype) < b.high.astype(dtype)) | ((a.high == b.high) & (a.low < b.low))


def maximum(a: Wide, b: Wide) -> Wide:
    return select(less(a, b), b, a)


def minimum(a: Wide, b: Wide) -> Wide:
    return select(less(a, b), a, b)


# XLA shifts every bit out when an amount is 64 or more, as one that wrapped below zero is.


def shift_left(a: Wide, amount: Array) -> Wide:
    high = a.high << amount | a.low >> 64 - amount | a.low << amount - 64
    return Wide(a.low << amount, high, a.signed)


def shift_right(a: Wide, amount: Array) -> Wide:
    fill = -is_negative(a).astype(np.uint64)
    low, high = a.low ^ fill, a.high ^ fill
    return Wide((low >> amount | high << 64 - amount | high >> amount - 64) ^ fill, high >> amount ^ fill, a.signed)


def shift_amount(amount: Wide) -> Array:
    return jnp.where(amount.high == 0, jnp.minimum(amount.low, 128), 128)


def _magnitude(a: Wide) -> Wide:
    return _with_sign(absolute(a), False)


def _with_sign(a: Wide, signed: bool) -> Wide:
    return Wide(a.low, a.high, signed)


@jax.jit
def divide(a: Wide, b: Wide) -> tuple[Wide, Wide]:
    """The quotient rounded toward zero, and the remainder, by long division."""
    dividend, divisor = broadcast(_magnitude(a), _magnitude(b))
    one = jnp.uint64(1)

    def next_bit(_: Array, state: tuple[Wide, Wide]) -> tuple[Wide, Wide]:
        digits, rest = state  # The dividend leaves `digits` at the top as the quotient enters at the bottom.
        overflows = rest.high >> 63 != 0
        rest = add(shift_left(rest, one), extend(digits.high >> 63, False))
        fits = overflows | ~less(rest, divisor)
        return add(shift_left(digits, one), extend(fits, False)), select(fits, subtract(rest, divisor), rest)

    quotient, rest = varying.fori_loop(0, 128, next_bit, (dividend, map_arrays(jnp.zeros_like, dividend)))
    quotient, rest = negate_where(is_negative(a) ^ is_negative(b), quotient), negate_where(is_negative(a), rest)
    return _with_sign(quotient, a.signed), _with_sign(rest, a.signed)


def floor_divide(a: Wide, b: Wide) -> tuple[Wide, Wide]:
    """Python's `divmod`."""
    quotient, rest = divide(a, b)
    too_high = is_nonzero(rest) & (is_negative(rest) ^ is_negative(b))
    return subtract(quotient, extend(too_high, a.signed)), select(too_high, add(rest, b), rest)


def truncate(a: Wide, scale: int) -> Wide:
    """Division by a positive constant, toward zero."""
    magnitude = _magnitude(a)
    if scale & scale - 1 == 0:
        quotient = shift_right(magnitude, jnp.uint64(scale.bit_length() - 1))
    elif scale < 2**32:
        rest, digits = jnp.uint64(0), []
        for quarter in _quarters(magnitude)[::-1]:
            digit, rest = jnp.divmod(rest << 32 | quarter, np.uint64(scale))
            digits.append(digit)
        quotient = Wide(digits[2] << 32 | digits[3], digits[0] << 32 | digits[1], False)
    else:
        quotient, _ = divide(magnitude, constant(scale, magnitude))
    return _with_sign(negate_where(is_negative(a), quotient), a.signed)


def _quarters(a: Wide) -> list[Array]:
    return [a.low & _LOW_32, a.low >> 32, a.high & _LOW_32, a.high >> 32]


def summed(add_up: Callable[..., Array], *operands: Wide) -> Wide:
    """Applies a sum of fewer than 2^32 terms, such as `cumsum`, to each 32-bit quarter, and then carries."""
    sums = [add_up(*quarters) for quarters in zip(*map(_quarters, operands), strict=True)]
    signed = operands[0].signed
    return add(Wide(sums[0], sums[2] + (sums[3] << 32), signed), Wide(sums[1] << 32, sums[1] >> 32, signed))


def reduce(combine: Callable[[Wide, Wide], Wide], a: Wide, identity: int, axes: Sequence[int]) -> Wide:
    result: Wide = lax.reduce(a, constant(identity, a), combine, tuple(axes))
    return result


def extend(a: Array, signed: bool) -> Wide:
    """Bits or narrower integers, with their values kept."""
    return Wide(a.astype(np.uint64), -(a < 0).astype(np.uint64), signed)


def to_float(a: Wide, dtype: Any) -> Array:
    magnitude = _magnitude(a)
    spare = 64 - lax.clz(magnitude.high)
    # A 1 in the last place stands for all the bits that are shifted out, so that the result is rounded once.
    leading = shift_right(magnitude, spare).low | (magnitude.low << 64 - spare != 0).astype(np.uint64)
    work = np.float64 if dtype == np.float64 else np.float32
    size = rounded_to_odd(leading) if dtype.itemsize == 2 else leading.astype(work)
    for part in spare // 2, spare - spare // 2:
        size *= (jnp.uint64(1) << part).astype(work)
    return jnp.where(is_negative(a), -size, size).astype(dtype)


def from_float(x: Array, signed: bool) -> Wide:
    """Rounds toward zero, stops at the type's limits, and gives 0 for NaN."""
    x = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
    size = jnp.where(jnp.isnan(x), 0, jnp.abs(x))
    high = jnp.floor(size * 2.0**-64)
    inside = negate_where(x < 0, Wide((size - high * 2.0**64).astype(np.uint64), high.astype(np.uint64), signed))
    least, beyond = (-(2**127), 2**127) if signed else (0, 2**128)
    inside = select(x <= float(least), constant(least, inside), inside)
    return select(x / 2 >= beyond / 2, constant(beyond - 1, inside), inside)  # No `f32` holds 2^128.
