"""The pass that pads a graph, node by node."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ir.core.bodies import traced_graph
from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.registry.counting import named_sizes
from ir.core.registry.operation import Effect
from ir.errors import GraphError, brief
from ir.padding import rules
from ir.padding.sizes import NoRule, Shared, Sizes
from ir.padding.values import Padded, fitted, with_length
from ir.passes.masks import names_used
from ir.passes.specialize import has_formulas, is_concrete
from ir.types import ArrayType, TupleType, Type, i32
from ir.types.dimensions import dims_of, noting_equations
from ir.types.formulas import Formula, LooseName, names_of, text_of


@dataclass(frozen=True)
class PaddedGraph:
    graph: Graph
    """It takes the padded inputs, and then the true values of `names`, if any, as one `i32` array.

    It gives the padded result, and a tuple with the true values of `reported`.
    """
    names: list[str]
    output: Type
    """The result's true type."""
    reported: list[Any]
    """The names that the graph counts, and the sizes of the result that the host cannot work out."""
    capacities: dict[str, int]
    """Those of the names that the graph counts."""
    margins: list[Formula]
    """It is exact only for sizes at which none of these is negative."""

    def without_reports(self) -> Graph:
        """Gives the graph with the padded result alone."""
        copy = Copy(self.graph).add_all(self.graph.get_nodes())
        return copy.finish(copy[self.graph.get_output_node().operands[0]])


def pad_graph(graph: Graph, capacities: Mapping[Any, int], shared: Shared) -> PaddedGraph:
    """Pads a graph in which each open size has a capacity, or is counted by a node that has a bound for it."""
    copy, names = Copy(graph), [name for name in capacities if isinstance(name, str)]
    sizes = Sizes(copy.graph, capacities, frozenset(), shared)
    with _building(copy.graph):
        inputs = [
            Padded(copy.add(node, attrs={"type": room}, type=room), node.type, sizes)
            for node, room in ((node, sizes.room_type(sizes.plain_type(node.type))) for node in graph.inputs)
        ]
        if names:
            sizes.nodes.update(zip(names, copy.graph.input(i32[len(names)]), strict=True))
        sizes.place = "the inputs"
        for name in sorted(shared.traced.intersection(names), key=str):
            holds = (sizes.nodes[name] >= 0) & (sizes.nodes[name] <= capacities[name])
            sizes.check(holds, f"they disagree on the size {text_of(name)}, or it is over its capacity")
        result = Padder(sizes).run(graph, inputs)
        counted = named_sizes(graph)
        hidden = [dim for dim in dims_of([result.type]) if sizes.is_hidden(dim)]
        reported = list(dict.fromkeys([*counted, *hidden]))
        output = copy.graph.as_node((result.node, tuple(sizes.value(sizes.plain(each)) for each in reported)))
    room = {name: sizes.capacity(sizes.plain(name)) for name in counted}
    return PaddedGraph(
        copy.finish(output),
        names,
        result.type,
        reported,
        room,
        list(shared.margins),
    )


@contextlib.contextmanager
def _building(graph: Graph) -> Iterator[None]:
    token = traced_graph.set(graph)
    try:
        with origin(""):
            yield
    finally:
        traced_graph.reset(token)


class Padder:
    """Pads the nodes of one graph. A rule gets it as its first argument."""

    node: Node
    """The node whose rule is running."""
    type: Type
    """Its type, in the same terms as its operands' types."""

    def __init__(self, sizes: Sizes, composite: Node | None = None) -> None:
        self.sizes, self.graph, self._composite = sizes, sizes.graph, composite
        self.is_differentiable = sizes.shared.is_differentiable
        self._same: dict[Any, Any] = {}
        self._counts: dict[Hashable, str] = {}
        self._name: str | None = None

    @property
    def shape(self) -> tuple[Any, ...]:
        assert isinstance(self.type, ArrayType)
        return self.type.shape

    def run(self, graph: Graph, inputs: Sequence[Padded]) -> Padded:
        values = {
            node: x.as_type(self.sizes.plain_type(node.type)) for node, x in zip(graph.inputs, inputs, strict=True)
        }
        for node in graph.get_nodes():
            if node.op != "Input":
                values[node] = self._visit(node, [values[operand] for operand in node.operands])
        return values[graph.get_output_node()]

    def _visit(self, node: Node, operands: list[Padded]) -> Padded:
        culprit, mark = self._culprit(node), self.graph.get_num_nodes()
        if _is_fixed(node):
            nodes = [each.node for each in operands]
            if self._composite is None:
                copy = self.graph.append_copy(node, node.definition, nodes, node.attrs, node.type)
            else:
                copy = self.graph.append(node.definition, nodes, node.attrs, node.type, culprit.origin)
                copy.number = culprit.number
            return Padded(copy, node.type, self.sizes)
        self.node, self.sizes.place = node, culprit.describe()
        self._name = node.name if culprit is node else None
        with origin(culprit.origin):
            try:
                result = self._padded(node, operands)
            except (NoRule, GraphError) as error:
                raise self._refusal(error, node, operands) from None
        for id in range(mark, self.graph.get_num_nodes()):
            self.graph.get_node_by_id(id).number = culprit.number
        return result

    def _culprit(self, node: Node) -> Node:
        return node if self._composite is None else self._composite

    def _refusal(self, error: NoRule | GraphError, node: Node, operands: list[Padded]) -> NoRule:
        if isinstance(error, NoRule) and error.node is not None:
            return error
        types = ", ".join(brief(each.type) for each in operands) or brief(node.type)
        refusal = NoRule.at(self._culprit(node), f"it cannot be exact on the padded {types}: {error.cause}")
        refusal.names = frozenset(names_used([node, *node.operands]))
        return refusal

    def _padded(self, node: Node, operands: list[Padded]) -> Padded:
        sizes, wanted = self.sizes, self.sizes.plain_type(node.type)
        operands = self._aligned(node, [each.as_type(sizes.plain_type(each.type)) for each in operands], wanted)
        self.type = self._alike(wanted)
        rule = rules.rule_of(node.definition) or rules.Refusal("the op has no padding rule")
        is_guarded = self.is_differentiable and rules.needs_guards(rule)
        attrs = node.definition.map_attributes(node.attrs, self._alike)
        try:
            result = rule(self, *(map(_cleared, operands) if is_guarded else operands), **attrs)
        except NoRule as refusal:
            is_trusted = sizes.shared.trusted >= names_used([node, *node.operands]) and Effect.SIZES not in node.effects
            if refusal.node is not None or not is_trusted:
                raise
            result, is_guarded = self._trusted(operands, refusal), False
        wanted = sizes.plain_type(wanted)
        for dim in dims_of([wanted]):
            sizes.require(dim, f"the size {text_of(dim)} is negative")
        padded = Padded(fitted(result, sizes.room_type(wanted)), wanted, sizes)
        return _cleared(padded) if is_guarded else padded

    def _trusted(self, operands: list[Padded], refusal: NoRule) -> Node:
        """Runs an op on padding that the user vouches for. Each open size of its result must be an operand's."""
        given = dims_of(each.type for each in operands)
        is_known = all(dim in given for dim in dims_of([self.type]) if isinstance(dim, Formula))
        if not is_known or (result := self.apply(*operands)).type != self.sizes.room_type(self.type):
            raise NoRule(f"{refusal}, and it is not known where to trim its result")
        return result

    # Sizes that must agree

    def _aligned(self, node: Node, operands: list[Padded], wanted: Type) -> list[Padded]:
        """Gives one spelling, and so one capacity, to the sizes that the type rule wants to be equal."""
        self._same = {}
        is_hidden = any(map(self.sizes.is_hidden, dims_of(each.type for each in operands)))
        if is_hidden and node.definition.elementwise and isinstance(wanted, ArrayType):
            return [self._stretched(each, wanted) for each in operands]
        with noting_equations() as pairs:
            node.definition.check(node.graph, node.operands, node.attrs)
        for pair in dict.fromkeys(pairs):
            kept, other = sorted(map(self._alike, pair), key=lambda dim: (isinstance(dim, Formula), self._room(dim)))
            if kept != other:
                if pairs.may_stretch and not self.sizes.counted.isdisjoint([*names_of(kept), *names_of(other)]):
                    raise NoRule(f"only a run can tell whether {text_of(other)} broadcasts")
                self.sizes.require_equal(kept, other)
                self._same = {dim: kept if same == other else same for dim, same in self._same.items()} | {other: kept}
        return [each.as_type(self._alike(each.type)) for each in operands] if self._same else operands

    def _room(self, dim: Any) -> Any:
        return self.sizes.capacity(dim) if isinstance(dim, Formula) else 0

    def _alike(self, given: Any) -> Any:
        """Restates the sizes in a type or an attribute."""
        if isinstance(given, Formula):
            plain = self.sizes.plain(given)
            return self._same.get(plain, plain)
        return _with_sizes(given, self._alike)

    def _stretched(self, a: Padded, wanted: ArrayType) -> Padded:
        """A size that only the program can tell may turn out to be 1, and then broadcasts."""
        node, shape = a.node, list(a.shape)
        for axis in range(-a.rank, 0):
            if (own := shape[axis]) not in (1, whole := wanted.shape[axis]):
                true = self.sizes.value(own)
                is_one, message = true.equal(1), f"with {text_of(own)} = {{value}}, the shapes do not broadcast"
                self.sizes.check(is_one | true.equal(self.sizes.value(whole)), message, true)
                first, live = with_length(node, axis, 1), self.sizes.live(wanted.shape, [axis])
                node = with_length(node, axis, self.sizes.capacity(whole))
                node, shape[axis] = (is_one if live is None else is_one & live).where(first, node), whole
        return Padded(node, ArrayType(tuple(shape), a.scalar), self.sizes)

    # What rules use

    def apply(self, *operands: Padded | Node | None, op: Any = None, **changed: Any) -> Node:
        """Adds the op, or another, for padded operands. The op's own attributes get capacities for open sizes."""

        def roomy(given: Any) -> Any:
            return self.sizes.capacity(self._alike(given)) if isinstance(given, Formula) else _with_sizes(given, roomy)

        is_own = op in (None, self.node.definition)
        kept = {name: value for name, value in self.node.attrs.items() if is_own and name not in changed}
        attrs = self.node.definition.map_attributes(kept, roomy) | changed
        nodes = [each.node if isinstance(each, Padded) else each for each in operands]
        result = self.graph.apply(op or self.node.definition, nodes, attrs)
        if self._name is not None:
            self.graph.name_node(result, self._name)
            self._name = None
        return result

    def expand(self, *operands: Padded) -> Node:
        """Pads the body of a composite."""
        definition, culprit = self.node.definition, self._culprit(self.node)
        if definition.build is None:
            raise NoRule("the op has no padding rule")
        try:
            body = definition.body([x.type for x in operands], definition.map_attributes(self.node.attrs, self._alike))
        except GraphError as error:
            raise NoRule(f"its body needs fixed sizes ({error.cause})") from None
        if Effect.RANDOM in body.effects:  # Its draws go by the key of a call.
            padded, sizes = self.subgraph(body, composite=culprit)
            return self.graph.apply("Call", [*(each.node for each in operands), *sizes], {"graph": padded})
        result = Padder(self.sizes, culprit).run(body, operands).node
        self.sizes.place = culprit.describe()
        return result

    def subgraph(
        self, graph: Graph, result: Type | None = None, composite: Node | None = None, is_differentiated: bool = False
    ) -> tuple[Graph, list[Node]]:
        """Pads a subgraph, and gives the sizes that it takes after its own inputs.

        Its result gets the capacities of the type `result`, if there is one.
        """
        outer, composite = self.sizes, self._composite if composite is None else composite
        if outer.nodes.keys() & {name for each in graph.reachable_graphs() for name in named_sizes(each)}:
            raise NoRule("its subgraph counts a size whose name has a meaning outside it")
        used = names_used([self.node, *self.node.operands, *graph.get_nodes()])
        used |= {name for alias, name in outer.aliases.items() if alias in used}
        names = [name for name in outer.nodes if name in used]
        shared = replace(outer.shared, is_differentiable=True) if is_differentiated else outer.shared
        capacities = tuple((name, outer.capacities[name]) for name in names)
        key = graph, result, composite, shared.is_differentiable, capacities, *outer.aliases.items()
        if key not in outer.shared.bodies:
            copy = Copy(graph)
            sizes = Sizes(copy.graph, outer.capacities, outer.counted, shared)
            sizes.aliases = dict(outer.aliases)
            with _building(copy.graph):
                types = [sizes.plain_type(node.type) for node in graph.inputs]
                inputs = [Padded(copy.graph.input(sizes.room_type(of)), of, sizes) for of in types]
                sizes.nodes.update((name, copy.graph.input(i32)) for name in names)
                output = Padder(sizes, composite).run(graph, inputs)
                node = output.node if result is None else fitted(output.node, sizes.room_type(sizes.plain_type(result)))
            outer.shared.bodies[key] = copy.finish(node)
        return outer.shared.bodies[key], [outer.nodes[name] for name in names]

    def count(self, name: str, number: Node, capacity: Any, what: Hashable = None) -> None:
        """Gives a name the value of a node, and a capacity. Counts of the same `what` share one size."""
        sizes, earlier = self.sizes, self._counts.get(what)
        number = number if number.scalar is i32 else number.cast(i32)
        if name in sizes.nodes or name in sizes.aliases:
            if earlier is None or sizes.plain(name) != earlier:
                sizes.check(number.equal(sizes.value(sizes.plain(name))), f"the size {text_of(name)} has two values")
        elif earlier is not None:
            sizes.aliases[name] = LooseName(earlier)
        else:
            sizes.nodes[name], sizes.capacities[name] = number, capacity
            sizes.counted |= {name}
            if what is not None:
                self._counts[what] = name


def _is_fixed(node: Node) -> bool:
    if not all(each.type.is_concrete for each in (node, *node.operands)) or has_formulas(node):
        return False
    return Effect.SIZES not in node.effects and all(map(is_concrete, node.subgraphs))


def _with_sizes(given: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(given, Type):
        return given if given.is_concrete else given.map(change, lambda scalar: scalar)
    if isinstance(given, slice):
        return slice(change(given.start), change(given.stop), given.step)
    return tuple(map(change, given)) if type(given) is tuple else given


def _cleared(a: Padded) -> Padded:
    """Puts zeros into the padding of floats, which does the same to their cotangents."""
    if a.type.is_concrete or not any(leaf.scalar.is_inexact for leaf in a.type.leaves()):
        return a
    if isinstance(a.type, TupleType):
        members = [_cleared(each).node for each in a.members]
        whole = tuple(members) if a.type.names is None else dict(zip(a.type.names, members, strict=True))
        return replace(a, node=a.node.graph.as_node(whole))
    return a.filled(0) if isinstance(a.type, ArrayType) else a
