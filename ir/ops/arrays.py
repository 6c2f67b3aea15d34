"""Rearranging the elements of arrays. Each rule serves every backend."""

import math
from types import EllipsisType
from typing import Annotated, Any

from ir.core.node import Node
from ir.core.registry.attributes import as_amount, as_integer
from ir.core.registry.operation import open_sizes
from ir.core.registry.signature import Dims, Ints, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError, brief, count
from ir.execution.walk import Walk
from ir.ops.common import broadcast_leaf, broadcast_type, common_scalar
from ir.padding import helpers
from ir.padding.padder import Padder
from ir.padding.rules import at_capacity, keeps_apart, pads_by, unchanged
from ir.padding.values import Padded, at_least
from ir.types import ArrayType, Dim, Shape, Type, format_shape, is_size
from ir.types.dimensions import broadcast, merge, normalize_axes, normalize_axis, shapes_agree, total
from ir.types.formulas import Formula, maximum, minimum
from ir.values import Value, map_arrays

SliceElement = int | slice | EllipsisType | None
MAX_STEP = 2**48
"""XLA adds a step to a size in 64 bits. Any step past the size takes the same one element."""
_PAST_ALL = 2**62
"""No array is this long. Other tools write such a bound for "to the end"."""


def _as_slice_element(given: Any) -> SliceElement:
    if given is None or given is Ellipsis:
        return given
    if not isinstance(given, slice):
        return as_amount(given)
    start, stop = (None if part is None else as_amount(part) for part in (given.start, given.stop))
    if (step := None if given.step is None else as_integer(given.step)) == 0:
        raise GraphError("a slice's step may not be 0")
    return slice(start, stop, step)


Slice = tuple[Annotated[SliceElement, _as_slice_element], ...]


def expand_slice(elements: tuple[SliceElement, ...], rank: int) -> list[int | slice | None]:
    """One integer or slice per axis, with None for each new axis among them."""
    spare = rank - sum(element is not None and element is not Ellipsis for element in elements)
    if spare < 0:
        raise GraphError(f"too many indices: got {rank - spare} for rank {rank}")
    if elements.count(Ellipsis) > 1:
        raise GraphError("a slice may hold `...` only once")
    expanded: list[int | slice | None] = []
    for element in elements if Ellipsis in elements else (*elements, Ellipsis):
        expanded += [slice(None)] * spare if isinstance(element, EllipsisType) else [element]
    return expanded


def takes_all(element: slice) -> bool:
    return element.stop is None and (element.start, element.step or 1) in ((None, 1), (0, 1), (None, -1))


def sliced_range(dim: Any, element: slice) -> tuple[Any, Any]:
    """Gives the first index and the count, for sizes that may be open. With a count of 0 the index means nothing."""
    step = element.step or 1
    low, high = (0, dim) if step > 0 else (-1, dim - 1)

    def from_front(given: Any, default: Any) -> Any:
        if given is None:
            return default
        if isinstance(given, int) and abs(given) >= _PAST_ALL and not isinstance(dim, int):
            return high if given > 0 else low
        if step > 0 and isinstance(given, Formula) and given - dim in (-1, -2):  # If negative, it is before the start.
            return given
        return given + dim * minimum(maximum(-given, 0), 1)

    if step > 0:
        first = maximum(from_front(element.start, low), low)
        span = minimum(from_front(element.stop, high), high) - first
    else:
        first = minimum(from_front(element.start, high), high)
        span = first - maximum(from_front(element.stop, low), low)
    return first, (maximum(span, 0) + abs(step) - 1) // abs(step)


def _sliced_dim(dim: Dim, element: slice) -> Dim:
    if takes_all(element) or dim is None:
        return dim if takes_all(element) else None
    count: Dim = sliced_range(dim, element)[1]
    return count


def _sliced_shape(shape: Shape, elements: tuple[SliceElement, ...]) -> Shape:
    result: list[Dim] = []
    dims = enumerate(shape)
    for element in expand_slice(elements, len(shape)):
        if element is None:
            result.append(1)
            continue
        axis, dim = next(dims)
        if isinstance(element, slice):
            result.append(_sliced_dim(dim, element))
        elif is_size(dim) and is_size(element) and not -dim <= element < dim:
            raise GraphError(f"index {element} is out of range for axis {axis}, of size {dim}")
    return tuple(result)


@primitive("GetSlice", traits=Trait.REARRANGES)
def get_slice(a: ArrayType, *, slice: Slice) -> Type:
    """`a[...]` with integers, slices, `...` and None, as in NumPy: slices clamp, integers must be in range.

    An integer or a bound may be an open size, as in `a[: n // 2]`.
    """
    return a.with_shape(_sliced_shape(a.shape, slice))


@primitive("Get", traits=Trait.REARRANGES)
def get(a: ArrayType, *, index: Ints) -> Type:
    """`a[i, j, ...]` for constant indices of the leading axes."""
    return a.with_shape(_sliced_shape(a.shape, index))


@get_slice.rule("any")
def _get_slice(walk: Walk, a: Value, *, slice: Slice) -> Value:
    return map_arrays(lambda array: array[tuple(map(_with_small_step, slice))], a)


def _with_small_step(element: SliceElement) -> SliceElement:
    if not isinstance(element, slice) or element.step is None:
        return element
    return slice(element.start, element.stop, max(-MAX_STEP, min(element.step, MAX_STEP)))


get.rule("any")(lambda walk, a, *, index: map_arrays(lambda array: array[index], a))


@primitive("PermuteAxes", traits=Trait.REARRANGES)
def permute_axes(a: ArrayType, *, axes: Ints) -> Type:
    """`numpy.transpose`: axis `i` of the result is axis `axes[i]` of the operand."""
    if len(axes) != a.rank:
        raise GraphError(f"expected a permutation of all {a.rank} axes, got {list(axes)}")
    return a.with_shape(a.shape[axis] for axis in normalize_axes(axes, a.rank))


permute_axes.rule("any")(lambda walk, a, *, axes: map_arrays(lambda array: array.transpose(axes), a))


@primitive("BroadcastTo", traits=Trait.REARRANGES)
def broadcast_to(a: ArrayType, *, shape: Dims) -> Type:
    """Repeats the operand along new leading axes and axes of size 1."""
    if not shapes_agree(broadcast(a.shape, shape), shape):
        raise GraphError(f"cannot broadcast {a} to {format_shape(shape)}")
    return a.with_shape(shape)


broadcast_to.rule("any")(lambda walk, a, *, shape: broadcast_leaf(walk.xp, a, shape))


@primitive("Stack", traits=Trait.REARRANGES)
def stack(*nodes: ArrayType, outer_shape: Ints) -> Type:
    """Broadcasts the operands together, and arranges them row by row along new leading axes."""
    if not outer_shape or min(outer_shape) < 1:
        raise GraphError(f"the outer shape needs one or more positive sizes, got {brief(list(outer_shape))}")
    if len(nodes) != math.prod(outer_shape):
        wanted = count(math.prod(outer_shape), "operand")
        raise GraphError(f"the outer shape {list(outer_shape)} takes {wanted}, got {len(nodes)}")
    inner = broadcast_type(*nodes)
    return inner.with_shape(outer_shape + inner.shape)


@stack.rule("any")
def _stack(walk: Walk, *leaves: Value, outer_shape: Ints) -> Value:
    shape = walk.shape
    leaves = tuple(broadcast_leaf(walk.xp, leaf, shape[len(outer_shape) :]) for leaf in leaves)
    return map_arrays(lambda *arrays: walk.xp.stack(arrays).reshape(shape), *leaves)


@primitive("Concatenate", traits=Trait.REARRANGES)
def concatenate(*nodes: ArrayType, axis: int = 0) -> Type:
    """Joins one or more arrays along an axis. They must be equal in all other axes."""
    if not nodes:
        raise GraphError("expected at least 1 operand, got 0")
    first = nodes[0]
    common_scalar(*nodes)
    if other := next((leaf for leaf in nodes if leaf.rank != first.rank), None):
        raise GraphError(f"ranks differ, {first} and {other}")
    axis = normalize_axis(axis, first.rank)
    columns = enumerate(zip(*(leaf.shape for leaf in nodes), strict=True))
    return first.with_shape(total(dims) if i == axis else merge(dims, f"sizes of axis {i}") for i, dims in columns)


@concatenate.rule("any")
def _concatenate(walk: Walk, *leaves: Value, axis: int) -> Value:
    return map_arrays(lambda *arrays: walk.xp.concatenate(arrays, axis), *leaves)


pads_by(unchanged, permute_axes)
pads_by(at_capacity, broadcast_to, stack)


@get_slice.rule("padding")
def _padded_slice(p: Padder, a: Padded, *, slice: Slice) -> Node:
    node, kept, axis = a.node, list[SliceElement](), 0
    for element in expand_slice(slice, a.rank):
        if element is not None:
            node, element = _padded_axis(p, node, axis, a.shape[axis], element)
            axis += 1
        kept.append(element)
    return p.apply(node, op=get_slice, slice=tuple(kept))


def _padded_axis(p: Padder, node: Node, axis: int, dim: Any, element: Any) -> tuple[Node, int | slice]:
    """Gives the array, and a fixed index for this axis of it."""
    if not isinstance(dim, Formula) and not any(open_sizes(element)):
        return node, element
    if not isinstance(element, slice):
        first, count, step = element + dim * minimum(maximum(-element, 0), 1), 1, 1
        p.sizes.require(first, f"index {element} is out of range")
        p.sizes.require(dim - 1 - first, f"index {element} is out of range")
    else:
        first, count, step = *sliced_range(dim, element), element.step or 1
    room = p.sizes.capacity(p.sizes.plain(count))
    if isinstance(first, int) and first >= 0 and step > 0:
        node = at_least(node, axis, first + 1) if not isinstance(element, slice) else node
        return node, slice(first, first + room * step, step) if isinstance(element, slice) else first
    length = p.sizes.capacity(dim)
    step = max(-length, min(step, length))
    node = helpers.pick(node, p.graph.arange(room) * step + p.sizes.value(p.sizes.plain(first)), axis=axis)
    return node, slice(None) if isinstance(element, slice) else 0


@get.rule("padding")
def _padded_get(p: Padder, a: Padded, *, index: Ints) -> Node:
    return _padded_slice(p, a, slice=index)


@concatenate.rule("padding")
@keeps_apart
def _padded_concatenate(p: Padder, *parts: Padded, axis: int) -> Node:
    """Each part overwrites the padding of those before it."""
    axis %= len(p.shape)
    fixed = next((position for position, part in enumerate(parts[:-1]) if part.is_padded([axis])), len(parts) - 1) + 1
    whole = p.apply(*parts[:fixed]) if fixed > 1 else parts[0].node
    offset, room = total(part.shape[axis] for part in parts[:fixed]), p.sizes.capacity(p.shape[axis])
    for part in parts[fixed:]:
        spare = part.node.shape[axis] if part.is_padded([axis]) else 0
        whole = at_least(whole, axis, max(room, min(p.sizes.capacity(offset), room) + spare))
        whole = helpers.place(whole, part.node, p.sizes.value(offset), axis=axis)
        offset += part.shape[axis]
    return whole
