"""What the op families share: checks for type rules, and helpers for NumPy meanings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.types import ArrayType, Dim, ScalarType
from ir.types.dimensions import broadcast
from ir.values import Array, Value, Wide, from_integers, map_arrays, to_integers

Kinds = tuple[str, ...]
INTEGERS: Kinds = ("unsigned", "signed")
FLOATS: Kinds = ("float",)
NUMBERS: Kinds = (*INTEGERS, *FLOATS)
EXACT: Kinds = ("bit", *INTEGERS)
ANY: Kinds = ("bit", *NUMBERS)

_KIND_NAMES = {INTEGERS: "integers", FLOATS: "floats", NUMBERS: "integers or floats", EXACT: "bits or integers"}


def require_kind(leaf: ArrayType, kinds: Kinds, *, max_bits: int = 128) -> None:
    """A complex number counts as its parts do. Whether an op takes any is its trait."""
    if leaf.scalar.real.kind not in kinds:
        raise GraphError(f"expected {_KIND_NAMES[kinds]}, got {leaf}; convert it with cast")
    if leaf.widest > max_bits:
        raise GraphError(f"expected elements of at most {max_bits} bits, got {leaf}; convert it with cast")


def require_rank(leaf: ArrayType, least: int, what: str = "an array") -> None:
    if leaf.rank < least:
        raise GraphError(f"expected {what} of rank {least} or more, got {leaf}")


def common_scalar(*leaves: ArrayType) -> ScalarType:
    for leaf in leaves:
        if leaf.scalar is not leaves[0].scalar:
            raise GraphError(
                f"scalar types differ, {leaves[0].scalar} and {leaf.scalar}; nothing converts implicitly, so use cast"
            )
    return leaves[0].scalar


def broadcast_type(*leaves: ArrayType) -> ArrayType:
    if all(leaf == leaves[0] for leaf in leaves[1:]):
        return leaves[0]
    scalar = common_scalar(*leaves)
    return ArrayType(broadcast(*(leaf.shape for leaf in leaves)), scalar)


def constant_of(node: Node) -> Value | None:
    return node.attrs["value"].value if node.op == "Constant" else None


def fails_unless_in_range(indices: Node, length: Dim) -> Effect:
    """Indexing cannot fail when the indices are constant and in range, or their type holds no others."""
    known = constant_of(indices)
    if known is None:
        low, high = indices.scalar.min, indices.scalar.max
    else:
        low, high = (int(known.min()), int(known.max())) if known.size else (0, -1)
    return Effect.PURE if isinstance(length, int) and low >= 0 and high < length else Effect.FAILS


def in_range(indices: Array, length: Dim) -> Array:
    ok = indices >= 0
    if not isinstance(length, int):  # A symbolic size, under export.
        ok &= indices.astype(np.int32 if indices.dtype.itemsize < 4 else indices.dtype) < length
    elif length <= np.iinfo(indices.dtype).max:
        ok &= indices < indices.dtype.type(length)
    return ok


def is_transposed(node: Node) -> bool:
    """Whether this is a matrix that lies in memory as its transpose."""
    return node.op == "PermuteAxes" and len(node.shape) == 2 and node.attrs["axes"][0] % 2 == 1


def checked_indices(walk: Walk, indices: Array, length: int, what: str = "index") -> Array:
    """The indices in the dtype that backends index with, once they are checked to lie below `length`."""

    def check() -> Array:
        walk.check(in_range(indices, length), f"{what} {{value}} is out of range for a length of {length}", indices)
        return indices.astype(np.int64 if isinstance(length, int) and length >= 2**31 else np.int32)

    return walk.check_once(indices, length, check)


def broadcast_leaf(xp: Any, leaf: Value, shape: tuple[int, ...]) -> Value:
    return leaf if leaf.shape == shape else map_arrays(lambda array: xp.broadcast_to(array, shape), leaf)


def select(xp: Any, mask: Array, chosen: Value, other: Value) -> Value:
    return map_arrays(lambda first, second: xp.where(mask, first, second), chosen, other)


def masked(xp: Any, mask: Array, leaf: Value) -> Value:
    """The leaf where the mask, which broadcasts against it, is 1. Zero elsewhere."""
    return map_arrays(lambda array: xp.where(mask, array, xp.zeros((), array.dtype)), leaf)


def compute(function: Callable[..., Any], result: ScalarType, *leaves: Value) -> Value:
    """Applies a NumPy function: to Python integers for 128 bits, and in `f32` for the half types."""
    if isinstance(leaves[0], Wide):
        # The extra axis keeps NumPy from turning lone Python integers into 64-bit ones.
        answer = np.asarray(function(*(to_integers(leaf)[None] for leaf in leaves)))[0]
        return from_integers(answer, result) if result.is_wide else np.asarray(answer, result.dtype)
    return np.asarray(function(*map(widen, leaves))).astype(result.dtype, copy=False)


def widen(array: Array) -> Array:
    """Half-precision floats as `f32`; anything else as it is."""
    is_half = array.dtype.itemsize == 2 and array.dtype.kind not in "iu"
    return array.astype(np.float32) if is_half else array
