"""Cutting a graph wherever a size comes from data. Each stage is an ordinary graph once earlier sizes are known."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.registry.counting import CountingOp
from ir.core.registry.operation import Effect, attribute_key
from ir.core.registry.table import lookup
from ir.core.tracing import trace_body
from ir.passes.extent import require_within_limits
from ir.passes.masks import first_equals, names_used
from ir.passes.specialize import Specializer, at_node
from ir.types import Dim, Type, bit

_STORED = ("Parameter", "Constant")


@dataclass(eq=False)
class Stage:
    """Nodes that run as one program, up to a node for which the host must step in."""

    graph: Graph
    draws_before: int = 0
    resumed: Node | None = None
    """The node whose count ended the stage before. This one starts with its second half."""
    nodes: list[Node] = field(default_factory=list)
    last: Node | None = None
    """A node that counts, or that runs a subgraph in which one does. The final stage has none."""
    inputs: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)
    released: list[Node] = field(default_factory=list)
    """The nodes that no later stage reads."""
    names: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    """For each of `nodes` that counts, the name of its size, with an earlier name for the same count."""

    @property
    def counter(self) -> Node | None:
        return self.last if self.last is not None and isinstance(self.last.definition, CountingOp) else None

    @property
    def draws_after(self) -> int:
        return self.draws_before + sum(map(_draws, self.nodes))

    def specialized(self, types: Sequence[Type], bindings: Mapping[str, Dim]) -> tuple[Graph, dict[int, Node]]:
        """Gives the stage as a graph, and the original nodes by their ids in it.

        It takes the values of `inputs`, and last what the first half of `resumed` left. It gives the values of
        `outputs`, and last the pair from the first half of `counter`.
        """
        copy, specializer = Copy(self.graph), Specializer()
        graph = copy.graph
        for node, of in zip(self.inputs, types, strict=False):
            copy[node] = graph.input(of)
        left = [graph.input(of) for of in types[len(self.inputs) :]]
        self._add_earlier(copy)
        if self.resumed is not None:
            _finish(copy, self.resumed, left[0], bindings)
        for node in self.nodes:
            if isinstance(node.definition, CountingOp):
                _finish(copy, node, _count(copy, node)[1], bindings)
            else:
                specializer.add(copy, node, bindings)
        results = [copy[node] for node in self.outputs]
        if self.counter is not None:
            results.append(_count(copy, self.counter))
        require_within_limits(copy.finish(graph.create_tuple(results)))
        return graph, {copy[node].id: node for node in self.computed}

    def as_graph(self) -> Graph:
        """Gives a stage that ends at a `ToSize`, or at the output, with its sizes still open.

        It takes the values of `inputs`. It gives those of `outputs`, and last the count.
        """
        copy = Copy(self.graph)
        graph = copy.graph
        for node in self.inputs:
            copy[node] = copy.add(node) if node.op == "Input" else graph.input(node.type)
        self._add_earlier(copy)
        for node in self.computed:
            if node.op == "ToSize":
                copy.add(node, op=lookup("Zeros"), operands=[], attrs={"type": node.type})
            else:
                copy.add(node)
        results = [*self.outputs, *(self.counter.operands if self.counter is not None else ())]
        return copy.finish(graph.create_tuple([copy[node] for node in results]))

    def _add_earlier(self, copy: Copy) -> None:
        for _ in range(self.draws_before if self.draws_after > self.draws_before else 0):
            copy.graph.random(bit[0])  # A draw's key goes by the number of draws before it.
        for node in self._stored():
            copy.add(node)

    @property
    def computed(self) -> list[Node]:
        return [self.resumed, *self.nodes] if self.resumed is not None else self.nodes

    @property
    def read(self) -> list[Node]:
        users = [*self.computed, *([self.counter] if self.counter is not None else [])]
        return list(dict.fromkeys(operand for node in users for operand in node.operands))

    def _stored(self) -> list[Node]:
        own = set(self.nodes)
        return [node for node in dict.fromkeys([*self.read, *self.outputs]) if node.op in _STORED and node not in own]


def _call(copy: Copy, node: Node, build: Any, operands: list[Node], attrs: Mapping[str, Any]) -> Node:
    """Adds one half of a node, as a call that errors take for that node."""

    def traced(*inputs: Node) -> Any:
        with origin(node.origin):
            return build(*inputs, **attrs)

    body = trace_body(traced, [operand.type for operand in operands])
    with origin(node.origin):
        half = copy.graph.apply("Call", operands, {"graph": body})
    half.number = node.number
    return half


def _count(copy: Copy, node: Node) -> Node:
    assert isinstance(node.definition, CountingOp)
    with at_node(node):
        node.definition.check(copy.graph, copy.operands(node), node.attrs)
    attrs = {name: value for name, value in node.attrs.items() if name != "size"}
    return _call(copy, node, node.definition.count, copy.operands(node), attrs)


def _finish(copy: Copy, node: Node, left: Node, bindings: Mapping[str, Dim]) -> None:
    assert isinstance(node.definition, CountingOp)
    attrs = {**node.attrs, "size": bindings[node.attrs["size"]]}
    copy[node] = _call(copy, node, node.definition.finish, [left, *copy.operands(node)], attrs)


def _draws(node: Node) -> int:
    """How many keys a walk takes for the node."""
    if node.subgraphs and node.definition.specializes_subgraphs:
        return sum(Effect.RANDOM in each.effects for each in node.subgraphs)
    return int(Effect.RANDOM in node.effects)


def cut(graph: Graph, at: Callable[[Node], bool] = lambda node: Effect.SIZES in node.effects) -> list[Stage]:
    stages, firsts = [Stage(graph)], first_equals(graph)
    counts: dict[Hashable, str] = {}
    for node in graph.get_nodes():
        stage = stages[-1]
        if node.op == "Input":
            continue
        if not at(node):
            stage.nodes.append(node)
        elif isinstance(node.definition, CountingOp) and (key := _what_is_counted(node, firsts)) in counts:
            stage.nodes.append(node)
            stage.aliases[node.attrs["size"]] = counts[key]
        else:
            stage.last = node
            if stage.counter is not None:
                counts[key] = node.attrs["size"]
            stages.append(Stage(graph, stage.draws_after + _draws(node), stage.counter))
    _connect(stages, graph.get_output_node())
    return stages


def _what_is_counted(node: Node, firsts: Mapping[Node, Node]) -> Hashable:
    if node.op in ("Nonzero", "Compress"):
        return firsts[node.operands[-1]].id
    return node.op, attribute_key({**node.attrs, "size": None}), *(firsts[operand].id for operand in node.operands)


def _connect(stages: list[Stage], output: Node) -> None:
    needed = {output}
    for stage in reversed(stages):
        own = set(stage.computed)
        for_host = [*stage.last.operands] if stage.last is not None and stage.counter is None else []
        for_host += [output] if stage.last is None else []
        stage.inputs = [node for node in stage.read if node not in own and node.op not in _STORED]
        if len(stages) == 1:  # So that its inputs are the graph's own, by position.
            stage.inputs = stage.graph.inputs
        stage.released = [node for node in dict.fromkeys([*stage.inputs, *for_host]) if node not in needed]
        needed.update(for_host)
        stage.outputs = [node for node in stage.computed if node in needed and node.op not in _STORED]
        stage.outputs += [node for node in dict.fromkeys(for_host) if node.op in _STORED]
        if stage.last is None and output in stage.inputs:
            stage.outputs.append(output)
        stage.names = sorted(names_used(stage.computed), key=str)
        needed.update(stage.inputs)
