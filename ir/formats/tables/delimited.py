"""CSV files. The type's column names tell which line is the header, and so which separator the file has.

Python's `csv` splits the cells. Unlike the readers of frames it guesses no types, and tells each row's line.
"""

import contextlib
import csv
import io
import itertools
import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ir.errors import FormatError, UnsupportedError, brief, count
from ir.formats.storage import Source
from ir.tables import cells
from ir.tables.columns import Column, ResultColumn, build_table, result_columns
from ir.tables.layout import Layout, as_text, find_columns, fold
from ir.values import Wide

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100

_TOTAL = re.compile(r"(?:grand |sub-?)?(?:totals?|sum)\s*:?", re.IGNORECASE)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or another zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "a gzip file",
    b"ARROW1\0": "an Arrow file",
    b"\x93NUMPY": "an .npy array",
}


@dataclass(frozen=True)
class _Header:
    names: list[str]
    separator: str
    start: int
    end: int
    """The lines that it takes, as a slice counts them."""


def read(source: Source, layout: Layout) -> Any:
    _require_flat((name, field.data.rank) for name, field in layout.fields.items())
    for kind in (kind for start, kind in _OTHER_FORMATS.items() if source.data.startswith(start)):
        raise FormatError(f"{source.name}: expected CSV or Parquet, got {kind}; save the table as one of those")
    lines = io.StringIO(source.text, newline="").readlines()
    header = _find_header(lines, layout, source.name)
    positions = find_columns(layout, header.names, f"{source.name}, line {header.start + 1}")
    _require_titles(lines, header, positions.values(), source.name)
    numbers, rows = _read_rows(lines, header, layout, source.name)
    if rows and any(_TOTAL.fullmatch(cell.strip()) for cell in rows[-1]):
        raise FormatError(f"{source.name}, line {numbers[-1]}: expected a row of data, got a row of totals; remove it")

    texts = {name: list(map(operator.itemgetter(position), rows)) for name, position in positions.items()}
    floats = (text for name, text in texts.items() if layout.fields[name].data.scalar.is_float)
    # Semicolons are what spreadsheets write where 1.234 means 1234, so there the cells must show the mark.
    mark = cells.decimal_mark(itertools.chain.from_iterable(floats), "" if header.separator == ";" else ".")
    columns = {}
    for name, text in texts.items():
        present = cells.are_present(text, layout.fields[name].data.scalar)
        columns[name] = Column(np.array(present, bool), list(itertools.compress(text, present)), mark)
    return build_table(layout, columns, source.name, lambda row: f"line {numbers[row]}")


def _split(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _candidates(lines: list[str]) -> Iterator[_Header]:
    # Each line starts afresh, so that a stray quote in a title cannot swallow the header.
    for start, separator in itertools.product(range(min(len(lines), MAX_TITLE_LINES + 1)), SEPARATORS):
        reader = _split(itertools.islice(lines, start, None), separator)
        with contextlib.suppress(csv.Error):
            if names := next(reader):
                yield _Header(names, separator, start, start + reader.line_num)


def _find_header(lines: list[str], layout: Layout, name: str) -> _Header:
    """The first line with all the columns, or else with the most."""
    wanted, best, most = set(map(fold, layout.names)), None, 0
    for header in _candidates(lines):
        if (found := len(wanted.intersection(map(fold, header.names)))) == len(wanted):
            return header
        if found > most:
            best, most = header, found
    if best is None:
        first = next((line.strip() for line in lines if line.strip()), None)
        raise FormatError(
            f"{name}: expected a CSV header that names the columns {brief(layout.names, 200)}, separated by commas,"
            f" semicolons, tabs or bars; got {'an empty file' if first is None else f'the first line {brief(first)}'}"
        )
    return best


def _require_titles(lines: list[str], header: _Header, positions: Iterable[int], name: str) -> None:
    """Lines above the header are skipped, so none of them may be a row of the table."""
    taken = list(positions)
    for number, line in enumerate(lines[: header.start], 1):
        with contextlib.suppress(csv.Error):
            row = next(_split([line], header.separator))
            given = [row[i] for i in taken if row[i].strip()] if len(row) == len(header.names) else []
            if given and all(map(cells.is_number, given)):
                raise FormatError(
                    f"{name}, line {number}: expected a title, got numbers above the header in line"
                    f" {header.start + 1}; move them below it, or remove them"
                )


def _read_rows(lines: list[str], header: _Header, layout: Layout, name: str) -> tuple[list[int], list[list[str]]]:
    """The rows that are not empty, and the line in which each starts."""
    reader = _split(itertools.islice(lines, header.end, None), header.separator, strict=True)
    may_be_empty = all(layout.fields[column].has_mask for column in layout.names)
    numbers: list[int] = []
    rows: list[list[str]] = []
    number, width, doubt = header.end + 1, None, None
    try:
        for row in reader:
            # A lone `""` is how writers tell a missing value from an empty line.
            if "".join(row).strip() or (len(header.names) == 1 and lines[number - 1].strip() == '""'):
                if len(row) != width or (len(row) > len(header.names) and "".join(row[len(header.names) :]).strip()):
                    _require_width(row, width, header, layout, f"{name}, line {number}")
                    width = len(row)
                numbers.append(number)
                rows.append(row)
            elif may_be_empty and doubt is None and len(header.names) <= max(len(row), 1):
                doubt = number
            number = header.end + reader.line_num + 1
    except csv.Error as error:
        raise FormatError(f"{name}, line {number}: bad CSV: {error}; check that its quotes are paired") from None
    if doubt is not None and (len(header.names) > 1 or doubt < max(numbers, default=0)):
        raise FormatError(
            f"{name}, line {doubt}: every column has a mask, so this could be an empty row or a row of missing values;"
            " remove it, or write NA in a cell"
        )
    return numbers, rows


def _require_width(row: list[str], width: int | None, header: _Header, layout: Layout, where: str) -> None:
    """The header or all rows may end in a separator. A single row that does may have a split cell."""
    takes_unnamed = not all(map(fold, layout.names))
    named = max(position for position, name in enumerate(header.names, 1) if name.strip() or takes_unnamed)
    if width not in (None, len(row)) or len(row) < named or "".join(row[len(header.names) :]).strip():
        wanted = width or len(header.names)
        hint = "quote a cell that holds the separator" if len(row) > wanted else "give every column a cell"
        raise FormatError(
            f"{where}: expected {count(wanted, 'cell')}, got {len(row)} in {brief(header.separator.join(row))};"
            f" {hint}, and remove lines that are no data"
        )


def require(layout: Layout) -> None:
    _require_flat((name, field.data.rank) for name, field in layout.fields.items())


def _require_flat(ranks: Iterable[tuple[str, int]]) -> None:
    for name in (name for name, rank in ranks if rank > 1):
        raise UnsupportedError(f"a CSV cell holds one number, but column {name!r} has an array a row; use Parquet")


def encode(table: Any) -> bytes:
    columns = result_columns(table)
    _require_flat((name, len(column.data.shape)) for name, column in columns.items())
    stream = io.StringIO()
    # Minimal quoting would leave another separator, padding or a lone CR bare.
    is_plain = all(map(str.isidentifier, columns))
    header = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_MINIMAL if is_plain else csv.QUOTE_ALL)
    header.writerow(map(as_text, columns))
    rows = zip(*map(_as_cells, columns.values()), strict=True)
    # A row without any value would look like an empty one.
    csv.writer(stream, lineterminator="\n").writerows(row if any(row) else ["NA"] * len(row) for row in rows)
    try:
        return stream.getvalue().encode()
    except UnicodeEncodeError:
        raise UnsupportedError(f"the column names {brief(list(columns), 200)} are not all valid Unicode") from None


def _as_cells(column: ResultColumn) -> list[str]:
    data = column.data
    if isinstance(data, Wide) or data.dtype.kind in "iu" or data.dtype == np.float64:
        texts = list(map(str, data.tolist()))
    else:
        texts = (np.where(data, "true", "false") if data.dtype == bool else data.astype(str)).tolist()
    if column.mask is None:
        return texts
    return [text if present else "" for text, present in zip(texts, column.mask.tolist(), strict=True)]
