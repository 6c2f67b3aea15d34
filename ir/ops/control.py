"""Ops that run subgraphs, and the two that report: `Print` and `Assert`.

Subgraphs are closed: all that one reads comes in through its inputs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.counting import named_sizes
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Bits, primitive
from ir.core.registry.traits import Trait
from ir.core.tracing import trace_body
from ir.errors import GraphError, count, printable
from ir.execution.interpreter import NumpyWalk
from ir.execution.walk import Walk
from ir.ops.common import constant_of
from ir.padding import helpers
from ir.padding.padder import Padder
from ir.padding.rules import Refusal, keeps_apart, pads_by, unchanged
from ir.padding.values import Padded
from ir.passes.specialize import input_bindings
from ir.types import ArrayType, TupleType, Type, VectorType, bit
from ir.types.dimensions import paired_dims, size, substitute, types_agree
from ir.types.formulas import Formula
from ir.values import Array, Value, arrays_of, filled, map_arrays

_BIT = ArrayType((), bit)


def result_of(graph: Graph, input_types: Sequence[Type]) -> Type:
    """The type that a subgraph gives for inputs of these types."""
    graph.require_finalized()
    if graph.parameter_nodes:
        raise GraphError(
            f"{graph.describe()} has the parameter {graph.parameter_nodes[0].name!r}, but only the root graph may;"
            " pass it in as an input, or give the body as a Python function that uses it"
        )
    if len(graph.inputs) != len(input_types):
        raise GraphError(f"{graph.describe()} takes {count(len(graph.inputs), 'input')}, got {len(input_types)}")
    unknown_outside = dict.fromkeys(named_sizes(graph))
    return substitute(graph.get_output_node().type, {**unknown_outside, **input_bindings(graph, input_types)})


def _require_scalar_bit(given: Type, what: str) -> None:
    if given != _BIT:
        raise GraphError(f"{what} must be a scalar bit, got {given}; reduce it with all or any")


def _require_same_state(before: Type, after: Type) -> None:
    if not types_agree(before, after):
        raise GraphError(f"the body must keep the state's type, {before}, but gives {after}")


@primitive("Call")
def call(*arguments: Type, graph: Graph) -> Type:
    """The output of a subgraph for the arguments. The subgraph is traced once, however often it is called."""
    return result_of(graph, arguments)


call.rule("any")(lambda walk, *arguments, graph: walk.call(graph, arguments))


def _step_inputs(types: Sequence[Type]) -> list[Type]:
    return [types[0], *types[1].members, *types[2:]]


@primitive("Iterate", subgraph_inputs=_step_inputs, traits=Trait.LOOP | Trait.OWN_KERNEL)
def iterate(
    state: Type, input: VectorType, *invariants: Type, graph: Graph, reverse: bool = False, remat: bool = False
) -> Type:
    """Scans `graph(state, element, *invariants) -> (state, output)`; gives the last state and all outputs.

    `reverse` visits the elements from last to first, and outputs keep their elements' places. `remat` saves
    memory under `grad` by running the body again in the backward pass, so it must not print.
    """
    result = result_of(graph, _step_inputs([state, input, *invariants]))
    if not isinstance(result, TupleType) or result.names is not None or len(result.elements) != 2:
        raise GraphError(f"the body must give a plain pair (state, output), got {result}")
    _require_same_state(state, result.elements[0])
    if remat and Effect.ORDERED in graph.effects:
        raise GraphError("remat would repeat the body's prints or stateful ops; remove them, or drop remat")
    return TupleType((state, VectorType(input.length, result.elements[1])))


@iterate.rule("numpy")
def _iterate(
    walk: NumpyWalk, state: Value, input: Value, *invariants: Value, graph: Graph, reverse: bool, remat: bool
) -> Value:
    outputs = map_arrays(np.array, filled(np, walk.node.tuple_type.elements[1]))
    run_step = walk.stepper(graph)
    for step in range(size(walk.node.operands[1].vector_type.length))[:: -1 if reverse else 1]:
        state, output = run_step(step, [state, _element(input, step), *invariants])
        _store(outputs, step, output)
    return state, outputs


def _element_inputs(types: Sequence[Type]) -> list[Type]:
    return [*types[0].members, *types[1:]]


@primitive("Map", subgraph_inputs=_element_inputs)
def map(input: VectorType, *invariants: Type, graph: Graph) -> Type:
    """The vector of `graph(element, *invariants)`, computed for many elements at once.

    Each element draws numbers of its own, and the first element to fail a check is reported. The body may not print.
    """
    result = result_of(graph, [input.element, *invariants])
    if graph.effects & (Effect.ORDERED | Effect.SIZES):
        raise GraphError("the body prints or counts a size, so its steps have an order; use iterate")
    return VectorType(input.length, result)


def _map_live(live: ArrayType, input: VectorType, *invariants: Type, graph: Graph) -> Type:
    """`map` in which only the live elements can fail a check."""
    return VectorType(input.length, graph.get_output_node().type)


map_live = helpers.Helper("MapLive", _map_live, subgraph_inputs=lambda types: _element_inputs(types[1:]))


@map.rule("numpy")
def _map(walk: NumpyWalk, input: Value, *invariants: Value, graph: Graph) -> Value:
    return _map_some(walk, np.ones(size(walk.node.vector_type.length), bool), input, *invariants, graph=graph)


@map_live.rule("numpy")
def _map_some(walk: NumpyWalk, live: Array, input: Value, *invariants: Value, graph: Graph) -> Value:
    outputs, run_step = map_arrays(np.array, filled(np, walk.type)), walk.stepper(graph)
    for step in np.flatnonzero(live).tolist():
        _store(outputs, step, run_step(step, [_element(input, step), *invariants]))
    return outputs


def _element(vector: Value, position: int) -> Value:
    return map_arrays(lambda array: array[position], vector)


def _store(vector: Value, position: int, element: Value) -> None:
    for stacked, array in zip(arrays_of(vector), arrays_of(element), strict=True):
        stacked[position] = array


@primitive("Cond", subgraph_inputs=lambda types: types[1:], traits=Trait.OWN_KERNEL)
def cond(condition: Bits, *operands: Type, if_true: Graph, if_false: Graph) -> Type:
    """Runs one of two subgraphs, which give the same type, on the operands. The other has no effect."""
    _require_scalar_bit(condition, "the condition")
    first, second = result_of(if_true, operands), result_of(if_false, operands)
    if not types_agree(first, second):
        raise GraphError(f"the branches must give the same type, got {first} and {second}")
    if Effect.SIZES not in if_true.effects | if_false.effects:
        return first
    dims = iter([a if a == b else None for a, b in paired_dims(first, second) or ()])
    return first.map(lambda _: next(dims), lambda scalar: scalar)


@cond.rule("numpy")
def _cond(walk: NumpyWalk, condition: Array, *operands: Value, if_true: Graph, if_false: Graph) -> Value:
    run_true, run_false = walk.stepper(if_true), walk.stepper(if_false)
    return (run_true if condition else run_false)(0, operands)


# A loop without a bound may never end, so it too must stay where it is.
@primitive("WhileLoop", effects=Effect.FAILS, traits=Trait.LOOP | Trait.OWN_KERNEL)
def while_loop(state: Type, *invariants: Type, condition: Graph, body: Graph, max_steps: int | None = None) -> Type:
    """Replaces the state by `body(state, *invariants)` while `condition(state, *invariants)` is 1.

    Reverse-mode differentiation needs `max_steps`. A loop that would take more steps fails the run.
    """
    if max_steps is not None and not 0 <= max_steps < 2**31:
        raise GraphError(f"max_steps must be from 0 to 2^31 - 1, got {max_steps}")
    _require_scalar_bit(result_of(condition, [state, *invariants]), "the condition's result")
    _require_same_state(state, result_of(body, [state, *invariants]))
    return state


def check_finished(walk: Walk, finished: Array, max_steps: int) -> None:
    walk.check(finished, f"the condition still holds after max_steps={max_steps}; raise max_steps")


@while_loop.rule("numpy")
def _while_loop(
    walk: NumpyWalk, state: Value, *invariants: Value, condition: Graph, body: Graph, max_steps: int | None
) -> Value:
    test, advance = walk.stepper(condition), walk.stepper(body)
    step = 0
    while test(step, [state, *invariants]):
        if max_steps is not None:
            check_finished(walk, step < max_steps, max_steps)
        state = advance(step, [state, *invariants])
        step += 1
    return state


@primitive("Print", effects=Effect.ORDERED)
def print(input: Type, *, message: str) -> Type:
    """The operand. Each time it runs, writes the message and the value as a line on standard error."""
    return input


@print.rule("any")
def _print(walk: Walk, input: Value, *, message: str) -> Value:
    walk.print(message, input, walk.type)
    return input


@primitive("Assert", effects=Effect.FAILS, function_name="assert_", traits=Trait.COMPLEX | Trait.NARROW)
def assert_(condition: Bits, input: Type, *, message: str) -> Type:
    """The second operand. Fails the run if the condition, a scalar bit, is 0, even if nothing uses the result."""
    _require_scalar_bit(condition, "the condition")
    return input


@assert_.rule("any")
def _assert(walk: Walk, condition: Array, input: Value, *, message: str) -> Value:
    if not constant_of(walk.node.operands[0]):
        walk.check(condition, f"Assertion failed: {printable(message)}")
    return input


pads_by(unchanged, assert_)
pads_by(Refusal("it would print the padding"), print)


def body_inputs(p: Padder, graph: Graph, operands: Sequence[Padded]) -> list[Node]:
    """Gives the last operands of a node with the capacities at which the padded subgraph takes them."""
    inputs = graph.inputs[len(graph.inputs) - len(operands) :]
    return [each.as_type(p.sizes.plain_type(node.type)).node for each, node in zip(operands, inputs, strict=True)]


@call.rule("padding")
@keeps_apart
def _padded_call(p: Padder, *arguments: Padded, graph: Graph) -> Node:
    body, sizes = p.subgraph(graph)
    return p.apply(*body_inputs(p, graph, arguments), *sizes, graph=body)


@cond.rule("padding")
@keeps_apart
def _padded_cond(p: Padder, condition: Padded, *operands: Padded, if_true: Graph, if_false: Graph) -> Node:
    (first, sizes), (second, _) = (p.subgraph(each, p.type) for each in (if_true, if_false))
    return p.apply(condition, *body_inputs(p, if_true, operands), *sizes, if_true=first, if_false=second)


@while_loop.rule("padding")
@keeps_apart
def _padded_while_loop(p: Padder, *operands: Padded, condition: Graph, body: Graph, max_steps: int | None) -> Node:
    (test, sizes), (step, _) = p.subgraph(condition), p.subgraph(body, body.inputs[0].type)
    return p.apply(*body_inputs(p, body, operands), *sizes, condition=test, body=step)


def _rows(p: Padder, vector: Padded, element: Node) -> tuple[Node, Any]:
    """Gives the vector with the capacities at which a subgraph takes its elements, and its true length."""
    assert isinstance(vector.type, VectorType)
    return vector.as_type(VectorType(vector.type.length, p.sizes.plain_type(element.type))).node, vector.type.length


@iterate.rule("padding")
@keeps_apart
def _padded_iterate(p: Padder, state: Padded, input: Padded, *invariants: Padded, graph: Graph, **attrs: Any) -> Node:
    """A padded step does not run."""
    body, sizes = p.subgraph(graph, TupleType((graph.inputs[0].type, graph.get_output_node().type.members[1])))
    (rows, length), first = _rows(p, input, graph.inputs[1]), state.as_type(p.sizes.plain_type(graph.inputs[0].type))
    others = [*body_inputs(p, graph, invariants), *sizes]
    if not isinstance(length, Formula):
        return p.apply(first, rows, *others, graph=body)
    rows = p.graph.zip([rows, p.sizes.below(length).array_to_vector()])
    types = _step_inputs([each.type for each in (first.node, rows, *others)])
    step = trace_body(lambda state, row, *rest: helpers.step_if(row[1], state, row[0], *rest, graph=body), types)
    return p.apply(first, rows, *others, graph=step)


@map.rule("padding")
@keeps_apart
def _padded_map(p: Padder, input: Padded, *invariants: Padded, graph: Graph) -> Node:
    """The invariants get a cotangent from every element, so the padded ones are copies that get none."""
    body, sizes = p.subgraph(graph)
    (rows, length), others = _rows(p, input, graph.inputs[0]), [*body_inputs(p, graph, invariants), *sizes]
    if not isinstance(length, Formula):
        return p.apply(rows, *others, graph=body)
    live, is_guarded = p.sizes.below(length), p.is_differentiable and invariants
    if is_guarded:
        p.sizes.assume(length - 1, "at least one element")
        rows = helpers.pick(rows, live.where(p.graph.arange(live.shape[0]), 0), axis=0)
    if Effect.FAILS in body.effects:
        mapped = p.apply(live, rows, *others, op=map_live, graph=body)
    else:
        mapped = p.apply(rows, *others, graph=body)
    return helpers.gate(mapped, live) if is_guarded else mapped
