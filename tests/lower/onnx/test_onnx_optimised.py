"""MiniLM after ONNX Runtime's own tools, against ONNX Runtime. These download the model."""

from functools import partial

import numpy as np
import pytest

import lower
from tests.lower.onnx import minilm
from tests.lower.onnx.building import in_onnxruntime

pytest.importorskip("huggingface_hub")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

LEVELS = {"basic": 1, "extended": 2, "all": 99}
EXACT = {
    **{name: [partial(minilm.optimised, level=level)] for name, level in LEVELS.items()},
    "fused": [minilm.fused],
    "4 bits": [partial(minilm.in_4_bits, is_symmetric=True)],
    "4 bits with the tables": [partial(minilm.in_4_bits, op_types_to_quantize=("MatMul", "Gather"))],
}
ROUNDING = {
    "8 bits": [minilm.in_8_bits],
    "8 bits, optimised": [minilm.in_8_bits, partial(minilm.optimised, level=2)],
    "fused, 8 bits": [minilm.fused, minilm.in_8_bits],
    "QDQ": [partial(minilm.calibrated, form="QDQ")],
    "QOperator": [partial(minilm.calibrated, form="QOperator")],
}


def prepared(steps, folder):
    path = minilm.original()
    for number, step in enumerate(steps):
        step(path, path := folder / f"{number}.onnx")
    return path


@pytest.mark.parametrize("name", EXACT)
def test_minilm_matches_with_activations_in_floats(name, tmp_path):
    model = lower.onnx.load(path := prepared(EXACT[name], tmp_path))
    for inputs in (minilm.inputs(3, 12), minilm.inputs(1, 40)):
        np.testing.assert_allclose(model(**inputs)["last_hidden_state"], in_onnxruntime(path, inputs)[0], atol=1e-4)


@pytest.mark.parametrize("name", ROUNDING)
def test_minilm_with_quantised_activations_differs_as_little_as_onnxruntime_from_itself(name, tmp_path):
    """One step that is rounded the other way spreads. Where its levels agree, the loss is the scale."""
    model = lower.onnx.load(path := prepared(ROUNDING[name], tmp_path))
    ours, spread, loss = [], [], []
    for inputs in (minilm.inputs(4, 32, seed) for seed in range(3)):
        plain, optimised = (in_onnxruntime(path, inputs, level)[0] for level in (0, 99))
        ours.append(np.abs(model(**inputs)["last_hidden_state"] - plain).mean())
        spread.append(np.abs(optimised - plain).mean())
        loss.append(np.abs(in_onnxruntime(minilm.original(), inputs)[0] - plain).mean())
    assert np.mean(ours) < (max(spread) if max(spread) > 1e-4 else np.mean(loss) / 4)
