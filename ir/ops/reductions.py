"""Reductions over axes. `axes=None` means all of them, and an empty list none. Nothing widens."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.signature import Bits, Ints, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import ANY, FLOATS, NUMBERS, Kinds, require_kind, widen
from ir.padding.padder import Padder
from ir.padding.rules import PaddingRule, keeps_apart, pads_by
from ir.padding.values import Padded, highest, lowest
from ir.types import ArrayType, ScalarType, Type, bit, f32, i32
from ir.types.dimensions import normalize_axes, normalize_axis, product
from ir.values import Array, Value, Wide, from_integers, to_integers


def reduced_type(a: ArrayType, axes: Ints | None, keepdims: bool, *, needs_elements: bool = False) -> ArrayType:
    reduced = normalize_axes(axes, a.rank)
    if needs_elements and 0 in (a.shape[axis] for axis in reduced):
        raise GraphError(f"cannot reduce an empty axis of {a}, since no element could be the answer")
    if keepdims:
        return a.with_shape(1 if axis in reduced else dim for axis, dim in enumerate(a.shape))
    return a.with_shape(dim for axis, dim in enumerate(a.shape) if axis not in reduced)


def _fold(function: Callable[[Array], Any], a: Value, scalar: ScalarType) -> Value:
    if isinstance(a, Wide):
        return from_integers(function(to_integers(a)), scalar)
    return np.asarray(function(np.asarray(widen(a)))).astype(scalar.dtype, copy=False)


def _reduction(name: str, doc: str, kinds: Kinds, ufunc: np.ufunc | None, **options: Any) -> Op:
    def type_rule(a: ArrayType, *, axes: Ints | None = None, keepdims: bool = False) -> Type:
        require_kind(a, kinds)
        return reduced_type(a, axes, keepdims, needs_elements=ufunc in (np.maximum, np.minimum))

    def meaning(walk: Walk, a: Value, *, axes: Ints | None, keepdims: bool) -> Value:
        assert ufunc is not None
        combine = np.bitwise_xor if ufunc is np.add and walk.scalar is bit else ufunc
        axes = normalize_axes(axes, len(a.shape))
        return _fold(lambda x: combine.reduce(x, axes, x.dtype, keepdims=keepdims), a, walk.scalar)

    op = primitive(name, doc=doc, **options)(type_rule)
    if ufunc is not None:
        op.rule("numpy")(meaning)
    return op


_TIES = "NaN propagates, tied elements share the gradient equally, and an empty axis is refused."
sum = _reduction("Sum", "The sum: the parity for bits, and 0 for no elements.", ANY, np.add, traits=Trait.COMPLEX)
prod = _reduction("Prod", "The product, and 1 for no elements.", ANY, np.multiply, traits=Trait.COMPLEX)
max = _reduction(
    "ReduceMax", f"The largest element. {_TIES}", ANY, np.maximum, function_name="max", traits=Trait.EXTREME
)
min = _reduction(
    "ReduceMin", f"The smallest element. {_TIES}", ANY, np.minimum, function_name="min", traits=Trait.EXTREME
)
mean = _reduction(
    "Mean", "The mean of floats, and NaN for no elements.", FLOATS, None, traits=Trait.MEAN | Trait.COMPLEX
)
var = _reduction("Var", "The variance of floats, dividing by their number.", FLOATS, None)
logsumexp = _reduction("Logsumexp", "`log(sum(exp(a)))`, safe from overflow.", FLOATS, None)


def in_f32(build: Callable[..., Node]) -> Callable[..., Node]:
    """Makes a composite's body compute half-precision operands in `f32`, and round once at the end."""

    def widened(*operands: Node, **attrs: Any) -> Node:
        scalar = operands[0].scalar
        if not scalar.is_float or scalar.bits > 16:
            return build(*operands, **attrs)
        return build(*(x.cast(f32) if x.scalar is scalar else x for x in operands), **attrs).cast(scalar)

    return widened


@composite(mean)
@in_f32
def _mean(a: Node, *, axes: Ints | None, keepdims: bool) -> Node:
    terms = product(a.shape[axis] for axis in normalize_axes(axes, len(a.shape)))
    if not isinstance(terms, int):  # Which no constant can hold.
        return sum(a, axes, keepdims) / a.graph.from_size(terms, a.scalar.real).astype(a.scalar)
    return sum(a, axes, keepdims) / float(terms)


@composite(var)
@in_f32
def _var(a: Node, *, axes: Ints | None, keepdims: bool) -> Node:
    return mean((a - mean(a, axes, True)).square(), axes, keepdims)


def finite_peak(a: Node, axes: Ints | None) -> Node:
    """What to subtract before `exp` so that it cannot overflow."""
    if 0 in a.shape:
        return a.graph.zeros(reduced_type(a.array_type, axes, True))
    peak = max(a.stop_gradient(), axes, True)
    return peak.is_finite().where(peak, 0)


@composite(logsumexp)
@in_f32
def _logsumexp(a: Node, *, axes: Ints | None, keepdims: bool) -> Node:
    peak = finite_peak(a, axes)
    return (sum((a - peak).exp(), axes, True).log() + peak).reshape(reduced_type(a.array_type, axes, keepdims))


def _along_axis(name: str, doc: str, traits: Trait = Trait.NONE) -> Op:
    def type_rule(a: ArrayType, *, axis: int = -1) -> Type:
        require_kind(a, FLOATS)
        normalize_axis(axis, a.rank)
        return a

    return primitive(name, doc=doc, traits=traits)(type_rule)


softmax = _along_axis("Softmax", "`exp(a)` scaled to sum to 1 along an axis, safe from overflow.", traits=Trait.BOUNDED)
log_softmax = _along_axis("LogSoftmax", "`log(softmax(a))`, safe from overflow and underflow.")


@composite(softmax)
@in_f32
def _softmax(a: Node, *, axis: int) -> Node:
    # Bounding the peak, unlike a choice by `is_finite`, lets XLA's CPU library take all of this as one kernel.
    largest = float(np.finfo(a.scalar.dtype).max)
    peak = 0 if 0 in a.shape else max(a.stop_gradient(), (axis,), True).maximum(-largest).minimum(largest)
    weights = (a - peak).exp()
    return weights / sum(weights, axis, True)


@composite(log_softmax)
@in_f32
def _log_softmax(a: Node, *, axis: int) -> Node:
    shifted = a - finite_peak(a, (axis,))
    # The peak's own 1 stays out of the sum, or it would round away a log-probability near 0.
    peaks = shifted.equal(0).cast(a.scalar)
    return shifted - (sum(shifted.exp() - peaks, axis, True) + (sum(peaks, axis, True) - 1)).log1p()


@primitive("All")
def all(a: Bits, *, axes: Ints | None = None, keepdims: bool = False) -> Type:
    """Whether every bit is 1."""
    return reduced_type(a, axes, keepdims)


@primitive("Any")
def any(a: Bits, *, axes: Ints | None = None, keepdims: bool = False) -> Type:
    """Whether some bit is 1."""
    return reduced_type(a, axes, keepdims)


all.rule("any")(lambda walk, a, *, axes, keepdims: walk.xp.all(a, axes, keepdims=keepdims))
any.rule("any")(lambda walk, a, *, axes, keepdims: walk.xp.any(a, axes, keepdims=keepdims))


def _position(name: str, word: str, find: Callable[..., Any]) -> Op:
    def type_rule(a: ArrayType, *, axis: int, keepdims: bool = False) -> Type:
        return reduced_type(a, (axis,), keepdims, needs_elements=True).with_scalar(i32)

    def meaning(walk: Walk, a: Value, *, axis: int, keepdims: bool) -> Array:
        elements = to_integers(a) if isinstance(a, Wide) else widen(a)
        return np.asarray(find(elements, axis, keepdims=keepdims), np.int32)

    doc = f"The position, as `i32`, of the first NaN along an axis, or else of the first {word} element."
    op = primitive(name, doc=doc)(type_rule)
    op.rule("numpy")(meaning)
    return op


argmax = _position("Argmax", "largest", np.argmax)
argmin = _position("Argmin", "smallest", np.argmin)


@primitive("CumSum", traits=Trait.COMPLEX)
def cum_sum(a: ArrayType, *, axis: int) -> Type:
    """Inclusive prefix sums along an axis."""
    normalize_axis(axis, a.rank)
    return a


@cum_sum.rule("numpy")
def _cum_sum(walk: Walk, a: Value, *, axis: int) -> Value:
    combine = np.bitwise_xor if walk.scalar is bit else np.add
    return _fold(lambda x: combine.accumulate(x, axis, x.dtype), a, walk.scalar)


@primitive("CumProd", traits=Trait.COMPLEX)
def cum_prod(a: ArrayType, *, axis: int) -> Type:
    """Inclusive prefix products along an axis, up to 64 bits."""
    require_kind(a, NUMBERS, max_bits=64)
    normalize_axis(axis, a.rank)
    return a


cum_prod.rule("numpy")(lambda walk, a, *, axis: _fold(lambda x: np.cumprod(x, axis, x.dtype), a, walk.scalar))


def _filling(identity: Callable[[ScalarType], Any], needs_elements: bool = False) -> PaddingRule:
    """Gives the padding rule of a reduction that this number does not change."""

    def rule(p: Padder, a: Padded, *, axes: Ints | None = None, axis: int | None = None, **_: Any) -> Node:
        reduced = normalize_axes(axes if axis is None else [axis], a.rank)
        for each in reduced if needs_elements else ():
            p.sizes.require(a.shape[each] - 1, "cannot reduce an empty axis")
        return p.apply(a.filled(identity(a.scalar), reduced))

    return rule


pads_by(keeps_apart(_filling(lambda _: 0)), sum, any)
pads_by(keeps_apart(_filling(lambda _: 1)), prod, all)
pads_by(keeps_apart(_filling(lowest, needs_elements=True)), max, argmax)
pads_by(keeps_apart(_filling(highest, needs_elements=True)), min, argmin)
pads_by(_filling(lowest), logsumexp, softmax, log_softmax)
pads_by(_filling(lambda _: 0), cum_sum, cum_prod)


@mean.rule("padding")
@var.rule("padding")
@keeps_apart
def _padded_moment(p: Padder, a: Padded, *, axes: Ints | None, keepdims: bool) -> Node:
    return p.expand(a) if a.is_padded(normalize_axes(axes, a.rank)) else p.apply(a)
