"""What a pattern may ask about a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ir import limits
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import open_sizes
from ir.errors import GraphError
from ir.execution.interpreter import NumpyWalk
from ir.types import ArrayType, ScalarType, Shape, Type
from ir.types.dimensions import dims_of, element_count
from ir.values import Value, first_number, map_arrays
from ir.values.host import store_value, to_host

if TYPE_CHECKING:
    from ir.rewrite.pattern import Pattern

_STORED = ("Input", "Parameter", "Constant")


class Index:
    """Queries on the nodes of a graph, each given as a node or by name.

    The index that a pattern gets stays current while the graph is rewritten.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.patterns: Sequence[Pattern] = ()
        """The patterns at work, by ascending priority."""
        self.fast_math = False
        """Whether they may change the rounding of floats."""
        self._output = graph.get_output_node()
        self._uses: dict[Node, dict[Node, list[int]]] = {}  # For each node, its consumers' operand positions.
        self._order: dict[Node, tuple[int, ...]] = {}
        self._constants: set[Node] = set()
        self._costly: set[Node] = set()
        self._computed: dict[Node, Value] = {}
        self._positions: dict[Node, int] | None = None
        for node in graph.get_nodes():
            self._link(node, (node.id,))

    def _link(self, node: Node, order: tuple[int, ...]) -> None:
        self._uses[node], self._order[node] = {}, order
        for position, operand in enumerate(node.operands):
            self._uses[operand].setdefault(node, []).append(position)
        if self._follows_from_constants(node):
            self._constants.add(node)

    def _follows_from_constants(self, node: Node) -> bool:
        if node.effects or node.op in ("Input", "Parameter") or not self._constants.issuperset(node.operands):
            return False
        return has_fixed_sizes(node)

    def _node(self, given: Node | str) -> Node:
        node = self.graph.retrieve_node(given) if isinstance(given, str) else given
        if node not in self._uses:
            raise GraphError(f"{node!r} is not in the indexed graph")
        return node

    # Structure

    def nodes(self) -> list[Node]:
        """All nodes, in the order in which they run."""
        return sorted(self._order, key=self._order.__getitem__)

    def position(self, node: Node | str) -> int:
        """The place in `nodes()`. The first query after an edit takes linear time; `precedes` never does."""
        if self._positions is None:
            self._positions = {each: position for position, each in enumerate(self.nodes())}
        return self._positions[self._node(node)]

    def precedes(self, first: Node | str, second: Node | str) -> bool:
        return self._order[self._node(first)] < self._order[self._node(second)]

    def producer(self, node: Node | str) -> Node | None:
        """The node itself if an op computes it, and None for an input, a parameter or a stored constant."""
        node = self._node(node)
        return None if node.op in _STORED else node

    def consumers(self, node: Node | str) -> list[Node]:
        """The nodes that have this one as an operand, in order, each once."""
        return sorted(self._uses[self._node(node)], key=self._order.__getitem__)

    successors = consumers

    def predecessors(self, node: Node | str) -> list[Node]:
        """The operands that an op computes, in order, each once."""
        return [operand for operand in dict.fromkeys(self._node(node).operands) if operand.op not in _STORED]

    def is_output(self, node: Node | str) -> bool:
        return self._node(node) is self._output

    def is_used_by_subgraph(self, node: Node | str) -> bool:
        """Whether a call, a loop or a branch passes it to its body."""
        uses = self._uses[self._node(node)]
        return any(user.subgraphs and (user.op, places) != ("Cond", [0]) for user, places in uses.items())

    def is_used(self, node: Node | str) -> bool:
        node = self._node(node)
        return bool(self._uses[node]) or node is self._output

    def is_used_more_than_once(self, node: Node | str) -> bool:
        """Whether it has two consumers, goes into a subgraph, or is the output. `x * x` is one use."""
        return len(self._uses[self._node(node)]) > 1 or self.is_output(node) or self.is_used_by_subgraph(node)

    # Types

    def type(self, node: Node | str) -> Type:
        return self._node(node).type

    def has_shape(self, node: Node | str) -> bool:
        """Whether it is a scalar or an array, and so has a shape and a scalar type."""
        return isinstance(self._node(node).type, ArrayType)

    def shape(self, node: Node | str) -> Shape:
        return self._node(node).shape

    def scalar_type(self, node: Node | str) -> ScalarType:
        return self._node(node).scalar

    # Constants

    def is_constant(self, node: Node | str) -> bool:
        """Whether it follows from constants alone, without effects. A parameter does not."""
        return self._node(node) in self._constants

    def constant(self, node: Node | str) -> Any:
        """Gives the node's value if `is_constant`, computed on the first query, and otherwise None."""
        node = self._node(node)
        return to_host(self._evaluate(node), node.type) if node in self._constants else None

    def computed_constant(self, node: Node | str) -> Any:
        """Gives the node's value if that is stored or has been computed, and otherwise None. Computes nothing."""
        node = self._node(node)
        value = self._known(node)
        return None if value is None else to_host(value, node.type)

    def set_computed_constant(self, node: Node | str, value: Any) -> None:
        """States a node's value, for as long as the index lasts."""
        node = self._node(node)
        self._computed[node] = store_value(value, node.type, f"the value of {node.describe()}").value

    def constant_scalar(self, node: Node | str, *, broadcast: bool = False) -> int | float | None:
        """The number in a constant of shape [] or [1], or with `broadcast` of any shape of ones. Else None."""
        node = self._node(node)
        if not self.has_shape(node) or any(dim != 1 for dim in node.shape) or (len(node.shape) > 1 and not broadcast):
            return None
        value = self._evaluate(node, if_cheap=True) if node in self._constants else self._known(node)
        return None if value is None else first_number(value)

    def is_constant_scalar(self, node: Node | str, value: float | None = None, *, broadcast: bool = False) -> bool:
        """Whether `constant_scalar` gives a number, and exactly this one if given."""
        number = self.constant_scalar(node, broadcast=broadcast)
        return number is not None and (value is None or number == value)

    def fill_value(self, node: Node | str) -> int | float | None:
        """The one number that fills a stored constant, `zeros`, `ones` or a broadcast of those. Else None."""
        node = self._node(node)
        while node.op == "BroadcastTo":
            node = node.operands[0]
        if node.op in ("Zeros", "Ones"):
            return int(node.op == "Ones") if isinstance(node.type, ArrayType) else None
        return node.attrs["value"].fill if node.op == "Constant" else None

    def _known(self, node: Node) -> Value | None:
        return node.attrs["value"].value if node.op == "Constant" else self._computed.get(node)

    def _evaluate(self, wanted: Node, *, if_cheap: bool = False) -> Value:
        """With `if_cheap`, gives None rather than run a subgraph or make a value that is too large to fold."""
        pending = [wanted]
        while pending:
            node = pending[-1]
            if self._known(node) is not None:
                pending.pop()
            elif if_cheap and (
                node in self._costly or node.subgraphs or element_count(node.type) > limits.folded_elements
            ):
                self._costly.add(wanted)
                return None
            elif missing := [operand for operand in node.operands if self._known(operand) is None]:
                pending += missing
            else:
                walk = NumpyWalk(None)
                walk.node = node
                with np.errstate(all="ignore"):
                    value = walk.apply(node, [self._known(operand) for operand in node.operands])
                self._computed[node] = map_arrays(_read_only, value)
        return self._known(wanted)


def _read_only(array: Any) -> Any:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def has_fixed_sizes(node: Node) -> bool:
    """Whether all that decides the node's value is a number now: not a name, nor the symbol of an export."""
    graphs = (each for subgraph in node.subgraphs for each in subgraph.reachable_graphs())
    nodes = [node, *(inner for each in graphs for inner in each.get_nodes())]
    return all(isinstance(size, int) for each in nodes for size in (*dims_of([each.type]), *open_sizes(each.attrs)))
