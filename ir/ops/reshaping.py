"""`Reshape`, which also moves leaves between containers, without ever listing a vector's elements.

Leaves of one scalar type and element count are alike. A value's like leaves are pooled, in order, into one
array with a row for each, and dealt out again to the new type.
"""

import math
from collections import Counter
from typing import Any

from ir.core.node import Node
from ir.core.registry.signature import primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.padding.padder import Padder
from ir.padding.regrouping import regrouped
from ir.padding.sizes import NoRule
from ir.padding.values import Padded
from ir.types import ArrayType, ScalarType, TupleType, Type, VectorType, is_size
from ir.types.dimensions import agree, dims_of, product, size, sizes, total
from ir.types.formulas import Formula
from ir.values import Value, filled, map_arrays

Likeness = tuple[ScalarType, int]

_PRIME = 2**521 - 1
_BASE = 3**300


@primitive("Reshape", traits=Trait.REARRANGES)
def reshape(a: Type, *, new_type: Type) -> Type:
    """Reshapes each leaf row by row, and puts the leaves, taken depth first, in the new type's containers.

    Leaves are never split or merged. From array to array, one unknown dimension stands for what is left.
    """
    if isinstance(a, ArrayType) and isinstance(new_type, ArrayType):
        return _reshape_leaf(a, new_type)
    if a.is_concrete and new_type.is_concrete:
        numbers: dict[Likeness, int] = {}
        if _census(a) != _census(new_type) or _fingerprint(a, numbers) != _fingerprint(new_type, numbers):
            raise GraphError(
                f"the leaves of {a} and {new_type} must agree one by one in scalar type and element count;"
                " to split or merge them, use array_to_vector, vector_to_array or stack"
            )
    return new_type


def _reshape_leaf(old: ArrayType, new: ArrayType) -> ArrayType:
    if old.scalar is not new.scalar:
        raise GraphError(f"cannot reshape {old} to {new}, of another scalar type; use cast")
    if new.shape.count(None) > 1:
        raise GraphError(f"at most one dimension may be left open, got {new}")
    if None in old.shape:
        return new
    old_open, new_open = (Counter(dim for dim in leaf.shape if isinstance(dim, Formula)) for leaf in (old, new))
    old_count, new_count = (math.prod(filter(is_size, leaf.shape)) for leaf in (old, new))
    old_left, new_left = list((old_open - new_open).elements()), list((new_open - old_open).elements())
    if None in new.shape and new_count and old_count % new_count == 0 and not new_left:
        left = product([old_count // new_count, *old_left])
    elif not old_left and not new_left:
        if None in new.shape or old_count != new_count:
            raise GraphError(f"cannot reshape {old} to {new}: the element counts differ")
        return new
    else:
        whole, part = product([old_count, *old_left]), product([new_count, *new_left])
        if None not in new.shape:
            agree(whole, part)  # Which an export wants to know of.
        left = None if whole is None or not part else whole // part
    return new.with_shape(left if dim is None else dim for dim in new.shape)


def _likeness(leaf: ArrayType) -> Likeness:
    return leaf.scalar, math.prod(sizes(leaf.shape))


def _census(of: Type) -> Counter[Likeness]:
    if isinstance(of, ArrayType):
        return Counter([_likeness(of)])
    copies = size(of.length) if isinstance(of, VectorType) else 1
    census: Counter[Likeness] = Counter()
    for member in of.members if copies else ():
        census.update({likeness: number * copies for likeness, number in _census(member).items()})
    return census


def _fingerprint(of: Type, numbers: dict[Likeness, int]) -> tuple[int, int]:
    """A polynomial hash of the sequence of leaves, and the base to the power of their number."""
    if isinstance(of, ArrayType):
        return numbers.setdefault(_likeness(of), len(numbers) + 1), _BASE
    digest, power = 0, 1
    for member in of.members:
        member_digest, member_power = _fingerprint(member, numbers)
        digest, power = (digest + power * member_digest) % _PRIME, power * member_power % _PRIME
    if isinstance(of, VectorType) and power != 1:
        whole = pow(power, size(of.length), _PRIME)
        return digest * (whole - 1) * pow(power - 1, -1, _PRIME) % _PRIME, whole
    return digest, power


@reshape.rule("any")
def _reshape(walk: Walk, a: Value, *, new_type: Type) -> Value:
    old_type = walk.operand_types[0]
    if isinstance(old_type, ArrayType) and isinstance(new_type, ArrayType):
        return _reshaped(a, walk.shape)
    return _deal(walk.xp, _pool(walk.xp, a, old_type, ()), new_type, ())


def _reshaped(leaf: Value, shape: tuple[int, ...]) -> Value:
    return map_arrays(lambda array: array.reshape(shape), leaf)


def _pool(xp: Any, value: Value, of: Type, outer: tuple[int, ...]) -> dict[Likeness, Value]:
    """Gives, for each likeness, an array of shape `[*outer, leaves, elements]`."""
    if isinstance(of, ArrayType):
        return {_likeness(of): _reshaped(value, (*outer, 1, _likeness(of)[1]))}
    if isinstance(of, VectorType):
        length = size(of.length)
        pools = _pool(xp, value, of.element, (*outer, length)) if length else {}
        return {like: _reshaped(pool, (*outer, length * pool.shape[-2], like[1])) for like, pool in pools.items()}
    parts: dict[Likeness, list[Value]] = {}
    for member, member_type in zip(value, of.members, strict=True):
        for like, pool in _pool(xp, member, member_type, outer).items():
            parts.setdefault(like, []).append(pool)
    return {like: map_arrays(lambda *arrays: xp.concatenate(arrays, -2), *pools) for like, pools in parts.items()}


def _deal(xp: Any, pools: dict[Likeness, Value], of: Type, outer: tuple[int, ...]) -> Value:
    """The inverse of `_pool`."""
    if isinstance(of, ArrayType):
        return _reshaped(pools[_likeness(of)], outer + sizes(of.shape))
    if isinstance(of, VectorType):
        if (length := size(of.length)) == 0:
            empty = filled(xp, of)
            return map_arrays(lambda array: xp.broadcast_to(array, outer + array.shape), empty)
        outer = (*outer, length)
        split = {like: _reshaped(pool, (*outer, pool.shape[-2] // length, like[1])) for like, pool in pools.items()}
        return _deal(xp, split, of.element, outer)
    assert isinstance(of, TupleType)
    dealt: Counter[Likeness] = Counter()
    members = []
    for member in of.elements:
        census = _census(member)
        shares = {like: _rows(pools[like], dealt[like], number) for like, number in census.items()}
        members.append(_deal(xp, shares, member, outer))
        dealt += census
    return tuple(members)


def _rows(pool: Value, start: int, number: int) -> Value:
    return map_arrays(lambda array: array[..., start : start + number, :], pool)


@reshape.rule("padding")
def _padded_reshape(p: Padder, a: Padded, *, new_type: Type) -> Node:
    if not isinstance(a.type, ArrayType) or not isinstance(p.type, ArrayType):
        raise NoRule("only arrays are reshaped under padding")
    if None in dims_of([new_type]):
        p.sizes.require(total([product(filter(None, dims_of([new_type]))), -1]), "the open size has no one value")
    p.sizes.require_equal(math.prod(a.shape), math.prod(p.shape))
    return regrouped(a, p.shape)
