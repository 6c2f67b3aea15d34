"""Reading a type as `str(type)` prints it."""

from ir import types
from ir.formats.text.sizes import read_size
from ir.formats.text.tokens import Tokens
from ir.types import SCALAR_TYPES, ArrayType, Dim, TupleType, Type, VectorType, as_dim, named_tuple_type


def starts_type(token: str) -> bool:
    return token in SCALAR_TYPES or token in ("vec", "(", "{")


def read_type(tokens: Tokens, depth: int = 0) -> Type:
    types.require_type_depth(depth)
    if not starts_type(tokens.next):
        tokens.fail("a type such as f32[2,3]")
    first = tokens.take()
    if first == "(":
        return TupleType(tuple(tokens.items(lambda: read_type(tokens, depth + 1), ")")))
    if first == "{":
        return named_tuple_type(tokens.items(lambda: _read_field(tokens, depth + 1), "}"))
    if first == "vec":
        return _read_vector(tokens, depth + 1)
    shape = tokens.items(lambda: _read_dim(tokens), "]") if tokens.accept("[") else ()
    return ArrayType(tuple(shape), SCALAR_TYPES[first])


def _read_field(tokens: Tokens, depth: int) -> tuple[str, Type]:
    name = tokens.name("a field's name")
    tokens.expect(":")
    return name, read_type(tokens, depth)


def _read_vector(tokens: Tokens, depth: int) -> VectorType:
    tokens.expect("(")
    length = _read_dim(tokens)
    tokens.expect(",")
    element = read_type(tokens, depth)
    tokens.expect(")")
    return VectorType(length, element)


def _read_dim(tokens: Tokens) -> Dim:
    return None if tokens.accept("?") else as_dim(read_size(tokens))
