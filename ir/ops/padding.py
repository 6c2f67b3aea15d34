"""Padding and cropping. One rule serves every backend."""

from typing import Any, Literal

from ir.core.node import Node
from ir.core.registry.signature import Amounts, Ints, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import common_scalar
from ir.padding import helpers
from ir.padding.padder import Padder
from ir.padding.values import Padded, on_axis
from ir.types import ArrayType, Type, bit, is_size
from ir.types.dimensions import total
from ir.types.formulas import Formula, maximum, minimum, most
from ir.values import Array, Value, filled, map_arrays

PadMode = Literal["constant", "reflect", "edge", "wrap"]


@primitive("Pad", traits=Trait.SELECTS)
def pad(
    a: ArrayType, value: ArrayType | None = None, *, low: Amounts, high: Amounts, mode: PadMode = "constant"
) -> Type:
    """Adds `low` elements before and `high` after each of the last axes, as `numpy.pad` does.

    A negative amount crops, before anything is added. "constant" adds the scalar `value`, or 0 without one.
    """
    if len(low) != len(high) or len(low) > a.rank:
        raise GraphError(f"expected as many low as high amounts, at most {a.rank}, got {list(low)} and {list(high)}")
    if value is not None:
        common_scalar(a, value)
        if value.shape or mode != "constant":
            raise GraphError(f"the value must be a scalar, and is only for the mode 'constant'; got {value}, {mode!r}")
    amounts = _for_all_axes(low, high, a.rank)
    return a.with_shape(_padded_dim(dim, *pair, mode) for dim, pair in zip(a.shape, amounts, strict=True))


def _for_all_axes(low: Ints, high: Ints, rank: int) -> list[tuple[int, int]]:
    return [(0, 0)] * (rank - len(low)) + list(zip(low, high, strict=True))


def _padded_dim(dim: Any, low: Any, high: Any, mode: PadMode) -> Any:
    if low == high == 0:
        return dim
    if dim is None or not all(map(is_size, (dim, low, high))):
        return total([dim, low, high])
    kept = dim + minimum(low, 0) + minimum(high, 0)
    if kept < 0:
        raise GraphError(f"cannot crop {dim - kept} elements from an axis of {dim}")
    if kept == 0 and mode != "constant" and maximum(low, high, 0) != 0:
        raise GraphError(f"the mode {mode!r} has no elements to repeat on an empty axis")
    return dim + low + high


def padded(xp: Any, array: Array, low: Ints, high: Ints, value: Any = 0, mode: PadMode = "constant") -> Array:
    """What `Pad` does to one array."""
    amounts = _for_all_axes(low, high, array.ndim)
    if minimum(*low, *high, 0) != 0:
        axes = zip(array.shape, amounts, strict=True)
        array = array[tuple(slice(maximum(-before, 0), dim + minimum(after, 0)) for dim, (before, after) in axes)]
    if maximum(*low, *high, 0) == 0:
        return array
    widths = [(maximum(before, 0), maximum(after, 0)) for before, after in amounts]
    if mode == "constant":
        return xp.pad(array, widths, constant_values=xp.asarray(value, array.dtype))
    return xp.pad(array, widths, mode)


@pad.rule("any")
def _pad(walk: Walk, a: Value, value: Value = None, *, low: Ints, high: Ints, mode: PadMode) -> Value:
    if value is None or 0 in walk.shape:
        value = filled(walk.xp, ArrayType((), walk.scalar))
        mode = "constant" if 0 in walk.shape else mode
    return map_arrays(lambda array, fill: padded(walk.xp, array, low, high, fill, mode), a, value)


@pad.rule("padding")
def _padded_pad(p: Padder, a: Padded, *value: Padded, low: Ints, high: Ints, mode: PadMode) -> Node:
    return with_margins(a, low, high, value[0].node if value else 0, mode)


def with_margins(a: Padded, low: Ints, high: Ints, value: Any, mode: PadMode = "constant") -> Node:
    """What `Pad` does to a padded node, with amounts that may be open."""
    node, sizes = a.node, a.sizes
    value = node.graph.as_node(bool(value) if a.scalar is bit and not isinstance(value, Node) else value, a.scalar)
    for axis, (before, after) in enumerate(_for_all_axes(low, high, a.rank)):
        dim, later = a.shape[axis], [0] * (a.rank - 1 - axis)
        if before == after == 0:
            continue
        if not any(isinstance(each, Formula) for each in (dim, before, after)):
            filling = [value] if mode == "constant" else []
            node = pad(node, *filling, low=[before, *later], high=[after, *later], mode=mode)
            continue
        kept, room = dim + minimum(before, 0) + minimum(after, 0), sizes.capacity(dim + before + after)
        sizes.require(kept, "cannot crop more elements than the axis has")
        if mode == "constant" and isinstance(before, int) and before >= 0:
            if most(after) > 0:
                node = on_axis(sizes.below(kept, node.shape[axis]), axis, a.rank).where(node, value)
            node = pad(node, value, low=[before, *later], high=[max(room - before - node.shape[axis], 0), *later])
            continue
        places = node.graph.arange(room) - sizes.value(maximum(before, 0))
        if mode != "constant":
            sizes.assume(kept - 1, "elements to repeat")
        sources = _repeated_places(places, sizes.value(kept), mode) + sizes.value(maximum(-before, 0))
        node = helpers.pick(node, sources, axis=axis)
        if mode == "constant":
            node = on_axis((places >= 0) & (places < sizes.value(kept)), axis, a.rank).where(node, value)
    return node


def _repeated_places(places: Node, length: Node, mode: PadMode) -> Node:
    if mode in ("constant", "edge"):
        return places.clip(0, length - 1)
    period = (length if mode == "wrap" else 2 * length - 2).maximum(1)
    phase = places - helpers.quotient(places, period) * period
    return phase if mode == "wrap" else phase.minimum(period - phase)
