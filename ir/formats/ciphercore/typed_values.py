"""TypedValues, the JSON of inputs and results. Unlike CipherCore, we never wrap or reinterpret one."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ir.errors import InputError, brief, count
from ir.formats.ciphercore.syntax import Json
from ir.types import ArrayType, Dim, ScalarType, TupleType, Type, VectorType, as_type, is_size
from ir.values import Value, from_integers, map_arrays
from ir.values.host import read_value
from ir.values.printing import typed_json
from ir.values.shares import Seed, read_or_split

Locator = Callable[[int], str]
"""Names an item of a list for a message. It is a function so that good values pay nothing for it."""


def decode_value(typed_value: Json, type: Type | ScalarType, *, seed: Seed = None) -> Any:
    """The Python value, as a graph takes it, of a TypedValue given as parsed JSON.

    A `T` given for a `(T, T, T)` is split into three additive shares, which are fresh unless there is a `seed`.
    """
    return read_or_split(partial(_decode, typed_value), as_type(type), seed)


def _decode(typed_value: Json, of: Type) -> Any:
    decoder = _Decoder()
    value = decoder.decode([typed_value], of, (), lambda _: "the value")
    if decoder.guessed & decoder.bindings.keys():  # An empty vector came before the leaf that shows a name's size.
        value = decoder.decode([typed_value], of, (), lambda _: "the value")
    return value


def encode_value(value: Any, type: Type | ScalarType) -> dict[str, Any]:
    """The TypedValue, as plain JSON data, of what `ir.evaluate` or a compiled graph returns."""
    stored, actual = read_value(value, as_type(type), "the value")
    if not actual.is_concrete:
        raise InputError(f"the value has no array that shows the lengths in {actual}; give a type with sizes")
    return typed_json(stored, actual)


class _Decoder:
    """Handles all elements of a vector at once, so that its work in NumPy is per leaf of the type."""

    def __init__(self) -> None:
        self.bindings: dict[str, int] = {}
        self.guessed: set[str] = set()

    def decode(self, given: list[Json], of: Type, outer: tuple[int, ...], where: Locator) -> Any:
        """`given` holds all values of this type inside the enclosing vectors, whose lengths are `outer`."""
        contents = _contents(given, of, where)
        if isinstance(of, ArrayType):
            return self._leaf(contents, of, outer, where)
        if isinstance(of, TupleType):
            return self._tuple(contents, of, outer, where)
        assert isinstance(of, VectorType)
        length, elements, inner = self._descend(contents, of.length, of, where)
        value = self.decode(elements, of.element, (*outer, length), inner)
        if not outer and not is_size(of.length) and next(of.leaves(), None) is None:
            return [value] * length  # Without arrays, only a list can tell the length.
        return value

    def _descend(self, rows: list[Json], dim: Dim, of: Type, where: Locator) -> tuple[int, list[Json], Locator]:
        """The common length of some lists, all their items, and a locator for those."""
        length = self._length(rows, dim)
        if rows and (set(map(type, rows)) != {list} or set(map(len, rows)) != {length}):
            i, row = next((i, row) for i, row in enumerate(rows) if type(row) is not list or len(row) != length)
            if type(row) is not list:
                raise InputError(f"{where(i)}: expected a list for {of}, got {brief(row)}")
            bound = f", where {dim!r} is {length}" if isinstance(dim, str) else ""
            raise InputError(f"{where(i)}: expected {count(length, 'item')} for {of}{bound}, got {len(row)}")
        return length, list(chain.from_iterable(rows)), lambda i: f"{where(i // length)}[{i % length}]"

    def _length(self, rows: list[Json], dim: Dim) -> int:
        if is_size(dim):
            return dim
        found = len(rows[0]) if rows and type(rows[0]) is list else 0
        if not isinstance(dim, str):
            return found
        if rows or dim in self.bindings:
            return self.bindings.setdefault(dim, found)
        self.guessed.add(dim)
        return 0

    def _leaf(self, numbers: list[Json], of: ArrayType, outer: tuple[int, ...], where: Locator) -> Value:
        shape = list(outer)
        for dim in of.shape:
            length, numbers, where = self._descend(numbers, dim, of, where)
            shape.append(length)
        return map_arrays(lambda array: array.reshape(shape), _elements(numbers, of.scalar, where))

    def _tuple(self, rows: list[Json], of: TupleType, outer: tuple[int, ...], where: Locator) -> Any:
        length, members, _ = self._descend(rows, len(of.elements), of, where)
        values = []
        for position, member in enumerate(of.elements):
            key = position if of.names is None else of.names[position]
            column, inner = members[position::length], _member_locator(where, key)
            if isinstance(key, str):
                column = _fields(column, key, where)
            values.append(self.decode(column, member, outer, inner))
        return tuple(values) if of.names is None else dict(zip(of.names, values, strict=True))


def _member_locator(where: Locator, key: int | str) -> Locator:
    return lambda i: f"{where(i)}[{key!r}]"


def _header(of: Type) -> dict[str, str]:
    if isinstance(of, ArrayType):
        return {"kind": "array" if of.shape else "scalar", "type": of.scalar.name}
    if isinstance(of, TupleType):
        return {"kind": "tuple" if of.names is None else "named tuple"}
    return {"kind": "vector"}


def _contents(given: list[Json], of: Type, where: Locator) -> list[Json]:
    header = _header(of)
    keys, kind, scalar = {*header, "value"}, header["kind"], header.get("type")
    for i, item in enumerate(given):
        if type(item) is dict and item.keys() == keys and item["kind"] == kind and item.get("type") == scalar:
            continue
        # CipherCore cannot read an empty named tuple, so its users write an empty tuple for one.
        if of != TupleType((), ()) or item != {"kind": "tuple", "value": []}:
            raise InputError(f"{where(i)}: {_mismatch(item, of)}")
    return [item["value"] for item in given]


def _mismatch(item: Json, of: Type) -> str:
    header = _header(of)
    if type(item) is dict:
        for key, wanted in header.items():
            if key in item and item[key] != wanted:
                return f"expected {of}, whose {key!r} is {wanted!r}, got {brief(item[key])}"
    found = f"the keys {brief(list(item))}" if type(item) is dict else brief(item)
    return f"expected a TypedValue of {of}, an object with the keys {[*header, 'value']}, got {found}"


def _fields(given: list[Json], name: str, where: Locator) -> list[Json]:
    for i, item in enumerate(given):
        if type(item) is not dict or item.keys() != {"name", "value"}:
            raise InputError(f"{where(i)}: a field must have the keys 'name' and 'value', got {brief(item)}")
        if item["name"] != name:
            raise InputError(f"{where(i)}: expected the field {name!r}, got {brief(item['name'])}; order matters")
    return [item["value"] for item in given]


def _elements(numbers: list[Json], scalar: ScalarType, where: Locator) -> Value:
    allowed = {int, bool, float} if scalar.is_inexact else {int, bool}
    if not allowed.issuperset(map(type, numbers)):
        i = next(i for i, number in enumerate(numbers) if type(number) not in allowed)
        wanted = "a number" if scalar.is_inexact else "an integer"
        raise InputError(f"{where(i)}: expected {wanted} for {scalar}, got {brief(numbers[i])}")
    if scalar.is_inexact:
        return read_value(numbers, ArrayType((len(numbers),), scalar), "the value")[0]
    if numbers and (min(numbers) < scalar.min or max(numbers) > scalar.max):
        i = next(i for i, number in enumerate(numbers) if not scalar.min <= number <= scalar.max)
        limits = f"{scalar.min} to {scalar.max}"
        raise InputError(f"{where(i)}: {brief(numbers[i])} does not fit {scalar}, which holds {limits}")
    return from_integers(numbers, scalar) if scalar.is_wide else np.array(numbers, scalar.dtype)
