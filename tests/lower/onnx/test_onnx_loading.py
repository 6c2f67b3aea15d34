"""Reading models: what is refused, and with which words."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ir
import lower
from ir.core.registry.table import scope
from lower.cli import main

onnx = pytest.importorskip("onnx")

from ir.formats.onnx.reference import operator_table  # noqa: E402
from tests.lower.onnx.building import interpret, one_node, parse  # noqa: E402

ROOT = Path(__file__).parents[3]
X = np.float32([[1, -2, 3]])
W = np.arange(6, dtype=np.float32).reshape(3, 2)
DENSE = "g (float[batch, 3] x) => (y) { y = MatMul(x, w) }"
FAULTY = """g (float[3] x, string[1] s) => (y) {
    [first] a = local.Mystery(x)
    [second] b = Relu<slope = 2.0>(x)
    [third] c = NonZero(x)
    [fourth] d = Pad<mode = "mirror">(x, pads)
    [fifth] e = Cast<to = 8>(x)
    t = Constant<value = bool {1}>()
    y = If(t) <then_branch = a () => (z) { [inner] z = local.Other(x) }, else_branch = b () => (z) { z = Neg(x) }>
}"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_one_error_lists_all_that_is_unsupported():
    with pytest.raises(ir.UnsupportedError, match="6 unsupported parts") as caught:
        lower.onnx.load(parse(FAULTY, pads=np.int64([1, 1])))
    for words in [
        "input 's': the element type STRING",
        "local.Mystery 'first': the operator is not supported",
        "'second': version 14 of the operator has no attribute 'slope'",
        "'fourth': mode='mirror' is not supported",
        "'fifth': the element type STRING",
        "local.Other 'inner'",
    ]:
        assert words in str(caught.value)


def test_refusals_that_need_shapes_are_listed_together_too():
    text = """g (float[3] x) => (a, b) {
        m = MatMul(x, w) i = Cast<to = 7>(m) [one] a = Unsqueeze(x, i) [two] b = ReduceSum(x, i) }"""
    with pytest.raises(ir.UnsupportedError, match=r"(?s)2 unsupported parts.*'one'.*'two'") as caught:
        lower.onnx.load(parse(text, w=W))(x=[1, 0, 2])
    assert "the trainable parameter 'w'" in str(caught.value) and "static_inputs" not in str(caught.value)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(ir.UnsupportedError, match="newer than the installed onnx"):
        lower.onnx.load(parse("g (float[3] x) => (y) { y = Add(x, x) }", 999))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("[p] y = Add(x, z) [q] z = Neg(y)", "cycle through Add 'p', Neg 'q'"),
        ("[p] y = Add(x, z)", "Add 'p' of the graph reads 'z', which no node"),
        ("y = Neg(x) [p] y = Abs(x)", "Abs 'p' gives 'y', which has a value already"),
        ("[p] y = Add(x)", "has 1 input, but takes at least 2"),
        ("[p] y = Concat(x)", "lacks the attribute 'axis'"),
        ("[p] y = Concat<axis = 0.5>(x)", "'axis' must be of type INT"),
        ("y = nowhere.Op(x)", "which the model does not import"),
    ],
)
def test_malformed_graphs(nodes, words):
    with pytest.raises(ir.FormatError, match=words):
        lower.onnx.load(parse(f"g (float[3] x) => (y) {{ {nodes} }}"))


def test_nodes_may_come_in_any_order():
    assert interpret(parse("g (float[1, 3] x) => (y) { y = Neg(z) z = Abs(x) }"), {"x": X})[0].tolist() == [
        [-1, -2, -3]
    ]


def test_truncated_and_foreign_files():
    whole = parse(DENSE, w=W).SerializeToString()
    for data in [b"", b"not a model", b"PK\x03\x04", *(whole[:length] for length in range(1, len(whole) - 20, 7))]:
        Path("model.onnx").write_bytes(data)
        with pytest.raises(ir.FormatError, match=r"model\.onnx is truncated, or is not an ONNX model"):
            lower.onnx.load("model.onnx")
    short = parse(DENSE, w=W)
    short.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(ir.FormatError, match="tensor 'w': its data does not fit"):
        lower.onnx.load(short)


def test_external_data_comes_only_from_the_models_folder(tmp_path):
    path = tmp_path / "inside" / "model.onnx"
    path.parent.mkdir()
    onnx.save(parse(DENSE, w=W), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    np.testing.assert_array_equal(lower.onnx.load(path).parameters["w"], W)

    model = onnx.load(path, load_external_data=False)
    with pytest.raises(ir.FormatError, match="load it by its path"):
        lower.onnx.load(model)
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    (path.parent / "link.bin").symlink_to(tmp_path / "w.bin")
    (path.parent / "short.bin").write_bytes(bytes(5))
    outside = dict.fromkeys(["../w.bin", str(tmp_path / "w.bin"), "link.bin"], "lies outside the model's folder")
    for location, words in {**outside, "gone.bin": "is missing", "short.bin": "takes 24 bytes"}.items():
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ir.FormatError, match=words):
            lower.onnx.load(path)


def test_local_functions_take_attributes_and_defaults():
    text = """g (float[1, 3] x) => (a, b) { a = local.Leaky<slope = 0.5>(x) b = local.Leaky(x) }
    <domain: "local", opset_import: ["": 18]>
    Leaky <slope: float = 0.25> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }"""
    assert [each.tolist() for each in interpret(parse(text), {"x": X})] == [[[1, -1, 3]], [[1, -0.5, 3]]]
    with pytest.raises(ir.FormatError, match="calls itself"):
        lower.onnx.load(parse(text.replace("LeakyRelu<alpha: float = @slope>", "local.Leaky")))


def test_a_user_supplies_a_missing_operator():
    model = parse("g (float[1, 3] x) => (y) { y = local.Scale<by = 3.0>(x) }")
    with scope():
        specs = {"attrs": ["by: float = 2"], "inputs": ["x: float"], "outputs": ["y: float"]}
        lower.register_op("Scale", lambda x, *, by: x * by, **specs)
        np.testing.assert_array_equal(lower.onnx.load(model)(X)["y"], 3 * X)
    supplied = lower.onnx.load(model, operators={"local.Scale": lambda x, *, by: x * by})
    np.testing.assert_array_equal(ir.evaluate(supplied.graph(X), [X])["y"], 3 * X)


def test_narrow_quantised_weights_widen():
    model = parse("g (float s) => (y) { y = DequantizeLinear(w, s) }", 21)
    model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [3], [-8, 7, 1]))
    assert interpret(model, {"s": np.float32(0.5)})[0].tolist() == [-4, 3.5, 0.5]


def test_the_backend_runs_nodes_and_reports_devices():
    backend, (model, feeds) = lower.onnx.backend, one_node("Add", 14, [np.int64([2**40]), np.int64([1])])
    assert backend.run_node(model.graph.node[0], list(feeds.values()))[0].tolist() == [2**40 + 1]
    assert backend.supports_device("CPU") and not backend.supports_device("CPU:99")
    assert backend.is_compatible(model) and not backend.is_compatible(parse(FAULTY, pads=np.int64([1, 1])))


def test_the_command_line(capsys):
    def call(line):
        return main(line.split()), *capsys.readouterr()

    onnx.save(parse(DENSE, w=W), "model.onnx")
    np.save("x.npy", X)
    assert call("run model.onnx x.npy -o y.npz --engine reference")[0] == 0
    np.testing.assert_array_equal(np.load("y.npz")["y"], X @ W)
    assert "output: {y: f32[batch,2]}" in call("check model.onnx")[1]
    for shape in ("5,3", "x=5,3", "batch=5"):
        status, out, err = call(f"show model.onnx --shape {shape}")
        assert (status, err) == (0, "") and "f32[5,2]" in out
    assert call("optimize model.onnx --shape 1,3 -o model.ir")[0] == 0
    np.testing.assert_array_equal(ir.evaluate(ir.load("model.ir"), [X])["y"], X @ W)
    assert "expected f32[batch,3]" in call("show model.onnx --shape 5,4")[2]
    assert ir.load("model.onnx").inputs[0].type == ir.f32["batch", 3]

    onnx.save(parse(FAULTY, pads=np.int64([1, 1])), "faulty.onnx")
    status, _, err = call("check faulty.onnx")
    assert (status, len(err.splitlines())) == (2, 7)


def test_without_the_extra():
    code = "import sys; sys.modules['onnx'] = None; import ir, lower; lower.onnx"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert "pip install '.[onnx]'" in result.stderr


def test_the_manual_lists_the_operators():
    if onnx.defs.onnx_opset_version() != 29:
        pytest.skip("the table is for onnx 1.24")
    assert operator_table() in (ROOT / "docs/onnx.md").read_text("utf-8"), "run python -m ir.formats.onnx.reference"
