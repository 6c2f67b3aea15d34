"""The node tests that come with the onnx package, on XLA. Those in `refused_nodes.txt` are refused, and no others."""

import functools
import random
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import ir
import lower
from ir.formats import text

onnx = pytest.importorskip("onnx", minversion="1.24")

from onnx.backend.test.loader import load_model_tests  # noqa: E402

from ir.formats.onnx.model import read_model  # noqa: E402

NOT_APPLICABLE = [
    r"test_(bernoulli|training_dropout(?!_zero_ratio))",  # These expect one particular draw.
    r"test_logsoftmax_small_log_probability_.*_expanded",  # Their own graphs round the answer away.
]
# These expect NumPy's rounding error of 1.9e-7 where the answer is 0.
LOOSER = {"test_dft_inverse": 1e-6, "test_dft_inverse_opset19": 1e-6}
SLICES = 8
REFUSED = set(Path(__file__).with_name("refused_nodes.txt").read_text().split())


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    return sorted((case for case in found if not re.match("|".join(NOT_APPLICABLE), case.name)), key=lambda c: c.name)


def plain(value):
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def compare(got, wanted, case):
    if not isinstance(wanted, np.ndarray):
        assert (got is None) == (wanted is None), case.name
        for pair in zip(got or (), wanted or (), strict=True):
            compare(*pair, case)
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
    if wanted.dtype.kind in "biu":
        np.testing.assert_array_equal(got, wanted, case.name)
    else:
        rtol, atol = 2**-6 if wanted.dtype.name == "bfloat16" else case.rtol, LOOSER.get(case.name, case.atol)
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, atol, err_msg=case.name)


def refused_among(chosen):
    """The names of those that are refused. The others must give the expected outputs."""
    refused = set()
    for case in chosen:
        ((inputs, outputs), *_) = case.data_sets
        try:
            compare(lower.onnx.backend.prepare(case.model).run(plain(inputs)), plain(outputs), case)
        except ir.UnsupportedError:
            refused.add(case.name)
    return refused


def check(chosen):
    assert refused_among(chosen) == REFUSED & {case.name for case in chosen}


def test_a_sample():
    check(random.Random(0).sample(cases(), 40))


def test_each_listed_case_exists_and_is_refused():
    assert refused_among(case for case in cases() if case.name in REFUSED) == REFUSED


@pytest.mark.slow
@pytest.mark.parametrize("part", range(SLICES))
def test_all(part):
    check(cases()[part::SLICES])


def with_open_sizes(model):
    """Equal sizes get one name. A short list of integers, such as a shape, keeps its length."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for declared in (each.type.tensor_type for each in model.graph.input):
        if len(declared.shape.dim) > 1 or declared.elem_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
            for dim in declared.shape.dim:
                if dim.dim_value != 1:
                    dim.dim_param = f"n{dim.dim_value}"
    return model


def imported_once(chosen):
    """Counts the cases that have a graph for all sizes, in which no input is static. It must give their outputs."""
    count = 0
    for case in (each for each in chosen if each.name not in REFUSED and "fp16" not in each.name):  # NumPy's rounding.
        ((inputs, outputs), *_) = case.data_sets
        try:
            graph = read_model(with_open_sizes(case.model)).declared_graph()
        except (ir.UnsupportedError, ir.InputError):
            continue
        results = ir.evaluate(text.loads(text.dumps(graph)), plain(inputs))
        if all(isinstance(each, np.ndarray) for each in plain(outputs)):
            compare(plain([results[each.name] for each in case.model.graph.output]), plain(outputs), case)
            count += 1
    return count


def test_a_sample_with_open_sizes():
    assert imported_once(random.Random(1).sample(cases(), 200)) > 130


@pytest.mark.slow
def test_all_with_open_sizes():
    assert imported_once(cases()) > 1500
