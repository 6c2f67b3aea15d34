"""ONNX's element types and stored tensors."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ir import types
from ir.errors import FormatError, UnsupportedError, brief
from ir.formats.storage import Buffer, read_buffer, require_unpackable
from ir.types import ScalarType
from ir.values.packing import packed_length, unpacked

NumpyArray = np.ndarray[Any, Any]

SCALARS: dict[int, ScalarType] = {
    TensorProto.BOOL: types.bit,
    TensorProto.UINT8: types.u8,
    TensorProto.UINT16: types.u16,
    TensorProto.UINT32: types.u32,
    TensorProto.UINT64: types.u64,
    TensorProto.INT8: types.i8,
    TensorProto.INT16: types.i16,
    TensorProto.INT32: types.i32,
    TensorProto.INT64: types.i64,
    TensorProto.FLOAT16: types.f16,
    TensorProto.BFLOAT16: types.bf16,
    TensorProto.FLOAT: types.f32,
    TensorProto.DOUBLE: types.f64,
    TensorProto.UINT2: types.u2,
    TensorProto.INT2: types.i2,
    TensorProto.UINT4: types.u4,
    TensorProto.INT4: types.i4,
    TensorProto.FLOAT4E2M1: types.f4e2m1,
    TensorProto.FLOAT8E4M3FN: types.f8e4m3fn,
    TensorProto.FLOAT8E4M3FNUZ: types.f8e4m3fnuz,
    TensorProto.FLOAT8E5M2: types.f8e5m2,
    TensorProto.FLOAT8E5M2FNUZ: types.f8e5m2fnuz,
    TensorProto.FLOAT8E8M0: types.f8e8m0,
}


def scalar_of(code: int) -> ScalarType:
    if code not in SCALARS:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise UnsupportedError(f"the element type {name} is not supported")
    return SCALARS[code]


def read_tensor(proto: TensorProto, folder: Path | None) -> NumpyArray:
    where = f"tensor {proto.name!r}"
    if min(proto.dims, default=0) < 0:
        raise FormatError(f"{where} has a negative size, {list(proto.dims)}")
    data = _external_data(proto, folder, where) if proto.data_location == TensorProto.EXTERNAL else None
    try:
        return numpy_helper.to_array(proto) if data is None else _as_array(data, proto)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise FormatError(f"{where}: its data does not fit its type and shape {list(proto.dims)}: {error}") from None


def _as_array(data: Buffer, proto: TensorProto) -> NumpyArray:
    """Our own element types of a byte or more need no copy."""
    if proto.data_type in SCALARS:
        return unpacked(data, SCALARS[proto.data_type], tuple(proto.dims))
    return numpy_helper.to_array(TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=data.tobytes()))


def read_sparse_tensor(proto: onnx.SparseTensorProto, folder: Path | None) -> NumpyArray:
    values, indices = read_tensor(proto.values, folder), read_tensor(proto.indices, folder)
    require_unpackable(math.prod(proto.dims) * values.itemsize, f"sparse tensor {proto.values.name!r}")
    try:
        dense = np.zeros(math.prod(proto.dims), values.dtype)
        places = np.ravel_multi_index(tuple(np.atleast_2d(indices.T)), proto.dims if indices.ndim > 1 else dense.shape)
        dense[places] = values
        return dense.reshape(proto.dims)
    except (ValueError, TypeError, MemoryError) as error:
        raise FormatError(f"sparse tensor {proto.values.name!r} does not fit its shape: {error}") from None


def _external_data(proto: TensorProto, folder: Path | None, where: str) -> Buffer:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location", "")
    if folder is None:
        raise FormatError(f"{where} lies in the file {location!r}, but the model has no folder; load it by its path")
    try:
        with open(_inside(folder, location, where), "rb") as stream:
            size, offset = os.fstat(stream.fileno()).st_size, int(entries.get("offset", 0))
            length = int(entries.get("length", _byte_count(proto, size - offset)))
            if min(offset, length) < 0 or offset + length > size:
                raise FormatError(f"{where} takes {length} bytes from offset {offset}, but {location!r} has {size}")
            stream.seek(offset)
            return read_buffer(stream, length)
    except EOFError as error:
        raise FormatError(f"{where}: its data file {location!r} was cut short while it was read: {error}") from None
    except OSError as error:
        raise FormatError(f"{where}: cannot read its data file {location!r}: {error.strerror or error}") from None
    except ValueError:
        raise FormatError(f"{where}: its external data entry is malformed, {brief(entries, 120)}") from None


def _byte_count(proto: TensorProto, otherwise: int) -> int:
    if (scalar := SCALARS.get(proto.data_type)) is None:
        return otherwise
    return (
        packed_length(scalar, tuple(proto.dims)) if scalar.is_narrow else math.prod(proto.dims) * scalar.dtype.itemsize
    )


def _is_in_hub_cache(folder: Path, location: str, target: Path) -> bool:
    """Hugging Face keeps `snapshots/REVISION/...` as links into the `blobs` beside it, for each repository."""
    link = Path(os.path.realpath((folder / location).parent))
    snapshots = [each for each in folder.parents if each.name == "snapshots"]
    return link.is_relative_to(folder) and any(target.parent == each.parent / "blobs" for each in snapshots)


def _inside(folder: Path, location: str, where: str) -> Path:
    """Links are followed, so that a model cannot name a file elsewhere through one."""
    path, real = Path(os.path.realpath(folder / location)), Path(os.path.realpath(folder))
    if not path.is_relative_to(real) and not _is_in_hub_cache(real, location, path):
        raise FormatError(f"{where}: its data file {location!r} lies outside the model's folder; copy it in")
    if not path.is_file():
        raise FormatError(f"{where}: its data file {location!r} is missing from {str(folder)!r}")
    return path
