"""Attribute values as text, from which every bit comes back. The syntax alone tells a value's class."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ir.errors import FormatError, brief
from ir.types import ArrayType, ScalarType, Type, f64
from ir.types.formulas import Expression
from ir.values import TypedValue, Value, leaves_of, map_arrays, to_integers

if TYPE_CHECKING:
    from ir.core.graph import Graph

MAX_DIGITS = 39
"""Enough for 128 bits."""
MAX_INLINE_ELEMENTS = 64
"""Larger values appear as their digest. Changing this changes fingerprints."""
WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")

_DIGITS_TO_TRY = {"bf16": (2, 3, 4), "f16": (3, 4, 5), "f32": (6, 7, 8, 9), "f64": ()}


@dataclass(frozen=True)
class AttributeWriter:
    labels: Mapping[Any, str] = field(default_factory=dict)
    """By graph."""
    large_values: dict[str, TypedValue] | None = None
    """Collects the values that are written as their digest. With None, all values are written in full."""

    def format(self, value: Any) -> str:
        match value:
            case _ if value is ...:
                return "..."
            case None | bool() | ScalarType() | Type():
                return str(value)
            case int() if abs(value) < 10**MAX_DIGITS:
                return str(int(value))
            case float():
                return format_float(np.float64(value), f64)
            case str():
                return format_string(value)
            case Expression():
                return f"size({value})"
            case tuple() | list():
                return f"[{', '.join(map(self.format, value))}]"
            case slice():
                return f"slice({', '.join(map(self.format, (value.start, value.stop, value.step)))})"
            case TypedValue():
                return self._format_value(value)
            case Hashable() if value in self.labels:
                return self.labels[value]
        raise FormatError(f"the text form cannot hold the attribute value {brief(value)}")

    def _format_value(self, stored: TypedValue) -> str:
        if self.large_values is not None and stored.size > MAX_INLINE_ELEMENTS:
            self.large_values[stored.digest] = stored
            return f'stored({stored.type}, "{stored.digest}")'
        leaves = map(format_leaf, leaves_of(stored.value), stored.type.leaves())
        return f"value({', '.join([str(stored.type), *leaves])})"


def format_attribute(
    value: Any, *, graphs: Sequence[Graph] = (), large_values: dict[str, TypedValue] | None = None
) -> str:
    """An attribute value, such as a `TypedValue`, on one line. A subgraph appears as its position in `graphs`.

    Given a dict as `large_values`, large values appear as their digest, and go into the dict under it.
    """
    return AttributeWriter({graph: f"@{i}" for i, graph in enumerate(graphs)}, large_values).format(value)


def format_string(text: str) -> str:
    """A JSON string that stays on one line and holds nothing that a terminal would act on."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def format_leaf(leaf: Value, of: ArrayType) -> str:
    """A number for a scalar. For an array, a flat list in row-major order. A complex number is its two parts."""
    if of.scalar.is_complex:
        return format_leaf(np.stack([leaf.real, leaf.imag], -1), of.scalar.real[*of.shape, 2])
    if of.scalar.is_narrow:
        return format_leaf(np.asarray(leaf).astype(of.scalar.carrier.dtype), of.with_scalar(of.scalar.carrier))
    flat = map_arrays(np.ravel, leaf)
    if of.scalar.is_float:
        elements = [format_float(element, of.scalar) for element in flat]
    else:
        elements = list(map(str, to_integers(flat)))
    return f"[{', '.join(elements)}]" if of.shape else elements[0]


def format_float(element: Any, scalar: ScalarType) -> str:
    """A short decimal that reads back as this NumPy scalar. An unusual NaN comes with its bits."""
    with np.errstate(all="ignore"):
        exact = float(element)
        if math.isnan(exact):
            bits = _bits_of(element, scalar)
            return "nan" if bits == _bits_of(scalar.dtype.type(math.nan), scalar) else f"nan({bits:#x})"
        rounded = (float(f"{exact:.{digits}g}") for digits in _DIGITS_TO_TRY[scalar.name])
        return repr(next((short for short in rounded if scalar.dtype.type(short) == element), exact))


def _bits_of(element: Any, scalar: ScalarType) -> int:
    return int(np.asarray(element).view(f"uint{scalar.bits}"))
