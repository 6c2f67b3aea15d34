"""Writing to the standard streams: results to one, messages to the other."""

import contextlib
import os
import sys
from typing import TextIO


class OutputError(Exception):
    """Standard output takes no more."""


def emit(text: str) -> None:
    """Writes a result as UTF-8, whatever the locale, so that a redirected one is a valid file."""
    if sys.stdout is None:
        raise OutputError("cannot write the result: standard output is closed")
    try:
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer"):
            rest = memoryview(text.encode(errors="backslashreplace"))
            while rest:  # An unbuffered stream may take only a part.
                rest = rest[sys.stdout.buffer.write(rest) :]
        else:
            sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        raise OutputError(f"cannot write the result: {error.strerror or error}") from None


def report(message: str) -> None:
    """Writes a message on one line. It may quote a file, so nothing in it is left for a terminal to act on."""
    line = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in message)
    try:
        if sys.stderr is not None:
            print(f"lower: {line}", file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python flushes the stream again as it exits, and would complain of the same failure."""
    with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
