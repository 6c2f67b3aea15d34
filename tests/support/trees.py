"""Comparing the values that graphs give."""

import numpy as np

import ir

TOLERANCES = {
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float32": 1e-5,
    "float64": 1e-12,
    "complex64": 1e-5,
    "complex128": 1e-12,
}


def assert_trees_equal(actual, expected, *, slack=1.0, where="result"):
    """Structures, shapes, dtypes, bits and integers must be the same.

    Floats may differ by `slack` times their dtype's tolerance, relatively or absolutely. NaN equals NaN.
    """
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{where}: expected a dict, got {actual!r}"
        assert actual.keys() == expected.keys(), where
        for name in expected:
            assert_trees_equal(actual[name], expected[name], slack=slack, where=f"{where}[{name!r}]")
    elif isinstance(expected, tuple):
        assert isinstance(actual, tuple), f"{where}: expected a tuple, got {actual!r}"
        assert len(actual) == len(expected), where
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            assert_trees_equal(*pair, slack=slack, where=f"{where}[{i}]")
    elif isinstance(expected, ir.Wide):
        assert isinstance(actual, ir.Wide), f"{where}: expected 128-bit integers, got {actual!r}"
        assert (actual.signed, actual.shape, actual.tolist()) == (expected.signed, expected.shape, expected.tolist()), (
            where
        )
        assert actual.low.dtype == actual.high.dtype == np.uint64, where
    else:
        _assert_arrays_equal(np.asarray(actual), np.asarray(expected), slack, where)


def _assert_arrays_equal(actual, expected, slack, where):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
    if (tolerance := TOLERANCES.get(expected.dtype.name)) is None:
        np.testing.assert_array_equal(actual, expected, err_msg=where)
    else:
        bound = slack * tolerance
        wide = complex if expected.dtype.kind == "c" else float
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), bound, bound, err_msg=where)
