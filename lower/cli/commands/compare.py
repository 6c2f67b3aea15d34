"""Run two graphs, or one on both engines, and print the first difference.

`lower compare MODEL [INPUTS...]` runs XLA against the reference interpreter, on those inputs or on
random ones, and names the first node that differs.

`lower compare A B` runs two graphs on edge cases and random inputs.
A and B are files in any format that `run` reads. Where one has a type T and the other three
shares (T,T,T), inputs are split and results are added up. A check that fails in only one graph
is a difference. `lower run` repeats a trial from the printed inputs and seed.

`lower compare MODEL.onnx [INPUTS...] --against=onnxruntime` names the first node at which
ONNX Runtime differs, on those inputs or on random ones.

`lower compare MODEL [INPUTS...] --dtype=bf16` prints the error that half precision costs, on
those inputs or on random ones. It fails on a new inf or NaN, and on an error above --tolerance.
"""

import json
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags

import ir
from ir.errors import RunError, brief, count, printable
from ir.formats import ciphercore
from ir.formats.files import FORMATS
from ir.formats.storage import read_file
from ir.passes.precision import HALF_TYPES
from lower.artifacts import archive
from lower.cli import against, console, models
from lower.cli.command import STANDARD_INPUT, Command, UsageError
from lower.cli.commands import run
from lower.diagnostics import trials


def _define_flags(flag_values: flags.FlagValues) -> None:
    def integer(name: str, default: int | None, help: str, least: int, most: int | None = None) -> None:
        flags.DEFINE_integer(name, default, help, lower_bound=least, upper_bound=most, flag_values=flag_values)

    integer("trials", 100, "How many inputs to try, in one batch.", 1)
    integer("seed", 0, "Seed the inputs and the random ops. The default is 0.", -(2**63), 2**64 - 1)
    integer("bits", None, "Keep the inputs' magnitudes below 2^bits, and floats finite.", 0)
    integer("size", 3, "The size of each named or unknown dimension.", 0)
    flags.DEFINE_float(
        "tolerance", 0, "How far apart two integers or floats may be.", lower_bound=0, flag_values=flag_values
    )
    flags.DEFINE_bool("reveal-output", False, "Add up the results even if both are (T,T,T).", flag_values=flag_values)
    run.define_engine_flag(flag_values)
    flags.DEFINE_enum("dtype", None, list(HALF_TYPES), "Compare with half precision.", flag_values=flag_values)
    flags.DEFINE_enum("against", None, ["onnxruntime"], "Compare an ONNX model with it.", flag_values=flag_values)
    models.define_flags(flag_values, has_inputs=True)


def _compare(arguments: Sequence[str], options: flags.FlagValues) -> None:
    if list(arguments).count(STANDARD_INPUT) > 1:
        raise UsageError("standard input can be read only once, but `-` is given twice")
    if not math.isfinite(options.tolerance):
        raise UsageError(f"--tolerance must be finite, got {options.tolerance}")
    if options.against is not None:
        against.compare(arguments, options)
        return
    if options.dtype is not None:
        _compare_precisions(arguments, options)
        return
    if not arguments:
        raise UsageError("expected one model file or two, got none")
    if len(arguments) == 1 or not _is_model(arguments[1]):
        _compare_engines(arguments, options)
        return
    if len(arguments) != 2:
        raise UsageError(f"expected two model files, got {brief(list(arguments), 200)}")
    a, b = (models.load_graph([argument], options) for argument in arguments)
    names = ["trials", "seed", "tolerance", "bits", "size", "reveal-output", "engine"]
    settings: dict[str, Any] = {name.replace("-", "_"): options[name].value for name in names}
    with run.interruptible():
        from lower.diagnostics.comparison import compare

        outcome = compare(a, b, **settings)

    tried = count(options.trials, "trial")
    if (first := outcome.first) is None:
        failures = f"; in {outcome.both_failed} of them both graphs failed a check" if outcome.both_failed else ""
        console.emit(f"no difference in {tried}{failures}\n")
        return
    inputs = _as_json(first.inputs, first.input_types)
    found = "".join(f"  {argument}: {text}\n" for argument, text in zip(arguments, first.found, strict=True))
    console.emit(f"trial {first.trial}: {first.place} differs\n{found}seed: {first.seed}\ninputs: {inputs}\n")
    raise RunError(f"the graphs differ in {outcome.differing} of {tried}")


def _as_json(inputs: Sequence[Any], types: Sequence[ir.Type]) -> str:
    return json.dumps(list(map(ciphercore.encode_value, inputs, types)), separators=(",", ":"))


def _is_model(argument: str) -> bool:
    """Whether the second argument is a graph, and not inputs. A stream can be read only once, so it counts as one."""
    if "=" in argument and not os.path.exists(argument):
        return False
    if not os.path.isfile(argument):
        return True
    source = read_file(argument)
    if source.head.startswith("{"):
        return '"data"' in source.text and "graphs" in source.text
    return archive.recognises(source) or any(format.recognises(source) for format in FORMATS)


def _one_graph(
    arguments: Sequence[str], options: flags.FlagValues, what: str, unused: list[str]
) -> tuple[ir.Graph, Iterable[Sequence[Any]], str]:
    """The graph, the inputs of each trial, and what to call those."""
    unused += ["reveal-output", "engine", *(["trials", "size", "shape", "bits"] if arguments[1:] else [])]
    for name in unused:
        if options[name].present:
            raise UsageError(f"--{name} does not go with {what}{' and input files' if arguments[1:] else ''}")
    if arguments[1:]:
        graph, inputs, *_ = models.load_job(arguments, options)
        return graph, [inputs], "the given inputs"
    from lower.diagnostics.comparison import with_sizes

    graph = with_sizes(models.load_graph(arguments, options), options.size)
    types, source = [node.type for node in graph.inputs], count(options.trials, "random input")
    has_floats = any(leaf.scalar.is_inexact for each in types for leaf in each.leaves())
    # At the edges of floats, such as subnormal numbers, XLA and NumPy differ by design.
    if options.dtype is not None or (has_floats and options.bits is None):
        return graph, trials.ordinary_inputs(types, options.trials, options.seed), source
    return graph, trials.each_trial(types, options.trials, options.seed, options.bits), source


def _compare_engines(arguments: Sequence[str], options: flags.FlagValues) -> None:
    with run.interruptible():
        from lower.diagnostics.divergence import compare_engines

        graph, inputs, source = _one_graph(arguments, options, "one graph", [])
        tolerance = options.tolerance if options["tolerance"].present else None
        verdict = compare_engines(graph, inputs, options.seed, tolerance)
    if (first := verdict.first) is None:
        failures = f"; in {verdict.both_failed} of them both failed a check" if verdict.both_failed else ""
        console.emit(f"XLA and the reference interpreter agree on {source}{failures}\n")
        return
    culprit = " in ".join(node.describe() for node in reversed(first.nodes))
    lines = [f"{culprit}: {first.place} differs", f"  xla: {first.found[0]}", f"  reference: {first.found[1]}"]
    lines += [first.remark] if first.remark else []
    if not arguments[1:]:
        given = _as_json(verdict.inputs, [node.type for node in graph.inputs])
        lines += [f"seed: {(options.seed + verdict.trials - 1) % 2**64}", f"inputs: {given}"]
    console.emit("".join(f"{printable(line)}\n" for line in lines))
    raise RunError(f"the engines differ, first at {first.nodes[-1].describe()}")


def _compare_precisions(arguments: Sequence[str], options: flags.FlagValues) -> None:
    with run.interruptible():
        from lower.diagnostics.rounding import half_precision_errors

        graph, inputs, source = _one_graph(arguments, options, "--dtype", ["bits"])
        errors = half_precision_errors(graph, options.dtype, inputs, options.seed)

    console.emit(f"{options.dtype} against full precision, on {source}\n")
    for error in errors:
        parts = [f"largest error {error.largest:.3g}", f"relative error {error.relative:.3g}"] * error.is_float
        if error.changed or not error.is_float:
            parts.append(
                f"{error.changed} of {error.elements} {'differ by inf or NaN' if error.is_float else 'differ'}"
            )
        console.emit(f"  {error.place}: {', '.join(parts)}\n")
    for error in errors:
        if error.is_float and error.changed:
            advice = "; try bf16" if options.dtype == "f16" else ""
            raise RunError(f"{error.place} leaves the range of {options.dtype}{advice}")
        if options["tolerance"].present and (error.largest > options.tolerance or error.changed):
            raise RunError(f"{error.place} differs by more than the tolerance of {options.tolerance:g}")


COMMAND = Command("compare", "MODEL [OTHER | INPUTS...]", __doc__ or "compare", _compare, _define_flags)
