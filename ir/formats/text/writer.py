"""From a graph to its text, and to the files that hold it."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ir.errors import FormatError
from ir.formats.storage import write_file
from ir.formats.text import arrays
from ir.formats.text.attributes import AttributeWriter
from ir.formats.text.header import format_header
from ir.formats.text.tokens import WORD, format_string
from ir.graph import Graph
from ir.node import Node
from ir.types import quote
from ir.values import TypedValue


def render(graph: Graph) -> str:
    """The text form, with large values as their digests. The graph may be unfinished."""
    return _join(graph, _format_graphs(graph, {}))


def dumps(graph: Graph, large_values: dict[str, TypedValue] | None = None) -> str:
    """The text form with all values in full, which `loads` reads without an array file.

    Given a dict as `large_values`, large values appear as their digest, and go into the dict under it.
    """
    graph.require_finalized()
    return _join(graph, _format_graphs(graph, large_values))


def fingerprint(graph: Graph) -> str:
    """The SHA-256 of the text form, in hexadecimal. It covers names and stored values, but not origins."""
    return hashlib.sha256(render(graph).encode()).hexdigest()


def write(graph: Graph, path: Path) -> None:
    """Writes the array file first, so that the text in place is at all times one whose arrays exist."""
    values: dict[str, TypedValue] = {}
    lines = _format_graphs(graph, values)
    real = Path(os.path.realpath(path))
    old_name, new_name = arrays.named_by(real), arrays.file_name(real, values) if values else None
    if new_name and os.path.exists(path) and not os.path.isfile(path):
        raise FormatError(f"cannot write {str(path)!r}: a graph with large values must be saved as a regular file")
    unused = new_name if new_name and not os.path.exists(real.with_name(new_name)) else None
    try:
        if new_name:
            write_file(real.with_name(new_name), arrays.serialize(values))
        write_file(path, _join(graph, lines, new_name).encode())
        unused = old_name if old_name != new_name else None
    finally:
        if unused:
            arrays.remove_if_unused(real.with_name(unused))


def _join(graph: Graph, lines: list[str], array_file: str | None = None) -> str:
    return "\n".join([*format_header(graph.context.version, array_file), *lines, ""])


def _format_graphs(main: Graph, large_values: dict[str, TypedValue] | None) -> list[str]:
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
        raise FormatError(f"{node.describe()}: {error}") from None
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
