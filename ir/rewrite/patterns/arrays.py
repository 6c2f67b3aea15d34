"""Reshapes, transposes, slices and concatenations that cancel or merge."""

from ir.core.node import Node
from ir.core.registry.signature import Ints
from ir.ops.arrays import expand_slice
from ir.rewrite.index import Index
from ir.rewrite.pattern import NoMatch, pattern
from ir.rewrite.patterns.common import SHARED, SYMBOLIC, if_same_type
from ir.types import ArrayType
from ir.types.dimensions import size, sizes

Selection = list[int | range]
"""What a slice takes from each axis of its operand."""

_MAX_MERGED_OPERANDS = 64
"""Patterns that go through a concatenation's operands stop here, or a long chain would cost its square."""
_NEW_AXES = NoMatch("a slice adds axes, or the sizes are not known")


@pattern("(Reshape | BroadcastTo)(x)", priority=0)
def idle_reshape(node: Node, x: Node) -> Node | NoMatch:
    """A reshape or a broadcast to the same type."""
    return if_same_type(x, node)


@pattern("Reshape(Reshape(x))")
def reshape_of_reshape(node: Node, x: Node) -> Node | NoMatch:
    """Two reshapes as one."""
    if x.type == node.type:
        return x
    is_settled = node.type.is_concrete or (isinstance(x.type, ArrayType) and isinstance(node.type, ArrayType))
    return x.reshape(node.type) if is_settled else SYMBOLIC


@pattern("PermuteAxes(x, axes=axes)", priority=0)
def idle_transpose(node: Node, x: Node, axes: Ints) -> Node | NoMatch:
    """A transpose that moves nothing, or only axes of size 1, which is a reshape."""
    order = [axis % len(axes) for axis in axes]
    if order == sorted(order):
        return x
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved != sorted(moved):
        return NoMatch("it moves elements")
    return SYMBOLIC if None in x.shape else x.reshape(node.type)


@pattern("PermuteAxes(PermuteAxes(x, axes=first), axes=second)")
def transpose_of_transpose(x: Node, first: Ints, second: Ints) -> Node:
    """Two transposes as one."""
    order = [first[axis] % len(first) for axis in second]
    return x if order == sorted(order) else x.permute_axes(order)


def selection(node: Node) -> Selection | None:
    """What a `Get` or `GetSlice` takes, or None if it adds axes or the sizes are not known."""
    operand = node.operands[0]
    elements = expand_slice(node.attrs["index" if node.op == "Get" else "slice"], len(operand.shape))
    if None in elements or not operand.type.is_concrete:
        return None
    return [range(dim)[element] for dim, element in zip(sizes(operand.shape), elements, strict=True)]  # type: ignore[index]


def select(x: Node, taken: Selection) -> Node:
    if taken == [range(dim) for dim in sizes(x.shape)]:
        return x
    return x.get_slice([item if isinstance(item, int) else _as_slice(item) for item in taken])


def _as_slice(taken: range) -> slice:
    if not taken:
        return slice(0, 0)
    beyond = taken[-1] + (1 if taken.step > 0 else -1)
    return slice(taken[0], None if beyond < 0 else beyond, None if taken.step == 1 else taken.step)


@pattern("(GetSlice | Get)(x)", priority=0)
def idle_slice(node: Node, x: Node) -> Node | NoMatch:
    """A slice that takes everything, in order."""
    if node.type == x.type and (taken := selection(node)) is not None and taken == list(map(range, sizes(x.shape))):
        return x
    return NoMatch("it does not take everything in order")


@pattern("(GetSlice | Get)(inner := (GetSlice | Get)(x))")
def slice_of_slice(node: Node, inner: Node, x: Node) -> Node | NoMatch:
    """Two slices as one."""
    first, second = selection(inner), selection(node)
    if first is None or second is None:
        return _NEW_AXES
    outer = iter(second)

    def narrowed(taken: range) -> int | range:
        item = next(outer)
        return taken[item] if isinstance(item, int) else taken[_as_slice(item)]

    return select(x, [item if isinstance(item, int) else narrowed(item) for item in first])


@pattern("(GetSlice | Get)(whole := Concatenate(*_))")
def slice_of_concatenation(node: Node, whole: Node) -> Node | NoMatch:
    """A slice that lies within one operand of a concatenation, taken from that operand."""
    taken = selection(node)
    if taken is None or len(whole.operands) > _MAX_MERGED_OPERANDS:
        return _NEW_AXES
    axis, offset = whole.attrs["axis"], 0
    item = taken[axis]
    ends = [item] if isinstance(item, int) else [*item[:1], *item[-1:]]
    for part in whole.operands:
        if not part.type.is_concrete:
            return SYMBOLIC
        if all(0 <= end - offset < size(part.shape[axis]) for end in ends):
            is_one = isinstance(item, int)
            taken[axis] = ends[0] - offset if is_one else range(item.start - offset, item.stop - offset, item.step)  # type: ignore[union-attr]
            return select(part, taken)
        offset += size(part.shape[axis])
    return NoMatch("it spans several operands")


@pattern("(GetSlice | Get)(whole := Stack(*_))")
def slice_of_stack(node: Node, whole: Node) -> Node | NoMatch:
    """A slice of one operand of a stack, taken from that operand."""
    taken, outer_shape, position = selection(node), whole.attrs["outer_shape"], 0
    if taken is None:
        return _NEW_AXES
    for item, dim in zip(taken, outer_shape, strict=False):
        if not isinstance(item, int):
            return NoMatch("it spans several operands")
        position = position * dim + item
    part = whole.operands[position]
    if part.shape != whole.shape[len(outer_shape) :]:
        return NoMatch("the operand is broadcast")
    return select(part, taken[len(outer_shape) :])


@pattern("Stack((GetSlice | Get)(x), *_)")
def stack_of_rows(node: Node, x: Node) -> Node | NoMatch:
    """All the rows of an array, stacked again in order."""
    for position, row in enumerate(node.operands):
        is_part = row.op in ("Get", "GetSlice") and row.operands[0] is x and x.type.is_concrete
        if not is_part or selection(row) != [position, *map(range, sizes(x.shape[1:]))]:
            return NoMatch("the operands are not another array's rows, in order")
    return if_same_type(x, node)


@pattern("Concatenate(*parts, axis=axis)", priority=0)
def empty_concatenation(parts: list[Node], axis: int) -> Node | NoMatch:
    """A concatenation without its empty operands, and one of a single operand."""
    filled = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(filled) == 1:
        return filled[0]
    return parts[0].graph.concatenate(filled, axis) if len(filled) < len(parts) else NoMatch("no operand is empty")


@pattern("Concatenate(*parts, axis=axis)", depth=2)
def nested_concatenation(index: Index, node: Node, parts: list[Node], axis: int) -> Node | NoMatch | None:
    """Concatenations along one axis as one."""
    rank = len(node.shape)
    nested = {part for part in parts if part.op == "Concatenate" and part.attrs["axis"] % rank == axis % rank}
    if not nested:
        return None
    nested = {part for part in nested if not index.is_used_more_than_once(part)}
    flat = [piece for part in parts for piece in (part.operands if part in nested else [part])]
    if len(flat) > _MAX_MERGED_OPERANDS:
        return NoMatch("it would have too many operands")
    return node.graph.concatenate(flat, axis) if nested else SHARED


@pattern("Concatenate(first := GetSlice(x), *rest, axis=axis)")
def concatenation_of_slices(first: Node, x: Node, rest: list[Node], axis: int) -> Node | NoMatch | None:
    """Adjacent slices of one array, joined again, as one slice."""
    if any(part.op != "GetSlice" or part.operands[0] is not x or len(part.shape) != len(x.shape) for part in rest):
        return None
    if (merged := selection(first)) is None or len(first.shape) != len(x.shape):
        return _NEW_AXES
    axis %= len(merged)
    for taken in map(selection, rest):
        if taken is None:
            return _NEW_AXES
        before, after = merged[axis], taken[axis]
        assert isinstance(before, range) and isinstance(after, range)
        aligned = taken[:axis] == merged[:axis] and taken[axis + 1 :] == merged[axis + 1 :]
        if not (aligned and before and after and before.step == after.step == 1 and before.stop == after.start):
            return NoMatch("the slices are not adjacent")
        merged[axis] = range(before.start, after.stop)
    return select(x, merged)
