"""Records of rewrites, which hold no node and need no pattern, and replaying them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ir.core.context import Context, runnable_graph
from ir.core.first_types import with_first_types
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.printer import digest, fingerprint
from ir.core.registry.op import Op
from ir.core.registry.operation import Attrs
from ir.errors import GraphError, InputError, brief, printable
from ir.rewrite.editor import Editor


@dataclass(frozen=True)
class NodeRecord:
    op: Op
    operands: tuple[int, ...]
    attrs: Attrs
    """A subgraph stands here as its number in the `GraphTable`."""
    name: str | None = None
    annotations: tuple[Any, ...] = ()
    origin: str = ""


@dataclass(frozen=True)
class GraphRecord:
    """A subgraph that a pattern built."""

    nodes: tuple[NodeRecord, ...]
    output: int
    name: str | None = None
    annotations: tuple[Any, ...] = ()


Built = tuple[tuple[NodeRecord, ...], tuple[GraphRecord, ...]]
"""The records of new nodes, and of the new subgraphs that they run."""


@dataclass(frozen=True)
class Rewrite:
    """One edit: add nodes, give the uses of `root` to `replacement` and remove it, then remove other nodes.

    Nodes are given by id. Those of the original graph keep theirs, and added ones count on from there.
    """

    pattern: str
    fingerprint: str
    """Of the graph that the whole optimisation started from."""
    number: int
    """Its place among that optimisation's records."""
    graph: int
    """Which graph it edits: `@0`, `@1` and so on of the original's text form."""
    iteration: int
    root: int | None
    replacement: int | None
    added: tuple[NodeRecord, ...] = ()
    removed: tuple[int, ...] = ()
    subgraphs: tuple[GraphRecord, ...] = ()
    origin: str = ""
    """Where the root came from."""

    def __repr__(self) -> str:
        place = "" if self.root is None else f" at %{self.root}" + (f" ({self.origin})" if self.origin else "")
        return printable(f"<rewrite {self.number}: {self.pattern}{place} of graph @{self.graph}>")


class GraphTable:
    """Numbers graphs in the order in which they are finished or first recorded, which a replay repeats."""

    def __init__(self) -> None:
        self._graphs: list[Graph] = []
        self._numbers: dict[Graph, int] = {}

    def add(self, graph: Graph) -> None:
        self._numbers[graph] = len(self._graphs)
        self._graphs.append(graph)

    def record(self, nodes: Sequence[Node]) -> Built:
        subgraphs = []
        for graph in (each for node in nodes for sub in node.subgraphs for each in sub.reachable_graphs()):
            if graph not in self._numbers:
                records = tuple(map(self._record_node, graph.get_nodes()))
                subgraphs.append(GraphRecord(records, graph.get_output_node().id, graph.name, graph.annotations))
                self.add(graph)
        return tuple(map(self._record_node, nodes)), tuple(subgraphs)

    def _record_node(self, node: Node) -> NodeRecord:
        numbers = {name: self._numbers[node.attrs[name]] for name in node.definition.subgraph_attributes()}
        operands = tuple(operand.id for operand in node.operands)
        return NodeRecord(
            node.definition, operands, {**node.attrs, **numbers}, node.name, node.annotations, node.origin
        )

    def build_graph(self, record: GraphRecord, context: Context) -> None:
        graph = Graph(context.fresh(), None)
        graph.name, graph.annotations = record.name, record.annotations
        for node in record.nodes:
            self.build_node(node, graph)
        self.add(graph.set_output_node(graph.get_node_by_id(record.output)).finalize())

    def build_node(self, record: NodeRecord, graph: Graph) -> None:
        attrs = dict(record.attrs)
        for name in record.op.subgraph_attributes():
            if attrs.get(name) not in range(len(self._graphs)):
                raise GraphError(f"there is no subgraph {brief(attrs.get(name))} for {record.op.name}")
            attrs[name] = self._graphs[int(attrs[name])]
        with origin(record.origin):
            node = graph.apply(record.op, [graph.get_node_by_id(id) for id in record.operands], attrs)
        node.annotations = record.annotations
        if record.name is not None:
            node.set_name(record.name)


def replay(graph: Graph | Context, rewrites: Iterable[Rewrite]) -> Graph:
    """The graph after these records, which are all that `ir.optimize` gave for it, or the first few.

    No pattern runs and nothing is folded. Each edit is type-checked again.
    """
    graph = runnable_graph(graph)
    originals = graph.reachable_graphs()
    edits: list[list[Rewrite]] = [[] for _ in originals]
    for rewrite in _checked(graph, list(rewrites), len(originals)):
        edits[rewrite.graph].append(rewrite)
    table = GraphTable()
    finished: dict[Graph, Graph] = {}
    for original, own_edits in zip(originals, edits, strict=True):
        editor = Editor(original, finished)
        for rewrite in own_edits:
            try:
                _apply(rewrite, editor, table)
            except GraphError as error:
                pattern = printable(rewrite.pattern)
                raise GraphError(f"rewrite {rewrite.number} ({pattern}) does not apply: {error}") from None
        finished[original] = editor.finish()
        table.add(finished[original])
    return finished[graph]


def _checked(graph: Graph, rewrites: list[Rewrite], graph_count: int) -> list[Rewrite]:
    actual, previous = fingerprint(graph), 0
    accepted = actual, digest(with_first_types(graph, in_attributes=True))
    for number, rewrite in enumerate(rewrites):
        if not isinstance(rewrite, Rewrite):
            raise InputError(f"expected records from ir.optimize or ir.load_rewrites, got {brief(rewrite)}")
        if rewrite.fingerprint not in accepted:
            raise GraphError(
                f"the records are of a graph with the fingerprint {rewrite.fingerprint[:16]}, but this one has"
                f" {actual[:16]}; replay them on the graph that was optimised, with the same names and stored values"
            )
        if rewrite.number != number or not previous <= rewrite.graph < graph_count:
            raise GraphError(f"expected record {number}, got {rewrite}; replay from the first, in order, without gaps")
        previous = rewrite.graph
    return rewrites


def _apply(rewrite: Rewrite, editor: Editor, table: GraphTable) -> None:
    def node_of(id: int | None) -> Node:
        if id is None or (node := editor.graph.get_node_by_id(id)) not in editor:
            raise GraphError(f"node {id} is not in the graph")
        return node

    for subgraph in rewrite.subgraphs:
        table.build_graph(subgraph, editor.graph.context)
    if rewrite.replacement is not None:
        root = node_of(rewrite.root)
        for record in rewrite.added:
            table.build_node(record, editor.graph)
        editor.replace(root, editor.graph.get_node_by_id(rewrite.replacement))
    for id in rewrite.removed:
        editor.remove(node_of(id))
