"""Arithmetic on open sizes, against the same arithmetic on integers."""

import operator
import pickle
import random

import pytest

import ir
from ir.formats import text
from ir.types.formulas import evaluate, least, maximum, minimum, most

NAMES = ["n", "m", "n+1"]
STEPS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (minimum, min),
    (maximum, max),
]


def random_formula(generator, depth):
    """Gives a size, and a function that computes it from a dict of integers."""
    if depth == 0:
        leaf = generator.choice([*NAMES, generator.randrange(-3, 9)])
        return (ir.dim(leaf), operator.itemgetter(leaf)) if leaf in NAMES else (leaf, lambda sizes: leaf)
    a, value_of_a = random_formula(generator, depth - 1)
    if generator.random() < 0.25:
        step, divisor = generator.choice([operator.floordiv, operator.mod]), generator.choice([1, 2, 3, 4, 6, -2])
        return step(a, divisor), lambda sizes: step(value_of_a(sizes), divisor)
    b, value_of_b = random_formula(generator, generator.randrange(depth))
    ours, pythons = generator.choice(STEPS)
    return ours(a, b), lambda sizes: pythons(value_of_a(sizes), value_of_b(sizes))


def test_a_formula_has_the_value_of_its_steps_and_lies_within_its_bounds():
    generator = random.Random(0)
    for _ in range(1500):
        formula, value_of = random_formula(generator, generator.randrange(1, 5))
        for _ in range(6):
            sizes = {name: generator.choice([0, 1, 2, 3, 7, 50]) for name in NAMES}
            assert evaluate(formula, sizes) == value_of(sizes), (formula, sizes)
            assert least(formula) <= value_of(sizes) <= most(formula), (formula, sizes)


def test_the_text_form_keeps_the_value_of_a_formula():
    generator, sizes = random.Random(1), {"n": 5, "m": 0, "n+1": 11}
    for _ in range(300):
        formula, value_of = random_formula(generator, 3)
        if not isinstance(formula, int):
            (read,) = text.parse_attribute(str(ir.f32[formula])).shape
            assert evaluate(read, sizes) == value_of(sizes), formula
            assert pickle.loads(pickle.dumps(formula)) == formula


def test_the_form_is_canonical():
    n, m = ir.dim("n"), ir.dim("m")
    assert (n + m) * (n - m) == n * n - m * m
    assert (n + n - n, n - n, 4 * n // 2, n * m // m, n // 2 // 3) == ("n", 0, 2 * n, "n", n // 6)
    assert n + 1 != "n+1" and str(ir.f32[n + 1, "n+1"]) == 'f32[n+1,"n+1"]'


def test_a_comparison_is_answered_only_where_it_holds_for_all_sizes():
    n = ir.dim("n")
    assert n + 1 > 0 and not 2 * n < n + 0 * n - 1
    with pytest.raises(ir.GraphError, match="depends on the sizes"):
        assert n > 3
    with pytest.raises(ir.GraphError, match="Python cannot count it"):
        range(n)
