"""Patterns: what the driver tries at each node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.errors import DefinitionError, brief, suggest
from ir.rewrite.forms import parse_form
from ir.rewrite.index import Index


@dataclass(frozen=True)
class NoMatch:
    """What a pattern gives for a near miss. The report counts the reasons."""

    reason: str


class Candidate(NamedTuple):
    nodes: Sequence[Node]
    """The matched nodes, which the rewrite may leave unused."""
    build: Callable[[], Node | NoMatch | None]


class Pattern:
    """A rewrite given as two functions. `ir.pattern` is the short form.

    Args:
        name: identifies it in records and reports.
        match: `match(index, node)` gives the matched nodes, or None, or a `NoMatch`. It builds nothing.
        apply: `apply(index, *nodes)` builds and gives what replaces the node, or gives a `NoMatch`.
        roots: the ops, or their names, at which to try it. None means at every node.
        priority: all patterns of a lower number come to rest before this one is first tried.
        depth: how many levels of nodes it looks at, the root included. It is tried again when any of them changes.
        fast_math: it changes the rounding of floats, so it runs only under `fast_math=True`.
        keeps_effects: it may replace nodes that check, draw or print, because its replacement does the same.
    """

    def __init__(
        self,
        name: str,
        match: Callable[[Index, Node], Sequence[Node | None] | NoMatch | None],
        apply: Callable[..., Node | NoMatch | None],
        *,
        roots: Iterable[str | Op] | None = None,
        priority: int = 1,
        depth: int = 3,
        fast_math: bool = False,
        keeps_effects: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise DefinitionError(f"a pattern needs a name, got {brief(name)}")
        if not callable(match) or not callable(apply) or not isinstance(priority, int):
            raise DefinitionError(f"pattern {name!r}: match and apply must be functions, and priority an integer")
        self.name, self.match, self.apply = name, match, apply
        roots = [roots] if isinstance(roots, str | Op) else roots or ()
        self.roots = tuple(root if isinstance(root, str) else root.name for root in roots)
        self.priority, self.depth, self.fast_math, self.keeps_effects = priority, depth, fast_math, keeps_effects

    def candidates(self, index: Index, node: Node) -> Iterator[Candidate | NoMatch]:
        found = self.match(index, node)
        if isinstance(found, NoMatch):
            yield found
        elif found is not None and found is not False:
            nodes = [node] if found is True else [found] if isinstance(found, Node) else list(found)
            yield Candidate([each for each in nodes if isinstance(each, Node)], partial(self.apply, index, *nodes))

    def faults(self, known: Mapping[str, Op]) -> Iterator[str]:
        """Gives the reasons why it can never fire, as far as they show without a graph."""
        for root in self.roots:
            if root not in known:
                yield f"at {root!r}, which is no op{suggest(root, known)}"

    def __repr__(self) -> str:
        return f"<pattern {self.name}>"


class _DeclaredPattern(Pattern):
    def __init__(self, source: str, replace: Callable[..., Any], name: str, **options: Any) -> None:
        self._form = parse_form(source)
        options = {"roots": self._form.ops, "depth": self._form.depth, **options}
        super().__init__(name, lambda index, node: None, replace, **options)
        self.__doc__ = inspect.getdoc(replace)
        self._wanted = list(inspect.signature(replace).parameters)
        known = [*self._form.names, "node", "index"]
        for parameter in self._wanted:
            if parameter not in known:
                raise DefinitionError(f"pattern {name!r}: {source!r} binds no {parameter!r}{suggest(parameter, known)}")

    def faults(self, known: Mapping[str, Op]) -> Iterator[str]:
        return self._form.faults(known)

    def candidates(self, index: Index, node: Node) -> Iterator[Candidate | NoMatch]:
        misses: list[str] = []
        found = self._form.extend(index, node, ({}, ()), misses)
        for bindings, nodes in found:
            bindings = {"node": node, "index": index, **bindings}
            yield Candidate(nodes, partial(self.apply, **{name: bindings[name] for name in self._wanted}))
        if misses and not found:
            yield NoMatch(misses[0])


def pattern(form: str, *, name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Pattern]:
    """A decorator that makes a pattern from a form such as `"Log(Exp(x))"` and a function for the replacement.

    The function takes any of the names that the form binds, and `node` (the root) and `index`. It gives the
    replacement, or None or a `NoMatch` to hold back. The options are `Pattern`'s.
    """
    return lambda replace: _DeclaredPattern(form, replace, name or replace.__name__, **options)
