"""Print a graph in the text form.

MODEL is a file in any format that `run` reads, or `-` for standard input.
Large values appear as their digest, unless --values is given.
"""

from collections.abc import Sequence

from absl import flags

from ir.formats import text
from lower.cli import console
from lower.cli.command import Command, load_model


def _define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_bool(
        "values", False, "Print large values in full, so that the text loads by itself.", flag_values=flag_values
    )


def _show(arguments: Sequence[str], options: flags.FlagValues) -> None:
    graph = load_model(arguments)
    console.emit(text.dumps(graph) if options["values"].value else text.render(graph))


COMMAND = Command("show", "MODEL", __doc__ or "show", _show, _define_flags)
