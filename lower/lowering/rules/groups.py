"""A dense layer by groups."""

from jax import Array

from ir.ops import groups as ops
from lower.kernels import grouped
from lower.lowering.walk import JaxWalk


@ops.grouped_linear.rule("jax")
def _grouped_linear(walk: JaxWalk, a: Array, weights: Array, ends: Array) -> Array:
    return grouped.product(a, weights, ops.checked_ends(walk, ends, a.shape[0]), walk.lowering.precision)
