"""Buckets, warm-up, donation, ahead-of-time compilation and the commands built on them."""

import io
import re
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
import lower
from ir import f32, i64
from lower.cli import main
from lower.runtime import progress
from tests.support.compilations import compilations


def scores(ids, weights):
    return {"each": (ids * 2).set_name("doubled"), "best": weights.max([1])}


GRAPH = ir.trace(scores, i64["length"], f32["batch", "length"])
PADDING = {"buckets": {"length": [4, 16], "batch": [2]}, "pad_values": {"ids": 0, "weights": -np.inf}}


def test_buckets_serve_every_size_without_compiling():
    f = lower.compile(GRAPH, **PADDING)
    with compilations() as events:
        f.warmup()
        assert len(events) == 2
        for batch, length in [(1, 1), (2, 4), (1, 5), (2, 11), (2, 16)]:
            inputs = np.arange(length) + 2**40, -np.arange(1, 1 + batch * length).reshape(batch, length)
            jax.tree.map(np.testing.assert_array_equal, f(*inputs), ir.evaluate(GRAPH, inputs))
        assert len(events) == 2
    assert f(np.arange(17), np.ones((1, 17)))["each"].shape == (17,)


def test_buckets_work_under_grad():
    f = lower.compile(ir.trace(lambda x: (x * x).cum_sum(0), f32["n"]), buckets={"n": [8]}, pad_values=0)
    assert jax.grad(lambda x: f(x).sum())(jnp.ones(3)).tolist() == [6, 4, 2]


def test_strict_refuses_other_sizes():
    with pytest.raises(ir.InputError, match=r"no program is foreseen for \(i64\[17\], f32\[2,17\]\)"):
        lower.compile(GRAPH, **PADDING, strict=True)(np.arange(17), np.ones((1, 17)))
    f = lower.compile(GRAPH, strict=True)
    f.warmup(batch=1, length=[2])
    assert f([1, 2], [[3, 4]])["best"] == 4
    with pytest.raises(ir.InputError, match="no program is foreseen"):
        f([1], [[3]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"buckets": "all"}, 'expected "auto" or a dict'),
        ({"on_device": True}, "needs buckets"),
        ({"buckets": {"lenght": [4]}, "pad_values": 0}, "did you mean 'length'"),
        ({"buckets": {"length": [4]}, "pad_values": 0.5}, "got floats"),
        ({"buckets": {"length": []}, "pad_values": 0}, "a list of sizes"),
        ({"pad_values": 0}, "needs buckets"),
        ({"donate": ["weight"]}, "did you mean 'weights'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ir.InputError, match=message):
        lower.compile(GRAPH, **options)


def test_a_donated_input_gives_its_memory_to_the_result():
    state, step = jnp.ones(1000), jnp.ones(1000)
    address = state.unsafe_buffer_pointer()
    result = lower.compile(ir.trace(lambda state, step: state + step, f32[1000], f32[1000]), donate="state")(
        state, step
    )
    assert state.is_deleted() and not step.is_deleted() and result.unsafe_buffer_pointer() == address


def test_ahead_of_time_analysis_and_node_names():
    compiled = lower.compile(GRAPH).lower(i64[100], weights=np.ones((3, 100))).compile()
    assert compiled.memory_analysis().argument_size_in_bytes == 800 + 1200
    assert compiled.cost_analysis()["flops"] > 0
    assert re.search(r'op_name="[^"]*doubled', compiled.as_text())
    assert re.search(r'op_name="[^"]*ReduceMax at test_serving.py:\d+', compiled.as_text())


def test_an_absent_device_is_an_error():
    absent = "tpu" if jax.default_backend() != "tpu" else "gpu"
    with pytest.raises(ir.UnsupportedError, match="pip install"):
        lower.compile(GRAPH, device=absent)
    assert lower.compile(GRAPH, device="cpu")([1], [[2]])["best"].device.platform == "cpu"


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.progress("tracing") as set_phase:
        set_phase("compiling")
        for _ in range(500 if is_terminal else 5):
            time.sleep(0.01)
            if "compiling" in stream.getvalue():
                break
    assert bool(re.search(r"lower: compiling, \d+ s\r\x1b\[K$", stream.getvalue())) == is_terminal


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ir.save(ir.trace(lambda x: (x * 1).tanh(), f32["n"]), "model.ir")
    return lambda line: (main(line.split()), capsys.readouterr().out)


@pytest.mark.parametrize(
    ("stage", "text"),
    [
        ("ir", "Multiply"),
        ("optimized", "Tanh(%0)"),
        ("jaxpr", "f32[5] = tanh"),
        ("stablehlo", "stablehlo.tanh"),
        ("hlo", "HloModule"),
    ],
)
def test_show_stages(cli, stage, text):
    status, out = cli(f"show model.ir --stage={stage} --size n=5")
    assert status == 0 and text in out


def test_bench(cli):
    status, out = cli("bench model.ir --size n=5 --calls 3")
    assert status == 0 and [line.split()[0] for line in out.splitlines()[1:]] == [
        "load",
        "optimise",
        "compile",
        "run",
        "compiling",
    ]
    with compilations() as events:
        status, out = cli("bench model.ir --size n=1,2,3,7 --buckets n=8 --pad-value 0 --calls 20")
    assert status == 0 and "20 calls of 4 sizes: median" in out and "99th percentile" in out and len(events) == 1
    assert cli("bench model.ir --size m=5")[0] == 2


def test_an_onnx_model_takes_buckets_by_its_declared_names():
    parser = pytest.importorskip("onnx.parser")
    text = '<ir_version: 9, opset_import: ["" : 18]> m (float[n, 2] x) => (float[{}, 2] y) {{ y = Relu(x) }}'
    model = lower.onnx.load(parser.parse_model(text.format("n")), buckets={"n": [4]}, pad_values=0, strict=True)
    model.warmup()
    with compilations() as events:
        assert model(x=[[-1, 2]])["y"].tolist() == [[0, 2]] and model(np.ones((3, 2)))["y"].shape == (3, 2)
    assert not events
    with pytest.raises(ir.InputError, match="no program is foreseen"):
        model(np.ones((5, 2)))
    renamed = lower.onnx.load(parser.parse_model(text.format("rows")), buckets={"n": [4]}, pad_values=0)
    assert renamed(np.ones((3, 2)))["y"].shape == (3, 2)
