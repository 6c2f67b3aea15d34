"""Loops as loops, and branches as branches. Each threads the status, and folds its step into the key."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.core.graph import Graph
from ir.core.registry.operation import Effect
from ir.ops import control as ops
from ir.types.dimensions import element_count, size
from ir.values import Value
from lower.kernels import loops, varying
from lower.lowering.walk import JaxWalk
from lower.runtime.status import NOT_TAKEN, OK, first_of_batch

_MAX_MAPPED_ELEMENTS = 2**20
"""`Map` goes batch by batch where one of the body's values, for all elements together, would be larger."""


def _step_key(walk: JaxWalk, key: Array | None, step: Array | int) -> Array | None:
    return None if key is None else walk.fold(key, step)


@ops.iterate.rule("jax")
def _iterate(
    walk: JaxWalk, state: Value, input: Value, *invariants: Value, graph: Graph, reverse: bool, remat: bool
) -> Value:
    run, key, length = walk.subroutine(graph), walk.key_for(graph), size(walk.node.operands[1].vector_type.length)

    def step(carried: tuple[Value, Array | None], scanned: tuple[Value, Array]) -> Value:
        (state, status), (element, number) = carried, scanned
        (state, output), status = run((state, element, *invariants), _step_key(walk, key, number), status)
        return (state, status), output

    fixed = length if isinstance(length, int) else None  # JAX 0.10 takes a symbolic length only from an array.
    numbers = None if key is None and fixed is not None else lax.iota(np.uint32, length)
    body = jax.checkpoint(step, prevent_cse=False) if remat else step
    carried = state, walk.status_for(graph)
    (state, status), outputs = varying.scan(body, carried, (input, numbers), length=fixed, reverse=reverse)
    walk.resume_from(status)
    return state, outputs


@ops.map.rule("jax")
def _map(walk: JaxWalk, input: Value, *invariants: Value, graph: Graph) -> Value:
    return _map_live(walk, None, input, *invariants, graph=graph)


@ops.map_live.rule("jax")
def _map_live(walk: JaxWalk, live: Array | None, input: Value, *invariants: Value, graph: Graph) -> Value:
    run, length = walk.subroutine(graph), size(walk.node.vector_type.length)
    key, start = walk.key_for(graph), walk.status_for(graph)

    def step(row: tuple[Value, Array]) -> tuple[Value, Array | None]:
        return run((row[0], *invariants), _step_key(walk, key, row[1]), start)

    rows = input, lax.iota(np.uint32, length)
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes() if node.operands)
    counts = (count for node in nodes if isinstance(count := element_count(node.type), int))
    batch = _MAX_MAPPED_ELEMENTS // max(1, max(counts, default=1))
    if not isinstance(length, int) or length <= batch:
        outputs, statuses = jax.vmap(step)(rows)
    else:
        outputs, statuses = lax.map(step, rows, batch_size=batch if batch > 1 else None)
    if statuses is not None:
        walk.add_status(first_of_batch(statuses if live is None else jnp.where(live[:, None], statuses, OK)))
    return outputs


@ops.cond.rule("jax")
def _cond(walk: JaxWalk, condition: Array, *operands: Value, if_true: Graph, if_false: Graph) -> Value:
    status = walk.status_for(if_true, if_false)

    def branch(graph: Graph, is_taken: Array) -> Callable[..., tuple[Value, Array | None]]:
        start = None if status is None else jnp.where(is_taken, status, NOT_TAKEN)
        key = _step_key(walk, walk.key_for(graph), 0)
        return lambda *inputs: walk.subroutine(graph)(inputs, key, start)

    result, status = varying.cond(condition, branch(if_true, condition), branch(if_false, ~condition), *operands)
    walk.resume_from(status)
    return result


class _Loop(NamedTuple):
    state: Value
    holds: Array
    """What the condition gave for `state`."""
    steps: Array
    status: Array


@ops.while_loop.rule("jax")
def _while_loop(
    walk: JaxWalk, state: Value, *invariants: Value, condition: Graph, body: Graph, max_steps: int | None
) -> Value:
    condition_key, body_key = walk.key_for(condition), walk.key_for(body)

    def tested(state: Value, steps: Array, status: Array | None) -> _Loop:
        holds, status = walk.subroutine(condition)((state, *invariants), _step_key(walk, condition_key, steps), status)
        assert status is not None  # A subroutine gives a status whenever it gets one.
        return _Loop(state, holds, steps, status)

    def is_running(loop: _Loop) -> Array:
        running = loop.holds & (loop.status[0] == 0)  # After a failure the state is garbage, and may never settle.
        return running if max_steps is None else running & (loop.steps < max_steps)

    def step(loop: _Loop) -> _Loop:
        key, start = _step_key(walk, body_key, loop.steps), jnp.where(is_running(loop), loop.status, NOT_TAKEN)
        state, status = walk.subroutine(body)((loop.state, *invariants), key, start)
        return tested(state, loop.steps + 1, status)

    loop = tested(state, jnp.uint32(0), walk.status())
    if max_steps is None:
        loop = varying.while_loop(is_running, step, loop)
        walk.resume_from(loop.status)
        message = f"{walk.where()}: reverse-mode differentiation needs a bound on the loop; pass max_steps"
        return loops.forward_mode_only(loop.state, message)
    prints = Effect.ORDERED in condition.effects | body.effects
    loop = loops.bounded_while(is_running, step, loop, max_steps, remat=not prints)
    walk.resume_from(loop.status)
    ops.check_finished(walk, ~loop.holds, max_steps)
    return loop.state
