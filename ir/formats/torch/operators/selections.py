"""Operators whose sizes depend on data, and counting."""

from typing import Any

import ir.numpy as xp
from ir.core.node import Node
from ir.formats.torch.operators.common import vector
from ir.formats.torch.table import Site, require, translates
from ir.types import bit, i32, i64


@translates("nonzero")
def _nonzero(site: Site, x: Node) -> Node:
    return vector(x).astype(bit).nonzero(i64).T[:, : x.ndim]


@translates("nonzero_static")
def _nonzero_static(site: Site, x: Node, *, size: int, fill_value: int) -> Node:
    if not x.ndim or 0 in x.shape:
        return xp.full(site.shape, fill_value, dtype=i64)
    counts = x.astype(bit).flatten().cast(i32).cum_sum(0)
    place = counts.search_sorted(site.graph.arange(size), True).cast(i64)
    rest, columns = place, []
    for length in x.shape[::-1]:
        columns.append(rest % length)
        rest = rest // length
    return (place < x.size)[:, None].where(xp.stack(columns[::-1], axis=1), fill_value)


@translates("masked_select")
def _masked_select(site: Site, x: Node, mask: Node) -> Node:
    x, mask = map(vector, xp.broadcast_arrays(x, mask))
    return x[mask]


@translates("repeat_interleave.Tensor")
def _repeat_interleave(site: Site, counts: Node, *, output_size: Any) -> Node:
    holds = (counts >= 0).all() if output_size is None else (counts >= 0).all() & counts.sum().equal(output_size)
    counts = site.graph.assert_("the repeats are negative, or do not add up to output_size", holds, counts)
    places = site.graph.arange(counts.sum() if output_size is None else output_size, counts.dtype)
    return site.cast(counts.cum_sum(0).search_sorted(places, True))


@translates("_unique2")
def _unique(site: Site, x: Node, *_: bool) -> tuple[Any, ...]:
    found = xp.unique_all(x)
    return found.values, lambda: found.inverse_indices.cast(i64), lambda: found.counts.cast(i64)


@translates("unique_dim")
def _unique_slices(site: Site, x: Node, dim: int, *_: bool) -> tuple[Node, ...]:
    found = x.unique_all(axis=dim, scalar_type=i64)
    return found["values"], found["inverse_indices"], found["counts"]


@translates("unique_consecutive")
def _unique_consecutive(site: Site, x: Node, has_inverse: bool, has_counts: bool, dim: int | None) -> tuple[Any, ...]:
    rows = x.flatten() if dim is None else xp.moveaxis(x, dim, 0)
    differs = rows.not_equal(xp.roll(rows, 1, axis=0)).any(range(1, rows.ndim))
    is_first = differs | site.graph.arange(rows.shape[0]).equal(0)
    values, inverse = rows[is_first], is_first.cast(i64).cum_sum(0) - 1
    counts = xp.zeros(values.shape[0], dtype=i64).scatter(inverse, 1, combine="add")
    return (values, inverse.reshape(x.shape), counts) if dim is None else (xp.moveaxis(values, 0, dim), inverse, counts)


@translates("bincount")
def _bincount(site: Site, x: Node, weights: Node | None, least: int) -> Node:
    length = xp.concat([x.astype(i64) + 1, xp.asarray([least], dtype=i64)]).max()
    return xp.zeros(length.as_size(), dtype=site.scalar).scatter(
        x, site.cast(1 if weights is None else weights), combine="add"
    )


@translates("histc")
def _histc(site: Site, x: Node, bins: int, least: float, most: float) -> Node:
    require(x.dtype.is_float, "only floats are supported")
    x, low, high = x.flatten().stop_gradient(), site.cast(least), site.cast(most)
    if least == most and 0 not in x.shape:
        low, high = x.min(), x.max()
    low, high = low - low.equal(high).cast(x.dtype), high + low.equal(high).cast(x.dtype)
    places = xp.clip(((x - low) * bins / (high - low)).cast(i32), 0, bins - 1)
    return site.graph.zeros(site.type).scatter(places, site.cast((x >= low) & (x <= high)), combine="add")


@translates("histogram.bins_tensor")
def _histogram(site: Site, x: Node, edges: Node, *, weight: Node | None, density: bool) -> tuple[Node, Node]:
    """The last bin holds its upper edge too."""
    x, bins = x.flatten(), site.shape[0]
    places = xp.clip(edges.search_sorted(x, True) - 1, 0, None).minimum(bins - 1)
    amounts = ((x >= edges[0]) & (x <= edges[-1])).where(site.cast(1) if weight is None else weight.flatten(), 0)
    counts = site.graph.zeros(site.type).scatter(places, amounts, combine="add").stop_gradient()
    return counts / counts.sum() / xp.diff(edges) if density else counts, edges


@translates("histogram.bin_ct")
def _even_histogram(site: Site, x: Node, bins: int, *, range: Any, **options: Any) -> tuple[Node, Node]:
    low, high = map(site.cast, range or ((0, 1) if 0 in x.shape else (x.min(), x.max())))
    margin = low.equal(high).cast(x.dtype) / 2
    return _histogram(site, x, xp.linspace(low - margin, high + margin, bins + 1).stop_gradient(), **options)
