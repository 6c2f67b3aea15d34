"""Writing a model back as the file that it came from, with other weights."""

import contextlib
import glob
import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx import TensorProto, numpy_helper

from ir.formats import storage
from ir.formats.onnx.tensors import NumpyArray, read_tensor
from ir.values import bytes_of
from ir.values.packing import packed

_LARGE_BYTES = 1 << 30
"""Protobuf holds at most twice as much."""
_SMALL_BYTES, _ALIGNMENT, _DIGITS = 1024, 4096, 16


@dataclass(frozen=True)
class Frame:
    """A model without the tensors that may change."""

    serialized: bytes
    had_external_data: bool

    @staticmethod
    def of(proto: onnx.ModelProto, weights: Collection[str], folder: Path | None) -> "Frame":
        frame = _without(proto, "graph")
        frame.graph.CopyFrom(_without(proto.graph, "initializer", "sparse_initializer", "node"))
        frame.graph.initializer.extend(each for each in proto.graph.initializer if each.name not in weights)
        frame.graph.sparse_initializer.extend(x for x in proto.graph.sparse_initializer if x.values.name not in weights)
        frame.graph.node.extend(x for x in proto.graph.node if not any(name in weights for name in x.output))
        for tensor in _tensors(frame):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(read_tensor(tensor, folder), tensor.name))
        is_external = any(each.data_location == TensorProto.EXTERNAL for each in proto.graph.initializer)
        return Frame(frame.SerializeToString(), is_external)

    def filled(self, weights: Mapping[str, NumpyArray]) -> onnx.ModelProto:
        proto = onnx.ModelProto.FromString(self.serialized)
        proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
        proto.ir_version = max(proto.ir_version, 4)  # Before it, each initializer had to be an input too.
        return proto

    def save(self, weights: Mapping[str, NumpyArray], path: Path, external_data: bool | None) -> None:
        """The data file is named by its content and written first, so the model at the path is whole at all times."""
        if external_data is None:
            external_data = self.had_external_data or sum(each.nbytes for each in weights.values()) > _LARGE_BYTES
        apart = {name: array for name, array in weights.items() if external_data and array.nbytes >= _SMALL_BYTES}
        proto = self.filled({name: array for name, array in weights.items() if name not in apart})
        if apart:
            proto.graph.initializer.extend(_written(apart, path))
        storage.write_file(path, proto.SerializeToString())
        _remove_unused_data(path)


def _without(message: Any, *names: str) -> Any:
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name not in names})


def _tensors(message: Any) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        for each in () if field.message_type is None else [value] if isinstance(value, Message) else value:
            yield from _tensors(each)


def _written(arrays: Mapping[str, NumpyArray], path: Path) -> list[TensorProto]:
    contents, digest = {name: bytes_of(packed(array)) for name, array in arrays.items()}, hashlib.sha256()
    for content in contents.values():
        digest.update(len(content).to_bytes(8, "little"))
        digest.update(content)
    location, tensors = f"{path.name}.{digest.hexdigest()[:_DIGITS]}.data", []
    with storage.writing(path.with_name(location)) as stream:
        for name, array in arrays.items():
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensors.append(TensorProto(name=name, dims=array.shape, data_type=kind, data_location=TensorProto.EXTERNAL))
            for key, value in {"location": location, "offset": stream.tell(), "length": len(contents[name])}.items():
                tensors[-1].external_data.add(key=key, value=str(value))
            stream.write(contents[name])
    return tensors


def _remove_unused_data(path: Path) -> None:
    """That of an earlier save stays while any model in the folder names it, as a copy of the old one does."""
    with contextlib.suppress(OSError):
        unused = set(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * _DIGITS}.data"))
        for model in [path, *(each for each in path.parent.glob("*.onnx*") if each.suffix != ".data")]:
            if unused and model.is_file():
                content = model.read_bytes()
                unused = {each for each in unused if each.name.encode() not in content}
        for each in unused:
            each.unlink()
