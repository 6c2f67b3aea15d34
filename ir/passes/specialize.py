"""Specialising a graph: binding its named dimensions and running the type rules again on real sizes."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.counting import first_counting_node, named_sizes
from ir.core.registry.operation import Effect, open_sizes
from ir.errors import GraphError, InputError, UnsupportedError, blame
from ir.passes.extent import require_within_limits
from ir.types import Dim, Type, is_symbolic
from ir.types.dimensions import bind, bind_formulas, paired_dims
from ir.types.formulas import Atom, Formula, atoms_of, evaluate, text_of


def specialize(graph: Graph, input_types: Sequence[Type]) -> Graph:
    """The graph for inputs of these types, in which all types are concrete. Nodes keep their ids."""
    require_one_program(graph, "one program of fixed sizes", "call it, or cut the graph before this node")
    return specialize_inputs(graph, input_types)


def specialize_inputs(graph: Graph, input_types: Sequence[Type]) -> Graph:
    """`specialize` that takes a graph with sizes from data too, and leaves those open."""
    require_within_limits(graph, "specialize")  # Each call may need a copy of its own.
    try:
        return Specializer(must_settle=Effect.SIZES not in graph.effects).graph(graph, input_types, {})
    except GraphError as error:
        failure = InputError(f"with the inputs ({', '.join(map(str, input_types))}): {error}")
        raise failure.located(error.node, error.origin, error.cause) from None


def is_concrete(graph: Graph) -> bool:
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes())
    return all(node.type.is_concrete and not has_formulas(node) for node in nodes)


def has_formulas(node: Node) -> bool:
    """Whether an attribute holds an open size, which the node's type need not show."""
    return bool(node.attrs) and any(isinstance(size, Formula) for size in open_sizes(node.attrs))


def input_bindings(graph: Graph, input_types: Sequence[Type]) -> dict[str, Dim]:
    """What the names in a graph's input types stand for, given these types."""
    bindings: dict[str, Dim] = {}
    for step in (bind, bind_formulas):
        for position, (node, actual) in enumerate(zip(graph.inputs, input_types, strict=True)):
            try:
                step(node.type, actual, bindings)
            except GraphError as error:
                raise GraphError(f"{describe_input(node, position)} of {graph.describe()}: {error}") from None
    return bindings


def describe_input(node: Node, position: int) -> str:
    return f"input {position if node.name is None else repr(node.name)}"


@contextlib.contextmanager
def at_node(node: Node) -> Iterator[None]:
    """Names the node in what its type rule raises."""
    try:
        yield
    except GraphError as error:
        failure = GraphError.at(node, error)
        if error.node is not None:  # The fault lies in a subgraph.
            failure.located(error.node, error.origin, error.cause)
        raise failure from None
    except Exception as error:  # A type rule may trip over a symbolic size in any way.
        blame(error, node)
        raise


def require_one_program(graph: Graph, purpose: str, remedy: str) -> None:
    if Effect.SIZES in graph.effects:
        raise needs_stages(first_counting_node(graph), purpose, remedy)


def needs_stages(node: Node, purpose: str, remedy: str) -> UnsupportedError:
    problem = f"a size here depends on data, so the graph runs in stages, which {purpose} cannot take"
    return UnsupportedError.at(node, f"{problem}; {remedy}")


def _require_settled(result: Type, attrs: Mapping[str, Any]) -> None:
    if not result.is_concrete:
        raise GraphError(f"the inputs do not settle the sizes of {result}")
    if unsettled := [size for size in open_sizes(attrs) if isinstance(size, Formula)]:
        raise GraphError(f"the inputs do not settle the size {text_of(unsettled[0])}")


def _learn_spellings(general: Type, found: Type, bindings: dict[Any, Any]) -> None:
    """JAX tells `(h+1)//2` from `(h-1)//2 + 1`, so later attributes must spell a quotient as this result does."""
    for formula, symbol in paired_dims(general, found) or ():
        quotients = [each for each in atoms_of(formula) if isinstance(each, Atom) and each not in bindings]
        if is_symbolic(symbol) and len(quotients) == 1 and formula.terms.get((quotients[0],)) == 1:  # type: ignore[union-attr]
            rest = evaluate(formula, {**bindings, quotients[0]: 0})
            if quotients[0].kind == "//" and not isinstance(rest, Formula):
                bindings[quotients[0]] = symbol - rest


class Specializer:
    def __init__(self, must_settle: bool = True) -> None:
        self._must_settle = must_settle
        self._done: dict[Any, Graph] = {}

    def graph(self, graph: Graph, types: Sequence[Type], outer: Mapping[str, Dim]) -> Graph:
        """Names that a subgraph's own inputs do not bind keep the meaning that they have outside it."""
        key = graph, tuple(types), tuple(outer.items())
        if key not in self._done:
            bindings = input_bindings(graph, types)
            if shared := set(counted := named_sizes(graph)).intersection(bindings):
                raise GraphError(f"a node counts {text_of(shared.pop())} again, which only a call can check")
            bindings = {name: size for name, size in outer.items() if name not in counted} | bindings
            self._done[key] = self._rebuild(graph, types, bindings)
        return self._done[key]

    def _rebuild(self, graph: Graph, types: Sequence[Type], bindings: Mapping[str, Dim]) -> Graph:
        copy = Copy(graph)
        given, bindings = dict(zip(graph.inputs, types, strict=True)), dict(bindings)
        is_exported = any(map(is_symbolic, bindings.values()))
        for node in graph.get_nodes():
            if node in given and (given[node].is_concrete or not self._must_settle):
                copy.add(node, attrs={"type": given[node]}, type=given[node])
            else:
                self.add(copy, node, bindings)
            if is_exported:
                _learn_spellings(node.type, copy[node].type, bindings)
        return copy.finish()

    def add(self, copy: Copy, node: Node, bindings: Mapping[str, Dim]) -> None:
        """Copies a node whose operands are specialised already."""
        operands = copy.operands(node)
        with at_node(node):
            attrs, result = node.definition.check(copy.graph, operands, self.attributes(node, operands, bindings))
            if self._must_settle:
                _require_settled(result, attrs)
        copy.add(node, operands=operands, attrs=attrs, type=result)

    def attributes(self, node: Node, operands: Sequence[Node], bindings: Mapping[str, Dim]) -> dict[str, Any]:
        """Gives those of a node for these operands, with its subgraphs specialised."""
        attrs = node.definition.bind_dimensions(node.attrs, bindings)
        for name in node.definition.subgraph_attributes() if node.definition.specializes_subgraphs else ():
            types = node.definition.subgraph_inputs([operand.type for operand in operands])
            attrs[name] = self.graph(attrs[name], types, bindings)
        return attrs
