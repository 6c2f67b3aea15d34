"""Ensembles of decision trees."""

import jax.numpy as jnp
from jax import Array, lax

from ir.ops import forests as ops
from lower.kernels.forests import in_order, over_leaves
from lower.lowering.walk import JaxWalk


@ops.forest.rule("jax")
def _forest(
    walk: JaxWalk, rows: Array, features: Array, limits: Array, children: Array, leaves: Array, *, combine: str
) -> Array:
    ops.check_trees(walk, rows, features, children, leaves)
    groups, trees, count, width = leaves.shape
    starts = jnp.arange(groups * trees, dtype=jnp.int32)[:, None] * count

    join = {"sum": jnp.add, "min": jnp.minimum, "max": jnp.maximum}[combine]

    def combined(reached: Array) -> Array:
        values = leaves.reshape(-1, width).at[starts + reached].get(mode="clip").reshape(groups, trees, -1, width)
        return in_order(join, values.swapaxes(0, 1)).swapaxes(0, 1)

    flat = (lax.stop_gradient(each).reshape(groups * trees, *each.shape[2:]) for each in (features, limits, children))
    return over_leaves(combined, lax.stop_gradient(rows), *flat)
