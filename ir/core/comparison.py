"""What `==` and `!=` give for a node."""

from typing import Any

import numpy as np

from ir.core import spellings
from ir.core.bodies import traced_graph
from ir.core.node import Node
from ir.types.formulas import Formula


class Comparison(Node):
    """As a truth, whether two nodes are the same one. Used as a value, it becomes the node that compares their values.

    Python also asks `==` for `in` and for a list's `index`, so no graph gets a node before such a use.
    """

    __slots__ = ("_op", "_sides", "_traced")

    def __init__(self, op: str, node: Node, other: Any) -> None:
        self._op, self._sides, self._traced = op, (node, other), traced_graph.get()

    def __bool__(self) -> bool:
        node, other = self._sides
        if isinstance(node, Comparison) and isinstance(other, Comparison | bool):
            return (bool(node) == bool(other)) == (self._op == "IsEqual")
        if not isinstance(other, Node):
            spellings.warn(
                node.graph,
                "a node has no value while the graph is built, so as a truth it equals no number;"
                " choose with `where` or `cond`",
            )
        return (node is other) == (self._op == "IsEqual")

    def __getattr__(self, name: str) -> Any:
        if name not in Node.__slots__:
            return super().__getattr__(name)
        self._join_graph()
        return object.__getattribute__(self, name)

    def _join_graph(self) -> None:
        """The node goes where the comparison was written, even if a body is the first to use it."""
        spellings.check_equality(self._op, self._sides[0])
        token = traced_graph.set(self._traced)
        try:
            added = self._sides[0].graph.apply(self._op, self._sides)
        finally:
            traced_graph.reset(token)
        for name in Node.__slots__:
            setattr(self, name, getattr(added, name))
        added.graph.take_place(self)

    def __repr__(self) -> str:
        node, other = self._sides
        return f"<{node!r} {'==' if self._op == 'IsEqual' else '!='} {other!r}>"


def compare(op: str, node: Node, other: object) -> Any:
    if isinstance(other, Node):
        if _is_finished(node) and _is_finished(other):  # Which leaves only the one meaning.
            return (node is other) == (op == "IsEqual")
    elif not isinstance(other, int | float | list | tuple | range | np.generic | Formula) and not hasattr(
        other, "__array__"
    ):
        return NotImplemented
    return Comparison(op, node, other)


def _is_finished(node: Node) -> bool:
    return type(node) is Node and node.graph.is_finalized


Node._compare = staticmethod(compare)
