"""The helpers of padded graphs that need JAX's own operations."""

import jax.numpy as jnp
from jax import Array, lax

from ir.core.graph import Graph
from ir.padding import helpers
from ir.values import Value, filled, map_arrays
from lower.kernels import varying
from lower.lowering.walk import JaxWalk
from lower.runtime.status import NOT_TAKEN


@helpers.place.rule("jax")
def _place(walk: JaxWalk, a: Value, part: Value, offset: Array, *, axis: int) -> Value:
    return map_arrays(lambda whole, written: lax.dynamic_update_slice_in_dim(whole, written, offset, axis), a, part)


@helpers.step_if.rule("jax")
def _step_if(walk: JaxWalk, is_live: Array, *inputs: Value, graph: Graph) -> Value:
    status = walk.status_for(graph)
    start = None if status is None else jnp.where(is_live, status, NOT_TAKEN)

    def step(*inputs: Value) -> tuple[Value, Array | None]:
        return walk.subroutine(graph)(inputs, walk.key, start)

    def skip(state: Value, *_: Value) -> tuple[Value, Array | None]:
        return (state, filled(jnp, walk.type.members[1])), status

    result, status = varying.cond(is_live, step, skip, *inputs)
    walk.resume_from(status)
    return result
