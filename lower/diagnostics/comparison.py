"""Running two graphs on the same inputs, to find one on which they differ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

import ir
from ir.errors import InputError, RunError, count
from ir.passes.masks import without_masked_reads
from ir.passes.specialize import is_concrete, require_one_program, specialize_inputs
from ir.types import Type
from ir.values import Array, Value, filled, leaves_of, map_arrays, shares, threefry
from ir.values.host import from_host, to_host
from lower.calls import compiler
from lower.diagnostics import differences
from lower.diagnostics.trials import one_trial, trial_inputs

Engine = Literal["xla", "reference"]


@dataclass(frozen=True)
class Difference:
    trial: int
    seed: int
    """As `key=` or `--seed`, it repeats the trial's draws, and on the command line its shares."""
    inputs: list[Any]
    input_types: list[Type]
    place: str
    """The first element of the result that differs, or "the run" if only one graph failed."""
    found: tuple[str, str]
    """What each graph has there."""


@dataclass(frozen=True)
class Comparison:
    differing: int
    both_failed: int
    """The number of trials in which both graphs failed a check, which count as agreeing."""
    first: Difference | None


class _Outcome(NamedTuple):
    results: Value
    failed: Array
    explain: Callable[[int], str]


def compare(
    first: ir.Graph,
    second: ir.Graph,
    *,
    trials: int = 100,
    seed: int = 0,
    tolerance: float = 0,
    bits: int | None = None,
    size: int = 3,
    reveal_output: bool = False,
    engine: Engine = "xla",
) -> Comparison:
    """Runs both graphs on edge cases and random inputs, on XLA as one batch each.

    Where one graph has a `T` and the other a `(T, T, T)`, inputs are split into shares and results are added up.

    Args:
        tolerance: how far apart two integers or floats may be. Bits must be equal, and NaN equals NaN.
        bits: keeps the inputs' magnitudes below 2^bits.
        size: what each named or unknown dimension of an input stands for.
        reveal_output: adds up the results even if both are `(T, T, T)`.
    """
    if trials < 1 or not 0 <= tolerance < math.inf:
        raise InputError(f"expected 1 or more trials and a finite tolerance from 0 up, got {trials} and {tolerance}")
    graphs = with_sizes(first, size), with_sizes(second, size)
    for graph in graphs:
        require_one_program(graph, "a batch of trials", "run each graph on the same inputs")
    types, result_type = _input_types(*graphs), _result_type(*graphs, reveal_output)
    seeds = [(seed + trial) % 2**64 for trial in range(trials)]
    inputs = trial_inputs(types, trials, np.random.default_rng(seeds[0]), bits)
    a, b = (_run(graph, inputs, types, result_type, seeds, engine) for graph in graphs)

    pairs = zip(leaves_of(a.results), leaves_of(b.results), strict=True)
    unequal = [differences.differs(x, y, tolerance) for x, y in pairs]
    differs = a.failed != b.failed
    for mask in unequal:
        differs |= mask.any(tuple(range(1, mask.ndim))) & ~a.failed
    both_failed = int((a.failed & b.failed).sum())
    if both_failed == trials:
        raise RunError(f"both graphs failed in every trial, so nothing was compared; the first: {a.explain(0)}")
    if not differs.any():
        return Comparison(0, both_failed, None)

    trial = int(differs.argmax())
    if a.failed[trial] or b.failed[trial]:
        place, found = "the run", [f"fails: {x.explain(trial)}" if x.failed[trial] else "succeeds" for x in (a, b)]
    else:
        ours, theirs = (one_trial(each.results, trial) for each in (a, b))
        first_element = differences.first_place(result_type, ours, theirs, [mask[trial] for mask in unequal])
        assert first_element is not None
        place, found = first_element[0], list(first_element[1])
    given = [to_host(one_trial(value, trial), of) for value, of in zip(inputs, types, strict=True)]
    difference = Difference(trial, seeds[trial], given, types, place, (found[0], found[1]))
    return Comparison(int(differs.sum()), both_failed, difference)


def with_sizes(graph: ir.Graph, size: int) -> ir.Graph:
    if is_concrete(graph):
        return graph
    types = [node.type.map(lambda dim: dim if isinstance(dim, int) else size, lambda s: s) for node in graph.inputs]
    return specialize_inputs(without_masked_reads(graph), types)


def _common_type(a: Type, b: Type, what: str) -> Type:
    if b in (a, shares.plain_type(a)):
        return b
    if a != shares.plain_type(b):
        raise InputError(f"{what} is {a} in one graph and {b} in the other; expected one type, or three shares of it")
    return a


def _input_types(first: ir.Graph, second: ir.Graph) -> list[Type]:
    if len(first.inputs) != len(second.inputs):
        raise InputError(f"one graph takes {count(len(first.inputs), 'input')} and the other {len(second.inputs)}")
    pairs = enumerate(zip(first.inputs, second.inputs, strict=True))
    return [_common_type(a.type, b.type, f"input {position}") for position, (a, b) in pairs]


def _result_type(first: ir.Graph, second: ir.Graph, reveal_output: bool) -> Type:
    a, b = first.get_output_node().type, second.get_output_node().type
    return shares.revealed_type(a) if reveal_output and a == b else _common_type(a, b, "the result")


def _batch(values: Sequence[Value]) -> Value:
    return map_arrays(lambda *arrays: np.stack(arrays), *values)


def _run(
    graph: ir.Graph, inputs: list[Value], types: list[Type], result_type: Type, seeds: list[int], engine: Engine
) -> _Outcome:
    given = []
    for position, (node, batch, of) in enumerate(zip(graph.inputs, inputs, types, strict=True)):
        if node.type != of:
            own_seeds = (shares.input_seed(seed, position) for seed in seeds)
            batch = _batch([shares.split(one_trial(batch, trial), seed) for trial, seed in enumerate(own_seeds)])
        given.append(batch)
    outcome = (_interpret if engine == "reference" else _run_compiled)(graph, given, seeds)
    is_plain = graph.get_output_node().type == result_type
    return outcome if is_plain else outcome._replace(results=shares.reveal(outcome.results))


def _run_compiled(graph: ir.Graph, inputs: list[Value], seeds: list[int]) -> _Outcome:
    compiled = compiler.compile(graph, checks="status")

    def run_trial(key: Array, values: list[Value]) -> tuple[Value, Array]:
        result, status = compiled(
            *(to_host(x, node.type) for x, node in zip(values, graph.inputs, strict=True)), key=key
        )
        return from_host(result, graph.get_output_node().type), status

    with jax.enable_x64(True):  # Around the transform, where it is safe.
        results, statuses = jax.device_get(jax.vmap(run_trial)(np.stack(list(map(threefry.as_key, seeds))), inputs))

    def explain(trial: int) -> str:
        try:
            compiled.raise_if_failed(statuses[trial])
        except RunError as error:
            return str(error)
        return "nothing failed"

    return _Outcome(results, statuses[:, 0] != 0, explain)


def _interpret(graph: ir.Graph, inputs: list[Value], seeds: list[int]) -> _Outcome:
    results, failures, of = [], {}, graph.get_output_node().type
    for trial, seed in enumerate(seeds):
        values = [to_host(one_trial(batch, trial), x.type) for batch, x in zip(inputs, graph.inputs, strict=True)]
        try:
            results.append(from_host(ir.evaluate(graph, values, key=seed), of))
        except RunError as error:
            results.append(filled(np, of))
            failures[trial] = str(error)
    return _Outcome(_batch(results), np.array([trial in failures for trial in range(len(seeds))]), failures.__getitem__)
