"""Derivatives of subgraphs, by JAX's own. The status of the subgraph's checks goes along as an aux."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ir.core.graph import Graph
from ir.ops import transforms as ops
from ir.values import Value
from lower.kernels import varying
from lower.lowering.walk import JaxWalk


def _inexact(value: Value) -> list[Array]:
    return [array for array in jax.tree.leaves(value) if jnp.issubdtype(array.dtype, jnp.inexact)]


def _with_inexact(value: Value, arrays: Sequence[Array], other: Callable[[Array], Array] = lambda x: x) -> Value:
    """Puts the arrays in the places of the value's floats and complex numbers."""
    remaining = iter(arrays)
    return jax.tree.map(lambda x: next(remaining) if jnp.issubdtype(x.dtype, jnp.inexact) else other(x), value)


def _alike(arrays: list[Array], *others: Any) -> list[Array]:
    """Under a caller's `shard_map`, each device differentiates for itself, and JAX must not sum their cotangents."""
    return functools.reduce(varying.along_with, jax.tree.leaves((arrays, others)), arrays)


def _of_inexact(walk: JaxWalk, graph: Graph, operands: Sequence[Value], count: int) -> Callable[..., Any]:
    """Gives the subgraph as a function of the floats in its first operands. Its aux is its output and its status."""
    run, key, status = walk.subroutine(graph), walk.key_for(graph), walk.status_for(graph)

    def function(arrays: Sequence[Array]) -> Any:
        output, after = run((*_with_inexact(operands[:count], arrays), *operands[count:]), key, status)
        return _alike(_inexact(output[0]), arrays), (output, after)

    return function


@ops.pull_back.rule("jax")
def _pull_back(walk: JaxWalk, cotangent: Value, *operands: Value, graph: Graph, count: int) -> Value:
    function = _of_inexact(walk, graph, operands, count)
    primals = _alike(_inexact(operands[:count]), cotangent, operands)
    values, pull, (output, status) = jax.vjp(function, primals, has_aux=True)
    walk.resume_from(status)
    (slopes,) = pull(_alike(_inexact(cotangent), values))
    return output, _with_inexact(operands[:count], slopes, jnp.zeros_like)


@ops.push_forward.rule("jax")
def _push_forward(walk: JaxWalk, tangents: Value, *operands: Value, graph: Graph) -> Value:
    function = _of_inexact(walk, graph, operands, len(tangents))
    primals = _alike(_inexact(operands[: len(tangents)]), tangents, operands)
    directions = _alike(_inexact(tangents), primals)
    if _has_own_gradient(graph):  # Which gives only the reverse mode. The transpose of that is the forward one.
        values, pull, (output, status) = jax.vjp(function, primals, has_aux=True)
        (slopes,) = jax.vjp(pull, list(map(jnp.zeros_like, values)))[1]((directions,))
    else:
        _, slopes, (output, status) = jax.jvp(function, (primals,), (directions,), has_aux=True)
    walk.resume_from(status)
    return output, _with_inexact(output[0], slopes, jnp.zeros_like)


def _has_own_gradient(graph: Graph) -> bool:
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes() if node.definition.is_custom)
    return any(
        _has_own_gradient(x.body) if x.definition.runs_as_body("jax") else x.definition.has_gradient for x in nodes
    )


@ops.call_with_key.rule("jax")
def _call_with_key(walk: JaxWalk, key: Array, *arguments: Value, graph: Graph) -> Value:
    walk.key_for(graph)  # Every subgraph that draws counts as one draw.
    result, status = walk.subroutine(graph)(arguments, key, walk.status_for(graph))
    walk.resume_from(status)
    return result
