"""The passes between a user's graph and its lowering, by name and in order. This module does not import JAX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.origins import origin
from ir.core.registry.counting import CountingOp, first_counting_node
from ir.core.registry.operation import Effect
from ir.errors import UnsupportedError
from ir.padding.padder import pad_graph
from ir.padding.sizes import NoRule, Shared
from ir.passes.masks import without_masked_reads
from ir.passes.precision import to_half
from ir.passes.quieting import without_prints
from ir.passes.specialize import is_concrete, needs_stages, specialize_inputs
from ir.rewrite.optimizer import simplify
from ir.rewrite.pattern import Pattern
from ir.types import ScalarType, Type
from ir.types.dimensions import dimension_names
from lower.passes.channels import with_channels_last
from lower.passes.fences import with_fences
from lower.passes.quantized import with_byte_products
from lower.passes.rows import without_unread_rows
from lower.passes.streams import with_merged_streams


@dataclass(frozen=True)
class Request:
    """What a program is wanted for. A pass that it gives nothing to do leaves the graph as it is."""

    types: Sequence[Type]
    """The types of the inputs. Under export, their sizes may be JAX's symbols."""
    patterns: list[Pattern] | None = None
    fast_math: bool = False
    dtype: ScalarType | None = None
    is_exported: bool = False

    @property
    def is_symbolic(self) -> bool:
        return not all(isinstance(dim, int) for of in self.types for leaf in of.leaves() for dim in leaf.shape)


def _specialized(graph: Graph, request: Request) -> Graph:
    return graph if request.is_symbolic or is_concrete(graph) else specialize_inputs(graph, request.types)


def _optimized(graph: Graph, request: Request) -> Graph:
    return graph if request.patterns is None else simplify(graph, request.patterns, request.fast_math)


def _exported(graph: Graph, request: Request) -> Graph:
    """Patterns know of names but not of JAX's symbols, so a graph gets those only once it has been rewritten."""
    graph = specialize_inputs(graph, request.types) if request.is_symbolic else graph
    return without_prints(graph) if request.is_exported else graph


def _bounded(graph: Graph, request: Request) -> Graph:
    """A call has padded its graph already, or cut it into stages."""
    if Effect.SIZES not in graph.effects or not request.is_exported:
        return graph
    require_exportable(graph)
    try:
        return pad_graph(graph, {}, Shared(is_differentiable=True)).without_reports()
    except NoRule as refusal:
        raise UnsupportedError.at(
            refusal.node or first_counting_node(graph), f"{refusal.cause}; an artifact cannot run in stages"
        ) from None


def require_exportable(graph: Graph) -> None:
    """Refuses a size from data that has no bound, or that the result has."""
    nodes = [
        node
        for each in graph.reachable_graphs()
        for node in each.get_nodes()
        if isinstance(node.definition, CountingOp)
    ]
    shown = dimension_names([graph.get_output_node().type])
    for node in nodes:
        if node.op == "ToSize":
            raise needs_stages(node, "an artifact", "export the parts before and after this node, or save the graph")
        if node.graph is graph and node.attrs["size"] in shown:
            problem = "the result's size depends on data here, which an artifact cannot take"
            raise UnsupportedError.at(node, f"{problem}; reduce the result in the graph, or save the graph")


def _half(graph: Graph, request: Request) -> Graph:
    return graph if request.dtype is None else to_half(graph, request.dtype)


PROGRAM_PASSES: dict[str, Callable[[Graph, Request], Graph]] = {
    "masks": lambda graph, request: without_masked_reads(graph),
    "specialized": _specialized,
    "optimized": _optimized,
    "exported": _exported,
    "bounded": _bounded,
    "half": _half,
    "bytes": lambda graph, request: with_byte_products(graph),
}
"""These run once for a program, and each deals with the subgraphs itself."""

GRAPH_PASSES: dict[str, Callable[[Graph], Graph]] = {
    "rows": without_unread_rows,
    "streams": with_merged_streams,
    "channels": with_channels_last,
    "fenced": with_fences,
}
"""These then run on each graph that the lowering enters, and so reach the bodies of composites too."""

STAGES = [*PROGRAM_PASSES, *GRAPH_PASSES]


def prepare_program(graph: Graph, request: Request) -> Graph:
    for apply in PROGRAM_PASSES.values():
        graph = apply(graph, request)
    return graph


def prepare_graph(graph: Graph, last: str = STAGES[-1]) -> Graph:
    """Gives one graph of a program in the form that XLA compiles best."""
    with origin(""):
        for name, apply in GRAPH_PASSES.items():
            graph = apply(graph)
            if name == last:
                break
    return graph


def graph_at(stage: str, graph: Graph, request: Request) -> Graph:
    """Gives the graph as the pass of this name leaves it. Fences go by which ops have JAX rules, so load those."""
    for name, apply in PROGRAM_PASSES.items():
        graph = apply(graph, request)
        if name == stage:
            return graph
    done: dict[Graph, Graph] = {}
    for each in graph.reachable_graphs():
        done[each] = prepare_graph(Copy(each, done).add_all(each.get_nodes()).finish(), stage)
    return done[graph]
