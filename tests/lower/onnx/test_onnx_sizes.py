"""One import for all sizes, and sizes that depend on data."""

import json

import jax
import numpy as np
import pytest

import ir
import lower
from ir.formats.storage import read_file
from lower.artifacts import contents
from lower.artifacts.assumptions import Assumptions
from lower.cli import main

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from ir.formats.onnx.translation import Translation  # noqa: E402
from tests.lower.onnx.building import assert_same, parse  # noqa: E402

INTS = {name: np.int64([value]) for name, value in {"zero": 0, "one": 1, "two": 2, "rest": -1}.items()}
DECODER = """g (float[batch, past, 2] cache, float[batch, seq, 2] new, float[batch, total] mask) => (y, present) {
    n = Shape<start = 1, end = 2>(new) places = Slice(table, zero, n) placed = Add(new, places)
    present = Concat<axis = 1>(cache, placed) m = Unsqueeze(mask, two) kept = Mul(present, m)
    y = ReduceSum(kept, one) }"""


def decoder():
    return parse(DECODER, table=np.arange(12, dtype=np.float32).reshape(6, 2), **INTS)


def step(batch, past, seq, total=None):
    shapes = {"cache": (batch, past, 2), "new": (batch, seq, 2), "mask": (batch, total or past + seq)}
    return {name: np.random.default_rng(0).normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def assert_as_onnxruntime(function, proto, feeds):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    outputs = function(**feeds)
    assert_same([outputs[each.name] for each in proto.graph.output], session.run(None, feeds))


def test_a_new_size_costs_no_second_import(monkeypatch):
    imports, run = [], Translation.run
    monkeypatch.setattr(Translation, "run", lambda *given, **named: imports.append(1) or run(*given, **named))
    model = lower.onnx.load(proto := decoder())
    for sizes in (1, 3, 1), (2, 0, 4):
        assert_as_onnxruntime(model, proto, step(*sizes))
    assert len(imports) == 1


def test_a_file_loads_and_saves_with_its_names_and_true_output_sizes(tmp_path):
    onnx.save(parse("g (float[n, ?] x) => (float[n, 7] y) { y = Concat<axis = 0>(x, x) }"), tmp_path / "m.onnx")
    ir.save(ir.load(tmp_path / "m.onnx"), tmp_path / "m.ir")
    graph = ir.load(tmp_path / "m.ir")
    assert str(graph.get_output_node().type) == "{y: f32[2*n,x_1]}"
    assert ir.evaluate(graph, [np.ones((3, 1))])["y"].shape == (6, 1)


def test_a_name_that_stands_for_two_sizes_is_still_served():
    proto = parse("g (float[n] a, float[n] b) => (y) { y = Concat<axis = 0>(a, b) }")
    assert lower.onnx.load(proto)([1], [2, 3])["y"].tolist() == [1, 2, 3]


def test_a_size_that_turns_out_0_still_copies_its_axis():
    proto = parse(
        "g (float[n, m] x, float[k] z) => (y) { s = Shape(z) t = Concat<axis = 0>(s, zero) y = Reshape(x, t) }", **INTS
    )
    assert lower.onnx.load(proto)(np.ones((3, 0)), np.ones(0))["y"].shape == (3, 0)


def test_a_branch_on_a_size():
    text = """g (float[n] x) => (y) { s = Shape(x) c = Greater(s, two) y = If(c) <
        then_branch = a () => (z) { z = Slice(x, zero, two) },
        else_branch = b () => (z) { z = Unsqueeze(x, zero) }> }"""
    model = lower.onnx.load(proto := parse(text, **INTS))
    for n in 1, 5:
        assert_as_onnxruntime(model, proto, {"x": np.arange(n, dtype=np.float32)})


def test_an_artifact_assumes_only_what_the_graph_needs(tmp_path):
    lower.export(lower.onnx.load(proto := decoder()), path := tmp_path / "m.lowered")
    (module,) = contents.read(read_file(path)).modules
    past, seq = ir.dim("past"), ir.dim("seq")
    assert module.assumed == Assumptions({"total": past + seq}, [6 - seq], {"past": seq})
    served = lower.load_exported(path)
    for sizes in (1, 0, 6), (3, 9, 1), (2, 3, 2, 1):  # The last mask broadcasts, so the kept graph serves it.
        assert_as_onnxruntime(served, proto, step(*sizes))
    with pytest.raises(ir.InputError, match="do not broadcast"):
        served(**step(1, 2, 7))


@pytest.mark.parametrize("steps", [0, 1, 9])
def test_a_loop_that_counts_by_its_condition_is_a_scan(steps):
    text = """g (float[t] x) => (h, y) {
        s = Shape(x) n = Squeeze(s, zero) go = Less(first, n) i, h, y = Loop(endless, go, first, start) <
        body = step (int64 k, bool c, int64 at, float sum) => (bool more, int64 next, float after, float out) {
            row = Gather(x, at) after = Add(row, sum) out = Mul(after, row)
            next = Add(at, stride) more = Less(next, n) }> }"""
    proto = parse(text, first=np.int64(0), stride=np.int64(2), endless=2**63 - 1, start=np.float32(1), **INTS)
    model = lower.onnx.load(proto)
    assert_as_onnxruntime(model, proto, {"x": np.arange(steps, dtype=np.float32)})
    assert "Iterate" in [node.op for node in model.graph(ir.f32["t"]).get_nodes()]


PREDICTED = """g (float[n] x) => (y) {
    d = Mul(x, w) s = ReduceSum<keepdims = 0>(d) k = Cast<to = 7>(s) [frames] r = Range(none, k, unit)
    f = Cast<to = 1>(r) y = Mul(f, s) }"""


def predicted():
    return parse(PREDICTED, w=np.float32([2]), none=np.int64(0), unit=np.int64(1))


def test_a_length_that_the_model_predicts(tmp_path):
    model = lower.onnx.load(proto := predicted(), x32=True)
    for x in [1, 1.25], [-3]:
        assert_as_onnxruntime(model, proto, {"x": np.float32(x)})
    slopes = jax.grad(lambda parameters: model.apply(parameters, np.float32([1, 1]))["y"].sum())(model.parameters)
    assert slopes["w"].tolist() == [12]
    with pytest.raises(ir.UnsupportedError, match=r"Range 'frames'.*depends on data.*jit"):
        jax.jit(model)(np.float32([1]))
    with pytest.raises(ir.UnsupportedError, match=r"Range 'frames'.*depends on data.*an artifact"):
        lower.export(model, tmp_path / "m.lowered")


def test_the_commands_take_a_graph_with_stages(tmp_path, monkeypatch, capsys):
    def call(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    onnx.save(predicted(), "m.onnx")
    np.save("x.npy", np.float32([1, 0.5]))
    assert "ToSize" in call("show m.onnx") and "f32[5]" in call("show m.onnx --shape 5")
    assert call("check m.onnx").startswith("ok")
    call("optimize m.onnx -o m.ir")
    for model, engine in ("m.onnx", "xla"), ("m.ir", "reference"):
        call(f"run {model} x.npy --engine {engine} -o y.npz")
        assert np.load("y.npz")["y"].tolist() == [0, 3, 6]
    assert json.loads(call("run m.onnx x.npy"))
    assert "agree" in call("compare m.onnx x.npy")
    assert "compile" in call("bench m.onnx x.npy --calls 1")


def test_the_export_command_serves_all_sizes(tmp_path):
    onnx.save(proto := decoder(), tmp_path / "m.onnx")
    assert main(["export", str(tmp_path / "m.onnx")]) == 0
    assert_as_onnxruntime(lower.load_exported(tmp_path / "m.lowered"), proto, step(2, 3, 4))
