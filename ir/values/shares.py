"""Additive shares: CipherCore holds a secret of type `T` as a `(T, T, T)` whose members add up to it.

Ours come from an ordinary random generator, so they serve for testing and keep nothing secret.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ir.errors import InputError
from ir.types import TupleType, Type
from ir.values import Array, Value, Wide, map_arrays
from ir.values.host import read_value, to_host

Seed = int | Sequence[int] | None


def plain_type(of: Type) -> Type | None:
    """The `T` of a `(T, T, T)` without floats, and None for any other type."""
    if not isinstance(of, TupleType) or of.names is not None or len(of.elements) != 3 or len(set(of.elements)) != 1:
        return None
    return None if any(leaf.scalar.is_inexact or leaf.scalar.is_narrow for leaf in of.leaves()) else of.elements[0]


def revealed_type(of: Type) -> Type:
    if (plain := plain_type(of)) is None:
        raise InputError(f"only three shares (T,T,T) of bits or integers can be revealed, but the result is {of}")
    return plain


def input_seed(seed: int | None, position: int) -> Seed:
    """The seed for the shares of one input of a run, which differ from those of its other inputs."""
    return None if seed is None else (seed, position)


def split(value: Value, seed: Seed = None) -> Value:
    """Three uniform shares of a value."""
    generator = np.random.default_rng(None if seed is None else [int(n) % 2**64 for n in np.array(seed, object).flat])

    def noise(array: Array) -> Array:
        words = np.frombuffer(generator.bytes(array.nbytes), np.uint8)
        return (words & 1 if array.dtype == bool else words).view(array.dtype).reshape(array.shape)

    value = map_arrays(np.asarray, value)
    first, second = map_arrays(noise, value), map_arrays(noise, value)
    # In two's complement, and so for bits too, `value - x` is `~(~value + x)`.
    return first, second, map_arrays(np.asarray, _inverted(reveal((_inverted(value), first, second))))


def reveal(shares: Value) -> Value:
    """The sum of three shares."""
    first, second, third = map_arrays(np.asarray, shares)
    return _add(_add(first, second), third)


def _inverted(value: Value) -> Value:
    return map_arrays(np.invert, value)


def _add(a: Value, b: Value) -> Value:
    if isinstance(a, tuple):
        return tuple(map(_add, a, b))
    if isinstance(a, Wide):
        low = _add(a.low, b.low)
        return Wide(low, _add(_add(a.high, b.high), np.asarray(low < a.low, np.uint64)), a.signed)
    return np.asarray(np.not_equal(a, b) if a.dtype == bool else np.add(a, b))


def read_or_split(read: Callable[[Type], Any], of: Type, seed: Seed = None) -> Any:
    """What `read(of)` gives, or else, if `of` is a `(T, T, T)`, shares of what `read(T)` gives."""
    try:
        return read(of)
    except InputError as error:
        if (plain := plain_type(of)) is None:
            raise
        try:
            value, _ = read_value(read(plain), plain, "the value")
        except InputError as plain_error:
            raise InputError(f"{error}; nor is it a plain {plain} to split into shares: {plain_error}") from None
    return to_host(split(value, seed), of)
