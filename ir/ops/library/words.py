"""The exact library ops: logic on bits, and comparisons and arithmetic on words.

A word array is `bit[..., w]`, read as numbers along the last axis, least significant bit first, as `a2b` makes
them. Two broadcast over their other axes. Where `w` is the width of an integer type, a body starts with a plain
`b2a` and ends with a plain `a2b`, so that conversions around it cancel.
"""

from collections.abc import Callable

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.signature import Bits, composite, primitive
from ir.errors import GraphError, brief
from ir.ops.common import EXACT, broadcast_type, require_kind
from ir.ops.library.numbers import Integers, Limbs, numbers_for
from ir.padding.rules import at_capacity, by_rows, pads_by
from ir.types import ArrayType, Dim, TupleType, Type, bit, is_size
from ir.types.dimensions import broadcast, merge, size


@primitive("Not", function_name="bits_not")
def bits_not(a: Bits) -> Type:
    """`1 - a` on bits."""
    return a


@primitive("Or", function_name="bits_or", commutative=True)
def bits_or(a: Bits, b: Bits) -> Type:
    """`a | b` on bits."""
    return broadcast_type(a, b)


@primitive("Mux")
def mux(flag: Bits, a: ArrayType, b: ArrayType) -> Type:
    """On bits, `a` where the flag is 1 and else `b`. On integers the opposite: `b` where it is 1, else `a`.

    CipherCore documents the first for both, but evaluates this, and contexts rely on it. `where` has no such twist.
    """
    choices = broadcast_type(a, b)
    require_kind(choices, EXACT)
    return choices.with_shape(broadcast(flag.shape, choices.shape))


composite(bits_not)(lambda a: ~a)
composite(bits_or)(lambda a, b: a | b)
composite(mux)(lambda flag, a, b: flag.where(a, b) if a.scalar is bit else flag.where(b, a))


def _width(word: ArrayType, signed: bool = False) -> Dim:
    least = 2 if signed else 1
    if not word.shape or (is_size(word.shape[-1]) and word.shape[-1] < least):
        kind = "signed words, with 2 or more bits" if signed else "words, with their bits"
        raise GraphError(f"expected {kind} along the last axis as a2b makes them, got {word}")
    return word.shape[-1]


def _paired(a: ArrayType, b: ArrayType, signed: bool = False) -> ArrayType:
    """The type of words made from two of one width."""
    width = merge([_width(a, signed), _width(b, signed)], "the words' widths")
    return a.with_shape((*broadcast(a.shape[:-1], b.shape[:-1]), width))


def _on_numbers(op: Op, compute: Callable[[Integers | Limbs, Node, Node], Node], *, gives_words: bool = False) -> Op:
    @composite(op)
    def _(a: Node, b: Node, *, signed_comparison: bool = False) -> Node:
        numbers = numbers_for(a, signed=signed_comparison)
        result = compute(numbers, numbers.read(a), numbers.read(b))
        return numbers.write(result, size(a.shape[-1])) if gives_words else result

    pads_by(by_rows("the bits of a word"), op)
    return op


def _equality(name: str, function_name: str, doc: str) -> Op:
    def type_rule(a: Bits, b: Bits) -> Type:
        return a.with_shape(_paired(a, b).shape[:-1])

    return primitive(name, doc=doc, function_name=function_name, commutative=True)(type_rule)


def _comparison(name: str, function_name: str, symbol: str) -> Op:
    def type_rule(a: Bits, b: Bits, *, signed_comparison: bool = False) -> Type:
        return a.with_shape(_paired(a, b, signed_comparison).shape[:-1])

    doc = f"`a {symbol} b` for each pair of words: numbers in the bits of the last axis, as `a2b` makes them."
    return primitive(name, doc=doc, function_name=function_name)(type_rule)


def _extreme(name: str, function_name: str, which: str) -> Op:
    def type_rule(a: Bits, b: Bits, *, signed_comparison: bool = False) -> Type:
        return _paired(a, b, signed_comparison)

    doc = f"The {which} of each pair of words: numbers in the bits of the last axis, as `a2b` makes them."
    return primitive(name, doc=doc, function_name=function_name, commutative=True)(type_rule)


_on_numbers(
    _equality("Equal", "words_equal", "Whether all bits of the last axis agree."), lambda n, a, b: n.equal(a, b)
)
_on_numbers(
    _equality("NotEqual", "words_not_equal", "Whether any bits of the last axis differ."),
    lambda n, a, b: ~n.equal(a, b),
)
_on_numbers(_comparison("LessThan", "words_less", "<"), lambda n, a, b: n.less(a, b))
_on_numbers(_comparison("LessThanEqualTo", "words_less_equal", "<="), lambda n, a, b: ~n.less(b, a))
_on_numbers(_comparison("GreaterThan", "words_greater", ">"), lambda n, a, b: n.less(b, a))
_on_numbers(_comparison("GreaterThanEqualTo", "words_greater_equal", ">="), lambda n, a, b: ~n.less(a, b))
_on_numbers(_extreme("Min", "words_min", "smaller"), lambda n, a, b: n.select(n.less(b, a), b, a), gives_words=True)
_on_numbers(_extreme("Max", "words_max", "larger"), lambda n, a, b: n.select(n.less(a, b), b, a), gives_words=True)


@primitive("BinaryAdd", commutative=True)
def binary_add(a: Bits, b: Bits, *, overflow_bit: bool = False) -> Type:
    """The wrapping sum of words. With `overflow_bit`, a pair of that and the unsigned carry, `bit[..., 1]`."""
    total = _paired(a, b)
    return TupleType((total, total.with_shape((*total.shape[:-1], 1)))) if overflow_bit else total


@composite(binary_add)
def _binary_add(a: Node, b: Node, *, overflow_bit: bool) -> Node | tuple[Node, Node]:
    numbers, width = numbers_for(a, signed=False), size(a.shape[-1])
    first = numbers.read(a)
    total = numbers.add(first, numbers.read(b))
    if not overflow_bit:
        return numbers.write(total, width)
    wraps = width == numbers.width
    carry = numbers.less(total, first) if wraps else numbers.less(numbers.constant(a, 2**width - 1), total)
    return numbers.write(total, width), carry[..., None]


@primitive("Clip2K", function_name="clip_2k")
def clip_2k(a: Bits, *, k: int) -> Type:
    """Clamps signed words to the range from 0 to 2^k, both included."""
    width = _width(a, signed=True)
    if k < 0 or (is_size(width) and k > width - 2):
        raise GraphError(f"k must be from 0 to the width less 2, so that 2^k fits {a}, got {brief(k)}")
    return a


@composite(clip_2k)
def _clip_2k(a: Node, *, k: int) -> Node:
    numbers = numbers_for(a, signed=True)
    x, low, high = numbers.read(a), numbers.constant(a, 0), numbers.constant(a, 2**k)
    clipped = numbers.select(numbers.less(x, low), low, numbers.select(numbers.less(high, x), high, x))
    return numbers.write(clipped, size(a.shape[-1]))


@primitive("LongDivision")
def long_division(dividend: Bits, divisor: Bits, *, signed: bool = False) -> Type:
    """Python's `divmod` on words: a quotient as wide as the dividend, which wraps, and a remainder like the divisor.

    A divisor of 0 does not fail. The remainder is then the dividend, cut or extended to the divisor's width, and
    the quotient is -1 if the dividend is negative and that remainder is not 0, and else 0.
    """
    widths = _width(dividend, signed), _width(divisor, signed)
    shape = broadcast(dividend.shape[:-1], divisor.shape[:-1])
    return TupleType(tuple(dividend.with_shape((*shape, width)) for width in widths))


@composite(long_division)
def _long_division(dividend: Node, divisor: Node, *, signed: bool) -> tuple[Node, Node]:
    numbers, divisor_width = numbers_for(dividend, divisor, signed=signed), size(divisor.shape[-1])
    a, b, zero = numbers.read(dividend), numbers.read(divisor), numbers.constant(dividend, 0)
    by_zero = numbers.equal(b, zero)
    quotient, rest = numbers.divide(a, numbers.select(by_zero, numbers.constant(a, 1), b))
    fallback = zero
    if signed:
        kept = a & numbers.constant(a, 2**divisor_width - 1) if divisor_width < numbers.width else a
        fallback = numbers.select(numbers.less(a, zero) & ~numbers.equal(kept, zero), ~zero, zero)
    return (
        numbers.write(numbers.select(by_zero, fallback, quotient), size(dividend.shape[-1])),
        numbers.write(numbers.select(by_zero, a, rest), divisor_width),
    )


pads_by(at_capacity, bits_not, bits_or, mux)
pads_by(by_rows("the bits of a word"), binary_add, clip_2k, long_division)
