"""The working copy of a graph, and the one kind of edit that the driver and `replay` make to it."""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import GraphError
from ir.rewrite.index import Index
from ir.types import Type
from ir.types.dimensions import paired_dims
from ir.types.formulas import Expression


class Editor(Index):
    """An index that edits its own copy of a graph. Ids are never reused, and nodes run in the order of their keys.

    New nodes are built in `graph` as in any other, and join the index when `replace` commits them.
    """

    def __init__(self, original: Graph, subgraphs: Mapping[Graph, Graph]) -> None:
        """`subgraphs` maps the original's subgraphs to those that the copy runs instead."""
        copy = Copy(original, subgraphs).add_all(original.get_nodes())
        super().__init__(copy.graph.set_output_node(copy[original.get_output_node()]))
        nodes = copy.values()
        self._committed = len(nodes)
        self._effect_orders = [self._order[node] for node in nodes if node.effects]

    def __contains__(self, node: Node) -> bool:
        return node in self._uses

    def users(self, node: Node) -> Iterable[Node]:
        """`consumers` in an order that is deterministic, but costs no sort."""
        return self._uses[node].keys()

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted((node for node in nodes if node in self._order), key=self._order.__getitem__)

    def pending(self) -> list[Node]:
        """The nodes that have been built since the last edit."""
        return [self.graph.get_node_by_id(id) for id in range(self._committed, self.graph.get_num_nodes())]

    def discard_pending(self) -> None:
        if self.graph.get_num_nodes() > self._committed:
            self.graph.truncate_to(self._committed)

    def effects_between(self, first: Node, last: Node) -> int:
        """How many nodes from `first` up to, and without, `last` have effects."""
        start, stop = (bisect.bisect_left(self._effect_orders, self._order[node]) for node in (first, last))
        return stop - start

    def replace(self, old: Node, new: Node) -> None:
        """Commits the pending nodes just before `old`, gives its uses to `new`, and removes it."""
        added = self.pending()
        self._check_replacement(old, new, added)
        *prefix, last = self._order[old]
        for node in added:
            node.origin, node.number = old.origin, old.number
            self._link(node, (*prefix, last - 1, node.id))
            if node.effects:
                bisect.insort(self._effect_orders, self._order[node])
        self._committed += len(added)
        uses, self._uses[old] = self._uses[old], {}
        for user, positions in uses.items():
            self._set_operands(user, positions, new)
        if self._output is old:
            self._output = new
        name = old.name
        self.remove(old)
        if name is not None and new.name is None and new in added:
            new.set_name(name)
        self._spread_constants(uses)

    def _check_replacement(self, old: Node, new: Node, added: Sequence[Node]) -> None:
        if new.type != old.type and not _may_be_equal(new.type, old.type):
            raise GraphError(f"the replacement must keep the type {old.type}, but has {new.type}")
        if old.op == "Input" or any(node.op in ("Input", "Parameter") for node in added):
            raise GraphError("a rewrite may not add or replace inputs, or add parameters")
        for node in (new, *(operand for each in added for operand in each.operands)):
            is_pending = node.graph is self.graph and node.id >= self._committed
            if not is_pending and (node not in self._order or self._order[node] >= self._order[old]):
                raise GraphError(f"the replacement uses {node.describe()}, which does not come before the root")

    def _set_operands(self, user: Node, positions: list[int], new: Node) -> None:
        # A list is edited in place, where a tuple would be copied once for each of thousands of operands.
        operands: Any = user.operands if isinstance(user.operands, list) else list(user.operands)
        for position in positions:
            operands[position] = new
        user.operands = operands
        self._uses[new].setdefault(user, []).extend(positions)
        if user.effects and not user.definition.effects_of(user):  # A constant operand has proved its check.
            self._forget_effects(user)
            user.effects = user.definition.effects_of(user)

    def _spread_constants(self, candidates: Iterable[Node]) -> None:
        pending = list(candidates)
        while pending:
            node = pending.pop()
            if node not in self._constants and self._follows_from_constants(node):
                self._constants.add(node)
                pending += self._uses[node]

    def _forget_effects(self, node: Node) -> None:
        del self._effect_orders[bisect.bisect_left(self._effect_orders, self._order[node])]

    def remove(self, node: Node) -> None:
        if self.is_used(node) or node.op == "Input":
            raise GraphError(f"{node.describe()} cannot be removed, since it is an input or in use")
        for operand in node.operands:
            self._uses[operand].pop(node, None)
        if node.effects:
            self._forget_effects(node)
        if node.name is not None:
            self.graph.release_name(node.name)
        del self._uses[node], self._order[node]
        self._constants.discard(node)
        self._computed.pop(node, None)
        self._positions = None

    def remove_unused(self, candidates: Iterable[Node], may_remove: Callable[[Node], bool]) -> list[Node]:
        """Removes those that nothing uses, then their operands likewise, and gives all that went."""
        removed, pending = [], list(candidates)
        while pending:
            node = pending.pop()
            if node in self._uses and not self.is_used(node) and may_remove(node):
                self.remove(node)
                removed.append(node)
                pending += node.operands
        return removed

    def finish(self, *, keep_numbers: bool = False) -> Graph:
        """The graph as it stands, finalized, with ids that count from 0 again."""
        copy = Copy(self.graph).add_all(self.nodes())
        if not keep_numbers:
            for node in copy.values():
                node.number = node.id
        return copy.finish(copy[self._output])


def _may_be_equal(first: Type, second: Type) -> bool:
    """A record may replace a size with one that is spelled otherwise today. The driver itself never does."""
    pairs = paired_dims(first, second)
    return pairs is not None and all(a == b or Expression in (type(a), type(b)) for a, b in pairs)
