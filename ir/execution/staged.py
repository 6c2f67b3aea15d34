"""Running a graph in which sizes depend on data. An engine runs each stage, and the host does what lies between."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.errors import GraphError, RunError, UnsupportedError
from ir.passes.specialize import input_bindings
from ir.passes.stages import Stage, cut
from ir.types import Dim, TupleType, Type, VectorType, format_dim, is_size
from ir.types.dimensions import size, substitute, types_agree
from ir.values import Array, Value, filled, map_arrays, threefry

Typed = tuple[Value, Type]
Bindings = Mapping[str, Dim]


class StagedRun:
    """One run of a graph. Values are those that the engine's rules work on."""

    def __init__(self, stages: dict[Graph, list[Stage]]) -> None:
        """`stages` keeps the cuts of the graphs, and may serve many runs."""
        self._stages = stages

    def run_stage(self, stage: Stage, inputs: Sequence[Typed], bindings: Bindings, key: Any) -> Typed:
        """Runs `stage.specialized(types, bindings)`."""
        raise NotImplementedError

    def read_scalar(self, value: Value, node: Node) -> int:
        """Brings to the host a number that this node needs there."""
        return int(value)

    def observed(self, node: Node, result: Typed) -> Typed:
        """Sees the value of each node that is in no stage."""
        return result

    def run(self, graph: Graph, inputs: Sequence[Typed], key: Any, outer: Bindings | None = None) -> Typed:
        bindings = {**(outer or {}), **input_bindings(graph, [of for _, of in inputs])}
        own = set(input_bindings(graph, [node.type for node in graph.inputs]))
        values = {node: self.observed(node, each) for node, each in zip(graph.inputs, inputs, strict=True)}
        left: list[Typed] = []
        if graph not in self._stages:
            self._stages[graph] = cut(graph)
        for stage in self._stages[graph]:
            for name, earlier in stage.aliases.items():
                _name_size(name, size(bindings[earlier]), stage.nodes[0], bindings, own)
            given = [*(values[node] for node in stage.inputs), *left]
            used = {name: bindings[name] for name in stage.names if name in bindings}
            try:
                results, of = self.run_stage(stage, given, used, key)
            except GraphError as error:
                raise _with_sizes(error, used) from None
            members = list(zip(results, of.members, strict=True))
            values.update(zip(stage.outputs, members, strict=False))
            left = []
            if (node := stage.counter) is not None:
                (count, rest), pair = members[-1]
                _name_size(node.attrs["size"], self.read_scalar(count, node), node, bindings, own)
                left = [(rest, pair.members[1])]
            elif (node := stage.last) is not None:
                operands = [values[operand] for operand in node.operands]
                values[node] = self.observed(node, self._control(node, operands, bindings, key, stage.draws_after))
            for node in stage.released:
                del values[node]
        return values[graph.get_output_node()]

    def _control(self, node: Node, operands: list[Typed], bindings: Bindings, key: Any, draws: int) -> Typed:
        """Runs a node whose subgraphs count. Each of them gets the key that it gets in one program."""
        keys = []
        for graph in node.subgraphs:
            keys.append(self.fold(key, draws) if Effect.RANDOM in graph.effects else None)
            draws += Effect.RANDOM in graph.effects

        def run(which: int, step: int | None, inputs: Sequence[Typed]) -> Typed:
            own = keys[which] if step is None or keys[which] is None else self.fold(keys[which], step)
            return self.run(node.subgraphs[which], inputs, own, bindings)

        try:
            match node.op:
                case "Call":
                    result = run(0, None, operands)
                case "Cond":
                    result = run(0 if self.read_scalar(operands[0][0], node) else 1, 0, operands[1:])
                case "WhileLoop":
                    result = self._while_loop(node, run, *operands)
                case "Iterate":
                    result = self._iterate(node, run, substitute(node.type, bindings), *operands)
                case _:
                    raise UnsupportedError.at(node, "a size inside this op depends on data; move that part outside it")
        except GraphError as error:
            raise RunError.at(node, error) from None
        if not types_agree(result[1], wanted := substitute(node.type, bindings)):
            raise RunError.at(node, f"expected {wanted}, got {result[1]}")
        return result

    def fold(self, key: Any, number: int) -> Any:
        return threefry.fold(key, number)

    def _while_loop(self, node: Node, run: Callable[..., Typed], state: Typed, *invariants: Typed) -> Typed:
        step = 0
        while self.read_scalar(run(0, step, [state, *invariants])[0], node):
            if step == node.attrs["max_steps"]:
                raise RunError.at(node, f"the condition still holds after max_steps={step}; raise max_steps")
            state, step = run(1, step, [state, *invariants]), step + 1
        return state

    def _iterate(
        self, node: Node, run: Callable[..., Typed], wanted: Type, state: Typed, input: Typed, *invariants: Typed
    ) -> Typed:
        vector, of = input
        assert isinstance(of, VectorType)
        outputs: dict[int, Value] = {}
        element = wanted.members[1].members[0]
        for step in range(size(of.length))[:: -1 if node.attrs["reverse"] else 1]:
            given = map_arrays(operator.itemgetter(step), vector), of.element
            (after, outputs[step]), pair = run(0, step, [state, given, *invariants])
            if not types_agree(element, pair.members[1]):
                raise RunError.at(node, f"all steps must give one type, got {element} and {pair.members[1]}")
            state, element = (after, pair.members[0]), pair.members[1]
        result = VectorType(of.length, element.map(lambda dim: dim if is_size(dim) else 0, lambda scalar: scalar))
        rows = [outputs[step] for step in sorted(outputs)]
        stacked = map_arrays(lambda *arrays: self.stack(arrays), *rows) if rows else filled(np, result)
        return (state[0], stacked), TupleType((state[1], result))

    def stack(self, arrays: Sequence[Array]) -> Array:
        return np.stack(arrays)


def _name_size(name: str, count: int, node: Node, bindings: dict[str, Dim], own: set[str]) -> None:
    """A name hides one of an outer graph, but has one meaning within its own."""
    if count < 0:
        raise RunError.at(node, f"a size may not be negative, got {count}")
    if name in own and bindings[name] != count:
        raise RunError.at(node, f"the size {format_dim(name)} is {bindings[name]} already, and {count} here")
    bindings[name] = count
    own.add(name)


def _with_sizes(error: GraphError, bindings: Bindings) -> RunError:
    listing = ", ".join(f"{format_dim(name)} = {format_dim(value)}" for name, value in bindings.items())
    failure = RunError(f"with the sizes {listing}: {error}" if listing else str(error))
    return failure.located(error.node, error.origin, error.cause)
