"""Values as JSON data that states their types, which is how `Print` and the command line show them."""

import json
import sys
from typing import Any

import numpy as np

from ir.dimensions import size
from ir.types import ArrayType, TupleType, Type, VectorType
from ir.values import Value, map_arrays, to_integers


def typed_json(value: Value, of: Type) -> dict[str, Any]:
    """CipherCore's TypedValue for a value of a concrete type, with bits as 0 and 1."""
    if isinstance(of, ArrayType):
        numbers = np.asarray(value).astype(np.float64) if of.scalar.is_float else to_integers(value)
        return {"kind": "array" if of.shape else "scalar", "type": of.scalar.name, "value": numbers.tolist()}
    if isinstance(of, VectorType):
        stacked = map_arrays(np.asarray, value)
        elements = (map_arrays(lambda array, i=i: array[i], stacked) for i in range(size(of.length)))
        return {"kind": "vector", "value": [typed_json(element, of.element) for element in elements]}
    assert isinstance(of, TupleType)
    members = list(map(typed_json, value, of.elements))
    if of.names is None:
        return {"kind": "tuple", "value": members}
    fields = [{"name": name, "value": member} for name, member in zip(of.names, members, strict=True)]
    return {"kind": "named tuple", "value": fields}


def print_value(message: str, value: Value, of: Type) -> None:
    text = json.dumps(typed_json(value, of), separators=(",", ":"))
    print(f"{message}: {text}", file=sys.stderr, flush=True)
