"""`Resize`, one axis at a time. Where each element comes from is worked out when the body is built."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from ir import limits
from ir.core.node import Node
from ir.core.registry.attributes import coercion_for
from ir.core.registry.signature import Dims, Ints, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError, count
from ir.ops.common import ANY, NUMBERS, require_kind, require_rank
from ir.padding import helpers
from ir.padding.padder import Padder
from ir.padding.sizes import NoRule
from ir.padding.values import Padded, on_axis
from ir.types import ArrayType, Dim, ScalarType, Shape, Type, as_dim, f32, f64, i32, i64, is_symbolic
from ir.types.dimensions import normalize_axes, product, total
from ir.types.formulas import Formula, exact_quotient

Floats = tuple[float, ...]
Table = NDArray[np.float64]
Distances = TypeVar("Distances", Node, Table)

_PYTORCH_MODES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_one_of_the_modes = coercion_for(Literal["nearest", "linear", "cubic"])


def _as_mode(given: object) -> object:
    return _one_of_the_modes(_PYTORCH_MODES.get(given, given) if isinstance(given, str) else given)


Mode = Annotated[str, _as_mode]
"""How to interpolate: "nearest", "linear" or "cubic". PyTorch's names for two and three axes stand for the same."""
Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"
]
Rounding = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]

_ROUNDINGS: dict[str, Callable[[Table], Table]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
_MAX_SEPARATE_TAPS = 4


@primitive("Resize", traits=Trait.HALF_SAFE)
def resize(
    a: ArrayType,
    *,
    sizes: Dims = (),
    scales: Floats = (),
    axes: Ints | None = None,
    mode: Mode = "nearest",
    coordinates: Coordinates | None = None,
    rounding: Rounding = "floor",
    antialias: bool = False,
    exclude_outside: bool = False,
    cubic_coefficient: float = -0.75,
    region: tuple[Floats, ...] = (),
    fill: float = 0.0,
) -> Type:
    """Resamples some axes, by default the last, to `sizes` or by `scales`. The defaults are PyTorch's `interpolate`'s.

    `mode` is "nearest", "linear" or "cubic". Scales alone give the sizes `floor(old * scale)`, and sizes alone the
    scales `new / old`. Element `i` of the result comes from the place that `coordinates` names:

    - "half_pixel", the default for "linear" and "cubic": `(i + 0.5) / scale - 0.5`;
    - "asymmetric", the default for "nearest": `i / scale`;
    - "align_corners": `i * (old - 1) / (new - 1)`, or 0 for a single element;
    - "half_pixel_symmetric", "pytorch_half_pixel" and "tf_half_pixel_for_nn": as in ONNX.

    `region` instead gives each axis a `(start, end)`, from 0 for its first element to 1 for its last, and spreads the
    result over that. Places outside the input then give `fill`.

    "nearest" rounds places by `rounding`: "floor", "ceil", "round_prefer_floor" or "round_prefer_ceil". The other modes
    repeat the edges, or with `exclude_outside` weigh only the elements inside, and round integers back to the nearest.
    `antialias` widens their filter on an axis that shrinks. PyTorch's and Pillow's antialiasing also has
    `exclude_outside=True` and `cubic_coefficient=-0.5`.
    """
    require_kind(a, ANY if mode == "nearest" else NUMBERS, max_bits=64)
    if region and coordinates is not None:
        raise GraphError(f"a region sets the places itself, so it takes no coordinates, got {coordinates!r}")
    shape = list(a.shape)
    for axis in _plan(a, sizes, scales, axes, region):
        shape[axis.number] = axis.new
        if isinstance(axis.old, int) and isinstance(axis.new, int):
            if axis.new and not axis.old:
                raise GraphError(f"cannot make {count(axis.new, 'element')} from the empty axis {axis.number} of {a}")
            table_bytes = 8 * axis.new * (1 if mode == "nearest" else 2 * axis.reach(mode, antialias))
            if table_bytes > limits.unpacked_bytes:
                excess = limits.exceeded("unpacked_bytes", table_bytes, "bytes")
                raise GraphError(f"the table of sources for axis {axis.number} takes {excess}")
    return a.with_shape(shape)


@dataclass(frozen=True)
class _Axis:
    number: int
    old: Dim
    new: Dim
    given_scale: float | None
    region: Floats | None

    @property
    def lengths(self) -> tuple[int, int]:
        if not isinstance(self.old, int) or not isinstance(self.new, int):
            raise GraphError(f"resizing axis {self.number} needs fixed sizes, got {self.old} and {self.new}")
        return self.old, self.new

    @property
    def scale(self) -> float:
        old, new = self.lengths
        return self.given_scale or (new / old if new and old else 1)

    def stretch(self, antialias: bool) -> float:
        """The factor by which distances shrink, so that the filter takes in more elements."""
        return min(self.scale, 1) if antialias and self.new else 1

    def reach(self, mode: str, antialias: bool) -> int:
        """How many elements the filter reads on each side."""
        return math.ceil(min((2 if mode == "cubic" else 1) / self.stretch(antialias), 2.0**62))

    def sources(self, coordinates: Coordinates) -> Table:
        """The place in the input of each element of the result."""
        old, new = self.lengths
        x = np.arange(new, dtype=np.float64)
        if self.region is not None:
            start, end = self.region
            return (old - 1) * (start + (end - start) * (x / (new - 1) if new > 1 else x + 0.5))
        if coordinates == "align_corners":
            return x * (old - 1) / max(new - 1, 1)
        if coordinates in ("asymmetric", "tf_half_pixel_for_nn"):
            return (x if coordinates == "asymmetric" else x + 0.5) / self.scale
        if coordinates == "pytorch_half_pixel" and new == 1:
            return x
        shift = (old - new / self.scale) / 2 if coordinates == "half_pixel_symmetric" else 0
        return shift + (x + 0.5) / self.scale - 0.5


def _plan(a: ArrayType, sizes: Shape, scales: Floats, axes: Ints | None, region: tuple[Floats, ...]) -> list[_Axis]:
    if not sizes and not scales:
        raise GraphError("expected sizes, scales or both, got neither")
    if not all(0 < scale < 2**63 for scale in scales):
        raise GraphError(f"the scales must be positive and below 2^63, got {list(scales)}")
    if not all(len(pair) == 2 and all(map(math.isfinite, pair)) for pair in region):
        raise GraphError(f"expected a region of finite (start, end) pairs, got {list(region)}")
    if axes is None:
        require_rank(a, len(sizes or scales))
        axes = tuple(range(-len(sizes or scales), 0))
    for name, entries in ("sizes", sizes), ("scales", scales), ("region", region):
        if entries and len(entries) != len(axes):
            raise GraphError(f"{name} needs one entry for each of {len(axes)} axes, got {len(entries)}")
    plan = []
    for i, axis in enumerate(normalize_axes(axes, a.rank)):
        new = sizes[i] if sizes else _scaled(a.shape[axis], scales[i])
        plan.append(_Axis(axis, a.shape[axis], new, scales[i] if scales else None, region[i] if region else None))
    return plan


def _scaled(dim: Dim, scale: float) -> Dim:
    if scale.is_integer():
        return product([dim, int(scale)])
    if isinstance(dim, int):
        return math.floor(dim * scale)
    above, below = scale.as_integer_ratio()  # With few enough digits, the product of floats is exact.
    return None if dim is None or above >= 2**24 else as_dim(product([dim, above]) // below)


@composite(resize)
def _resize(
    a: Node,
    *,
    sizes: Dims,
    scales: Floats,
    axes: Ints | None,
    mode: str,
    coordinates: Coordinates | None,
    rounding: Rounding,
    antialias: bool,
    exclude_outside: bool,
    cubic_coefficient: float,
    region: tuple[Floats, ...],
    fill: float,
) -> Node:
    plan = _plan(a.array_type, sizes, scales, axes, region)
    changed = [x for x in plan if x.new != x.old or x.given_scale not in (None, 1) or x.region not in (None, (0, 1))]
    is_exact = mode == "nearest" or (a.scalar.is_float and a.scalar.bits > 16)
    result = a if is_exact else a.cast(f32 if a.scalar.bits <= 16 else f64)
    is_outside = np.zeros((), bool)
    if not (region or antialias or coordinates == "half_pixel_symmetric"):
        attrs = {
            "mode": mode,
            "rounding": rounding,
            "exclude_outside": exclude_outside,
            "cubic_coefficient": cubic_coefficient,
        }
        for axis in list(filter(_is_exported_open, changed)):
            old, new = a.graph.from_size(axis.old, i64), a.graph.from_size(axis.new, i64)
            below, past = _open_sources(
                a.graph.arange(axis.new, i64), old, new, _coordinates(coordinates, mode), attrs, result.scalar
            )
            result = _open_filter(result, axis.number, below, past, (old - 1).cast(i32), attrs)
            changed.remove(axis)
    for axis in sorted(changed, key=lambda each: each.scale):  # Shrinking first leaves less to enlarge.
        sources = axis.sources(_coordinates(coordinates, mode))
        snapped = _snapped(sources)
        if region:
            is_outside = is_outside | _on_axis((snapped < 0) | (snapped > axis.lengths[0] - 1), axis, a)
        if mode == "nearest":
            result = _nearest(result, axis, _ROUNDINGS[rounding](snapped))
        else:
            places, weights = _filter(axis, sources, mode, antialias, exclude_outside, cubic_coefficient)
            result = _interpolated(result, axis, places, weights)
    if is_outside.any():
        filler = a.graph.constant(f64 if result.scalar.bits == 64 else f32, fill).cast(result.scalar)
        result = a.graph.where(is_outside, filler, result)
    if result.scalar is a.scalar:
        return result
    return (result if a.scalar.is_float else result.round()).cast(a.scalar)


def _is_exported_open(axis: _Axis) -> bool:
    """Whether its sizes are symbols of an export, and their ratio is the scale."""
    return (is_symbolic(axis.old) or is_symbolic(axis.new)) and (
        axis.given_scale is None or axis.given_scale.is_integer()
    )


def _coordinates(given: Coordinates | None, mode: str) -> Coordinates:
    return given or ("asymmetric" if mode == "nearest" else "half_pixel")


def _snapped(sources: Table) -> Table:
    """Restores the whole numbers and ties that the rounding of a scale to `f32` has moved."""
    halves = np.round(2 * sources) / 2
    return np.where(abs(sources - halves) <= 2e-7 * (abs(sources) + 1), halves, sources)


def _on_axis(table: NDArray[Any], axis: _Axis, a: Node) -> NDArray[Any]:
    return table.reshape(*table.shape, *[1] * (len(a.shape) - 1 - axis.number))


def _nearest(a: Node, axis: _Axis, sources: Table) -> Node:
    old, new = axis.lengths
    places = sources.clip(0, old - 1).astype(np.int32)
    if not old or new < old or not np.array_equal(places, np.arange(old).repeat(new // old)):
        return a.gather(places, axis.number)
    before, after = a.shape[: axis.number], a.shape[axis.number + 1 :]
    repeated = a.reshape([*before, old, 1, *after]).broadcast_to([*before, old, new // old, *after])
    return repeated.reshape([*before, new, *after])


def cubic_near(distance: Distances, coefficient: float) -> Distances:
    """Keys' kernel, for distances up to 1."""
    return ((coefficient + 2) * distance - (coefficient + 3)) * distance * distance + 1


def cubic_far(distance: Distances, coefficient: float) -> Distances:
    """Keys' kernel, for distances from 1 to 2."""
    return coefficient * (((distance - 5) * distance + 8) * distance - 4)


def _filter(
    axis: _Axis, sources: Table, mode: str, antialias: bool, exclude_outside: bool, coefficient: float
) -> tuple[NDArray[np.int32], Table]:
    """For each element of the result, a row of the places that it reads and one of their weights."""
    old, reach = axis.lengths[0], axis.reach(mode, antialias)
    places = np.floor(sources)[:, None] + np.arange(1 - reach, reach + 1)
    distances = abs(places - sources[:, None]) * axis.stretch(antialias)
    if mode == "cubic":
        far = cubic_far(np.minimum(distances, 2), coefficient)
        weights = np.where(distances <= 1, cubic_near(distances, coefficient), far)
    else:
        weights = 1 - np.minimum(distances, 1)
    if exclude_outside:
        weights *= (places >= 0) & (places < old)
    totals = weights.sum(1, keepdims=True)
    weights /= np.where(totals == 0, 1, totals)
    # A tap of no weight reads the heaviest one's element, so that an infinity does not spread.
    places = np.where(weights == 0, np.take_along_axis(places, weights.argmax(1)[:, None], 1), places)
    return places.clip(0, old - 1).astype(np.int32), weights


def _interpolated(a: Node, axis: _Axis, places: NDArray[np.int32], weights: Table) -> Node:
    factors = _on_axis(weights.astype(a.scalar.dtype), axis, a)
    if places.shape[1] > _MAX_SEPARATE_TAPS:
        return (a.gather(places, axis.number) * factors).sum([axis.number + 1])
    first, *rest = (a.gather(places[:, tap], axis.number) * factors[:, tap] for tap in range(places.shape[1]))
    return sum(rest, first)


@resize.rule("padding")
def _padded_resize(p: Padder, a: Padded, *, sizes: Dims, scales: Floats, axes: Ints | None, **attrs: Any) -> Node:
    """An axis at a time, with places that stop at the true edge."""
    plan = _plan(ArrayType(a.shape, a.scalar), sizes, scales, axes, attrs["region"])
    plan = [replace(each, new=p.shape[each.number]) for each in plan]
    changed = [x for x in plan if x.new != x.old or x.given_scale not in (None, 1) or x.region not in (None, (0, 1))]
    if not any(isinstance(dim, Formula) for each in changed for dim in (each.old, each.new)):
        return p.apply(a, sizes=tuple(p.sizes.capacity(each.new) for each in plan))
    mode = attrs["mode"]
    coordinates = _coordinates(attrs["coordinates"], mode)
    if attrs["region"] or attrs["antialias"] or coordinates == "half_pixel_symmetric":
        raise NoRule("a region, antialiasing and symmetric coordinates need fixed sizes on the axes that it resizes")
    is_exact = mode == "nearest" or (a.scalar.is_float and a.scalar.bits > 16)
    node = a.node if is_exact else a.node.cast(f32 if a.scalar.bits <= 16 else f64)
    for axis in changed:
        node = _padded_axis(p, node, axis, coordinates, attrs)
    return node if is_exact else (node if a.scalar.is_float else node.round()).cast(a.scalar)


def _padded_axis(p: Padder, node: Node, axis: _Axis, coordinates: Coordinates, attrs: dict[str, Any]) -> Node:
    old, new, mode = total([axis.old]), total([axis.new]), attrs["mode"]
    p.sizes.assume(old - 1, "elements to resize")
    room, factor = p.sizes.capacity(new), exact_quotient(new, old) if isinstance(old, Formula) else None
    scale = axis.given_scale or (factor if isinstance(factor, int) and factor > 0 else None)
    if scale is not None and coordinates != "align_corners":
        if coordinates == "pytorch_half_pixel":
            p.sizes.assume(new - 2, "at least two elements in the result")
        sources = _Axis(axis.number, node.shape[axis.number], max(room, 2), scale, None).sources(coordinates)[:room]
        whole = _ROUNDINGS[attrs["rounding"]](_snapped(sources)) if mode == "nearest" else np.floor(sources)
        below, past = (
            p.graph.constant(whole.astype(np.int32)),
            p.graph.constant((sources - whole).astype(np.float32 if node.scalar.bits < 64 else np.float64)),
        )
    else:
        wide = i32 if 8 * p.sizes.capacity(old) * room < i32.max else i64
        true = p.sizes.value(old, wide), p.sizes.value(new, wide).maximum(1)
        below, past = _open_sources(p.graph.arange(room, wide), *true, coordinates, attrs, node.scalar)
    return _open_filter(node, axis.number, below, past, p.sizes.value(old - 1), attrs)


def _open_sources(
    numbers: Node, old: Node, new: Node, coordinates: Coordinates, attrs: dict[str, Any], scalar: ScalarType
) -> tuple[Node, Node]:
    """Gives each element's place as a whole number and the rest, from exact fractions of the true sizes."""
    rounding = attrs["rounding"] if attrs["mode"] == "nearest" else "floor"
    if coordinates == "align_corners":
        above, below = numbers * (old - 1), (new - 1).maximum(1)
    else:
        above, below = (2 * numbers + int(coordinates != "asymmetric")) * old, 2 * new
        above -= new * int(coordinates in ("half_pixel", "pytorch_half_pixel"))
        above = new.equal(1).where(0, above) if coordinates == "pytorch_half_pixel" else above
    shift = {"ceil": 2 * below - 2, "round_prefer_floor": below - 1, "round_prefer_ceil": below}.get(rounding, 0)
    whole = helpers.quotient(2 * above + shift, 2 * below)
    floats = f64 if scalar is f64 else f32
    return whole.cast(i32), (above - whole * below).cast(floats) / below.cast(floats)


def _open_filter(a: Node, axis: int, below: Node, past: Node, last: Node, attrs: dict[str, Any]) -> Node:
    """`_filter` and `_interpolated` for places that the program works out."""
    if attrs["mode"] == "nearest":
        return helpers.pick(a, below.minimum(last), axis=axis)
    coefficient = attrs["cubic_coefficient"]
    taps = {0: 1 - past, 1: past}
    if attrs["mode"] == "cubic":
        taps = {offset: cubic_near(abs(past - offset), coefficient) for offset in (0, 1)}
        taps |= {offset: cubic_far(abs(past - offset), coefficient) for offset in (-1, 2)}
    if attrs["exclude_outside"]:
        taps = {at: ((below + at >= 0) & (below + at <= last)).where(weight, 0) for at, weight in taps.items()}
        totals = functools.reduce(operator.add, taps.values())
        taps = {at: weight / totals.equal(0).where(1, totals) for at, weight in taps.items()}
    terms = []
    for offset, weight in taps.items():
        factor = on_axis(weight.cast(a.scalar), axis, len(a.shape))
        values = helpers.pick(a, (below + offset).minimum(last), axis=axis)
        terms.append(factor.equal(0).where(0, values) * factor)  # So that an infinity does not spread.
    return functools.reduce(operator.add, terms)
