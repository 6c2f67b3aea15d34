"""Removing the sizes from data that a graph does not need.

A read under a mask that only feeds a write under the same mask is computed for all places, and chosen by `where`.
"""

from collections.abc import Hashable, Iterable

from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.registry.counting import CountingOp
from ir.core.registry.operation import Effect, attribute_key, open_sizes
from ir.core.registry.table import lookup
from ir.types import Type
from ir.types.dimensions import dimension_names
from ir.types.formulas import names_of


def without_masked_reads(graph: Graph) -> Graph:
    if Effect.SIZES not in graph.effects:
        return graph
    done: dict[Graph, Graph] = {}
    for each in graph.reachable_graphs():
        done[each] = _without_unused_sizes(_unmasked(each, done)) if Effect.SIZES in each.effects else each
    return done[graph]


def first_equals(graph: Graph) -> dict[Node, Node]:
    """Gives for each node the first one that computes the same."""
    firsts: dict[Node, Node] = {}
    seen: dict[Hashable, Node] = {}
    for node in graph.get_nodes():
        if node.op in ("Input", "Parameter") or node.effects & ~Effect.FAILS:
            firsts[node] = node
        else:
            key = node.definition, attribute_key(node.attrs), *(firsts[operand].id for operand in node.operands)
            firsts[node] = seen.setdefault(key, node)
    return firsts


def names_used(nodes: Iterable[Node]) -> set[str]:
    """Gives the names of sizes in the attributes and types of these nodes, and of their subgraphs."""
    names: set[str] = set()
    for node in nodes:
        graphs = {each for subgraph in node.subgraphs for each in subgraph.reachable_graphs()}
        for each in (node, *(inner for graph in graphs for inner in graph.get_nodes())):
            types = [each.type, *(value for value in each.attrs.values() if isinstance(value, Type))]
            names.update(dimension_names([of for of in types if not of.is_concrete]))
            names.update(name for size in open_sizes(each.attrs) for name in names_of(size))
    return names


def _unmasked(graph: Graph, done: dict[Graph, Graph]) -> Graph:
    copy, firsts = Copy(graph, done), first_equals(graph)
    for node in graph.get_nodes():
        if node.op != "MaskedSet" or (steps := _steps_between(node, firsts)) is None:
            copy.add(node)
            continue
        with origin(node.origin):
            mask, values = _for_all_places(copy, node, steps)
            copy.add(node, op=lookup("Where"), operands=[mask, values, copy[node.operands[0]]], attrs={})
    return copy.finish()


def _span(node: Node) -> tuple[int, int]:
    """Gives the numbers of axes before and after those of the mask."""
    a, mask = (len(operand.shape) for operand in node.operands[:2])
    before = node.attrs["axis"] + a * (node.attrs["axis"] < 0)
    return before, a - before - mask


def _steps_between(write: Node, firsts: dict[Node, Node]) -> list[Node] | None:
    """Gives the nodes, in order, that compute the written values from masked reads. None if any mixes places."""
    steps, pending = set(), [write.operands[2]]
    while pending:
        if (node := pending.pop()) in steps:
            continue
        steps.add(node)
        if node.op == "Compress":
            if firsts[node.operands[1]] is not firsts[write.operands[1]] or _span(node) != _span(write):
                return None
        elif len(node.shape) > _span(write)[1]:
            if node.effects or not node.definition.elementwise or not node.operands:
                return None
            pending += node.operands
    return sorted(steps, key=lambda node: node.id) if any(node.op == "Compress" for node in steps) else None


def _for_all_places(copy: Copy, write: Node, steps: list[Node]) -> tuple[Node, Node]:
    """Gives the mask, with an axis for each later one of the array, and the values."""
    after = _span(write)[1]
    mask = copy[write.operands[1]][..., *[None] * after]
    spread: dict[Node, Node] = {}
    for node in steps:
        if node.op != "Compress" and len(node.shape) > after:
            spread[node] = copy.graph.apply(node.definition, [spread[each] for each in node.operands], node.attrs)
            continue
        source = copy[node.operands[0] if node.op == "Compress" else node]
        # What is computed for the other places may have an infinite slope, which must not reach a gradient.
        is_varying = source.scalar.is_inexact and source.op != "Constant"
        spread[node] = mask.where(source, source.stop_gradient()) if is_varying else source
    return mask, spread[write.operands[2]]


def _without_unused_sizes(graph: Graph) -> Graph:
    needed, names = {graph.get_output_node()}, set[str]()
    for node in reversed(graph.get_nodes()):
        is_counted = isinstance(node.definition, CountingOp) and node.attrs["size"] in names
        if node in needed or is_counted or node.effects & ~Effect.SIZES or node.op in ("Input", "Parameter"):
            needed.update((node, *node.operands))
            names |= names_used([node])
    return Copy(graph).add_all(node for node in graph.get_nodes() if node in needed).finish()
