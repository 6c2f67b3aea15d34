"""A graph as a function of nodes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.structures import formed
from ir.core.tracing import find_graph
from ir.errors import GraphError, InputError
from ir.execution.arguments import order_arguments
from ir.passes.inlining import inline


def call_graph(graph: Graph, inputs: Sequence[Any], named: Mapping[str, Any], prefix: str, parameters: Any) -> Any:
    into = building_graph([inputs, named, parameters])
    try:
        arguments = order_arguments(graph, inputs, named)
    except InputError as error:
        raise GraphError(str(error)) from None
    output: Node = inline(graph, into, arguments, prefix, parameters)
    return formed(output, output.form)


def building_graph(arguments: Iterable[Any]) -> Graph:
    if (graph := find_graph(arguments)) is None:
        raise GraphError("a graph is called on nodes; to run it on arrays, use ir.evaluate or lower.compile")
    return graph


Graph._call = staticmethod(call_graph)
