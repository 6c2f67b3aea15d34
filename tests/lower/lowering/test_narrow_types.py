"""The types of 8 bits and fewer, which store values. ml_dtypes is the reference."""

from pathlib import Path

import numpy as np
import pytest

import ir
import lower
from ir import ops
from ir.types import NARROW_TYPES


def every_value(scalar):
    return np.arange(2**scalar.bits, dtype=np.uint8).view(scalar.dtype)


@pytest.mark.parametrize("scalar", NARROW_TYPES, ids=str)
def test_every_value_is_moved_and_cast(scalar, tmp_path):
    values = every_value(scalar)
    graph = ir.trace(
        lambda x: (ops.concatenate([x[::-1], ops.constant(values[:3])]).cast(ir.f32), x.cast(ir.f32).cast(scalar)),
        scalar[len(values)],
    )
    ir.save(graph, tmp_path / "graph.ir")
    expected = np.concatenate([values[::-1], values[:3]]).astype(np.float32)
    is_normal = ~(np.abs(values.astype(np.float32)) < np.finfo(np.float32).tiny) | (
        values == 0
    )  # XLA flushes the rest.
    for wide, again in (ir.evaluate(graph, [values]), lower.compile(ir.load(tmp_path / "graph.ir"))(values)):
        np.testing.assert_allclose(wide, expected, 0, 1e-38)
        assert again.dtype == scalar.dtype
        np.testing.assert_array_equal(
            np.asarray(again).astype(np.float32)[is_normal], values.astype(np.float32)[is_normal]
        )


@pytest.mark.parametrize("compute", [lambda x: x + x, lambda x: x.sum(), lambda x: x @ x, lambda x: x < x])
def test_arithmetic_is_refused(compute):
    with pytest.raises(ir.GraphError, match="cast"):
        ir.trace(compute, ir.i4[3])


def test_four_bits_stay_four_bits_in_files(tmp_path):
    steps = np.random.default_rng(0).integers(-8, 8, (301, 999)).astype(ir.i4.dtype)
    graph = ir.trace(lambda x: x @ ops.constant(steps).cast(ir.f32), ir.f32[301])
    ir.save(graph, tmp_path / "graph.ir")
    lower.export(graph, tmp_path / "artifact")
    x = np.ones(301, np.float32)
    for model in (lower.compile(ir.load(tmp_path / "graph.ir")), lower.load_exported(tmp_path / "artifact")):
        np.testing.assert_array_equal(model(x), steps.astype(np.float32).sum(0))
    assert sum(each.stat().st_size for each in Path(tmp_path).rglob("*") if each.is_file()) < 1.3 * steps.size
