"""Graphs and functions as plain Python data, with their nodes in an order that can run."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from ir.errors import FormatError
from ir.formats.onnx.tensors import NumpyArray, read_sparse_tensor, read_tensor

Opsets = Mapping[str, int]


@dataclass(frozen=True)
class Attribute:
    kind: int
    """One of `AttributeProto`'s types."""
    value: Any
    reference: str = ""
    """The attribute of the enclosing function that gives the value, if any."""


@dataclass(frozen=True, eq=False)
class OnnxNode:
    domain: str
    op_type: str
    overload: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]
    source: str = ""
    """The PyTorch operator that it was exported from, such as `max.dim`, if the exporter recorded that."""

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def label(self) -> str:
        """How messages and origins name the node. One without a name goes by its first output."""
        output = next(filter(None, self.outputs), "")
        return f"{self.operator} {self.name!r}" if self.name else f"{self.operator} giving {output!r}"

    @property
    def bodies(self) -> list[Body]:
        return [each.value for each in self.attributes.values() if isinstance(each.value, Body)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The inputs, and the outer values that its subgraphs capture."""
        names = (*self.inputs, *(name for body in self.bodies for name in body.captures))
        return tuple(dict.fromkeys(filter(None, names)))


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, a subgraph or the inside of a function."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[OnnxNode, ...]
    stored: Mapping[str, NumpyArray] = field(default_factory=dict)
    declared: Mapping[str, onnx.TypeProto] = field(default_factory=dict)
    """The types of a graph's inputs and outputs."""
    serialized: bytes = b""
    """A subgraph as it came, if its operator may have to build a function body around it."""
    defaults: tuple[str, ...] = ()
    """The stored values that are declared as inputs too, and so may be given."""

    @cached_property
    def reads(self) -> dict[str, None]:
        return dict.fromkeys([*(name for node in self.nodes for name in node.reads), *self.outputs])

    @cached_property
    def captures(self) -> tuple[str, ...]:
        own = {*self.inputs, *self.stored, *(name for node in self.nodes for name in node.outputs)}
        return tuple(name for name in self.reads if name not in own)

    def all_nodes(self) -> Iterator[OnnxNode]:
        """Gives the nodes, with those of subgraphs, which come before the node that holds them."""
        for node in self.nodes:
            for body in node.bodies:
                yield from body.all_nodes()
            yield node


@dataclass(frozen=True, eq=False)
class Function:
    body: Body
    opsets: Opsets
    attributes: Mapping[str, Attribute | None]
    """Each that it takes, with its default."""


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def read_graph(proto: onnx.GraphProto, folder: Path | None, serialized: bytes = b"") -> Body:
    stored = {each.name: read_tensor(each, folder) for each in proto.initializer}
    stored |= {each.values.name: read_sparse_tensor(each, folder) for each in proto.sparse_initializer}
    # A copy, since a reference into the model would keep all of its bytes alive.
    declared = {each.name: onnx.TypeProto.FromString(each.type.SerializeToString()) for each in proto.input}
    nodes = _in_order([_read_node(node, folder) for node in proto.node], {*declared, *stored})
    inputs = tuple(name for name in declared if name not in stored)
    defaults = tuple(name for name in declared if name in stored)
    declared = {each.name: onnx.TypeProto.FromString(each.type.SerializeToString()) for each in proto.output} | declared
    return Body(inputs, tuple(each.name for each in proto.output), nodes, stored, declared, serialized, defaults)


def read_function(proto: onnx.FunctionProto, folder: Path | None = None) -> Function:
    nodes = _in_order([_read_node(node, folder) for node in proto.node], set(proto.input))
    defaults = {each.name: read_attribute(each, folder) for each in proto.attribute_proto}
    body = Body(tuple(proto.input), tuple(proto.output), nodes)
    return Function(body, read_opsets(proto.opset_import), {**dict.fromkeys(proto.attribute), **defaults})


def require_closed(body: Body, what: str) -> None:
    if body.captures:
        name = next(iter(body.captures))
        reader = next((f"node {node.label}" for node in body.all_nodes() if name in node.reads), "an output")
        raise FormatError(f"{reader} of {what} reads {name!r}, which no node, input or initializer gives")


def _read_node(proto: onnx.NodeProto, folder: Path | None) -> OnnxNode:
    if any(isinstance(text, bytes) for text in (proto.domain, proto.op_type, proto.name, *proto.input, *proto.output)):
        raise FormatError(f"the node {proto.name!r} has a name or an operator that is not UTF-8")
    is_control = proto.op_type in ("If", "Loop", "Scan")
    given = [each for each in proto.attribute if each.name[:2] != "__"]  # Those are tools' private notes.
    attributes = {each.name: read_attribute(each, folder, keeps_bytes=not is_control) for each in given}
    inputs, outputs = tuple(proto.input), tuple(proto.output)
    domain, source = _domain(proto.domain), _source(proto)
    return OnnxNode(domain, proto.op_type, proto.overload, proto.name, inputs, outputs, attributes, source)


def _source(proto: onnx.NodeProto) -> str:
    recorded = next((each.value for each in proto.metadata_props if each.key == "pkg.torch.onnx.fx_node"), "")
    found = re.search(r"target=torch\.ops\.aten\.([\w.]+)", str(recorded))
    return found[1] if found else ""


def read_attribute(proto: AttributeProto, folder: Path | None = None, *, keeps_bytes: bool = False) -> Attribute:
    if proto.ref_attr_name:
        return Attribute(proto.type, None, proto.ref_attr_name)
    value: Any
    match proto.type:
        case AttributeProto.TENSOR:
            value = read_tensor(proto.t, folder)
        case AttributeProto.SPARSE_TENSOR:
            value = read_sparse_tensor(proto.sparse_tensor, folder)
        case AttributeProto.GRAPH:
            value = read_graph(proto.g, folder, proto.g.SerializeToString() if keeps_bytes else b"")
        case AttributeProto.STRING:
            value = proto.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            value = [each.decode(errors="replace") for each in proto.strings]
        case AttributeProto.UNDEFINED:
            raise FormatError(f"the attribute {proto.name!r} has no type")
        case _:
            value = onnx.helper.get_attribute_value(proto)
    return Attribute(proto.type, value)


def write_attribute(name: str, attribute: Attribute) -> AttributeProto:
    value = attribute.value
    if attribute.kind == AttributeProto.GRAPH:
        value = onnx.GraphProto.FromString(value.serialized)
    elif attribute.kind == AttributeProto.TENSOR:
        value = onnx.numpy_helper.from_array(value)
    return onnx.helper.make_attribute(name, value, attr_type=attribute.kind)


def _in_order(nodes: Sequence[OnnxNode], given: set[str]) -> tuple[OnnxNode, ...]:
    """The file's order, but for nodes that it puts before what they read."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                raise FormatError(f"node {node.label} gives {name!r}, which has a value already")
            producers[name] = position
    waiting = [{producers[name] for name in node.reads if name in producers} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for position, awaited in enumerate(waiting):
        for producer in awaited:
            readers[producer].append(position)
    ready, order = [position for position, awaited in enumerate(waiting) if not awaited], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for reader in readers[done]:
            waiting[reader].remove(done)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        raise FormatError(f"the graph has a cycle through {', '.join(nodes[i].label for i in _cycle(waiting)[:8])}")
    return tuple(nodes[position] for position in order)


def _cycle(waiting: Sequence[set[int]]) -> list[int]:
    path: dict[int, int] = {}
    position = next(position for position, awaited in enumerate(waiting) if awaited)
    while position not in path:
        path[position] = len(path)
        position = min(waiting[position])
    return list(path)[path[position] :]
