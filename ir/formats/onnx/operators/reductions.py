"""Reductions, running totals, softmax and ranking."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ir import ops
from ir.core.node import Node
from ir.formats.onnx.operators.common import (
    axis_of,
    cast,
    constant,
    dims,
    flip,
    full,
    move_axis,
    on_axis,
    open_dims,
    rank,
    require,
    widen,
)
from ir.formats.onnx.operators.kinks import euclidean_norm, magnitude
from ir.formats.onnx.sizes import as_size
from ir.formats.onnx.table import KnownInt, KnownInts, Site, Sizes, translates
from ir.formats.onnx.values import building
from ir.ops.reductions import finite_peak, reduced_type
from ir.types import f16, f64, i64, is_size
from ir.types.dimensions import normalize_axes
from ir.types.formulas import maximum, most

Reduce = Callable[[Node, Sequence[int], bool], Node]


def _in_floats(reduce: Reduce) -> Reduce:
    def wrapped(x: Node, axes: Sequence[int], keepdims: bool) -> Node:
        return cast(reduce(widen(x) if x.scalar.is_float else x.cast(f64), axes, keepdims), x.scalar)

    return wrapped


def _mean(x: Node, axes: Sequence[int], keepdims: bool) -> Node:
    if x.scalar.is_float:
        return x.mean(axes, keepdims)
    wide = x if x.scalar.bits == 64 else x.cast(i64)
    terms = maximum(math.prod(open_dims(x)[axis] for axis in axes), 1)
    return cast(ops.divide(wide.sum(axes, keepdims=keepdims), terms), x.scalar)


def _extreme(reduce: Reduce, sign: int) -> Reduce:
    def wrapped(x: Node, axes: Sequence[int], keepdims: bool) -> Node:
        if all(x.shape[axis] for axis in axes):
            return reduce(x, axes, keepdims)
        neutral = -sign * math.inf if x.scalar.is_float else x.scalar.min if sign > 0 else x.scalar.max
        return full(reduced_type(x.array_type, tuple(axes), keepdims).shape, neutral, x.scalar)  # type: ignore[arg-type]

    return wrapped


_REDUCTIONS: dict[str, Reduce] = {
    "Sum": lambda x, axes, keepdims: x.sum(axes, keepdims=keepdims),
    "Prod": ops.prod,
    "Mean": _mean,
    "Max": _extreme(ops.max, 1),
    "Min": _extreme(ops.min, -1),
    "L1": lambda x, axes, keepdims: magnitude(x).sum(axes, keepdims=keepdims),
    "L2": _in_floats(euclidean_norm),
    "SumSquare": lambda x, axes, keepdims: cast(widen(x).square().sum(axes, keepdims=keepdims), x.scalar),
    "LogSum": _in_floats(lambda x, axes, keepdims: x.sum(axes, keepdims=keepdims).log()),
    "LogSumExp": _in_floats(ops.logsumexp),
}


def _has_ties_to_break(x: Node, axes: Sequence[int]) -> bool:
    return x.scalar.is_float and len(axes) == 1 and 0 not in x.shape


def first_extreme(x: Node, axis: int, keepdims: bool, *, is_largest: bool) -> Node:
    """The first of tied elements gets the gradient, as in a pool and in PyTorch's `max(dim)`."""
    if not is_size(x.shape[axis]):
        chosen = x.take_along_axis((x.argmax if is_largest else x.argmin)(axis, True), axis=axis)
        return chosen.reshape(reduced_type(x.array_type, (axis,), keepdims))
    window = [x.shape[axis], *[1] * (rank(x) - 1 - axis)]
    pooled = x.max_pool(window=window) if is_largest else -(-x).max_pool(window=window)
    return pooled.reshape(reduced_type(x.array_type, (axis,), keepdims))


def _reduction(name: str, reduce: Reduce) -> Callable[..., Node]:
    def translate(
        site: Site, x: Node, axes: KnownInts | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Node:
        chosen = normalize_axes(axes or (() if noop_with_empty_axes else None), rank(x))
        if site.source == f"{name.lower()}.dim" and name in ("Max", "Min") and _has_ties_to_break(x, chosen):
            return first_extreme(x, chosen[0], bool(keepdims), is_largest=name == "Max")
        return reduce(x, chosen, bool(keepdims))

    return translate


for _name, _reduce in _REDUCTIONS.items():
    translates(f"Reduce{_name}")(_reduction(_name, _reduce))


def _position(find: Callable[..., Node]) -> Callable[..., Node]:
    def translate(x: Node, *, axis: int, keepdims: int, select_last_index: int = 0) -> Node:
        if select_last_index:
            return (open_dims(x)[axis_of(x, axis)] - 1 - find(flip(x, axis), axis, bool(keepdims))).cast(i64)
        return find(x, axis, bool(keepdims)).cast(i64)

    return translate


translates("ArgMax")(_position(ops.argmax))
translates("ArgMin")(_position(ops.argmin))


def _softmax(x: Node, axis: int) -> Node:
    """ONNX's definition rounds each step to `f16`. We round once instead where the sum could overflow."""
    if x.scalar is not f16 or most(x.shape[axis]) > np.finfo(np.float16).max:
        return x.softmax(axis)
    weights = (x - finite_peak(x, (axis,))).exp()
    return weights / weights.sum([axis], keepdims=True)


def _hardmax(x: Node, axis: int) -> Node:
    places = on_axis(building().arange(n=x.shape[axis]), axis, rank(x))
    return x if 0 in x.shape else x.argmax(axis, True).equal(places).cast(x.scalar)


def _normalizing(function: Callable[[Node, int], Node]) -> Callable[..., Node]:
    def translate(site: Site, x: Node, *, axis: int) -> Node:
        axis = axis_of(x, axis)
        if site.version >= 13 or axis == rank(x) - 1:
            return function(x, axis)
        return function(x.reshape([*x.shape[:axis], math.prod(open_dims(x)[axis:])]), axis).reshape(x.shape)

    return translate


translates("Softmax")(_normalizing(_softmax))
translates("LogSoftmax")(_normalizing(ops.log_softmax))
translates("Hardmax")(_normalizing(_hardmax))


def _delayed(x: Node, axis: int, steps: int, fill: int) -> Node:
    """Moved `steps` places along an axis, with `fill` before it."""
    low, high = ([amount, *[0] * (rank(x) - 1 - axis)] for amount in (steps, -steps))
    return x.pad(constant(fill, x.scalar), low=low, high=high)


def _cumulative_product(x: Node, axis: int) -> Node:
    product, reach = widen(x), 1
    while reach < dims(x)[axis]:
        product, reach = product * _delayed(product, axis, reach, 1), 2 * reach
    return cast(product, x.scalar)


def _cumulative(accumulate: Callable[[Node, int], Node], neutral: int) -> Callable[..., Node]:
    def translate(x: Node, axis: KnownInt, *, exclusive: int, reverse: int) -> Node:
        axis = axis_of(x, axis)
        x = flip(x, axis) if reverse else x
        totals = accumulate(_delayed(x, axis, 1, neutral) if exclusive and x.shape[axis] else x, axis)
        return flip(totals, axis) if reverse else totals

    return translate


translates("CumSum")(_cumulative(ops.cum_sum, 0))
translates("CumProd")(_cumulative(_cumulative_product, 1))


# A sorted result is one of the orders that `sorted=0` allows.
@translates("TopK")
def top_k(site: Site, x: Node, k: Sizes, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Any]:
    require(len(k) == 1, f"'k' must be one number, got {len(k)}")
    places = move_axis(move_axis(x, axis, -1).top_indices(k=as_size(k[0]), largest=bool(largest)), -1, axis)
    return [x.take_along_axis(places, axis=axis), places.cast(i64) if site.wants(1) else None]
