"""The fences that `lower.passes.fences` places."""

import jax

from ir.values import Value
from lower.kernels.barriers import stored, stored_everywhere
from lower.lowering.walk import JaxWalk
from lower.passes.fences import fence


@fence.rule("jax")
def _fence(walk: JaxWalk, *values: Value, everywhere: bool) -> Value:
    arrays, structure = jax.tree.flatten(values)
    return jax.tree.unflatten(structure, (stored_everywhere if everywhere else stored)(*arrays))
