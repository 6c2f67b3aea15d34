"""Lowering one graph, for one list of input types, to a serialised `jax.export` module."""

import bisect
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import refine_polymorphic_shapes

from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import Error, UnsupportedError
from ir.passes.exposing import exposed_up_to
from ir.types import Type
from ir.values import Array
from ir.values.host import to_host
from lower.artifacts import preparation
from lower.artifacts.assumptions import Assumptions, assumptions_of, with_least_sizes
from lower.artifacts.contents import Module, flatten, unflatten
from lower.artifacts.signatures import sample_types, symbolic_refusal, symbolic_types
from lower.calls.options import Options
from lower.kernels import reducing
from lower.lowering.program import Program
from lower.passes.pipeline import prepare_program
from lower.runtime import status, x64


class ModuleExporter:
    def __init__(self, options: Options, platforms: list[str], gradient: bool, constraints: list[str]) -> None:
        self.platforms, self.constraints = platforms, constraints
        self.checks = status.CheckTable()
        self._options, self._gradient = options, gradient

    def module(self, graph: Graph, types: list[Type]) -> Module:
        if all(of.is_concrete for of in types):
            return self._module(graph, types, Assumptions())
        assumed = assumptions_of(graph)
        try:
            return self._module(graph, types, assumed)
        except UnsupportedError:
            if (narrower := with_least_sizes(assumed, graph)) == assumed:
                raise
        return self._module(graph, types, narrower)

    def _module(self, graph: Graph, types: list[Type], assumed: Assumptions) -> Module:
        is_symbolic = not all(of.is_concrete for of in types)
        sized = symbolic_types(types, self.constraints, assumed) if is_symbolic else types
        try:
            prepared = prepare_program(graph, self._options.request(sized, is_exported=True))
        except Exception as error:
            if is_symbolic:
                raise symbolic_refusal(error) from error
            raise
        preparation.refuse_host_ops(prepared)
        function = self._function(prepared)
        sample = sample_types(types, self.constraints, assumed) if is_symbolic else None
        try:
            serialized = self._serialize(function, sample, self._gradient)
        except Exception as error:
            if isinstance(error, UnsupportedError) or (isinstance(error, Error) and not is_symbolic):
                raise
            raise self._refusal(error, prepared, sample, is_symbolic) from error
        output = (graph if is_symbolic else prepared).get_output_node().type
        names = [str(node.name) for node in prepared.parameter_nodes]
        return Module(serialized, types, output, names, function.constants, function.has_checks, lambda: graph, assumed)

    def _function(self, graph: Graph) -> "_FlatFunction":
        return _FlatFunction(Program(graph, self._options.precision, self.checks))

    def _serialize(self, function: "_FlatFunction", sample: list[Type] | None, gradient: bool) -> bytes:
        def lower_both_passes() -> bytes:
            arguments = function.arguments()
            main = function.guarded_main if reducing.needs_guards() else function.main
            exported = jax.export.export(jax.jit(main), platforms=self.platforms)(*arguments)
            if sample is not None:
                _try_sizes(exported, [*arguments[:2], *abstract_arrays(sample)])
            return bytes(exported.serialize(vjp_order=int(gradient)))

        widens = not x64.is_enabled() and not self._options.x32
        with jax.enable_x64(not self._options.x32):
            return (x64.widened(lower_both_passes) if widens else lower_both_passes)()

    def _refusal(self, error: Exception, graph: Graph, sample: list[Type] | None, is_symbolic: bool) -> Error:
        """JAX's late failures name no node, so the first that fails is found by exporting parts of the graph."""
        nodes = graph.get_nodes()

        def fails(last: Node) -> bool:
            try:
                self._serialize(self._function(exposed_up_to(last)), sample, self._gradient)
            except Exception:
                return True
            return False

        culprit = nodes[min(bisect.bisect_left(nodes, True, key=fails), len(nodes) - 1)]
        if is_symbolic:
            return symbolic_refusal(error, culprit)
        what = f"{culprit.describe()} with its gradient" if self._gradient else culprit.describe()
        return UnsupportedError(f"JAX cannot export {what} for {', '.join(self.platforms)}: {error}")


def _try_sizes(exported: Any, arguments: list[Any]) -> None:
    """XLA cannot carry sizes through every operation, and would otherwise say so only on the serving machine."""
    lowered = jax.jit(exported.call).trace(*arguments).lower(lowering_platforms=exported.platforms[:1])
    refine_polymorphic_shapes(lowered.as_text().encode(), enable_shardy=True)


class _FlatFunction:
    """A program on plain lists of arrays, so that its caller needs none of our classes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.constants = program.large_constants
        self._parameters = {str(node.name): node.type for node in program.graph.parameter_nodes}
        self._stored = [*self._parameters.values(), *(stored.type for stored in self.constants)]
        self._inputs = [node.type for node in program.graph.inputs]
        self.has_checks = False

    def arguments(self) -> list[Any]:
        return [abstract_arrays(self._stored), jax.ShapeDtypeStruct((2,), np.uint32), *abstract_arrays(self._inputs)]

    def main(self, stored: list[Array], key: Array, *inputs: Array) -> tuple[list[Array], Array]:
        arrays = iter([*stored, *inputs])

        def take(of: Type) -> Any:
            return unflatten(of, lambda leaf: next(arrays))

        parameters = {name: take(of) for name, of in self._parameters.items()}
        constants = [take(constant.type) for constant in self.constants]
        result, failure = self._program.run(parameters, constants, key, [to_host(take(of), of) for of in self._inputs])
        self.has_checks = failure is not None
        return flatten([result]), jnp.asarray(status.OK) if failure is None else failure

    def guarded_main(self, stored: list[Array], key: Array, *inputs: Array) -> tuple[list[Array], Array]:
        return self.main(stored, key, *inputs)


GUARDED_NAME = _FlatFunction.guarded_main.__name__
"""The name of a module whose reductions are isolated, as every JAX before 0.12.1 writes them."""


def abstract_arrays(types: Iterable[Type]) -> list[jax.ShapeDtypeStruct]:
    return flatten(unflatten(of, lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.scalar.dtype)) for of in types)
