"""Resizing and sampling images."""

import functools
from collections.abc import Sequence
from typing import Any

from ir.core.node import Node
from ir.formats.torch.table import Site, translates
from ir.types.dimensions import sizes as sizes_of

_ANTIALIASED = {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}
_ALL_FROM_THE_FIRST = 1e15
"""A scale that puts every place of the result at the edge of the input."""


def _resize(options: dict[str, Any], site: Site, x: Node, sizes: Any, *rest: Any) -> Node:
    """The `vec` overloads have one list of scales, and the others an argument for each."""
    rank, options = x.ndim - 2, dict(options)
    if options["mode"] != "nearest":
        aligns_corners, *rest = rest  # type: ignore[assignment]
        options["coordinates"] = "align_corners" if aligns_corners else "half_pixel"
    scales: Sequence[Any] = rest[0] if isinstance(rest[0], list | tuple) else rest
    if None not in scales and options["coordinates"] != "align_corners":
        options["scales"] = scales
    if options.get("antialias") and options["coordinates"] == "align_corners":  # Which then only sets the scale.
        pairs = zip(sizes_of(x.shape[2:]), sizes_of(tuple(site.shape[2:])), strict=True)
        scales = [(new - 1) / (old - 1) if min(old, new) > 1 else _ALL_FROM_THE_FIRST for old, new in pairs]
        options |= {"coordinates": "half_pixel", "scales": scales}
    return x.resize(site.shape[-rank:], **options)


_KINDS: dict[str, dict[str, Any]] = {
    "upsample_nearest{}d": {"mode": "nearest", "coordinates": "asymmetric"},
    "_upsample_nearest_exact{}d": {"mode": "nearest", "coordinates": "tf_half_pixel_for_nn"},
    "upsample_linear1d": {"mode": "linear"},
    "upsample_bilinear2d": {"mode": "linear"},
    "upsample_trilinear3d": {"mode": "linear"},
    "upsample_bicubic2d": {"mode": "cubic"},
    "_upsample_bilinear2d_aa": {"mode": "linear", **_ANTIALIASED},
    "_upsample_bicubic2d_aa": {"mode": "cubic", **_ANTIALIASED},
}
for _stem, _options in _KINDS.items():
    for _name in map(_stem.format, (1, 2, 3)):
        translates(f"{_name} {_name}.vec")(functools.partial(_resize, _options))


@translates("grid_sampler_2d grid_sampler_3d")
def _grid_sample(site: Site, x: Node, grid: Node, mode: int, padding: int, aligns_corners: bool) -> Node:
    return x.grid_sample(
        grid, ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding], aligns_corners
    )
