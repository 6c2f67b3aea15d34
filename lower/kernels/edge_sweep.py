"""A sweep over edges as a JAX primitive whose derivatives, transposes and batches are all sweeps again.

So no transform ever sees the messages, and none can keep them. A mask applies after the function, in every one of
these sweeps, which keeps the NaN of a padding edge out of derivatives of any order.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ir.ops.edges import Edges
from lower.kernels import edge_loops
from lower.kernels.edge_loops import Sweep


def sweep_edges(sweep: Sweep, operands: Sequence[Array], edges: Edges) -> Array:
    arguments, structure = jax.tree.flatten((list(operands), edges))
    # Under `shard_map`, all arguments must vary over the same axes of the mesh.
    varying = [jax.typeof(array).manual_axis_type.varying for array in arguments]
    missing = [tuple(frozenset().union(*varying) - axes) for axes in varying]
    arguments = [lax.pcast(a, axes, to="varying") if axes else a for a, axes in zip(arguments, missing, strict=True)]
    return _primitive.bind(*arguments, sweep=sweep, structure=structure)


def _run(*arguments: Array, sweep: Sweep, structure: Any, tuning: edge_loops.Tuning = edge_loops.PORTABLE) -> Array:
    operands, edges = structure.unflatten(map(jnp.asarray, arguments))
    return edge_loops.run(sweep, operands, edges, tuning)


def _result_type(*arguments: Any, sweep: Sweep, structure: Any) -> Any:
    like = arguments[0]
    replicated = like.sharding.update(spec=jax.sharding.PartitionSpec())
    return jax.core.ShapedArray(sweep.shape, sweep.dtype, sharding=replicated, manual_axis_type=like.manual_axis_type)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, sweep: Sweep, structure: Any) -> tuple[Array, Any]:
    operands, edges = structure.unflatten(primals)
    if sweep.combine != "add":  # The derivative finds the extremes by computing the messages again.
        sweep = replace(sweep, is_repeatable=True)
    result = sweep_edges(sweep, operands, edges)
    moving = [(i, tangent) for i, tangent in enumerate(tangents[: len(operands)]) if not isinstance(tangent, ad.Zero)]
    if not moving or not jnp.issubdtype(sweep.dtype, jnp.floating):
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())

    ties = None
    if sweep.combine != "add":
        sweep, operands, ties = over_extremes(sweep, operands, edges, result)
    terms = []
    for position, tangent in moving:
        function, places = _derivative(sweep.function, position), (*sweep.places, sweep.places[position])
        terms.append(sweep_edges(replace(sweep, function=function, places=places), [*operands, tangent], edges))
    total = functools.reduce(operator.add, terms)
    return result, total if ties is None else total / jnp.maximum(ties, 1).astype(total.dtype)


def over_extremes(sweep: Sweep, operands: list[Array], edges: Edges, peaks: Array) -> tuple[Sweep, list[Array], Array]:
    """The sweep that sums the messages which equal their row's extreme, its operands, and how many there are."""

    def is_extreme(*rows: Array) -> Array:
        return sweep.function(*rows[:-1]) == rows[-1]

    def if_extreme(*rows: Array) -> Array:
        return jnp.where(is_extreme(*rows), sweep.function(*rows[:-1]), 0)

    operands = [*operands, lax.stop_gradient(peaks)]
    summing = replace(sweep, function=if_extreme, places=(*sweep.places, sweep.into), combine="add")
    return summing, operands, sweep_edges(replace(summing, function=is_extreme, dtype=np.dtype("i4")), operands, edges)


def _derivative(function: Callable[..., Array], position: int) -> Callable[..., Array]:
    """The derivative in one argument, along a tangent that comes as a further, last one."""

    def derivative(*arguments: Array) -> Array:
        *rows, tangent = arguments

        def of_one(row: Array) -> Array:
            return function(*rows[:position], row, *rows[position + 1 :])

        return jax.jvp(of_one, (rows[position],), (tangent,))[1]

    return derivative


def _transpose(cotangent: Any, *arguments: Any, sweep: Sweep, structure: Any) -> list[Array | None]:
    """An elementwise linear function is its own transpose, so the operand and the result just change places."""
    if sweep.combine != "add":
        raise NotImplementedError(f"the {sweep.combine} of messages is not linear, so it has no transpose")
    known = [jnp.zeros(a.aval.shape, a.aval.dtype) if ad.is_undefined_primal(a) else a for a in arguments]
    operands, edges = structure.unflatten(known)

    def cotangent_of(position: int) -> Array:
        places = (*sweep.places[:position], sweep.into, *sweep.places[position + 1 :])
        operand = operands[position]
        swapped = replace(sweep, places=places, into=sweep.places[position], shape=operand.shape, dtype=operand.dtype)
        return sweep_edges(swapped, [*operands[:position], cotangent, *operands[position + 1 :]], edges)

    is_wanted = [ad.is_undefined_primal(a) and not isinstance(cotangent, ad.Zero) for a in arguments]
    return [cotangent_of(position) if wanted else None for position, wanted in enumerate(is_wanted)]


def _batch(arguments: Sequence[Array], axes: Sequence[Any], *, sweep: Sweep, structure: Any) -> tuple[Array, int]:
    size = next(array.shape[axis] for array, axis in zip(arguments, axes, strict=True) if axis is not None)
    if any(axis is not None for axis in axes[len(sweep.places) :]):
        stacked = [_batch_at(0, size, array, axis) for array, axis in zip(arguments, axes, strict=True)]
        operands, edges = structure.unflatten(stacked)
        return _over_union(sweep, operands, edges, size), 0
    # With the same edges throughout, the batch is one more axis of the features.
    operands, edges = structure.unflatten(arguments)
    operands = [_batch_at(1, 1, array, axis) for array, axis in zip(operands, axes, strict=False)]
    return sweep_edges(replace(sweep, shape=(sweep.shape[0], size, *sweep.shape[1:])), operands, edges), 1


def _batch_at(position: int, size: int, array: Array, axis: int | None) -> Array:
    if axis is not None:
        return jnp.moveaxis(array, axis, position)
    return jnp.broadcast_to(jnp.expand_dims(array, position), (*array.shape[:position], size, *array.shape[position:]))


def _over_union(sweep: Sweep, operands: list[Array], edges: Edges, size: int) -> Array:
    """A batch of graphs is one graph, in which the nodes of each follow those of the one before."""
    rows = {place: array.shape[1] for place, array in zip(sweep.places, operands, strict=True)}
    rows[sweep.into] = sweep.shape[0]

    def joined(array: Array) -> Array:
        return lax.collapse(array, 0, 2)

    def renumbered(place: Any) -> Any:
        if (index := getattr(edges, place)) is None:
            return None
        count = rows.get(place, 0)
        # A bad index, whether its check is off or reports later, must not reach another graph's nodes.
        return joined(jnp.clip(index, 0, count - 1) + count * lax.broadcasted_iota(index.dtype, index.shape, 0))

    union = Edges(renumbered("source"), renumbered("target"), jax.tree.map(joined, edges.mask))
    whole = replace(sweep, shape=(size * sweep.shape[0], *sweep.shape[1:]))
    return sweep_edges(whole, list(map(joined, operands)), union).reshape(size, *sweep.shape)


_primitive = Primitive("sweep_edges")
_primitive.def_impl(_run)
_primitive.def_abstract_eval(_result_type)
for _platform, _tuning in (None, edge_loops.PORTABLE), ("cpu", edge_loops.CPU), ("tpu", edge_loops.TPU):
    _lowering = mlir.lower_fun(functools.partial(_run, tuning=_tuning), multiple_results=False)
    mlir.register_lowering(_primitive, _lowering, _platform)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
