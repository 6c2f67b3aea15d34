"""The open sizes of one padded graph: their capacities, their true values as nodes, and what must hold of them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.padding import helpers
from ir.padding.bounds import computed, interval, largest
from ir.types import ScalarType, Shape, Type, i32, i64
from ir.types.formulas import Atom, Formula, atoms_of, evaluate, least, names_of, text_of


class NoRule(UnsupportedError):
    """An op cannot be exact under padding. `names` are those of the padded sizes that it meets."""

    names: frozenset[str] = frozenset()


@dataclass
class Shared:
    """What a graph has in common with its subgraphs."""

    is_differentiable: bool = False
    trusted: frozenset[str] = frozenset()
    """The names on whose padding an op without a rule runs as it is, since the user has chosen its values."""
    traced: frozenset[str] = frozenset()
    """The names whose values the host is given, but cannot see."""
    margins: dict[Formula, None] = field(default_factory=dict)
    """Formulas that may not be negative. The host checks them before each call."""
    bodies: dict[Any, Graph] = field(default_factory=dict)


class Sizes:
    def __init__(self, graph: Graph, capacities: Mapping[Any, int], counted: frozenset[str], shared: Shared) -> None:
        """`capacities` has all padded names, and any formulas that the host keeps smaller than their names do."""
        self.graph, self.shared = graph, shared
        self.capacities, self.counted = dict(capacities), counted
        self.nodes: dict[str, Node] = {}
        self.aliases: dict[str, Any] = {}
        self.place = ""
        """How errors name the node that is being padded."""
        self._values: dict[Any, Node] = {}
        self._masks: dict[Any, Node] = {}
        self._checked: set[Formula] = set()

    def is_hidden(self, size: Any) -> bool:
        """Whether only the program can tell the size."""
        return any(name in self.counted or name in self.shared.traced for name in names_of(size))

    def plain(self, size: Any) -> Any:
        """Gives the size without second names, taking for granted that sizes which the host checks do not broadcast."""
        if size is None:
            raise NoRule("one of its sizes is unknown, so that has no capacity")
        size = evaluate(size, self.aliases) if self.aliases else size
        for atom in atoms_of(size):
            if isinstance(atom, Atom) and atom.kind == "broadcast" and not any(map(self.is_hidden, atom.arguments)):
                first, *others = map(self.plain, atom.arguments)
                for other in others:
                    self.require_equal(first, other)
                return self.plain(evaluate(size, {atom: first}))
        return size

    def plain_type(self, of: Type) -> Type:
        return of if of.is_concrete else of.map(self.plain, lambda scalar: scalar)

    def capacity(self, size: Any) -> Any:
        if not isinstance(size, Formula):
            return size
        if size not in self.capacities:
            self.capacities[size] = max(largest(size, self.capacities), 1)
        return self.capacities[size]

    def room(self, shape: Sequence[Any]) -> list[Any]:
        return list(map(self.capacity, shape))

    def room_type(self, of: Type) -> Type:
        return of if of.is_concrete else of.map(self.capacity, lambda scalar: scalar)

    def value(self, size: Any, scalar: ScalarType = i32) -> Node:
        """Gives the true size as a scalar."""
        if not isinstance(size, Formula):
            return self.graph.from_size(size, scalar)
        if (size, scalar) not in self._values:
            is_small = isinstance(size, str) or max(map(abs, interval(size, self.capacities))) < i32.max // 2
            exact = computed(size, functools.partial(self._factor, i32 if is_small else i64))
            self._values[size, scalar] = exact if exact.scalar is scalar else exact.cast(scalar)
        return self._values[size, scalar]

    def _factor(self, scalar: ScalarType, factor: Any) -> Node:
        if not isinstance(factor, Atom):
            return self.nodes[factor] if scalar is i32 else self.nodes[factor].cast(scalar)
        first, *others = (self.value(each, scalar) for each in factor.arguments)
        if factor.kind == "//":
            return helpers.quotient(first, others[0].maximum(1))
        for other in others:
            if factor.kind == "broadcast":
                first = first.equal(1).where(other, first)
            else:
                first = first.minimum(other) if factor.kind == "min" else first.maximum(other)
        return first

    def below(self, size: Any, length: Any = None) -> Node:
        """Gives bits that are 1 at the places before this size, for an axis of its capacity or of this length."""
        length = self.capacity(size) if length is None else length
        if (size, length) not in self._masks:
            self._masks[size, length] = self.graph.arange(length) < self.value(size)
        return self._masks[size, length]

    def live(self, shape: Shape, axes: Sequence[int] | None = None) -> Node | None:
        """Gives bits that broadcast to the shape, and are 0 in the padding of these axes. None if they have none."""
        masks = []
        for axis in range(len(shape)) if axes is None else sorted({axis % len(shape) for axis in axes}):
            if isinstance(shape[axis], Formula):
                mask, after = self.below(shape[axis]), len(shape) - 1 - axis
                masks.append(mask.reshape([*mask.shape, *[1] * after]) if after else mask)
        return functools.reduce(Node.__and__, masks) if masks else None

    def check(self, holds: Node, message: str, offender: Node | None = None) -> None:
        helpers.check(holds, *([] if offender is None else [offender]), place=self.place, message=message)

    def require(self, margin: Any, message: str) -> None:
        """Notes that the unpadded graph is in error if the margin is negative."""
        if not isinstance(margin, Formula):
            if isinstance(margin, int) and margin < 0:
                raise NoRule(message)
        elif least(margin) < 0 and interval(margin, self.capacities)[0] < 0:
            if not self.is_hidden(margin):
                self.shared.margins[margin] = None
            elif margin not in self._checked:
                self._checked.add(margin)
                self.check(self.value(margin) >= 0, message)

    def require_equal(self, first: Any, second: Any) -> None:
        if first != second:
            message = f"the sizes {text_of(first)} and {text_of(second)} differ"
            self.require(first - second, message)
            self.require(second - first, message)

    def assume(self, margin: Any, what: str) -> None:
        """Notes that a rule is exact only if the margin is not negative. Other sizes then run without padding."""
        if least(margin) < 0 and not self.counted.isdisjoint(names_of(margin)):
            raise NoRule(f"it needs {what}")
        self.require(margin, f"under padding it needs {what}")
