"""Opening the model that a command names, in any format, and its graph for given inputs or sizes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from absl import flags

from ir.core.graph import Graph
from ir.core.registry.operation import Effect
from ir.errors import GraphError, InputError, UnsupportedError
from ir.formats.files import format_of
from ir.formats.models import Model
from ir.formats.storage import Source
from ir.passes.masks import without_masked_reads
from ir.passes.precision import to_half
from ir.passes.specialize import is_concrete, specialize, specialize_inputs
from ir.types import Type
from ir.values import Value
from lower.artifacts import archive, contents
from lower.cli import sizes
from lower.cli.command import UsageError, model_source, read_argument
from lower.cli.inputs import read_input_files


class Job(NamedTuple):
    graph: Graph
    """It has the sizes of the inputs, unless it runs in stages."""
    inputs: list[Value]
    declared: Sequence[Type]
    """The types of those inputs, with any named dimensions."""
    model: Model
    given: list[Value]
    """The model's own inputs."""
    buckets: Any = None
    """Those that an artifact was exported with."""


def define_flags(flag_values: flags.FlagValues, *, has_inputs: bool = False, has_shapes: bool = True) -> None:
    flags.DEFINE_string("parameters", None, "The HDF5 file with the arrays of NN YAML.", flag_values=flag_values)
    if has_inputs:
        flags.DEFINE_string("condition", None, "Which condition to take from HDF5 inputs.", flag_values=flag_values)
    if has_shapes:
        about = "The next input's shape (8,3), a named input's (x=8,3), or a dimension's size (batch=8). Repeat it."
        flags.DEFINE_multi_string("shape", [], about, flag_values=flag_values)


def open_model(source: Source, options: flags.FlagValues) -> Model:
    """An artifact stands for the graph that it keeps."""
    format = None if archive.recognises(source) else format_of(source)
    if options.parameters is None:
        return Model(contents.read(source).first_graph()) if format is None else format.open(source)
    if format is None or format.open_with_parameters is None:
        raise UsageError(
            f"--parameters is only for a model with its arrays in a second file, which {source.name} is not"
        )
    return format.open_with_parameters(source, read_argument(options.parameters))


def load_graph(arguments: Sequence[str], options: flags.FlagValues) -> Graph:
    """Gives the graph of the model that the only argument names, at the sizes of --shape."""
    model = open_model(model_source(arguments), options)
    return graph_at(model, sizes.input_types(model, options.shape))


def graph_at(model: Model, types: Sequence[Type]) -> Graph:
    """Named dimensions stay where they can. Otherwise a size that the types leave open is 1."""
    is_declared = list(types) == [node.type for node in model.outline.inputs]
    if model.is_general:
        return model.outline if is_declared else specialize_inputs(model.outline, sizes.closed(types))
    try:
        return model.graph_for(types)
    except GraphError as error:
        if not is_declared:
            raise
        raise InputError(f"{error}; the file tells no shapes, so give that of each input with --shape") from None
    except (InputError, UnsupportedError):
        if not model.is_translated or all(each.is_concrete for each in types):
            raise
    return model.graph_for(sizes.closed(types))


def redeclared(model: Model, types: Sequence[Type]) -> Model:
    """Gives the model as if it declared these types."""
    return model if model.is_translated else Model(graph_at(model, types))


def sized_graph(model: Model, types: Sequence[Type]) -> Graph:
    """Gives a graph in which all types are concrete, but for sizes from data."""
    types = sizes.closed(types)
    return specialize_inputs(without_masked_reads(model.graph_for(types)), types)


def load_job(arguments: Sequence[str], options: flags.FlagValues) -> Job:
    """Reads the model that the first argument names, and its inputs from the others."""
    source = model_source(arguments[:1])
    if archive.recognises(source) and options.parameters is None:
        return _artifact_job(contents.read(source), arguments[1:], options)
    return _job(open_model(source, options), arguments[1:], options)


def _job(model: Model, files: Sequence[str], options: flags.FlagValues) -> Job:
    graph, inputs, types, given = read_input_files(model, files, options.seed, options.condition)
    declared: dict[str | None, Type] = {node.name: node.type for node in model.outline.inputs if node.name is not None}
    named = [declared.get(node.name, node.type) for node in graph.inputs]
    if not is_concrete(graph) and Effect.SIZES not in (graph := without_masked_reads(graph)).effects:
        graph = specialize(graph, types)
    return Job(graph, inputs, named, model, given)


def _artifact_job(artifact: contents.Artifact, files: Sequence[str], options: flags.FlagValues) -> Job:
    """It runs the stored module, unless a flag must see the graph's own nodes, as those of `compare` do."""
    from lower.artifacts.loading import model_for_buckets  # Which imports JAX.

    given = options.flag_values_dict()
    model, buckets = model_for_buckets(artifact, bool(given.get("buckets")), given.get("device")), artifact.buckets
    job = _job(model, files, options)._replace(buckets=buckets or None)
    if given.get("engine") != "reference" and not any(map(given.get, ["check-overflow", "trace-nan", "trials"])):
        return job
    types = [node.type for node in job.graph.inputs]
    graph = specialize(without_masked_reads(artifact.module_for(types)[0].kept()), types)
    if artifact.settings.dtype is not None and not given.get("dtype"):
        graph = to_half(graph, artifact.settings.dtype)
    return job._replace(graph=graph)
