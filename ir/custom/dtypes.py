"""The dtypes that a definition may mention, which are TensorFlow's, under NumPy-style names."""

from typing import Any

import numpy as np

from ir.errors import GraphError, brief
from ir.types import REAL_OF_DTYPE, ArrayType, ScalarType

Dtype = ScalarType | str
"""A scalar type, or the name of a dtype that graphs lack."""

ALIASES = {"float": "float32", "double": "float64", "half": "float16"}

_QUANTIZED = ("qint8", "quint8", "qint32", "qint16", "quint16")
_NUMBERS = (
    *("float32", "float64", "int32", "uint8", "int16", "int8", "complex64", "int64", "qint8", "quint8", "qint32"),
    *("bfloat16", "qint16", "quint16", "uint16", "complex128", "float16", "uint32", "uint64"),
)
_REALS = tuple(name for name in _NUMBERS if not name.startswith(("q", "complex")))
_OTHERS = (
    *("bool", "string", "resource", "variant", "int2", "int4", "uint2", "uint4", "float4_e2m1fn"),
    *(f"float8_{layout}" for layout in ("e5m2", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz")),
)

SPELLINGS = {**{name: name for name in (*_NUMBERS, *_OTHERS)}, **ALIASES}
"""From each way to write a dtype in a spec to its name."""
CONSTANTS = {f"DT_{word.upper()}": name for word, name in SPELLINGS.items() if word not in ALIASES.values()}
"""The same for defaults."""
CATEGORIES = {"numbertype": _NUMBERS, "numerictype": _NUMBERS, "quantizedtype": _QUANTIZED, "realnumbertype": _REALS}
CATEGORIES_IN_SETS = {**CATEGORIES, "realnumerictype": _REALS}

_SCALARS = {dtype.name: scalar for dtype, scalar in REAL_OF_DTYPE.items() if not scalar.is_narrow}


def name_of(dtype: Dtype) -> str:
    if isinstance(dtype, str):
        return dtype
    return dtype.name if dtype.is_wide else dtype.dtype.name


def as_dtype(given: Any) -> Dtype:
    """Takes a scalar type, a dtype of NumPy or JAX, or a name as specs spell it."""
    if isinstance(given, ArrayType) and not given.shape:
        given = given.scalar
    if isinstance(given, ScalarType):
        name = name_of(given)
    elif isinstance(given, np.dtype | type) and given not in (int, float, complex):  # Whose widths are unclear.
        name = np.dtype(given).name
    else:
        name = given
    if not isinstance(name, str) or name not in SPELLINGS:
        raise GraphError(f"expected a dtype of at most 64 bits, such as ir.f32 or 'int32', got {brief(given)}")
    return _SCALARS.get(SPELLINGS[name], SPELLINGS[name])
