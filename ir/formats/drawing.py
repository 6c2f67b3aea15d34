"""Drawings of a graph, in Graphviz's DOT and in Mermaid. Each subgraph is drawn once, as a cluster."""

from collections.abc import Iterator
from typing import Literal

from ir.core.context import Context, runnable_graph
from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import InputError, brief, printable
from ir.types import Type
from ir.values import TypedValue

_LINE_WIDTH = 48


def draw(graph: Graph | Context, format: Literal["dot", "mermaid"] = "dot") -> str:
    """The source of a drawing. Inputs are rounded; a dashed arrow leads from a subgraph to each node that runs it."""
    if format not in ("dot", "mermaid"):
        raise InputError(f"format: expected 'dot' or 'mermaid', got {brief(format)}")
    numbers = {each: number for number, each in enumerate(runnable_graph(graph).reachable_graphs())}
    return "\n".join((_dot if format == "dot" else _mermaid)(numbers)) + "\n"


def _dot(numbers: dict[Graph, int]) -> Iterator[str]:
    def quoted(lines: list[str]) -> str:
        escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
        return '"' + "\\n".join(escaped) + '"'

    yield "digraph {"
    yield '  node [shape=box, fontname="sans-serif"];'
    for graph, number in numbers.items():
        is_cluster = number < len(numbers) - 1
        if is_cluster:
            yield f"  subgraph cluster_{number} {{ label={quoted([_title(graph, number)])};"
        for node in graph.get_nodes():
            style = ", style=rounded" if _is_source(node) else ""
            if node is graph.get_output_node():
                style += ", peripheries=2"
            yield f"  {_name(node, numbers)} [label={quoted(label(node))}{style}];"
        if is_cluster:
            yield "  }"
    for source, target, text, is_body in _edges(numbers):
        yield f"  {source} -> {target} [label={quoted([text])}{', style=dashed' if is_body else ''}];"
    yield "}"


def _mermaid(numbers: dict[Graph, int]) -> Iterator[str]:
    def quoted(lines: list[str]) -> str:
        escaped = ("".join(c if c.isalnum() or c in " ,.=_-" else f"#{ord(c)};" for c in line) for line in lines)
        return '"' + "<br/>".join(escaped) + '"'

    yield "flowchart TD"
    for graph, number in numbers.items():
        is_cluster = number < len(numbers) - 1
        if is_cluster:
            yield f"  subgraph g{number}[{quoted([_title(graph, number)])}]"
        for node in graph.get_nodes():
            outline = "({})" if _is_source(node) else "[[{}]]" if node is graph.get_output_node() else "[{}]"
            yield f"  {_name(node, numbers)}{outline.format(quoted(label(node)))}"
        if is_cluster:
            yield "  end"
    for source, target, text, is_body in _edges(numbers):
        yield f"  {source} {'-.->' if is_body else '-->'}{f'|{quoted([text])}|' if text else ''} {target}"


def _edges(numbers: dict[Graph, int]) -> Iterator[tuple[str, str, str, bool]]:
    """Source, target, label, and whether it leads from a subgraph. Operands are numbered where their order matters."""
    for node in (node for graph in numbers for node in graph.get_nodes()):
        is_ordered = len(node.operands) > 1 and not node.definition.commutative
        for position, operand in enumerate(node.operands):
            yield _name(operand, numbers), _name(node, numbers), str(position) if is_ordered else "", False
        for role in node.definition.subgraph_attributes():
            yield _name(node.attrs[role].get_output_node(), numbers), _name(node, numbers), role, True


def _name(node: Node, numbers: dict[Graph, int]) -> str:
    return f"g{numbers[node.graph]}n{node.id}"


def _is_source(node: Node) -> bool:
    return node.op in ("Input", "Parameter")


def _title(graph: Graph, number: int) -> str:
    return fitted(f"@{number} {graph.name or ''}".strip())


def label(node: Node) -> list[str]:
    defaults, attrs = node.definition.defaults(), []
    for name, value in node.attrs.items():
        if isinstance(value, TypedValue):
            attrs += [str(value.fill)] if value.fill is not None and node.op == "Constant" else []
        elif not isinstance(value, Graph | Type) and (name not in defaults or value != defaults[name]):
            attrs.append(f"{name}={value!r}")
    lines = [node.op if node.name is None else f"{node.name} = {node.op}", ", ".join(attrs), str(node.type)]
    return [fitted(line) for line in lines if line]


def fitted(line: str) -> str:
    line = printable(line)
    return line if len(line) <= _LINE_WIDTH else line[: _LINE_WIDTH - 3] + "..."
