"""Each op is exact under padding, or refused by node."""

import random

import numpy as np
import pytest

import ir
from ir.core.registry.table import all_ops
from ir.padding.rules import Refusal, rule_of
from ir.padding.sizes import NoRule
from ir.types.dimensions import dimension_names, substitute
from tests.ir.ops.test_open_types import with_open_axes
from tests.lower.artifacts.op_cases import CASES, draw
from tests.support.padding import OutsideItsSizes, run_padded
from tests.support.trees import assert_trees_equal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

BUILT_IN = [op for op in all_ops() if not op.is_custom]
REFUSED = {op.name for op in BUILT_IN if isinstance(rule_of(op), Refusal)}


def test_every_op_has_a_decision_and_nine_in_ten_are_exact():
    assert [op.name for op in BUILT_IN if rule_of(op) is None] == []
    assert len(REFUSED) < len(BUILT_IN) / 10


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_a_refusal_names_the_node(name):
    graph = ir.trace(CASES[name][0], *CASES[name][1])
    types = [node.type for node in graph.inputs]
    inputs = [draw(substitute(of, {"n": 2}), 2, np.random.default_rng(0)) for of in types]
    with pytest.raises(NoRule, match=rf"\({name}, op_cases.py:\d+\): it cannot be exact"):
        run_padded(graph, dict.fromkeys(dimension_names(types), 4), inputs)


def outcome(run):
    try:
        return run()
    except ir.RunError as error:
        return str(error).partition("): ")[0]


def assert_exact(graph, sizes, capacities, generator, size):
    """Gives whether the padded graph took these sizes. It must not if the graph refuses them."""
    types = [substitute(node.type, sizes) for node in graph.inputs]
    inputs = [draw(of, max(size, 1), generator) for of in types]
    try:
        found = outcome(lambda: run_padded(graph, capacities, inputs, key=7, is_differentiable=size % 2))
    except OutsideItsSizes:
        return False
    expected = outcome(lambda: ir.evaluate(graph, inputs, key=7))
    if isinstance(expected, str) or isinstance(found, str):
        assert found == expected
    else:
        assert_trees_equal(found, expected, slack=10)
    return True


@pytest.mark.parametrize("name", sorted(CASES.keys() - REFUSED))
def test_the_rule_is_exact(name):
    chooser, generator = random.Random(name), np.random.default_rng(0)
    declared = [node.type for node in ir.trace(CASES[name][0], *CASES[name][1]).inputs]
    fixed = [dim for of in declared for leaf in of.leaves() for dim in leaf.shape if isinstance(dim, int)]
    for position, types in enumerate(with_open_axes(declared)):
        try:
            graph = ir.trace(CASES[name][0], *types)
        except ir.GraphError:
            continue
        names, served = dimension_names(types), 0
        for size in (0, 1, 3, 4) if position == 0 else (2, 3):
            sizes = {each: size + 2 * number for number, each in enumerate(names)}
            sizes |= {"j": chooser.choice([each for each in fixed if each < 200] or [2])} if "j" in names else {}
            capacities = {each: true + chooser.choice([0, 1, 2, 5]) or 1 for each, true in sizes.items()}
            try:
                served += assert_exact(graph, sizes, capacities, generator, size)
            except NoRule:
                assert position, "the declared types must have a rule"
        assert served >= 2 or position
