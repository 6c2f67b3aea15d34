"""Random draws. Each node draws afresh on each run and each step, from the `key=` of the call.

One rule turns the backend's random words into numbers, so both engines draw the same for one key.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Dims, composite, primitive
from ir.errors import GraphError, UnsupportedError
from ir.execution.walk import Walk
from ir.ops.common import FLOATS, constant_of, require_kind, widen
from ir.ops.reductions import argmax
from ir.padding import helpers
from ir.padding.padder import Padder
from ir.padding.rules import keeps_apart, pads_by, through_body
from ir.padding.values import Padded
from ir.types import ArrayType, ScalarType, Type, bit, f32, f64
from ir.types.dimensions import broadcast
from ir.types.formulas import Formula
from ir.values import Array


def _unit_interval(walk: Walk, shape: tuple[int, ...], scalar: ScalarType) -> Array:
    """Uniform on [0, 1), in `f64` for that type and else in `f32`, with no more digits than `scalar` has."""
    digits = int(ml_dtypes.finfo(scalar.dtype).nmant) + 1
    if scalar is not f64:
        return (walk.random_words(walk.next_key(), shape) >> 32 - digits).astype(np.float32) * 2.0**-digits
    high, low = walk.random_words(walk.next_key(), (2, *shape))
    return high.astype(np.float64) * 2.0**-32 + (low >> 64 - digits).astype(np.float64) * 2.0**-digits


@primitive("RandomUniform", effects=Effect.RANDOM)
def random_uniform(*, type: ArrayType, low: float = 0.0, high: float = 1.0) -> Type:
    """Floats uniform from `low` up to, and never reaching, `high`."""
    require_kind(type, FLOATS)
    largest = float(ml_dtypes.finfo(type.scalar.dtype).max)
    if not (-largest <= low < high <= largest and high - low <= largest):
        raise GraphError(f"expected low < high, finite in {type.scalar}, got {low} and {high}")
    return type


@random_uniform.rule("any")
def _uniform(walk: Walk, *, type: ArrayType, low: float, high: float) -> Array:
    dtype = type.scalar.dtype
    numbers = (_unit_interval(walk, walk.shape, type.scalar) * (high - low) + low).astype(dtype)
    least, greatest = _bounds(low, high, type.scalar)
    if not low <= float(least) < high:
        raise UnsupportedError.at(walk.culprit, f"no {type.scalar} lies from {low} up to {high}; draw in a wider type")
    return walk.xp.minimum(walk.xp.maximum(numbers, least), greatest)  # `np.clip` widens `bf16`.


def _bounds(low: float, high: float, scalar: ScalarType) -> tuple[Array, Array]:
    """What a draw is kept between, so that rounding takes none out of the range."""
    least, infinity = np.array(low, scalar.dtype), np.array(np.inf, scalar.dtype)
    least = least if float(least) >= low else np.nextafter(least, infinity)
    return least, np.maximum(least, np.nextafter(np.array(high, scalar.dtype), -infinity))


@primitive("RandomNormal", effects=Effect.RANDOM)
def random_normal(*, type: ArrayType, mean: float = 0.0, stddev: float = 1.0) -> Type:
    """Floats from a normal distribution."""
    require_kind(type, FLOATS)
    if not (math.isfinite(mean) and 0 <= stddev < math.inf):
        raise GraphError(f"expected a finite mean and a finite stddev from 0 up, got {mean} and {stddev}")
    return type


@random_normal.rule("any")
def _normal(walk: Walk, *, type: ArrayType, mean: float, stddev: float) -> Array:
    radius, angle = _unit_interval(walk, (2, *walk.shape), f64 if type.scalar is f64 else f32)
    standard = walk.xp.sqrt(-2 * walk.xp.log1p(-radius)) * walk.xp.cos(2 * math.pi * angle)  # Box and Muller.
    return (standard * stddev + mean).astype(type.scalar.dtype)


def _bernoulli_effects(node: Node) -> Effect:
    known = constant_of(node.operands[0])
    is_valid = known is not None and np.all((widen(known) >= 0) & (widen(known) <= 1))
    return Effect.RANDOM if is_valid else Effect.RANDOM | Effect.FAILS


@primitive("RandomBernoulli", effects=_bernoulli_effects)
def random_bernoulli(p: ArrayType, *, shape: Dims = ()) -> Type:
    """Bits that are 1 with probability `p`, which broadcasts with `shape`. A `p` outside 0 to 1 fails the run."""
    require_kind(p, FLOATS)
    return ArrayType(broadcast(p.shape, shape), bit)


@random_bernoulli.rule("any")
def _bernoulli(walk: Walk, p: Array, *, shape: Dims) -> Array:
    p = widen(p)
    walk.check((p >= 0) & (p <= 1), "a probability is not between 0 and 1")
    return _unit_interval(walk, walk.shape, f64 if p.dtype == np.float64 else f32) < p


@primitive("RandomCategorical", effects=Effect.RANDOM | Effect.FAILS)
def random_categorical(logits: ArrayType, *, axis: int = -1) -> Type:
    """An index along the axis, as `i32`, with the probabilities `softmax(logits)`. If those are NaN, it fails."""
    require_kind(logits, FLOATS)
    return argmax.type_rule(logits, axis=axis)  # type: ignore[attr-defined]


@composite(random_categorical)
def _categorical(logits: Node, *, axis: int) -> Node:
    """The largest logit after Gumbel noise."""
    wide = logits.stop_gradient().astype(f64 if logits.scalar is f64 else f32)
    peak = wide.max([axis], True)
    wide = wide.graph.assert_("the logits hold NaN or inf, or are all -inf", peak.is_finite().all(), wide)
    uniform = wide.graph.random_uniform(type=wide.type).maximum(float(np.finfo(wide.scalar.dtype).tiny))
    return (wide - peak - (-uniform.log()).log()).argmax(axis)


@keeps_apart
def _padded_draw(p: Padder, *operands: Padded, **attrs: Any) -> Node:
    """A word follows from its place in the true array, so it is the same with any padding."""
    given = [each.filled(0).node for each in operands]
    if not any(isinstance(dim, Formula) for dim in p.shape):
        return p.apply(*given)
    true = p.graph.stack([p.sizes.value(dim) for dim in p.shape])
    roomy = {"shape": tuple(p.sizes.room(p.shape))} if operands else {"type": p.sizes.room_type(p.type)}
    return p.apply(*given, true, op=helpers.spread(p.node.definition), place=p.sizes.place, **attrs | roomy)


pads_by(_padded_draw, random_uniform, random_normal, random_bernoulli)
pads_by(through_body, random_categorical)
