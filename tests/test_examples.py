"""Every example runs to its end, and so does every Python sample in the docs."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from ir.core.registry.table import scope

ROOT = Path(__file__).parent.parent
PAGES = [page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")] if "```python" in page.read_text("utf-8")]
DOWNLOADING = {
    "embed_sentences": ["huggingface_hub", "tokenizers"],
    "fine_tune": ["torch", "transformers"],
    "speak": ["huggingface_hub"],
    "generate_text": ["torch", "transformers", "onnxscript"],
}
LONG = ["demo", "exported_training", "lotka_volterra"]  # CI runs the first by `make demo`.
EXAMPLES = [
    pytest.param(path, marks=[pytest.mark.slow] * (path.stem in {*DOWNLOADING, *LONG}))
    for path in sorted(ROOT.glob("examples/*.py"))
]


@pytest.fixture(autouse=True)
def _sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with scope():
        yield


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, capsys, monkeypatch):
    for module in DOWNLOADING.get(example.stem, ()):
        pytest.importorskip(module)
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: path.stem)
def test_samples(page):
    samples = re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    assert samples
    if page.stem == "torch":
        pytest.importorskip("torch")
    namespace = {"__name__": page.stem}
    for number, sample in enumerate(samples, 1):
        exec(compile(sample, f"{page.name}, sample {number}", "exec"), namespace)
