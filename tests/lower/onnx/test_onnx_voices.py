"""A text-to-speech model from Hugging Face, against ONNX Runtime."""

import numpy as np
import pytest

import lower

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.slow
def test_piper_without_noise():
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    model, session = lower.onnx.load(path), onnxruntime.InferenceSession(path)
    for length in 15, 40, 77:
        ids = np.random.default_rng(length).integers(14, 40, (1, length))
        feeds = {"input": ids, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}
        np.testing.assert_allclose(model(**feeds, key=0)["output"], session.run(None, feeds)[0], atol=1e-3, strict=True)
