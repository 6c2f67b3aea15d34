"""The `lower` command. Each module of `commands/` is one subcommand.

Nothing heavy is imported before `main` can catch Ctrl-C, and JAX only by a command that runs XLA.
"""

import gc
import sys
from collections.abc import Sequence

from lower.cli import console


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, given without the program's name, and gives the exit status."""
    owns_process = argv is None
    if owns_process:  # Importing JAX and loading a graph make many objects, and hardly any garbage.
        gc.set_threshold(200_000)
    try:
        from lower.cli.dispatch import dispatch

        return dispatch(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        console.report("interrupted")
        return 130
    finally:
        if owns_process:
            gc.freeze()  # Or Python would go through them all as it exits.
