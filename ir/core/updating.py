"""`node.at[key]`: a copy of an array with some elements changed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ir.core.selecting import Selection, index_tuples, is_mask, is_node, places_of
from ir.errors import GraphError
from ir.types import bit

if TYPE_CHECKING:
    from ir.core.node import Node


@dataclass(frozen=True, eq=False)
class Places:
    """The elements of an array that an index selects. Of repeated ones all updates count, or for `set` the last."""

    node: Node
    key: Any = ()

    def __getitem__(self, key: Any) -> Places:
        return Places(self.node, key)

    def get(self) -> Node:
        return self.node[self.key]

    def set(self, values: Any) -> Node:
        return self._updated(values, "set")

    def add(self, values: Any) -> Node:
        return self._updated(values, "add")

    def subtract(self, values: Any) -> Node:
        return self._updated(-self.node.graph.as_node(values, self.node.scalar), "add")

    def multiply(self, values: Any) -> Node:
        return self._updated(values, "multiply")

    def min(self, values: Any) -> Node:
        return self._updated(values, "min")

    def max(self, values: Any) -> Node:
        return self._updated(values, "max")

    def _updated(self, values: Any, combine: str) -> Node:
        node, elements = self.node, self.key if isinstance(self.key, tuple) else (self.key,)
        if node.scalar is bit and combine != "set":
            raise GraphError.at(node, "bits can only be set; cast them to integers first")
        with node.graph.atomically():
            updates = node.graph.as_node(values, node.scalar)
            if len(elements) == 1 and is_node(mask := elements[0]) and is_mask(mask):
                return _under_mask(node, mask, updates, combine)
            return _scattered(node, Selection.of(node, elements), updates, combine)


def _under_mask(node: Node, mask: Node, updates: Node, combine: str) -> Node:
    if combine == "set":
        return node.masked_set(mask, updates)
    op = {"add": "Add", "multiply": "Multiply", "min": "Minimum", "max": "Maximum"}[combine]
    return node.masked_set(mask, node.graph.apply(op, [node[mask], updates]))


def _scattered(node: Node, selection: Selection, updates: Node, combine: str) -> Node:
    """Each partial slice becomes indices on an axis of its own, and the whole axes come last."""
    entries = [entry for entry in selection.entries if entry is not None]
    indexed = [axis for axis, entry in enumerate(entries) if is_node(entry)]
    sliced = [axis for axis, entry in enumerate(entries) if axis not in indexed and not _takes_all(entry)]
    whole = [axis for axis in range(len(entries)) if axis not in (*indexed, *sliced)]
    ranges = {axis: places_of(node, axis, entries[axis]) for axis in sliced}

    # The axes of `node[key]`, each labelled by an axis of the node, by None if it is new, or from -rank up.
    axes, shared = iter(range(len(entries))), range(-len(selection.shape), 0)
    labels = [None if entry is None else next(axes) for entry in selection.entries]
    labels = [label for label in labels if label not in indexed]
    labels[selection.place : selection.place] = shared
    dims = dict(zip(shared, selection.shape, strict=True)) | {axis: node.shape[axis] for axis in whole}
    dims |= {axis: places.shape[0] for axis, places in ranges.items()}
    updates = updates.broadcast_to([1 if label is None else dims[label] for label in labels])
    if None in labels:
        updates = updates[tuple(0 if label is None else slice(None) for label in labels)]
    kept = [label for label in labels if label is not None]

    if not indexed and not sliced:
        return node[None].scatter(0, updates, combine=combine)[0]
    if len(indexed) + len(sliced) == 1:
        (axis,) = indexed + sliced
        return node.scatter(ranges[axis] if sliced else entries[axis], updates, axis=axis, combine=combine)
    indices = [entries[axis][..., *[None] * len(sliced)] for axis in indexed]
    indices += [ranges[axis][:, *[None] * (len(sliced) - 1 - position)] for position, axis in enumerate(sliced)]
    order, updates = (
        [*indexed, *sliced, *whole],
        updates.permute_axes(list(map(kept.index, [*shared, *sliced, *whole]))),
    )
    changed = node.permute_axes(order).scatter_nd(index_tuples(indices), updates, combine=combine)
    return changed.permute_axes([order.index(axis) for axis in range(len(order))])


def _takes_all(entry: slice) -> bool:
    return entry.start is None and entry.stop is None and entry.step is None
