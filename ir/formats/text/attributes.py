"""Reading attribute values. The syntax alone tells a value's class, so this needs to know no op."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ir.core.graph import Graph
from ir.errors import FormatError, GraphError, brief
from ir.formats.text.numbers import FLOAT, read_float, read_leaf
from ir.formats.text.sizes import read_size
from ir.formats.text.tokens import END, INTEGER, Tokens
from ir.formats.text.types import read_type, starts_type
from ir.types import ArrayType, Type, f64, is_size
from ir.values import TypedValue, Value, build_value

MAX_LIST_DEPTH = 32

Fetch = Callable[[Type, str], TypedValue]
"""Finds a large value, given its type and its digest."""

_WORDS = {"None": None, "True": True, "False": False, "...": ...}
_MAX_RANK = 64
_MAX_BYTES = 2**62


@dataclass(frozen=True)
class AttributeReader:
    graphs: Mapping[str, Graph] = field(default_factory=dict)
    fetch: Fetch | None = None

    def read(self, tokens: Tokens, depth: int = 0) -> Any:
        token = tokens.next
        if depth > MAX_LIST_DEPTH:
            raise FormatError(f"lists may nest at most {MAX_LIST_DEPTH} levels deep")
        if token in _WORDS:
            return _WORDS[tokens.take()]
        if starts_type(token):
            found = read_type(tokens)
            return found.scalar if isinstance(found, ArrayType) and not found.shape else found
        if INTEGER.fullmatch(token):
            return tokens.integer()
        if FLOAT.fullmatch(token):
            return float(read_float(tokens, f64))
        if token.startswith('"'):
            return tokens.string()
        if token.startswith("@"):
            return self._read_graph(tokens)
        if tokens.accept("["):
            return tuple(tokens.items(lambda: self.read(tokens, depth + 1), "]"))
        if tokens.accept("slice"):
            return self._read_slice(tokens, depth + 1)
        if tokens.accept("size"):
            tokens.expect("(")
            size = read_size(tokens)
            tokens.expect(")")
            return size
        if token in ("value", "stored"):
            return self._read_value(tokens)
        tokens.fail("an attribute's value")

    def _read_graph(self, tokens: Tokens) -> Graph:
        if tokens.next not in self.graphs:
            tokens.fail("a graph that is defined above")
        return self.graphs[tokens.take()]

    def _read_slice(self, tokens: Tokens, depth: int) -> slice:
        tokens.expect("(")
        parts = tokens.items(lambda: self.read(tokens, depth), ")")
        if len(parts) != 3:
            raise FormatError(f"expected slice(start, stop, step), got {brief(tuple(parts))}")
        return slice(*parts)

    def _read_value(self, tokens: Tokens) -> TypedValue:
        is_inline = tokens.take() == "value"
        tokens.expect("(")
        of = read_type(tokens)
        if not of.is_concrete:
            raise FormatError(f"the dimensions of a value must be sizes, got {brief(of)}")
        value = _read_inline(tokens, of) if is_inline else self._read_stored(tokens, of)
        tokens.expect(")")
        return value

    def _read_stored(self, tokens: Tokens, of: Type) -> TypedValue:
        tokens.expect(",")
        digest = tokens.string()
        if self.fetch is None:
            raise FormatError(
                f"the value of {brief(of)} is given by its digest alone, and no array file is named;"
                " write graphs with ir.save, since str(graph) leaves large values out"
            )
        return self.fetch(of, digest)


def _read_inline(tokens: Tokens, of: Type) -> TypedValue:
    def make_leaf(leaf: ArrayType) -> Value:
        tokens.expect(",")
        return read_leaf(tokens, leaf, _storable_shape(leaf))

    return TypedValue(of, build_value(of, make_leaf))


def _storable_shape(leaf: ArrayType) -> tuple[int, ...]:
    """NumPy bounds the rank, and the product of the other sizes even where one is 0."""
    shape, size = tuple(filter(is_size, leaf.shape)), leaf.scalar.dtype.itemsize
    for dim in shape:
        size *= dim or 1
        if size > _MAX_BYTES or len(shape) > _MAX_RANK:
            raise FormatError(f"no array can hold a value of {brief(leaf)}")
    return shape


def parse_attribute(text: str, *, graphs: Sequence[Graph] = (), fetch: Fetch | None = None) -> Any:
    """Reverses `format_attribute`. A scalar's type comes back as its `ScalarType`, which ops accept for it."""
    tokens = Tokens(text)
    try:
        value = AttributeReader({f"@{i}": graph for i, graph in enumerate(graphs)}, fetch).read(tokens)
    except GraphError as error:
        raise FormatError(str(error)) from None
    tokens.expect(END)
    return value
