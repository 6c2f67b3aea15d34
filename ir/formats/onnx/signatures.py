"""Reading what a user gives for a model's inputs against the types that the model declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from ir.errors import InputError, brief, count, suggest
from ir.formats.onnx.structure import Body
from ir.formats.onnx.tensors import SCALARS
from ir.types import ArrayType, Dim, Shape, format_shape, is_size
from ir.types.dimensions import with_named_dims
from ir.types.formulas import LooseName
from ir.values.host import infer_type, is_traced, read_value


def in_order(body: Body, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """The given inputs in the model's order. An optional one may be left out."""
    if len(positional) > len(body.inputs):
        raise InputError(f"the model takes {count(len(body.inputs), 'input')}, got {len(positional)}")
    given = dict(zip(body.inputs, positional, strict=False))
    for name, value in named.items():
        if name in body.stored:
            raise InputError(f"{name!r} has a stored value; replace that with with_parameters")
        if name not in body.inputs:
            raise InputError(f"the model has no input {name!r}{suggest(name, body.inputs)}")
        if name in given:
            raise InputError(f"input {name!r} is given twice")
        given[name] = value
    for name in body.inputs:
        if name not in given and not body.declared[name].HasField("optional_type"):
            raise InputError(f"input {name!r} is missing; it is {describe(body.declared[name])}")
    return [given.get(name) for name in body.inputs]


def declared_shape(declared: onnx.TypeProto) -> Shape | None:
    def dim_of(dim: Any) -> Dim:
        return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None

    tensor = declared.tensor_type
    return tuple(map(dim_of, tensor.shape.dim)) if tensor.HasField("shape") else None


def declared_type(declared: onnx.TypeProto) -> ArrayType | None:
    shape, scalar = declared_shape(declared), SCALARS.get(declared.tensor_type.elem_type)
    return None if shape is None or scalar is None else ArrayType(shape, scalar)


def describe(declared: onnx.TypeProto) -> str:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({describe(getattr(declared, kind).elem_type)})"
    shape, scalar = declared_shape(declared), SCALARS.get(declared.tensor_type.elem_type, "tensor")
    return f"{scalar}{'[...]' if shape is None else format_shape(shape) if shape else ''}"


def layout_for(given: Any, declared: onnx.TypeProto, where: str) -> Any:
    """The type of a tensor, a tuple of them for a sequence, or None. `given` holds values or types."""
    if declared.HasField("optional_type"):
        return None if given is None else layout_for(given, declared.optional_type.elem_type, where)
    if declared.HasField("sequence_type"):
        if not isinstance(given, list | tuple):
            raise InputError(f"{where}: expected a list, {describe(declared)}, got {brief(given)}")
        element = declared.sequence_type.elem_type
        return tuple(layout_for(item, element, f"{where}[{i}]") for i, item in enumerate(given))
    actual = given if isinstance(given, ArrayType) or hasattr(given, "dtype") else infer_type(given, where)
    if not hasattr(actual, "shape"):
        raise InputError(f"{where}: expected an array, {describe(declared)}, got {brief(given)}")
    shape, wanted = tuple(actual.shape), declared_shape(declared)
    if wanted is not None and not _fits(shape, wanted):
        raise InputError(f"{where}: expected {describe(declared)}, got the shape {format_shape(shape)}")
    scalar = SCALARS.get(declared.tensor_type.elem_type)
    if isinstance(given, ArrayType) and scalar not in (None, given.scalar):
        raise InputError(f"{where}: expected {describe(declared)}, got {given}")
    return ArrayType(shape, scalar or (actual if isinstance(actual, ArrayType) else infer_type(given, where)).scalar)  # type: ignore[attr-defined]


def _fits(shape: Shape, wanted: Shape) -> bool:
    """Names are not held to one size, since exporters reuse them for sizes that differ."""
    return len(shape) == len(wanted) and all(a == b for a, b in zip(shape, wanted, strict=True) if is_size(b))


def with_names(given: Mapping[str, Any]) -> dict[str, Any]:
    """Gives each open dimension of the types among these a loose name, since exporters choose theirs carelessly."""
    types = {name: each for name, each in given.items() if isinstance(each, ArrayType)}
    named = with_named_dims(list(types.values()), list(types))
    loose = (of.map(lambda dim: LooseName(dim) if isinstance(dim, str) else dim, lambda s: s) for of in named)
    return {**given, **dict(zip(types, loose, strict=True))}


def static_value(given: Any, layout: Any, name: str, reason: str) -> Any:
    """A private copy of the value of an input that is part of the signature."""
    if not isinstance(layout, ArrayType):
        return layout and tuple(static_value(*pair, name, reason) for pair in zip(given, layout, strict=True))
    if is_traced(given) or not (hasattr(given, "__array__") or isinstance(given, int | float | list)):
        came = "is traced by JAX; close over it, or make it static" if is_traced(given) else "has only a type; give it"
        raise InputError(f"the value of input {name!r} is part of the signature ({reason}), but it {came}")
    return np.array(read_value(given, layout, f"input {name!r}")[0])
