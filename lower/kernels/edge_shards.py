"""A sweep over edges that lie on several devices: each sweeps its own, and their results are combined."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from ir.ops.edges import Edges
from lower.kernels import reducing
from lower.kernels.edge_loops import Sweep
from lower.kernels.edge_sweep import over_extremes, sweep_edges


def sweep_shards(sweep: Sweep, operands: Sequence[Array], edges: Edges, *, mesh: Mesh, axes: Any) -> Array:
    """`sweep_edges`, with the edges divided along these axes of the mesh. Each device holds all nodes."""
    edges = Edges(edges.source, edges.target, edges.mask)  # Tiles order the whole list, so no device can use them.
    divided = PartitionSpec(axes)
    specs = [divided if place == "edge" else PartitionSpec() for place in sweep.places], divided
    on_each = functools.partial(jax.shard_map, mesh=mesh, in_specs=specs, out_specs=divided)

    def own_edges(operands: list[Array], edges: Edges) -> Array:
        return sweep_edges(replace(sweep, shape=(len(edges.target), *sweep.shape[1:])), operands, edges)

    def own_sum(operands: list[Array], edges: Edges) -> Array:
        return sweep_edges(sweep, operands, edges)[None]

    def own_extremes(operands: list[Array], edges: Edges) -> tuple[Array, Array]:
        repeatable = replace(sweep, is_repeatable=True)
        peaks = sweep_edges(repeatable, operands, edges)
        fixed_operands, fixed_peaks = lax.stop_gradient((operands, peaks))
        return peaks[None], over_extremes(repeatable, fixed_operands, edges, fixed_peaks)[2][None]

    if sweep.into == "edge":
        return on_each(own_edges)(list(operands), edges)
    if sweep.combine == "add":
        return reducing.total(on_each(own_sum)(list(operands), edges), [0])
    return _extreme(sweep.combine, *on_each(own_extremes)(list(operands), edges))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _extreme(combine: str, peaks: Array, ties: Array) -> Array:
    reduce = jnp.max if combine == "max" else jnp.min
    return reducing.extreme(reduce, peaks, 0)


@_extreme.defjvp
def _(combine: str, primals: tuple[Array, Array], tangents: tuple[Array, Any]) -> tuple[Array, Array]:
    """Tied edges share the gradient equally, so each device's share follows its number of them."""
    peaks, ties = primals
    result = _extreme(combine, peaks, ties)
    shares = jnp.where(peaks == result, ties, 0).astype(peaks.dtype)
    return result, (shares * tangents[0]).sum(0) / jnp.maximum(shares.sum(0), 1)
