"""What `node[key]` builds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ir.core.selecting import Selection, index_tuples, is_array, is_integer, is_mask, is_node, places_of
from ir.core.structures import formed
from ir.errors import GraphError
from ir.types import TupleType, VectorType, is_size, u32, u64
from ir.types.formulas import Formula

if TYPE_CHECKING:
    from ir.core.node import Node


def index_node(node: Node, key: Any) -> Node:
    graph = node.graph
    if isinstance(node.type, TupleType):
        if isinstance(key, str):
            member, position = graph.named_tuple_get(node, key), node.type.position(key)
        else:
            member = graph.tuple_get(node, position := _from_front(key, len(node.type.elements)))
        return member if node.form is None else formed(member, node.form.members[position])
    if isinstance(node.type, VectorType):
        if is_integer(key) and key < 0 and isinstance(node.type.length, Formula):
            key = node.type.length + key
        if is_integer(key):
            key = _from_front(key, node.type.length) if is_size(node.type.length) else key
            if key < 0:
                raise GraphError.at(node, f"cannot take element {key} of {node.type}")
            key = graph.constant(u32 if key <= u32.max else u64, key)
        return graph.vector_get(node, key)
    return _index_array(node, key if isinstance(key, tuple) else (key,))


def _from_front(key: Any, length: int) -> Any:
    return key + length if is_integer(key) and -length <= key < 0 else key


def _index_array(node: Node, elements: tuple[Any, ...]) -> Node:
    arrays = [i for i, element in enumerate(elements) if is_array(element)]
    is_computed = any(isinstance(each, slice) and (is_node(each.start) or is_node(each.stop)) for each in elements)
    if not arrays and not is_computed:
        return node.graph.get_slice(node, elements)
    is_plain = all(each is Ellipsis or isinstance(each, slice) or is_array(each) for each in elements)
    if len(arrays) > 1 or is_computed or not is_plain:
        return _selected(node, Selection.of(node, elements))
    before, indices, after = elements[: arrays[0]], elements[arrays[0]], elements[arrays[0] + 1 :]
    rank = len(np.shape(indices) if isinstance(indices, list) else indices.shape) if is_mask(indices) else 1
    if any(element is not Ellipsis and element != slice(None) for element in (*before, *after)):
        node = node.graph.get_slice(node, (*before, *[slice(None)] * rank, *after))
    axis = len(node.shape) - rank - len(after) if Ellipsis in before else len(before)
    if is_mask(indices):
        return _masked(node, indices, axis)
    if not is_node(indices) and np.any(np.asarray(indices) < 0):
        return _selected(node, Selection.of(node, (*[slice(None)] * axis, indices)))
    return node.graph.apply("Gather", [node, indices], {"axis": axis - len(node.shape) * (Ellipsis in before)})


def _masked(node: Node, mask: Any, axis: int) -> Node:
    """A mask that is not a node is known now, and so is the size that it gives."""
    if is_node(mask):
        return node.graph.apply("Compress", [node, mask], {"axis": axis})
    mask, shape = np.asarray(mask), node.shape
    if shape[axis : axis + mask.ndim] != mask.shape:
        return node.graph.apply("Compress", [node, mask], {"axis": axis})
    merged = node.reshape(node.scalar[*shape[:axis], mask.size, *shape[axis + mask.ndim :]])
    return merged.gather(np.flatnonzero(mask).astype(np.int32), axis)


def _selected(node: Node, selection: Selection) -> Node:
    """The slices come first. Of a computed one only the length becomes a size, so all starts share a program."""
    fixed = list(selection.entries)
    computed = {}
    for axis, entry in enumerate(selection.entries):
        if isinstance(entry, slice) and (is_node(entry.start) or is_node(entry.stop)):
            computed[axis] = entry
        if axis in computed or is_node(entry):
            fixed[axis] = slice(None)
    if any(entry != slice(None) for entry in fixed):
        node = node.graph.get_slice(node, fixed)
    for axis, entry in computed.items():
        node = node.gather(places_of(node, axis, entry), axis)
    indexed = [axis for axis, entry in enumerate(selection.entries) if is_node(entry)]
    if not indexed:
        return node
    if len(indexed) == 1:
        return node.gather(selection.arrays[0], indexed[0])
    others = [axis for axis in range(len(fixed)) if axis not in indexed]
    found = node.permute_axes(indexed + others).gather_nd(index_tuples(selection.arrays))
    rank, place = len(selection.shape), selection.place
    return found.permute_axes([*range(rank, rank + place), *range(rank), *range(rank + place, len(found.shape))])
