"""Elementwise ops and casts on edge values, against Python's integers and NumPy's `float64`."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import ir
import lower.lowering.rules  # noqa: F401  Importing them gives the ops their lowerings.
from ir import ops
from ir.core.registry.counting import CountingOp
from ir.core.registry.table import all_ops
from tests.support.engines import both_engines
from tests.support.numbers import FLOATS, INTEGERS, edge_values, leaf
from tests.support.trees import TOLERANCES, assert_trees_equal

COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
BITWISE = {"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor}
RING = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "maximum": max, "minimum": min}
DIVISIONS = {
    "divide": lambda a, b: int(Fraction(a, b)),
    "fmod": lambda a, b: a - b * int(Fraction(a, b)),
    "floor_divide": operator.floordiv,
    "modulo": operator.mod,
}


def test_every_built_in_op_has_a_meaning_on_both_backends():
    for op in all_ops():
        if isinstance(op, CountingOp):
            assert callable(op.count) and callable(op.finish), op.name
        elif not op.is_custom and op.name != "Input" and op.build is None:
            assert "any" in op.rules or {"numpy", "jax"} <= op.rules.keys(), op.name


def integer_meanings(scalar):
    """Functions of two Python integers by op, and then those of one."""
    width = scalar.bits
    binary = RING | BITWISE | COMPARISONS
    unary = {"negative": operator.neg, "bitwise_not": operator.invert, "square": lambda a: a * a}
    if scalar is ir.bit:
        return binary, unary
    binary |= DIVISIONS
    binary["shift_left"] = lambda a, b: a << (b if 0 <= b < width else width)
    binary["shift_right"] = lambda a, b: a >> (b if 0 <= b < width else width)
    if width <= 64:
        binary["power"] = lambda a, b: pow(a, b, 2**width)
    return binary, unary | {"abs": abs, "sign": lambda a: (a > 0) - (a < 0), "relu": lambda a: max(a, 0)}


@both_engines
@pytest.mark.parametrize("scalar", [ir.bit, *INTEGERS], ids=str)
def test_integer_ops_on_all_pairs_of_edge_values(engine, scalar):
    values = edge_values(scalar)
    binary, unary = integer_meanings(scalar)
    seconds = {"any": values, "nonzero": [v for v in values if v], "natural": [v for v in values if v >= 0]}
    domain = dict.fromkeys(binary, "any") | dict.fromkeys(DIVISIONS, "nonzero") | {"power": "natural"}
    scales = [1, 2, 7, 2 ** (scalar.bits - 1), 2**40 + 1, 2**126]
    scales = [scale for scale in scales if scale < 2**127]

    def build(a, **b):
        results = {name: getattr(ops, name)(a[:, None], b[domain[name]]) for name in binary}
        results |= {name: getattr(ops, name)(a) for name in unary}
        return results | {f"truncate {scale}": a.truncate(scale) for scale in scales}

    expected = {name: leaf([f(a) for a in values], scalar) for name, f in unary.items()}
    expected |= {f"truncate {s}": leaf([int(Fraction(a, s)) for a in values], scalar) for s in scales}
    for name, f in binary.items():
        table = [[f(a, b) for b in seconds[domain[name]]] for a in values]
        expected[name] = leaf(table, ir.bit if name in COMPARISONS else scalar)
    graph = ir.trace(build, scalar[len(values)], **{name: scalar[len(b)] for name, b in seconds.items()})
    assert_trees_equal(engine(graph)(values, *seconds.values()), expected)


@both_engines
def test_wrapped_results_compare_as_wrapped(engine):
    def build(x):
        return x * x < 0, x + 1 > x, x - 1 < x, abs(x) >= 0, (-x).equal(x), x**2 < 0, x << 1 < 0, (x * 2) / 2

    x = np.array([50_000, 2**31 - 1, -(2**31), 2**30], np.int32)
    doubled = x * 2
    expected = x * x < 0, x + 1 > x, x - 1 < x, abs(x) >= 0, -x == x, x * x < 0, doubled < 0, doubled // 2
    assert_trees_equal(engine(ir.trace(build, ir.i32[4]))(x), expected)


@both_engines
@pytest.mark.parametrize("scalar", [ir.i8, ir.u32, ir.i64], ids=str)
def test_constant_second_operands(engine, scalar):
    values = edge_values(scalar)
    meanings, _ = integer_meanings(scalar)
    cases = [(name, b) for name in DIVISIONS for b in (1, 2, 7, -1, -4, scalar.min, scalar.max) if b >= scalar.min]
    cases = [(name, b) for name, b in cases if b]
    cases += [(name, b) for name in ("power", "shift_left", "shift_right") for b in (0, 1, 3, 63, 64, 127)]
    graph = ir.trace(lambda a: ops.stack([getattr(ops, name)(a, b) for name, b in cases]), scalar[len(values)])
    expected = leaf([[meanings[name](a, b) for a in values] for name, b in cases], scalar)
    assert_trees_equal(engine(graph)(values), expected)


FLOAT_UNARY = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "sinh")},
    **{name: getattr(np, name) for name in ("cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "round", "negative", "abs", "sign", "square")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
    "is_nan": np.isnan,
    "is_finite": np.isfinite,
}
FLOAT_BINARY = COMPARISONS | {
    name: getattr(np, name) for name in (*RING, "divide", "floor_divide", "fmod", "power", "atan2")
}
FLOAT_BINARY["modulo"] = np.remainder
KEEP_THE_SIGN_OF_ZERO = {"negative", "abs", "floor", "ceil", "round", "sqrt", "add", "subtract", "multiply", "divide"}


def float_mismatches(name, actual, exact, scalar, operands):
    """Lines for the elements that are not within a relative tolerance of the `float64` results."""
    expected = exact if exact.dtype == bool else leaf(exact, scalar)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    actual, expected = np.asarray(actual).astype(float), expected.astype(float)
    tiny = float(ml_dtypes.finfo(scalar.dtype).tiny)
    with np.errstate(all="ignore"):
        close = np.isclose(actual, expected, TOLERANCES[scalar.dtype.name], tiny, equal_nan=True)
    if name in KEEP_THE_SIGN_OF_ZERO:
        close &= (expected != 0) | (np.signbit(actual) == np.signbit(expected))
    columns = (array[~close].tolist() for array in np.broadcast_arrays(actual, expected, *operands))
    return [f"{name}{tuple(given)} is {got}, not {wanted}" for got, wanted, *given in zip(*columns, strict=True)]


@both_engines
@pytest.mark.parametrize("scalar", FLOATS, ids=str)
def test_float_ops_on_edge_values(engine, scalar):
    x = np.array(edge_values(scalar))

    def build(a):
        results = {name: getattr(ops, name)(a) for name in FLOAT_UNARY}
        return results | {name: getattr(ops, name)(a[:, None], a) for name in FLOAT_BINARY}

    results = engine(ir.trace(build, scalar[len(x)]))(leaf(x, scalar))
    mismatches = []
    for name, meaning in (FLOAT_UNARY | FLOAT_BINARY).items():
        operands = (x,) if name in FLOAT_UNARY else (x[:, None], x)
        with np.errstate(all="ignore"):
            mismatches += float_mismatches(name, results[name], meaning(*operands), scalar, operands)[:6]
    assert not mismatches, "\n".join(mismatches)


@both_engines
@pytest.mark.parametrize("scalar", FLOATS, ids=str)
def test_float_ops_with_constant_operands_keep_nan_and_infinity(engine, scalar):
    x = np.array([math.nan, math.inf, -math.inf, 0.0, -0.0, -2.0, 1.0078125, 3.0])
    cases = [(name, b) for name in ("multiply", "divide", "power", "maximum") for b in (0.0, 1.0, -1.0, 0.5, 2.0, 63.0)]
    graph = ir.trace(lambda a: (a - a, *(getattr(ops, name)(a, b) for name, b in cases)), scalar[len(x)])
    difference, *results = engine(graph)(leaf(x, scalar))
    with np.errstate(all="ignore"):
        mismatches = float_mismatches("subtract", difference, x - x, scalar, (x, x))
        for (name, b), result in zip(cases, results, strict=True):
            mismatches += float_mismatches(name, result, FLOAT_BINARY[name](x, np.full(8, b)), scalar, (x, b))
    assert not mismatches, "\n".join(mismatches)


def nearest_float(number, scalar):
    """Rounds an exact number once, ties to even."""
    if number == 0 or not math.isfinite(number):
        return number
    limits = ml_dtypes.finfo(scalar.dtype)
    size = abs(Fraction(number))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, int(limits.minexp)) - int(limits.nmant))
    rounded = round(size / step) * step
    return math.copysign(math.inf if rounded > float(limits.max) else rounded, number)


def cast_meaning(number, source, target):
    if target is ir.bit:
        return number != 0
    if target.is_float:
        return nearest_float(number, target)
    if not source.is_float:
        return number
    return 0 if math.isnan(number) else int(min(max(number, target.min), target.max))


@both_engines
@pytest.mark.parametrize("source", [ir.bit, *INTEGERS, *FLOATS], ids=str)
def test_every_cast(engine, source):
    targets = [ir.bit, *INTEGERS, *FLOATS]
    values = edge_values(source)
    if source.is_float:
        powers = [
            sign * 2.0**p * near for p in (7, 8, 15, 31, 32, 63, 64, 127, 128) for sign in (1, -1) for near in (1, 0.99)
        ]
        values += leaf(powers, source).astype(float).tolist()
        values += (
            leaf([1 + 2**-11 + 2**-40, -1 - 2**-8 - 2**-40, 1 + 3 * 2**-8 - 2**-40], source).astype(float).tolist()
        )
    elif source.bits >= 32:  # Just over a tie in some float type, which rounding twice gets wrong.
        top = 2 ** (source.bits - 2)
        ties = [top + (top >> digits) + 1 for digits in (8, 24, 53) if (source.bits, digits) != (128, 8)]
        values += ties + [-tie for tie in ties if source.is_signed]
    graph = ir.trace(lambda a: {target.name: a.cast(target) for target in targets}, source[len(values)])
    expected = {t.name: leaf([cast_meaning(number, source, t) for number in values], t) for t in targets}
    assert_trees_equal(engine(graph)(leaf(values, source)), expected, slack=0)


@both_engines
@pytest.mark.parametrize("half", [ir.f16, ir.bf16], ids=str)
def test_half_types_really_round(engine, half):
    def build(x, y, offset):
        narrow = x.cast(half)
        return narrow.cast(ir.f32), y.cast(half).cast(ir.f64), ((narrow + offset) - offset).cast(ir.f32)

    x = np.array([1.0001, 3.14159, -1000.7, 1e-3, 70_000], np.float32)
    narrow, offset = leaf(x, half), leaf(4096, half)
    expected = narrow.astype(np.float32), narrow.astype(float), ((narrow + offset) - offset).astype(np.float32)
    graph = ir.trace(build, ir.f32[5], ir.f64[5], half)
    assert_trees_equal(engine(graph)(x, x.astype(float), offset), expected, slack=0)


@both_engines
def test_bits_of_integers(engine):
    def build(*arrays):
        return tuple((a.a2b(), a.a2b()[:, ::-1].b2a(a.scalar)) for a in arrays)

    scalars = [ir.i8, ir.u16, ir.i32, ir.u64, ir.i128]
    values = [edge_values(scalar) for scalar in scalars]
    results = engine(ir.trace(build, *(scalar[None] for scalar in scalars)))(*values)
    for scalar, numbers, result in zip(scalars, values, results, strict=True):
        texts = [format(number % 2**scalar.bits, f"0{scalar.bits}b")[::-1] for number in numbers]
        bits = leaf([[int(digit) for digit in text] for text in texts], ir.bit)
        assert_trees_equal(result, (bits, leaf([int(text, 2) for text in texts], scalar)))


@both_engines
@pytest.mark.parametrize("scalar", [ir.i32, ir.u128], ids=str)
def test_empty_operands_give_empty_results_and_fail_no_check(engine, scalar):
    binary, _ = integer_meanings(scalar)
    graph = ir.trace(lambda a, b: {name: getattr(ops, name)(a, b) for name in binary}, scalar[0, 1], scalar[2])
    expected = {name: leaf(np.zeros((0, 2)), ir.bit if name in COMPARISONS else scalar) for name in binary}
    assert_trees_equal(engine(graph)([], [0, scalar.min]), expected)


@both_engines
def test_where_and_mixed_multiply_ignore_what_they_do_not_choose(engine):
    graph = ir.trace(lambda c, a: (c.where(a, -1), a.mixed_multiply(c), a.clip(0, 1)), ir.bit[3], ir.f32[3])
    expected = leaf([-1, -1, 2], ir.f32), leaf([0, 0, 2], ir.f32), leaf([math.nan, 1, 1], ir.f32)
    assert_trees_equal(engine(graph)([0, 0, 1], [math.nan, math.inf, 2.0]), expected)
