"""Finding what gives a node its meaning, and checking the node against that."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper
from onnx.defs import OpSchema, SchemaError

import ir.formats.onnx.operators  # noqa: F401  Importing the families registers their translators.
from ir.core.registry.table import CUSTOM_PREFIX, lookup
from ir.errors import FormatError, GraphError, UnsupportedError, count
from ir.formats.onnx.structure import (
    Attribute,
    Function,
    OnnxNode,
    Opsets,
    read_attribute,
    read_function,
    write_attribute,
)
from ir.formats.onnx.table import TRANSLATORS, ElementType, Translator
from ir.formats.onnx.tensors import SCALARS, scalar_of
from ir.formats.onnx.values import Tensor, Value
from ir.types import is_size

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""An operator that changes after this is refused until its translator has been checked against the change."""
NEWEST_ML_OPSET = 5

_UNOFFICIAL = "LayerNormalization", "SimplifiedLayerNormalization"
"""ONNX Runtime has these in the default domain at any opset."""
_DERIVED = "Derived from its translator."
_ATTRIBUTE_KINDS: dict[Any, str] = {int: "INT", ElementType: "INT", float: "FLOAT", str: "STRING", list[int]: "INTS"}
_ATTRIBUTE_KINDS |= {list[float]: "FLOATS", list[str]: "STRINGS"}
_CODES = {scalar: code for code, scalar in SCALARS.items()}


@dataclass(frozen=True)
class Standard:
    """An operator of ONNX's or of ONNX Runtime's. Without a translator, it runs through its schema's function body."""

    schema: OpSchema
    translator: Translator | None
    defaults: Mapping[str, Attribute]


Supplied = Callable[..., Any]
"""A user's op, or any function from nodes and attributes to nodes."""
Meaning = Standard | Function | Supplied


@dataclass(frozen=True)
class Library:
    functions: Mapping[tuple[str, str, str], Function]
    """The model's own, by domain, name and overload."""
    supplied: Mapping[str, Supplied]

    def resolve(self, node: OnnxNode, opsets: Opsets) -> Meaning:
        if node.operator in self.supplied:
            return self.supplied[node.operator]
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return function
        if node.domain not in opsets:
            raise FormatError(f"node {node.label} is of the domain {node.domain!r}, which the model does not import")
        standard = find_standard(node.domain, node.op_type, opsets[node.domain])
        if standard is None or (standard.translator is not None and (node.domain or standard.schema.doc == _DERIVED)):
            with contextlib.suppress(GraphError):
                custom = lookup(CUSTOM_PREFIX + node.op_type)
                return lambda *nodes, **attributes: nodes[0].graph.custom_op(custom, nodes, **attributes)
        if standard is not None:
            return standard
        if node.domain == "com.microsoft.nchwc":
            raise UnsupportedError("its layout is that of one processor; optimise with ORT_ENABLE_EXTENDED or less")
        raise UnsupportedError(
            f"the operator is not supported at opset {opsets[node.domain]}; supply it with lower.register_op"
        )


def _derived_schema(domain: str, op_type: str, translator: Translator) -> OpSchema:
    """The onnx package has none for ONNX Runtime's operators, so the translator's signature serves."""
    option = OpSchema.FormalParameterOption

    def parameter(name: str, kind: Any) -> Any:
        return OpSchema.FormalParameter(name, "tensor(float)", param_option=kind, is_homogeneous=False)

    inputs, attributes = [], []
    for name, each in translator.parameters.items():
        is_required, form = each.default is each.empty, translator.forms[name]
        if each.kind is each.KEYWORD_ONLY:
            choices = translator.choices(name)
            kind = getattr(OpSchema.AttrType, _ATTRIBUTE_KINDS[type(choices[0]) if choices else form])
            attributes.append(OpSchema.Attribute(name, kind, required=is_required))
        elif each.kind is each.VAR_POSITIONAL:
            inputs.append(parameter(name, option.Variadic))
        else:
            inputs.append(parameter(name, option.Single if is_required else option.Optional))
    outputs = [parameter("outputs", option.Variadic)]
    return OpSchema(op_type, domain, 1, _DERIVED, inputs=inputs, outputs=outputs, attributes=attributes)


def _schema(domain: str, op_type: str, version: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except (SchemaError, TypeError):
        return None


@functools.lru_cache(4096)
def find_standard(domain: str, op_type: str, version: int) -> Standard | None:
    operator = f"{domain}.{op_type}" if domain else op_type
    if (schema := _schema(domain, op_type, version)) is None:
        if (own := TRANSLATORS.get(operator)) is None or not (domain == "com.microsoft" or operator in _UNOFFICIAL):
            return None
        return Standard(_derived_schema(domain, op_type, own), own, {})
    translator = (
        None if schema.since_version > (NEWEST_ML_OPSET if domain else NEWEST_OPSET) else TRANSLATORS.get(operator)
    )
    if translator is None and not (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
        return None
    oldest = _schema(domain, op_type, max(version, OLDEST_OPSET))
    if not domain and oldest is not None and oldest.since_version != schema.since_version:
        raise UnsupportedError(
            f"opset {version} is older than {OLDEST_OPSET}, and onnx.version_converter cannot convert the model"
        )
    defaults = (each.default_value for each in schema.attributes.values())
    return Standard(schema, translator, {each.name: read_attribute(each) for each in defaults if each.name})


def objections(node: OnnxNode, attributes: Mapping[str, Attribute], meaning: Meaning) -> Iterator[str]:
    """Why the node's attributes cannot be honoured. A node that breaks its schema is a `FormatError`."""
    if isinstance(meaning, Function):
        _require_counts(node, range(len(meaning.body.inputs) + 1), range(len(meaning.body.outputs) + 1))
        yield from (f"its function has no attribute {name!r}" for name in attributes if name not in meaning.attributes)
    if not isinstance(meaning, Standard):
        return
    schema: Any = meaning.schema
    declared = schema.attributes
    inputs, outputs = range(schema.min_input, schema.max_input + 1), range(schema.min_output, schema.max_output + 1)
    _require_counts(node, inputs, outputs)
    for name, each in declared.items():
        if each.required and name not in attributes:
            raise FormatError(f"node {node.label} lacks the attribute {name!r}")
    for name, attribute in attributes.items():
        if name not in declared:
            yield f"version {schema.since_version} of the operator has no attribute {name!r}"
        elif attribute.reference:
            continue
        elif attribute.kind != int(declared[name].type):
            raise FormatError(f"node {node.label}: the attribute {name!r} must be of type {declared[name].type.name}")
        elif meaning.translator and (objection := _objection(meaning.translator, name, attribute.value)):
            yield objection


def _require_counts(node: OnnxNode, inputs: range, outputs: range) -> None:
    for noun, given, allowed in (("input", node.inputs, inputs), ("output", node.outputs, outputs)):
        if len(given) not in allowed:
            bound = f"at least {allowed[0]}" if len(given) < allowed[0] else f"at most {allowed[-1]}"
            raise FormatError(f"node {node.label} has {count(len(given), noun)}, but takes {bound}")


def _objection(translator: Translator, name: str, value: Any) -> str | None:
    if name not in translator.forms:
        return f"the attribute {name!r} is not supported" + (f": {translator.note}" if translator.note else "")
    if (choices := translator.choices(name)) and value not in choices:
        return f"{name}={value!r} is not supported, only {', '.join(map(repr, choices))}"
    try:
        if translator.forms[name] == ElementType and value:
            scalar_of(value)
    except UnsupportedError as error:
        return str(error)
    return None


def function_of(
    schema: OpSchema, node: OnnxNode, attributes: Mapping[str, Attribute], inputs: Sequence[Value], opset: int
) -> Function:
    """The body with which ONNX defines the operator, which may depend on the attributes and the inputs' types."""
    definition: Any = schema
    is_fixed = definition.has_function
    versions = definition.function_opset_versions if is_fixed else definition.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if is_fixed:
        return _read_function(definition.get_function_with_opset_version(version))
    proto = helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain)
    proto.attribute.extend(write_attribute(*item) for item in attributes.items())
    types = [_type_proto(value).SerializeToString() for value in inputs]
    try:
        body = definition.get_context_dependent_function_with_opset_version(version, proto.SerializeToString(), types)
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise GraphError(str(error)) from None
    if not body or not (function := _read_function(body)).body.nodes:
        raise UnsupportedError("ONNX defines no function body for these attributes and input types")
    return function


@functools.lru_cache(256)
def _read_function(serialized: bytes) -> Function:
    return read_function(onnx.FunctionProto.FromString(serialized))


def _type_proto(value: Value) -> onnx.TypeProto:
    if isinstance(value, Tensor):
        return helper.make_tensor_type_proto(
            _CODES[value.scalar], [dim if is_size(dim) else None for dim in value.shape]
        )
    return helper.make_sequence_type_proto(_type_proto(value[0])) if value else onnx.TypeProto()
