"""What a symbolic module takes for granted about its sizes, since the graph runs for hardly any others.

A decoder's mask must be as long as its cache and its new tokens together, and a table of positions has an end.
JAX proves no such thing, so it is told. For other sizes, a loaded artifact lowers the graph that it keeps.
"""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ir.core.graph import Graph
from ir.errors import GraphError
from ir.types import Dim
from ir.types.dimensions import dimension_names, dims_of, noting_equations, total
from ir.types.formulas import EXTREMES, Atom, Expression, Formula, LooseName, atoms_of, evaluate, least, names_of

_MAX_LEAST_SIZE = 2**20


@dataclass(frozen=True)
class Assumptions:
    derived: dict[str, Any] = field(default_factory=dict)
    """The names that follow from others, with their formulas."""
    margins: list[Any] = field(default_factory=list)
    """Formulas that are never negative."""
    joined: dict[str, Any] = field(default_factory=dict)
    """The names that may be 0, with what is added to each. JAX's symbols are never 0, so one stands for that sum."""

    def hold_for(self, sizes: Mapping[str, Dim]) -> bool:
        if any(evaluate(formula, sizes) != sizes[name] for name, formula in self.derived.items()):
            return False
        return all(evaluate(margin, sizes) >= 0 for margin in self.margins)


def assumptions_of(graph: Graph) -> Assumptions:
    names = dimension_names([node.type for node in graph.inputs])
    solver = _Solver(names)
    for first, second in _equations(graph):
        solver.equate(first, second)
    joined: dict[str, Any] = {}
    for name, added in _only_joined(graph).items():
        rest = evaluate(added, solver.derived)
        is_taken = name in solver.derived or any(name in names_of(each) for each in joined.values())
        if not is_taken and {name, *joined}.isdisjoint(names_of(rest)):
            joined[name] = rest
    return Assumptions(solver.derived, solver.margins, joined)


def with_least_sizes(assumed: Assumptions, graph: Graph) -> Assumptions:
    """Also takes each name to be so large that no size which follows from it alone is 0, as a window needs."""
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes())
    dims = {dim for dim in dims_of(node.type for node in nodes) if isinstance(dim, Expression)}
    margins = []
    for name in dimension_names([node.type for node in graph.inputs]):
        own = [dim for dim in dims if set(names_of(dim)) == {name}]

        def is_enough(size: int, name: str = name, own: list[Expression] = own) -> bool:
            return all(evaluate(dim, {name: size}) >= 1 for dim in own)

        if 1 < (least_size := bisect.bisect_left(range(_MAX_LEAST_SIZE), True, key=is_enough)) < _MAX_LEAST_SIZE:
            margins.append(LooseName(name) - least_size)
    return replace(assumed, margins=[*assumed.margins, *margins])


def _equations(graph: Graph) -> list[tuple[Dim, Dim]]:
    """Gives the pairs of open sizes that must be equal, or else one of which must be 1."""
    with noting_equations() as pairs:
        for each in graph.reachable_graphs():
            for node in each.get_nodes():
                if not node.definition.is_custom and not all(operand.type.is_concrete for operand in node.operands):
                    with contextlib.suppress(GraphError):
                        node.definition.check(each, node.operands, node.attrs)
    return [pair for pair in dict.fromkeys(pairs) if all(isinstance(dim, Formula) for dim in pair)]


def _only_joined(graph: Graph) -> dict[str, Any]:
    """Finds the input axes that are concatenated with others and nothing else, as a cache is, and what those add."""
    joined: dict[Any, Any] = {}
    others: set[str] = set()
    for node in graph.get_nodes():
        for operand in (each for each in node.operands if each.op == "Input"):
            names = dimension_names([operand.type])
            if node.op == "Concatenate" and None not in node.shape:
                along, whole = (each.shape[node.attrs["axis"]] for each in (operand, node))
                rest = total([whole]) - along
                if joined.setdefault(along, rest) == rest and evaluate(rest, dict.fromkeys(names_of(rest), 1)) > 0:
                    names = [name for name in names if name != along]
            others.update(names)
    return {name: rest for name, rest in joined.items() if isinstance(name, str) and name not in others}


class _Solver:
    def __init__(self, names: list[str]) -> None:
        self._names = names
        self.derived: dict[str, Any] = {}
        self.margins: list[Any] = []
        self._chosen: dict[Atom, Any] = {}
        """The argument that each of some extremes is taken to be."""

    def _known(self, size: Any) -> Any:
        return evaluate(evaluate(evaluate(size, self._chosen), self.derived), self._chosen)

    def equate(self, first: Any, second: Any) -> None:
        difference = self._known(first) - self._known(second)
        if difference == 0 or not set(names_of(difference)) <= set(self._names) or self._derive(difference):
            return
        for atom in (each for each in atoms_of(difference) if isinstance(each, Atom) and each.kind in EXTREMES):
            for argument in atom.arguments:
                rest = evaluate(difference, {atom: argument})
                if isinstance(argument, Formula) and (rest == 0 or self._derive(rest)):
                    self._chosen[atom] = argument
                    sign = 1 if atom.kind == "min" else -1
                    self.margins += [sign * (other - argument) for other in atom.arguments if other != argument]
                    return

    def _derive(self, difference: Any) -> bool:
        """Solves for a name whose solution is a sum of other names. The last of the inputs' names goes first."""
        for name in sorted(set(names_of(difference)), key=self._names.index, reverse=True):
            for solution in (name - difference, name + difference):
                parts = list(atoms_of(solution))
                if parts and name not in parts and least(solution) >= 0:
                    self.derived = {each: evaluate(formula, {name: solution}) for each, formula in self.derived.items()}
                    self.derived[name] = solution
                    return True
        return False
