"""The ops that only padded graphs have. No file holds them, and no user can name them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.operation import Attrs, Effect
from ir.core.registry.traits import Trait
from ir.execution.interpreter import NumpyWalk
from ir.execution.walk import Walk
from ir.types import ArrayType, Type, VectorType
from ir.values import Array, Value, arrays_of, filled, map_arrays


class Helper(Op):
    """It trusts its operands and attributes, which only padding rules give."""

    def __init__(self, name: str, type_rule: Callable[..., Type], **options: Any) -> None:
        super().__init__(f"Padding.{name}", type_rule.__doc__ or "", **options)
        self._type_rule = type_rule

    def defaults(self) -> Attrs:
        return {}

    def subgraph_attributes(self) -> list[str]:
        return ["graph"] if "graph" in self._type_rule.__annotations__ else []

    def split_arguments(self, args: Sequence[Any], keywords: Attrs) -> tuple[list[Any], Attrs]:
        return list(args), keywords

    def check(self, graph: Graph, operands: Sequence[Node], attrs: Attrs) -> tuple[dict[str, Any], Type]:
        return dict(attrs), self._type_rule(*(operand.type for operand in operands), **attrs)


def _helper(name: str, **options: Any) -> Callable[[Callable[..., Type]], Helper]:
    return lambda type_rule: Helper(name, type_rule, **options)


@_helper("Refit")
def refit(a: Type, *, type: Type) -> Type:
    """The operand, with each axis cut or lengthened by zeros to the sizes of this type."""
    return type


@refit.rule("any")
def _refit(walk: Walk, a: Value, *, type: Type) -> Value:
    def fitted(array: Array, wanted: Array) -> Array:
        array = array[tuple(map(slice, wanted.shape))]
        widths = [(0, new - old) for new, old in zip(wanted.shape, array.shape, strict=True)]
        return array if array.shape == wanted.shape else walk.xp.pad(array, widths)

    return map_arrays(fitted, a, filled(np, type))


@_helper("Pick", traits=Trait.SELECTS)
def pick(a: Type, indices: ArrayType, *, axis: int) -> Type:
    """`gather` without a check: an index out of range reads the nearest element. It takes a container's rows too."""
    return a.with_shape(a.shape[:axis] + indices.shape + a.shape[axis + 1 :]) if isinstance(a, ArrayType) else a


@pick.rule("any")
def _pick(walk: Walk, a: Value, indices: Array, *, axis: int) -> Value:
    def taken(array: Array) -> Array:
        if 0 in array.shape:
            return walk.xp.zeros(array.shape[:axis] + indices.shape + array.shape[axis + 1 :], array.dtype)
        return walk.take(array, walk.xp.clip(indices, 0, array.shape[axis] - 1), axis)

    return map_arrays(taken, a)


@_helper("Quotient")
def quotient(a: ArrayType, divisor: ArrayType) -> Type:
    """`a // divisor` for a scalar that is known to be positive, and so without a check."""
    return a


quotient.rule("any")(lambda walk, a, divisor: a // divisor)


@_helper("Place")
def place(a: ArrayType, part: ArrayType, offset: ArrayType, *, axis: int) -> Type:
    """`a` with the part written into it from this offset on. The part must fit."""
    return a


@place.rule("numpy")
def _place(walk: Walk, a: Value, part: Value, offset: Array, *, axis: int) -> Value:
    result = map_arrays(np.array, a)
    start = np.clip(offset, 0, a.shape[axis] - part.shape[axis])
    for whole, written in zip(arrays_of(result), arrays_of(part), strict=True):
        whole[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))] = written
    return result


@_helper("Gate")
def gate(vector: VectorType, live: ArrayType) -> Type:
    """The vector, with zeros in the elements that are not live."""
    return vector


@gate.rule("any")
def _gate(walk: Walk, vector: Value, live: Array) -> Value:
    def gated(array: Array) -> Array:
        return walk.xp.where(live.reshape(-1, *[1] * (array.ndim - 1)), array, walk.xp.zeros((), array.dtype))

    return map_arrays(gated, vector)


@_helper("Check", effects=Effect.FAILS, traits=Trait.STANDS_IN)
def check(holds: ArrayType, offender: ArrayType | None = None, *, place: str, message: str) -> Type:
    """The bits. Unless all are 1, it fails the run as `Walk.check` does."""
    return holds


@check.rule("any")
def _check(walk: Walk, holds: Array, offender: Array | None = None, *, place: str, message: str) -> Array:
    walk.check(holds, message, offender)
    return holds


@_helper("StepIf", subgraph_inputs=lambda types: types[1:], traits=Trait.OWN_KERNEL)
def step_if(is_live: ArrayType, *inputs: Type, graph: Graph) -> Type:
    """A loop's body, or else its state with an output of zeros. It is all of a body, and passes on that body's key."""
    return graph.get_output_node().type


@step_if.rule("numpy")
def _step_if(walk: NumpyWalk, is_live: Array, *inputs: Value, graph: Graph) -> Value:
    if is_live:
        return walk.run_inside(graph, inputs, walk.key, walk.composite)
    return inputs[0], filled(np, walk.type.members[1])


class _Spreading:
    """A walk whose random words land where they would in an array of the true sizes."""

    def __init__(self, walk: Walk, true: Array) -> None:
        self._walk, self._true = walk, true

    def __getattr__(self, name: str) -> Any:
        return getattr(self._walk, name)

    def random_words(self, key: Any, shape: tuple[int, ...]) -> Array:
        if 0 in shape:
            return self._walk.random_words(key, shape)
        xp, leading = self._walk.xp, len(shape) - self._true.shape[0]
        places = xp.zeros((), np.int32)
        for axis, capacity in enumerate(shape):
            stride = capacity if axis < leading else self._true[axis - leading]
            places = places[..., None] * stride + xp.arange(capacity, dtype=np.int32)
        return self._walk.take(self._walk.random_words(key, (math.prod(shape),)), places, 0)


@functools.cache
def spread(op: Any) -> Helper:
    """Gives a random op that takes the true shape of its result as a last operand."""

    def type_rule(*types: Type, place: str, **attrs: Any) -> Any:
        return op.type_rule(*types[:-1], **attrs)

    def rule(walk: Walk, *operands: Value, place: str, **attrs: Any) -> Value:
        return op.rules["any"](_Spreading(walk, operands[-1]), *operands[:-1], **attrs)

    helper = Helper(op.name, type_rule, effects=op.effects_of, traits=Trait.STANDS_IN)
    helper.rule("any")(rule)
    return helper
