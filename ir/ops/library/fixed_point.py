"""Fixed-point products, and approximations that iterate. Each is an integer program with one right answer.

Products wrap, and are then divided by a power of two toward zero.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError, brief
from ir.ops.common import broadcast_type
from ir.ops.library.numbers import extended
from ir.padding.rules import Refusal, at_capacity, pads_by, through_body
from ir.types import SCALAR_TYPES, ArrayType, ScalarType, Type, i64, i128, is_size, u64, u128
from ir.types.dimensions import merge, size, types_agree

_MAX_ITERATIONS = 2**31 - 1
_MAX_PRODUCT_BITS = 57
_NONZERO_TAYLOR_TERMS = 8
"""The next is below 2^15 * ln(2)^8 / 8!, so it and all later ones are cut to 0."""
_AUC_ROW_BITS = 20


def require_scalar(a: ArrayType, *allowed: ScalarType) -> None:
    if a.scalar not in allowed:
        raise GraphError(f"expected elements of {' or '.join(map(str, allowed))}, got {a}; convert it with cast")


def require_range(name: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise GraphError(f"{name} must be from {least} to {most}, got {brief(value)}")


@primitive(
    "FixedMultiply",
    effects=lambda node: Effect.FAILS if node.attrs["debug"] else Effect.PURE,
    traits=Trait.NEVER_MEANS_TO_WRAP,
)
def fixed_multiply(a: ArrayType, b: ArrayType, *, fractional_bits: int, debug: bool = False) -> Type:
    """`a * b / 2^fractional_bits` on `i64`.

    With `debug`, the run fails where neither factor is 0 or -1 and their bit lengths add up to more than 57.
    """
    require_scalar(a, i64)
    require_range("fractional_bits", fractional_bits, 0, 126)
    return broadcast_type(a, b)


@composite(fixed_multiply)
def _fixed_multiply(a: Node, b: Node, *, fractional_bits: int, debug: bool) -> Node:
    product = (a * b).truncate(2**fractional_bits)
    if not debug:
        return product
    first, second = _bit_length(a), _bit_length(b)
    is_safe = (first + second <= _MAX_PRODUCT_BITS) | first.minimum(second).equal(0)
    message = f"the factors have over {_MAX_PRODUCT_BITS} bits together, so their product may overflow"
    return a.graph.assert_(message, is_safe.all(), product)


def _bit_length(a: Node) -> Node:
    """That of `a`, or of `~a` if it is negative."""
    return ((a ^ a >> 63)[..., None] >> a.graph.arange(63, i64)).minimum(1).sum(-1)


def _require_start(a: ArrayType, start: Sequence[ArrayType]) -> None:
    if len(start) > 1:
        raise GraphError(f"expected at most one start value, got {len(start)}")
    if start and not types_agree(start[0], a):
        raise GraphError(f"the start value must have the type {a}, got {start[0]}")


def _mirrored_leading_bit(a: Node, bits: int) -> Node:
    """`bit[..., bits]`, with a 1 at `bits - bit_length(a)`. For other `a` than 0 to 2^bits - 1, what CipherCore has."""
    spread = a.cast(SCALAR_TYPES[f"u{a.scalar.bits}"])
    for step in range(max(bits - 1, 0).bit_length()):
        spread |= spread >> 2**step
    return (spread ^ spread >> 1).a2b()[..., :bits][..., ::-1]


def _first_inverse(a: Node, bits: int) -> Node:
    return extended(_mirrored_leading_bit(a, bits), a.scalar.bits).b2a(a.scalar)


def _repeated(step: Callable[[Node], Any], state: Node, times: int) -> Node:
    """A loop, since XLA is slow to compile the rounds laid end to end."""
    return state.graph.iterate(lambda state, _: (step(state), None), state, state.graph.repeat((), times))[0]


@primitive("NewtonInversion", traits=Trait.NEVER_MEANS_TO_WRAP)
def newton_inversion(a: ArrayType, *start: ArrayType, iterations: int, denominator_cap_2k: int) -> Type:
    """About `2^c / a` on `i64` or `u64`, for `0 < a < 2^c` and `c = denominator_cap_2k`, by Newton's method.

    It starts from a second operand, or else from a power of two.
    """
    require_scalar(a, i64, u64)
    _require_start(a, start)
    require_range("iterations", iterations, 0, _MAX_ITERATIONS)
    require_range("denominator_cap_2k", denominator_cap_2k, 0, 61)
    return a


@composite(newton_inversion)
def _newton_inversion(a: Node, *start: Node, iterations: int, denominator_cap_2k: int) -> Node:
    unit = 2**denominator_cap_2k
    first = start[0] if start else _first_inverse(a, denominator_cap_2k)
    return _repeated(lambda y: ((2 * unit - y * a) * y).truncate(unit), first, iterations)


@primitive("InverseSqrt", traits=Trait.NEVER_MEANS_TO_WRAP)
def inverse_sqrt(a: ArrayType, *start: ArrayType, iterations: int, denominator_cap_2k: int) -> Type:
    """About `2^c / sqrt(a)` on `i64` or `u64`, for `0 < a < 4^c` and `c = denominator_cap_2k`, by Newton's method.

    It starts from a second operand, or else from a power of two.
    """
    require_scalar(a, i64, u64)
    _require_start(a, start)
    require_range("iterations", iterations, 0, _MAX_ITERATIONS)
    require_range("denominator_cap_2k", denominator_cap_2k, 2, 31)
    return a


@composite(inverse_sqrt)
def _inverse_sqrt(a: Node, *start: Node, iterations: int, denominator_cap_2k: int) -> Node:
    unit = 2**denominator_cap_2k

    def improved(y: Node) -> Node:
        return ((3 * unit // 2 - (a * y * y).truncate(2 * unit)) * y).truncate(unit)

    if start:
        return _repeated(improved, start[0], iterations)
    leading = _mirrored_leading_bit(a, 2 * denominator_cap_2k)
    return _repeated(improved, extended(leading[..., 0::2] ^ leading[..., 1::2], 64).b2a(a.scalar), iterations)


@primitive("GoldschmidtDivision", traits=Trait.NEVER_MEANS_TO_WRAP)
def goldschmidt_division(
    dividend: ArrayType, divisor: ArrayType, *start: ArrayType, iterations: int, denominator_cap_2k: int
) -> Type:
    """About `2^c * dividend / divisor` on 64 or 128 bits, for `0 < divisor < 2^c` and `c = denominator_cap_2k`.

    It starts from a third operand, a guess at `2^c / divisor`, or else from a power of two.
    """
    require_scalar(dividend, i64, u64, i128, u128)
    _require_start(divisor, start)
    require_range("iterations", iterations, 1, _MAX_ITERATIONS)
    require_range("denominator_cap_2k", denominator_cap_2k, 0, dividend.scalar.bits - 3)
    return broadcast_type(dividend, divisor)


@composite(goldschmidt_division)
def _goldschmidt_division(
    dividend: Node, divisor: Node, *start: Node, iterations: int, denominator_cap_2k: int
) -> Node:
    unit = 2**denominator_cap_2k

    def improved(fraction: Node) -> tuple[Node, Node]:
        above, below = fraction
        factor = 2 * unit - below
        return (above * factor).truncate(unit), (below * factor).truncate(unit)

    first = start[0] if start else _first_inverse(divisor, denominator_cap_2k)
    return _repeated(improved, first.graph.create_tuple([dividend * first, divisor * first]), iterations - 1)[0]


@primitive("TaylorExponent", traits=Trait.NEVER_MEANS_TO_WRAP)
def taylor_exponent(a: ArrayType, *, taylor_terms: int, fixed_precision_points: int) -> Type:
    """About `exp(a)` on `i64` with up to 15 fractional bits: a power of two times a Taylor series.

    It is 0 where the result would be below 2^-10, and meaningless where that would take over 31 bits.
    """
    require_scalar(a, i64)
    require_range("taylor_terms", taylor_terms, 0, 2**64 - 1)
    require_range("fixed_precision_points", fixed_precision_points, 0, 15)
    return a


@composite(taylor_exponent)
def _taylor_exponent(a: Node, *, taylor_terms: int, fixed_precision_points: int) -> Node:
    unit = 2**fixed_precision_points
    exponent = (a * int(unit / math.log(2))).truncate(unit)
    fraction = ((exponent & unit - 1) * int(unit * math.log(2))).truncate(unit)
    series, term = a.graph.constant(i64, 0), a.graph.constant(i64, unit)
    for order in range(min(taylor_terms, _NONZERO_TAYLOR_TERMS) if fixed_precision_points else 1):
        term = (term * fraction).truncate(order * unit) if order else term
        series += term
    period = 1 << (30 - fixed_precision_points).bit_length()
    power = series << (exponent >> fixed_precision_points & period - 1)
    return (exponent < -10 * unit).where(0, (exponent < 0).where(power.truncate(2**period), power))


@primitive("AucScore", traits=Trait.NEVER_MEANS_TO_WRAP)
def auc_score(labels: ArrayType, scores: ArrayType, *, fractional_bits: int, debug: bool = False) -> Type:
    """About the area under the ROC curve, for `i64[n]` scores and labels that are 0 or 2^fractional_bits.

    The result is a scalar of the labels' scale. Ties count half, `n` is below 2^20, and `debug` changes nothing.
    """
    for column in labels, scores:
        require_scalar(column, i64)
        if column.rank != 1:
            raise GraphError(f"the labels and the scores must have rank 1, got {column}")
    rows = merge([labels.shape[0], scores.shape[0]], "the numbers of labels and of scores")
    if is_size(rows):
        require_range("the number of labels", rows, 0, 2**_AUC_ROW_BITS - 1)
    require_range("fractional_bits", fractional_bits, 0, 62)
    return ArrayType((), i64)


@composite(auc_score)
def _auc_score(labels: Node, scores: Node, *, fractional_bits: int, debug: bool) -> Node:
    """A stable sort counts a tie in one direction and not in the other, so the mean of both counts it half."""
    graph, unit, cap = labels.graph, 2**fractional_bits, 2 * _AUC_ROW_BITS
    tables = [graph.create_named_tuple({"label": labels[::step], "score": scores[::step]}) for step in (1, -1)]
    ranked = graph.stack([table.sort_by_integer_key("score")["label"] for table in tables])
    positives = ranked.sum(1).truncate(unit)
    pairs = positives * (size(labels.shape[0]) - positives)
    ordered_pairs = ((unit - ranked).cum_sum(1) * ranked).truncate(unit).sum(1).truncate(unit)
    counts = (count.cast(u64).cast(i128) for count in (ordered_pairs, pairs))
    shares = goldschmidt_division(*counts, iterations=7, denominator_cap_2k=cap)
    scaled = shares.truncate(2**cap // unit) if fractional_bits <= cap else shares * (unit >> cap)
    return scaled.cast(i64).sum().truncate(2)


pads_by(through_body, fixed_multiply)
pads_by(at_capacity, newton_inversion, inverse_sqrt, goldschmidt_division, taylor_exponent)
pads_by(Refusal("its scale follows from the number of rows"), auc_score)
