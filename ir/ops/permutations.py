"""Permutations: arrays of rank 1 that hold each of 0 to `n - 1` once. Anything else in their place fails the run."""

import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Indices, Length, composite, primitive
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import checked_indices, require_rank
from ir.ops.pseudorandom import random
from ir.padding.padder import Padder
from ir.padding.rules import pads_by, through_body
from ir.padding.values import Padded, check_indices
from ir.types import ArrayType, Type, i32, u64, u128
from ir.types.dimensions import merge
from ir.values import Array


@primitive("InversePermutation", effects=Effect.FAILS)
def inverse_permutation(p: Indices) -> Type:
    """The permutation with `result[p[i]] = i`."""
    if p.rank != 1:
        raise GraphError(f"a permutation must have rank 1, got {p}")
    return p


def checked_inverse(walk: Walk, positions: Array) -> Array:
    """The result, given where each number stands in the operand, or -1 if nowhere."""
    numbers = walk.xp.arange(positions.shape[0], dtype=positions.dtype)
    walk.check(positions >= 0, "expected a permutation, but {value} is missing from it", numbers)
    return positions.astype(walk.scalar.dtype)


@inverse_permutation.rule("numpy")
def _inverse_permutation(walk: Walk, p: Array) -> Array:
    indices = checked_indices(walk, p, len(p))
    positions = np.full(len(p), -1)
    positions[indices] = np.arange(len(p))
    return checked_inverse(walk, positions)


def _permuted_type(a: ArrayType, p: ArrayType) -> Type:
    require_rank(a, 1)
    inverse_permutation.type_rule(p)
    return a.with_shape((merge([a.shape[0], p.shape[0]], "the number of rows and of indices"), *a.shape[1:]))


@primitive("ApplyPermutation", effects=Effect.FAILS)
def apply_permutation(a: ArrayType, p: Indices, *, inverse: bool = False) -> Type:
    """Reorders rows: `result[i] = a[p[i]]`, or with `inverse`, `result[p[i]] = a[i]`."""
    return _permuted_type(a, p)


@composite(apply_permutation)
def _apply_permutation(a: Node, p: Node, *, inverse: bool) -> Node:
    inverted = inverse_permutation(p)  # Which checks `p`, even when nothing reads it.
    return a.gather(inverted if inverse else p)


@primitive("ApplyInversePermutation", effects=Effect.FAILS)
def apply_inverse_permutation(a: ArrayType, p: Indices) -> Type:
    """Reorders rows: `result[p[i]] = a[i]`."""
    return _permuted_type(a, p)


composite(apply_inverse_permutation)(lambda a, p: _apply_permutation(a, p, inverse=True))


@primitive("RandomPermutation", effects=Effect.RANDOM)
def random_permutation(*, n: Length) -> Type:
    """A uniform permutation of 0 to `n - 1`, as `u64`."""
    return u64[n]


@composite(random_permutation)
def _random_permutation(*, n: int) -> Node:
    noise = random(type=u128[n])
    table = noise.graph.create_named_tuple({"noise": noise, "numbers": noise.graph.arange(n, u64)})
    return table.sort_by_integer_key("noise")["numbers"]


pads_by(through_body, apply_permutation, apply_inverse_permutation, random_permutation)


@inverse_permutation.rule("padding")
def _padded_inverse(p: Padder, a: Padded) -> Node:
    check_indices(a, a.shape[0])
    steps = p.graph.arange(a.node.shape[0])
    return p.apply(p.sizes.below(a.shape[0]).where(a.node.cast(i32), steps)).cast(a.scalar)
