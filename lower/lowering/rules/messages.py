"""Message passing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.core.node import Node
from ir.ops import messages as ops
from ir.ops.edge_op import MessageOp, checked_operands
from ir.ops.edges import Edges
from ir.values import Value
from lower.kernels.barriers import exact_divisor
from lower.kernels.bits import converted
from lower.kernels.edge_loops import Sweep
from lower.kernels.edge_shards import sweep_shards
from lower.kernels.edge_sweep import sweep_edges
from lower.lowering.rules.arithmetic import wrapping
from lower.lowering.walk import JaxWalk

Runner = Callable[[Sweep, Sequence[Array], Edges], Array]
Functions = dict[str | None, Callable[..., Array]]


def _true_quotient(x: Array, y: Array) -> Array:
    """XLA would multiply by the reciprocal of a broadcast divisor, in some sweeps only, and round differently.

    This divisor depends on `x` too, so it is no broadcast. It differs from `y` only where the quotient is NaN.
    """
    return x / (y * jnp.where(jnp.isnan(x + y), y.dtype.type(2), y.dtype.type(1)))


_RING: Functions = {"add": lax.add, "sub": lax.sub, "mul": lax.mul}
_ON_FLOATS: Functions = {**_RING, "div": _true_quotient, None: lambda x: x}
_ON_INTEGERS: Functions = _ON_FLOATS | {"div": lax.div} | {name: wrapping(function) for name, function in _RING.items()}


def _lowering(walk: JaxWalk, *operands: Value, message_op: MessageOp | None = None, **_: Any) -> Array:
    op, features, edges = checked_operands(walk, operands)
    run = _runner(walk, walk.node.operands[len(op.places)])
    edges = edges._replace(source=_as_index(edges.source), target=_as_index(edges.target))
    scalar = walk.scalar
    function = (_ON_FLOATS if scalar.is_float else _ON_INTEGERS)[message_op]
    sweep = Sweep(function, op.places, op.into, walk.shape, scalar.dtype)
    if op.into == "edge":
        return run(sweep, features, edges)

    reduce_op = op.reduce_op(walk.node)
    if reduce_op == "max" or reduce_op == "min":
        extremes = run(replace(sweep, dtype=sweep.working_dtype, combine=reduce_op), features, edges)
        return jnp.where(_degrees(run, sweep, edges) > 0, extremes, 0).astype(scalar.dtype)
    accumulator = sweep.working_dtype if scalar.is_float else np.dtype(f"uint{scalar.bits}")
    totals = converted(run(replace(sweep, dtype=accumulator), features, edges), sweep.working_dtype)
    if reduce_op == "mean":
        degrees = jnp.maximum(_degrees(run, sweep, edges), 1).astype(totals.dtype)
        totals = lax.div(totals, exact_divisor(degrees, totals.shape) if scalar.is_float else degrees)
    return converted(totals, scalar.dtype)


def _runner(walk: JaxWalk, indices: Node) -> Runner:
    """Where the indices are stated to be sharded, each device takes its own edges."""
    sharding = walk.lowering.sharding
    if sharding is None or (axes := sharding.leading_axes(indices, walk.lowering.prepared(walk.lowering.root))) is None:
        return sweep_edges
    return partial(sweep_shards, mesh=sharding.mesh, axes=axes)


def _as_index(index: Array | None) -> Any:
    return index if index is None else index.astype(np.int64 if index.dtype.itemsize == 8 else np.int32)


def _degrees(run: Runner, sweep: Sweep, edges: Edges) -> Array:
    """How many messages each row gets, in a shape that broadcasts against the result."""
    shape = (sweep.shape[0], *[1] * (len(sweep.shape) - 1))
    return run(Sweep(_one, (), "target", shape, np.dtype(np.int32)), [], edges)


def _one() -> Array:
    return jnp.int32(1)


for _op in ops.PRIMITIVES:
    _op.rule("jax")(_lowering)
