"""Reading a size: an integer, a name, or a formula such as `2*n+1`, with Python's precedence."""

import re
from typing import Any

from ir.errors import FormatError
from ir.formats.text.tokens import END, INTEGER, Tokens
from ir.types.formulas import FUNCTIONS, MAX_CHARACTERS, LooseName

_TOKEN = re.compile(r'[A-Za-z0-9_][A-Za-z0-9_.]*+|"(?:[^"\\]++|\\.)*+"?|\S')
_MAX_DEPTH = 100


def read_size(tokens: Tokens) -> Any:
    """Reads up to the next comma or closing bracket that is not the size's own.

    Names are loose, since the graph that was saved may have had two for one size.
    """
    pieces: list[str] = []
    depth = 0
    while tokens.next not in (END, "]") and (depth or tokens.next not in (",", ")")):
        depth += (tokens.next == "(") - (tokens.next == ")")
        if depth > _MAX_DEPTH or len(pieces) > MAX_CHARACTERS:
            raise FormatError(f"a size may nest {_MAX_DEPTH} levels deep, and have {MAX_CHARACTERS:,} characters")
        pieces.append(tokens.take())
    if not pieces:
        tokens.fail("a size, a name or '?'")
    if len(pieces) == 1 and pieces[0].isdigit():
        return Tokens(pieces[0]).integer("a size")
    inner = Tokens(" ".join(pieces), _TOKEN)  # In a line's own tokens, signs are part of a word.
    size = _sum(inner)
    if inner.next != END:
        inner.fail("',' or ']'")
    return size


def _sum(tokens: Tokens) -> Any:
    total = _product(tokens, -1 if tokens.accept("-") else 1)
    while tokens.next in ("+", "-"):
        total = total + _product(tokens, 1) if tokens.take() == "+" else total - _product(tokens, 1)
    return total


def _product(tokens: Tokens, sign: int) -> Any:
    result = sign * _factor(tokens)
    while tokens.next in ("*", "/"):
        if tokens.take() == "*":
            result *= _factor(tokens)
            continue
        tokens.expect("/")
        if (divisor := _factor(tokens)) == 0:
            raise FormatError("a size may not be divided by 0")
        result //= divisor
    return result


def _factor(tokens: Tokens) -> Any:
    if tokens.accept("("):
        inner = _sum(tokens)
        tokens.expect(")")
        return inner
    if INTEGER.fullmatch(tokens.next):
        return tokens.integer("a size")
    is_function = tokens.next in FUNCTIONS
    if not (name := tokens.name("a size, a name or '?'")):
        raise FormatError("the name of a size may not be empty")
    if not (is_function and tokens.accept("(")):
        return LooseName(name)
    if not (arguments := tokens.items(lambda: _sum(tokens), ")")):
        raise FormatError(f"{name} needs at least one size")
    return FUNCTIONS[name](*arguments)
