"""Values as JSON data that states their types, which is how `Print` and the command line show them."""

import itertools
import json
import operator
import sys
from typing import Any

import numpy as np

from ir import limits
from ir.errors import UnsupportedError, brief, printable
from ir.types import ArrayType, TupleType, Type, VectorType
from ir.types.dimensions import size, sizes
from ir.values import Value, to_integers


def typed_json(value: Value, of: Type) -> dict[str, Any]:
    """CipherCore's TypedValue for a value of a concrete type, with bits as 0 and 1."""
    require_printable(of)
    return _typed_items(value, of, 1)[0]


def require_printable(of: Type) -> None:
    """Refuses a concrete type whose JSON, which takes far more memory than its arrays, is too large."""
    if of.has_complex:
        raise UnsupportedError(f"JSON has no complex numbers, so it cannot hold {brief(of)}; write it as .npy or .npz")
    if (values := _json_values(of)) > limits.json_values:
        excess = limits.exceeded("json_values", values, "values")
        raise UnsupportedError(f"as JSON, a value of {brief(of)} has {excess}, or write it as .npy or .npz")


def _json_values(of: Type) -> int:
    if isinstance(of, ArrayType):  # The object, its kind and its type, then the lists of each level and the numbers.
        return 3 + sum(itertools.accumulate(sizes(of.shape), operator.mul, initial=1))
    return 3 + sum(map(_json_values, of.members)) * (size(of.length) if isinstance(of, VectorType) else 1)


def _typed_items(value: Value, of: Type, copies: int) -> list[dict[str, Any]]:
    """One item for each of the `copies` values that the enclosing vectors hold, converting each leaf once."""
    if not copies:
        return []
    if isinstance(of, ArrayType):
        value = np.asarray(value).astype(of.scalar.carrier.dtype) if of.scalar.is_narrow else value
        numbers = np.asarray(value).astype(np.float64) if of.scalar.carrier.is_float else to_integers(value)
        kind, rows = "array" if of.shape else "scalar", numbers.reshape(copies, *sizes(of.shape)).tolist()
        return [{"kind": kind, "type": of.scalar.name, "value": row} for row in rows]
    if isinstance(of, VectorType):
        length = size(of.length)
        elements = _typed_items(value, of.element, copies * length)
        return [{"kind": "vector", "value": elements[i * length : (i + 1) * length]} for i in range(copies)]
    assert isinstance(of, TupleType)
    columns = [_typed_items(*member, copies) for member in zip(value, of.elements, strict=True)]
    if of.names is not None:
        named = zip(of.names, columns, strict=True)
        columns = [[{"name": name, "value": member} for member in column] for name, column in named]
    kind = "tuple" if of.names is None else "named tuple"
    return [{"kind": kind, "value": [column[i] for column in columns]} for i in range(copies)]


def print_value(message: str, value: Value, of: Type) -> None:
    text = json.dumps(typed_json(value, of), separators=(",", ":"))
    print(f"{printable(message)}: {text}", file=sys.stderr, flush=True)
