"""An ONNX model that has been read and checked, and its graph for all sizes or for one signature."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import version_converter

from ir.core.context import Context
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.errors import FormatError, GraphError, InputError, UnsupportedError, brief, suggest
from ir.formats import models
from ir.formats.models import Instance, Static
from ir.formats.onnx import signatures
from ir.formats.onnx.labels import Labels, with_numbers
from ir.formats.onnx.resolution import OLDEST_OPSET, Library, Supplied
from ir.formats.onnx.saving import Frame
from ir.formats.onnx.scope import Refusals
from ir.formats.onnx.structure import Body, Opsets, read_function, read_graph, read_opsets, require_closed
from ir.formats.onnx.survey import require_few_nodes, survey
from ir.formats.onnx.tensors import SCALARS, NumpyArray
from ir.formats.onnx.translation import Translation, type_of
from ir.formats.onnx.values import tensors_of
from ir.formats.onnx.weights import Weight, find_weights, gather_stored
from ir.formats.storage import FilePath, Source, read_file
from ir.passes.masks import without_masked_reads
from ir.passes.specialize import input_bindings, specialize
from ir.rewrite.optimizer import simplify
from ir.rewrite.patterns.fusions import FUSIONS
from ir.types import ArrayType, Dim, TupleType, Type, f64, is_size, named_tuple_type
from ir.types.dimensions import dimension_names, element_count
from ir.values.host import store_value

_ABSENT = named_tuple_type({"absent": TupleType(())})
"""In a signature, this tells an empty optional from an empty sequence. A graph takes both as `()`."""


@dataclass(eq=False)
class Model(models.Model):
    name: str
    body: Body
    opsets: Opsets
    library: Library
    weights: Mapping[str, Weight]
    static: Static
    """The inputs that the user made part of the signature."""
    labels: Mapping[str, Labels]
    frame: Frame

    is_general, is_translated = False, True

    def __post_init__(self) -> None:
        graph, declared = Context().create_graph(), self.body.declared
        types = {name: signatures.declared_type(declared[name]) for name in self.body.inputs}
        for name, of in types.items():
            graph.input(of or SCALARS.get(declared[name].tensor_type.elem_type, f64), name)
        self._translation = Translation(self.name, self.body, self.opsets, self.library, self.weights, self.labels)
        self._translation.stored_values(graph, {})
        self.undeclared = [name for name, of in types.items() if of is None]
        super().__init__(graph.set_output_node(()).finalize().set_as_main())

    def order(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        return signatures.in_order(self.body, positional, named)

    def types(self, inputs: Sequence[Any], xp: ModuleType = np) -> list[Type]:
        return [
            _ABSENT if layout is None else type_of(layout) for layout in self._layouts(self._named(inputs)).values()
        ]

    def graph_for(self, types: Sequence[Any]) -> Graph:
        """Takes values too, which a static input must be. Unknown dimensions get names."""
        given = signatures.with_names(self._named(types))
        layouts = self._layouts(given)
        valueless = [name for name, each in given.items() if isinstance(each, Type)]
        if (general := self._general_for(layouts)) is not None and (sized := _specialized(general.graph, layouts)):
            return _fused(sized)
        return _fused(self._translation.run(given, layouts, self.static, valueless).graph)

    def graph_on(self, inputs: Sequence[Any]) -> Graph:
        """It goes by the declared scalar types, since `x32` narrows only the graph that this gives."""
        given = []
        for each, declared in zip(inputs, self.outline.inputs, strict=True):
            if isinstance(each, Node) and isinstance(each.type, ArrayType) and isinstance(declared.type, ArrayType):
                each = each.type if declared.name in self.undeclared else declared.type.with_shape(each.shape)
            given.append(each.type if isinstance(each, Node) else each)
        return self.graph_for(given)

    def declared_graph(self) -> Graph:
        for name in self.undeclared:
            raise InputError(
                f"{self.name} declares no array shape for the input {name!r}; give the shapes to"
                " lower.onnx.load(path).graph(...), to lower.export with signatures=, or to a command with --shape"
            )
        return super().declared_graph()

    def output_type(self) -> Type:
        """What the file declares. It counts only without a graph for open sizes, and each result is checked."""
        outputs, names = {}, dimension_names([node.type for node in self.outline.inputs])
        for name in self.body.outputs:
            declared = self.body.declared.get(name)
            if declared is None or (of := signatures.declared_type(declared)) is None:
                raise UnsupportedError(f"buckets go by declared shapes, and {self.name} has none for {name!r}")
            outputs[name] = of.with_shape(dim if dim in names or is_size(dim) else None for dim in of.shape)
        return named_tuple_type(outputs)

    def instance(self, inputs: Sequence[Any], types: Sequence[Type], static: Static) -> Instance:
        return self.translate(self._named(inputs), static)

    def open_instance(self, inputs: Sequence[Any], types: Sequence[Type], static: Static) -> Instance:
        if self._general is not None:
            return replace(self._general, refine=_fused)
        given, known = self._named(inputs), {**self.static, **static}
        declared = {str(node.name): node.type for node in self.outline.inputs}  # `x32` may have narrowed the others.
        types = [declared[name].with_shape(of.shape) for name, of in zip(given, types, strict=True)]  # type: ignore[attr-defined]
        instance = self._translation.run(given, signatures.with_names(self._named(types)), known, avoids_stages=True)
        return replace(instance, refine=_fused)

    def growths(self) -> Mapping[str, Dim]:
        return {} if self._general is None else models.growths_of(self._general.graph)

    def static_values(self, inputs: Sequence[Any], static: Static) -> Hashable:
        given = {name: value for name, value in self._named(inputs).items() if name in static}
        return tuple(
            (name, *map(np.ndarray.tobytes, tensors_of(signatures.static_value(given[name], at, name, static[name]))))
            for name, at in self._layouts(given).items()
        )

    def arguments(self, inputs: Sequence[Any], instance: Instance) -> list[Any]:
        given = self._named(inputs)
        return [() if value is None else value for name, value in given.items() if name not in instance.static]

    def _named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.body.inputs, inputs, strict=True))

    def _layouts(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {name: signatures.layout_for(given[name], self.body.declared[name], f"input {name!r}") for name in given}

    def translate(self, given: Mapping[str, Any], static: Static | None = None) -> Instance:
        """Gives what a call runs. It specialises the graph for all sizes if it can, and else imports again."""
        layouts = self._layouts(given)
        if (general := self._general_for(layouts)) is not None:
            if Effect.SIZES in general.graph.effects:
                return replace(general, refine=_fused)
            if sized := _specialized(general.graph, layouts):
                return replace(general, graph=_fused(sized))
        instance = self._translation.run(given, layouts, {**self.static, **(static or {})})
        return replace(instance, graph=_fused(instance.graph), refine=_fused)

    @cached_property
    def _general(self) -> Instance | None:
        """The import for all sizes. A function in `operators=` may count on integers, so it never sees a formula."""
        declared = {str(node.name): node.type for node in self.outline.inputs}
        if self.undeclared or self.static or self.library.supplied or all(of.is_concrete for of in declared.values()):
            return None
        types = signatures.with_names(declared)
        try:
            general = self._translation.run(types, types, {}, avoids_stages=True)
        except (InputError, UnsupportedError):  # An import for one signature may succeed, or else says why not.
            return None
        return replace(general, graph=without_masked_reads(general.graph))

    def _general_for(self, layouts: Mapping[str, Any]) -> Instance | None:
        """Exporters reuse a name for sizes that differ."""
        if not all(isinstance(each, Type) and each.is_concrete for each in layouts.values()) or self._general is None:
            return None
        try:
            input_bindings(self._general.graph, list(layouts.values()))
        except GraphError:
            return None
        return self._general

    def with_parameters(self, parameters: Mapping[str, Any]) -> Self:
        weights, stored = dict(self.weights), dict(self.body.stored)
        for name, given in parameters.items():
            if name not in weights:
                raise InputError(f"{self.name} has no parameter {name!r}{suggest(name, weights)}")
            value = store_value(given, weights[name].value.type, f"parameter {name!r}")
            weights[name], stored[name] = replace(weights[name], value=value), value.value
        return replace(self, weights=weights, body=replace(self.body, stored=stored))

    def with_inputs(self, names: Collection[str]) -> Self:
        """Gives the model that takes these inputs too, after its others, in place of their stored values."""
        stored = {name: array for name, array in self.body.stored.items() if name not in names}
        weights = {name: weight for name, weight in self.weights.items() if name not in names}
        return replace(
            self, weights=weights, body=replace(self.body, stored=stored, inputs=(*self.body.inputs, *names))
        )

    def with_outputs(self, names: Sequence[str]) -> Self:
        """Gives the model that gives these values, with all its nodes still."""
        return replace(self, body=replace(self.body, outputs=tuple(names)), labels={})

    def weight_arrays(self) -> dict[str, NumpyArray]:
        return {name: np.asarray(weight.value.value) for name, weight in self.weights.items()}


def _specialized(general: Graph, layouts: Mapping[str, Any]) -> Graph | None:
    """Gives None if only an import for these sizes will do: a branch does not fit them, or a `Reshape` may meet a 0."""
    try:
        graph = specialize(general, list(layouts.values()))
    except (InputError, UnsupportedError):
        return None
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes())
    return None if any(node.op == "Reshape" and element_count(node.type) == 0 for node in nodes) else graph


def _fused(graph: Graph) -> Graph:
    return simplify(graph, FUSIONS, fast_math=False)


def read_model(
    given: FilePath | Source | bytes | onnx.ModelProto,
    static_inputs: Iterable[str] = (),
    operators: Mapping[str, Supplied] | None = None,
    outputs: Iterable[str] | None = None,
) -> Model:
    """Raises a `FormatError` for a malformed model, and one `UnsupportedError` for all that we cannot honour."""
    if isinstance(given, onnx.ModelProto):
        return _checked(given, "the model", None, static_inputs, operators or {}, outputs)
    if isinstance(given, bytes | bytearray | memoryview):
        given = Source(bytes(given), "the model")
    source = given if isinstance(given, Source) else read_file(given)
    try:
        proto = onnx.ModelProto.FromString(source.data)
    except DecodeError:
        raise FormatError(f"{source.name} is truncated, or is not an ONNX model: it does not parse") from None
    return _checked(proto, source.name, source.path and source.path.parent, static_inputs, operators or {}, outputs)


def _upgraded(proto: onnx.ModelProto) -> onnx.ModelProto:
    """If it cannot be converted, only the nodes whose operators have changed since are refused."""
    if 0 < read_opsets(proto.opset_import).get("", OLDEST_OPSET) < OLDEST_OPSET:
        with contextlib.suppress(Exception):
            return version_converter.convert_version(proto, OLDEST_OPSET)
    return proto


def _cut(body: Body, outputs: Iterable[str], model: str) -> Body:
    """Leaves out the nodes that these values do not need."""
    names = tuple(dict.fromkeys([outputs] if isinstance(outputs, str) else outputs))
    known = [*body.inputs, *body.stored, *(name for node in body.nodes for name in node.outputs if name)]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"outputs: {model} has no value {brief(unknown[0])}{suggest(unknown[0], known)}")
    needed, nodes = set(names), []
    for node in reversed(body.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads)
            nodes.append(node)
    return replace(body, outputs=names, nodes=tuple(reversed(nodes)))


def _checked(
    proto: onnx.ModelProto,
    name: str,
    folder: Path | None,
    static: Iterable[str],
    supplied: Mapping[str, Supplied],
    outputs: Iterable[str] | None,
) -> Model:
    if not proto.graph.output or not proto.opset_import:
        lacking = "opset" if proto.graph.output else "graph with outputs"
        raise FormatError(f"{name} is truncated, or is not an ONNX model: it has no {lacking}")
    static = [static] if isinstance(static, str) else list(static)
    proto = _upgraded(proto)
    try:
        body = read_graph(proto.graph, folder)
        require_closed(body, "the graph")
        body, frozen = gather_stored(body if outputs is None else _cut(body, outputs, name))
        body, labels, problems = with_numbers(body)
        functions = {(each.domain, each.name, each.overload): read_function(each, folder) for each in proto.functions}
        for (_, function_name, _), function in functions.items():
            require_closed(function.body, f"the function {function_name}")
        library, opsets = Library(functions, dict(supplied)), read_opsets(proto.opset_import)
        opsets = {"": OLDEST_OPSET, **opsets} if labels else opsets  # A ZipMap has become an Identity.
        problems += survey(body, library, opsets)
        require_few_nodes(body, functions)
    except FormatError as error:
        raise FormatError(f"{name}: {error}") from None
    if problems:
        raise Refusals(problems, name)
    for each in static:
        if each not in body.inputs:
            raise InputError(f"static_inputs: {name} has no input {brief(each)}{suggest(each, body.inputs)}")
    strings = {each.name for each in proto.graph.initializer if each.data_type == onnx.TensorProto.STRING}
    weights = {key: weight for key, weight in find_weights(body, functions, frozen).items() if key not in strings}
    reasons = dict.fromkeys(static, "static_inputs names it")
    return Model(name, body, opsets, library, weights, reasons, labels, Frame.of(proto, weights, folder))
