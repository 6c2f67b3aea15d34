"""Decision trees. Rows go through all trees a block at a time, so the program's size does not grow with the trees."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from lower.kernels import varying

_BLOCK_ELEMENTS = 2**18
"""Rows times trees: the places of one block then stay in a core's cache."""
_OPEN_BLOCK = 32
_MAX_SWEPT_BRANCHES, _MIN_SWEPT_ROWS, _UNROLLED = 256, 16, 8


def over_leaves(
    combine: Callable[[Array], Array], rows: Array, features: Array, limits: Array, children: Array
) -> Array:
    """Joins `combine` of each block's `[trees, rows]` numbers of leaves, which has the rows on its first axis."""
    (length, width), (trees, branches) = rows.shape, features.shape
    is_fixed = isinstance(length, int)
    block = _even_block(length, max(_BLOCK_ELEMENTS // trees, 64)) if is_fixed else _OPEN_BLOCK
    reach = _swept if is_fixed and branches <= _MAX_SWEPT_BRANCHES and block >= _MIN_SWEPT_ROWS else _walked
    blocks = (length + block - 1) // block
    columns = jnp.pad(rows, [(0, blocks * block - length), (0, 0)]).reshape(blocks, block, width).mT
    _, results = varying.scan(
        lambda _, own: ((), combine(reach(own, features, limits, children) - branches)), (), columns
    )
    joined: Array = results.reshape(blocks * block, *results.shape[2:])[:length]
    return joined


def in_order(join: Callable[[Array, Array], Array], values: Array) -> Array:
    """Joins along the first axis, one by one. Votes that tie then sum to the same float, whichever trees cast them."""
    total: Array = varying.scan(lambda done, own: (join(done, own), None), values[0], values[1:], unroll=_UNROLLED)[0]
    return total


def _even_block(length: int, most: int) -> int:
    return max(-(-length // max(-(-length // most), 1)), 1)


def _swept(columns: Array, features: Array, limits: Array, children: Array) -> Array:
    """Tries every branch on all rows. That reads whole columns, and is 40 times quicker for each step than a gather."""

    def step(at: Array, branch: Any) -> tuple[Array, None]:
        number, feature, limit, first, second = branch
        goes_on = columns.at[feature].get(mode="clip") > limit[:, None]
        return jnp.where(at == number, jnp.where(goes_on, second[:, None], first[:, None]), at), None

    trees, branches = features.shape
    listed = jnp.arange(branches, dtype=jnp.int32), features.T, limits.T, *children.T
    return varying.scan(step, jnp.zeros((trees, columns.shape[1]), jnp.int32), listed, unroll=_UNROLLED)[0]


def _walked(columns: Array, features: Array, limits: Array, children: Array) -> Array:
    trees, branches = features.shape
    starts = jnp.arange(trees, dtype=jnp.int32)[:, None] * branches

    def step(at: Array) -> Array:
        own = starts + jnp.minimum(at, branches - 1)
        feature, limit = (each.ravel().at[own].get(mode="clip") for each in (features, limits))
        goes_on = jnp.take_along_axis(columns, feature, 0, mode="clip") > limit
        child = children.ravel().at[2 * own + goes_on.astype(jnp.int32)].get(mode="clip")
        return jnp.where(at < branches, jnp.maximum(child, at + 1), at)  # Even a faulty tree comes to an end.

    return varying.while_loop(lambda at: (at < branches).any(), step, jnp.zeros((trees, columns.shape[1]), jnp.int32))
