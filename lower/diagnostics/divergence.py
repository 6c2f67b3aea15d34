"""Running one graph on XLA and on the reference interpreter, to name the first node on which they differ."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.errors import RunError
from ir.execution.arguments import read_inputs
from ir.execution.interpreter import NumpyWalk
from ir.execution.staged import Bindings, StagedRun, Typed
from ir.passes.exposing import exposed_up_to
from ir.passes.memory import OutOfMemory
from ir.passes.stages import Stage
from ir.types import Type
from ir.values import Value, leaves_of, map_arrays, threefry
from ir.values.host import from_host, to_host
from lower.calls import compiler
from lower.diagnostics.differences import differs, first_place

_RELATIVE = {"f16": 1e-2, "bf16": 5e-2, "f32": 1e-4, "f64": 1e-10}
"""Floats may differ by this share of the largest magnitude in their array, unless a tolerance is given."""
_MAX_STEPS = 10_000


@dataclass(frozen=True)
class Divergence:
    nodes: list[Node]
    """The node that differs, after the calls, loops and branches that it lies in."""
    place: str
    found: tuple[str, str]
    """What XLA and the interpreter have there."""
    remark: str = ""


@dataclass(frozen=True)
class Verdict:
    trials: int
    both_failed: int
    first: Divergence | None = None
    inputs: Sequence[Any] = ()


def compare_engines(graph: Graph, trials: Iterable[Sequence[Any]], seed: int, tolerance: float | None) -> Verdict:
    """Runs a graph on each trial's inputs until the results differ. Trial `i` draws with `seed + i`."""
    search, count = _Search(tolerance), 0
    failures: list[str] = []
    for count, inputs in enumerate(trials, 1):
        key, (values, types) = threefry.as_key((seed + count - 1) % 2**64), read_inputs(graph, inputs)
        values = list(map_arrays(np.asarray, tuple(values)))
        if Effect.SIZES in graph.effects:
            first, failure = _StagedSearch(search).search(graph, list(zip(values, types, strict=True)), key)
        else:
            first, failure = search.run(graph, values, key)
        if first is not None:
            return Verdict(count, len(failures), first, inputs)
        failures += [failure] if failure else []
    if len(failures) == count:
        raise RunError(f"both engines failed in every trial, so nothing was compared; the first: {failures[0]}")
    return Verdict(count, len(failures))


class _Recorder(NumpyWalk):
    """Notes the first runs of a node's subgraphs."""

    def __init__(self, key: Any, composite: Node | None = None) -> None:
        super().__init__(key, composite)
        self.runs: list[tuple[Graph, Sequence[Value], Any]] = []
        self.watched: Node | None = None

    def run_inside(self, graph: Graph, inputs: Sequence[Value], key: Any, composite: Node | None) -> Value:
        if self.node is self.watched and len(self.runs) < _MAX_STEPS:
            self.runs.append((graph, inputs, key))
        return NumpyWalk(key, composite).run(graph, inputs)


class _Search:
    def __init__(self, tolerance: float | None) -> None:
        self._tolerance = tolerance
        self._compiled: dict[Graph, compiler.Compiled] = {}

    def run(self, graph: Graph, inputs: Sequence[Value], key: Any) -> tuple[Divergence | None, str]:
        """The divergence, and the message of a check that failed on both engines."""
        if graph not in self._compiled:
            self._compiled[graph] = compiler.compile(graph)
        output = graph.get_output_node()
        actual, xla_failure = _attempt(lambda: _call(self._compiled[graph], inputs, key))
        expected, failure = _attempt(lambda: NumpyWalk(key).run(graph, inputs))
        if xla_failure and failure:
            return None, failure
        if xla_failure or failure:
            place, found = "the run", (_outcome(xla_failure), _outcome(failure))
        elif (difference := self._difference(actual, expected, output.type)) is not None:
            place, found = difference
        else:
            return None, ""
        remark = "no node differs when each is kept apart, so the cause is a rewrite or a fusion; see ir.bisect"
        return self._first_node(graph, inputs, key) or Divergence([output], place, found, remark), ""

    def _first_node(self, graph: Graph, inputs: Sequence[Value], key: Any) -> Divergence | None:
        expected: list[Value] = []

        def note(node: Node, value: Value) -> Value:
            expected.append(value)
            return value

        _attempt(lambda: NumpyWalk(key).run(graph, inputs, on_node=note))
        exposed = exposed_up_to(graph.get_nodes()[-1])
        actual = _call(compiler.compile(exposed, optimize=False, checks="off"), inputs, key)
        for node, ours, theirs in zip(graph.get_nodes(), actual, expected, strict=False):
            if (difference := self._difference(ours, theirs, node.type)) is not None:
                return self._inside(node, inputs, key) or Divergence([node], *difference)
        stopped = graph.get_nodes()[len(expected) : len(expected) + 1]  # At a check, perhaps in a subgraph.
        return next((self._inside(node, inputs, key) for node in stopped), None)

    def _inside(self, node: Node, inputs: Sequence[Value], key: Any) -> Divergence | None:
        """Each run of a subgraph starts from the interpreter's values, so rounding does not add up over the steps."""
        if not node.subgraphs:
            return None
        recorder = _Recorder(key)
        recorder.watched = node
        _attempt(lambda: recorder.run(node.graph, inputs))
        for body, values, own_key in recorder.runs:
            if (inner := self.run(body, values, threefry.as_key(0) if own_key is None else own_key)[0]) is not None:
                return replace(inner, nodes=[node, *inner.nodes])
        return None

    def _difference(self, actual: Value, expected: Value, of: Type) -> tuple[str, tuple[str, str]] | None:
        masks = []
        for leaf, ours, theirs in zip(of.leaves(), leaves_of(actual), leaves_of(expected), strict=True):
            tolerance = self._tolerance or 0.0
            if self._tolerance is None and leaf.scalar.is_inexact:
                magnitudes = np.asarray(np.abs(theirs), np.float64)
                tolerance = _RELATIVE[leaf.scalar.real.name] * max(
                    1e-3, magnitudes[np.isfinite(magnitudes)].max(initial=0)
                )
            masks.append(differs(ours, theirs, tolerance))
        return first_place(of, actual, expected, masks)


class _StagedSearch(StagedRun):
    """Each stage starts from the interpreter's values, so both engines meet the same sizes."""

    def __init__(self, search: _Search) -> None:
        super().__init__({})
        self._search = search
        self._first: Divergence | None = None

    def search(self, graph: Graph, inputs: Sequence[Typed], key: Any) -> tuple[Divergence | None, str]:
        _, failure = _attempt(lambda: self.run(graph, inputs, key)[0])
        return self._first, failure

    def run_stage(self, stage: Stage, inputs: Sequence[Typed], bindings: Bindings, key: Any) -> Typed:
        graph, values = stage.specialized([of for _, of in inputs], bindings)[0], [value for value, _ in inputs]
        key = threefry.as_key(0) if key is None else key
        self._first = self._first or self._search.run(graph, values, key)[0]
        return NumpyWalk(key).run(graph, values), graph.get_output_node().type


def _attempt(run: Callable[[], Value]) -> tuple[Any, str]:
    try:
        with np.errstate(all="ignore"):
            return map_arrays(np.asarray, run()), ""
    except OutOfMemory:
        raise
    except RunError as error:
        return None, str(error)


def _outcome(failure: str) -> str:
    return f"fails: {failure}" if failure else "succeeds"


def _call(function: compiler.Compiled, inputs: Sequence[Value], key: Any) -> Value:
    graph = function.graph
    given = (to_host(value, node.type) for value, node in zip(inputs, graph.inputs, strict=True))
    return jax.device_get(from_host(function(*given, key=key), graph.get_output_node().type))
