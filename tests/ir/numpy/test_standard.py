"""`ir.numpy` beside `array-api-strict`, the standard's reference."""

import functools
import inspect
import itertools
import zlib
from pathlib import Path

import array_api_strict as strict
import numpy as np
import pytest

import ir
import ir.numpy as xp
import lower
from tests.ir.numpy.calls import ANY, CALLS, Draws, Dtype

# These build no node, and have tests of their own below.
ON_TYPES = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
ABSENT = {"linalg.eig", "linalg.eigvals"}
# The standard leaves the default types, which these give, to each library. Ours have 32 bits.
WITH_DEFAULT_TYPES = {
    *["arange", "asarray", "empty", "eye", "full", "linspace", "ones", "zeros", "fft.fftfreq", "fft.rfftfreq"],
    *["argmax", "argmin", "argsort", "count_nonzero", "nonzero", "searchsorted", "linalg.matrix_rank"],
    *["unique_all", "unique_counts", "unique_inverse"],
    *["sum", "prod", "cumulative_sum", "cumulative_prod", "linalg.trace"],
}
NARROWER = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


def function_of(namespace, name):
    return functools.reduce(getattr, name.split("."), namespace)


def converted(given, namespace, convert):
    if isinstance(given, np.ndarray):
        return convert(given)
    if isinstance(given, dict):
        return {name: converted(each, namespace, convert) for name, each in given.items()}
    if isinstance(given, tuple | list):
        return type(given)(converted(each, namespace, convert) for each in given)
    return getattr(namespace, given.name) if isinstance(given, Dtype) else given


def results_of(namespace, name, call, convert):
    args, keywords = converted(call, namespace, convert)
    result = function_of(namespace, name)(*args, **keywords)
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def unambiguous(name, results):
    """Leaves out what the standard does not fix: the order of a set, signs of vectors, and empty arrays' contents."""
    if name.startswith("unique"):
        values, *others = results
        places = np.lexsort([values.imag, values.real])
        ranks = np.minimum(np.argsort(places), np.sum(values == values)).astype(others[0].dtype if others else int)
        fields = {"unique_all": "oio", "unique_counts": "o", "unique_inverse": "i"}.get(name, "")
        return [values[places], *(x[places] if f == "o" else ranks[x] for x, f in zip(others, fields, strict=True))]
    if name == "linalg.eigh":
        values, vectors = results
        return [values, vectors * values[..., None, :] @ vectors.conj().swapaxes(-1, -2)]
    if name == "linalg.svd":
        u, s, vh = results
        return [
            s,
            u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :],
            u @ u.conj().mT,
            vh @ vh.conj().mT,
        ]
    return list(map(np.zeros_like, results)) if name.startswith("empty") else results


def check(name, seeds):
    calls = [CALLS[name](Draws([zlib.crc32(name.encode()), seed])) for seed in seeds]
    with np.errstate(all="ignore"):
        expected = [list(map(np.from_dlpack, results_of(strict, name, call, strict.asarray))) for call in calls]
    arrays = []
    converted(calls, xp, arrays.append)

    def build(*nodes):
        remaining = iter(nodes)
        return tuple(results_of(xp, name, call, lambda _: next(remaining)) for call in calls)

    graph = ir.trace(build, *arrays)
    for found in ir.evaluate(graph, arrays), lower.compile(graph)(*arrays):
        for call, ours, theirs in zip(calls, found, expected, strict=True):
            ours = list(map(np.asarray, ours))
            for a, b in zip(unambiguous(name, ours), unambiguous(name, theirs), strict=True):
                assert a.shape == b.shape, call
                assert a.dtype == b.dtype or (name in WITH_DEFAULT_TYPES and a.dtype == NARROWER[b.dtype.name]), call
                error = 0 if a.dtype.kind not in "fc" or name == "nextafter" else 200 * np.finfo(a.dtype).eps
                scale = np.abs(b[np.isfinite(b)]).max(initial=1) if "." in name else 1
                np.testing.assert_allclose(a, b, error, error * scale, err_msg=str(call))


@pytest.mark.parametrize("name", CALLS)
def test_a_function_agrees_with_the_reference(name):
    check(name, range(3))


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_a_function_agrees_with_the_reference_in_many_calls(name):
    for first in range(3, 43, 10):
        check(name, range(first, first + 10))


def standard_names():
    for prefix, module in ("", strict), ("linalg.", strict.linalg), ("fft.", strict.fft):
        for name in module.__all__:
            if inspect.isfunction(getattr(module, name)) and "array_api" not in name and not name.startswith("_"):
                yield prefix + name


def test_every_function_of_the_standard_is_tried_or_documented_as_absent():
    assert set(standard_names()) - ABSENT == {*CALLS, *ON_TYPES}
    manual = (Path(ir.__file__).parents[1] / "docs" / "numpy.md").read_text()
    assert all(f"`{name}`" in manual for name in ABSENT)


@pytest.mark.parametrize("name", sorted({*CALLS, *ON_TYPES}))
def test_a_function_takes_the_standard_keywords(name):
    ours, theirs = (inspect.signature(function_of(namespace, name)).parameters for namespace in (xp, strict))
    assert {name for name, each in theirs.items() if each.kind is each.KEYWORD_ONLY} <= ours.keys()


@pytest.mark.parametrize("first", sorted(set(ANY)))
def test_types_promote_as_in_the_reference(first):
    for second in set(ANY):
        ours, theirs = ([getattr(namespace, each) for each in (first, second)] for namespace in (xp, strict))
        assert xp.can_cast(*ours) == strict.can_cast(*theirs)
        try:
            expected = strict.result_type(*theirs)
        except TypeError:
            with pytest.raises(ir.GraphError, match="astype"):
                xp.result_type(*ours)
        else:
            assert getattr(strict, xp.result_type(*ours).dtype.name) == expected


def test_types_are_described_as_in_the_reference():
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating", "numeric"]
    for name, kind in itertools.product(set(ANY), kinds):
        assert xp.isdtype(getattr(xp, name), kind) == strict.isdtype(getattr(strict, name), kind)
    for name in set(ANY) - {"bool"}:
        info, fields = ("iinfo", []) if "int" in name else ("finfo", ["eps", "smallest_normal"])
        ours, theirs = (getattr(namespace, info)(getattr(namespace, name)) for namespace in (xp, strict))
        assert all(getattr(ours, field) == getattr(theirs, field) for field in ["bits", "max", "min", *fields])
    assert xp.broadcast_shapes((2, 1), (3,), ()) == strict.broadcast_shapes((2, 1), (3,), ())
    assert xp.__array_namespace_info__().dtypes().keys() == strict.__array_namespace_info__().dtypes().keys()
