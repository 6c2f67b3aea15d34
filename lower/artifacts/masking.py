"""The modules of an export with buckets: a padded one for each choice of capacities."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ir.core.graph import Graph
from ir.errors import GraphError, InputError, UnsupportedError
from ir.formats.models import Model
from ir.padding.sizes import NoRule, Shared
from ir.types import Dim
from ir.types.dimensions import dimension_names, dims_of
from lower.artifacts.assumptions import Assumptions
from lower.artifacts.contents import Module
from lower.artifacts.modules import ModuleExporter
from lower.calls.buckets import Buckets, foreseen_sizes
from lower.calls.options import Options
from lower.calls.padded_runs import padded_stage


def listed_buckets(given: Any, graph: Graph) -> Buckets:
    types = [node.type for node in graph.inputs]
    if None in dims_of(types):
        raise InputError("buckets: an artifact needs a name for each open dimension of its inputs")
    buckets = Buckets(given, types)
    for name in dimension_names(types):
        if name not in buckets.sizes:
            raise InputError(f"buckets: an artifact needs a list of sizes for each name, as in {{{name!r}: [1, 8]}}")
    return buckets


def masked_modules(
    graph: Graph,
    buckets: Buckets,
    growths: Mapping[str, Dim],
    exporter: ModuleExporter,
    options: Options,
    gradient: bool,
) -> list[Module]:
    modules: dict[Any, Module] = {}
    for sizes in foreseen_sizes(Model(graph), buckets, {}):
        for capacities in buckets.foreseen(sizes, growths):
            fixed = {name: size for name, size in sizes.items() if name not in capacities}
            if (key := (*fixed.items(), None, *capacities.items())) in modules:
                continue
            try:
                padded = padded_stage(graph, fixed, capacities, Shared(gradient), options, lambda graph: graph)
            except NoRule as refusal:
                raise UnsupportedError(f"{refusal}; export it with signatures, or with symbolic sizes") from None
            except GraphError as error:
                raise InputError(f"buckets: with the sizes {fixed}: {error}") from None
            program = padded.without_reports()
            module = exporter.module(program, [node.type for node in program.inputs])
            assumed = Assumptions(margins=padded.margins)
            modules[key] = replace(module, kept=lambda: graph, assumed=assumed, padded=padded.names)
    return list(modules.values())
