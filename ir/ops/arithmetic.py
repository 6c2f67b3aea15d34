"""Elementwise arithmetic. Operands share a scalar type and broadcast as in NumPy; integers wrap."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Bits, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import (
    ANY,
    EXACT,
    INTEGERS,
    NUMBERS,
    Kinds,
    broadcast_type,
    compute,
    constant_of,
    masked,
    require_kind,
)
from ir.padding.padder import Padder
from ir.padding.rules import keeps_apart, pads_by, spread_safely
from ir.padding.values import Padded
from ir.types import ArrayType, Type, bit
from ir.types.dimensions import broadcast
from ir.values import Array, Value, Wide, to_integers

Meaning = Callable[..., Any]


def unary(
    name: str,
    doc: str,
    kinds: Kinds,
    meaning: Meaning,
    *,
    gives_bits: bool = False,
    gives_real: bool = False,
    **options: Any,
) -> Op:
    def type_rule(a: ArrayType) -> Type:
        require_kind(a, kinds)
        return a.with_scalar(bit) if gives_bits else a.with_scalar(a.scalar.real) if gives_real else a

    op = primitive(name, doc=doc, elementwise=True, **options)(type_rule)
    op.rule("numpy")(lambda walk, a: compute(meaning, walk.scalar, a))
    return op


def binary(
    name: str,
    doc: str,
    kinds: Kinds,
    meaning: Meaning,
    *,
    on_bits: Meaning | None = None,
    gives_bits: bool = False,
    max_bits: int = 128,
    **options: Any,
) -> Op:
    def type_rule(a: ArrayType, b: ArrayType) -> Type:
        result = broadcast_type(a, b)
        require_kind(result, kinds, max_bits=max_bits)
        return result.with_scalar(bit) if gives_bits else result

    op = primitive(name, doc=doc, elementwise=True, **options)(type_rule)

    @op.rule("numpy")
    def _(walk: Walk, a: Value, b: Value) -> Value:
        scalar = walk.scalar
        return compute(on_bits if on_bits and scalar is bit else meaning, scalar, a, b)

    return op


add = binary(
    "Add",
    "`a + b`; XOR on bits.",
    ANY,
    np.add,
    on_bits=np.not_equal,
    commutative=True,
    traits=Trait.LINEAR | Trait.HALF_SAFE | Trait.TAKES_EPSILON | Trait.COMPLEX,
)
subtract = binary(
    "Subtract",
    "`a - b`; XOR on bits.",
    ANY,
    np.subtract,
    on_bits=np.not_equal,
    traits=Trait.LINEAR | Trait.HALF_SAFE | Trait.TAKES_EPSILON | Trait.COMPLEX,
)
multiply = binary(
    "Multiply", "`a * b`; AND on bits.", ANY, np.multiply, commutative=True, traits=Trait.HALF_SAFE | Trait.COMPLEX
)
maximum = binary(
    "Maximum",
    "The larger element. NaN propagates.",
    ANY,
    np.maximum,
    commutative=True,
    traits=Trait.HALF_SAFE | Trait.TAKES_EPSILON,
)
minimum = binary(
    "Minimum", "The smaller element. NaN propagates.", ANY, np.minimum, commutative=True, traits=Trait.HALF_SAFE
)
negative = unary(
    "Negative",
    "`-a`; a bit is its own negative.",
    ANY,
    lambda a: a if a.dtype == bool else -a,
    traits=Trait.LINEAR | Trait.HALF_SAFE | Trait.COMPLEX,
)
absolute = unary(
    "Abs",
    "The magnitude. The least signed integer wraps to itself.",
    NUMBERS,
    np.abs,
    gives_real=True,
    traits=Trait.HALF_SAFE | Trait.COMPLEX,
)
sign = unary(
    "Sign", "-1, 0 or 1, and `a / abs(a)` for a complex number. NaN propagates.", NUMBERS, np.sign, traits=Trait.COMPLEX
)

bitwise_and = binary("BitwiseAnd", "`a & b`.", EXACT, np.bitwise_and, commutative=True)
bitwise_or = binary("BitwiseOr", "`a | b`.", EXACT, np.bitwise_or, commutative=True)
bitwise_xor = binary("BitwiseXor", "`a ^ b`.", EXACT, np.bitwise_xor, commutative=True)
bitwise_not = unary("BitwiseNot", "`~a`.", EXACT, np.invert)


def _shifting(shift: Meaning) -> Meaning:
    def meaning(a: Array, b: Array) -> Array:
        width = 128 if a.dtype == object else a.dtype.itemsize * 8
        amount = np.where((b < 0) | (b > width), width, b).astype(a.dtype)
        return shift(shift(a, amount // 2), amount - amount // 2)

    return meaning


_SHIFTS_OUT = "An amount that is negative, or the width or more, shifts every bit out."
shift_left = binary("ShiftLeft", f"`a << b`. {_SHIFTS_OUT}", INTEGERS, _shifting(np.left_shift))
shift_right = binary("ShiftRight", f"`a >> b`, keeping the sign. {_SHIFTS_OUT}", INTEGERS, _shifting(np.right_shift))


def _fails_unless_constant(holds: Callable[[Array], Array]) -> Callable[[Node], Effect]:
    """Gives the effects of an integer op that checks its second operand."""

    def effects(node: Node) -> Effect:
        if node.scalar.is_inexact:
            return Effect.PURE
        known = constant_of(node.operands[1])
        known = to_integers(known) if isinstance(known, Wide) else known
        return Effect.PURE if known is not None and np.all(holds(known)) else Effect.FAILS

    return effects


def check_divisor(walk: Walk, divisor: Value) -> None:
    if not walk.scalar.is_inexact and 0 not in walk.shape:
        nonzero = (divisor.low | divisor.high if isinstance(divisor, Wide) else divisor) != 0
        walk.check(nonzero, "integer division by zero")


def _division(name: str, doc: str, on_floats: Meaning, on_integers: Meaning, traits: Trait = Trait.NONE) -> Op:
    op = binary(name, doc, NUMBERS, on_floats, effects=_fails_unless_constant(lambda b: b != 0), traits=traits)

    @op.rule("numpy")
    def _(walk: Walk, a: Value, b: Value) -> Value:
        check_divisor(walk, b)
        return compute(on_floats if walk.scalar.is_inexact else on_integers, walk.scalar, a, b)

    return op


def truncating_divide(a: Array, b: Array) -> Array:
    return a // b + np.asarray((a % b != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


_BY_ZERO = "An integer divisor of 0 fails the run."
divide = _division(
    "Divide",
    f"`a / b`. Integers round toward zero, so -7 / 2 is -3. {_BY_ZERO}",
    np.divide,
    truncating_divide,
    traits=Trait.HALF_SAFE | Trait.COMPLEX,
)
floor_divide = _division("FloorDivide", f"`a // b`, rounded down. {_BY_ZERO}", np.floor_divide, np.floor_divide)
modulo = _division("Modulo", f"`a % b`, with the sign of `b`. {_BY_ZERO}", np.remainder, np.remainder)
fmod = _division(
    "Fmod", f"The remainder with the sign of `a`. {_BY_ZERO}", np.fmod, lambda a, b: a - truncating_divide(a, b) * b
)

power = binary(
    "Power",
    "`a ** b`, up to 64 bits. A negative integer exponent fails the run.",
    NUMBERS,
    np.power,
    max_bits=64,
    effects=_fails_unless_constant(lambda b: b >= 0),
    traits=Trait.STEEP | Trait.COMPLEX,
)


def check_exponent(walk: Walk, exponent: Array) -> None:
    if not walk.scalar.is_inexact and 0 not in walk.shape:
        walk.check(exponent >= 0, "the integer exponent {value} is negative; cast to a float first", exponent)


@power.rule("numpy")
def _power(walk: Walk, a: Array, b: Array) -> Value:
    check_exponent(walk, b)
    if walk.scalar.is_float and np.any(b == 0.5):  # NumPy may take `sqrt`, which gives NaN for -inf.
        a = np.where((b == 0.5) & (a == -np.inf), -a, a)
    return compute(np.power, walk.scalar, a, b)


@primitive("MixedMultiply", elementwise=True, traits=Trait.LINEAR)
def mixed_multiply(a: ArrayType, b: Bits) -> Type:
    """The element of `a`, an integer or a float, where the bit is 1, and 0 elsewhere."""
    require_kind(a, NUMBERS)
    return a.with_shape(broadcast(a.shape, b.shape))


mixed_multiply.rule("any")(lambda walk, a, b: masked(walk.xp, b, a))


@primitive("Truncate", elementwise=True)
def truncate(a: ArrayType, *, scale: int) -> Type:
    """Divides integers by a positive constant, toward zero: -7 by 2 is -3. `scale` need not fit their type."""
    require_kind(a, EXACT)
    limit = 127 if a.scalar.is_signed else 128
    if not 1 <= scale < 2**limit:
        raise GraphError(f"the scale for {a.scalar} must be from 1 to 2^{limit} - 1, got {scale}")
    return a


@truncate.rule("numpy")
def _truncate(walk: Walk, a: Value, *, scale: int) -> Value:
    scalar = walk.scalar
    if scalar is bit:
        return a & (scale == 1)
    if scale > scalar.max:  # Only the least signed integer can still reach the scale.
        return compute(lambda x: -(x == -scale).astype(np.int8).astype(x.dtype), scalar, a)
    return compute(lambda x: truncating_divide(x, np.array([scale], x.dtype).reshape(())), scalar, a)


@primitive("Square", elementwise=True, traits=Trait.NEVER_MEANS_TO_WRAP | Trait.COMPLEX)
def square(a: ArrayType) -> Type:
    """`a * a`."""
    return a


composite(square)(lambda a: a * a)


@primitive("Clip", elementwise=True, traits=Trait.HALF_SAFE)
def clip(a: ArrayType, low: ArrayType, high: ArrayType) -> Type:
    """`minimum(maximum(a, low), high)`."""
    return broadcast_type(a, low, high)


composite(clip)(lambda a, low, high: minimum(maximum(a, low), high))


@keeps_apart
def _padded_with_check(p: Padder, a: Padded, b: Padded) -> Node:
    live = p.sizes.live(p.shape) if p.node.effects else None
    return p.apply(spread_safely(p, a), spread_safely(p, b) if live is None else live.where(b.node, 1))


pads_by(_padded_with_check, divide, floor_divide, modulo, fmod, power)
