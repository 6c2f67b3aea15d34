"""A reloaded artifact behaves like the compiled graph."""

import json
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
import lower
from ir import ops
from tests.support.trees import assert_trees_equal

RNG = np.random.default_rng(0)
W, TABLE = RNG.standard_normal((4, 3)).astype(np.float32), RNG.standard_normal((400, 3)).astype(np.float32)


def network():
    g = ir.create_context().create_graph()
    x, ids = g.input(ir.f32["batch", 4], "x"), g.input(ir.i32["batch"], "ids")
    rows = g.constant(ir.f32[400, 3], TABLE).gather(ids).set_name("lookup")
    y = ops.tanh(x @ g.parameter("w", W) + g.parameter("shift", np.ones(3, np.float32), trainable=False)) + rows
    return g.set_output_node({"y": y, "mean": y.mean()}).finalize()


def expected(x, ids, w=W):
    y = jnp.tanh(x @ w + 1) + TABLE[ids]
    return {"y": y, "mean": y.mean()}


def batch(size):
    return RNG.standard_normal((size, 4)).astype(np.float32), RNG.integers(0, 400, size, np.int32)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("artifacts") / "network.lowered"
    lower.export(network(), path, gradient=True)
    return path


@pytest.fixture(scope="module")
def loaded(path):
    return lower.load_exported(path)


@pytest.fixture
def reload(tmp_path):
    def export_and_load(graph, loading=None, **options):
        lower.export(graph, tmp_path / "model.lowered", **options)
        return lower.load_exported(tmp_path / "model.lowered", **loading or {})

    return export_and_load


def test_one_module_serves_three_batch_sizes(loaded, path):
    assert len(json.loads(zipfile.ZipFile(path).read("lowered.json"))["modules"]) == 1
    for x, ids in map(batch, (1, 5, 64)):
        assert_trees_equal(loaded(ids=ids, x=x), expected(x, ids))


def test_an_empty_batch_is_served_from_the_kept_graph(loaded):
    assert loaded(*batch(0))["y"].shape == (0, 3)


def test_inputs_are_converted_and_checked(loaded):
    assert_trees_equal(loaded([[1, 2, 3, 4]], [7]), expected(np.float32([[1, 2, 3, 4]]), np.array([7])))
    with pytest.raises(ir.InputError, match="input 'ids': expected i32, got floats"):
        loaded([[1, 2, 3, 4]], [0.5])
    with pytest.raises(ir.InputError, match="'batch' is already 1"):
        loaded([[1, 2, 3, 4]], [0, 1])
    with pytest.raises(ir.InputError, match="input 'ids' is missing"):
        loaded([[1, 2, 3, 4]])


def test_checks_raise_without_a_callback(loaded, path):
    with pytest.raises(ir.RunError, match=r"node 'lookup' \(Gather, test_export.py:\d+\): index 400 is out of range"):
        loaded([[1, 2, 3, 4]], [400])
    assert "callback" not in loaded.lower(*batch(1)).as_text()
    with_status = lower.load_exported(path, checks="status")
    _, status = jax.jit(with_status)(np.ones((1, 4), np.float32), np.int32([-1]))
    with pytest.raises(ir.RunError, match="index -1"):
        with_status.raise_if_failed(status)


def test_parameters_can_be_swapped(path):
    loaded, (x, ids) = lower.load_exported(path), batch(5)
    assert list(loaded.parameters) == ["w"]
    assert_trees_equal(loaded.apply({"w": 2 * W}, x, ids), expected(x, ids, 2 * W))
    loaded.parameters["w"] = -W
    assert_trees_equal(loaded(x, ids), expected(x, ids, -W))
    with pytest.raises(ir.InputError, match="parameter 'w'"):
        loaded.apply({"w": W.T}, x, ids)


def test_the_gradient_is_stored_on_request(loaded, reload):
    x, ids = batch(5)
    found = jax.jit(jax.grad(lambda p, x: loaded.apply(p, x, ids)["mean"], (0, 1)))(loaded.parameters, x)
    assert_trees_equal(found, jax.grad(lambda p, x: expected(x, ids, p["w"])["mean"], (0, 1))({"w": W}, x))
    plain = reload(ir.trace(ops.tanh, ir.f32))
    with pytest.raises(ir.UnsupportedError, match="holds no gradient; export it with gradient=True"):
        jax.grad(plain)(1.0)


def test_other_transforms_need_the_kept_graph(loaded, path):
    (x, ids), again = batch(1), lower.load_exported(path, relower=True)

    def mapped(function):
        return jax.vmap(lambda x: function(x, ids)["y"])(np.stack([x, -x]))

    def pushed(function):
        return jax.jvp(lambda x: function(x, ids)["y"], [x], [x])

    for transform in mapped, pushed:
        assert_trees_equal(transform(again), transform(expected))
        with pytest.raises(ir.UnsupportedError, match="relower=True"):
            transform(loaded)
    scanned = jax.lax.map(lambda x: loaded(x, ids)["y"], np.stack([x, -x]))
    assert_trees_equal(scanned, mapped(expected))


def test_wide_values_survive_with_x64_off(reload):
    def build(a, b, c):
        return a * a.graph.parameter("k", np.int64(2**40 + 1)), b * b + (2**100 + 1), c + 1e-12

    with jax.enable_x64(False):
        loaded = reload(ir.trace(build, ir.i64["n"], ir.i128["n"], ir.f64))
        a, b, c = loaded([3, -5], [2**62, -7], 1.0)
        assert (a.tolist(), float(c)) == ([3 * (2**40 + 1), -5 * (2**40 + 1)], 1 + 1e-12)
        assert b.tolist() == [2**124 + 2**100 + 1, 2**100 + 50]
        with pytest.raises(ir.UnsupportedError, match="x64 off"):
            jax.jit(lambda: loaded([3], [2], 1.0))()


def test_wide_values_inside_survive_a_transform_with_x64_off(reload):
    loaded = reload(ir.trace(lambda x: (x.cast(ir.i64).square() >> 32).cast(ir.i32), ir.i32["n"]))
    with jax.enable_x64(False):
        assert jax.jit(loaded)(np.int32([2**30])).tolist() == [2**28]


def test_draws_follow_the_key(reload):
    graph = ir.trace(lambda x: ops.dropout(x, training=True), ir.f32[64])
    loaded, ones = reload(graph), np.ones(64, np.float32)
    assert_trees_equal(loaded(ones, key=3), ir.evaluate(graph, [ones], key=3))
    assert loaded(ones).tolist() != loaded(ones).tolist()


def test_print_is_dropped_with_a_warning(reload, capfd):
    graph = ir.trace(lambda x: x.graph.call(lambda y: (y + 1).print("inner"), [x]), ir.i32)
    with pytest.warns(UserWarning, match=r"Print is dropped: node %\d+ \(Print"):
        assert reload(graph)(1) == 2
    assert "inner" not in capfd.readouterr().err


def unary(name):
    return ir.OpDefinition(
        name, inputs=["x: float"], outputs=["y: float"], shape_fn=lambda c: c.set_output(0, c.get_input(0))
    )


def test_what_xla_cannot_size_is_refused_when_exporting(reload):
    as_bytes = lower.wrap(lambda x: jax.lax.bitcast_convert_type(x, np.uint8))
    try:
        loaded = reload(ir.trace(as_bytes, ir.u32["n"]))
    except ir.UnsupportedError as error:
        assert "node %1 (wrap:" in str(error) and "signatures=" in str(error)
    else:  # With an XLA that can.
        assert loaded([258]).tolist() == [[2, 1, 0, 0]]


def test_sizes_that_clash_are_refused_by_node(reload):
    with pytest.raises(ir.UnsupportedError, match=r"cannot export node %2 \(Add, test_export.py:\d+\) with symbolic"):
        reload(ir.trace(lambda a, b: a + b, ir.f32["n"], ir.f32[3]))


def test_custom_ops_are_needed_only_to_export(tmp_path):
    with ir.op_scope():
        twice = lower.wrap(lambda x: 2 * x, name="Twice")
        lower.export(ir.trace(twice, ir.f32["n"]), tmp_path / "named")
        lower.export(ir.trace(lower.register_op(unary("Double"), lambda x: x + x), ir.f32["n"]), tmp_path / "defined")
    lower.export(ir.trace(lower.wrap(lambda x: 2 * x), ir.f32["n"]), tmp_path / "unnamed")
    for name in "named", "unnamed", "defined":
        assert lower.load_exported(tmp_path / name)([1, 2]).tolist() == [2, 4]


def test_host_ops_are_refused_by_name(tmp_path):
    with ir.op_scope():
        on_host = lower.register_op(unary("OnHost"), numpy=lambda x: np.sort(x))
        with pytest.raises(ir.UnsupportedError, match=r"node %1 \(OnHost.*runs Python on the host"):
            lower.export(ir.trace(on_host, ir.f32[2]), tmp_path / "file")
    assert list(tmp_path.iterdir()) == []


def test_signatures_serve_their_sizes_and_go_with_buckets(reload):
    graph = ir.trace(lambda x: x @ x.graph.parameter("w", W), ir.f32["batch", 4])
    loaded, (x, _) = reload(graph, signatures=[{"batch": 2}, [ir.f32[8, 4]]]), batch(8)
    assert_trees_equal((loaded(x), loaded(x[:2])), (x @ W, x[:2] @ W))
    with pytest.raises(ir.InputError, match=r"serves only \(f32\[2,4\]\) and \(f32\[8,4\]\)"):
        loaded(x[:3])
    padded = reload(graph, {"buckets": {"batch": [8]}, "pad_values": 0}, signatures=[{"batch": 8}])
    assert_trees_equal(padded(x[:3]), x[:3] @ W)


def test_constraints_bound_the_sizes(reload):
    graph = ir.trace(lambda x: ops.max_pool(x, window=[3], stride=[1]), ir.f32["any name", None, "length"])
    loaded = reload(graph, constraints=["length >= 4"])
    assert loaded([[[1, 5, 2, 0, 1]]]).tolist() == [[[5, 5, 2]]]
    with pytest.raises(ir.InputError, match="length >= 4"):
        loaded([[[1, 5, 2]]])


IMAGE_LAYERS = {
    "strided": lambda x, w: ops.conv(ops.conv(x, w, stride=[2], pad_low=[1], pad_high=[1]), w, stride=[2, 1]),
    "transposed": lambda x, w: ops.conv_transpose(ops.max_pool(x, window=[2, 2]), w, stride=[2], pad_low=[1]),
    "ceil": lambda x, w: ops.max_pool(x, window=[3, 3], stride=[2], ceil_mode=True),
    "dropped window": lambda x, w: ops.max_pool(x, window=[2, 2], pad_low=[1], pad_high=[1], ceil_mode=True),
    "mean": lambda x, w: ops.avg_pool(x, window=[3, 3], stride=[2], pad_low=[1], pad_high=[1], ceil_mode=True),
    "nearest": lambda x, w: ops.resize(x, scales=[2.0, 3.0]),
    "linear": lambda x, w: ops.resize(ops.conv(x, w, stride=[2]), sizes=x.shape[2:], mode="linear"),
}


@pytest.mark.parametrize("layers", IMAGE_LAYERS.values(), ids=IMAGE_LAYERS)
def test_one_module_serves_images_of_any_size(reload, layers):
    graph = ir.trace(layers, ir.f32["n", 2, "h", "w"], ir.f32[2, 2, 3, 3])
    loaded, random = reload(graph, platforms=["cpu"]), np.random.default_rng(0)
    for shape in (1, 2, 9, 12), (2, 2, 14, 11):
        x, w = random.random(shape, np.float32), random.random((2, 2, 3, 3), np.float32)
        np.testing.assert_allclose(loaded(x, w), ir.evaluate(graph, [x, w]), rtol=1e-5, strict=True)


def test_an_onnx_model_goes_by_signatures(reload):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["": 18]> net (float[n,2] x) => (float[n,2] y) <float[2] w = {2, 3}>
        { y = Mul(x, w) }"""
    model = lower.onnx.load(onnx.parser.parse_model(text))
    loaded = reload(model, signatures=[[ir.f32[1, 2]], {"x": ir.f32[3, 2]}])
    for rows in 1, 3:
        assert loaded(x=np.ones((rows, 2)))["y"].tolist() == [[2, 3]] * rows
    assert loaded.graph.inputs[0].type == ir.f32["n", 2]
    assert reload(model)(x=np.ones((5, 2)))["y"].tolist() == [[2, 3]] * 5


def test_half_precision_is_the_same_compiled_and_exported(reload):
    x, ids = batch(5)
    found = reload(network(), dtype="bf16")(x, ids)["y"]
    assert_trees_equal(found, lower.compile(network(), dtype=ir.bf16)(x, ids)["y"])
    assert 1e-4 < abs(found - expected(x, ids)["y"]).max() < 0.05


def test_an_absent_platform_is_an_error(reload):
    graph = ir.trace(lambda x: x + 1, ir.i32)
    absent = "cuda" if jax.default_backend() == "tpu" else "tpu"
    with pytest.raises(ir.UnsupportedError, match=f"was exported for {absent}, but runs on"):
        reload(graph, platforms=[absent])(1)
    assert reload(graph, {"relower": True}, platforms=[absent])(1) == 2


def test_the_disk_cache_tells_artifacts_apart(reload, tmp_path):
    for step in 1, 2:
        graph = ir.trace(lambda x, step=step: x + step, ir.i32)
        assert reload(graph, {"cache": tmp_path / "cache"})(0) == step


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"platforms": ["cdua"]}, "platforms: expected some of"),
        ({"platforms": []}, "platforms: expected some of"),
        ({"signatures": []}, "signatures: expected a list"),
        ({"signatures": {"batch": 2}}, "signatures: expected a list"),
        ({"signatures": [{"bach": 2}]}, "no dimension or input is named 'bach'"),
        ({"signatures": [{}]}, "leaves input 'x' open"),
        ({"signatures": [[ir.f32[2, 4]]]}, "takes 2 inputs"),
        ({"signatures": [[ir.f32[2, 5], ir.i32[2]]]}, r"expected f32\[batch,4\], got f32\[2,5\]"),
        ({"constraints": ["length >= 2"]}, "no input has a dimension named 'length'"),
        ({"constraints": ["batch"]}, "constraints: "),
        ({"constraints": ["batch >= 2"], "signatures": [{"batch": 2}]}, "this export has none"),
        ({"dtype": "f8"}, "expected 'bf16' or 'f16'"),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path):
    with pytest.raises(ir.InputError, match=message):
        lower.export(network(), tmp_path / "file", **options)


def test_options_of_the_export_are_refused_when_loading(path):
    with pytest.raises(ir.InputError, match="dtype is fixed when a graph is exported"):
        lower.load_exported(path, dtype="bf16")


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.grad(jax.grad(f))(0.5),
        lambda f: jax.vmap(f)(np.ones(2, "f")),
        lambda f: jax.jvp(f, (0.5,), (1.0,)),
    ],
    ids=["second", "vmap", "jvp"],
)
def test_a_transform_that_a_module_lacks_names_the_way_out(reload, transform):
    graph = ir.trace(ops.tanh, ir.f32)
    with pytest.raises(ir.UnsupportedError, match="relower=True"):
        transform(reload(graph, gradient=True))
    assert_trees_equal(transform(reload(graph, {"relower": True})), transform(jnp.tanh))


def test_an_empty_batch_needs_no_custom_op(tmp_path):
    with ir.op_scope():
        lower.export(ir.trace(lower.wrap(lambda x: x * 2, name="Twice"), ir.f32["b", 2]), tmp_path / "m.lowered")
    assert lower.load_exported(tmp_path / "m.lowered")(np.ones((0, 2))).shape == (0, 2)
