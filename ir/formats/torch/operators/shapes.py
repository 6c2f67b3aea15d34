"""Views and other rearrangements."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import ir.numpy as xp
from ir.core.node import Node
from ir.core.selecting import places_between
from ir.formats.torch.operators import numbers
from ir.formats.torch.operators.common import axes_of, from_front
from ir.formats.torch.table import Site, require, translates
from ir.numpy.manipulation import along
from ir.types import i32
from ir.types.dimensions import product
from ir.types.formulas import Formula, evaluate, maximum, minimum

_TO_THE_END = 2**62

translates("alias clone lift_fresh_copy lift_fresh prims::view_of")(lambda site, x: x)
translates("detach")(lambda site, x: x.stop_gradient())
translates("view _unsafe_view _reshape_alias unsqueeze")(lambda site, x, *_: x.reshape(site.shape))
translates("prims::collapse_view prims::split_dim prims::squeeze")(lambda site, x, *_: x.reshape(site.shape))
translates("expand")(lambda site, x, size, *, implicit: x.broadcast_to(site.shape))
translates("permute")(lambda site, x, dims: xp.permute_dims(x, dims))
translates("flip")(lambda site, x, dims: xp.flip(x, axis=dims) if x.ndim else x)
translates("repeat")(lambda site, x, repeats: xp.tile(x, list(map(_as_size, repeats))))
translates("diagonal")(lambda site, x, offset, *dims: xp.linalg.diagonal(xp.moveaxis(x, dims, (-2, -1)), offset=offset))


def _as_size(size: Any) -> Any:
    return size.as_size() if isinstance(size, Node) else size


@translates("squeeze squeeze.dim squeeze.dims")
def _squeeze(site: Site, x: Node, dims: Any = None) -> Node:
    """PyTorch takes an open size not to be 1, and keeps no guard of that."""
    for axis in [] if dims == [] else axes_of(x, dims):
        if isinstance(size := x.shape[axis], Formula):
            message = f"squeeze would drop an axis that PyTorch has kept, since {size} is 1; name the axes to drop"
            site.graph.assert_(message, site.graph.as_node(numbers.apply("ne", size, 1)), ())
    return x.reshape(site.shape)


@translates("prims::broadcast_in_dim")
def _broadcast_in_dim(site: Site, x: Node, shape: Sequence[Any], dims: Sequence[int]) -> Node:
    return xp.expand_dims(x, [axis for axis in range(len(shape)) if axis not in dims]).broadcast_to(site.shape)


@translates("cat")
def _concatenate(site: Site, tensors: Sequence[Node], dim: int) -> Node:
    """An empty vector joins anything."""
    kept = [x for x in tensors if x.shape != (0,)] or tensors
    return site.graph.concatenate(list(map(site.cast, kept)), dim)


def _slice(start: Any, end: Any, step: Any = 1) -> slice:
    return slice(
        start or None if isinstance(start, int) else start,
        None if isinstance(end, int) and end >= _TO_THE_END else end,
        step,
    )


@translates("slice.Tensor")
def _sliced(site: Site, x: Node, dim: int, start: Any, end: Any, step: Any) -> Node:
    if isinstance(start, Node) or isinstance(end, Node):
        return x.gather(places_between(x, dim % x.ndim, start, _slice(0, end).stop, step), dim)
    return along(x, dim, _slice(start, end, step))


@translates("select.int")
def _select(site: Site, x: Node, dim: int, index: Any) -> Node:
    return along(x, dim, from_front(index, x.shape[dim]) if isinstance(index, Node) else index)


@translates("split_with_sizes")
def _split(site: Site, x: Node, sizes: Sequence[Any], dim: int) -> list[Node]:
    ends = list(itertools.accumulate(map(_as_size, sizes), initial=0))
    return [along(x, dim, slice(start, end)) for start, end in itertools.pairwise(ends)]


@translates("slice_scatter")
def _slice_scatter(site: Site, x: Node, source: Node, dim: int, start: Any, end: Any, step: Any) -> Node:
    key = _slice(start, end, step)
    if step == 1 and all(isinstance(each, int | None) for each in (start, end, x.shape[dim])):
        first, last, _ = key.indices(x.shape[dim])  # type: ignore[arg-type]
        parts = along(x, dim, slice(first)), site.cast(source), along(x, dim, slice(max(first, last), None))
        return site.graph.concatenate(parts, dim)
    return x.scatter(places_between(x, dim % x.ndim, key.start, key.stop, step), site.cast(source), axis=dim)


@translates("select_scatter")
def _select_scatter(site: Site, x: Node, source: Node, dim: int, index: Any) -> Node:
    return x.scatter(from_front(site.graph.as_node(index), x.shape[dim]), site.cast(source), axis=dim)


@translates("diagonal_scatter")
def _diagonal_scatter(site: Site, x: Node, source: Node, offset: int, *dims: int) -> Node:
    steps = site.graph.arange(source.shape[-1])
    changed = xp.moveaxis(x, dims, (-2, -1)).at[..., steps + max(-offset, 0), steps + max(offset, 0)].set(source)
    return xp.moveaxis(changed, (-2, -1), dims)


@translates("unfold")
def _unfold(site: Site, x: Node, dim: int, size: int, step: int) -> Node:
    if not x.ndim:
        return x[None][:size]
    axis = dim % x.ndim
    places = site.graph.arange(site.shape[axis])[:, None] * step + site.graph.arange(size)
    return xp.moveaxis(x.gather(places, axis), axis + 1, -1)


def _in_memory(site: Site, x: Node, size: Sequence[Any], stride: Sequence[Any], offset: Any) -> tuple[list[int], Node]:
    """Gives the order of a tensor's axes in memory, and there the places of a view's elements."""
    example: torch.Tensor = site.example(0)
    strides = list(map(site.sizes.of, example.stride()))
    order = sorted(range(x.ndim), key=lambda axis: -evaluate(strides[axis], site.sizes.hints))
    dense = {axis: product(x.shape[each] for each in order[at + 1 :]) for at, axis in enumerate(order)}
    is_dense = all(x.shape[axis] == 1 or strides[axis] == dense[axis] for axis in order) or 0 in x.shape
    require(is_dense, "it reads the memory of a tensor that has gaps or repeats; call contiguous first")
    places = site.cast(0 if offset is None else offset - site.sizes.of(example.storage_offset()), i32)
    for length, step in zip(size, stride, strict=True):
        places = places[..., None] + site.graph.arange(length) * step
    return order, places


@translates("as_strided")
def _as_strided(site: Site, x: Node, *view: Any) -> Node:
    order, places = _in_memory(site, x, *view)
    return xp.permute_dims(x, order).flatten().gather(places)


@translates("as_strided_scatter")
def _as_strided_scatter(site: Site, x: Node, source: Node, *view: Any) -> Node:
    order, places = _in_memory(site, x, *view)
    stored = xp.permute_dims(x, order)
    changed = stored.flatten().scatter(places, source).reshape(stored.shape)
    return xp.permute_dims(changed, [order.index(axis) for axis in range(x.ndim)])


def _padding(mode: str) -> Callable[..., Node]:
    def pad(site: Site, x: Node, amounts: Sequence[Any], *value: Any) -> Node:
        low, high = (list(map(_as_size, amounts[side::2]))[::-1] for side in (0, 1))
        if mode == "constant":
            return x.pad(site.cast(value[0]), low=low, high=high) if amounts else x
        grown = x.pad(low=[maximum(each, 0) for each in low], high=[maximum(each, 0) for each in high], mode=mode)
        cuts = [minimum(each, 0) for each in low], [minimum(each, 0) for each in high]  # These come last in PyTorch.
        return grown.pad(low=cuts[0], high=cuts[1]) if any(each != 0 for side in cuts for each in side) else grown

    return pad


translates("constant_pad_nd")(_padding("constant"))
translates("reflection_pad1d reflection_pad2d reflection_pad3d")(_padding("reflect"))
translates("replication_pad1d replication_pad2d replication_pad3d")(_padding("edge"))
