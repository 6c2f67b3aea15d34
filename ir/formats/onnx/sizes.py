"""The sizes that a tensor holds: formulas where it follows from shapes, and else sizes from data."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ir.core.bodies import lineage
from ir.core.node import Node
from ir.errors import GraphError, UnsupportedError
from ir.formats.onnx.symbolic import formulas_of, holds_sizes, objects
from ir.formats.onnx.tensors import NumpyArray
from ir.formats.onnx.values import Formulas, NeedsValues, Tensor, building, unknowns_of
from ir.types import bit
from ir.types.dimensions import sizes
from ir.types.formulas import LooseName, names_of

_MAX_DEPTH = 32


@dataclass
class Attempt:
    """What one translation of a model remembers."""

    avoids_stages: bool
    """Whether a translation for each signature, which may need no size from data, is to be preferred to having one."""
    counted: dict[Any, Node] = field(default_factory=dict)
    """The nodes that have given a name to a size, by what they count."""
    stand_ins: dict[tuple[Node, int], tuple[LooseName, LooseName]] = field(default_factory=dict)
    """An element that no formula gives is the difference of two names, since it may be negative."""
    stand_in_names: set[str] = field(default_factory=set)


_attempt: ContextVar[Attempt] = ContextVar("attempt")


@contextmanager
def attempting(avoids_stages: bool) -> Iterator[None]:
    token = _attempt.set(Attempt(avoids_stages))
    try:
        yield
    finally:
        _attempt.reset(token)


def stand_in(node: Node, place: int = 0) -> tuple[LooseName, LooseName]:
    attempt = _attempt.get()
    if (node, place) not in attempt.stand_ins:
        pair = attempt.stand_ins[node, place] = tuple(LooseName(f"\0{len(attempt.stand_ins)}{sign}") for sign in "+-")  # type: ignore[assignment]
        attempt.stand_in_names.update(pair)
    return attempt.stand_ins[node, place]


def is_formula(element: Any) -> bool:
    """Whether an element follows from sizes alone."""
    return _attempt.get().stand_in_names.isdisjoint(names_of(element))


def elements(given: Tensor | Node) -> list[Any]:
    """Gives a formula for each element of a tensor of integers, with stand-ins for what only the run knows.

    So `i` and `i + 4` are seen to differ by 4.
    """
    content = given if isinstance(given, Node) else given.content
    if isinstance(content, Formulas):
        return list(content.array.flat)
    if not isinstance(content, Node):
        return list(map(int, content.flat))

    @functools.cache
    def expand(node: Node, depth: int) -> NumpyArray | None:
        outer = next((outer for outer, inner in node.graph.captures.items() if inner is node), None)
        if outer is not None:
            return expand(outer, depth)
        found = formulas_of(node, lambda operand: expand(operand, depth + 1)) if depth < _MAX_DEPTH else None
        return _stand_ins(node) if found is None and not node.scalar.is_float else found

    found = expand(content, 0) if holds_sizes(content.type) and not content.scalar.is_float else None
    return list((_stand_ins(content) if found is None else found).flat)


def _stand_ins(node: Node) -> NumpyArray:
    pairs = (stand_in(node, place) for place in range(math.prod(sizes(node.shape))))
    return objects([above if node.scalar is bit else above - below for above, below in pairs], node.shape)


def settled(tensor: Tensor, reason: str) -> list[Any]:
    """Gives for each element an integer, a formula, or a scalar node if it comes from data.

    `reason` says what depends on them, as in "the shape".
    """
    if tensor.known is None and not holds_sizes(tensor.type.with_scalar(bit)):
        raise UnsupportedError(f"{reason} must have a small, fixed number of elements, got {tensor.type}")
    found = elements(tensor)
    if all(map(is_formula, found)):
        return found
    prefer_known([tensor], reason)
    flat = tensor.node.flatten()
    return [each if is_formula(each) else flat[place] for place, each in enumerate(found)]


def prefer_known(tensors: list[Tensor], reason: str) -> None:
    """Returns if these have to be computed by the run, and otherwise has the import start again with them known."""
    unknowns = unknowns_of([tensor for tensor in tensors if tensor.known is None])
    if any(each.obstacle for each in unknowns):
        return
    if unknowns:
        raise NeedsValues(unknowns, reason)
    if _attempt.get().avoids_stages and not _attempt.get().counted:
        raise UnsupportedError(f"{reason} follows from the sizes in a way that no formula says")


def as_size(element: Any) -> Any:
    """Gives an element of `settled` as a size. A count that has a name already keeps it."""
    if not isinstance(element, Node):
        return element
    if not element.scalar.is_integer:
        raise GraphError(f"a size must be an integer, got {element.type}")
    return counted(elements(element)[0], element.to_size).attrs["size"]


def counted(key: Any, build: Any) -> Node:
    """Gives the node that counts this, building it unless one is in sight."""
    nodes = _attempt.get().counted
    if key not in nodes or nodes[key].graph not in lineage(building()):
        nodes[key] = build()
    return nodes[key]


def with_named_sizes(node: Node) -> Node:
    """Later nodes may ask for the shape, so each unknown dimension gets a name."""
    if None in node.shape:
        prefer_known([], "a dimension of the result")
    for axis in (axis for axis, dim in enumerate(node.shape) if dim is None):
        node = counted((node, axis), functools.partial(node.name_size, axis))
    return node
