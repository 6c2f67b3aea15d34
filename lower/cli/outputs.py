"""Writing a result to standard output, or to a file whose extension tells the format."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ir.errors import FormatError, brief
from ir.formats import ciphercore, tables
from ir.formats.storage import write_file
from ir.types import Type, is_size
from ir.values import leaves_of
from ir.values.host import from_host, read_value, to_host
from ir.values.printing import require_printable
from ir.values.tables.layout import layout_of
from lower.cli import archives, console
from lower.cli.command import UsageError


@dataclass(frozen=True)
class _Encoding:
    require: Callable[[Type], None]
    encode: Callable[[Any, Type], bytes]


def _json_text(result: Any, of: Type) -> str:
    return json.dumps(ciphercore.encode_value(result, of), separators=(",", ":")) + "\n"


def _archive_bytes(result: Any, of: Type) -> bytes:
    leaves = leaves_of(read_value(result, of, "the result")[0])
    return archives.archive_bytes(dict(zip(archives.array_names(of), leaves, strict=True)))


def _table_encoding(writer: tables.Writer) -> _Encoding:
    def encode(result: Any, of: Type) -> bytes:
        return writer.encode(to_host(from_host(result, of), of))  # In the type's order, since JAX sorts a dict.

    return _Encoding(lambda of: writer.require(layout_of(of, "the result")), encode)


_JSON = _Encoding(require_printable, lambda result, of: _json_text(result, of).encode())
_ENCODINGS = {
    "": _JSON,
    ".json": _JSON,
    ".npy": _Encoding(archives.require_array, lambda result, of: archives.array_bytes(result)),
    ".npz": _Encoding(archives.require_archive, _archive_bytes),
    **{suffix: _table_encoding(writer) for suffix, writer in tables.WRITERS.items()},
}


def result_writer(path: str | None, of: Type) -> Callable[[Any], None]:
    """A function that writes a result of this type. What can be refused before a long run is refused now."""
    if not of.is_concrete:
        result_writer(path, of.map(lambda dim: dim if is_size(dim) else 1, lambda scalar: scalar))
        return lambda result: result_writer(path, read_value(result, of, "the result")[1])(result)
    if path is None or path == "-":
        require_printable(of)
        return lambda result: console.emit(_json_text(result, of))
    if not path or (encoding := _ENCODINGS.get(Path(path).suffix.lower())) is None:
        raise UsageError(f"--output must end in .json, .npy, .npz, .csv or .parquet, got {brief(path, 200)}")
    if not os.path.isdir(Path(path).parent):
        raise FormatError(f"cannot write {brief(path, 200)}: its folder does not exist")
    encoding.require(of)
    return lambda result: write_file(path, encoding.encode(result, of))
