"""The safetensors file that holds a graph's large values. Array `i` of a value has the key `<digest>.<i>`."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from ir.errors import FormatError, brief
from ir.formats.text import tensor_files
from ir.types import ArrayType, Type, bit, u8
from ir.types.dimensions import sizes
from ir.values import Array, TypedValue, Value, Wide, arrays_of, build_value
from ir.values.packing import packed, packed_length, unpacked

SUFFIX = ".safetensors"


class MissingArrayFile(FormatError):
    """A save may have removed it since the text was read."""


def write(stream: IO[bytes], values: Mapping[str, TypedValue]) -> None:
    tensors = {
        f"{digest}.{position}": packed(array)
        for digest, stored in values.items()
        for position, array in enumerate(arrays_of(stored.value))
    }
    tensor_files.write(stream, tensors)


class ArrayFile:
    """Reads values from the array file that a graph file names, and verifies each."""

    def __init__(self, name: str, graph_file: Path | None, open_files: contextlib.ExitStack) -> None:
        """The file stays readable until `open_files` closes, even if a save removes it."""
        self._name = name
        self._values: dict[tuple[Type, str], TypedValue] = {}
        path = _locate(name, graph_file)
        with self._reporting():
            self._file = tensor_files.Reader(open_files.enter_context(open(path, "rb")))  # noqa: SIM115

    def fetch(self, of: Type, digest: str) -> TypedValue:
        if (of, digest) not in self._values:
            with self._reporting():
                self._values[of, digest] = self._read_value(of, digest)
        return self._values[of, digest]

    def _read_value(self, of: Type, digest: str) -> TypedValue:
        keys = (f"{digest}.{position}" for position in itertools.count())

        def make_leaf(leaf: ArrayType) -> Value:
            first = self._read_array(next(keys), leaf)
            if not leaf.scalar.is_wide:
                return first
            return Wide(first, self._read_array(next(keys), leaf), leaf.scalar.is_signed)

        stored = TypedValue(of, build_value(of, make_leaf))
        if stored.digest != digest:
            raise FormatError(f"expected a value with the digest {brief(digest)}, got one with {stored.digest!r}")
        return stored

    def _read_array(self, key: str, leaf: ArrayType) -> Array:
        shape = sizes(leaf.shape)
        if leaf.scalar.is_narrow:
            return unpacked(self._file.read(key, u8.dtype, (packed_length(leaf.scalar, shape),)), leaf.scalar, shape)
        array = self._file.read(key, leaf.scalar.dtype, shape)
        if leaf.scalar is bit and array.view(np.uint8).max(initial=0) > 1:
            raise FormatError("a bit is neither 0 nor 1")
        return array

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        name = brief(self._name, 200)
        try:
            yield
        except FileNotFoundError:
            raise _missing(self._name) from None
        except OSError as error:
            raise FormatError(f"cannot read the array file {name}: {error.strerror or error}") from None
        except MemoryError:
            raise FormatError(f"the array file {name} does not fit in memory") from None
        except FormatError as error:
            raise FormatError(
                f"the array file {name} is damaged or belongs to another graph ({error});"
                " restore it, or save the graph again"
            ) from None


def _locate(name: str, graph_file: Path | None) -> Path:
    if not name.endswith(SUFFIX) or not name.isprintable() or re.search(r"[/\\:]", name):
        raise FormatError(f"expected the name of a {SUFFIX} file in the graph file's own folder, got {brief(name)}")
    if graph_file is None:
        raise FormatError(f"the graph keeps values in {brief(name, 200)}, so load it by its path, not as a stream")
    for folder in graph_file.parent, Path(os.path.realpath(graph_file)).parent:
        if os.path.isfile(folder / name):
            return folder / name
    raise _missing(name)


def _missing(name: str) -> MissingArrayFile:
    return MissingArrayFile(f"the array file {brief(name, 200)} is missing; copy it into the graph file's folder")
