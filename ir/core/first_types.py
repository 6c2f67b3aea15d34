"""A graph with the types that version 1 of the text form gave it, where a formula was an unknown dimension.

Fingerprints are taken of these, so that a sharper type rule changes none, and stored rewrite records stay valid.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ir.core.copying import Copy, copy_with
from ir.core.node import Node
from ir.errors import GraphError
from ir.types import ArrayType, Dim, Type, is_size
from ir.types.dimensions import paired_dims
from ir.types.formulas import Expression, Name

if TYPE_CHECKING:
    from ir.core.graph import Graph
    from ir.core.registry.op import Op


def with_first_types(graph: Graph, in_attributes: bool = False) -> Graph:
    """With `in_attributes` the types there lose their formulas too, as in a program that took them from nodes."""
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes())
    if not graph.has_output or all(node.type.is_concrete for node in nodes):
        return graph

    def restated(value: Any) -> Any:
        if isinstance(value, Type):
            return value if value.is_concrete else value.map(restated, lambda scalar: scalar)
        if type(value) is tuple:
            return tuple(map(restated, value))
        if in_attributes and isinstance(value, Name | Expression):
            return _blurred(value)
        return Name(value) if isinstance(value, Name) else value

    def change(copy: Copy, node: Node) -> Node:
        attrs, result = {name: restated(value) for name, value in copy.attrs(node).items()}, node.type
        if not result.is_concrete or not all(operand.type.is_concrete for operand in node.operands):
            try:
                result = _first_type(copy.graph, node.definition, copy.operands(node), attrs)
            except GraphError:  # Which that version could not build, so that any fixed choice will do.
                result = result.map(lambda dim: dim if is_size(dim) else None, lambda scalar: scalar)
        return copy.add(node, attrs=attrs, type=result)

    return copy_with(graph, change)


def _first_type(graph: Graph, op: Op, operands: list[Node], attrs: dict[str, Any]) -> Type:
    result = op.check(graph, operands, op.bind_dimensions(attrs, {}))[1].map(_blurred, lambda scalar: scalar)
    if op.name == "GetSlice" and isinstance(result, ArrayType) and 0 in result.shape:  # Even this was unknown.
        unknown = operands[0].type.map(lambda dim: dim if is_size(dim) else None, lambda scalar: scalar)
        vague = op.check(graph, [graph.empty_copy().input(unknown)], attrs)[1]
        return result.with_shape(b if a == 0 else a for a, b in paired_dims(result, vague) or ())
    return result


def _blurred(dim: Dim) -> Dim:
    """A name that comes out of arithmetic is loose."""
    return dim if is_size(dim) or type(dim) is Name else None
