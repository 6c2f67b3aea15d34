"""Splitting a line into tokens, and reading the simplest things from them: names, integers and lists."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

from ir.core.literals import MAX_DIGITS, WORD
from ir.errors import FormatError, brief

Item = TypeVar("Item")

END = ""
INTEGER = re.compile(r"-?[0-9]+")

# A string without its closing quote is a token too, or the search would start again at each quote inside it.
_TOKEN = re.compile(r'[%@-]?[A-Za-z0-9_][A-Za-z0-9_.+-]*+|"(?:[^"\\]++|\\.)*+"?|\.\.\.|[#!].*|\S')


class Tokens:
    """The tokens of one line. `next` is the first that has not been taken, or `END`."""

    __slots__ = ("_rest", "next")

    def __init__(self, line: str, token: re.Pattern[str] = _TOKEN) -> None:
        found = token.findall(line)
        if found and found[-1][0] == "#":
            found.pop()
        self._rest: Iterator[str] = iter(found)
        self.next = next(self._rest, END)

    def take(self) -> str:
        token, self.next = self.next, next(self._rest, END)
        return token

    def accept(self, token: str) -> bool:
        if self.next != token:
            return False
        self.next = next(self._rest, END)
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(_describe(token))

    def fail(self, expected: str) -> NoReturn:
        raise FormatError(f"expected {expected}, got {_describe(self.next)}")

    def string(self) -> str:
        if not self.next.startswith('"'):
            self.fail("a string in double quotes")
        try:
            text: str = json.loads(self.next, strict=False)
        except ValueError:
            self.fail("a string with a closing quote and JSON's escapes")
        self.take()
        return text

    def optional_string(self) -> str | None:
        return self.string() if self.next.startswith('"') else None

    def name(self, what: str) -> str:
        """A bare word or a string."""
        if self.next.startswith('"'):
            return self.string()
        if not WORD.fullmatch(self.next):
            self.fail(what)
        return self.take()

    def integer(self, what: str = "an integer") -> int:
        if not INTEGER.fullmatch(self.next):
            self.fail(what)
        if len(self.next.lstrip("-")) > MAX_DIGITS:
            self.fail(f"{what} of at most {MAX_DIGITS} digits")
        return int(self.take())

    def items(self, read_item: Callable[[], Item], closing: str) -> list[Item]:
        """Items with commas between them, up to and including a closing bracket."""
        found = []
        while not self.accept(closing):
            found.append(read_item())
            if self.next != closing and not self.accept(","):
                self.fail(f"',' or {closing!r}")
        return found


def _describe(token: str) -> str:
    return brief(token) if token else "the end of the line"
