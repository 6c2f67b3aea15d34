"""Real models whose sizes change with every call, under `buckets`."""

import json
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import lower
from benchmarks.harness import Figure, Peer, Race, Row, assert_near
from examples import generate_text, speak
from tests.support.compilations import compilations

DECODERS = {"distilgpt2": "distilbert/distilgpt2", "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct"}
PROMPT = [464, 2068, 7586, 21831, 18045]
WORDS = ["ðə", "kwˈɪk", "bɹˈaʊn", "fˈɑːks", "dʒˈʌmps", "ˌoʊvɚ", "ɐ", "lˈeɪzi", "dˈɑːɡ", "wˌaɪl", "sˈaɪzᵻz", "tʃˈeɪndʒ"]  # noqa: RUF001


def rows() -> Iterator[Row]:
    for label, name in DECODERS.items():
        for exporter in "dynamo", "TorchScript":
            with tempfile.TemporaryDirectory() as folder:
                yield from _generation(f"{label} by {exporter}", name, exporter == "dynamo", Path(folder) / "m.onnx")
    for batch, length in (1, 116), (8, 116):
        yield _nearly_full(batch, length)
    yield Figure("MiniLM, 500 calls of up to 256 tokens with compiling: sooner by buckets", _mixed_lengths, "times", 10)
    yield Figure("Piper, 20 sentences of 3 to 22 words: compilations", _sentences, at_most=10)


def _generation(label: str, name: str, dynamo: bool, path: Path) -> Iterator[Row]:
    @cache
    def empty() -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore"):
            return generate_text.export(name, path, dynamo)

    @cache
    def session() -> Callable[..., dict[str, Any]]:
        settings = onnxruntime.SessionOptions()
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        running = onnxruntime.InferenceSession(path, settings)
        names = [each.name for each in running.get_outputs()]
        return lambda **feeds: dict(zip(names, running.run(None, feeds), strict=True))

    model, compiled = cache(lambda: lower.onnx.load(path, buckets="auto")), []

    def tokens(of: Callable[[], Any]) -> list[int]:
        start = empty()
        with compilations() as events:
            generated = generate_text.generate(of(), PROMPT, start, 200)
        compiled.extend(events)
        return generated

    def count() -> int:
        tokens(model)
        return len(compiled)

    peer = Peer("ONNX Runtime", partial(tokens, session), 0.9)
    yield Race(f"200 tokens of {label}", partial(tokens, model), [peer], is_headline=dynamo, prepare=empty)
    yield Figure(f"200 tokens of {label}: compilations", count, at_most=6)


def _minilm(**options: Any) -> Any:
    return lower.onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), **options)


def _tokens(batch: int, length: int) -> dict[str, Any]:
    ids = np.random.default_rng(length).integers(0, 30_000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _nearly_full(batch: int, length: int) -> Race:
    padded, exact, tokens = cache(partial(_minilm, buckets="auto")), cache(_minilm), _tokens(batch, length)
    peer = Peer("our program for that size", lambda: exact()(**tokens), 1 / 1.25, assert_near(1e-4))
    return Race(
        f"MiniLM ({batch}, {length}) in a bucket of 128", lambda: padded()(**tokens), [peer], is_headline=batch == 1
    )


def _mixed_lengths() -> float:
    requests = [_tokens(1, length) for length in np.random.default_rng(0).integers(1, 257, 500)]
    seconds, sums = [], []
    for model in _minilm(buckets="auto"), _minilm():
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            sums.append([np.abs(model(**each)["last_hidden_state"]).mean() for each in requests])
        seconds.append(time.perf_counter() - start)
    np.testing.assert_allclose(*sums, 1e-4)
    return seconds[1] / seconds[0]


def _sentences() -> int:
    path, generator = hf_hub_download(speak.REPOSITORY, speak.VOICE), np.random.default_rng(0)
    settings = json.loads(Path(hf_hub_download(speak.REPOSITORY, f"{speak.VOICE}.json")).read_text("utf-8"))
    model, session = lower.onnx.load(path, buckets="auto"), onnxruntime.InferenceSession(path)
    with compilations() as events:
        for words in range(3, 23):
            ids = speak.ids_of(" ".join(generator.choice(WORDS, words)), settings["phoneme_id_map"])
            feeds = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
            assert_near(0.01)(model(**feeds, key=0)["output"], session.run(None, feeds)[0])
    return len(events)
