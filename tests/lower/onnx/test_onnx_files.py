"""Models as they lie on disk, written back, and compared with ONNX Runtime."""

from pathlib import Path

import jax
import numpy as np
import onnx
import pytest

import ir
import lower
from ir.formats import storage
from lower.cli import main
from tests.lower.onnx.building import in_onnxruntime, parse

X = np.float32([[1, -2, 3]])
W = np.arange(900, dtype=np.float32).reshape(3, 300)
DENSE = "g (float[batch, 3] x) => (float[batch, 300] y) { [product] h = MatMul(x, w) [last] y = Relu(h) }"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_apart(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(DENSE, w=W), path, save_as_external_data=True, location="w.bin", size_threshold=0)


def test_links_into_the_blobs_of_the_same_repository_are_followed():
    save_apart(path := Path("models--a--b/snapshots/rev/onnx/model.onnx"))
    for name, blob in {"model.onnx": "one", "w.bin": "two"}.items():
        (path.parent / name).rename(blob)
        (path.parent / name).symlink_to(f"../../../blobs/{blob}")
    for folder in ("models--a--b/blobs", "models--c--d/blobs"):
        Path(folder).mkdir(parents=True)
        for blob in ("one", "two"):
            Path(folder, blob).write_bytes(Path(blob).read_bytes())
    np.testing.assert_array_equal(lower.onnx.load(path).parameters["w"], W)

    for elsewhere in ("models--c--d/blobs/two", "two"):
        (path.parent / "w.bin").unlink()
        (path.parent / "w.bin").symlink_to(Path(elsewhere).absolute())
        with pytest.raises(ir.FormatError, match="outside the model's folder"):
            lower.onnx.load(path)


def test_external_data_needs_no_length():
    save_apart("model.onnx")
    model = onnx.load("model.onnx", load_external_data=False)
    del model.graph.initializer[0].external_data[1:]
    Path("model.onnx").write_bytes(model.SerializeToString())
    Path("w.bin").write_bytes(W.tobytes() + bytes(12))
    np.testing.assert_array_equal(lower.onnx.load("model.onnx").parameters["w"], W)


def test_bytes_of_an_old_opset_with_a_private_attribute():
    model = parse(
        "g (float[1, 3] x) => (float[1, 3] y) { a = Add<broadcast = 1>(x, b) y = Clip<min = 0.0>(a) }", 6, b=X[0]
    )
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("__mark", 1))
    assert lower.onnx.load(model.SerializeToString())(X)["y"].tolist() == [[2, 0, 6]]


def test_a_stored_input_may_be_given():
    model = lower.onnx.load(parse("g (float[1, 3] x, float[3] b) => (y) { y = Add(x, b) }", b=X[0]))
    assert model(X)["y"].tolist() == [[2, -4, 6]]
    assert model(X, b=np.ones(3, np.float32))["y"].tolist() == [[2, -1, 4]]
    assert jax.grad(lambda b: model.apply(model.parameters, X, b=b)["y"].sum())(X[0]).tolist() == [1, 1, 1]


def test_draws_follow_the_seed_and_the_key():
    draws = " ".join(
        f"{name} = RandomUniformLike<seed = {seed}>(x)" for name, seed in zip("ab", [1.0, 2.0], strict=True)
    )
    model = lower.onnx.load(parse(f"g (float[1, 3] x) => (a, b) {{ {draws} }}"))
    first, again, other = (model(X, key=jax.random.key(key)) for key in (0, 0, 1))
    assert first["a"].tolist() == again["a"].tolist()
    assert first["b"].tolist() != first["a"].tolist() != other["a"].tolist()


def test_a_model_is_cut_before_what_is_unsupported():
    model = parse(DENSE.replace("Relu", "local.Mystery"), w=W)
    assert lower.onnx.load(model, outputs=["h"])(X)["h"].tolist() == (X @ W).tolist()
    with pytest.raises(ir.Error, match="'hh'"):
        lower.onnx.load(model, outputs=["hh"])


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_tuned_model_is_saved_over_its_file(is_apart):
    onnx.save(original := parse(DENSE, w=W), "model.onnx")
    for factor in (2, 3):
        model = lower.onnx.load("model.onnx")
        model.with_parameters({"w": W * factor}).save("model.onnx", external_data=is_apart)
        assert in_onnxruntime("model.onnx", {"x": X})[0].tolist() == (X @ W * factor).tolist()
    assert model(X)["y"].tolist() == (X @ W * 2).tolist()
    assert onnx.load("model.onnx").graph.node == original.graph.node
    assert len(list(Path().iterdir())) == 1 + is_apart


def test_a_model_that_ran_in_half_precision_is_saved_in_its_own_types():
    lower.onnx.load(parse(DENSE, w=W), dtype="bf16").save("model.onnx")
    assert in_onnxruntime("model.onnx", {"x": X})[0].tolist() == (X @ W).tolist()


def test_a_save_that_fails_leaves_the_old_model(monkeypatch):
    model = lower.onnx.load(parse(DENSE, w=W))
    model.save("model.onnx", external_data=True)

    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(storage, "write_file", fail)
    with pytest.raises(OSError, match="full"):
        model.with_parameters({"w": -W}).save("model.onnx", external_data=True)
    assert in_onnxruntime("model.onnx", {"x": X})[0].tolist() == (X @ W).tolist()


def test_our_own_formats_warn_about_the_name():
    model = lower.onnx.load(parse(DENSE, w=W))
    for write in (lambda: ir.save(model.graph(X), "a.onnx"), lambda: lower.export(model, "b.onnx")):
        with pytest.warns(RuntimeWarning, match="no ONNX tool reads"):
            write()


def test_compare_names_the_first_node_that_differs(capsys):
    onnx.save(parse(DENSE, w=W), "dense.onnx")
    assert main(["compare", "dense.onnx", "--against", "onnxruntime"]) == 0
    assert "agree on 3 random inputs" in capsys.readouterr().out

    text = "g (float[9] x) => (y) { a = Neg(x) [draw] b = RandomUniformLike<seed = 1.0>(a) y = Add(a, b) }"
    onnx.save(parse(text), "noisy.onnx")
    assert main(["compare", "noisy.onnx", "--against", "onnxruntime"]) == 1
    assert "node RandomUniformLike 'draw': 'b' differs" in capsys.readouterr().out


def test_a_size_from_draws_in_a_graph_without_inputs():
    text = "g (float[3] x) => (y) { h = RandomUniformLike<low = 1.0, high = 2.0>(x) y = NonZero(h) }"
    assert lower.onnx.load(parse(text), static_inputs=["x"])(X[0])["y"].tolist() == [[0, 1, 2]]
