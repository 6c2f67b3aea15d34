"""Bodies that are given as Python functions, and the outer nodes that they use."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ir.core.node import Node
from ir.core.structures import Form, formed
from ir.errors import GraphError, brief
from ir.types import Type

if TYPE_CHECKING:
    from ir.core.graph import Graph
    from ir.core.registry.op import Op

traced_graph: ContextVar[Graph | None] = ContextVar("traced_graph", default=None)
"""The graph that a Python function is building right now."""


DISCARDED = "was discarded when the call that made it failed; build it again"


def lineage(graph: Graph) -> Iterator[Graph]:
    """The graph, and those around it while it is traced as a body."""
    current: Graph | None = graph
    while current is not None:
        yield current
        current = current.outer


def receiver(asked: Graph, op: Op | None = None) -> Graph:
    """The graph that gets a node which this one is asked for.

    While a body is traced, it gets all nodes, even those with only outer operands: a check or a draw must happen
    when the body runs. Inputs go where they are asked for, and parameters to the root.
    """
    if op is not None and op.name in ("Input", "Parameter"):
        return asked if op.name == "Input" else asked.root
    traced = traced_graph.get()
    return traced if traced is not None and asked in lineage(traced) else asked


def capture(graph: Graph, node: Node) -> Node:
    """The node as one of this graph: itself, or an input that stands for it."""
    if node.graph is graph:
        return node
    if graph.outer is None:
        problem = DISCARDED if node.graph.context is None else "belongs to another graph; pass it in as an input"
        raise GraphError(f"{node.describe()} {problem}")
    outer = capture(graph.outer, node)
    if outer not in graph.captures:
        graph.captures[outer] = graph.input(outer.type)
        graph.captures[outer].form = outer.form
    return graph.captures[outer]


def close_over(
    outer: Graph, bodies: Sequence[Graph | Callable[..., Any]], types: Sequence[Type], forms: Sequence[Form | None]
) -> tuple[list[Graph], list[Node]]:
    """Closed graphs for bodies that take `types`, and the outer nodes that all of them take after those.

    The first inputs get these `forms`.
    """
    captured: list[Node] = []
    graphs: list[Graph] = []
    for body in bodies:
        graphs.append(body if isinstance(body, type(outer)) else _traced(outer, body, types, forms, captured))
        captured = list(graphs[-1].captures) or captured
    return [_closed(graph, outer, types, captured) for graph in graphs], captured


def _traced(
    outer: Graph, body: Any, types: Sequence[Type], forms: Sequence[Form | None], captured: Sequence[Node]
) -> Graph:
    if not callable(body):
        raise GraphError(f"a body must be a graph or a Python function, got {brief(body)}")
    graph = type(outer)(outer.context, None, outer)
    inputs = [graph.input(each) for each in types]
    for node in captured:
        capture(graph, node)
    graph.trace(lambda: body(*map(formed, inputs, forms), *inputs[len(forms) :]), [])
    return graph


def _closed(graph: Graph, outer: Graph, types: Sequence[Type], captured: Sequence[Node]) -> Graph:
    if graph.outer is outer:
        for node in captured:
            capture(graph, node)
        graph.outer, graph.captures = None, {}
        return graph.finalize()
    if not captured:
        return graph
    # A body that was a graph already must take the same operands as those beside it.
    wider = type(outer)(outer.context, None)
    inputs = [wider.input(each) for each in (*types, *(node.type for node in captured))]
    return wider.set_output_node(wider.call(graph, inputs[: len(types)])).finalize()
