"""Between a table's value and its columns as files and frames hold them: with missing values, and no blank rows."""

import bisect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from ir.errors import InputError, brief, count
from ir.types import ArrayType, ScalarType, bit, format_shape, i64, i128, is_size, u128
from ir.types.dimensions import shapes_agree
from ir.values import Array, Value, Wide, map_arrays
from ir.values.exact import as_array, convert
from ir.values.tables import cells
from ir.values.tables.layout import NULL_HEADER, Field, Layout

_NO_COMPLEX = "frames and files of rows hold no complex numbers; give each part a column"


@dataclass(frozen=True)
class Column:
    present: Array
    """A bit for each row."""
    values: Array | list[Any]
    """One for each present row: an array of numbers, or a list of numbers, texts or nested lists."""
    decimal_mark: str = "."


@dataclass(frozen=True)
class ResultColumn:
    data: Value
    """A leaf on the host, with an entry for each row. Half-precision floats are widened, as most formats need."""
    mask: Array | None


def build_table(layout: Layout, columns: Mapping[str, Column], where: str, place: Callable[[int], str]) -> Any:
    """The value that a graph takes. `place` names a row as its source counts it."""
    given = len(columns[layout.names[0]].present)
    rows = given if layout.rows is None else layout.rows
    if given > rows or (given < rows and NULL_HEADER not in layout.fields):
        wanted = f"{'at most ' if NULL_HEADER in layout.fields else ''}{count(rows, 'row')}"
        raise InputError(f"{where}: expected {wanted}, got {given}; a named dimension in the type takes any number")

    def read(name: str, live: Array) -> Value:
        return _Reader(layout.fields[name], lambda row: f"{where}, {place(row)}, column {name!r}").read(
            columns[name], live, rows
        )

    live = np.ones(given, bool)
    if NULL_HEADER in columns:
        live = read(NULL_HEADER, live)[:given]
    return {
        name: np.pad(live, (0, rows - given)) if name == NULL_HEADER else read(name, live) for name in layout.fields
    }


@dataclass(frozen=True)
class _Reader:
    field: Field
    where: Callable[[int], str]

    def read(self, column: Column, live: Array, rows: int) -> Value:
        if self.field.data.has_complex:
            raise InputError(f"{self.where(0)}: {_NO_COMPLEX}")
        if not self.field.has_mask and (gaps := np.flatnonzero(live & ~column.present)).size:
            raise InputError(
                f"{self.where(gaps[0])}: expected {self.field.data.scalar}, got a missing value;"
                " fill it in, or give the column a mask by declaring it as (bit[n], data)"
            )
        taken = np.flatnonzero(column.present)

        def spread(array: Array) -> Array:
            if len(array) == rows:
                return array
            full = np.zeros((rows, *array.shape[1:]), array.dtype)
            full[taken] = array
            return full

        data = map_arrays(spread, self._convert(self._numbers(column, taken), taken))
        return (spread(np.ones(len(taken), bool)), data) if self.field.has_mask else data

    def _numbers(self, column: Column, taken: Array) -> Array:
        of, values = self.field.data, column.values
        if not len(values):
            return np.zeros([0, *(dim if is_size(dim) else 0 for dim in of.shape[1:])], bool)
        if not isinstance(values, list):
            self._require_shape(values.shape[1:], of.shape[1:], taken[0])
            return values
        numbers: Any = None
        if of.rank == 1 and set(map(type, values)) == {str}:
            numbers = cells.read_plain(values, of.scalar, column.decimal_mark)
        if numbers is None:
            numbers, shape = [], of.shape[1:]
            for row, item in zip(taken.tolist(), values, strict=True):
                try:
                    numbers.append(number := _read_item(item, of.scalar, column.decimal_mark))
                    got = as_array(number, "a list").shape if isinstance(number, list) else ()
                except InputError as error:
                    raise InputError(f"{self.where(row)}: {error}") from None
                if got != shape:
                    self._require_shape(got, shape, row)
                    shape = got
        return as_array(numbers, self.where(taken[0]))

    def _require_shape(self, got: Any, wanted: Any, row: int) -> None:
        if not shapes_agree(got, wanted):
            came = f"a list of the shape {format_shape(got)}" if got else "one number"
            raise InputError(f"{self.where(row)}: expected {ArrayType(wanted, self.field.data.scalar)}, got {came}")

    def _convert(self, array: Array, taken: Array) -> Value:
        scalar = self.field.data.scalar

        def fails(length: int) -> bool:
            try:
                _convert(array[:length], scalar, "")
            except InputError:
                return True
            return False

        try:
            return _convert(array, scalar, "")
        except InputError:
            first = bisect.bisect_left(range(1, len(array)), True, key=fails)
        return _convert(array[: first + 1], scalar, self.where(taken[first]))  # Which fails again, and names the row.


def _convert(array: Array, scalar: ScalarType, where: str) -> Value:
    """pandas holds integers as floats as soon as one is missing, so a float may stand for the one integer it can be."""
    if array.dtype.kind == "f" and not scalar.is_float:
        limit = min(2.0 ** (np.finfo(array.dtype).nmant + 1), cells.WHOLE_FLOAT_LIMIT)
        inexact = array[~(abs(array) < limit) | (array != np.trunc(array))]
        if inexact.size:
            number = inexact[0]
            hint = "may have lost digits; keep the column as integers" if number.is_integer() else "is no integer"
            raise InputError(f"{where}: expected {scalar}, got the float {number}, which {hint}")
        array = array.astype(np.int64)
    return convert(array, scalar, where)


def _read_item(item: Any, scalar: ScalarType, mark: str) -> Any:
    """A Python number of the kind that the type holds, or nested lists of them."""
    if isinstance(item, str):
        return cells.read_number(item, scalar, mark)
    if isinstance(item, np.ndarray | np.bool_ | np.integer):
        item = item.tolist()
    if isinstance(item, list | tuple):
        return [_read_item(each, scalar, mark) for each in item]
    if isinstance(item, int):
        return item
    if isinstance(item, Decimal) and item.is_finite() and not scalar.is_float and item == item.to_integral_value():
        return int(item)
    if isinstance(item, Decimal):
        return cells.read_number(format(item, "E"), scalar, ".")
    if isinstance(item, float | np.floating):
        return float(item) if scalar.is_float else _convert(np.array([item]), i64, "a cell").item()
    raise InputError(f"expected {scalar}, got {brief(item)}; convert the column to numbers")


def result_columns(table: Any) -> dict[str, ResultColumn]:
    """The live rows of a table's value, without the null column."""
    if not isinstance(table, Mapping) or not table.keys() - {NULL_HEADER}:
        raise InputError(f"expected a table, which is a dict of columns, got {brief(table)}")
    value = {}
    for name, given in table.items():
        parts = value[name] = tuple(_on_host(part, name) for part in (given if isinstance(given, tuple) else (given,)))
        bits = parts if name == NULL_HEADER else parts[:-1]
        if not 1 <= len(parts) <= 2 - (name == NULL_HEADER) or not all(map(_is_mask, bits)):
            wanted = "bit[n]" if name == NULL_HEADER else "an array or (bit[n], array)"
            raise InputError(f"column {name!r}: expected {wanted}, got {brief(given)}")
    if len(lengths := {part.shape[0] for parts in value.values() for part in parts}) > 1:
        raise InputError(f"a table's columns must have one length, got {min(lengths)} and {max(lengths)}")
    live = np.flatnonzero(value.pop(NULL_HEADER)[0]) if NULL_HEADER in value else slice(None)
    kept = {name: map_arrays(lambda array: array[live], parts) for name, parts in value.items()}
    return {name: ResultColumn(parts[-1], parts[0] if len(parts) == 2 else None) for name, parts in kept.items()}


def _is_mask(leaf: Value) -> bool:
    return not isinstance(leaf, Wide) and leaf.dtype == bit.dtype and leaf.ndim == 1


def _on_host(given: Any, name: Any) -> Value:
    where = f"column {brief(name)}"
    leaf = map_arrays(np.asarray, given) if isinstance(given, Wide) else as_array(given, where)
    if not isinstance(name, str) or not leaf.shape:
        raise InputError(f"{where}: expected a name and an array with an entry for each row, got {brief(given)}")
    if isinstance(leaf, Wide):
        return leaf
    if leaf.dtype.kind == "c":
        raise InputError(f"{where}: {_NO_COMPLEX}")
    if leaf.dtype == object:
        return convert(leaf, i128 if leaf.min(initial=0) < 0 else u128, where)
    return leaf.astype(np.float32) if leaf.dtype.kind in "fV" and leaf.itemsize == 2 else leaf
