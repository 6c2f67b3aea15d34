"""`Resize` and `Upsample`."""

from fractions import Fraction
from typing import Any, Literal

import numpy as np

from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import rank, require
from ir.formats.onnx.sizes import as_size, settled
from ir.formats.onnx.table import Known, Site, Sizes, translates
from ir.formats.onnx.tensors import NumpyArray
from ir.formats.onnx.values import Tensor, building
from ir.ops.resizing import Coordinates, Rounding
from ir.types import f32, i64, is_size
from ir.types.dimensions import normalize_axes
from ir.types.formulas import minimum

_MAX_DENOMINATOR = 1024


def _targets(
    old: list[Any], scales: NumpyArray | None, sizes: list[Any] | None, policy: str
) -> tuple[list[Any], list[float]]:
    """The new sizes, and the scales unless they follow from those."""
    factors = [] if scales is None else scales.astype(np.float64).ravel().tolist()
    require(bool(factors) != bool(sizes), "exactly one of scales and sizes must be given")
    require(len(factors or sizes or ()) == len(old), f"expected {len(old)} scales or sizes, got {factors or sizes}")
    if not sizes:
        require(min(factors) > 0, f"the scales must be positive, got {factors}")
        return list(map(_scaled, old, factors)), factors
    if policy == "stretch":
        return sizes, []
    if not all(map(is_size, (*old, *sizes))):
        raise UnsupportedError(f"keeping the aspect ratio needs fixed sizes, got {old} and {sizes}")
    factor = (min if policy == "not_larger" else max)(np.array(sizes) / old)
    return [int(length * factor + 0.5) for length in old], [factor] * len(old) if factor else []


def _scaled(length: Any, factor: float) -> Any:
    """In `f32`, as shape inference does."""
    if is_size(length):
        return int(np.float32(length) * np.float32(factor))
    ratio = Fraction(factor).limit_denominator(_MAX_DENOMINATOR)
    if -(2**-25) <= (factor - ratio) / factor <= 2**-24:  # So a product that should be whole is not rounded to less.
        return length * ratio.numerator // ratio.denominator
    scaled = (building().from_size(length, f32) * factor).cast(i64)
    return as_size(settled(Tensor(scaled), "the new size")[0])


@translates("Resize")
def resize(
    site: Site,
    x: Node,
    roi: Known | None = None,
    scales: Known | None = None,
    sizes: Sizes | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Literal[Coordinates, "tf_crop_and_resize"] = "asymmetric",
    nearest_mode: Rounding = "floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: list[int] | None = None,
) -> Node:
    roi, scales = (None, roi) if site.version <= 10 else (roi, scales)
    resized = normalize_axes(axes, rank(x))
    sizes, factors = _targets(
        [x.shape[axis] for axis in resized], scales, sizes and list(map(as_size, sizes)), keep_aspect_ratio_policy
    )
    if site.version <= 10 and mode == "nearest" and min(factors) < 1:  # It rounds up on the axes that shrink.
        shrunk = [min(factor, 1) for factor in factors]
        x = x.resize(sizes=list(map(minimum, x.shape, sizes)), scales=shrunk, rounding="ceil")
        factors = [max(factor, 1) for factor in factors]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = np.repeat([0, 1], len(resized)) if roi is None or not crops else roi
    return x.resize(
        sizes=sizes,
        scales=factors,
        axes=resized,
        mode=mode,
        coordinates=None if crops else coordinate_transformation_mode,
        rounding=nearest_mode,
        antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        cubic_coefficient=cubic_coeff_a,
        region=bounds.astype(np.float64).reshape(2, len(resized)).T.tolist() if crops else (),
        fill=extrapolation_value,
    )


@translates("Upsample")
def upsample(x: Node, scales: Known, *, mode: Literal["nearest", "linear", "bilinear"]) -> Node:
    return resize(Site(10, ()), x, scales, mode="nearest" if mode == "nearest" else "linear")
