"""XLA agrees with the interpreter on random graphs of extreme floats, called directly and under a caller's transform.

`python -m tests.lower.lowering.test_float_graphs FIRST COUNT` runs a longer sweep, and lists the seeds that fail.
"""

import sys

import jax
import numpy as np
import pytest

import ir
import lower
from tests.support.float_graphs import float_case
from tests.support.rounding import assert_within_rounding


def directly(graph, inputs):
    return lower.compile(graph)(*inputs)


def under_jit(graph, inputs):
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, jax.jit(lower.compile(graph))(*inputs))


def under_vmap(graph, inputs):
    with jax.enable_x64(True):
        batch = jax.vmap(lower.compile(graph))(*(np.stack([each] * 3) for each in inputs))
        return jax.tree.map(lambda rows: np.asarray(rows)[1], batch)


def check(seed):
    graph, inputs = float_case(seed)
    run = [directly, under_jit, directly, under_jit, under_vmap][seed % 5]
    return assert_within_rounding(run(graph, inputs), graph, inputs)


@pytest.mark.parametrize("first", range(0, 30, 10))
def test_xla_agrees_with_the_interpreter(first):
    assert sum(check(seed) > 0 for seed in range(first, first + 10)) >= 5


def test_the_graphs_reach_far():
    inputs = [each for seed in range(200) for each in float_case(seed).inputs]
    assert {each.dtype.name for each in inputs} == {"float16", "bfloat16", "float32", "float64"}
    assert max(each.ndim for each in inputs) == 8 and max(each.size for each in inputs) > 32768
    assert all(any(test(each.astype(float)).any() for each in inputs) for test in (np.isnan, np.isinf))
    assert any(not node.type.is_concrete for seed in range(20) for node in float_case(seed).graph.inputs)


@pytest.mark.parametrize("damage", [lambda y: y * np.float32(1.01), np.nan_to_num])
def test_the_comparison_sees_a_wrong_value(damage):
    graph, x = ir.trace(lambda x: x.exp().max([1]), ir.f32[2, 2]), np.float32([[1, np.nan], [2, 3]])
    with pytest.raises(AssertionError):
        assert_within_rounding(damage(ir.evaluate(graph, [x])), graph, [x])


def test_a_computed_value_over_itself_is_one():
    check(9977)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 1100))
def test_sweep(seed):
    check(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    compared = failed = 0
    for seed in range(first, first + count):
        try:
            compared += check(seed) > 0
        except Exception as error:
            failed += 1
            print(seed, repr(error)[:200], flush=True)
        if seed % 250 == 0:
            jax.clear_caches()
    print(f"{count} graphs on JAX {jax.__version__}: {compared} had elements to compare, and {failed} failed")
    sys.exit(bool(failed))
