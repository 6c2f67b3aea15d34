"""Time a graph on both engines, and say after how many runs compiling pays.

MODEL and INPUTS are as for `run`. Without INPUTS, the inputs are random.
With several sizes for a dimension, as in --size length=5,40,90, it serves a random mix of those instead, and prints
the median and the 99th percentile of the calls. --buckets pads them to sizes that are compiled ahead.
"""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from absl import flags

import ir
import lower
from ir.core.registry.operation import Effect
from ir.errors import count, printable
from ir.formats.models import Model
from ir.rewrite.optimizer import checked_patterns
from ir.types import dimensions
from lower.cli import compiling, console, models, sizes
from lower.cli.command import Command, UsageError, model_source
from lower.cli.commands import run
from lower.diagnostics.trials import ordinary_inputs
from lower.passes.pipeline import Request, prepare_program

_SECONDS_PER_ENGINE = 1.0
_PROFILED_SECONDS = 0.2
_PROFILED_NODES = 30


def _define_flags(flag_values: flags.FlagValues) -> None:
    models.define_flags(flag_values, has_inputs=True)
    compiling.define_flags(flag_values)
    compiling.define_size_flag(flag_values)
    compiling.define_buckets_flag(flag_values)
    about = "What --buckets pads with, where an op has no padding rule."
    flags.DEFINE_integer("pad-value", None, about, flag_values=flag_values)
    flags.DEFINE_integer("calls", 200, "The most calls to time.", lower_bound=1, flag_values=flag_values)
    flags.DEFINE_bool("profile", False, "Print XLA's time by node instead.", flag_values=flag_values)
    flags.DEFINE_integer("seed", 0, "Seed the inputs and the draws.", 0, 2**63, flag_values=flag_values)


def _bench(arguments: Sequence[str], options: flags.FlagValues) -> None:
    start = time.perf_counter()
    if len(arguments) > 1:
        if options.size or options.buckets or options.shape:
            raise UsageError("the inputs set the sizes, so leave out --size, --shape and --buckets, or the inputs")
        graph, inputs, declared, *_ = models.load_job(arguments, options)
    else:
        model = models.open_model(model_source(arguments), options)
        declared = sizes.input_types(model, options.shape)
        given = sizes.read_sizes("size", options.size, declared)
        mix = [dict(zip(given, chosen, strict=True)) for chosen in itertools.product(*given.values())]
        if len(mix) > 1 or options.buckets:
            if options.profile:
                raise UsageError("--profile takes one size for each dimension, and no --buckets")
            with run.interruptible():
                return _serve(models.redeclared(model, declared), mix, options)
        types = sizes.closed(declared, mix[0])
        graph, inputs = models.sized_graph(model, types), _random_inputs(types, options.seed)
    load_time = time.perf_counter() - start
    with run.interruptible():
        settings = compiling.compile_options(declared, options)
        if options.profile:
            _profile(graph, inputs, settings, options)
        else:
            _compare_engines(graph, inputs, load_time, settings, options)


def _compare_engines(
    graph: ir.Graph, inputs: list[Any], load_time: float, settings: dict[str, Any], options: flags.FlagValues
) -> None:
    request = Request([node.type for node in graph.inputs], checked_patterns(ir.default_patterns(), fast_math=False))
    if Effect.SIZES in graph.effects:  # Only a call gets to the later stages, and it optimises each by itself.
        function, optimize_time = _timed(lambda: lower.compile(graph, **settings))
        _, compile_time = _timed(partial(_wait_for, function, inputs, options.seed))
    else:
        optimized, optimize_time = _timed(lambda: prepare_program(graph, request))
        function = lower.compile(optimized, optimize=False, **settings)
        _, compile_time = _timed(function.warmup)
    compiled = _median(partial(_wait_for, function, inputs, options.seed), options.calls)
    interpreted = _median(lambda: ir.evaluate(graph, inputs, key=options.seed), options.calls)
    rows = [
        ("", "xla", "reference"),
        ("load", _duration(load_time), _duration(load_time)),
        ("optimise", _duration(optimize_time), "-"),
        ("compile", _duration(compile_time), "-"),
        ("run", _duration(compiled), _duration(interpreted)),
    ]
    console.emit("".join(f"{label:10}{ours:>12}{reference:>12}\n" for label, ours, reference in rows))
    if compiled < interpreted:
        runs = math.ceil((optimize_time + compile_time) / (interpreted - compiled))
        console.emit(f"compiling pays after {runs:,} run{'' if runs == 1 else 's'}\n")
    else:
        console.emit("compiling never pays here: the reference interpreter is as fast\n")


def _serve(model: Model, mix: list[dict[str, int]], options: flags.FlagValues) -> None:
    from lower.calls.compiler import Function
    from lower.calls.options import Options

    declared = [node.type for node in model.outline.inputs]
    settings = compiling.compile_options(declared, options)
    buckets = sizes.read_buckets(options.buckets, declared)
    if buckets:
        settings |= {"buckets": buckets, "pad_values": getattr(options, "pad-value")}
    function = Function(model, Options.checked(**settings))
    types = [sizes.closed(declared, each) for each in mix]
    if buckets:
        others = {name: [1] for name in dimensions.dimension_names(declared)}
        others |= {name: sorted({each[name] for each in mix}) for name in mix[0]}
        listed = () if buckets == "auto" else buckets
        _, elapsed = _timed(lambda: function.warmup(**{n: s for n, s in others.items() if n not in listed}))
        console.emit(f"warm-up {_duration(elapsed)}\n")
    requests = random.Random(options.seed).choices(
        [_random_inputs(each, options.seed) for each in types], k=options.calls
    )
    times = [_timed(partial(_wait_for, function, each, options.seed))[1] for each in requests]
    median, slow = np.percentile(times, [50, 99], method="higher")
    console.emit(
        f"{len(times)} calls of {len(mix)} sizes: median {_duration(median)}, 99th percentile {_duration(slow)},"
        f" slowest {_duration(max(times))}\n"
    )


def _random_inputs(types: Sequence[ir.Type], seed: int) -> list[Any]:
    return next(ordinary_inputs(types, 1, seed))


def _profile(graph: ir.Graph, inputs: list[Any], settings: dict[str, Any], options: flags.FlagValues) -> None:
    from lower.diagnostics.profiling import seconds_by_node

    function = lower.compile(graph, **settings)
    call = partial(_wait_for, function, inputs, options.seed)
    call()
    runs = max(1, min(options.calls, int(_PROFILED_SECONDS / _timed(call)[1])))
    times = seconds_by_node(call, function.lower(*inputs).compile().as_text() or "", runs)
    total, rows = sum(times.values()), list(times.items())
    if others := rows[_PROFILED_NODES:]:
        rows[_PROFILED_NODES:] = [(f"({len(others)} more)", sum(seconds for _, seconds in others))]
    console.emit("".join(f"{_duration(s):>10}{s / total:>7.1%}  {printable(node)}\n" for node, s in rows))
    console.emit(f"{_duration(total):>10} in XLA's kernels, the mean of {count(runs, 'traced call')}\n")


def _wait_for(function: Callable[..., Any], inputs: Sequence[Any], seed: int) -> None:
    import jax

    jax.block_until_ready(function(*inputs, key=seed))


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _median(call: Callable[[], Any], most_calls: int) -> float:
    times = [_timed(call)[1]]
    while len(times) < most_calls and sum(times) < _SECONDS_PER_ENGINE:
        times.append(_timed(call)[1])
    return statistics.median(times)


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


COMMAND = Command("bench", "MODEL [INPUTS...]", __doc__ or "bench", _bench, _define_flags)
