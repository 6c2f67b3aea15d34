"""The language of defaults: what may follow `=` in an attribute's spec."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401  Importing it teaches NumPy the name "bfloat16".
import numpy as np

from ir import limits
from ir.custom.dtypes import CONSTANTS, SPELLINGS
from ir.custom.scanner import Scanner
from ir.errors import DefinitionError, GraphError, suggest

Reader = Callable[[Scanner], Any]

_ENDS = r"(?![\w.+-])"
_INTEGER = r"[+-]?\d+" + _ENDS
_FLOAT = r"(?i:[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan))" + _ENDS


@dataclass(frozen=True)
class Shape:
    dims: tuple[int, ...] | None
    """-1 is an unknown size, and None an unknown rank."""


@dataclass(frozen=True)
class Tensor:
    """A tensor as written. Nothing checks that its parts fit until a call uses it."""

    dtype: str | None
    dims: tuple[int, ...] | None
    values: tuple[Any, ...]

    def to_array(self) -> np.ndarray[Any, Any]:
        """As in TensorFlow, the last value fills the rest, and without values all are zero."""
        if self.dtype is None or self.dims is None or min(self.dims, default=0) < 0:
            raise GraphError("the default tensor needs a dtype and a shape of known sizes")
        if len(self.values) > (size := math.prod(self.dims)):
            raise GraphError(f"the default tensor has {len(self.values)} values for the shape {list(self.dims)}")
        try:
            if (needed := size * np.dtype(self.dtype).itemsize) > limits.unpacked_bytes:
                raise GraphError(f"the default tensor takes {limits.exceeded('unpacked_bytes', needed, 'bytes')}")
            array = np.full(size, self.values[-1] if self.values else 0, self.dtype)
            array[: len(self.values)] = self.values
        except (TypeError, ValueError, OverflowError):
            raise GraphError(f"the default tensor's values cannot be held as {self.dtype}") from None
        return array.reshape(self.dims)


def read_default(scanner: Scanner, element: str, is_list: bool) -> Any:
    reader = READERS[element]
    return _read_list(scanner, reader) if is_list else reader(scanner)


def to_json(value: Any) -> Any:
    match value:
        case tuple():
            return [to_json(item) for item in value]
        case Shape():
            return {"dims": to_json(value.dims)}
        case Tensor():
            is_double = value.dtype == "float64" and all(
                isinstance(v, float) and math.isfinite(v) for v in value.values
            )
            values = list(value.values) if is_double else to_json(value.values)
            return {"dtype": value.dtype, "dims": to_json(value.dims), "values": values}
        case float():
            return float(str(np.float32(_to_float32(value)))) if math.isfinite(value) else str(value)
    return value


def _read_list(scanner: Scanner, reader: Reader) -> tuple[Any, ...]:
    scanner.expect(r"\[", "a list in brackets")
    if scanner.accept(r"\]"):
        return ()
    items = [reader(scanner)]
    while scanner.expect(r"[,\]]", "',' or ']'") == ",":
        items.append(reader(scanner))
    return tuple(items)


def _read_integer(scanner: Scanner) -> int:
    return scanner.integer(_INTEGER, "a decimal integer")


def _read_double(scanner: Scanner) -> float:
    return float(scanner.expect(_FLOAT, "a number"))


def _to_float32(value: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.float32(value))


def _read_float(scanner: Scanner) -> float:
    return _to_float32(_read_double(scanner))


def _read_bool(scanner: Scanner) -> bool:
    return scanner.expect(r"(?:[tT]rue|[fF]alse|[01])" + _ENDS, "true or false")[0] in "tT1"


def _read_dtype(scanner: Scanner) -> str:
    word = scanner.expect(r"\w+", "a dtype such as DT_FLOAT")
    if word not in CONSTANTS:
        meant = SPELLINGS.get(word.removeprefix("DT_").lower())
        hints = [f"; write {constant}" for constant, name in CONSTANTS.items() if name == meant]
        raise DefinitionError(f"expected a dtype such as DT_FLOAT, got {word!r}{''.join(hints)}")
    return CONSTANTS[word]


def _read_fields(scanner: Scanner, single: Mapping[str, Reader], repeated: Mapping[str, Reader]) -> dict[str, Any]:
    """A message in braces. A repeated field gives a tuple, whether it is written as a list or several times."""
    scanner.expect(r"\{", "fields in braces, as in { dim { size: 2 } } for a shape")
    fields: dict[str, Any] = {}
    while not scanner.accept(r"\}"):
        name = scanner.expect(r"\w+", "the name of a field, with no comma before it, or '}'")
        if name not in single and name not in repeated:
            raise DefinitionError(f"there is no field {name!r}{suggest(name, [*single, *repeated])}")
        if not scanner.sees(r"\{"):
            scanner.expect(":", f"':' after {name}")
        if name in repeated:
            items = _read_list(scanner, repeated[name]) if scanner.sees(r"\[") else (repeated[name](scanner),)
            fields[name] = fields.get(name, ()) + items
        elif name in fields:
            raise DefinitionError(f"the field {name!r} is given twice")
        else:
            fields[name] = single[name](scanner)
    return fields


def _read_dim(scanner: Scanner) -> int:
    return int(_read_fields(scanner, {"size": _read_integer, "name": Scanner.string}, {}).get("size", 0))


def _read_shape(scanner: Scanner) -> Shape:
    fields = _read_fields(scanner, {"unknown_rank": _read_bool}, {"dim": _read_dim})
    return Shape(None if fields.get("unknown_rank") else fields.get("dim", ()))


_VALUE_FIELDS: dict[str, Reader] = {
    "float_val": _read_float,
    "double_val": _read_double,
    "half_val": lambda scanner: scanner.integer(_INTEGER, "the 16 bits of a float", 0, 2**16 - 1),
    "int_val": lambda scanner: scanner.integer(_INTEGER, "a decimal integer", -(2**31), 2**31 - 1),
    "int64_val": _read_integer,
    "uint32_val": lambda scanner: scanner.integer(_INTEGER, "a decimal integer", 0, 2**32 - 1),
    "uint64_val": lambda scanner: scanner.integer(_INTEGER, "a decimal integer", 0, 2**64 - 1),
    "bool_val": _read_bool,
    "string_val": Scanner.string,
    "scomplex_val": _read_float,
    "dcomplex_val": _read_double,
}


def _read_tensor(scanner: Scanner) -> Tensor:
    fields = _read_fields(scanner, {"dtype": _read_dtype, "tensor_shape": _read_shape}, _VALUE_FIELDS)
    dtype, shape = fields.pop("dtype", None), fields.pop("tensor_shape", Shape(()))
    if "half_val" in fields:
        halves = np.array(fields["half_val"], np.uint16).view("bfloat16" if dtype == "bfloat16" else "float16")
        fields["half_val"] = tuple(map(float, halves))
    return Tensor(dtype, shape.dims, sum(fields.values(), ()))


READERS: dict[str, Reader] = {
    "string": Scanner.string,
    "int": _read_integer,
    "float": _read_float,
    "bool": _read_bool,
    "type": _read_dtype,
    "shape": _read_shape,
    "tensor": _read_tensor,
    "func": lambda scanner: _read_fields(scanner, {"name": Scanner.string}, {}).get("name", ""),
}
"""By the kind of attribute."""
