"""`ir.optimize`: its options, and a driver for each subgraph and then for the graph."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from ir import limits
from ir.core.context import Context, runnable_graph
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.printer import fingerprint
from ir.core.registry.table import all_ops
from ir.errors import DefinitionError, GraphError, InputError, brief, suggest
from ir.rewrite.driver import Driver, Job
from ir.rewrite.pattern import Pattern
from ir.rewrite.patterns import default_patterns
from ir.rewrite.records import Rewrite
from ir.rewrite.report import PatternReport, Report


@dataclass(frozen=True)
class Optimization:
    graph: Graph
    rewrites: list[Rewrite]
    report: Report


def optimize(
    graph: Graph | Context,
    patterns: Iterable[Pattern] | None = None,
    max_iter: int = -1,
    do_not_remove: Callable[[Node], bool] | Iterable[Node | str] | None = None,
    *,
    fast_math: bool = False,
    freeze_parameters: bool | Iterable[str] = False,
    fold_limit: int | None = None,
) -> Optimization:
    """Rewrites a copy of a graph and of its subgraphs, and gives it with the records and a report.

    Args:
        patterns: those to run, in place of `ir.default_patterns()`. Folding and cleanup always run.
        max_iter: the most iterations for each graph. A negative one means its node count, or 10 if that is more,
            times the number of priorities. Running out is reported, with a warning.
        do_not_remove: nodes or names, or a test on nodes. These are neither replaced, matched nor cleaned up.
        fast_math: also run the rewrites that change the rounding of floats.
        freeze_parameters: True, or the names of some, to turn parameters into constants first.
        fold_limit: the most elements that a folded constant may have, in place of `ir.limits.folded_elements`.
    """
    graph = runnable_graph(graph)
    fold_limit = limits.folded_elements if fold_limit is None else fold_limit
    for option, value in (("max_iter", max_iter), ("fold_limit", fold_limit)):
        if not isinstance(value, int) or isinstance(value, bool):
            raise InputError(f"{option}: expected an integer, got {brief(value)}")
    chosen = checked_patterns(default_patterns() if patterns is None else patterns, fast_math)
    protected, frozen = _protection(graph, do_not_remove), _freezing(graph, freeze_parameters)
    job = Job(chosen, max_iter, fast_math, fold_limit, protected, frozen, fingerprint(graph))
    return Optimization(_run(job, graph), job.rewrites, job.report)


def simplify(graph: Graph, patterns: list[Pattern], fast_math: bool) -> Graph:
    """`optimize` for the compiler: it keeps no records, and messages still name nodes by their old ids."""
    return _run(Job(patterns, -1, fast_math, limits.folded_elements, None, lambda node: False, None), graph)


def checked_patterns(patterns: Iterable[Pattern], fast_math: bool) -> list[Pattern]:
    """The patterns that may run, by ascending priority."""
    by_name: dict[str, Pattern] = {}
    for each in patterns if isinstance(patterns, Iterable) else [patterns]:
        if not isinstance(each, Pattern):
            raise DefinitionError(f"expected a pattern from ir.pattern or ir.Pattern, got {brief(each)}")
        if by_name.setdefault(each.name, each) is not each:
            raise DefinitionError(f"two patterns are named {each.name!r}; records could not tell them apart")
    return sorted((each for each in by_name.values() if fast_math or not each.fast_math), key=lambda p: p.priority)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Each full pass of Python's cycle collector would walk all nodes, and find next to nothing to free."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _run(job: Job, graph: Graph) -> Graph:
    report, graphs = job.report, graph.reachable_graphs()
    _warn_of_faults(job.patterns, graphs)
    report.patterns = {each.name: PatternReport() for each in job.patterns}
    for original in graphs:
        start = perf_counter()
        with _collector_paused():
            driver = Driver(job, original)
            result = job.finished[original] = driver.run()
        job.table.add(result)
        driver.report.nodes_after, driver.report.seconds = result.get_num_nodes(), perf_counter() - start
        report.graphs.append(driver.report)
    report.phases["index"] = max(report.seconds - sum(report.phases.values()), 0.0)
    if not report.converged:
        firing = ", ".join(report.still_firing) or "none"
        message = f"rewriting stopped after {report.iterations} iterations without converging; still firing: {firing}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return job.finished[graph]


def _warn_of_faults(patterns: Iterable[Pattern], graphs: list[Graph]) -> None:
    known = {op.name: op for op in all_ops()}
    if doubtful := [each for each in patterns if any(each.faults(known))]:
        known |= {node.op: node.definition for graph in graphs for node in graph.get_nodes()}
    for each in doubtful:
        for fault in each.faults(known):
            warnings.warn(f"pattern {each.name!r} can never fire {fault}", RuntimeWarning, stacklevel=4)


def _protection(graph: Graph, given: Any) -> Callable[[Node], bool] | None:
    if given is None or callable(given):
        return given
    nodes = [node for each in graph.reachable_graphs() for node in each.get_nodes()]
    known: dict[Any, None] = dict.fromkeys([*nodes, *(node.name for node in nodes if node.name is not None)])
    wanted = [given] if isinstance(given, str | Node) or not isinstance(given, Iterable) else list(given)
    for item in wanted:
        if not isinstance(item, str | Node) or item not in known:
            names = (name for name in known if isinstance(name, str))
            raise GraphError(f"do_not_remove: {brief(item)} is no node or name of the graph{suggest(item, names)}")
    protected = set(wanted)
    return lambda node: node in protected or node.name in protected


def _freezing(graph: Graph, given: bool | Iterable[str]) -> Callable[[Node], bool]:
    if isinstance(given, bool):
        return lambda node: given
    names, known = {given} if isinstance(given, str) else set(given), [str(n.name) for n in graph.parameter_nodes]
    if unknown := names.difference(known):
        name = unknown.pop()
        raise InputError(f"freeze_parameters: there is no parameter {brief(name)}{suggest(name, known)}")
    return lambda node: node.name in names
