"""Reading images at coordinates that are data."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

from ir.core.node import Node
from ir.core.registry.signature import composite, primitive
from ir.errors import GraphError
from ir.ops.common import FLOATS, common_scalar, require_kind, require_rank
from ir.ops.coordinates import place_type
from ir.ops.reductions import in_f32
from ir.ops.resizing import Mode, cubic_far, cubic_near
from ir.padding.padder import Padder
from ir.padding.values import Padded
from ir.types import ArrayType, Type
from ir.types.dimensions import agree, merge, sizes

Padding = Literal["zeros", "border", "reflection"]
Tap = tuple[Node, Node]
"""Whole coordinates along one axis, still as floats, and their weights."""

_CUBIC_COEFFICIENT = -0.75


@primitive("GridSample")
def grid_sample(
    a: ArrayType,
    grid: ArrayType,
    *,
    mode: Mode = "linear",
    padding_mode: Padding = "zeros",
    align_corners: bool = False,
) -> Type:
    """PyTorch's `grid_sample`, for any number of axes: reads `[batch, channels, *space]` at `[batch, *points, axes]`.

    The result is `[batch, channels, *points]`. A point lists its coordinates from the last axis to the first, as
    `(x, y)`. They run from -1 to 1 between the outer edges, or with `align_corners` between the outermost centres.
    `mode` is "nearest", whose ties go to the even place, "linear" or "cubic". Beyond the edges lie "zeros", the
    "border" or a "reflection". A coordinate that is NaN gives NaN, or 0 under "nearest".
    """
    require_kind(a, FLOATS)
    require_rank(a, 3, "an input [batch, channels, *space]")
    common_scalar(a, grid)
    if grid.rank < 2 or not agree(grid.shape[-1], a.rank - 2):
        raise GraphError(f"expected a grid [batch, *points, {a.rank - 2}] for {a}, got {grid}")
    if 0 in a.shape[2:]:
        raise GraphError(f"expected an input with elements along each spatial axis, got {a}")
    return a.with_shape([merge([a.shape[0], grid.shape[0]], "the batch sizes"), a.shape[1], *grid.shape[1:-1]])


@composite(grid_sample)
@in_f32
def _grid_sample(a: Node, grid: Node, *, mode: str, padding_mode: Padding, align_corners: bool) -> Node:
    batch, *points, axes = sizes(grid.shape)
    flat, taps = grid.reshape([batch, math.prod(points), axes]), []
    for axis, length in enumerate(sizes(a.shape[2:])):
        unit = flat[..., axes - 1 - axis] + 1
        place = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        inside = functools.partial(_inside, length=length, padding=padding_mode, margin=0 if align_corners else 0.5)
        if mode == "cubic":
            taps.append([(inside(whole), weight) for whole, weight in taps_at(place, mode)])
        else:
            taps.append(taps_at(inside(place), mode))
    return sample(a, taps).reshape([batch, a.shape[1], *points])


def _inside(place: Node, length: int, padding: Padding, margin: float) -> Node:
    """Moves places into the image, as the padding says."""
    if padding == "zeros":
        return place
    if padding == "reflection":
        span = length - 1 + 2 * margin
        place = span - margin - abs((place + margin) % (2 * span) - span) if span else place * 0
    return place.hard_tanh(low=0, high=length - 1)


def taps_at(coordinates: Node, mode: str) -> list[Tap]:
    """The elements along one axis that make up the value at each coordinate."""
    if mode == "nearest":
        return [(coordinates.round(), coordinates.graph.ones(coordinates.type))]
    below = coordinates.floor()
    past = coordinates - below
    if mode == "linear":
        return [(below, 1 - past), (below + 1, past)]
    return [
        (below - 1, cubic_far(past + 1, _CUBIC_COEFFICIENT)),
        (below, cubic_near(past, _CUBIC_COEFFICIENT)),
        (below + 1, cubic_near(1 - past, _CUBIC_COEFFICIENT)),
        (below + 2, cubic_far(2 - past, _CUBIC_COEFFICIENT)),
    ]


def sample(image: Node, taps: Sequence[Sequence[Tap]]) -> Node:
    """The values `[batch, channels, points]` for each axis's taps `[batch, points]`. Outside the image all is 0."""
    batch, channels, *space = sizes(image.shape)
    cells, counter = image.reshape([batch, channels, math.prod(space)]), place_type(tuple(space))
    terms = []
    for corner in itertools.product(*taps):
        places, is_inside = image.graph.constant(counter, 0), image.graph.constant(True)
        for (whole, _), length in zip(corner, space, strict=True):
            is_inside &= (whole >= 0) & (whole < length)
            places = places * length + whole.cast(counter).clip(0, length - 1)
        values = is_inside[:, None].where(cells.take_along_axis(places[:, None], axis=2), 0)
        terms.append(values * functools.reduce(operator.mul, (weight for _, weight in corner))[:, None])
    return functools.reduce(operator.add, terms)


@grid_sample.rule("padding")
def _padded_grid_sample(p: Padder, a: Padded, grid: Padded, **attrs: Any) -> Node:
    a.require_fixed(range(2, a.rank), "the spatial axes of the image")
    return p.apply(a, grid)
