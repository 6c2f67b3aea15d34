"""Converting a float graph to half precision, where that costs little accuracy.

Products always run in the half type. The arithmetic around them does too, unless it leads to an op that needs its
digits, such as a norm, a softmax or a reduction, or comes from a value that needs its range. Every graph keeps the
types of its inputs, its parameters and its output.
"""

import enum
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from ir import types
from ir.core.context import Context, runnable_graph
from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.operation import Attrs
from ir.core.registry.table import lookup
from ir.core.registry.traits import Trait
from ir.errors import InputError, brief
from ir.types import ArrayType, ScalarType, Type
from ir.values import leaves_of

HALF_TYPES = {"bf16": types.bf16, "f16": types.f16}

_MOVES = Trait.IDENTITY | Trait.REARRANGES | Trait.SELECTS


class _Range(enum.IntEnum):
    """How much more than the half type a value needs."""

    ORDINARY = 0
    WIDE = 1
    """Such as a sum, which may be large until it is scaled. Only a product rounds it."""
    TINY = 2
    """From a stored value that would vanish. Nothing rounds it, until it is added to something as an epsilon."""
    HUGE = 3
    """From a stored value that would overflow, such as an attention mask. Nothing rounds it."""


def half_type(given: ScalarType | str) -> ScalarType:
    scalar = HALF_TYPES.get(given) if isinstance(given, str) else given
    if not isinstance(scalar, ScalarType) or scalar not in HALF_TYPES.values():
        raise InputError(f"dtype: expected 'bf16' or 'f16', got {brief(given)}")
    return scalar


def to_half(graph: Graph | Context, scalar: ScalarType | str) -> Graph:
    """The graph with its products, and the arithmetic between them, in `bf16` or `f16`. Its interface stays."""
    return _Converter(half_type(scalar)).root(runnable_graph(graph))


class _Converter:
    def __init__(self, half: ScalarType) -> None:
        self._half = half
        self._done: dict[tuple[Graph, tuple[_Range, ...]], tuple[Graph, _Range]] = {}

    def root(self, graph: Graph) -> Graph:
        copy = _Copy(graph, self._half)
        self._convert(graph, copy, [_Range.ORDINARY] * len(graph.inputs), _needing_digits(graph, is_root=True))
        return copy.finish(copy.full(graph.get_output_node()))

    def _subgraph(self, graph: Graph, inputs: Sequence[_Range]) -> tuple[Graph, _Range]:
        key = graph, tuple(inputs)
        if key not in self._done:
            copy = _Copy(graph, self._half)
            result = self._convert(graph, copy, inputs, _needing_digits(graph, is_root=False))
            self._done[key] = copy.finish(copy.full(graph.get_output_node())), result
        return self._done[key]

    def _convert(self, graph: Graph, copy: "_Copy", inputs: Sequence[_Range], precise: set[Node]) -> _Range:
        """Fills the copy, and gives the range of the output."""
        ranges = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.get_nodes():
            given = [ranges[operand] if _has_floats(operand.type) else _Range.ORDINARY for operand in node.operands]
            if node.subgraphs:
                bodies, ranges[node] = self._bodies(node, given)
                copy.add_full(node, attrs={**node.attrs, **bodies})
                continue
            if node.has(Trait.HALF_INSIDE) and all(operand.type.is_concrete for operand in node.operands):
                converted, ranges[node] = self._subgraph(node.body, given)
                copy.add_full(node, lookup("Call"), {"graph": converted})
                continue
            widest = max(given, default=_Range.ORDINARY)
            if _runs_in_half(node, widest, node in precise, copy):
                copy.add_half(node)
            else:
                copy.add_full(node)
            if node.op in ("Constant", "Parameter"):
                ranges[node] = _stored_range(node, self._half)
            elif node.op != "Input":
                ranges[node] = _result_range(node, widest)
        return ranges[graph.get_output_node()]

    def _bodies(self, node: Node, given: list[_Range]) -> tuple[dict[str, Graph], _Range]:
        if not node.definition.is_custom:  # A condition, a key or a cotangent does not enter the body.
            given = given[len(given) - len(node.subgraphs[0].inputs) :]
        bodies = {}
        for name in node.definition.subgraph_attributes():
            body = node.attrs[name]
            if node.definition.is_custom:  # Which operand reaches which input of the body is its own affair.
                given = [max([_Range.WIDE, *given])] * len(body.inputs)
            bodies[name] = self._subgraph(body, given)
        result = max(each for _, each in bodies.values())
        if node.has(Trait.LOOP) and result > max(given[0], _Range.WIDE):  # The state comes round again.
            return self._bodies(node, [result, *given[1:]])
        return {name: body for name, (body, _) in bodies.items()}, max(result, *given[:1], _Range.WIDE)


def _needing_digits(graph: Graph, is_root: bool) -> set[Node]:
    """The nodes from which an op that stays wide is reached without a product. A loop's state is such a sum."""
    precise = set() if is_root else {graph.get_output_node()}
    for node in reversed(graph.get_nodes()):
        if not node.has(Trait.PRODUCT) and (node in precise or not _is_tolerant(node)):
            precise.update(node.operands)
    return precise


def _is_tolerant(node: Node) -> bool:
    is_square = node.op == "Multiply" and node.operands[0] is node.operands[1]
    return node.has(Trait.HALF_SAFE | _MOVES) and not is_square


def _runs_in_half(node: Node, widest: _Range, is_precise: bool, copy: "_Copy") -> bool:
    if not _is_wide_float(node.type) or not all(isinstance(operand.type, ArrayType) for operand in node.operands):
        return False
    if any(operand.type.has_complex for operand in node.operands):
        return False
    if node.has(Trait.PRODUCT):
        return widest <= _Range.WIDE
    if node.has(_MOVES):  # Rounding first would convert a whole table for the few rows that are taken.
        return all(copy.is_half(operand) for operand in node.operands if _has_floats(operand.type))
    return _is_tolerant(node) and widest is _Range.ORDINARY and not is_precise


def _result_range(node: Node, widest: _Range) -> _Range:
    if node.has(Trait.BOUNDED) or (node.has(Trait.PRODUCT) and widest <= _Range.WIDE):
        return _Range.ORDINARY
    if node.op == "Exp" or (node.has(Trait.TAKES_EPSILON) and widest is _Range.TINY):
        return _Range.WIDE
    return widest if _is_tolerant(node) or node.op in ("Zeros", "Ones") else max(widest, _Range.WIDE)


def _stored_range(node: Node, half: ScalarType) -> _Range:
    limits, result = ml_dtypes.finfo(half.dtype), _Range.ORDINARY
    for leaf, of in zip(leaves_of(node.attrs["value"].value), node.type.leaves(), strict=True):
        if _is_wide_float(of):
            peak = float(np.abs(leaf).max(initial=0, where=np.isfinite(leaf)))
            if peak > float(limits.max):
                return _Range.HUGE
            if 0 < peak < float(limits.tiny):
                result = _Range.TINY
    return result


def _is_wide_float(of: Type) -> bool:
    return isinstance(of, ArrayType) and of.scalar.is_float and of.scalar.bits > 16


def _has_floats(of: Type) -> bool:
    return any(leaf.scalar.is_float for leaf in of.leaves())


class _Copy(Copy):
    """The converted graph, in which a value is cast once for all that use it in the other type."""

    def __init__(self, original: Graph, half: ScalarType) -> None:
        super().__init__(original)
        self._half = half
        self._casts: dict[Node, Node] = {}

    def is_half(self, node: Node) -> bool:
        return self[node].type != node.type

    def full(self, node: Node) -> Node:
        return self._cast(node, node.scalar) if self.is_half(node) else self[node]

    def half(self, node: Node) -> Node:
        return self._cast(node, self._half) if _is_wide_float(self[node].type) else self[node]

    def add_full(self, node: Node, op: Op | None = None, attrs: Attrs | None = None) -> None:
        self.add(node, op=op, operands=[self.full(operand) for operand in node.operands], attrs=attrs)

    def add_half(self, node: Node) -> None:
        attrs = {name: self._halved(item) if isinstance(item, Type) else item for name, item in node.attrs.items()}
        self.add(node, operands=list(map(self.half, node.operands)), attrs=attrs, type=self._halved(node.type))

    def _halved(self, of: Type) -> Type:
        return of.map(lambda dim: dim, lambda scalar: self._half)

    def _cast(self, node: Node, scalar: ScalarType) -> Node:
        if node not in self._casts:
            of = node.array_type.with_scalar(scalar)
            cast = self.graph.append(lookup("Cast"), [self[node]], {"scalar_type": scalar}, of, node.origin)
            self._casts[node], cast.number = cast, node.number
        return self._casts[node]
