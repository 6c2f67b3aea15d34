"""Signatures, weights, transforms and control flow."""

import jax
import numpy as np
import pytest

import ir
import lower

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from tests.lower.onnx.building import assert_same, interpret, parse  # noqa: E402
from tests.support.compilations import compilations  # noqa: E402

X = np.arange(12, dtype=np.float32).reshape(6, 2)
NUMBERS = {"zero": np.int64([0]), "one": np.int64([1]), "two": np.int64([2]), "yes": np.array(True)}


def ops_of(graph):
    return {node.op for each in graph.reachable_graphs() for node in each.get_nodes()}


def assert_as_onnxruntime(model, **feeds):
    feeds = {name: np.asarray(value) for name, value in feeds.items()}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    assert_same(
        interpret(model, feeds), onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    )
    return ops_of(lower.onnx.load(model).graph(**feeds))


def test_shape_arithmetic_is_exact_and_leaves_nothing_behind():
    text = """g (float[n, 2] x) => (y) {
        n = Shape<end = 1>(x) big = Mul(n, huge) back = Div(big, huge) half = Div(back, two)
        shape = Concat<axis = 0>(half, rest) z = Reshape(x, shape) y = Slice(z, one, end, one) }"""
    stored = {"huge": np.int64([2**40]), "rest": np.int64([-1]), "end": np.int64([2**63 - 1])}
    model = lower.onnx.load(parse(text, **stored, **NUMBERS), x32=True)
    for rows in (6, 2):
        np.testing.assert_array_equal(jax.jit(model)(X[:rows])["y"], X[:rows].reshape(-1, 4)[:, 1:])
    assert [node.op for node in model.graph(ir.f32[8, 2]).get_nodes()][:-1] == ["Input", "Reshape", "GetSlice"]


def test_an_input_that_sets_a_shape_joins_the_signature():
    model = lower.onnx.load(parse("g (float[6, 2] x, int64[2] shape) => (y) { [fold] y = Reshape(x, shape) }"))
    shape = np.int64([3, 4])
    assert model(X, shape)["y"].shape == (3, 4)
    shape[:] = 1, 12
    assert jax.jit(lambda x: model(x, shape))(X)["y"].shape == (1, 12)
    assert [node.name for node in model.graph(X, shape).inputs] == ["x"]
    with pytest.raises(ir.InputError, match=r"'shape' is part of the signature \(node Reshape 'fold'.*traced"):
        jax.jit(model)(X, shape)
    with pytest.raises(ir.InputError, match=r"with the inputs .*Reshape 'fold'.*element counts differ"):
        model(X, [5, 5])


def test_a_shape_from_a_large_input_or_a_parameter_comes_from_data():
    text = "g (float[n] x) => (y) { s = ReduceSum(x) k = Cast<to = 7>(s) [fill] y = ConstantOfShape(k) }"
    assert lower.onnx.load(parse(text))(np.ones(5000))["y"].shape == (5000,)
    assert lower.onnx.load(parse(text.replace("Sum(x)", "Sum(w)"), w=X[1]))([0])["y"].shape == (5,)


def test_an_axis_may_not_depend_on_a_large_input():
    proto = parse("g (float[n] x) => (y) { s = ReduceSum(x) k = Cast<to = 7>(s) [add] y = Unsqueeze(x, k) }")
    with pytest.raises(ir.UnsupportedError, match=r"'add'.*the large input 'x'.*static_inputs"):
        lower.onnx.load(proto)(np.zeros(5000))
    assert lower.onnx.load(proto, static_inputs=["x"])(np.zeros(5000))["y"].shape == (1, 5000)


def test_a_slice_at_a_run_time_offset_stays_dynamic():
    text = """g (float[6, 2] x, int64 i) => (y) {
        j = Unsqueeze(i, zero) a = Mul(j, two) k = Add(j, one) b = Mul(two, k)
        starts = Concat<axis = 0>(a, one) ends = Concat<axis = 0>(b, two) y = Slice(x, starts, ends) }"""
    proto = parse(text, **NUMBERS)
    for offset in (0, 2, -3, -2):
        assert "Gather" in assert_as_onnxruntime(proto, x=X, i=offset)
    model = lower.onnx.load(proto, x32=True)
    np.testing.assert_array_equal(jax.vmap(lambda i: model(X, i)["y"])(np.arange(3)), X[:, 1].reshape(3, 2, 1))
    for offset in (3, -1):
        with pytest.raises(ir.RunError, match=r"ONNX Slice.*cut short"):
            model(X, offset)


def test_indices_wrap_once_and_are_checked():
    model = lower.onnx.load(parse("g (int64[1] i) => (y) { [pick] y = Gather(w, i) }", w=X))
    np.testing.assert_array_equal(model([-6])["y"], X[:1])
    for index in (-7, 6, 2**32):
        with pytest.raises(ir.RunError, match=r"ONNX Gather 'pick'.*out of range"):
            model([index])


def test_parameters_buffers_and_constants():
    text = """g (float[n, 2, 3] x) => (y) {
        a = BatchNormalization(x, scale, bias, mean, variance) b = Resize(a, "", factors) y = Mul(b, gain) }"""
    vectors = dict(zip(["scale", "bias", "mean", "variance"], X, strict=False))
    model = lower.onnx.load(parse(text, **vectors, factors=np.float32([1, 1, 2]), gain=np.float32(2)))
    assert (list(model.parameters), list(model.buffers)) == (["scale", "bias"], ["mean", "variance"])

    x = np.ones((1, 2, 3), np.float32)
    before, shifted = model(x)["y"], {**model.parameters, "bias": X[1] + 1}
    for after in (model.apply(shifted, x), model.with_parameters(shifted)(x)):
        np.testing.assert_allclose(after["y"], before + 2, rtol=1e-6)
    model.parameters["bias"] = X[1] + 1
    np.testing.assert_allclose(model(x)["y"], before + 2, rtol=1e-6)
    np.testing.assert_allclose(ir.evaluate(model.graph(x), [x])["y"], before + 2, rtol=1e-6)
    with pytest.raises(ir.InputError, match="did you mean 'bias'"):
        model.with_parameters({"bais": X[0]})


def test_signatures_share_the_weights():
    w = np.ones((2, 5003), np.float32)
    model = lower.onnx.load(parse("g (float[n, 2] x) => (y) { y = MatMul(x, w) }", w=w))
    first, second = (model.graph(X[:rows]).parameter_nodes[0].attrs["value"] for rows in (1, 3))
    assert first is second
    for rows in (1, 3):
        model(X[:rows])
    assert len({array.unsafe_buffer_pointer() for array in jax.live_arrays() if array.shape == w.shape}) == 1


def test_token_ids_under_grad_need_x32():
    proto, ids = parse("g (int64[n] ids) => (y) { y = Gather(w, ids) }", w=X), np.int64([1, 1, -1])

    def gradient(model):
        return jax.grad(lambda parameters: model.apply(parameters, ids=ids)["y"].sum())(model.parameters)["w"]

    with jax.enable_x64(False):
        assert gradient(lower.onnx.load(proto, x32=True))[:, 0].tolist() == [0, 2, 0, 0, 0, 1]
        with pytest.raises(ir.UnsupportedError, match="x32=True"):
            gradient(lower.onnx.load(proto))


@pytest.mark.parametrize(
    ("named", "words"),
    [
        ({}, r"input 'x' is missing; it is f32\[n,2\]"),
        ({"z": X}, "has no input 'z'"),
        ({"x": X.T}, r"expected f32\[n,2\], got the shape \[2,6\]"),
        ({"x": "text"}, "input 'x'"),
    ],
)
def test_bad_inputs(named, words):
    with pytest.raises(ir.InputError, match=words):
        lower.onnx.load(parse("g (float[n, 2] x) => (y) { y = Neg(x) }"))(**named)


def test_branches():
    text = """g (float[6, 2] x, bool c) => (y) {
        y = If(c) <then_branch = a () => (z) { z = Mul(x, w) }, else_branch = b () => (z) { z = OTHER(x) }> }"""
    for c in (False, True):
        assert "Cond" in assert_as_onnxruntime(parse(text.replace("OTHER", "Neg"), w=X), x=X, c=c)
        assert "Cond" not in assert_as_onnxruntime(parse(text.replace("OTHER", "Transpose"), w=X), x=X, c=c)


def loop(trips, body, scans=""):
    text = f"""g (float[2] x, int64 n, bool c) => (y{scans and ", all"}) {{
        y{scans and ", all"} = Loop({trips}, x) <
            body = b (int64 i, bool goes, float[m] s) => (more, t{scans}) {{ {body} }}> }}"""
    return parse(text, w=np.float32([2, 3]), rows=X, four=np.int64(4), most=np.float32(50), **NUMBERS)


GROWS = "t = Mul(s, w) more = Identity(goes)"
STOPS = "t = Mul(s, w) top = ReduceMax<keepdims = 0>(t) more = Less(top, most)"


@pytest.mark.parametrize(
    ("model", "op"),
    [
        (("four, yes", GROWS), "Iterate"),
        (("n, c", GROWS + " row = Gather(rows, i) u = Add(row, t)", ", u"), "Iterate"),
        (("n, c", GROWS), "WhileLoop"),
        (("four, c", STOPS), "WhileLoop"),
        (('"", c', STOPS), "WhileLoop"),
        (("n, c", "t = Concat<axis = 0>(s, w) more = Identity(goes)"), None),
        (("four, yes", "t = Neg(s) more = Less(i, two) u = Abs(s)", ", u"), "Iterate"),
    ],
)
def test_loops(model, op):
    for n, c in [(3, True), (3, False), (0, True)][: 1 if len(model) > 2 else 3]:
        ops = assert_as_onnxruntime(loop(*model), x=np.float32([1, 2]), n=n, c=c)
        assert ops & {"Iterate", "WhileLoop"} == ({op} if op else set())


@pytest.mark.parametrize(("body", "wanted"), [(GROWS, [32, 216]), (STOPS, [12, 54])])
def test_a_loop_with_a_trip_count_is_differentiable(body, wanted):
    model = lower.onnx.load(loop("four, yes", body), x32=True)
    gradients = jax.grad(lambda p: model.apply(p, np.float32([1, 2]), 0, True)["y"].sum())(model.parameters)
    assert gradients["w"].tolist() == wanted


def test_scan_axes_and_directions():
    text = """g (float[6] s, float[6, 2] x) => (y, all) {
        y, all = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[6] a, float[6] e) => (t, u) { d = Add(a, a) t = Add(d, e) u = Neg(t) }> }"""
    assert "Iterate" in assert_as_onnxruntime(parse(text), s=X[:, 0], x=X)


def test_sequences_and_optionals_cross_the_boundary():
    text = """g (seq(float) items, optional(float[2]) extra) => (more, same) {
        has = OptionalHasElement(extra)
        more = If(has) <then_branch = a () => (z) { e = OptionalGetElement(extra) z = SequenceInsert(items, e) },
                        else_branch = b () => (z) { z = SequenceErase(items) }>
        same = Identity(extra) }"""
    proto = parse(text)
    proto.graph.input[0].type.sequence_type.elem_type.tensor_type.ClearField("shape")
    model = lower.onnx.load(proto)
    assert_same(model([X, X[:1]], X[2])["more"], [X, X[:1], X[2]])
    assert model(items=[X]) == {"more": [], "same": None}


def test_draws_follow_the_key():
    text = "g (float[1000] x) => (y, kept) { y, kept = Dropout(x, ratio, yes) }"
    model, x = lower.onnx.load(parse(text, ratio=np.float32(0.75), **NUMBERS)), np.ones(1000, np.float32)
    y, kept = model(x, key=1).values()
    np.testing.assert_array_equal(y, 4.0 * kept)
    assert 200 < kept.sum() < 300
    assert (model(x, key=1)["y"] == y).all() and (model(x, key=2)["y"] != y).any()


@pytest.mark.parametrize("size", [4, 400])
def test_selections_from_stored_tensors_are_constant(size):
    text = "g (float[n] x) => (y) { m = Greater(w, half) i = NonZero(m) y = Gather(x, i) }"
    w, x = np.arange(size, dtype=np.float32) % 2, np.arange(size, dtype=np.float32)
    model = lower.onnx.load(parse(text, w=w, half=np.float32(0.5)))
    assert model.parameters == {}
    np.testing.assert_array_equal(model(x)["y"], x[None, 1::2])


def test_warmup_with_x32_compiles_what_a_call_needs():
    proto = parse("g (int64[n] x) => (int64[n] y) { y = Add(x, x) }")
    model = lower.onnx.load(proto, x32=True, strict=True)
    model.warmup(n=2)
    with compilations() as events:
        assert np.asarray(model([1, 2])["y"]).tolist() == [2, 4]
    assert not events
