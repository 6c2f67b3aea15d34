"""An exported program as a model: one graph, with the module's arguments, weights and results."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from ir.core.context import Context
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.structures import tree_leaves
from ir.errors import InputError, UnsupportedError, brief
from ir.formats import models
from ir.formats.models import Instance, Static
from ir.formats.storage import Source, read_file
from ir.formats.torch import autograd, calling, exporting
from ir.formats.torch.calling import Container, Fixed, Layout
from ir.formats.torch.decomposing import decomposed
from ir.formats.torch.guards import add_guards
from ir.formats.torch.sizes import Sizes, label_of
from ir.formats.torch.tensors import scalar_of, to_array
from ir.formats.torch.translation import Supplied, Translation, refusal
from ir.passes.extent import require_within_limits
from ir.passes.masks import without_masked_reads
from ir.rewrite.optimizer import simplify
from ir.rewrite.patterns import fusions
from ir.types import ArrayType, Type, f32, named_tuple_type, tuple_type
from ir.values import Value

_STORED = (InputKind.PARAMETER, InputKind.BUFFER)


class Model(models.Model):
    def __init__(self, graph: Graph, inputs: Container, outputs: Layout, state: Mapping[str, str]) -> None:
        super().__init__(graph)
        self.inputs, self.outputs = inputs, outputs
        self.state = state
        """For each key of the module's `state_dict`, the name of its parameter. Tied weights have one."""

    def instance(self, inputs: Sequence[Value | Type], types: Sequence[Type], static: Static) -> Instance:
        return Instance(self.outline, present=functools.partial(calling.presented, self.outputs))

    def open_instance(self, inputs: Sequence[Value | Type], types: Sequence[Type], static: Static) -> Instance:
        return self.instance(inputs, types, static)


def read_model(
    given: Any,
    example: tuple[Any, Any, Any] = (None, None, None),
    *,
    operators: Supplied | None = None,
    max_steps: int | None = None,
    return_buffers: bool = False,
) -> Model:
    """`example` is a module's arguments, keywords and dynamic shapes."""
    if isinstance(given, torch.nn.Module):
        name, (program, branches), problems = type(given).__name__, exporting.export(given, *example), []
    else:
        if any(each is not None for each in example):
            raise InputError("an exported program has its example and its dynamic shapes already; leave them out")
        if not isinstance(given, ExportedProgram | Source | str) and not hasattr(given, "__fspath__"):
            raise InputError(f"expected a torch.nn.Module, an ExportedProgram or a .pt2 file, got {brief(given)}")
        source = given if isinstance(given, ExportedProgram | Source) else read_file(given)
        name = "the program" if isinstance(source, ExportedProgram) else source.name
        program = source if isinstance(source, ExportedProgram) else exporting.read_program(source)
        branches, problems = [], list(autograd.custom_functions(program))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch warns of its own code.
        reader = _Reader(program, operators or {}, max_steps, return_buffers)
    reader.graph.trace(lambda: reader.result(branches), [])
    if problems := [*problems, *autograd.lost_blocks(program), *reader.translation.problems]:
        raise refusal(name, problems)
    graph = without_masked_reads(reader.graph.finalize().set_as_main())
    require_within_limits(graph, "load")
    graph = simplify(graph, [fusions.gelu], fast_math=False)  # Spelled out, its gradient would keep five arrays.
    return Model(graph, reader.inputs, reader.outputs, {key: reader.names[key] for key in program.state_dict})


class _Reader:
    def __init__(self, program: ExportedProgram, supplied: Supplied, max_steps: int | None, has_updates: bool) -> None:
        self._original, self._program = program, decomposed(autograd.with_explicit_gradients(program), supplied)
        self.graph, self._sizes = Context().create_graph(), Sizes()
        self.translation = Translation(self.graph, self._sizes, supplied, max_steps)
        self._tensors: dict[str, Any] = {**program.state_dict, **program.constants}
        first: dict[Any, str] = {}
        self.names = {name: first.setdefault(_identity(x) or name, name) for name, x in self._tensors.items()}

        signature = self._program.graph_signature
        self._placeholders = self._program.graph.find_nodes(op="placeholder")
        args, keywords = _layout(
            program.call_spec.in_spec, signature.input_specs, InputKind.USER_INPUT
        ).members.values()
        names = _argument_names(program, len(args.members))
        self.inputs = Container("dict", "call", dict(zip(names, args.members.values(), strict=True)) | keywords.members)
        self.outputs = _layout(program.call_spec.out_spec, signature.output_specs, OutputKind.USER_OUTPUT)
        if has_updates:
            kinds = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
            changed = {self.names[str(x.target)]: at for at, x in enumerate(signature.output_specs) if x.kind in kinds}
            self.outputs = Container("tuple", "tuple", {0: self.outputs, 1: Container("dict", "dict", changed)})

    def result(self, branches: Sequence[Any]) -> Any:
        given = self._add_inputs(branches)
        specs = self._program.graph_signature.input_specs
        stored = {str(spec.target): spec.kind for spec in specs if spec.kind in _STORED}
        parameters = {name: self._parameter(name, stored[name]) for name in self._tensors if name in stored}
        for position, spec in enumerate(specs):
            if spec.kind in _STORED:
                given[position] = parameters[str(spec.target)]
            elif spec.kind is InputKind.CONSTANT_TENSOR:
                given[position] = functools.partial(self._constant, str(spec.target))
            elif spec.kind is InputKind.TOKEN:  # It orders effects, as the order of our nodes does.
                given[position] = lambda: self.graph.zeros(f32[0])
            elif spec.kind is InputKind.CUSTOM_OBJ:
                raise UnsupportedError(f"{spec.target!r} is a TorchScript object, which a graph cannot hold")
            elif position not in given:
                given[position] = getattr(spec.arg, "value", None)
        kept = [position for position, _ in calling.paths(self.outputs)]
        results = self.translation.run(self._program.graph_module, [given[at] for at in range(len(specs))], kept)
        if self.translation.problems:
            return ()
        return calling.built(self.outputs, dict(zip(kept, map(self.graph.as_node, results), strict=True)).__getitem__)

    def _constant(self, name: str) -> Node:
        return self.graph.as_node(to_array(self._program.constants[name]))

    def _parameter(self, name: str, kind: InputKind) -> Node:
        if self.graph.has_name(name := self.names[name]):
            if (known := self.graph.retrieve_node(name)).op != "Parameter":
                raise UnsupportedError(f"{name!r} names both an argument and a weight; rename one")
            return known
        tensor = self._tensors[name]
        return self.graph.parameter(
            name, to_array(tensor), trainable=kind is InputKind.PARAMETER and tensor.requires_grad
        )

    def _add_inputs(self, branches: Sequence[Any]) -> dict[int, Any]:
        """Gives the nodes by their placeholders' positions, and checks their sizes."""
        labels = {position: label_of(str(path)) for position, path in calling.paths(self.inputs)}
        examples = {position: self._placeholders[position].meta["val"] for position in labels}
        for position, example in examples.items():
            if not isinstance(example, torch.Tensor):
                raise UnsupportedError(f"the argument {labels[position]} is a dynamic number; make it a tensor")
        self._sizes.name_inputs({labels[position]: example.shape for position, example in examples.items()})
        types = {at: ArrayType(tuple(map(self._sizes.of, x.shape)), scalar_of(x.dtype)) for at, x in examples.items()}
        nodes: dict[int, Node] = {}
        for name, layout in self.inputs.varying.items():
            node = self.graph.input(_type_of(calling.built(layout, types.__getitem__)), name)
            nodes.update(
                zip((position for position, _ in calling.paths(layout)), tree_leaves(node.unpack()), strict=True)
            )
        add_guards(
            self.graph, self._original, branches, self._sizes, {labels[at]: of.shape for at, of in types.items()}
        )
        return nodes


def _layout(spec: Any, entries: Sequence[Any], kind: Any) -> Any:
    """Gives the containers around the entries of a signature that are the user's."""
    own = ((position, entry.arg) for position, entry in enumerate(entries) if entry.kind is kind)
    return calling.layout_of(spec, (Fixed(x.value) if isinstance(x, ConstantArgument) else at for at, x in own))


def _argument_names(program: ExportedProgram, number: int) -> list[str]:
    signature = program.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or []
    return [names[position] if position < len(names) else f"args_{position}" for position in range(number)]


def _type_of(types: Any) -> Type:
    if isinstance(types, dict):
        return named_tuple_type({name: _type_of(each) for name, each in types.items()})
    return tuple_type(list(map(_type_of, types))) if isinstance(types, tuple) else types


def _identity(tensor: Any) -> Any:
    """Tied weights are one view of the same memory, also when they come from a file."""
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or not tensor.data_ptr():
        return None
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.requires_grad
