"""Slices and splits."""

import itertools
from collections.abc import Sequence
from typing import Any

from ir.core.node import Node
from ir.core.selecting import places_between
from ir.formats.onnx.operators.common import along, axis_of, checked, open_dims, rank, require, reshaped
from ir.formats.onnx.sizes import as_size, elements, is_formula, prefer_known
from ir.formats.onnx.table import KnownInts, Site, Sizes, translates
from ir.formats.onnx.values import Tensor, building
from ir.ops.arrays import sliced_range
from ir.types import is_size
from ir.types.dimensions import agree, normalize_axes
from ir.types.formulas import least, maximum, minimum, most


@translates("Slice", note="a fixed size at a run-time offset stays dynamic, and must then lie within the axis")
def slice_of(
    x: Node, starts: Tensor, ends: Tensor, axes: KnownInts | None = None, steps: KnownInts | None = None
) -> Node:
    require(len(starts.shape) == 1 and starts.shape == ends.shape, f"got starts {starts.type} and ends {ends.type}")
    sliced = normalize_axes(range(starts.shape[0]) if axes is None else axes, rank(x))
    steps = [1] * len(sliced) if steps is None else steps
    require(len(sliced) == len(steps) == starts.shape[0], "starts, ends, axes and steps must have one length")
    bounds = list(zip(elements(starts), elements(ends), steps, strict=True))
    windows = [_is_window(x.shape[axis], *bound) for axis, bound in zip(sliced, bounds, strict=True)]
    if not all(
        is_window or (is_formula(start) and is_formula(end))
        for is_window, (start, end, _) in zip(windows, bounds, strict=True)
    ):
        prefer_known([starts, ends], "the value of 'starts' and 'ends'")
    fixed = {}
    for position, (axis, (start, end, step)) in enumerate(zip(sliced, bounds, strict=True)):
        if is_formula(start) and is_formula(end):
            fixed[axis] = _clamped(x.shape[axis], start, end, step)
        elif windows[position]:
            x = _window(x, axis, starts.node[position], end - start, step)
        else:
            first = starts.node[position]
            first = first.maximum(-open_dims(x)[axis]) if step < 0 else first
            x = x.gather(places_between(x, axis, first, ends.node[position], step), axis)
    whole = [fixed.get(axis, slice(None)) for axis in range(rank(x))]
    return x if all(each == slice(None) for each in whole) else x.get_slice(whole)


def _clamped(length: Any, start: Any, end: Any, step: int) -> slice:
    """As NumPy's, except that a backward slice which starts before the front starts at the front."""
    if not all(map(is_size, (length, start, end))):
        if step < 0 and not (isinstance(start, int) and start >= -1):
            start = maximum(start, -length)
        is_whole = start == 0 and step == 1 and sliced_range(length, slice(0, end))[1] == length
        return slice(None) if is_whole else slice(start, end, None if step == 1 else step)
    start, end = (bound + length if bound < 0 else bound for bound in (start, end))
    if step >= 0:
        return slice(min(max(start, 0), length), min(max(end, 0), length), None if step == 1 else min(step, length + 1))
    return slice(min(max(start, 0), length), None if end < 0 else min(end, length), max(step, -length - 1))


def _is_window(length: Any, start: Any, end: Any, step: int) -> bool:
    span = end - start
    return step > 0 and is_formula(span) and span != 0 and least(span) >= 0 and most(length - span) >= 0


def _window(x: Node, axis: int, start: Node, span: Any, step: int) -> Node:
    length, count = open_dims(x)[axis], (span + step - 1) // step
    offsets = building().arange(count, start.scalar) * step
    from_end = (start >= -length) & (start < -span)
    fits = from_end | ((start >= 0) & (start < length - (count - 1) * step))
    message = f"a slice of {span} at a run-time offset is cut short by an axis of {length}"
    return x.gather(checked(from_end.where(start + length, start), fits, message) + offsets, axis)


def split_by(x: Node, axis: int, lengths: Sequence[Any]) -> list[Node]:
    length = open_dims(x)[axis_of(x, axis)]
    if not all(map(is_size, (length, *lengths))):  # The reshape checks that the parts fit, once sizes are known.
        x = reshaped(x, [*x.shape[: axis_of(x, axis)], sum(lengths), *x.shape[axis_of(x, axis) + 1 :]])
        length = sum(lengths)
    is_whole = all(most(each) >= 0 for each in lengths) and sum(lengths) == length
    require(is_whole, f"parts of {list(lengths)} do not make up axis {axis} of {x.type}")
    return [along(x, axis, slice(*pair)) for pair in itertools.pairwise([0, *itertools.accumulate(lengths)])]


@translates("Split")
def split(site: Site, x: Node, split: Sizes | None = None, *, axis: int, num_outputs: int | None = None) -> list[Node]:
    length, parts = open_dims(x)[axis_of(x, axis)], len(site.outputs)
    require(num_outputs in (None, parts), f"num_outputs is {num_outputs}, but the node has {parts}")
    if not split:
        part = (length + parts - 1) // parts
        require(site.version >= 18 or agree(length % parts, 0), f"an axis of {length} has no {parts} equal parts")
        split = [minimum(part, maximum(length - position * part, 0)) for position in range(parts)]
        split = split if site.version >= 18 else [length // parts] * parts
    require(len(split) == parts, f"got {len(split)} lengths for {parts} outputs")
    return split_by(x, axis, list(map(as_size, split)))
