"""From a graph to its text form, which `ir.formats.text` reads."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ir.core.first_types import with_first_types
from ir.core.literals import WORD, AttributeWriter, format_string
from ir.core.node import Node
from ir.errors import FormatError
from ir.types import quote
from ir.values import TypedValue

if TYPE_CHECKING:
    from ir.core.graph import Graph

MAGIC = "lower-ir"
VERSION = 2
END_MARK = "end"
"""The last line, from version 2 on. Without it, a cut in `return %12` leaves another graph."""


def render(graph: Graph) -> str:
    """The text form, with large values as their digests. The graph may be unfinished."""
    return with_header(graph, format_graphs(graph, {}))


def dumps(graph: Graph, large_values: dict[str, TypedValue] | None = None) -> str:
    """The text form with all values in full, which `loads` reads without an array file.

    Given a dict as `large_values`, large values appear as their digest, and go into the dict under it.
    """
    graph.require_finalized()
    return with_header(graph, format_graphs(graph, large_values))


def fingerprint(graph: Graph) -> str:
    """The SHA-256 of the text form, in hexadecimal. It covers names and stored values, but not origins."""
    return digest(with_first_types(graph))


def digest(graph: Graph) -> str:
    """Rewrite records hold fingerprints, so the text is always spelled as in version 1, which has no end mark."""
    lines = [*format_header(graph.context.version, version=1), *format_graphs(graph, {}), ""]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def with_header(graph: Graph, lines: list[str], array_file: str | None = None) -> str:
    """The whole text around the lines of `format_graphs`. That of an unfinished graph has no end mark."""
    ending = [END_MARK] if graph.has_output else []
    return "\n".join([*format_header(graph.context.version, array_file), *lines, *ending, ""])


def format_header(context_version: int, array_file: str | None = None, version: int = VERSION) -> list[str]:
    lines = [f"{MAGIC} {version}"]
    if context_version:
        lines.append(f"context_version {context_version}")
    if array_file is not None:
        lines.append(f"arrays {format_string(array_file)}")
    return lines


def format_graphs(main: Graph, large_values: dict[str, TypedValue] | None) -> list[str]:
    writer = AttributeWriter({graph: f"@{i}" for i, graph in enumerate(main.reachable_graphs())}, large_values)
    lines = []
    for graph, label in writer.labels.items():
        role = "main graph" if graph is main else "graph"
        lines += ["", f"{role} {label}{_format_name(graph.name)}{_format_annotations(graph.annotations)}"]
        lines += [_format_node(node, writer) for node in graph.get_nodes()]
        if graph.has_output:
            lines.append(f"  return %{graph.get_output_node().id}")
    return lines


def _format_node(node: Node, writer: AttributeWriter) -> str:
    op = node.definition.qualified_name
    try:
        arguments = ", ".join([*(f"%{operand.id}" for operand in node.operands), *_format_attributes(node, writer)])
    except FormatError as error:
        raise FormatError.at(node, error) from None
    call = f"{op if WORD.fullmatch(op) else format_string(op)}({arguments})"
    return f"  %{node.id}{_format_name(node.name)} = {call} : {node.type}{_format_annotations(node.annotations)}"


def _format_attributes(node: Node, writer: AttributeWriter) -> Iterator[str]:
    defaults = node.definition.defaults()
    for name, value in node.attrs.items():
        text = writer.format(value)
        # Texts are compared, since `==` would take -0.0 for 0.0 and True for 1.
        if name not in defaults or text != writer.format(defaults[name]):
            yield f"{quote(name)}={text}"


def _format_name(name: str | None) -> str:
    return "" if name is None else f" {format_string(name)}"


def _format_annotations(annotations: tuple[Any, ...]) -> str:
    return f" ! {json.dumps(annotations)}" if annotations else ""
