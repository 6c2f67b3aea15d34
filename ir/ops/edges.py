"""Edge lists: the record that rules and kernels share, and the tiled layout of a prepared one."""

from typing import Literal, NamedTuple

import numpy as np

from ir.values import Array

Place = Literal["source", "target", "edge"]
"""What the rows of an array stand for, and so which of them an edge reads or writes."""

_TILE_WIDTHS = (2, 4, 8)
# What writing a tile's total costs, in units of reading one of its slots.
_TILE_OVERHEAD = 2.5


class Tiles(NamedTuple):
    """Edges grouped by one of their ends. Each tile holds a few edges that share that end."""

    rows: Array
    """`i32[tiles]`, in order: the shared end."""
    positions: Array
    """`i32[width, tiles]`: where each edge is in the edge list, or -1 for an empty slot."""
    others: Array
    """`i32[width, tiles]`: each edge's other end."""


class Edges(NamedTuple):
    """Arrays with one entry for each edge, and the tiles of a prepared list. Segments have no sources."""

    source: Array | None
    target: Array
    mask: Array | None = None
    by_source: Tiles | None = None
    by_target: Tiles | None = None


def tile_edges(shared: Array, others: Array) -> Tiles:
    """Groups edges by `shared`, keeping their order within a group. Indices lie from 0 to 2^31 - 1."""
    count = len(shared)
    packed = np.sort(shared.astype(np.int64) << 32 | np.arange(count))  # Several times as fast as a stable argsort.
    ends, order = (packed >> 32).astype(np.int32), packed.astype(np.int32)
    starts = np.flatnonzero(np.diff(ends, prepend=-1))
    degrees = np.diff(starts, append=count)

    width = min(_TILE_WIDTHS, key=lambda width: (width + _TILE_OVERHEAD) * (-(-degrees // width)).sum())
    tiles = -(-degrees // width)
    slots = np.arange(count) + np.repeat((np.cumsum(tiles) - tiles) * width - starts, degrees)

    def laid_out(values: Array, blank: int) -> Array:
        table = np.full(tiles.sum() * width, blank, np.int32)
        table[slots] = values
        return np.ascontiguousarray(table.reshape(-1, width).T)

    return Tiles(np.repeat(ends[starts], tiles), laid_out(order, -1), laid_out(others[order], 0))
