"""Results and gradients that Paddle gave."""

import functools
import gzip
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import ir
from lower import geometric
from tests.lower.geometric.support import quick_jit

LINES = gzip.decompress((Path(__file__).parent / "cases/send_ue_recv.jsonl.gz").read_bytes()).splitlines()
CASES = [json.loads(line) for line in LINES]
TOLERANCES = {"float32": 1e-4, "float64": 1e-9, "int32": 0, "int64": 0}
CASES_IN_A_PROGRAM = 10


def array(stored):
    return np.array(stored["data"], stored["dtype"]).reshape(stored["shape"])


def send(case, x, y):
    indices = [np.array(case[key], f"i{array(case['x']).itemsize}") for key in ("src_index", "dst_index")]
    return geometric.send_ue_recv(x, y, *indices, case["message_op"], case["reduce_op"], case["out_size"])


def results(case, x, y):
    if "weights" not in case:
        return {"expected": send(case, x, y)}
    result, pull_back = jax.vjp(functools.partial(send, case), x, y)
    return dict(zip(("expected", "grad_x", "grad_y"), (result, *pull_back(array(case["weights"]))), strict=True))


def compiled_results(group):
    cases = CASES[group * CASES_IN_A_PROGRAM :][:CASES_IN_A_PROGRAM]
    with jax.enable_x64(True):
        run = quick_jit(lambda inputs: [results(case, *pair) for case, pair in zip(cases, inputs, strict=True)])
        return jax.device_get(run([(array(case["x"]), array(case["y"])) for case in cases]))


def assert_matches(actual, stored):
    tolerance = TOLERANCES[stored["dtype"]]
    assert (actual.dtype, list(actual.shape)) == (stored["dtype"], stored["shape"])
    if tolerance:
        np.testing.assert_allclose(actual, array(stored), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(actual, array(stored))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case_on_the_interpreter(case):
    x, y = array(case["x"]), array(case["y"])
    types = [ir.array_type(each.shape, getattr(ir, f"{each.dtype.kind}{8 * each.itemsize}")) for each in (x, y)]
    assert_matches(ir.evaluate(ir.trace(functools.partial(send, case), *types), [x, y]), case["expected"])


@pytest.mark.parametrize(
    "program",
    [pytest.param(n, marks=[pytest.mark.slow] * (n % 3 > 0)) for n in range(-(-len(CASES) // CASES_IN_A_PROGRAM))],
)
def test_cases_compiled(program):
    for case, found in zip(CASES[program * CASES_IN_A_PROGRAM :], compiled_results(program), strict=False):
        for key, actual in found.items():
            assert_matches(actual, case[key])


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case_without_jit(case):
    with jax.enable_x64(True):
        for key, actual in results(case, array(case["x"]), array(case["y"])).items():
            assert_matches(np.asarray(actual), case[key])
