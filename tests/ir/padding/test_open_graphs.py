"""Padded random graphs, with poison in the padding, against the same graphs at their true sizes.

`python -m tests.ir.padding.test_open_graphs FIRST COUNT` tries other seeds on XLA.
"""

import random
import sys

import jax
import numpy as np
import pytest

import ir
import lower
from ir.padding.sizes import NoRule
from tests.support.open_graphs import random_graph, random_inputs
from tests.support.padding import OutsideItsSizes, run_padded
from tests.support.trees import assert_trees_equal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def outcome(run):
    """A failure counts as its node. One that stages find in the sizes may come at another node in one program."""
    try:
        return run()
    except ir.RunError as error:
        return "sizes" if str(error).startswith("with the sizes") else str(error).partition("): ")[0]


def assert_same(found, expected):
    if isinstance(expected, str) or isinstance(found, str):
        assert found == expected or (expected == "sizes" and isinstance(found, str)), (found, expected)
    else:
        assert_trees_equal(found, expected, slack=1e4)


def interpreted(seed):
    """Gives the number of sizes at which the padded graph gave values."""
    graph, chooser, compared = random_graph(seed), random.Random(seed), 0
    for _ in range(3):
        sizes = {name: chooser.choice([0, 1, 2, 3, 4, 6, 6, 7]) for name in "nm"}
        capacities = {name: size + chooser.choice([0, 1, 3, 4]) or 1 for name, size in sizes.items()}
        inputs = random_inputs(seed, sizes)
        try:
            found = outcome(lambda: run_padded(graph, capacities, inputs, key=seed))  # noqa: B023
        except (OutsideItsSizes, NoRule):
            continue
        assert_same(found, outcome(lambda: ir.evaluate(graph, inputs, key=seed)))  # noqa: B023
        compared += not isinstance(found, str)
    return compared


def test_values_checks_and_draws():
    assert sum(map(interpreted, range(150))) > 150


def differentiated(seed):
    """Gives whether it compared gradients."""
    graph, inputs = random_graph(seed), random_inputs(seed, {"n": 6, "m": 4})
    try:
        expected = outcome(lambda: ir.evaluate(graph, inputs, key=seed))
    except ir.InputError:
        return False
    poison = dict.fromkeys(range(4), np.nan) | {4: 2**31 - 1}
    padded = lower.compile(graph, buckets={"n": [9], "m": [7]}, pad_values=poison)
    assert_same(outcome(lambda: jax.device_get(padded(*inputs, key=seed))), expected)
    if isinstance(expected, str) or not all(np.isfinite(each).all() for each in expected):
        return False

    def gradients(function):
        def loss(parameters, *floats):
            return sum(jax.numpy.sin(each).sum() for each in function.apply(parameters, *floats, inputs[4], key=seed))

        return jax.device_get(jax.grad(loss, range(5))(function.parameters, *inputs[:4]))

    with jax.enable_x64(True):
        assert_trees_equal(gradients(padded), gradients(lower.compile(graph)), slack=1e6)
    return True


def test_gradients_on_xla():
    assert sum(map(differentiated, range(3))) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("first", range(3, 123, 20))
def test_more_gradients_on_xla(first):
    assert sum(map(differentiated, range(first, first + 20))) >= 5


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(f"compared the gradients of {sum(map(differentiated, range(first, first + count)))} graphs")
