"""Run two graphs on edge cases and random inputs, and print the first on which they differ.

A and B are files in any format that `run` reads. Where one has a type T and the other three
shares (T,T,T), inputs are split and results are added up. A check that fails in only one graph
is a difference. `lower run` repeats a trial from the printed inputs and seed.

`lower compare MODEL [INPUTS...] --dtype=bf16` prints the error that half precision costs, on
those inputs or on random ones. It fails on a new inf or NaN, and on an error above --tolerance.
"""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags

from ir.errors import RunError, brief, count
from ir.formats import ciphercore
from ir.precision import HALF_TYPES
from lower.cli import console, networks
from lower.cli.command import STANDARD_INPUT, Command, UsageError
from lower.cli.commands import run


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
    networks.define_flags(flag_values)
    flags.DEFINE_string("condition", None, "Which condition to take from HDF5 inputs.", flag_values=flag_values)


def _compare(arguments: Sequence[str], options: flags.FlagValues) -> None:
    if list(arguments).count(STANDARD_INPUT) > 1:
        raise UsageError("standard input can be read only once, but `-` is given twice")
    if not math.isfinite(options.tolerance):
        raise UsageError(f"--tolerance must be finite, got {options.tolerance}")
    if options.dtype is not None:
        _compare_precisions(arguments, options)
        return
    if len(arguments) != 2:
        raise UsageError(f"expected two model files, got {brief(list(arguments), 200) if arguments else 'none'}")
    a, b = (networks.load_model([argument], options) for argument in arguments)
    names = ["trials", "seed", "tolerance", "bits", "size", "reveal-output", "engine"]
    settings: dict[str, Any] = {name.replace("-", "_"): options[name].value for name in names}
    with run.interruptible():
        from lower.comparison import compare

        outcome = compare(a, b, **settings)

    trials = count(options.trials, "trial")
    if (first := outcome.first) is None:
        failures = f"; in {outcome.both_failed} of them both graphs failed a check" if outcome.both_failed else ""
        console.emit(f"no difference in {trials}{failures}\n")
        return
    inputs = json.dumps(list(map(ciphercore.encode_value, first.inputs, first.input_types)), separators=(",", ":"))
    found = "".join(f"  {argument}: {text}\n" for argument, text in zip(arguments, first.found, strict=True))
    console.emit(f"trial {first.trial}: {first.place} differs\n{found}seed: {first.seed}\ninputs: {inputs}\n")
    raise RunError(f"the graphs differ in {outcome.differing} of {trials}")


def _compare_precisions(arguments: Sequence[str], options: flags.FlagValues) -> None:
    unused = ["bits", "reveal-output", "engine", *(["trials", "size", "shape"] if arguments[1:] else [])]
    for name in (name for name in unused if options[name].present):
        raise UsageError(f"--{name} does not go with --dtype{' and input files' * bool(arguments[1:])}")
    with run.interruptible():
        from lower import comparison, rounding

        trials: Iterable[Sequence[Any]]
        if arguments[1:]:
            graph, inputs, _ = run.load_with_inputs(arguments, options)
            trials, source = [inputs], "the given inputs"
        else:
            graph = comparison.with_sizes(networks.load_model(arguments, options), options.size)
            trials = rounding.ordinary_inputs(graph, options.trials, options.seed)
            source = count(options.trials, "random input")
        errors = rounding.half_precision_errors(graph, options.dtype, trials, options.seed)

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
            raise RunError(
                f"{error.place} leaves the range of {options.dtype}" + "; try bf16" * (options.dtype == "f16")
            )
        if options["tolerance"].present and (error.largest > options.tolerance or error.changed):
            raise RunError(f"{error.place} differs by more than the tolerance of {options.tolerance:g}")


COMMAND = Command("compare", "A B", __doc__ or "compare", _compare, _define_flags)
