"""Taking out of a graph the work that depends on stored values alone, so that it is done once and not in each call."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, MutableMapping
from dataclasses import dataclass

import numpy as np

from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.traits import Trait
from ir.execution.interpreter import NumpyWalk
from ir.types import ArrayType
from ir.types.dimensions import sizes
from ir.values import Array, Value

Axes = tuple[int, ...]
Layouts = Callable[[Node, int], Axes | None]
"""Gives the order of axes in which a node's lowering reads the operand at a position, if it has one."""

_MIN_ELEMENTS = 1024
_MAX_DEPTH = 32


@dataclass(frozen=True, eq=False)
class Recipe:
    """How a value follows from the stored ones: by a node's op, and then a transposition."""

    node: Node
    operands: tuple["Recipe", ...]
    axes: Axes | None
    parameters: frozenset[str]
    source_elements: int
    depth: int

    def compute(self, parameters: Mapping[str, Value]) -> Array:
        walk, done = NumpyWalk(None), dict[Recipe, Array]()

        def value_of(recipe: Recipe) -> Array:
            if recipe.node.op == "Parameter":
                return np.asarray(parameters[str(recipe.node.name)])
            if recipe not in done:
                operands, walk.node = list(map(value_of, recipe.operands)), recipe.node
                done[recipe] = walk.apply(recipe.node, operands)
            return done[recipe]

        with np.errstate(all="ignore"):
            return np.asarray(np.transpose(value_of(self), self.axes) if self.axes else value_of(self), order="C")


Recipes = MutableMapping[Hashable, Recipe]
"""The recipes so far. Graphs that are split with one table share those that are alike."""


def split(graph: Graph, layouts: Layouts, table: Recipes) -> tuple[Graph, list[Recipe]]:
    """Gives a graph that takes, after the inputs of this one, the value of each recipe."""
    recipes = _recipes(graph, table)
    wanted: dict[Node, set[Axes | None]] = defaultdict(set)
    needed, taken = {graph.get_output_node()}, {}
    for node in reversed(graph.get_nodes()):  # So all that read a node have been seen before it.
        if node not in needed and not node.effects:
            continue
        axes = next(iter(wanted[node])) if len(wanted[node]) == 1 else None
        if node in recipes and _is_worth_keeping(recipes[node], axes):
            taken[node] = _interned(table, node, recipes[node].operands, axes)
            continue
        for position, operand in enumerate(node.operands):
            needed.add(operand)
            wanted[operand].add(layouts(node, position))
    if not taken:
        return graph, []
    copy = Copy(graph).add_all(graph.inputs)
    for node in graph.get_nodes():
        if node in taken:
            copy[node] = _input_for(copy.graph, node, taken[node].axes)
        elif node not in copy and (node in needed or node.effects):
            copy.add(node)
    return copy.finish(), list(reversed(taken.values()))


def _recipes(graph: Graph, table: Recipes) -> dict[Node, Recipe]:
    """A value with more elements than those it comes from is cheaper to compute than to keep."""
    recipes: dict[Node, Recipe] = {}
    for node in graph.get_nodes():
        is_plain = isinstance(node.type, ArrayType) and not node.scalar.is_wide and not node.definition.is_custom
        if not is_plain or node.effects or node.subgraphs or node.op == "Input":
            continue
        if all(operand in recipes for operand in node.operands):
            recipe = _interned(table, node, tuple(recipes[operand] for operand in node.operands), None)
            if _elements(node) <= recipe.source_elements and recipe.depth <= _MAX_DEPTH:
                recipes[node] = recipe
    return recipes


def _interned(table: Recipes, node: Node, operands: tuple[Recipe, ...], axes: Axes | None) -> Recipe:
    identity: Hashable
    if node.op == "Parameter":
        identity, names, elements = (node.name, node.type), frozenset([str(node.name)]), _elements(node)
    elif node.op == "Constant":
        identity, names, elements = node.attrs["value"], frozenset(), _elements(node)
    else:
        identity = repr(node.attrs)
        names = frozenset().union(*(operand.parameters for operand in operands))
        elements = sum(operand.source_elements for operand in set(operands))
        elements = max(elements, _elements(node)) if node.has(Trait.UNPACKS) else elements
    depth = 1 + max((operand.depth for operand in operands), default=0)
    recipe = Recipe(node, operands, axes, names, elements, depth)
    return table.setdefault((node.definition, identity, operands, axes), recipe)


def _is_worth_keeping(recipe: Recipe, axes: Axes | None) -> bool:
    """Whether a copy saves work. It does not where the elements already lie in the wanted order."""
    if _elements(recipe.node) < _MIN_ELEMENTS:
        return False
    node = recipe.node
    order = list(axes or range(len(node.shape)))
    if node.op == "PermuteAxes":
        order, node = [node.attrs["axes"][axis] % len(order) for axis in order], node.operands[0]
    long_axes = [axis for axis in order if node.shape[axis] != 1]
    while _only_renames(node):
        node = node.operands[0]
    return long_axes != sorted(long_axes) or bool(node.operands)


def _only_renames(node: Node) -> bool:
    is_view = node.has(Trait.IDENTITY) or node.op in ("Reshape", "Get", "BroadcastTo")
    return is_view and _elements(node) == _elements(node.operands[0])


def _input_for(graph: Graph, node: Node, axes: Axes | None) -> Node:
    """XLA cancels the transposition here against the one in the lowering that asked for it."""
    if axes is None:
        return graph.input(node.type)
    return graph.input(node.scalar[tuple(node.shape[axis] for axis in axes)]).permute_axes(np.argsort(axes).tolist())


def _elements(node: Node) -> int:
    return math.prod(sizes(node.shape))
