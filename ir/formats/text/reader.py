"""From text to a graph. Every node goes through the builder, so a file is checked as Python code is."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from ir import limits
from ir.core.context import Context
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.printer import END_MARK, MAGIC, VERSION
from ir.core.registry.op import Op
from ir.core.registry.table import lookup
from ir.errors import Error, FormatError, brief, shortened
from ir.formats.storage import Source, reading
from ir.formats.text.arrays import ArrayFile, MissingArrayFile
from ir.formats.text.attributes import AttributeReader, Fetch
from ir.formats.text.header import read_first_line
from ir.formats.text.tokens import END, Tokens
from ir.formats.text.types import read_type
from ir.passes.extent import require_within_limits
from ir.types import Type
from ir.types.dimensions import paired_dims
from ir.types.formulas import Expression

_NODE_LINE = re.compile(r"[\r\n][ \t]*+%")
_MAX_ATTEMPTS = 100
_CUT_SHORT = "it may have been cut short"


def read(source: Source) -> Graph:
    try:
        graph = loads(source.text, name=source.name, path=source.path)
    except MissingArrayFile:
        if source.path is None or not os.path.isfile(source.path):
            raise
        graph = _read_latest(source.path, source.name)
    require_within_limits(graph, "load")
    return graph


def _read_latest(path: Path, name: str) -> Graph:
    """A save removes the old array file after it has replaced the text. So only the text in place can lack one."""
    for _ in range(_MAX_ATTEMPTS):
        with reading(path) as stream:
            try:
                return loads(Source(stream.read(), name).text, name=name, path=path)
            except MissingArrayFile:
                if os.path.samestat(os.fstat(stream.fileno()), os.stat(path)):
                    raise
    raise FormatError(f"{name} was replaced during each of {_MAX_ATTEMPTS} attempts to find its array file; try again")


def loads(text: str, *, name: str = "<text>", path: Path | None = None, fetch: Fetch | None = None) -> Graph:
    """The main graph of a text. Messages call the text `name`, and an array file is looked for beside `path`.

    `fetch` supplies the large values of a text that names no array file.
    """
    # Counted first, since building them takes a hundred times as long.
    if text.count("%") > limits.nodes and (nodes := sum(1 for _ in _NODE_LINE.finditer(text))) > limits.nodes:
        raise FormatError(f"{name} has {limits.exceeded('nodes', nodes, 'nodes')}")
    lines, number = _lines(text), 1
    with contextlib.ExitStack() as open_files:
        reader = _Reader(name if path is None else path.name, path, fetch, open_files)
        try:
            for number, line in enumerate(lines, 1):
                if (tokens := Tokens(line)).next != END:
                    reader.read_line(tokens, number)
            if (missing := reader.missing_part()) is None:
                return reader.main_graph()
        except Error as error:
            kind = MissingArrayFile if isinstance(error, MissingArrayFile) else FormatError
            hint = f"; the text ends here, so {_CUT_SHORT}" if number == len(lines) and reader.lacks_end_mark else ""
            raise kind(f"{name}, line {number}: {shortened(str(error))}{hint}") from None
    raise FormatError(f"{name}, line {number}: expected {missing}, got the end of the file; {_CUT_SHORT}")


def _lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this counts lines as editors do."""
    return text.removeprefix("\ufeff").rstrip().replace("\r\n", "\n").replace("\r", "\n").split("\n")


class _Reader:
    def __init__(
        self, file_name: str, path: Path | None, fetch: Fetch | None, open_files: contextlib.ExitStack
    ) -> None:
        self._file_name = file_name
        self._path = path
        self._open_files = open_files
        self.lacks_end_mark = False
        self._header_lines: set[str] = set()
        self._context = Context()
        self._graphs: dict[str, Graph] = {}
        self._attributes = AttributeReader(self._graphs, fetch)
        self._graph: Graph | None = None
        self._label = ""
        self._is_main = False
        self._nodes: dict[str, Node] = {}

    def read_line(self, tokens: Tokens, number: int) -> None:
        if self._graph is not None:
            if tokens.accept("return"):
                self._close_graph(self._graph, tokens)
            else:
                self._read_node(self._graph, tokens, number)
        elif not self._header_lines:
            self.lacks_end_mark = read_first_line(tokens) >= 2
            self._header_lines.add(MAGIC)
        elif self._context.has_main_graph:
            self._read_end_mark(tokens)
        elif tokens.next in ("context_version", "arrays") and not self._graphs:
            self._read_setting(tokens)
        else:
            self._open_graph(tokens)
        tokens.expect(END)

    def missing_part(self) -> str | None:
        """What must still follow the lines so far."""
        if not self._header_lines:
            return f"the header '{MAGIC} {VERSION}'"
        if not self._context.has_main_graph:
            return "'return'" if self._graph is not None else "the main graph"
        return f"the last line, '{END_MARK}'" if self.lacks_end_mark else None

    def main_graph(self) -> Graph:
        return self._context.get_main_graph()

    def _read_end_mark(self, tokens: Tokens) -> None:
        if not self.lacks_end_mark:
            tokens.fail("the end of the file after the main graph")
        if not tokens.accept(END_MARK):
            tokens.fail(f"the last line, '{END_MARK}', after the main graph")
        self.lacks_end_mark = False

    def _read_setting(self, tokens: Tokens) -> None:
        if (setting := tokens.take()) in self._header_lines:
            raise FormatError(f"{setting!r} is given twice")
        self._header_lines.add(setting)
        if setting == "arrays":
            array_file = ArrayFile(tokens.string(), self._path, self._open_files)
            self._attributes = AttributeReader(self._graphs, array_file.fetch)
        else:
            self._context = Context(tokens.integer())

    def _open_graph(self, tokens: Tokens) -> None:
        self._is_main = tokens.accept("main")
        tokens.expect("graph")
        self._label = _read_label(tokens, "@", self._graphs)
        self._nodes = {}
        # Not `set_name`: subgraphs from several contexts, or specialised from one graph, may share a name.
        self._graph = Graph(self._context, None)
        self._graph.name = tokens.optional_string()
        self._graph.annotations = _read_annotations(tokens, self._context)
        self._context.adopt(self._graph)

    def _close_graph(self, graph: Graph, tokens: Tokens) -> None:
        self._graphs[self._label] = graph.set_output_node(self._read_operand(tokens)).finalize()
        self._graph = None
        if self._is_main:
            graph.set_as_main()

    def _read_node(self, graph: Graph, tokens: Tokens, number: int) -> None:
        if not tokens.next.startswith("%"):
            tokens.fail("a node such as '%2 = Add(%0, %1) : i32', or 'return'")
        label, name = _read_label(tokens, "%", self._nodes), tokens.optional_string()
        tokens.expect("=")
        op = lookup(tokens.name("the name of an op"))
        operands, attrs = self._read_arguments(tokens)
        tokens.expect(":")
        stated = read_type(tokens)
        with origin(f"{self._file_name}:{number}"):
            node = self._nodes[label] = _apply(graph, op, operands, attrs)
        if node.type != stated and not _is_vaguer(stated, node.type):
            raise FormatError(f"the file states the type {stated}, but {op.name} gives {node.type} here")
        if name is not None:
            node.set_name(name)
        elif node.op == "Parameter":
            raise FormatError(f'a parameter needs a name, as in {label} "weights" = Parameter(...)')
        node.annotations = _read_annotations(tokens, self._context)

    def _read_arguments(self, tokens: Tokens) -> tuple[list[Node], dict[str, Any]]:
        operands: list[Node] = []
        attrs: dict[str, Any] = {}

        def read_argument() -> None:
            if tokens.next.startswith("%"):
                operands.append(self._read_operand(tokens))
                return
            if (name := tokens.name("an operand such as %0, or an attribute")) in attrs:
                raise FormatError(f"the attribute {brief(name)} is given twice")
            tokens.expect("=")
            attrs[name] = self._attributes.read(tokens)

        tokens.expect("(")
        tokens.items(read_argument, ")")
        return operands, attrs

    def _read_operand(self, tokens: Tokens) -> Node:
        if tokens.next not in self._nodes:
            tokens.fail("a node that is defined above in this graph")
        return self._nodes[tokens.take()]


def _is_vaguer(stated: Type, inferred: Type) -> bool:
    """Another release's rules may have known less of an open size, or have spelled it otherwise."""
    pairs = paired_dims(stated, inferred)
    return pairs is not None and all(a in (b, None) or Expression in (type(a), type(b)) for a, b in pairs)


def _apply(graph: Graph, op: Op, operands: list[Node], attrs: dict[str, Any]) -> Node:
    try:
        return graph.apply(op, operands, attrs)
    except Error:
        raise
    except Exception as error:  # A file can hand a type rule, a user's too, what its author never thought of.
        raise FormatError(f"{op.name} cannot take these operands and attributes: {brief(error, 200)}") from None


def _read_label(tokens: Tokens, sign: str, taken: dict[str, Any]) -> str:
    if not tokens.next.startswith(sign) or tokens.next == sign:
        tokens.fail(f"a label such as {sign}0")
    if tokens.next in taken:
        raise FormatError(f"{brief(tokens.next)} is defined twice")
    return tokens.take()


def _read_annotations(tokens: Tokens, context: Context) -> tuple[Any, ...]:
    if not tokens.next.startswith("!"):
        return ()
    text = tokens.next[1:].strip()
    try:
        annotations, end = json.JSONDecoder().raw_decode(text)
        if isinstance(annotations, list) and Tokens(text[end:]).next == END:
            tokens.take()
            return tuple(map(context.checked_annotation, annotations))
    except (ValueError, RecursionError):
        pass
    raise FormatError(f"expected a JSON list of annotations after '!', got {brief(text)}")
