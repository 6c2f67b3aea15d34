"""`lower.export`: lowering a graph for several platforms, none of which need be present."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
from jax import lax

from ir.core.context import runnable_graph
from ir.core.graph import Graph
from ir.core.registry.operation import Effect
from ir.errors import Error, InputError, UnsupportedError, brief, suggest
from ir.formats.files import warn_if_named_onnx
from ir.formats.models import Model, growths_of
from ir.formats.storage import FilePath, as_path
from ir.passes.masks import without_masked_reads
from ir.passes.narrowing import narrow
from ir.passes.precision import half_type
from ir.passes.specialize import specialize_inputs
from ir.rewrite.pattern import Pattern
from ir.types import ScalarType, Type
from ir.types.dimensions import dimension_names, substitute
from lower.artifacts import contents, preparation
from lower.artifacts.contents import Artifact, Module, Parameter, Settings
from lower.artifacts.masking import listed_buckets, masked_modules
from lower.artifacts.modules import ModuleExporter
from lower.artifacts.signatures import common_type, listed_inputs, listed_types, with_declared_names
from lower.calls.compiler import model_of
from lower.calls.options import Options, Precision
from lower.passes.pipeline import require_exportable

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
DEFAULT_PLATFORMS = ("cpu", "cuda", "tpu")

_Variant = tuple[Graph, list[Type]]
"""A graph, and the input types that one module is to take."""
_MAX_EMPTY_MODULES = 4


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
    buckets: Mapping[str, Sequence[int]] | None = None,
) -> None:
    """Writes one file that `load_exported`, `lower run` or JAX alone can run. A failure leaves an old file whole.

    Args:
        graph: a finalized graph, a compiled or loaded model, or a list of graphs that differ only in their sizes.
        platforms: any of "cpu", "cuda", "rocm" and "tpu".
        signatures: the input types to serve, with the tuned kernels. Each is a list with a type for each input, or a
            dict such as `{"batch": 8}`. Without them, named and unknown dimensions stay symbolic.
        constraints: what holds for symbolic dimensions, such as "length >= 3", where an op needs to know.
        gradient: also stores the backward pass, for `jax.grad` of the reloaded function.
        buckets: a list of sizes for each dimension name. Each module then serves all sizes up to its own, exactly.

    The other options are those of `lower.compile`.
    """
    path = as_path(path)
    if not isinstance(gradient, bool):
        raise InputError(f"gradient: expected True or False, got {brief(gradient)}")
    word = precision.name.lower() if isinstance(precision, lax.Precision) else precision
    settings = Settings(word, None if dtype is None else half_type(dtype).name, optimize, fast_math)
    options = Options.checked(x32=x32, patterns=patterns, **vars(settings))
    exporter = ModuleExporter(options, _checked_platforms(platforms), gradient, _strings(constraints, "constraints"))
    if buckets is not None and (signatures is not None or exporter.constraints):
        raise InputError("buckets say which sizes to serve, so they go with neither signatures nor constraints")
    variants = _variants(graph, signatures, x32)
    graphs = list(dict.fromkeys(each for each, _ in variants))
    if exporter.constraints and all(of.is_concrete for _, types in variants for of in types):
        raise InputError("constraints are for symbolic dimensions, and this export has none; leave them out")
    general = None if signatures is None else _general_graph(model_of(graph), variants, x32)
    kept = graphs if general is None else [general]
    input_names, parameters = _input_names(graphs), _parameters([*graphs, *kept])
    input_types = [common_type([g.inputs[i].type for g in kept], f"input {i}") for i in range(len(input_names))]
    if signatures is not None and general is None and (model := model_of(graph)).is_translated:
        input_types = with_declared_names(input_types, model, graphs)
    output_type = common_type([each.get_output_node().type for each in kept], "the output")
    listed, growths = None if buckets is None else listed_buckets(buckets, kept[0]), growths_of(kept[0])
    if listed is not None:
        modules = masked_modules(kept[0], listed, growths, exporter, options, gradient)
    else:
        modules = [exporter.module(*variant) for variant in variants]
        modules += [module for variant in variants for module in _empty_modules(exporter, *variant)]
    if general is not None:
        modules = [replace(module, kept=lambda: general) for module in modules]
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
        buckets={} if listed is None else listed.sizes,
        growths={} if listed is None else growths,
    )
    warn_if_named_onnx(path, "lower.export writes an artifact")
    contents.write(artifact, path)


def _empty_modules(exporter: ModuleExporter, graph: Graph, types: list[Type]) -> Iterator[Module]:
    """A size of 0 is served by the kept graph. One with custom ops may not load, so it gets a module for each name."""
    if any(node.definition.is_custom for node in preparation.nodes_of(graph)) and not exporter.constraints:
        for name in dimension_names(types)[:_MAX_EMPTY_MODULES]:
            with contextlib.suppress(Error):  # Then the graph takes no such size.
                yield exporter.module(graph, [substitute(of, {name: 0}) for of in types])


def _strings(given: Any, option: str) -> list[str]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{option}: expected a list of strings, got {brief(given)}")
    return items


def _checked_platforms(given: Any) -> list[str]:
    platforms = list(dict.fromkeys("cuda" if name == "gpu" else name for name in _strings(given, "platforms")))
    for name in platforms or [""]:
        if name not in PLATFORMS:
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
    elif (model := model_of(given)).is_general or signatures is None:
        graphs = [model.declared_graph()]
    else:
        graphs, signatures = [model.graph_for(listed_inputs(model, each)) for each in signatures], None
    graphs = [without_masked_reads(narrow(each) if x32 else each) for each in graphs]
    for each in graphs:
        require_exportable(each)
    if signatures is None:
        variants = [(graph, [node.type for node in graph.inputs]) for graph in graphs]
    else:
        variants = [(graphs[0], listed_types(graphs[0], signature)) for signature in signatures]
    if len(graphs) > 1 and len({tuple(types) for _, types in variants}) < len(variants):
        raise InputError("two of the graphs take the same input types, so a call could not choose between them")
    return list({tuple(types): (graph, types) for graph, types in variants}.values())


def _general_graph(model: Model, variants: Sequence[_Variant], x32: bool) -> Graph | None:
    """Gives the graph for all sizes of a model that is translated for each signature, if that serves these too."""
    if not model.is_translated:
        return None
    try:
        general = without_masked_reads(narrow(model.declared_graph()) if x32 else model.declared_graph())
        require_exportable(general)
        for graph, types in variants:
            if len(types) != len(general.inputs):
                return None
            if specialize_inputs(general, types).get_output_node().type != graph.get_output_node().type:
                return None
    except (InputError, UnsupportedError):
        return None
    return general


def _input_names(graphs: Sequence[Graph]) -> list[str | None]:
    first, *others = ([node.name for node in graph.inputs] for graph in graphs)
    for names in others:
        if names != first:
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
        others = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
        warnings.warn(f"an artifact cannot print, so Print is dropped: {nodes[0].describe()}{others}", stacklevel=3)
