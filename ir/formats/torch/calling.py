"""A module's arguments and results, which are any containers, as the values of a graph."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ir.core.node import Node
from ir.errors import InputError, brief, count, suggest
from ir.formats.torch.tensors import to_array
from ir.types import Type


class Record(dict[str, Any]):
    """Stands for a dataclass, such as a Hugging Face output. It gives its fields by key, attribute or position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no field {name!r}{suggest(name, self)}")
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int | slice):
            raise KeyError(key)
        return tuple(self.values())[key]


@dataclasses.dataclass(frozen=True)
class Fixed:
    """A number, a string or None that is part of the program. A graph has nothing in its place."""

    value: Any


@dataclasses.dataclass(frozen=True)
class Container:
    kind: str
    """"tuple", "list", "dict", "named tuple" or "record"."""
    name: str
    members: Mapping[Any, Layout]

    @functools.cached_property
    def varying(self) -> dict[Any, Layout]:
        """The members that hold a tensor."""
        return {key: each for key, each in self.members.items() if any(paths(each))}

    def packed(self, values: Mapping[Any, Any]) -> Any:
        """Gives the graph's value from those of the varying members."""
        if self.kind in ("tuple", "list"):
            return tuple(values.values())
        return {str(key): value for key, value in values.items()}


Layout = Container | Fixed | int
"""An integer is the position of a tensor or a size among the program's flat inputs or outputs."""


def layout_of(spec: pytree.TreeSpec, leaves: Iterator[Layout]) -> Layout:
    if spec.is_leaf():
        return next(leaves)
    members = [layout_of(child, leaves) for child in spec.children()]
    own: Any = spec.context if spec.type is collections.namedtuple else spec.type
    fields = getattr(own, "_fields", None) or (issubclass(own, tuple) and getattr(own, "__match_args__", None))
    if fields:
        return Container("named tuple", own.__name__, dict(zip(fields, members, strict=True)))
    names = spec.context[0] if not issubclass(own, Mapping) and dataclasses.is_dataclass(own) else spec.context
    if isinstance(names, list) and len(names) == len(members):
        kind = "dict" if own in (dict, collections.OrderedDict) else "record"
        return Container(kind, own.__name__, dict(zip(names, members, strict=True)))
    return Container("list" if own is list else "tuple", own.__name__, dict(enumerate(members)))


def built(layout: Layout, leaf: Callable[[int], Any]) -> Any:
    """Gives tuples and dicts with `leaf` of each position."""
    if isinstance(layout, Container):
        return layout.packed({key: built(each, leaf) for key, each in layout.varying.items()})
    return () if isinstance(layout, Fixed) else leaf(layout)


def paths(layout: Layout, path: tuple[Any, ...] = ()) -> Iterator[tuple[int, tuple[Any, ...]]]:
    if isinstance(layout, int):
        yield layout, path
    for key, each in layout.members.items() if isinstance(layout, Container) else ():
        yield from paths(each, (*path, key))


def presented(layout: Layout, value: Any) -> Any:
    """Gives the graph's result in the containers that the module returns."""
    if not isinstance(layout, Container):
        return layout.value if isinstance(layout, Fixed) else value
    values = value if isinstance(value, tuple) else [value[str(key)] for key in layout.varying]
    own = dict(zip(layout.varying, values, strict=True))
    members = {key: presented(each, own.get(key, ())) for key, each in layout.members.items()}
    if layout.kind == "named tuple":
        return _named_tuple(layout.name, tuple(members))(*members.values())
    if layout.kind in ("tuple", "list"):
        return tuple(members.values()) if layout.kind == "tuple" else list(members.values())
    return members if layout.kind == "dict" else Record(members)


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields)


def arguments(layout: Container, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """Gives the graph's inputs. An argument that is part of the program may be left out."""
    names = list(layout.members)
    if len(positional) > len(names):
        raise InputError(f"the example had {count(len(names), 'argument')}, {names}, got {len(positional)} by position")
    given = dict(zip(names, positional, strict=False))
    for name in named:
        if name in given:
            raise InputError(f"the argument {name!r} is given twice")
        if name not in names:
            raise InputError(f"the example had no argument {name!r}{suggest(name, names)}")
    return list(_members(layout, given | dict(named), "argument ").values())


def _members(layout: Container, given: Mapping[Any, Any], where: str) -> dict[Any, Any]:
    if missing := [key for key in layout.varying if key not in given]:
        raise InputError(f"{where}{missing[0]!r} is missing")
    values = {key: _read(layout.members[key], each, f"{where}{key!r}") for key, each in given.items()}
    return {key: values[key] for key in layout.varying}


def _is_same(given: Any, fixed: Any) -> bool:
    return isinstance(given, int | float | str | None) and (given == fixed or (given != given and fixed != fixed))


def _read(layout: Layout, given: Any, where: str) -> Any:
    if isinstance(layout, Fixed) and not _is_same(given, layout.value):
        raise InputError(
            f"{where} is built into the program as {layout.value!r}, got {brief(given)};"
            " load the module with that value, or make it a tensor"
        )
    if not isinstance(layout, Container):
        return plain(given)
    if isinstance(given, tuple | list):
        given = dict(zip(layout.members, given, strict=True)) if len(given) == len(layout.members) else given
    elif dataclasses.is_dataclass(given) and not isinstance(given, Mapping):
        given = {name: value for name, value in vars(given).items() if value is not None}
    if isinstance(given, Mapping) and given.keys() <= layout.members.keys():
        return layout.packed(_members(layout, given, f"{where}, member "))
    if not layout.varying or not isinstance(given, Node | Type):
        raise InputError(
            f"{where}: expected a {layout.name} with the members {list(layout.members)}, got {brief(given)}"
        )
    return given


def plain(value: Any) -> Any:
    return to_array(value) if isinstance(value, torch.Tensor) else value
