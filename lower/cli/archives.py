"""Values in NumPy's `.npy` and `.npz` files. An archive holds a tuple's members as `name.0`, `name.field`."""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from ir.errors import FormatError, InputError, UnsupportedError, brief, suggest
from ir.formats import storage
from ir.formats.storage import Source
from ir.types import SCALAR_OF_DTYPE, TupleType, Type, VectorType, bf16
from ir.values import Array, Wide

RESULT_NAME = "output"
"""The name in an archive of a result that is not a tuple."""


def is_array(source: Source) -> bool:
    return source.data.startswith(b"\x93NUMPY")


def is_archive(source: Source) -> bool:
    return source.data.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def read_array(source: Source) -> Array:
    return _read_array(lambda: io.BytesIO(source.data), source.name)


def read_archive(source: Source) -> dict[str, Array]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(source.data))
    except Exception as error:  # Damage shows as errors of many classes.
        raise FormatError(f"{source.name}: the .npz archive is damaged: {error}") from None
    if {"[Content_Types].xml", "META-INF/manifest.xml"}.intersection(archive.namelist()):
        raise FormatError(f"{source.name}: expected an .npz archive or a table, got a spreadsheet; save it as CSV")
    storage.require_unpackable(sum(entry.file_size for entry in archive.infolist()), source.name, len(source.data))
    arrays = {}
    for entry in archive.infolist():
        if (name := entry.filename.removesuffix(".npy")) in arrays:
            raise FormatError(f"{source.name}: the archive has two arrays named {brief(name)}")
        arrays[name] = _read_array(partial(archive.open, entry), f"{source.name}, array {brief(name)}")
    return arrays


def _read_array(open_stream: Callable[[], IO[bytes]], where: str) -> Array:
    try:
        with open_stream() as stream, warnings.catch_warnings(action="ignore"):
            array = np.lib.format.read_array(stream, allow_pickle=False)
            is_whole = not stream.read(1)
    except Exception as error:  # Damage shows as errors of many classes.
        if "allow_pickle" in str(error):
            raise FormatError(f"{where}: expected numbers, got pickled objects, which are never loaded") from None
        raise FormatError(f"{where}: the .npy data is damaged or cut short: {brief(str(error), 200)}") from None
    if not is_whole:
        raise FormatError(f"{where}: expected one array, got more data after it; put several in an .npz archive")
    return array


def take_value(arrays: dict[str, Array], name: str, of: Type, where: str) -> Any:
    """Removes the arrays of one value from an archive's, and gives the value. The name may be empty."""
    if isinstance(of, VectorType):
        return take_value(arrays, name, of.element, where)
    if isinstance(of, TupleType):
        members = {key: take_value(arrays, _join(name, key), member, where) for key, member in _members(of)}
        return tuple(members.values()) if of.names is None else members
    name = name or (next(iter(arrays)) if len(arrays) == 1 else RESULT_NAME)
    if name not in arrays:
        raise InputError(f"{where}: there is no array {brief(name)}{suggest(name, arrays)}")
    return arrays.pop(name)


def array_names(of: Type, name: str = "") -> Iterator[str]:
    if isinstance(of, VectorType):
        yield from array_names(of.element, name)
    elif isinstance(of, TupleType):
        for key, member in _members(of):
            yield from array_names(member, _join(name, key))
    else:
        yield name or RESULT_NAME


def _members(of: TupleType) -> Iterator[tuple[str, Type]]:
    return zip(of.names or map(str, range(len(of.elements))), of.elements, strict=True)


def _join(name: str, key: str) -> str:
    return f"{name}.{key}" if name else key


def require_array(of: Type) -> None:
    if isinstance(of, VectorType):
        return require_array(of.element)
    if isinstance(of, TupleType):
        raise UnsupportedError(f"an .npy file holds one array, but the result has the tuple {of}; write .npz or .json")
    require_archive(of)


def require_archive(of: Type) -> None:
    names = list(array_names(of))
    if of.widest > 64:
        raise UnsupportedError(f"NumPy has no 128-bit integers, which the result {of} holds; write .json")
    if len(set(names)) < len(names) or not all(name.isprintable() for name in names):
        raise UnsupportedError(f"the fields of {of} do not give its arrays distinct, printable names; write .json")


def array_bytes(leaf: Array) -> bytes:
    assert not isinstance(leaf, Wide)
    array, stream = np.asarray(leaf), io.BytesIO()
    # The format has no bfloat16, and float32 holds each of its values.
    scalar = SCALAR_OF_DTYPE[array.dtype]
    np.save(
        stream, array.astype(np.float32 if scalar is bf16 else scalar.carrier.dtype, copy=False), allow_pickle=False
    )
    return stream.getvalue()


def archive_bytes(arrays: dict[str, Array]) -> bytes:
    """Not `np.savez`, which takes names as keywords and so cannot write one named `file`."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), array_bytes(array))
    return stream.getvalue()
