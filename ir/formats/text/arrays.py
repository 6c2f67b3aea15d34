"""The safetensors file that holds a graph's large values. Array `i` of a value has the key `<digest>.<i>`."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ir.errors import FormatError, brief
from ir.formats.storage import HEAD_BYTES, decode_head
from ir.types import ArrayType, Type, bit, format_shape
from ir.values import Array, TypedValue, Value, Wide, arrays_of, build_value

_SUFFIX = ".safetensors"
_REFERENCE = re.compile(r'(?<=[\r\n])[ \t]*arrays[ \t]*"([\w.-]*\.[0-9a-f]{16}\.safetensors)"')


def file_name(graph_file: Path, values: Mapping[str, TypedValue]) -> str:
    """Other values give another name, so a save never overwrites what an existing graph file needs."""
    content = hashlib.sha256(" ".join(sorted(values)).encode()).hexdigest()[:16]
    stem = re.sub(r"[^\w.-]", "_", graph_file.stem)[:48]
    return f"{stem}.{content}{_SUFFIX}"


def serialize(values: Mapping[str, TypedValue]) -> bytes:
    tensors = {
        f"{digest}.{position}": np.asarray(array, order="C")
        for digest, stored in values.items()
        for position, array in enumerate(arrays_of(stored.value))
    }
    return safetensors.numpy.save(tensors)


def named_by(graph_file: Path) -> str | None:
    """The array file that a graph file refers to, if it has a name such as we give."""
    try:
        match = _REFERENCE.search(_head(graph_file))
    except OSError:
        return None
    return match[1] if match else None


def remove_if_unused(array_file: Path) -> None:
    """A copy of a graph file shares its array file. In any doubt, such as an unreadable neighbour, it stays."""
    content = array_file.name.removesuffix(_SUFFIX).rpartition(".")[2]
    with contextlib.suppress(OSError):
        neighbours = (path for path in array_file.parent.iterdir() if path.suffix != _SUFFIX)
        if not any(content in _head(path) for path in neighbours):
            array_file.unlink()


def _head(path: Path) -> str:
    if not path.is_file():
        return ""
    with open(path, "rb") as stream:
        return decode_head(stream.read(HEAD_BYTES))


class ArrayFile:
    """Reads values from the array file that a graph file names, and verifies each."""

    def __init__(self, name: str, graph_file: Path | None) -> None:
        self._name = brief(name, 200)
        self._values: dict[tuple[Type, str], TypedValue] = {}
        try:
            self._file: Any = safetensors.safe_open(_locate(name, graph_file), framework="numpy")
        except (safetensors.SafetensorError, OSError, UnicodeError) as error:
            raise self._damaged(str(error)) from None

    def fetch(self, of: Type, digest: str) -> TypedValue:
        if (of, digest) not in self._values:
            self._values[of, digest] = self._read_value(of, digest)
        return self._values[of, digest]

    def _read_value(self, of: Type, digest: str) -> TypedValue:
        keys = (f"{digest}.{position}" for position in itertools.count())

        def make_leaf(leaf: ArrayType) -> Value:
            first = self._read_array(next(keys), leaf)
            if leaf.scalar.bits < 128:
                return first
            return Wide(first, self._read_array(next(keys), leaf), leaf.scalar.is_signed)

        stored = TypedValue(of, build_value(of, make_leaf))
        if stored.digest != digest:
            raise self._damaged(f"expected a value with the digest {digest}, got one with {stored.digest}")
        return stored

    def _read_array(self, key: str, leaf: ArrayType) -> Array:
        try:
            array = self._file.get_tensor(key)
        except Exception as error:  # The library passes on whatever NumPy says to a foreign dtype or shape.
            raise self._damaged(f"cannot read {brief(key)}: {brief(str(error), 120)}") from None
        if array.dtype != leaf.scalar.dtype or array.shape != leaf.shape:
            raise self._damaged(f"expected {brief(leaf)}, got {array.dtype}{format_shape(array.shape)}")
        if leaf.scalar is bit and array.view(np.uint8).max(initial=0) > 1:
            raise self._damaged("a bit is neither 0 nor 1")
        return array

    def _damaged(self, cause: str) -> FormatError:
        return FormatError(
            f"the array file {self._name} is damaged or belongs to another graph ({cause});"
            " restore it, or save the graph again"
        )


def _locate(name: str, graph_file: Path | None) -> Path:
    if not name.endswith(_SUFFIX) or not name.isprintable() or re.search(r"[/\\:]", name):
        raise FormatError(f"expected the name of a {_SUFFIX} file in the graph file's own folder, got {brief(name)}")
    if graph_file is None:
        raise FormatError(f"the graph keeps values in {brief(name, 200)}, so load it by its path, not as a stream")
    for folder in graph_file.parent, Path(os.path.realpath(graph_file)).parent:
        if os.path.isfile(folder / name):
            return folder / name
    raise FormatError(f"the array file {brief(name, 200)} is missing; copy it into the graph file's folder")
