"""Building tuples and vectors, and taking them apart. Each rule serves every backend, and most cost nothing."""

from typing import Any

from ir.core.node import Node
from ir.core.registry.signature import Length, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError, count
from ir.execution.walk import Walk
from ir.ops.common import checked_indices, fails_unless_in_range, require_rank
from ir.padding import helpers
from ir.padding.padder import Padder
from ir.padding.rules import keeps_apart, pads_by, unchanged
from ir.padding.values import Padded, safe_indices
from ir.types import ArrayType, TupleType, Type, VectorType, u32, u64
from ir.types.dimensions import dims_of, merge, size, types_agree
from ir.types.formulas import Formula
from ir.values import Array, Value, filled, map_arrays


@primitive("CreateTuple", traits=Trait.REARRANGES | Trait.FREE)
def create_tuple(*elements: Type) -> Type:
    """A tuple of the operands."""
    return TupleType(elements)


@primitive("CreateNamedTuple", traits=Trait.REARRANGES | Trait.FREE)
def create_named_tuple(*elements: Type, names: tuple[str, ...]) -> Type:
    """A named tuple of the operands, with one distinct name for each."""
    if len(names) != len(elements):
        raise GraphError(f"got {count(len(names), 'name')} for {count(len(elements), 'operand')}")
    return TupleType(elements, names)


@primitive("Zip", traits=Trait.FREE)
def zip(*nodes: VectorType) -> Type:
    """One vector of tuples, from one or more vectors of the same length."""
    if not nodes:
        raise GraphError("expected at least 1 operand, got 0")
    length = merge((vector.length for vector in nodes), "lengths")
    return VectorType(length, TupleType(tuple(vector.element for vector in nodes)))


@primitive("Unzip", traits=Trait.FREE)
def unzip(a: VectorType) -> Type:
    """A tuple or a named tuple of vectors, from a vector of those."""
    if not isinstance(a.element, TupleType):
        raise GraphError(f"the elements must be tuples or named tuples, got {a.element}")
    return TupleType(tuple(VectorType(a.length, each) for each in a.element.elements), a.element.names)


@create_tuple.rule("any")
@create_named_tuple.rule("any")
@zip.rule("any")
def _as_tuple(walk: Walk, *elements: Value, names: tuple[str, ...] = ()) -> Value:
    return elements


@primitive("TupleGet", traits=Trait.FREE)
def tuple_get(tuple: TupleType, *, index: int) -> Type:
    """A member of a tuple or a named tuple, by position."""
    if not 0 <= index < len(tuple.elements):
        raise GraphError(f"index {index} is out of range for {count(len(tuple.elements), 'member')}")
    return tuple.elements[index]


@primitive("NamedTupleGet", traits=Trait.FREE)
def named_tuple_get(tuple: TupleType, *, key: str) -> Type:
    """A member of a named tuple, by name."""
    return tuple.elements[tuple.position(key)]


tuple_get.rule("any")(lambda walk, members, *, index: members[index])
named_tuple_get.rule("any")(lambda walk, members, *, key: members[walk.node.operands[0].tuple_type.position(key)])


@primitive("CreateVector", traits=Trait.COMPLEX | Trait.NARROW)
def create_vector(*elements: Type, element_type: Type) -> Type:
    """A vector of the operands, each of exactly the element type. There may be none."""
    for position, element in enumerate(elements):
        if not types_agree(element, element_type) or not types_agree(element, elements[0]):
            raise GraphError(f"element {position}: expected {element_type}, got {element}")
    return VectorType(len(elements), elements[0] if elements and not element_type.is_concrete else element_type)


@create_vector.rule("any")
def _create_vector(walk: Walk, *elements: Value, element_type: Type) -> Value:
    return map_arrays(lambda *arrays: walk.xp.stack(arrays), *elements) if elements else filled(walk.xp, walk.type)


@primitive(
    "VectorGet",
    effects=lambda node: fails_unless_in_range(node.operands[1], node.operands[0].type.length),
    traits=Trait.COMPLEX | Trait.NARROW,
)
def vector_get(vec: VectorType, index: Type) -> Type:
    """An element of a vector, by a scalar `u32` or `u64`. An index out of range fails the run."""
    if index not in (ArrayType((), u32), ArrayType((), u64)):
        raise GraphError(f"the index must be a scalar u32 or u64, got {index}; convert it with cast")
    return vec.element


@vector_get.rule("any")
def _vector_get(walk: Walk, vec: Value, index: Array) -> Value:
    length = size(walk.node.operands[0].vector_type.length)
    index = checked_indices(walk, index, length)
    if length == 0:
        return filled(walk.xp, walk.type)
    return map_arrays(lambda array: walk.take(array, index, 0), vec)


@primitive("Repeat", traits=Trait.COMPLEX | Trait.NARROW)
def repeat(a: Type, *, n: Length) -> Type:
    """A vector of `n` copies of the operand. `n` may be 0, or a named dimension."""
    return VectorType(n, a)


@repeat.rule("any")
def _repeat(walk: Walk, a: Value, *, n: int) -> Value:
    return map_arrays(lambda array: walk.xp.broadcast_to(array, (n, *array.shape)), a)


@primitive("ArrayToVector", traits=Trait.FREE)
def array_to_vector(a: ArrayType) -> Type:
    """The rows of an array, as a vector."""
    require_rank(a, 1)
    return VectorType(a.shape[0], a.with_shape(a.shape[1:]))


@primitive("VectorToArray", traits=Trait.FREE)
def vector_to_array(a: VectorType) -> Type:
    """The array whose rows are the elements of a vector of scalars or arrays."""
    if not isinstance(a.element, ArrayType):
        raise GraphError(f"the elements must be scalars or arrays, got {a.element}")
    return a.element.with_shape((a.length, *a.element.shape))


@primitive("NOP", traits=Trait.IDENTITY | Trait.FREE)
def nop(a: Type) -> Type:
    """The operand, of any type. It is a place for a name or an annotation."""
    return a


@array_to_vector.rule("any")
@vector_to_array.rule("any")
@unzip.rule("any")
@nop.rule("any")
def _unchanged(walk: Walk, a: Value) -> Value:
    return a


pads_by(unchanged, create_vector)


@vector_get.rule("padding")
@keeps_apart
def _padded_vector_get(p: Padder, vec: Padded, index: Padded) -> Node:
    return p.apply(vec, safe_indices(index, dims_of([vec.type])[0]))


@repeat.rule("padding")
@keeps_apart
def _padded_repeat(p: Padder, a: Padded, *, n: Any) -> Node:
    is_guarded = p.is_differentiable and isinstance(n, Formula)
    return helpers.gate(p.apply(a), p.sizes.below(n)) if is_guarded else p.apply(a)
