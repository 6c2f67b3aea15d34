"""What a node knows of its op: the attributes that go with it, and its effects."""

from __future__ import annotations

import enum
import struct
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ir.types import is_symbolic
from ir.types.formulas import Formula

if TYPE_CHECKING:
    from ir.core.node import Node
    from ir.core.registry.op import Op

Attrs = Mapping[str, Any]


class Effect(enum.Flag):
    """What running a node does besides giving a value. A node with any effect is never merged or dropped."""

    PURE = 0
    FAILS = enum.auto()
    RANDOM = enum.auto()
    ORDERED = enum.auto()
    SIZES = enum.auto()
    """It gives a name to a size that depends on data, which later nodes may use without having it as an operand."""


@dataclass(frozen=True)
class Operation:
    """An op together with attributes."""

    op: Op
    attrs: Attrs

    def __call__(self, /, *args: Any, **keywords: Any) -> Node:
        return self.op(*args, **{**self.attrs, **keywords})


def attribute_key(value: Any) -> Hashable:
    """A key that is equal only for interchangeable attribute values: 0.0 and -0.0 are not, nor 1 and True."""
    if isinstance(value, Mapping):
        return tuple((name, attribute_key(item)) for name, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(attribute_key, value))
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    if isinstance(value, float):
        return float, struct.pack("d", value)
    return (bool, value) if isinstance(value, bool) else value


def open_sizes(value: Any) -> Iterator[Any]:
    """Gives the formulas, and the symbols of an export, in attributes. Those inside types are left out."""
    if isinstance(value, Formula) or is_symbolic(value):
        yield value
    elif isinstance(value, slice):
        yield from open_sizes((value.start, value.stop))
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from open_sizes(item)
