"""What every format opens, and what `lower` compiles, exports and runs from the command line."""

import copy
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Self

import numpy as np

from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import GraphError, InputError
from ir.execution.arguments import order_arguments
from ir.passes.specialize import describe_input, input_bindings
from ir.types import Dim, ScalarType, Type, as_type
from ir.types.dimensions import dimension_names, dims_of, total
from ir.types.formulas import Expression, names_of
from ir.values import Value
from ir.values.host import infer_type, read_value

Static = Mapping[str, str]
"""The inputs and buffers whose values are built into a graph, by name, each with the reason."""


@dataclass(frozen=True)
class Instance:
    """A model's graph for given inputs. It takes those that are not static."""

    graph: Graph
    static: Static = field(default_factory=dict)
    present: Callable[[Value], Value] | None = None
    """Gives the graph's result in the layout that the model's users expect."""
    refine: Callable[[Graph], Graph] = lambda graph: graph
    """For a graph with sizes from data: what the format does to each stage, once all its sizes are known."""


class Model:
    """Declared inputs, parameters, and a graph for given inputs.

    This class is the model of one graph. A format that has to see the inputs first subclasses it, with an outline that
    computes nothing, and overrides `graph_for`.
    """

    is_general = True
    """Whether the outline is itself the graph for all inputs."""
    is_translated = False
    """Whether fixed sizes may give a graph where open ones do not, and one with the values of some inputs built in."""
    undeclared: Collection[str] = ()
    """The inputs whose type in the outline is only a stand-in."""
    aliases: Mapping[str, str] = {}
    """The names of inputs, by the other labels that files of inputs may give them."""

    def __init__(self, outline: Graph) -> None:
        self.outline = outline
        """A graph that has the model's inputs, with their declared types, and all its parameters."""

    def order(self, positional: Sequence[Value], named: Mapping[str, Value]) -> list[Value]:
        """Gives one item for each input, from those that come in order and then by name."""
        return order_arguments(self.outline, positional, named)

    def types(self, inputs: Sequence[Value | Type], xp: ModuleType = np) -> list[Type]:
        """Checks the inputs, each a value or a type, and gives their types. `xp` is as for `read_value`."""
        types = []
        for position, (node, given) in enumerate(zip(self.outline.inputs, inputs, strict=True)):
            if isinstance(given, Type | ScalarType):
                types.append(as_type(given))
            else:
                types.append(read_value(given, node.type, describe_input(node, position), xp)[1])
        try:
            input_bindings(self.outline, types)
        except GraphError as error:
            raise InputError(str(error)) from None
        return types

    def graph_for(self, types: Sequence[Type]) -> Graph:
        """Gives a graph that takes inputs of these types. It may take others too."""
        return self.outline

    def graph_on(self, inputs: Sequence[Node | Value]) -> Graph:
        """Gives a graph to call on these inputs, some of which are nodes."""
        if self.is_general:
            return self.outline
        return self.graph_for([each.type if isinstance(each, Node) else infer_type(each) for each in inputs])

    def declared_graph(self) -> Graph:
        return self.graph_for([node.type for node in self.outline.inputs])

    def output_type(self) -> Type:
        """Gives the result's type in terms of the inputs' named dimensions."""
        return self.declared_graph().get_output_node().type

    def instance(self, inputs: Sequence[Value | Type], types: Sequence[Type], static: Static) -> Instance:
        """Gives the graph for these inputs. `static` is what an earlier instance for these types built in."""
        return Instance(self.graph_for(types))

    def open_instance(self, inputs: Sequence[Value | Type], types: Sequence[Type], static: Static) -> Instance:
        """Gives a graph that takes inputs of these types, some of whose sizes are open, for buckets to pad."""
        return Instance(self.graph_for(types))

    def growths(self) -> Mapping[str, Dim]:
        """Gives the inputs' names that a result extends, as a new cache does the old, each with that result's size."""
        return growths_of(self.outline)

    def static_values(self, inputs: Sequence[Value], static: Static) -> Hashable:
        """Gives what tells apart the instances for one list of types."""
        return ()

    def arguments(self, inputs: Sequence[Value], instance: Instance) -> list[Value]:
        """Gives those of the inputs that an instance's graph takes."""
        return list(inputs)

    def with_parameters(self, parameters: Mapping[str, Value]) -> Self:
        """Gives the same model with new stored values for some parameters or buffers."""
        return self.with_outline(self.outline.with_parameters(parameters))

    def with_outline(self, outline: Graph) -> Self:
        other = copy.copy(self)
        other.outline = outline
        return other


def growths_of(graph: Graph) -> dict[str, Dim]:
    growths: dict[str, Dim] = {}
    names, results = dimension_names([node.type for node in graph.inputs]), dims_of([graph.get_output_node().type])
    for node in graph.get_nodes():
        if node.op == "Concatenate" and node.operands[0].op == "Input":
            old, new = (each.shape[node.attrs["axis"]] for each in (node.operands[0], node))
            is_result = isinstance(new, Expression) and new in results and set(names_of(new)) <= set(names)
            if is_result and isinstance(old, str) and old not in names_of(total([new]) - old):
                growths.setdefault(old, new)
    return growths
