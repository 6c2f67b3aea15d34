"""What an index with arrays in it selects, by NumPy's rules."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ir.errors import GraphError, brief
from ir.types import ArrayType, Shape, bit, i32, i64, u32, u64
from ir.types.dimensions import broadcast
from ir.types.formulas import Formula
from ir.values import first_number

if TYPE_CHECKING:
    from ir.core.node import Node


def is_integer(key: Any) -> bool:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def is_node(given: Any) -> bool:
    return hasattr(type(given), "as_size")


def is_array(element: Any) -> bool:
    return is_node(element) or isinstance(element, list | np.ndarray)


def is_mask(element: Any) -> bool:
    return is_array(element) and (element.scalar is bit if is_node(element) else np.asarray(element).dtype == bool)


@dataclass(frozen=True)
class Selection:
    """An index, taken apart."""

    entries: list[Any]
    """For each axis of the array a slice or a node of indices, with None for each new axis among them."""
    are_adjacent: bool
    """Whether the arrays stood side by side. Their axes then stay in that place, and else come first."""

    @staticmethod
    def of(node: Node, elements: tuple[Any, ...]) -> Selection:
        ranks = [_rank_taken(each) for each in elements]
        if (spare := len(node.shape) - sum(ranks)) < 0:
            raise GraphError.at(node, f"too many indices: got {sum(ranks)} for rank {len(node.shape)}")
        if (ellipses := sum(each is Ellipsis for each in elements)) > 1:
            raise GraphError.at(node, "an index may hold `...` only once")
        entries: list[Any] = []
        for element in elements if ellipses else (*elements, Ellipsis):
            dims = node.shape[sum(entry is not None for entry in entries) :]
            if element is Ellipsis:
                entries += [slice(None)] * spare
            elif element is None or isinstance(element, slice):
                entries.append(element)
            else:
                entries += (
                    _mask_indices(node, element, dims) if is_mask(element) else [_indices(node, element, dims[0])]
                )
        places = [
            at for at, each in enumerate(elements) if not (each is None or each is ... or isinstance(each, slice))
        ]
        return Selection(entries, not places or places[-1] - places[0] == len(places) - 1)

    @property
    def arrays(self) -> list[Node]:
        return list(filter(is_node, self.entries))

    @property
    def shape(self) -> Shape:
        """That of the arrays, broadcast together."""
        return broadcast((), *(each.shape for each in self.arrays))

    @property
    def place(self) -> int:
        """The axis of the result at which the arrays' axes start."""
        return next((at for at, entry in enumerate(self.entries) if is_node(entry) and self.are_adjacent), 0)


def _rank_taken(element: Any) -> int:
    if element is None or element is Ellipsis:
        return 0
    return len(element.shape if is_node(element) else np.shape(element)) if is_mask(element) else 1


def _indices(node: Node, element: Any, dim: Any) -> Node:
    """Known indices count from the end if they are negative."""
    graph = node.graph
    if is_node(element) or isinstance(element, Formula):
        return graph.as_node(element)
    known = np.asarray(element)
    if known.size and known.dtype.kind not in "iu":
        raise GraphError.at(node, f"expected integers, slices, arrays or masks as indices, got {brief(element)}")
    scalar = i32 if not known.size or (i32.min <= known.min() and known.max() <= i32.max) else i64
    if isinstance(dim, int):
        if known.size and not -dim <= known.min() <= known.max() < dim:
            raise GraphError.at(node, f"the index {brief(element)} is out of range for a size of {dim}")
        return graph.as_node(np.where(known < 0, known + dim, known).astype(scalar.dtype))
    indices = graph.as_node(known.astype(scalar.dtype))
    return (indices < 0).where(indices + graph.from_size(dim, scalar), indices) if (known < 0).any() else indices


def _mask_indices(node: Node, mask: Any, dims: Shape) -> list[Node]:
    shape = mask.shape if is_node(mask) else np.shape(mask)
    if not shape or tuple(shape) != dims[: len(shape)]:
        raise GraphError.at(
            node, f"a mask must have the sizes of its axes, {list(dims[: len(shape)])}, got {list(shape)}"
        )
    if is_node(mask):
        return list(mask.nonzero())
    return [node.graph.as_node(each.astype(np.int32)) for each in np.nonzero(mask)]


def index_tuples(indices: list[Node]) -> Node:
    """Broadcasts the indices together, and stacks them along a new last axis."""
    for each in indices:
        if not each.scalar.is_integer:
            raise GraphError.at(each, f"indices must be integers, got {each.type}")
    scalar = i64 if any(each.scalar in (u32, i64, u64) for each in indices) else i32
    shape = broadcast(*(each.shape for each in indices))
    return indices[0].graph.concatenate([x.astype(scalar).broadcast_to(shape)[..., None] for x in indices], -1)


def places_of(node: Node, axis: int, element: slice) -> Node:
    """Gives the indices that a slice of this axis takes."""
    if not (is_node(element.start) or is_node(element.stop)):
        return node.graph.arange(node.shape[axis])[element]
    step = 1 if element.step is None else element.step
    if is_integer(step) and step > 0 and (width := _fixed_width(element.start, element.stop)) is not None:
        wide = element.start.astype(i64 if element.start.scalar in (u32, i64, u64) else i32)
        return node.graph.arange((width + step - 1) // step, wide.scalar) * step + wide
    return places_between(node, axis, element.start, element.stop, step)


def _fixed_width(start: Any, stop: Any) -> Any:
    """Gives `stop - start` if that is known now, as in `i : i + 3` or `3 * i : 3 * (i + 1)`, and else None."""
    if not all(
        is_node(x) and isinstance(x.type, ArrayType) and not x.shape and x.scalar.is_integer for x in (start, stop)
    ):
        return None
    (first, slope, offset), (last, other_slope, other_offset) = _affine(start), _affine(stop)
    if first is not last or slope != other_slope:
        return None
    width = other_offset - offset
    return max(width, 0) if isinstance(width, int) else width


def _affine(node: Node, depth: int = 8) -> tuple[Node | None, Any, Any]:
    """Writes an integer scalar as `base * slope + offset`."""
    if node.op in ("Constant", "FromSize"):
        return None, 0, node.attrs["size"] if node.op == "FromSize" else first_number(node.attrs["value"].value)
    if depth and node.op in ("Add", "Subtract", "Multiply"):
        (a, a_slope, a_offset), (b, b_slope, b_offset) = (_affine(each, depth - 1) for each in node.operands)
        if a is None or b is None:
            base, sign = b if a is None else a, -1 if node.op == "Subtract" else 1
            if node.op == "Multiply":
                return base, a_slope * b_offset + b_slope * a_offset, a_offset * b_offset
            return base, a_slope + sign * b_slope, a_offset + sign * b_offset
    return node, 1, 0


def places_between(node: Node, axis: int, start: Any, stop: Any, step: int) -> Node:
    """Gives the indices that a slice of this axis takes, as in NumPy. A bound is None, a size or a scalar node."""
    graph = node.graph
    if not is_integer(step) or step == 0 or node.shape[axis] is None:
        raise GraphError(f"a computed slice needs a fixed step and an axis with a size or a name, got {brief(step)}")
    given = [each.scalar for each in (start, stop) if is_node(each)]
    if not all(each.is_integer and each.bits <= 64 and each is not u64 for each in given):
        raise GraphError(f"the bounds of a slice must be integers that i64 holds, got {', '.join(map(str, given))}")
    scalar = i64 if i64 in given or u32 in given else i32
    length = graph.from_size(node.shape[axis], scalar)
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: Any) -> Node:
        if bound is None:
            return graph.as_node(default, scalar)
        if is_integer(bound):
            bound = min(max(int(bound), scalar.min), scalar.max)
        index: Node = graph.as_node(bound, scalar).cast(scalar)
        return (index < 0).where(index + length, index).maximum(low).minimum(high)

    first = clamped(start, low if step > 0 else high)
    span = (clamped(stop, high if step > 0 else low) - first) * (1 if step > 0 else -1)
    step = min(max(step, -scalar.max), scalar.max)
    return graph.arange((span.maximum(0) - 1) // abs(step) + 1, scalar) * step + first
