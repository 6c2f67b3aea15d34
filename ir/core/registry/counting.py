"""Ops whose result has a size that depends on data. Each gives that size a name, in its attribute `size`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ir.core.bodies import lineage
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Attrs, Effect
from ir.core.registry.signature import SignatureOp
from ir.core.registry.table import register
from ir.core.registry.traits import Trait
from ir.errors import GraphError, brief
from ir.types import Type
from ir.types.dimensions import dimension_names
from ir.types.formulas import LooseName

Builder = Callable[..., Any]


class CountingOp(SignatureOp):
    """It runs in two halves of fixed sizes, between which the host reads the count."""

    count: Builder
    """`count(*operands, **attrs)` builds the count, and any value that the second half needs, as a pair."""
    finish: Builder
    """`finish(value, *operands, **attrs)` builds the result. Here `size` is the count, as an integer."""

    def check(self, graph: Graph, operands: Sequence[Node], attrs: Attrs) -> tuple[dict[str, Any], Type]:
        if (name := attrs.get("size")) is None:
            name = _fresh_name(graph)
        if not isinstance(name, str) or not name:
            raise GraphError(f"attribute 'size': expected a name for the size, got {brief(name)}")
        return super().check(graph, operands, {**attrs, "size": LooseName(name)})


def _fresh_name(graph: Graph) -> str:
    """A body may see the names of the graphs around it, which hold still while it is traced."""
    name = "k" + "_".join(str(each.get_num_nodes()) for each in list(lineage(graph))[::-1])
    taken = dimension_names([node.type for node in graph.inputs])
    while name in taken:
        name += "_"
    return name


def counting(
    name: str, effects: Effect = Effect.PURE, traits: Trait = Trait.NONE
) -> Callable[[Callable[..., Type]], CountingOp]:
    """A decorator that registers the op with this type rule. Then set its `count` and its `finish`."""
    return lambda type_rule: register(CountingOp(name, type_rule, effects=effects | Effect.SIZES, traits=traits))


def named_sizes(graph: Graph) -> list[str]:
    """Gives the names that the graph's own nodes give to sizes."""
    nodes = graph.get_nodes() if Effect.SIZES in graph.effects else ()
    return [node.attrs["size"] for node in nodes if isinstance(node.definition, CountingOp)]


def first_counting_node(graph: Graph) -> Node:
    """Gives the node to blame in a graph that has the effect `SIZES`."""
    node = next(node for node in graph.get_nodes() if Effect.SIZES in node.effects)
    return next((first_counting_node(each) for each in node.subgraphs if Effect.SIZES in each.effects), node)
