"""Computing only those rows of a layer that are read.

A classifier reads one token of its last layer, and a generator the last token's logits. XLA moves a slice up through
elementwise ops, but not through a product or a norm.
"""

import math

from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.traits import Trait
from ir.ops.common import constant_of
from ir.rewrite.patterns.arrays import Selection, select, selection
from ir.types import ArrayType
from ir.types.dimensions import sizes

Box = tuple[range, ...]
"""A stretch of each axis."""


def without_unread_rows(graph: Graph) -> Graph:
    boxes = _boxes(graph)
    if not boxes:
        return graph
    copy = Copy(graph)

    def part_of(node: Node, taken: Selection) -> Node:
        starts = (stretch.start for stretch in boxes.get(node) or _whole(node))
        return select(copy[node], [_shifted(item, start) for item, start in zip(taken, starts, strict=True)])

    for node in graph.get_nodes():
        if node in boxes:
            pairs = zip(node.operands, _needs(node, boxes[node]), strict=True)
            of = ArrayType(tuple(map(len, boxes[node])), node.scalar)
            copy.add(node, operands=[part_of(operand, list(box)) for operand, box in pairs], type=of)
        elif node.operands and node.operands[0] in boxes and (taken := _taken(node)) is not None:
            copy[node] = part_of(node.operands[0], taken)
        else:
            copy.add(node)
    return copy.finish()


def _boxes(graph: Graph) -> dict[Node, Box]:
    """Finds the part to compute of each node that follows a product, if that is at most half of it."""
    costly: set[Node] = set()
    for node in graph.get_nodes():
        if (node.has(Trait.PRODUCT) or not costly.isdisjoint(node.operands)) and _free_axes(node):
            costly.add(node)
    read: dict[Node, list[Box]] = {node: [_whole(node)] if node is graph.get_output_node() else [] for node in costly}
    boxes = {}
    for node in reversed(graph.get_nodes()):
        if read.get(node):
            spans, free = tuple(map(_span, zip(*read[node], strict=True))), _free_axes(node)
            box = spans[:free] + _whole(node)[free:]
            if 0 < 2 * math.prod(map(len, box)) <= math.prod(sizes(node.shape)):
                boxes[node] = box
        for position, operand in enumerate(node.operands):
            if operand in costly:
                read[operand].append(_needs(node, boxes[node])[position] if node in boxes else _read_by(node, operand))
    return boxes


def _free_axes(node: Node) -> int:
    """Along how many leading axes each part of the result comes from the like part of the operands."""
    if node.effects or node.definition.is_custom or not all(map(_has_fixed_shape, (node, *node.operands))):
        return 0
    if node.definition.elementwise:
        return len(node.shape)
    if node.has(Trait.ROW_NORM):
        return int(node.attrs["axis"]) % len(node.shape)
    is_layer = node.op in ("Linear", "Matmul") and len(node.operands[1].shape) == 2
    return len(node.shape) - 1 if is_layer else 0


def _has_fixed_shape(node: Node) -> bool:
    return isinstance(node.type, ArrayType) and all(isinstance(dim, int) for dim in node.shape)


def _needs(node: Node, box: Box) -> list[Box]:
    """What this part of the node needs of each operand."""
    if node.has(Trait.PRODUCT):
        rows, *weights = map(_whole, node.operands)
        return [(*box[:-1], rows[-1]), *weights]
    return [
        tuple(range(1) if dim == 1 else box[axis] for axis, dim in enumerate(operand.shape, -len(operand.shape)))
        for operand in node.operands
    ]


def _taken(node: Node) -> Selection | None:
    """What a slice takes from its first operand. ONNX spells an index as a gather."""
    if node.op in ("Get", "GetSlice"):
        return selection(node)
    if node.op != "Gather" or node.effects or node.operands[1].shape or constant_of(node.operands[1]) is None:
        return None
    taken: Selection = list(_whole(node.operands[0]))
    taken[node.attrs["axis"]] = int(node.operands[1].attrs["value"].value)
    return taken


def _read_by(reader: Node, operand: Node) -> Box:
    taken = _taken(reader)
    if taken is None or 0 in reader.shape:
        return _whole(operand)
    ends = ((item, item) if isinstance(item, int) else (item[0], item[-1]) for item in taken)
    return tuple(range(min(pair), max(pair) + 1) for pair in ends)


def _whole(node: Node) -> Box:
    return tuple(map(range, sizes(node.shape)))


def _span(stretches: Box) -> range:
    return range(min(each.start for each in stretches), max(each.stop for each in stretches))


def _shifted(item: int | range, start: int) -> int | range:
    return item - start if isinstance(item, int) else range(item.start - start, item.stop - start, item.step)
