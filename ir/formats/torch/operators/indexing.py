"""Reading and writing at indices. One that is out of range fails the run, as in PyTorch."""

import functools
from collections.abc import Sequence
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.common import from_front, vector, with_gradient_of
from ir.formats.torch.operators.reductions import norm
from ir.formats.torch.table import Site, require, translates
from ir.padding.values import highest, lowest
from ir.types import bit, i32, i64, u8

_COMBINES = {"sum": "add", "add": "add", "mean": "add", "prod": "multiply", "multiply": "multiply"}
_COMBINES |= {"amax": "max", "amin": "min"}


def _key(x: Node, indices: Sequence[Node | None]) -> tuple[Any, ...]:
    key: list[Any] = []
    axis = 0
    for index in indices:
        if index is not None and index.dtype in (bit, u8):
            key.append(index.astype(bit))
            axis += index.ndim
        else:
            key.append(slice(None) if index is None else from_front(index, x.shape[axis]))
            axis += 1
    return tuple(key)


translates("index.Tensor _unsafe_index.Tensor")(lambda site, x, indices: x[_key(x, indices)])
translates("index_select")(lambda site, x, dim, index: site.shaped(vector(x).gather(index, dim)))
translates("take")(lambda site, x, index: x.flatten().gather(from_front(index, x.size)))


@translates("index_put _unsafe_index_put")
def _index_put(site: Site, x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool) -> Node:
    key = _key(x, indices)
    if x.dtype is bit and accumulate:
        return x.cast(i32).at[key].add(values.cast(i32)).cast(bit)
    while values.ndim and values.shape[0] == 1:
        values = values[0]
    return x.at[key].add(site.cast(values)) if accumulate else x.at[key].set(site.cast(values))


@translates("put")
def _put(site: Site, x: Node, index: Node, source: Node, accumulate: bool) -> Node:
    return _index_put(site, x.flatten(), [index.flatten()], source.flatten(), accumulate).reshape(x.shape)


@translates("embedding")
def _embedding(site: Site, weight: Node, ids: Node, padding: int, by_frequency: bool, sparse: bool) -> Node:
    rows = weight.gather(ids)
    if by_frequency:
        counts = xp.zeros(weight.shape[0], dtype=weight.dtype).scatter(ids, 1, combine="add")
        rows = with_gradient_of(rows, rows / counts.gather(ids)[..., None])
    return rows if padding < 0 else ids.equal(padding)[..., None].where(rows.stop_gradient(), rows)


@translates("embedding_renorm")
def _embedding_renorm(site: Site, weight: Node, ids: Node, limit: float, power: float) -> Node:
    ids = from_front(ids.flatten(), weight.shape[0])
    rows = weight.gather(ids)
    lengths = norm(rows, power, [1], True)
    return weight.scatter(ids, (lengths > limit).where(rows * (limit / (lengths + 1e-7)), rows))


@translates("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    site: Site,
    weight: Node,
    ids: Node,
    offsets: Node,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    scales: Node | None,
    has_end: bool,
    padding: int,
) -> tuple[Node]:
    require(not by_frequency, "scale_grad_by_freq is not supported")
    rows, bags = weight.gather(ids), site.shape[0]
    bag = offsets.search_sorted(site.graph.arange(ids.shape[0], offsets.dtype), True) - 1
    is_live = ids.not_equal(padding) & (bag >= 0) & (bag < bags)
    reduce = (ops.segment_sum, ops.segment_mean, ops.segment_max)[mode]
    return (reduce(rows if scales is None else rows * scales[:, None], is_live.where(bag, 0), bags, edge_mask=is_live),)


def _like(x: Node, index: Node, but: int | None = None) -> Node:
    """Cuts a tensor to the sizes of the indices, which may be smaller."""
    pairs = enumerate(zip(x.shape, index.shape, strict=True))
    return x[tuple(slice(None if axis == but or own == size else size) for axis, (own, size) in pairs)]


@translates("gather")
def _gather(site: Site, x: Node, dim: int, index: Node, *, sparse_grad: bool) -> Node:
    if 0 in index.shape:
        return site.graph.zeros(site.type)
    x, index = vector(x), vector(index)
    return site.shaped(_like(x, index, dim % x.ndim).take_along_axis(index, dim))


def _combined(x: Node, key: tuple[Any, ...], source: Node, reduce: str | None, include_self: bool) -> Node:
    if reduce is None:
        return x.at[key].set(source)
    if x.dtype is bit:
        return _combined(x.cast(i32), key, source.cast(i32), reduce, include_self).cast(bit)
    start = x if include_self else x.at[key].set(_neutral(reduce, x))
    result: Node = getattr(start.at[key], _COMBINES[reduce])(source)
    if reduce in ("amax", "amin") and x.dtype.is_float and not include_self:
        # PyTorch counts an element that is left out among the ties, and drops its share of the gradient.
        is_best = source.equal(result[key])
        ties = x.equal(result).cast(x.dtype).at[key].add(is_best.cast(x.dtype))
        return with_gradient_of(result, x.at[key].set(0).at[key].add(is_best.where(source, 0)) / ties.maximum(1))
    if reduce != "mean":
        return result
    counts = xp.full_like(x, int(include_self)).at[key].add(1).maximum(1)
    return result / counts if x.dtype.is_inexact else result // counts


def _neutral(reduce: str, x: Node) -> Any:
    if reduce in ("amax", "amin"):
        return lowest(x.dtype) if reduce == "amax" else highest(x.dtype)
    return int(_COMBINES[reduce] == "multiply")


@translates("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    site: Site, x: Node, dim: int, index: Node, source: Any, reduce: str | None = None, include_self: bool = True
) -> Node:
    if 0 in index.shape:
        return x
    x, index, source = vector(x), vector(index), site.cast(source)
    grid = [site.graph.arange(size)[:, *[None] * (index.ndim - 1 - axis)] for axis, size in enumerate(index.shape)]
    grid[dim] = index
    return site.shaped(_combined(x, tuple(grid), _like(source, index) if source.ndim else source, reduce, include_self))


translates("scatter_add")(functools.partial(_scatter, reduce="sum"))


@translates("index_reduce")
def _index_reduce(
    site: Site, x: Node, dim: int, index: Node, source: Node, reduce: str | None, include_self: bool = True
) -> Node:
    key = (*[slice(None)] * (dim % vector(x).ndim), vector(index))
    return site.shaped(_combined(vector(x), key, vector(source), reduce, include_self))


@translates("index_add")
def _index_add(site: Site, x: Node, dim: int, index: Node, source: Node, *, alpha: Any) -> Node:
    return _index_reduce(site, x, dim, index, source if alpha == 1 else source * site.cast(alpha), "sum")


translates("index_copy")(functools.partial(_index_reduce, reduce=None))


@translates("masked_scatter")
def _masked_scatter(site: Site, x: Node, mask: Node, source: Node) -> Node:
    chosen = mask.broadcast_to(site.shape).flatten()
    if 0 in source.shape:
        return site.graph.assert_("the source of masked_scatter is empty", ~chosen.any(), x.broadcast_to(site.shape))
    taken = source.flatten().gather(chosen.where(chosen.cast(i32).cum_sum(0) - 1, 0))
    return mask.where(taken.reshape(site.shape), x)


translates("one_hot")(lambda site, index, classes: index.one_hot(site.shape[-1], i64))
