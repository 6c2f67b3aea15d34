"""The errors that users see, and helpers for wording them."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that we raise."""

    def __str__(self) -> str:
        # A message may quote a file, and ends up on a terminal.
        return "\n".join(map(printable, super().__str__().split("\n")))


class GraphError(Error):
    """A typing or building rule is broken."""


class FormatError(Error):
    """A file cannot be read or written."""


class InputError(Error):
    """The arguments of a call do not fit."""


class RunError(Error):
    """A check failed while a graph ran."""


class DefinitionError(Error):
    """An op's definition is invalid, or its kernel disagrees with it."""


class UnsupportedError(Error):
    """The request is valid, but we cannot honour it."""


def suggest(name: object, known: Iterable[str]) -> str:
    """The tail of a message about an unknown name: the nearest known one, or else the first few."""
    names = list(known)
    if close := difflib.get_close_matches(str(name), names, 1):
        return f"; did you mean {close[0]!r}?"
    if not names:
        return "; there are none"
    return f"; there are {', '.join(map(repr, names[:8]))}{', ...' if len(names) > 8 else ''}"


def brief(value: object, width: int = 60) -> str:
    """A value as it should appear in a message: on one line, and short."""
    try:
        text = " ".join(repr(value).split())
    except (ValueError, RecursionError):  # An integer with too many digits, or endless nesting.
        return f"a huge {type(value).__name__}"
    return text if len(text) <= width else text[: width - 3] + "..."


def shortened(message: str, width: int = 1000) -> str:
    """A message without its middle, if it quotes something huge."""
    return message if len(message) <= width else f"{message[: width // 2]} ... {message[-width // 2 :]}"


def printable(text: str) -> str:
    """The text on one line, with Python's escapes for all that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
