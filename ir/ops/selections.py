"""Ops that select a number of elements that depends on data, and writing such a selection back.

The attribute `size` is the name of that number. It is made up unless one is given.
"""

import math
from typing import Any

from ir.core.node import Node
from ir.core.registry.counting import counting
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Bits, Indices, Length, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError, count
from ir.ops.common import ANY, INTEGERS, common_scalar, require_kind
from ir.ops.coordinates import place_type
from ir.padding import helpers
from ir.padding.padder import Padder
from ir.padding.regrouping import regrouped
from ir.padding.rules import Refusal, keeps_apart, pads_by
from ir.padding.values import Padded
from ir.types import ArrayType, Dim, ScalarType, Shape, Type, bit, i32, is_size, named_tuple_type
from ir.types.dimensions import broadcast, merge, normalize_axis, product, shapes_agree, sizes
from ir.types.formulas import Formula


@counting("ToSize", Effect.FAILS)
def to_size(count: Indices, *, size: Length = None) -> Type:
    """An empty `bit[size, 0]`, whose first dimension is the count. A negative count fails the run.

    A node does this by itself where a size is wanted, as in `ops.arange(n=count)` or `f32[count, 3]`.
    """
    if count.shape:
        raise GraphError(f"a size must be a scalar, got {count}")
    return ArrayType((size, 0), bit)


to_size.count = lambda count: (count, ())
to_size.finish = lambda _, count, *, size: count.graph.zeros(bit[size, 0])


@counting("NameSize", traits=Trait.COMPLEX)
def name_size(a: ArrayType, *, axis: int, size: Length = None) -> Type:
    """The operand, with a name for an unknown dimension, such as one that came from data inside a branch."""
    axis = normalize_axis(axis, a.rank)
    return a.with_shape((*a.shape[:axis], size, *a.shape[axis + 1 :]))


name_size.count = lambda a, *, axis: (a.graph.from_size(a.shape[axis], place_type(a.shape)), ())
name_size.finish = lambda _, a, *, axis, size: a


def set_places(mask: Node) -> tuple[Node, Node]:
    """Gives the number of 1s, and their places in the flattened mask, in order and followed by others."""
    flat, scalar = mask.flatten(), place_type(mask.shape)
    ones, length = flat.cast(scalar), flat.shape[0]
    targets = flat.where(ones.cum_sum(0) - 1, length)
    room = mask.graph.zeros(scalar[product([length]) + 1])
    return ones.sum(), room.scatter(targets, mask.graph.arange(length, scalar))


def coordinates_of(places: Node, shape: Shape) -> list[Node]:
    """Gives the index along each axis, for places in a flattened array."""
    dims = [max(dim, 1) for dim in sizes(shape)]
    return [places // math.prod(dims[axis + 1 :]) % dim for axis, dim in enumerate(dims)]


def require_indexable(shape: Shape, scalar_type: ScalarType) -> None:
    require_kind(ArrayType((), scalar_type), INTEGERS, max_bits=64)
    if any(isinstance(dim, int) and dim > scalar_type.max for dim in shape):
        raise GraphError(f"{scalar_type} cannot count {max(filter(is_size, shape))} elements; choose a wider type")


@counting("Nonzero")
def nonzero(a: ArrayType, *, scalar_type: ScalarType = i32, size: Length = None) -> Type:
    """The indices of the elements that are not 0, in row-major order, with a row for each axis. NaN is not 0.

    The result unpacks as NumPy's does: `rows, columns = ops.nonzero(a)`.
    """
    require_indexable(a.shape, scalar_type)
    return ArrayType((a.rank, size), scalar_type)


def _nonzero(places: Node, a: Node, *, scalar_type: ScalarType, size: int) -> Node:
    if not a.shape:
        return a.graph.zeros(scalar_type[0, size])
    return a.graph.stack(coordinates_of(places[:size], a.shape), [len(a.shape)]).cast(scalar_type)


nonzero.count = lambda a, **_: set_places(a if a.scalar is bit else a.not_equal(0))
nonzero.finish = _nonzero


def _masked_shape(a: Shape, mask: Shape, axis: int, size: Dim) -> Shape:
    axis = normalize_axis(axis, len(a)) if mask or axis != len(a) else axis
    if axis + len(mask) > len(a):
        raise GraphError(f"the mask has {count(len(mask), 'dimension')}, and only {len(a) - axis} follow axis {axis}")
    for position, pair in enumerate(zip(a[axis:], mask, strict=False), axis):
        merge(pair, f"the sizes of the array and the mask at axis {position}")
    return (*a[:axis], size, *a[axis + len(mask) :])


def _merged(a: Node, mask: Node, axis: int) -> Node:
    return a.reshape(a.scalar[_masked_shape(a.shape, mask.shape, axis, product(mask.shape))])


def _from_front(axis: int, a: Node) -> int:
    return axis + len(a.shape) if axis < 0 else axis


@counting("Compress", traits=Trait.COMPLEX)
def compress(a: ArrayType, mask: Bits, *, axis: int = 0, size: Length = None) -> Type:
    """`a[mask]`: the mask's axes, which are those of `a` from `axis` on, become one axis of the places of its 1s."""
    return a.with_shape(_masked_shape(a.shape, mask.shape, axis, size))


def _compress(places: Node, a: Node, mask: Node, *, axis: int, size: int) -> Node:
    return _merged(a, mask, axis).gather(places[:size], _from_front(axis, a))


compress.count = lambda a, mask, **_: set_places(mask)
compress.finish = _compress


def _row_count(a: Shape, mask: Shape, values: Shape, axis: int) -> Dim:
    after = len(a) - (axis + len(a) if axis < 0 else axis) - len(mask)
    return values[-after - 1] if len(values) > after else 1


def _masked_set_effects(node: Node) -> Effect:
    a, mask, values = (operand.shape for operand in node.operands)
    return Effect.PURE if _row_count(a, mask, values, node.attrs["axis"]) == 1 else Effect.FAILS


@primitive("MaskedSet", effects=_masked_set_effects, traits=Trait.COMPLEX)
def masked_set(a: ArrayType, mask: Bits, values: ArrayType, *, axis: int = 0) -> Type:
    """A copy of `a` after NumPy's `a[mask] = values`. Values that do not broadcast to `a[mask]` fail the run.

    If they follow elementwise from reads under the same mask, no size depends on data: all becomes a `where`.
    """
    common_scalar(a, values)
    wanted = _masked_shape(a.shape, mask.shape, axis, None)
    if not shapes_agree(broadcast(values.shape, wanted), wanted):
        raise GraphError(f"the values must broadcast to {a.with_shape(wanted)}, got {values}")
    return a


@composite(masked_set)
def _masked_set(a: Node, mask: Node, values: Node, *, axis: int) -> Node:
    rows, axis = _row_count(a.shape, mask.shape, values.shape, axis), _from_front(axis, a)
    merged, flat = _merged(a, mask, axis), mask.flatten()
    after = len(merged.shape) - axis - 1
    if rows != 1:
        ones = flat.cast(place_type(mask.shape))
        message = f"there are values for {rows} places, and the mask has another number of 1s"
        values = a.graph.assert_(message, ones.sum().equal(rows), values)
        if rows == 0:
            return a
        values = values.gather((ones.cum_sum(0) - 1).maximum(0).minimum(rows - 1), -after - 1)  # type: ignore[operator]
    return flat[:, *[None] * after].where(values, merged).reshape(a.type)


def _unique_type(a: ArrayType, axis: int | None, size: Dim) -> tuple[ArrayType, Dim]:
    require_kind(a, ANY, max_bits=64)
    if axis is None:
        return a.with_shape([size]), product(a.shape)
    axis = normalize_axis(axis, a.rank)
    return a.with_shape((*a.shape[:axis], size, *a.shape[axis + 1 :])), a.shape[axis]


@counting("Unique")
def unique(a: ArrayType, *, axis: int | None = None, sorted: bool = True, size: Length = None) -> Type:
    """The distinct elements, or the distinct slices along `axis`: ascending, or without `sorted` as they first occur.

    -0 equals 0. All NaNs count as one value, which is the largest.
    """
    return _unique_type(a, axis, size)[0]


@counting("UniqueAll")
def unique_all(
    a: ArrayType, *, axis: int | None = None, sorted: bool = True, scalar_type: ScalarType = i32, size: Length = None
) -> Type:
    """`unique` as the field `values`, with the `indices` where each first occurs, and their `counts`.

    `inverse_indices`, of rank 1, says for each element or slice of `a` which of the values it is.
    """
    values, length = _unique_type(a, axis, size)
    require_indexable((length,), scalar_type)
    numbers = ArrayType((size,), scalar_type)
    inverse = numbers.with_shape([length])
    return named_tuple_type({"values": values, "indices": numbers, "inverse_indices": inverse, "counts": numbers})


def sorted_by(key: Node, items: Node) -> Node:
    return key.graph.as_node({"key": key, "items": items}).sort_by_integer_key("key")["items"]


def _runs(a: Node, *, axis: int | None, **_: Any) -> tuple[Node, tuple[Node, Node, Node]]:
    """Sorts the slices by one column after the other, and finds where each run of equal ones starts."""
    if axis is None:
        columns = a.flatten()[None]
    else:
        others = [each for each in range(len(a.shape)) if each != axis % len(a.shape)]
        shape = product(a.shape[each] for each in others), a.shape[axis]
        columns = a.permute_axes([*others, axis]).reshape(a.scalar[shape])
    graph, length = a.graph, columns.shape[1]
    start = graph.arange(length, place_type((length,)))
    order = graph.iterate(
        lambda order, column: (sorted_by(column.gather(order), order), ()),
        start,
        columns.array_to_vector(),
        reverse=True,
    )[0]
    ordered = columns.gather(order, 1)
    before, after = ordered[:, :-1], ordered[:, 1:]
    differs = before.not_equal(after)
    if a.scalar.is_float:
        differs &= ~(before.is_nan() & after.is_nan())
    is_first = graph.concatenate([graph.ones(bit[1]), differs.any([0])], 0)[:length]
    number, starts = set_places(is_first)
    return number, (order, is_first, starts)


def _unique_all(
    runs: Node,
    a: Node,
    *,
    axis: int | None,
    sorted: bool,
    size: int,
    scalar_type: ScalarType = i32,
    number: Node | None = None,
) -> dict[str, Node]:
    """With the true `number` of values, `size` is only a bound, and the true ones come first."""
    order, is_first, starts = runs
    graph, scalar, starts = a.graph, order.scalar, starts[:size]
    first = key = order.gather(starts)
    if number is not None:
        is_true = graph.arange(size, scalar) < number
        starts, key = is_true.where(starts, order.shape[0]), is_true.where(first, order.shape[0])
    counts = starts.pad(order.shape[0], low=[0], high=[1])[1:] - starts
    inverse = graph.zeros(order.type).scatter(order, is_first.cast(scalar).cum_sum(0) - 1)
    if not sorted:
        turns = sorted_by(key, graph.arange(size, scalar))
        first, counts, inverse = first.gather(turns), counts.gather(turns), turns.inverse_permutation().gather(inverse)
    numbers = {"indices": first, "inverse_indices": inverse, "counts": counts}
    values = a.flatten().gather(first) if axis is None else a.gather(first, axis)
    return {"values": values} | {name: each.cast(scalar_type) for name, each in numbers.items()}


unique.count = unique_all.count = _runs
unique.finish = lambda *operands, **attrs: _unique_all(*operands, **attrs)["values"]
unique_all.finish = _unique_all


pads_by(Refusal("the size has no bound"), to_size)


@name_size.rule("padding")
@keeps_apart
def _padded_name_size(p: Padder, a: Padded, *, axis: int, size: str) -> Node:
    p.count(size, p.sizes.value(a.shape[axis]), a.node.shape[axis])
    return a.node


def _counted_places(p: Padder, mask: Padded, size: str) -> tuple[Node, int]:
    """Gives the places of the true 1s among the padded ones, and the most that there can be."""
    number, places = set_places(mask.filled(0).node)
    room = math.prod(p.sizes.room(mask.shape))
    p.count(size, number, room, mask.node)
    return places, room


@nonzero.rule("padding")
def _padded_nonzero(p: Padder, a: Padded, *, scalar_type: ScalarType, size: str) -> Node:
    for dim in a.shape:
        p.sizes.require(scalar_type.max - dim, f"{scalar_type} cannot count the elements")
    mask = a if a.scalar is bit else Padded(a.node.not_equal(0), ArrayType(a.shape, bit), p.sizes)
    places, room = _counted_places(p, mask, size)
    return _nonzero(places, a.node, scalar_type=scalar_type, size=room)


@compress.rule("padding")
def _padded_compress(p: Padder, a: Padded, mask: Padded, *, axis: int, size: str) -> Node:
    places, room = _counted_places(p, mask, size)
    return _compress(places, a.node, mask.node, axis=axis, size=room)


@masked_set.rule("padding")
def _padded_masked_set(p: Padder, a: Padded, mask: Padded, values: Padded, *, axis: int) -> Node:
    rows, chosen = _row_count(a.shape, mask.shape, values.shape, axis), mask.filled(0).node
    if not isinstance(rows, Formula):
        return p.apply(a, chosen, values)
    ones, true = chosen.flatten().cast(i32), p.sizes.value(rows)
    p.sizes.check(
        true.equal(1) | true.equal(ones.sum()), "there are values for another number of places than the mask has"
    )
    after = a.rank - axis % a.rank - mask.rank
    spread = helpers.pick(values.node, (ones.cum_sum(0) - 1).minimum(true - 1), axis=values.rank - after - 1)
    merged = _merged(a.node, chosen, axis)
    return chosen.flatten()[:, *[None] * after].where(spread, merged).reshape(a.node.type)


@unique.rule("padding")
@unique_all.rule("padding")
def _padded_unique(p: Padder, a: Padded, *, axis: int | None, size: str, **attrs: Any) -> Node:
    """The padding repeats the last slice, which adds only to that one's count."""
    if axis is None:
        flat = ArrayType((product(a.shape),), a.scalar)
        a, axis = Padded(regrouped(a, flat.shape), flat, p.sizes).as_type(flat), 0
    length, room = p.sizes.value(a.shape[axis]), p.sizes.capacity(a.shape[axis])
    node = a.filled(0, [each for each in range(a.rank) if each != axis % a.rank]).repeating([axis]).node
    number, runs = _runs(node, axis=axis)
    p.count(size, number.minimum(length), room)
    found = _unique_all(p.graph.as_node(runs), node, axis=axis, size=room, number=number, **attrs)
    last = helpers.pick(found["inverse_indices"], length - 1, axis=0)
    is_last = p.graph.arange(room).equal(last.cast(i32))
    found["counts"] -= is_last.where(room - length, 0).cast(last.scalar)
    return found["values"] if p.node.definition is unique else p.graph.as_node(found)
