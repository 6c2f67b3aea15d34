"""A compiled or loaded model as a function of nodes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ir.core.node import Node
from ir.core.structures import unpacked
from ir.errors import GraphError, InputError
from ir.formats.models import Model
from ir.passes.inlining import inline
from ir.passes.narrowing import narrow
from ir.transforms.calling import building_graph


def holds_node(given: Iterable[Any]) -> bool:
    for item in given:
        if isinstance(item, Node):
            return True
        if isinstance(item, dict | tuple) and holds_node(item.values() if isinstance(item, dict) else item):
            return True
    return False


def call_on_nodes(model: Model, x32: bool, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """`named` may hold `prefix` and `parameters`, as a call of a graph may."""
    into, named = building_graph([inputs, named]), dict(named)
    prefix, parameters = named.pop("prefix", ""), named.pop("parameters", None)
    try:
        given = model.order(inputs, named)
        graph = model.graph_on(given)
    except InputError as error:
        raise GraphError(str(error)) from None
    if len(given) != len(graph.inputs):  # The others are built into the graph.
        by_name = {node.name: each for node, each in zip(model.outline.inputs, given, strict=True)}
        given = [by_name[node.name] for node in graph.inputs]
    return unpacked(inline(narrow(graph) if x32 else graph, into, given, prefix, parameters))
