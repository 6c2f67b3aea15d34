"""Calling a finalized graph on nodes, which adds its nodes to the graph that is being built."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ir.core.bodies import receiver
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.registry.counting import CountingOp
from ir.core.structures import conformed, unpacked
from ir.errors import GraphError, brief, suggest
from ir.passes.specialize import Specializer, at_node, input_bindings
from ir.types import ArrayType, TupleType, Type
from ir.types.dimensions import types_agree


def argument_node(into: Graph, given: Any, wanted: Type) -> Node:
    """Numbers take on the scalar type that is wanted, and dicts its order."""
    return conformed(into.as_node(given, wanted.scalar if isinstance(wanted, ArrayType) else None), wanted)


def inline(graph: Graph, into: Graph, arguments: Sequence[Any], prefix: str, parameters: Any) -> Node:
    """Gives the output for one argument per input. Parameters that are not given join the outer ones."""
    graph.require_finalized()
    if not isinstance(prefix, str):
        raise GraphError(f"prefix: expected a string, got {brief(prefix)}")
    into, specializer = receiver(into), Specializer(must_settle=False)
    with into.atomically():
        given = _given_parameters(graph, into, parameters)
        values = {node: argument_node(into, x, node.type) for node, x in zip(graph.inputs, arguments, strict=True)}
        bindings = input_bindings(graph, [value.type for value in values.values()])
        for node in graph.get_nodes():
            if node.op == "Parameter":
                name, stored = str(node.name), node.attrs["value"]
                is_trained = node.attrs["trainable"]
                values[node] = (
                    given[name] if name in given else into.parameter(prefix + name, stored, trainable=is_trained)
                )
            elif node.op != "Input":
                operands = [values[operand] for operand in node.operands]
                with at_node(node), origin(f"{node.origin} under {prefix!r}" if prefix else node.origin):
                    attrs = specializer.attributes(node, operands, bindings)
                    counts = isinstance(node.definition, CountingOp) and node.attrs["size"] not in bindings
                    copy = values[node] = into.apply(
                        node.definition, operands, attrs | {"size": None} if counts else attrs
                    )
                if counts:  # Each call counts for itself, under a new name.
                    bindings[node.attrs["size"]] = copy.attrs["size"]
                copy.annotations, copy.form = node.annotations, node.form
                if node.name is not None and prefix and not into.has_name(prefix + node.name):
                    copy.set_name(prefix + node.name)
        return values[graph.get_output_node()]


def _given_parameters(graph: Graph, into: Graph, parameters: Any) -> dict[str, Node]:
    if isinstance(parameters, Node) and isinstance(parameters.type, TupleType):
        parameters = unpacked(parameters)
    if not isinstance(parameters, Mapping | None):
        raise GraphError(f"parameters: expected a dict of nodes by name, got {brief(parameters)}")
    known, given = {str(node.name): node.type for node in graph.parameter_nodes}, {}
    for name, value in _by_full_name(parameters or {}, known):
        if name not in known:
            raise GraphError(f"{graph.describe()} has no parameter {name!r}{suggest(name, known)}")
        given[name] = argument_node(into, value, known[name])
        if not types_agree(given[name].type, known[name]):
            raise GraphError(f"parameter {name!r}: expected {known[name]}, got {given[name].type}")
    return given


def _by_full_name(given: Mapping[str, Any], known: Mapping[str, Type], path: str = "") -> Iterator[tuple[str, Any]]:
    """A network keeps its parameters in a dict for each layer."""
    for name, value in given.items():
        if isinstance(value, Mapping) and f"{path}{name}" not in known:
            yield from _by_full_name(value, known, f"{path}{name}.")
        else:
            yield f"{path}{name}", value
