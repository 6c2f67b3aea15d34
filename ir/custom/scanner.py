"""Reading the tokens of one spec."""

import re
from typing import NoReturn

from ir.errors import DefinitionError, brief

_SPACE = re.compile(r"[ \t\n\v\f\r]*")
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|[xX][0-9a-fA-F]+|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\"", strict=True))


class Scanner:
    """Skips whitespace after each token, and so not before the first."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0

    def sees(self, pattern: str) -> bool:
        return self._match(pattern) is not None

    def accept(self, pattern: str) -> str | None:
        """The next token, if it matches the regular expression."""
        if (match := self._match(pattern)) is None:
            return None
        space = _SPACE.match(self._text, match.end())
        assert space is not None
        self._position = space.end()
        return match[0]

    def expect(self, pattern: str, what: str) -> str:
        token = self.accept(pattern)
        return self.fail(what) if token is None else token

    def fail(self, what: str) -> NoReturn:
        rest = self._text[self._position :]
        raise DefinitionError(f"expected {what}, got {brief(rest, 40) if rest else 'nothing'}")

    def string(self) -> str:
        """Escapes stand for bytes, as in C, and the bytes are UTF-8."""
        body = self.expect(_QUOTED, "a string in quotes")[1:-1].encode(errors="surrogatepass")
        return _ESCAPE.sub(_unescape, body).decode(errors="surrogateescape")

    def integer(self, pattern: str, what: str, low: int = -(2**63), high: int = 2**63 - 1) -> int:
        token = self.expect(pattern, what)
        digits = token.lstrip("+-").lstrip("0")[:21] or "0"  # Any more are out of range, and may be too many for `int`.
        value = -int(digits) if token[0] == "-" else int(digits)
        if not low <= value <= high:
            raise DefinitionError(f"expected an integer from {low} to {high}, got {brief(token)}")
        return value

    def _match(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.ASCII | re.DOTALL).match(self._text, self._position)


def _unescape(match: re.Match[bytes]) -> bytes:
    escape = match[1]
    try:
        if escape[0] in _SIMPLE_ESCAPES:
            return bytes([_SIMPLE_ESCAPES[escape[0]]])
        if escape[0] in b"uU":
            return chr(int(escape[1:], 16)).encode()
        return bytes([int(escape[1:], 16) if escape[0] in b"xX" else int(escape, 8)])
    except (ValueError, OverflowError):
        raise DefinitionError(f"\\{escape.decode(errors='replace')} is not a valid escape in a string") from None
