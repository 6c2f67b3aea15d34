"""An optional check that integer arithmetic never wraps, as a pass over a graph.

The pass puts a `CheckOverflow` in the place of each node that may wrap, so ids and names stay as they are. The
tests themselves are in that op's body, which is built once the sizes are known.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ir.core.context import Context, runnable_graph
from ir.core.copying import Copy, copy_with
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import composite, primitive
from ir.core.registry.traits import Trait
from ir.core.tracing import trace_body
from ir.ops.control import result_of
from ir.padding.rules import pads_by, through_body
from ir.types import ArrayType, Type, f32, i64, i128
from ir.types.dimensions import product, total


def with_overflow_checks(graph: Graph | Context) -> Graph:
    """The same graph, except that the first node whose integer arithmetic wraps fails the run."""
    return copy_with(runnable_graph(graph), _checked)


def _may_wrap(node: Node) -> bool:
    is_integer = isinstance(node.type, ArrayType) and node.scalar.is_integer
    return is_integer and (node.op in _TESTS or node.has(Trait.NEVER_MEANS_TO_WRAP))


def _checked(copy: Copy, node: Node) -> Node:
    if not _may_wrap(node):
        return copy.add(node)
    alone = trace_body(lambda *inputs: _applied(node, inputs), [operand.type for operand in node.operands])
    return copy.add(node, op=check_overflow, attrs={"graph": alone})


def _applied(node: Node, operands: Sequence[Node]) -> Node:
    return operands[0].graph.apply(node.definition, operands, node.attrs)


@primitive("CheckOverflow", effects=Effect.FAILS)
def check_overflow(first: Type, *rest: Type, graph: Graph) -> Type:
    """`call`, but the run fails if integer arithmetic in the subgraph wraps. `ir.with_overflow_checks` adds these."""
    return result_of(graph, [first, *rest])


composite(check_overflow)(lambda *arguments, graph: _inlined(graph, arguments, arguments[0].graph))


def _inlined(graph: Graph, arguments: Sequence[Node], into: Graph) -> Node:
    """Adds the nodes of a graph to another, each with its test."""
    inputs = iter(arguments)
    nodes: list[Node] = []
    for node in graph.get_nodes():
        operands = [nodes[operand.id] for operand in node.operands]
        if node.op == "Input":
            nodes.append(next(inputs))
        elif _may_wrap(node) and node.has(Trait.NEVER_MEANS_TO_WRAP):
            nodes.append(_inlined(node.definition.body([x.type for x in operands], node.attrs), operands, into))
        else:
            bodies = {name: _tested(node.attrs[name]) for name in node.definition.subgraph_attributes()}
            result = into.apply(node.definition, operands, {**node.attrs, **bodies})
            if _may_wrap(node):
                into.assert_(f"{node.op} overflows {node.scalar}", _TESTS[node.op](result, *operands).all(), result)
            nodes.append(result)
    return nodes[graph.get_output_node().id]


def _tested(graph: Graph) -> Graph:
    copy = Copy(graph)
    return copy.finish(_inlined(graph, [copy.add(node) for node in graph.inputs], copy.graph))


# Each test takes the result and the operands, and gives bits that are 1 where the result is the true one.


def _sum_fits(result: Node, a: Node, b: Node) -> Node:
    return (result ^ a) & (result ^ b) >= 0 if result.scalar.is_signed else result >= a


def _quotient_fits(result: Node, a: Node, b: Node) -> Node:
    return (a >= 0) | (b >= 0) | (result >= 0)


def _segments_fit(result: Node, a: Node, continues: Node, first: Node) -> Node:
    return _sum_fits(result[1:], a, result[1:] - a)


def _redone(result: Node, change: Callable[[Node], Node]) -> Node:
    """The same op on changed operands. None becomes `f64`, which a TPU lacks."""
    operands = list(result.operands)
    for position in (0, 2) if result.op == "Scatter" else range(len(operands)):
        operands[position] = change(operands[position])
    return _applied(result, operands)


def _as_float(a: Node) -> Node:
    """The largest `u128` would round to infinity."""
    return a.cast(f32).minimum(float(np.finfo(np.float32).max))


def _product_fits(result: Node, *operands: Node) -> Node:
    """A result that wrapped is off by a multiple of 2^width. NaN comes only of infinity times 0, which is 0."""
    if not result.scalar.is_wide:
        return ~(abs(_redone(result, _as_float) - _as_float(result)) >= 2.0 ** (result.scalar.bits - 1))
    # So it has the wrong sign, or is at most half as large as it should be.
    first, *rest = (abs(_as_float(each)).log() for each in operands)
    logarithm = first + rest[0] if rest else first.graph.apply("Sum", [first], result.attrs)
    return _redone(result, lambda a: a.sign()).equal(result.sign()) & ~(logarithm - abs(_as_float(result)).log() >= 0.3)


def _total_fits(result: Node, *operands: Node) -> Node:
    if result.scalar.is_wide:  # The low halves carry less than the number of terms.
        highs = _redone(result, lambda a: (a >> 64).cast(i128))
        return abs((result >> 64).cast(i128) - highs) < 2**63
    wider = i64 if result.scalar.bits <= 32 else i128
    return _redone(result, lambda a: a.cast(wider)).equal(result.cast(wider))


def _matmul_fits(result: Node, a: Node, b: Node) -> Node:
    """Terms so vast that a wrap could hide among them count as an overflow, even if they cancel."""
    if result.scalar.is_wide:  # In units of 2^128.
        x, y, own = (_as_float(each) * 2.0**-64 for each in (a, b, result))
        is_certain = abs(x) @ abs(y) < 2.0**21 / total([product(a.shape[-1:]), 2])
        return is_certain & (abs(x @ y - own * 2.0**-64) < 0.5)
    wider = i64 if result.scalar.bits <= 16 else i128
    is_same = (a.cast(wider) @ b.cast(wider)).equal(result.cast(wider))
    return is_same if result.scalar.bits <= 32 else is_same & (abs(_as_float(a)) @ abs(_as_float(b)) < 2.0**126)


_TESTS: dict[str, Callable[..., Node]] = {
    "Add": _sum_fits,
    "Subtract": lambda result, a, b: _sum_fits(a, result, b),
    "Negative": lambda result, a: a.not_equal(a.scalar.min) if a.scalar.is_signed else a.equal(0),
    "Abs": lambda result, a: result >= 0,
    "Divide": _quotient_fits,
    "FloorDivide": _quotient_fits,
    "ShiftLeft": lambda result, a, b: (result >> b).equal(a),
    "CumSum": lambda result, a: _sum_fits(result, a, result - a),
    "SegmentCumSum": _segments_fit,
    "Multiply": _product_fits,
    "Power": _product_fits,
    "Prod": _product_fits,
    "Sum": _total_fits,
    "Matmul": _matmul_fits,
    "Scatter": _total_fits,
}


pads_by(through_body, check_overflow)
