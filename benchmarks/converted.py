"""ONNX files from converters and quantisers, beside ONNX Runtime."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxmltools
import onnxruntime  # noqa: F401  The report names the versions of the modules that are imported here.
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from benchmarks.harness import LEVEL, Peer, Race, assert_near
from benchmarks.onnx_models import race
from tests.lower.onnx import minilm

_COLUMNS = 30


def rows() -> Iterator[Race]:
    for trees, depth, count, target in [(500, 6, 100_000, 0.7), (500, 6, 1, None), (100, 14, 100_000, None)]:
        name = f"{trees} boosted trees of depth {depth}, {count:,} {'rows' if count > 1 else 'row'}"
        source = partial(_boosted, trees, depth)
        yield replace(race(name, source, {"X": _rows(count)}, target), is_headline=True, prepare=source)
    for shape in [(8, 128), (1, 16)]:
        inputs = minilm.inputs(*shape)
        small = race(f"MiniLM {shape} in 4 bits", _in_4_bits, inputs, None)
        plain = Peer("our own `f32`", race("", minilm.original, inputs, None).ours, LEVEL, assert_near(0.5))
        yield replace(small, peers=[*small.peers, plain], is_headline=True, prepare=_in_4_bits)


def _rows(count: int) -> Any:
    """One value in fifty is missing."""
    random = np.random.default_rng(count)
    values = random.normal(size=(count, _COLUMNS)).astype(np.float32)
    return np.where(random.random(values.shape) < 0.02, np.nan, values)


@cache
def _boosted(trees: int, depth: int) -> bytes:
    x = _rows(20_000)
    y = np.nansum(np.sin(x[:, :15]) * x[:, 15:], axis=1)
    fitted = xgboost.XGBRegressor(n_estimators=trees, max_depth=depth, learning_rate=0.1).fit(x, y)
    model = onnxmltools.convert_xgboost(fitted, initial_types=[("X", FloatTensorType([None, _COLUMNS]))])
    return bytes(model.SerializeToString())


@cache
def _in_4_bits() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        minilm.in_4_bits(minilm.original(), path := Path(folder, "model.onnx"))
        return path.read_bytes()
