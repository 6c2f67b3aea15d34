"""Inputs for trials: ordinary ones, or edge cases and then random ones of several kinds."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ir.types import ArrayType, ScalarType, Type
from ir.types.dimensions import sizes
from ir.values import Array, Value, Wide, build_value, from_integers, map_arrays, to_integers
from ir.values.host import to_host

_KINDS = 4
_FLAT_TRIALS = 5
_SMALL = (-3, 7)


def ordinary_inputs(types: Sequence[Type], trials: int, seed: int) -> Iterator[list[Any]]:
    """Floats are standard normal. Integers are 0 or 1, which suits masks and indices alike."""
    generator = np.random.default_rng(seed % 2**64)

    def draw(leaf: ArrayType) -> Value:
        if leaf.scalar.is_complex:
            return draw(leaf.scalar.real[*leaf.shape, 2]).view(leaf.scalar.dtype)[..., 0]
        if leaf.scalar.is_float:
            return generator.standard_normal(sizes(leaf.shape)).astype(leaf.scalar.dtype)
        return from_integers(generator.integers(0, 2, sizes(leaf.shape)), leaf.scalar)

    for _ in range(trials):
        yield [to_host(build_value(each, draw), each) for each in types]


def each_trial(types: list[Type], trials: int, seed: int, bits: int | None) -> Iterator[list[Any]]:
    """The inputs of `trial_inputs`, one trial at a time."""
    batches = trial_inputs(types, trials, np.random.default_rng(seed % 2**64), bits)
    for trial in range(trials):
        yield [to_host(one_trial(batch, trial), of) for batch, of in zip(batches, types, strict=True)]


def one_trial(batch: Value, trial: int) -> Value:
    return map_arrays(lambda array: np.asarray(array[trial]), batch)


def trial_inputs(types: list[Type], trials: int, generator: np.random.Generator, bits: int | None) -> list[Value]:
    """One value for each type, with a leading axis of trials. With `bits`, magnitudes stay below 2^bits.

    The first trials fill every input with one edge value. The others take turns with uniform numbers, numbers of
    a random length, small ones, which make ties and valid indices, and a mix of edge values.
    """

    def make_leaf(leaf: ArrayType) -> Value:
        scalar, shape = leaf.scalar, sizes(leaf.shape)
        if scalar.is_complex:
            return make_leaf(scalar.real[*shape, 2]).view(scalar.dtype)[..., 0]
        source = (_Floats if scalar.is_float else _Integers)(scalar, generator, bits)
        numbers = np.empty(shape, source.edges.dtype)
        for trial, edge in enumerate(source.edges[: min(trials, _FLAT_TRIALS)]):
            numbers[trial] = edge
        for kind, draw in enumerate([source.uniform, source.scaled, source.small, source.on_edges]):
            chosen = numbers[_FLAT_TRIALS + kind :: _KINDS]
            chosen[...] = draw(chosen.shape)
        return from_integers(numbers, scalar) if scalar.is_wide else numbers.astype(scalar.dtype)

    return [build_value(of, make_leaf, (trials,)) for of in types]


class _Source:
    edges: Array
    generator: np.random.Generator

    def on_edges(self, shape: tuple[int, ...]) -> Array:
        return self.generator.choice(self.edges, shape)


class _Integers(_Source):
    def __init__(self, scalar: ScalarType, generator: np.random.Generator, bits: int | None) -> None:
        limit = 2 ** min(scalar.bits if bits is None else bits, scalar.bits)
        self.generator, self.low, self.high = generator, max(scalar.min, 1 - limit), min(scalar.max, limit - 1)
        self.dtype: Any = {1: np.uint8, 128: object}.get(scalar.bits, scalar.dtype)
        root = math.isqrt(self.high) + 1
        edges = [0, 1, self.high, self.low, -1, 2, self.high - 1, self.low + 1, self.high // 2 + 1, root, -root]
        self.edges = np.array([min(max(edge, self.low), self.high) for edge in edges], self.dtype)

    def _between(self, low: int, high: int, shape: tuple[int, ...]) -> Array:
        if self.dtype is not object:
            return self.generator.integers(low, high, shape, self.dtype, endpoint=True)
        halves = self.generator.integers(0, 2**64, (2, *shape), np.uint64)
        return to_integers(Wide(halves[0], halves[1], False)) % (high - low + 1) + low

    def uniform(self, shape: tuple[int, ...]) -> Array:
        return self._between(self.low, self.high, shape)

    def scaled(self, shape: tuple[int, ...]) -> Array:
        return self.uniform(shape) >> self._between(0, max(self.high.bit_length() - 1, 0), shape)

    def small(self, shape: tuple[int, ...]) -> Array:
        return self._between(max(self.low, _SMALL[0]), min(self.high, _SMALL[1]), shape)


class _Floats(_Source):
    def __init__(self, scalar: ScalarType, generator: np.random.Generator, bits: int | None) -> None:
        limits = ml_dtypes.finfo(scalar.dtype)
        self.generator, self.high = generator, float(limits.max)
        if bits is not None and bits < limits.maxexp:
            self.high = 2.0**bits * (1 - float(limits.epsneg))
        finite = self._clipped(np.array([0, 1, self.high, -self.high, -1, -0.0, 0.5, float(limits.tiny)]))
        self.edges = finite if bits is not None else np.append(finite, [np.inf, -np.inf, np.nan])

    def _clipped(self, numbers: Array) -> Array:
        return numbers.clip(-self.high, self.high)

    def uniform(self, shape: tuple[int, ...]) -> Array:
        return self._clipped(self.generator.standard_normal(shape))

    def scaled(self, shape: tuple[int, ...]) -> Array:
        return self._clipped(self.uniform(shape) * 2.0 ** self.generator.integers(-10, 11, shape))

    def small(self, shape: tuple[int, ...]) -> Array:
        return self._clipped(self.generator.integers(*_SMALL, shape, endpoint=True).astype(float))
