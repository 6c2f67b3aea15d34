"""Derivatives of subgraphs. `ir.grad`, `ir.vjp` and `ir.jvp` add these.

The interpreter has no derivatives of its own, so `lower` lends it JAX's.
"""

from collections.abc import Sequence
from typing import Any

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry import plugins
from ir.core.registry.signature import primitive
from ir.errors import GraphError, UnsupportedError
from ir.execution.interpreter import NumpyWalk
from ir.ops.control import body_inputs, result_of
from ir.padding.padder import Padder
from ir.padding.rules import keeps_apart
from ir.padding.values import Padded, fitted
from ir.types import ArrayType, TupleType, Type, u32
from ir.types.dimensions import types_agree
from ir.values import Array, Value


def _after_first(types: Sequence[Type]) -> Sequence[Type]:
    return types[1:]


def _pair(graph: Graph, operands: Sequence[Type]) -> TupleType:
    result = result_of(graph, operands)
    if not isinstance(result, TupleType) or result.names is not None or len(result.elements) != 2:
        raise GraphError(f"the subgraph must give a plain pair (value, aux), got {result}")
    return result


@primitive("Vjp", function_name="pull_back", subgraph_inputs=_after_first)
def pull_back(cotangent: Type, *operands: Type, graph: Graph, count: int) -> Type:
    """For `graph(*operands) -> (value, aux)`, gives that pair and the cotangents of the first `count` operands.

    `cotangent` is the value's. That of an integer is 0.
    """
    result = _pair(graph, operands)
    if not 0 <= count <= len(operands):
        raise GraphError(f"count must be from 0 to {len(operands)}, got {count}")
    if not types_agree(cotangent, result.elements[0]):
        raise GraphError(f"the cotangent must have the value's type, {result.elements[0]}, got {cotangent}")
    return TupleType((result, TupleType(operands[:count])))


@primitive("Jvp", function_name="push_forward", subgraph_inputs=_after_first)
def push_forward(tangents: TupleType, *operands: Type, graph: Graph) -> Type:
    """For `graph(*operands) -> (value, aux)`, gives that pair and the value's tangent.

    `tangents` has one for each of the first operands. That of an integer counts as 0.
    """
    result, wanted = _pair(graph, operands), TupleType(operands[: len(tangents.elements)])
    if not types_agree(tangents, wanted):
        raise GraphError(f"the tangents must have the operands' types, {wanted}, got {tangents}")
    return TupleType((result, result.elements[0]))


@pull_back.rule("numpy")
@push_forward.rule("numpy")
def _once_lent(walk: NumpyWalk, *operands: Value, **attrs: Any) -> Value:
    """`lower` replaces this rule when it is imported, or loaded as a plugin."""
    plugins.load_installed()
    if (rule := walk.node.definition.rules["numpy"]) is _once_lent:
        raise UnsupportedError.at(walk.culprit, "the interpreter borrows derivatives from JAX; import lower first")
    return rule(walk, *operands, **attrs)


@primitive("CallWithKey", subgraph_inputs=_after_first)
def call_with_key(key: ArrayType, *arguments: Type, graph: Graph) -> Type:
    """`call` whose draws follow from this `u32[2]` alone, and so are the same wherever it gets the same."""
    if key != u32[2]:
        raise GraphError(f"the key must be u32[2], got {key}")
    return result_of(graph, arguments)


@call_with_key.rule("numpy")
def _call_with_key(walk: NumpyWalk, key: Array, *arguments: Value, graph: Graph) -> Value:
    walk.key_for(graph)  # Every subgraph that draws counts as one draw.
    return walk.run_inside(graph, arguments, key, walk.composite)


@call_with_key.rule("padding")
@keeps_apart
def _padded_call_with_key(p: Padder, key: Padded, *arguments: Padded, graph: Graph) -> Node:
    body, sizes = p.subgraph(graph)
    return p.apply(key, *body_inputs(p, graph, arguments), *sizes, graph=body)


@pull_back.rule("padding")
@keeps_apart
def _padded_pull_back(p: Padder, cotangent: Padded, *operands: Padded, graph: Graph, count: int) -> Node:
    body, sizes = p.subgraph(graph, is_differentiated=True)
    given = fitted(cotangent.node, body.get_output_node().type.members[0])
    return p.apply(given, *body_inputs(p, graph, operands), *sizes, graph=body)


@push_forward.rule("padding")
@keeps_apart
def _padded_push_forward(p: Padder, tangents: Padded, *operands: Padded, graph: Graph) -> Node:
    body, sizes = p.subgraph(graph, is_differentiated=True)
    wanted = TupleType(tuple(node.type for node in body.inputs[: len(tangents.type.members)]))
    return p.apply(fitted(tangents.node, wanted), *body_inputs(p, graph, operands), *sizes, graph=body)
