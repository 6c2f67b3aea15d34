"""Python's containers as tuple nodes, and back.

A type knows only tuples and named tuples. While a graph is built, a node also remembers the class of its tuple.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ir.types import TupleType, Type

if TYPE_CHECKING:
    from ir.core.node import Node


@dataclasses.dataclass(frozen=True, eq=False)
class Form:
    """A container that a node was made from, and the forms of its members. No pass and no file keeps one."""

    original: Any
    members: Sequence[Form | None]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # The container's class may be one that no pickle can name.


def is_record(given: Any) -> bool:
    """Whether this is an instance of a user's dataclass."""
    return dataclasses.is_dataclass(given) and not isinstance(given, type) and not _is_ours(given)


def _is_ours(given: Any) -> bool:
    return type(given).__module__.partition(".")[0] in ("ir", "lower")


def record_fields(record: Any) -> dict[str, Any]:
    """Gives the fields that hold data. The others are text, functions, or static as JAX, Flax and Equinox mark that."""
    fields = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        is_marked = field.metadata.get("static") or not field.metadata.get("pytree_node", True)
        if not (is_marked or isinstance(value, str) or (callable(value) and not is_record(value))):
            fields[field.name] = value
    return fields


def members_of(given: Any) -> list[Any] | None:
    """Gives the members of a container, or None for a leaf. A list of numbers is a leaf, since it spells an array."""
    if isinstance(given, Mapping):
        return list(given.values())
    if is_record(given):
        return list(record_fields(given).values())
    if given is None or isinstance(given, tuple) or (isinstance(given, list) and not _holds_numbers(given)):
        return list(given or ())
    return None


def _holds_numbers(given: Any) -> bool:
    if isinstance(given, list):
        return bool(given) and _holds_numbers(given[0]) and _holds_numbers(given[-1])
    return isinstance(given, int | float | complex)


def rebuilt(original: Any, members: Sequence[Any]) -> Any:
    """Gives a container like this one with other members."""
    if isinstance(original, Mapping):
        return dict(zip(original, members, strict=True))
    if is_record(original):
        record = copy.copy(original)  # Its `__init__` may take other arguments, or compute with them.
        for name, member in zip(record_fields(original), members, strict=True):
            object.__setattr__(record, name, member)
        return record
    if hasattr(original, "_make"):
        return original._make(members)
    return None if original is None else list(members) if isinstance(original, list) else tuple(members)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    members = members_of(tree)
    return function(tree) if members is None else rebuilt(tree, [map_leaves(function, each) for each in members])


def tree_leaves(tree: Any) -> Iterator[Any]:
    if (members := members_of(tree)) is None:
        yield tree
    for member in members or ():
        yield from tree_leaves(member)


def with_form(node: Node, original: Any) -> Node:
    """Notes on a new tuple node which container it stands for, unless its type tells."""
    members = [operand.form for operand in node.operands]
    if type(original) not in (tuple, dict) or any(members):
        node.form = Form(original, members)
    return node


def formed(node: Node, form: Form | None) -> Any:
    """Gives a new node this form. A dataclass comes as itself, since no node could stand in for it."""
    node.form = form
    return unpacked(node) if form is not None and is_record(form.original) else node


def member(node: Node, position: int) -> Node:
    found = node.graph.tuple_get(node, position)
    found.form = None if node.form is None else node.form.members[position]
    return found


def unpacked(node: Node) -> Any:
    """Gives the Python containers of a tuple node, with nodes for the arrays and vectors in it."""
    if not isinstance(node.type, TupleType):
        return node
    members = [unpacked(member(node, position)) for position in range(len(node.type.elements))]
    if node.form is not None:
        return rebuilt(node.form.original, members)
    return tuple(members) if node.type.names is None else dict(zip(node.type.names, members, strict=True))


def conformed(node: Node, wanted: Type) -> Node:
    """Puts the fields of named tuples into the order that a type has. JAX sorts a dict's keys, and Python does not."""
    given = node.type
    if given == wanted or not isinstance(given, TupleType) or not isinstance(wanted, TupleType):
        return node
    if not _is_reordered(given, wanted):
        return node
    places = range(len(wanted.elements)) if wanted.names is None else map(given.position, wanted.names)
    members = [conformed(member(node, place), of) for place, of in zip(places, wanted.elements, strict=True)]
    if wanted.names is None:
        return node.graph.create_tuple(members)
    return node.graph.create_named_tuple(list(zip(wanted.names, members, strict=True)))


def _is_reordered(given: Type, wanted: Type) -> bool:
    if not isinstance(given, TupleType) or not isinstance(wanted, TupleType):
        return False
    if len(given.elements) != len(wanted.elements) or given.fields.keys() != wanted.fields.keys():
        return False
    return given.names != wanted.names or any(map(_is_reordered, given.elements, wanted.elements))
