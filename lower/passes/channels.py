"""Keeping the channels last from one convolution to the next.

Convolution kernels want them there. XLA cancels two transpositions in a row, but not around pooling or a residual sum.
"""

import math
from typing import Any

from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.ops.windows import per_axis
from ir.types import ArrayType
from ir.types.dimensions import normalize_axes
from lower.passes.fences import fence

_CONVOLUTIONS = ("Conv", "ConvTranspose", "ByteConv")
_SUMS = ("Sum", "Mean", "Var")
_MIN_FENCED_ELEMENTS = 1 << 14
_IDLE_AXIS = {"window": 1, "stride": 1, "pad_low": 0, "pad_high": 0, "dilation": 1}


def with_channels_last(graph: Graph) -> Graph:
    """The graph with the ops that follow a convolution applied to transposed values, where they allow it."""
    nodes = graph.get_nodes()
    if not any(node.op in _CONVOLUTIONS for node in nodes):
        return graph
    copy = Copy(graph)
    first: dict[Node, Node] = {}
    last: dict[Node, Node] = {}

    def as_given(node: Node) -> Node:
        if node not in first:
            first[node] = _turned_back(_apart(last[node]))
        return first[node]

    def moved(node: Node, rank: int) -> Node:
        if node in last and len(node.shape) == rank:
            return last[node]
        given = as_given(node)
        if not given.shape:
            return given
        return given.reshape([*[1] * (rank - len(node.shape)), *node.shape]).permute_axes([0, *range(2, rank), 1])

    for node in nodes:
        attrs = _attrs_for_last(node) if any(each in last and _is_like(each, node) for each in node.operands) else None
        if node.op in _CONVOLUTIONS and node.type.is_concrete:  # Whose lowering turns its input and its result again.
            given, *others = node.operands
            source = _turned_back(last[given]) if given in last else first[given]
            result = copy.add(node, operands=[source, *map(as_given, others)])
            last[node] = result.permute_axes([0, *range(2, len(node.shape)), 1])
        elif _reduces_in_place(node, last):
            rank = len(node.operands[0].shape)
            places = [0, rank - 1, *range(1, rank - 1)]
            axes = sorted(places[axis] for axis in normalize_axes(node.attrs["axes"], rank))
            result = node.definition(last[node.operands[0]], axes, node.attrs["keepdims"])
            (last if node.attrs["keepdims"] else first)[node] = result
        elif attrs is None:
            first[node] = copy.add(node, operands=list(map(as_given, node.operands)))
        else:
            images = 1 if node.op == "BatchNorm" else len(node.operands)
            operands = [moved(each, len(node.shape)) for each in node.operands[:images]]
            shape = node.shape[0], *node.shape[2:], node.shape[1]
            operands += map(as_given, node.operands[images:])
            of = ArrayType(shape, node.scalar)
            last[node] = copy.add(node, operands=operands, attrs={**node.attrs, **attrs}, type=of)
    return copy.finish(as_given(graph.get_output_node()))


def _apart(node: Node) -> Node:
    """Keeps a large transposition in a kernel of its own. XLA uses no vector instructions in one that it shares."""
    is_large = math.prod(dim if isinstance(dim, int) else 1 for dim in node.shape) >= _MIN_FENCED_ELEMENTS
    return node.graph.apply(fence, [node], {"everywhere": False})[0] if is_large else node


def _turned_back(node: Node) -> Node:
    rank = len(node.shape)
    return node.permute_axes([0, rank - 1, *range(1, rank - 1)])


def _reduces_in_place(node: Node, last: dict[Node, Node]) -> bool:
    """Whether it sums over all of space, as a batch norm's statistics do. The axes that remain keep their order."""
    if node.op not in _SUMS or node.operands[0] not in last:
        return False
    rank = len(node.operands[0].shape)
    return set(normalize_axes(node.attrs["axes"], rank)) >= set(range(2, rank))


def _is_like(operand: Node, node: Node) -> bool:
    return isinstance(node.type, ArrayType) and node.type.is_concrete and len(node.shape) == len(operand.shape)


def _attrs_for_last(node: Node) -> dict[str, Any] | None:
    """What changes among the attributes when the channels are last. None if the op must have them first."""
    rank = len(node.shape)
    if node.effects or node.definition.is_custom:
        return None
    if node.definition.elementwise:
        return {}
    if node.op in ("BatchNorm", "Concatenate") and node.attrs["axis"] % rank == 1:
        return {"axis": rank - 1}
    if node.op in ("MaxPool", "AvgPool") and len(node.attrs["window"]) == rank - 2:
        given = {name: node.attrs[name] or node.attrs["window"] for name in _IDLE_AXIS}  # The stride may be None.
        return {name: (*per_axis(name, given[name], rank - 2), idle) for name, idle in _IDLE_AXIS.items()}
    return None
