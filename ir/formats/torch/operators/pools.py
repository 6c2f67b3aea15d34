"""Pools."""

import functools
from collections.abc import Sequence
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.common import for_each_axis, with_gradient_of
from ir.formats.torch.table import Site, translates
from ir.types import f64, i64
from ir.types.dimensions import product
from ir.types.formulas import minimum

Ints = Sequence[int]
Windows = Sequence[tuple[Node, Node]]
"""For each pooled axis, the places that each window reads, and which of those count."""


def _geometry(rank: int, window: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any]:
    window, stride, padding = (for_each_axis(each, rank) for each in (window, stride or window, padding))
    return {"window": window, "stride": stride, "pad_low": padding, "pad_high": padding, "ceil_mode": ceil_mode}


def _max_pool(
    rank: int, site: Site, x: Node, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Node, Any]:
    steps = _geometry(rank, window, stride, padding, ceil_mode)
    steps["dilation"] = for_each_axis(dilation, rank)

    def windows(axis: int) -> tuple[Node, Node]:
        starts = site.graph.arange(site.shape[axis]) * steps["stride"][axis] - steps["pad_low"][axis]
        places = starts[:, None] + site.graph.arange(steps["window"][axis]) * steps["dilation"][axis]
        return places, (places >= 0) & (places < x.shape[axis])

    return ops.max_pool(x, **steps), lambda: _places_of_maxima(x, list(map(windows, range(-rank, 0))))


def _adaptive_max_pool(site: Site, x: Node, sizes: Ints) -> tuple[Node, Any]:
    def windows(axis: int) -> tuple[Node, Node]:
        length: Any = x.shape[axis]
        number, steps = sizes[axis], site.graph.arange(sizes[axis])[:, None]
        places = steps * length // number + site.graph.arange(minimum(length // number + 2, length))
        return places, places * number < (steps + 1) * length

    return ops.adaptive_max_pool(x, sizes), lambda: _places_of_maxima(x, list(map(windows, range(-len(sizes), 0))))


def _places_of_maxima(x: Node, windows: Windows) -> Node:
    """Gives the first of each window, counted through the flattened pooled axes."""
    rank = len(windows)
    flat, counts = xp.asarray(0), xp.asarray(True)
    for axis, (places, is_inside) in enumerate(windows):
        key = tuple(slice(None) if each % rank == axis else None for each in range(2 * rank))
        flat, counts = flat * x.shape[axis - rank] + places[key], counts & is_inside[key]
    shape = [*flat.shape[:rank], product(flat.shape[rank:])]
    flat, counts = flat.reshape(shape), counts.reshape(shape)
    flat = counts.where(flat, flat.take_along_axis(counts.argmax(-1, True), -1))
    values = x.reshape([*x.shape[:-rank], product(x.shape[-rank:])]).gather(flat, -1)
    return flat.broadcast_to(values.shape).take_along_axis(values.argmax(-1, True), -1)[..., 0].cast(i64)


def _avg_pool(
    rank: int,
    site: Site,
    x: Node,
    window: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Node:
    steps = _geometry(rank, window, stride, padding, ceil_mode)
    return site.cast(
        ops.avg_pool(x if x.dtype.is_float else x.cast(f64), **steps, count_padding=count_padding, divisor=divisor)
    )


for _rank in 2, 3:
    translates(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    translates(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))
    translates(f"adaptive_max_pool{_rank}d")(_adaptive_max_pool)
    translates(f"_adaptive_avg_pool{_rank}d")(lambda site, x, sizes: ops.adaptive_avg_pool(x, sizes))


@translates("max_unpool2d max_unpool3d")
def _max_unpool(site: Site, x: Node, places: Node, sizes: Ints, *geometry: Ints) -> Node:
    """Of elements with one place the last stays, and yet each gets the gradient."""
    rows = [product(x.shape[: -len(sizes)]), product(x.shape[-len(sizes) :])]
    x, places = x.reshape(rows), places.reshape(rows)
    spread = xp.zeros([rows[0], product(sizes)], dtype=x.dtype).at[site.graph.arange(rows[0])[:, None], places]
    return with_gradient_of(spread.set(x), spread.add(x)).reshape(site.shape)
