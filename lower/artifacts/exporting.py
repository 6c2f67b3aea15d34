"""`lower.export`: lowering a graph for several platforms, none of which need be present."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import refine_polymorphic_shapes

from ir.context import Context, runnable_graph
from ir.errors import Error, InputError, UnsupportedError, brief, suggest
from ir.formats.storage import FilePath, as_path
from ir.graph import Graph
from ir.host import to_host
from ir.narrowing import narrow
from ir.precision import half_type
from ir.registry.operation import Effect
from ir.rewrite.pattern import Pattern
from ir.types import ScalarType, Type
from ir.values import Array
from lower import status, x64
from lower.artifacts import contents, preparation
from lower.artifacts.contents import Artifact, Module, Parameter, Settings, flatten, unflatten
from lower.artifacts.signatures import common_type, listed_types, sample_types, symbolic_refusal, symbolic_types
from lower.options import Options, Precision
from lower.program import Program

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
DEFAULT_PLATFORMS = ("cpu", "cuda", "tpu")

_Variant = tuple[Graph, list[Type]]
"""A graph, and the input types that one module is to take."""


def export(
    graph: Any,
    path: FilePath,
    platforms: Iterable[str] = DEFAULT_PLATFORMS,
    *,
    signatures: Iterable[Any] | None = None,
    constraints: Iterable[str] = (),
    gradient: bool = False,
    dtype: str | ScalarType | None = None,
    precision: Precision = "highest",
    x32: bool = False,
    optimize: bool = True,
    patterns: Iterable[Pattern] | None = None,
    fast_math: bool = False,
) -> None:
    """Writes one file that `load_exported`, `lower run` or JAX alone can run. A failure leaves an old file whole.

    Args:
        graph: a finalized graph, an ONNX model, or a list of graphs that differ only in their sizes.
        platforms: any of "cpu", "cuda", "rocm" and "tpu".
        signatures: the input types to serve, with the tuned kernels. Each is a list with a type for each input, or a
            dict such as `{"batch": 8}`. Without them, named and unknown dimensions stay symbolic.
        constraints: what holds for symbolic dimensions, such as "length >= 3", where an op needs to know.
        gradient: also stores the backward pass, for `jax.grad` of the reloaded function.

    The other options are those of `lower.compile`.
    """
    path = as_path(path)
    if not isinstance(gradient, bool):
        raise InputError(f"gradient: expected True or False, got {brief(gradient)}")
    word = precision.name.lower() if isinstance(precision, lax.Precision) else precision
    settings = Settings(word, None if dtype is None else half_type(dtype).name, optimize, fast_math)
    options = preparation.options_of(settings, patterns, x32)
    exporter = _Exporter(options, _checked_platforms(platforms), gradient, _strings(constraints, "constraints"))
    variants = _variants(graph, signatures, x32)
    graphs = list(dict.fromkeys(each for each, _ in variants))
    if exporter.constraints and all(of.is_concrete for _, types in variants for of in types):
        raise InputError("constraints are for symbolic dimensions, and this export has none; leave them out")
    input_names, parameters = _input_names(graphs), _parameters(graphs)
    input_types = [common_type([g.inputs[i].type for g in graphs], f"input {i}") for i in range(len(input_names))]
    output_type = common_type([each.get_output_node().type for each in graphs], "the output")
    modules = [exporter.module(*variant) for variant in variants]
    _warn_of_prints(graphs[0])
    artifact = Artifact(
        name=str(path),
        jax_version=jax.__version__,
        platforms=exporter.platforms,
        has_gradient=gradient,
        is_random=any(Effect.RANDOM in each.effects for each in graphs),
        settings=settings,
        constraints=exporter.constraints,
        input_names=input_names,
        input_types=input_types,
        output_type=output_type,
        parameters=parameters,
        messages=exporter.checks.messages,
        modules=modules,
    )
    contents.write(artifact, path)


def _strings(given: Any, option: str) -> list[str]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{option}: expected a list of strings, got {brief(given)}")
    return items


def _checked_platforms(given: Any) -> list[str]:
    platforms = list(dict.fromkeys("cuda" if name == "gpu" else name for name in _strings(given, "platforms")))
    for name in (name for name in platforms or [""] if name not in PLATFORMS):
        hint = suggest(name, PLATFORMS) if name else ""
        raise InputError(f"platforms: expected some of {', '.join(PLATFORMS)}, got {brief(name or given)}{hint}")
    return platforms


def _variants(given: Any, signatures: Any, x32: bool) -> list[_Variant]:
    if signatures is not None:
        is_list = isinstance(signatures, Iterable) and not isinstance(signatures, str | Mapping)
        if not is_list or not (signatures := list(signatures)):
            raise InputError(f'signatures: expected a list such as [{{"batch": 8}}], got {brief(signatures)}')
    if isinstance(given, list | tuple) and given and signatures is None:
        graphs = list(map(runnable_graph, given))
    elif not isinstance(given, Graph | Context) and callable(getattr(given, "graph", None)):
        graphs, signatures = list(_imported(given, signatures)), None
    else:
        graphs = [runnable_graph(given)]
    graphs = list(map(narrow, graphs)) if x32 else graphs
    if signatures is None:
        variants = [(graph, [node.type for node in graph.inputs]) for graph in graphs]
    else:
        variants = [(graphs[0], listed_types(graphs[0], signature)) for signature in signatures]
    if len(graphs) > 1 and len({tuple(types) for _, types in variants}) < len(variants):
        raise InputError("two of the graphs take the same input types, so a call could not choose between them")
    return list({tuple(types): (graph, types) for graph, types in variants}.values())


def _imported(model: Any, signatures: list[Any] | None) -> Iterator[Graph]:
    if signatures is None:
        raise InputError(f"{model!r} has a graph only for given sizes; list its inputs' types with signatures=")
    for signature in signatures:
        if isinstance(signature, Mapping):
            yield model.graph(**signature)
        else:
            yield model.graph(*(signature if isinstance(signature, list | tuple) else [signature]))


def _input_names(graphs: Sequence[Graph]) -> list[str | None]:
    first, *others = ([node.name for node in graph.inputs] for graph in graphs)
    for names in (names for names in others if names != first):
        raise InputError(f"the graphs must have the same inputs, got {first} and {names}")
    return first


def _parameters(graphs: Sequence[Graph]) -> dict[str, Parameter]:
    parameters: dict[str, Parameter] = {}
    for node in (node for graph in graphs for node in graph.parameter_nodes):
        parameter = Parameter(node.attrs["value"], node.attrs["trainable"])
        if parameters.setdefault(str(node.name), parameter) != parameter:
            raise InputError(f"the graphs must share their parameters, but differ in {node.name!r}")
    return parameters


def _warn_of_prints(graph: Graph) -> None:
    if Effect.ORDERED in graph.effects:
        nodes = [node for node in preparation.nodes_of(graph) if Effect.ORDERED in node.effects and not node.subgraphs]
        others = f" and {len(nodes) - 1} more" * (len(nodes) > 1)
        warnings.warn(f"an artifact cannot print, so Print is dropped: {nodes[0].describe()}{others}", stacklevel=3)


class _Exporter:
    def __init__(self, options: Options, platforms: list[str], gradient: bool, constraints: list[str]) -> None:
        self.platforms, self.constraints = platforms, constraints
        self.checks = status.CheckTable()
        self._options, self._gradient = options, gradient

    def module(self, graph: Graph, types: list[Type]) -> Module:
        is_symbolic = not all(of.is_concrete for of in types)
        sized = symbolic_types(types, self.constraints) if is_symbolic else types
        try:
            program = Program(preparation.prepare(graph, sized, self._options), self._options.precision, self.checks)
        except Exception as error:
            if is_symbolic:
                raise symbolic_refusal(error) from error
            raise
        preparation.refuse_host_ops(program.graph)
        serialized, has_checks = self._serialize(program, types, is_symbolic)
        output = (graph if is_symbolic else program.graph).get_output_node().type
        names = [str(node.name) for node in program.graph.parameter_nodes]
        return Module(serialized, types, output, names, program.large_constants, has_checks, lambda: graph)

    def _serialize(self, program: Program, types: list[Type], is_symbolic: bool) -> tuple[bytes, bool]:
        function = _FlatFunction(program)

        def lower_both_passes() -> bytes:
            exported = jax.export.export(jax.jit(function.main), platforms=self.platforms)(*function.arguments())
            if is_symbolic and (sample := sample_types(types, self.constraints)) is not None:
                _try_sizes(exported, [*function.arguments()[:2], *abstract_arrays(sample)])
            return bytes(exported.serialize(vjp_order=int(self._gradient)))

        widens = not x64.is_enabled() and not self._options.x32
        try:
            with jax.enable_x64(not self._options.x32):
                return (x64.widened(lower_both_passes) if widens else lower_both_passes)(), function.has_checks
        except Exception as error:
            if isinstance(error, UnsupportedError) or (isinstance(error, Error) and not is_symbolic):
                raise
            if is_symbolic and (not function.is_traced or isinstance(error, jax.errors.InconclusiveDimensionOperation)):
                raise symbolic_refusal(error) from error
            what = "the graph and its gradient" if self._gradient else "the graph"
            raise UnsupportedError(f"JAX cannot export {what} for {', '.join(self.platforms)}: {error}") from error


def _try_sizes(exported: Any, arguments: list[Any]) -> None:
    """XLA cannot carry sizes through every operation, and would otherwise say so only on the serving machine."""
    lowered = jax.jit(exported.call).trace(*arguments).lower(lowering_platforms=exported.platforms[:1])
    try:
        refine_polymorphic_shapes(lowered.as_text(debug_info=True).encode(), enable_shardy=True)
    except jax.errors.JaxRuntimeError as error:
        raise symbolic_refusal(error) from error


class _FlatFunction:
    """A program on plain lists of arrays, so that its caller needs none of our classes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._parameters = {str(node.name): node.type for node in program.graph.parameter_nodes}
        self._stored = [*self._parameters.values(), *(stored.type for stored in program.large_constants)]
        self._inputs = [node.type for node in program.graph.inputs]
        self.is_traced = self.has_checks = False

    def arguments(self) -> list[Any]:
        return [abstract_arrays(self._stored), jax.ShapeDtypeStruct((2,), np.uint32), *abstract_arrays(self._inputs)]

    def main(self, stored: list[Array], key: Array, *inputs: Array) -> tuple[list[Array], Array]:
        arrays = iter([*stored, *inputs])

        def take(of: Type) -> Any:
            return unflatten(of, lambda leaf: next(arrays))

        parameters = {name: take(of) for name, of in self._parameters.items()}
        constants = [take(constant.type) for constant in self._program.large_constants]
        result, failure = self._program.run(parameters, constants, key, [to_host(take(of), of) for of in self._inputs])
        self.is_traced, self.has_checks = True, failure is not None
        return flatten([result]), jnp.asarray(status.OK) if failure is None else failure


def abstract_arrays(types: Iterable[Type]) -> list[jax.ShapeDtypeStruct]:
    return flatten(unflatten(of, lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.scalar.dtype)) for of in types)
