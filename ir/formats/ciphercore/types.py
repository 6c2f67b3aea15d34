"""Types as JSON, and which of our types the format has."""

import math

from ir.errors import FormatError, GraphError, brief
from ir.formats.ciphercore import syntax
from ir.formats.ciphercore.syntax import Json
from ir.types import SCALAR_TYPES, ArrayType, Dim, ScalarType, TupleType, Type, VectorType, is_size, require_type_depth
from ir.types.dimensions import sizes

_LIMIT = 2**64
_KINDS = ("Scalar", "Array", "Vector", "Tuple", "NamedTuple")
_SCALARS = {name: scalar for name, scalar in SCALAR_TYPES.items() if scalar.is_integer or scalar.bits == 1}
_BY_MODULUS = {(scalar.is_signed, 2**scalar.bits): scalar for scalar in _SCALARS.values()}


def read_scalar(given: Json, version: int) -> ScalarType:
    if version > 1:
        return _SCALARS[syntax.choice(given, "a scalar type", _SCALARS)]
    is_signed, modulus = syntax.fields(given, "a scalar type of version 1", "signed", "modulus")
    key = syntax.flag(is_signed, "'signed'"), 2**64 if modulus is None else syntax.unsigned(modulus, "a modulus", 129)
    if key not in _BY_MODULUS:
        raise FormatError(f"the scalar type {brief(given)} is neither a bit nor an integer of 8 to 128 bits")
    return _BY_MODULUS[key]


def read_shape(given: Json) -> tuple[int, ...]:
    shape = tuple(syntax.unsigned(dim, "a dimension") for dim in syntax.items(given, "a shape"))
    if not shape or 0 in shape:
        raise GraphError(f"a shape needs one or more dimensions, each at least 1, got {brief(given)}")
    elements = 1
    for dim in shape:
        if (elements := elements * dim) >= _LIMIT:
            raise GraphError(f"a shape must have fewer than 2^64 elements, got {brief(given)}")
    return shape


def read_type(given: Json, version: int, depth: int = 0) -> Type:
    require_type_depth(depth)
    kind, argument = syntax.variant(given, "a type", _KINDS)
    if kind == "Scalar":
        return ArrayType((), read_scalar(argument, version))
    if kind == "Array":
        shape, scalar = syntax.items(argument, "an array type", 2)
        return ArrayType(read_shape(shape), read_scalar(scalar, version))
    if kind == "Vector":
        length, element = syntax.items(argument, "a vector type", 2)
        return VectorType(syntax.unsigned(length, "a vector's length"), read_type(element, version, depth + 1))
    members, names = syntax.items(argument, "a tuple type"), None
    if kind == "NamedTuple":
        pairs = [syntax.items(pair, "a named tuple's field", 2) for pair in members]
        members, names = [member for _, member in pairs], tuple(syntax.string(name, "a name") for name, _ in pairs)
    return TupleType(tuple(read_type(member, version, depth + 1) for member in members), names)


def write_type(of: Type) -> Json:
    if isinstance(of, ArrayType):
        return {"Array": [list(of.shape), of.scalar.name]} if of.shape else {"Scalar": of.scalar.name}
    if isinstance(of, VectorType):
        return {"Vector": [of.length, write_type(of.element)]}
    assert isinstance(of, TupleType)
    if of.names is None:
        return {"Tuple": list(map(write_type, of.elements))}
    return {"NamedTuple": [[name, write_type(member)] for name, member in of.fields.items()]}


class TypeLimits:
    """Refuses the types that the format lacks. Nodes share their types, so each object is looked at once."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Type, int]] = {}  # Holding the type keeps its id from being reused.

    def check(self, of: Type) -> int:
        """The size of a value in bits."""
        if id(of) not in self._seen:
            if (bits := self._measure(of)) >= _LIMIT:
                raise GraphError(f"a type must take fewer than 2^64 bits, got {brief(of)}")
            self._seen[id(of)] = of, bits
        return self._seen[id(of)][1]

    def _measure(self, of: Type) -> int:
        if isinstance(of, ArrayType):
            if of.scalar.is_inexact or of.scalar.is_narrow:
                raise GraphError(f"the format has no floats and no narrow types, got {of.scalar}")
            if 0 in map(_size, of.shape):
                raise GraphError(f"the format has no empty arrays, got {of}")
            return math.prod(sizes(of.shape)) * of.scalar.bits
        if isinstance(of, VectorType):
            return _size(of.length) * self.check(of.element)
        assert isinstance(of, TupleType)
        for name in of.names or ():
            syntax.string(name, "a field's name")
        return sum(map(self.check, of.elements))


def _size(dim: Dim) -> int:
    if not is_size(dim):
        raise GraphError("the format has no named or unknown dimensions; build the graph with sizes")
    if dim >= _LIMIT:
        raise GraphError(f"a size must be below 2^64, got {brief(dim)}")
    return dim
