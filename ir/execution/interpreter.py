"""The reference interpreter: the walk with NumPy. It needs no compilation, and also folds constants."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ir.core.context import Context, runnable_graph
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.errors import InputError, RunError, UnsupportedError, brief
from ir.execution.arguments import order_arguments, read_inputs
from ir.execution.staged import Bindings, StagedRun, Typed
from ir.execution.walk import Walk
from ir.passes.extent import make_room_to_recurse, require_within_limits
from ir.passes.memory import out_of_memory
from ir.passes.specialize import is_concrete, specialize
from ir.passes.stages import Stage
from ir.types import Type
from ir.values import Array, TypedValue, Value, map_arrays, threefry
from ir.values.host import read_value, to_host
from ir.values.printing import print_value


class NumpyWalk(Walk):
    backend = "numpy"
    xp = np

    def call(self, graph: Graph, inputs: Sequence[Value], composite: Node | None = None) -> Value:
        return self.run_inside(graph, inputs, self.key_for(graph), self.composite if composite is None else composite)

    def run_inside(self, graph: Graph, inputs: Sequence[Value], key: Any, composite: Node | None) -> Value:
        """Every run of a subgraph comes through here."""
        return type(self)(key, composite).run(graph, inputs)

    def stepper(self, graph: Graph) -> Callable[[int, Sequence[Value]], Value]:
        """A function that runs a loop's subgraph for a step, with that step folded into the key."""
        key = self.key_for(graph)

        def run_step(step: int, inputs: Sequence[Value]) -> Value:
            return self.run_inside(graph, inputs, None if key is None else self.fold(key, step), self.composite)

        return run_step

    def constant(self, stored: TypedValue) -> Value:
        return stored.value

    def check(self, ok: Array, message: str, offender: Array | None = None) -> None:
        if not np.all(ok):
            if offender is not None:
                message = message.replace("{value}", str(np.asarray(offender).flat[np.argmin(ok)]))
            raise RunError.at(self.culprit, message)

    def take(self, array: Array, indices: Array, axis: int) -> Array:
        # `np.take` would first copy all of an array that is broadcast or transposed.
        return array[(*[slice(None)] * (axis % array.ndim), indices)]

    def print(self, message: str, value: Value, of: Type) -> None:
        print_value(message, value, of)

    def fold(self, key: Any, number: Any) -> Any:
        return threefry.fold(key, number)

    def random_words(self, key: Any, shape: tuple[int, ...]) -> Array:
        return threefry.random_words(key, shape)


def evaluate(
    graph: Graph | Context,
    inputs: Sequence[Any] | Mapping[str, Any] = (),
    on_node: Callable[[Node, Any], Any] | None = None,
    *,
    key: Any = None,
) -> Any:
    """The value of a graph's output, computed with NumPy. `inputs` is a list, or a dict by name.

    `on_node(node, value)` is called after each node of the graph itself, not of its subgraphs. If it returns
    anything but None, later nodes see that instead. `key` seeds the random ops, as in a compiled call.
    """
    return interpret(NumpyWalk, runnable_graph(graph), inputs, on_node, key)


def interpret(
    walk_type: type[NumpyWalk],
    graph: Graph,
    inputs: Sequence[Any] | Mapping[str, Any],
    on_node: Callable[[Node, Any], Any] | None,
    key: Any,
) -> Any:
    if not isinstance(inputs, list | tuple | Mapping):
        raise InputError(f"expected a list with one value per input, or a dict by name, got {brief(inputs)}")
    given = order_arguments(graph, (), inputs) if isinstance(inputs, Mapping) else order_arguments(graph, inputs, {})
    values, types = read_inputs(graph, given)

    def observe(original: Node, of: Type, value: Value) -> Value:
        assert on_node is not None
        replaced = on_node(original, _detach(value, of))
        if replaced is None:
            return value
        return map_arrays(np.asarray, read_value(replaced, of, f"on_node's value for {original.describe()}")[0])

    concrete = graph
    try:
        arrays = map_arrays(np.asarray, tuple(values))
        if Effect.SIZES in graph.effects:
            require_within_limits(graph, "specialize")
            make_room_to_recurse(graph)
            run = _InterpretedStages(walk_type, graph, on_node and observe)
            return _detach(*run.run(graph, list(zip(arrays, types, strict=True)), threefry.as_key(key)))
        concrete = graph if is_concrete(graph) else specialize(graph, types)
        require_within_limits(concrete)
        make_room_to_recurse(concrete)
        observer = on_node and (lambda node, value: observe(graph.get_node_by_id(node.id), node.type, value))
        with np.errstate(all="ignore"):
            result = walk_type(threefry.as_key(key)).run(concrete, arrays, on_node=observer)
        return _detach(result, concrete.get_output_node().type)
    except MemoryError as error:
        raise out_of_memory(concrete, "host", error) from None
    except RecursionError:
        raise UnsupportedError(f"{graph.describe()} nests its subgraphs too deeply; inline some calls") from None


class _InterpretedStages(StagedRun):
    def __init__(self, walk_type: type[NumpyWalk], root: Graph, observe: Callable[..., Value] | None) -> None:
        super().__init__({})
        self.walk_type, self.root, self.observe = walk_type, root, observe

    def run_stage(self, stage: Stage, inputs: Sequence[Typed], bindings: Bindings, key: Any) -> Typed:
        graph, originals = stage.specialized([of for _, of in inputs], bindings)

        def on_node(node: Node, value: Value) -> Value:
            return self.observed(originals[node.id], (value, node.type))[0] if node.id in originals else value

        try:
            with np.errstate(all="ignore"):
                result = self.walk_type(key).run(graph, [value for value, _ in inputs], on_node=on_node)
        except MemoryError as error:
            raise out_of_memory(graph, "host", error) from None
        return result, graph.get_output_node().type

    def observed(self, node: Node, result: Typed) -> Typed:
        if self.observe is None or node.graph is not self.root:
            return result
        return self.observe(node, result[1], result[0]), result[1]


def _detach(value: Value, of: Type) -> Any:
    """Copies, since a value may be a view of an input, of a constant or of one broadcast element."""
    return to_host(map_arrays(np.array, value), of)
