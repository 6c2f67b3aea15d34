"""Run two graphs on edge cases and random inputs, and print the first on which they differ.

A and B are files in any format that `run` reads. Where one has a type T and the other three
shares (T,T,T), inputs are split and results are added up. A check that fails in only one graph
is a difference. `lower run` repeats a trial from the printed inputs and seed.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

from absl import flags

from ir.errors import RunError, brief, count
from ir.formats import ciphercore
from lower.cli import console
from lower.cli.command import STANDARD_INPUT, Command, UsageError, load_model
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


def _compare(arguments: Sequence[str], options: flags.FlagValues) -> None:
    if len(arguments) != 2:
        raise UsageError(f"expected two model files, got {brief(list(arguments), 200) if arguments else 'none'}")
    if list(arguments).count(STANDARD_INPUT) > 1:
        raise UsageError("standard input can be read only once, but `-` is given twice")
    if not math.isfinite(options.tolerance):
        raise UsageError(f"--tolerance must be finite, got {options.tolerance}")
    a, b = (load_model([argument]) for argument in arguments)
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


COMMAND = Command("compare", "A B", __doc__ or "compare", _compare, _define_flags)
