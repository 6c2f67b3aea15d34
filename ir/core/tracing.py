"""Graphs from Python functions."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ir.core.bodies import traced_graph
from ir.core.context import Context
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.structures import is_record, member, members_of, rebuilt, record_fields
from ir.errors import GraphError, InputError
from ir.types import SCALAR_OF_DTYPE, ScalarType, Type, array_type, as_type, named_tuple_type, tuple_type
from ir.values.host import infer_type


def trace(function: Callable[..., Any], /, *types: Any, **named: Any) -> Graph:
    """The finalized graph of a function from nodes to a node, or to tuples, dicts and dataclasses of nodes.

    The inputs have the given types, and the names of the function's parameters. An example array stands for its type.
    For a container of types and arrays, the function gets a like container of nodes.
    """
    graph = Context().create_graph()
    names = _positional_names(function)
    labels = [*(names[i] if i < len(names) else None for i in range(len(types))), *named]
    examples = [*types, *named.values()]
    nodes = [graph.input(_type_of(each), label) for each, label in zip(examples, labels, strict=True)]

    def call() -> Any:
        given = list(map(_laid_out, nodes, examples))
        return function(*given[: len(types)], **dict(zip(named, given[len(types) :], strict=True)))

    graph.trace(call, [])
    return graph.finalize().set_as_main()


def _type_of(example: Any) -> Type:
    if (members := members_of(example)) is not None:
        names = record_fields(example) if is_record(example) else example if isinstance(example, Mapping) else None
        types = list(map(_type_of, members))
        return tuple_type(types) if names is None else named_tuple_type(list(zip(names, types, strict=True)))
    if isinstance(example, Type | ScalarType | str | type):
        return as_type(example)
    if hasattr(example, "shape") and getattr(example, "dtype", None) in SCALAR_OF_DTYPE:
        return array_type(example.shape, SCALAR_OF_DTYPE[example.dtype])
    try:
        return infer_type(example, "an example input")
    except InputError as error:
        raise GraphError(str(error)) from None


def _laid_out(node: Node, example: Any) -> Any:
    if (members := members_of(example)) is None:
        return node
    return rebuilt(example, [_laid_out(member(node, position), each) for position, each in enumerate(members)])


def trace_body(function: Callable[..., Any], types: Sequence[Type]) -> Graph:
    """The body of a composite op. All nodes of the op share it, so its own nodes have no origin."""
    graph = Graph(Context(), None)
    with origin(""):
        graph.trace(function, [graph.input(each) for each in types])
    return graph.finalize()


def find_graph(arguments: Iterable[Any]) -> Graph | None:
    """The graph of the first node among the arguments, or else the one that is being traced."""
    pending = list(arguments)[::-1]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            return item.graph
        pending += (item if isinstance(item, list) else members_of(item) or [])[::-1]
    return traced_graph.get()


def graph_of(arguments: Iterable[Any], function_name: str) -> Graph:
    """The graph in which a function of `ir.ops` builds."""
    if (graph := find_graph(arguments)) is None:
        raise GraphError(
            f"{function_name} got no node, so it has no graph to build in;"
            f" call it as `graph.{function_name}(...)`, or inside ir.trace"
        )
    return graph


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
