"""What `node[key]` builds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ir.errors import GraphError, brief
from ir.types import TupleType, VectorType, bit, i32, i64, is_size, u32, u64
from ir.types.formulas import Formula

if TYPE_CHECKING:
    from ir.core.node import Node


def index_node(node: Node, key: Any) -> Node:
    graph = node.graph
    if isinstance(node.type, TupleType):
        if isinstance(key, str):
            return graph.named_tuple_get(node, key)
        return graph.tuple_get(node, _from_front(key, len(node.type.elements)))
    if isinstance(node.type, VectorType):
        if _is_integer(key) and key < 0 and isinstance(node.type.length, Formula):
            key = node.type.length + key
        if _is_integer(key):
            key = _from_front(key, node.type.length) if is_size(node.type.length) else key
            if key < 0:
                raise GraphError.at(node, f"cannot take element {key} of {node.type}")
            key = graph.constant(u32 if key <= u32.max else u64, key)
        return graph.vector_get(node, key)
    return _index_array(node, key if isinstance(key, tuple) else (key,))


def _is_integer(key: Any) -> bool:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def _from_front(key: Any, length: int) -> Any:
    return key + length if _is_integer(key) and -length <= key < 0 else key


def _index_array(node: Node, elements: tuple[Any, ...]) -> Node:
    for position, element in enumerate(elements):
        if isinstance(element, slice) and type(node) in (type(element.start), type(element.stop)):
            return _slice_by_data(node, elements, position)
    arrays = [i for i, element in enumerate(elements) if isinstance(element, type(node) | list | np.ndarray)]
    if not arrays:
        return node.graph.get_slice(node, elements)
    # NumPy moves the axes of several such indices in ways that few expect.
    if len(arrays) > 1 or any(_is_integer(each) or isinstance(each, Formula) for each in elements):
        raise GraphError(
            f"{node.describe()}: an index may hold one array among slices, got {brief(elements)}; index in two steps"
        )
    before, indices, after = elements[: arrays[0]], elements[arrays[0]], elements[arrays[0] + 1 :]
    is_mask = indices.scalar is bit if isinstance(indices, type(node)) else np.asarray(indices).dtype == bool
    rank = len(np.shape(indices) if isinstance(indices, list) else indices.shape) if is_mask else 1
    if any(element is not Ellipsis and element != slice(None) for element in (*before, *after)):
        node = node.graph.get_slice(node, (*before, *[slice(None)] * rank, *after))
    axis = len(node.shape) - rank - len(after) if Ellipsis in before else len(before)
    if is_mask:
        return _masked(node, indices, axis)
    return node.graph.apply("Gather", [node, indices], {"axis": axis - len(node.shape) * (Ellipsis in before)})


def _masked(node: Node, mask: Any, axis: int) -> Node:
    """A mask that is not a node is known now, and so is the size that it gives."""
    if isinstance(mask, type(node)):
        return node.graph.apply("Compress", [node, mask], {"axis": axis})
    mask, shape = np.asarray(mask), node.shape
    if shape[axis : axis + mask.ndim] != mask.shape:
        return node.graph.apply("Compress", [node, mask], {"axis": axis})
    merged = node.reshape(node.scalar[*shape[:axis], mask.size, *shape[axis + mask.ndim :]])
    return merged.gather(np.flatnonzero(mask).astype(np.int32), axis)


def _slice_by_data(node: Node, elements: tuple[Any, ...], position: int) -> Node:
    """Slices an axis between bounds that nodes hold. Only the length becomes a size, so all starts share a program."""
    before, element, after = elements[:position], elements[position], elements[position + 1 :]
    node = _index_array(node, (*before, slice(None), *after))
    if any(each is Ellipsis for each in before):
        axis = len(node.shape) - 1 - sum(each is None or isinstance(each, slice) for each in after)
    else:
        axis = sum(each is None or isinstance(each, slice) for each in before)
    if any(isinstance(each, type(node) | list | np.ndarray) for each in (*before, *after)):
        raise GraphError(
            f"{node.describe()}: a slice with a computed bound takes no array beside it; index in two steps"
        )
    return node.gather(places_between(node, axis, element.start, element.stop, element.step or 1), axis)


def places_between(node: Node, axis: int, start: Any, stop: Any, step: int) -> Node:
    """Gives the indices that a slice of this axis takes, as in NumPy. A bound is None, a size or a scalar node."""
    graph = node.graph
    if not _is_integer(step) or step == 0 or node.shape[axis] is None:
        raise GraphError(f"a computed slice needs a fixed step and an axis with a size or a name, got {brief(step)}")
    given = [each.scalar for each in (start, stop) if isinstance(each, type(node))]
    if not all(each.is_integer and each.bits <= 64 and each is not u64 for each in given):
        raise GraphError(f"the bounds of a slice must be integers that i64 holds, got {', '.join(map(str, given))}")
    scalar = i64 if i64 in given or u32 in given else i32
    length = graph.from_size(node.shape[axis], scalar)
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: Any) -> Node:
        if bound is None:
            return graph.as_node(default, scalar)
        if _is_integer(bound):
            bound = min(max(int(bound), scalar.min), scalar.max)
        index: Node = graph.as_node(bound, scalar).cast(scalar)
        return (index < 0).where(index + length, index).maximum(low).minimum(high)

    first = clamped(start, low if step > 0 else high)
    span = (clamped(stop, high if step > 0 else low) - first) * (1 if step > 0 else -1)
    step = min(max(step, -scalar.max), scalar.max)
    return graph.arange((span.maximum(0) - 1) // abs(step) + 1, scalar) * step + first
