"""The patterns that recognise norms, GELU and attention, and the ops that came with ONNX."""

import math

import jax
import numpy as np
import pytest

import ir
import lower
from ir import ops
from tests.lower.onnx.building import parse

SHAPES = [(1, 3, 4, 4), (1, 3, 4, 4), (4,)]
FUSED = {"LayerNorm", "RmsNorm", "Gelu", "Attention"}


def mean(x, axes=(-1,)):
    return x.mean(axes, True)


def normalized(x, axes=(-1,), inner=(-1,)):
    centered = x - mean(x, inner)
    return centered / (mean(centered**2, axes) + 1e-5).sqrt()


def gate(x, root=math.sqrt(2)):  # noqa: B008
    return (x / root).erf() + 1


def tanh_gate(x, cube):
    return ((x + cube * 0.044715) * math.sqrt(2 / math.pi)).tanh() + 1


def weights(x, y, w, axis=-1):
    return (x @ y / 2 + w).softmax(axis)


def guarded(p):
    return p.is_nan().where(0, p)


FIRES = {
    "layer norm": (lambda x, y, w: normalized(x) * w + w, ["LayerNorm"]),
    "over two axes": (lambda x, y, w: normalized(x, (2, 3), (-1, -2)), ["LayerNorm"]),
    "rms norm": (lambda x, y, w: w * (x * (mean(x * x) + 1e-6).rsqrt()), ["RmsNorm"]),
    "by a reciprocal": (lambda x, y, w: x * (1 / (mean(x**2) + 1e-6).sqrt()), ["RmsNorm"]),
    "a residual is no bias": (lambda x, y, w: normalized(x) * w + y, ["LayerNorm", "Add"]),
    "a shift is no weight": (lambda x, y, w: normalized(x) * y, ["LayerNorm", "Multiply"]),
    "another centre": (lambda x, y, w: normalized(x, inner=(2,)), ["Mean", "Subtract", "RmsNorm"]),
    "gelu": (lambda x, y, w: x * gate(x) * 0.5, ["Gelu"]),
    "half first": (lambda x, y, w: 0.5 * x * gate(x), ["Gelu"]),
    "half of the gate": (lambda x, y, w: x * (gate(x) * 0.5), ["Gelu"]),
    "tanh": (lambda x, y, w: 0.5 * x * tanh_gate(x, x**3), ["Gelu"]),
    "tanh by products": (lambda x, y, w: 0.5 * x * tanh_gate(x, x * x * x), ["Gelu"]),
    "attention": (lambda x, y, w: weights(x, y, w) @ x, ["PermuteAxes", "Attention"]),
    "bare": (lambda x, y, w: (x @ y).softmax() @ x, ["PermuteAxes", "Attention"]),
    "guarded": (lambda x, y, w: guarded(weights(x, y, w)) @ x, ["PermuteAxes", "Attention"]),
}
HOLDS_BACK = {
    "a leading axis": lambda x, y, w: normalized(x, (1,), (1,)),
    "another's squares": lambda x, y, w: x * (mean(y * y) + 1e-6).rsqrt(),
    "not a reciprocal": lambda x, y, w: x * (2 / (mean(x * x) + 1e-6).sqrt()),
    "a learnt epsilon": lambda x, y, w: x / (mean(x * x) + w).sqrt(),
    "another width": lambda x, y, w: x * gate(x, 1.414) * 0.5,
    "another's gate": lambda x, y, w: x * gate(y) * 0.5,
    "a square": lambda x, y, w: 0.5 * x * tanh_gate(x, x * x),
    "over the queries": lambda x, y, w: weights(x, y, w, -2) @ x,
    "weights in use": lambda x, y, w: ((p := weights(x, y, w)) @ x, p),
    "guarded weights in use": lambda x, y, w: (guarded(p := weights(x, y, w)) @ x, p),
}


def arrays():
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in SHAPES]


def traced(function):
    return ir.trace(function, *(ir.f32[shape] for shape in SHAPES))


def computing_ops(graph):
    return [node.op for node in graph.get_nodes() if node.operands]


@pytest.mark.parametrize("name", FIRES)
def test_fires_and_keeps_values(name):
    function, wanted = FIRES[name]
    optimized = ir.optimize(graph := traced(function), fast_math=True).graph
    assert FUSED.isdisjoint(computing_ops(ir.optimize(graph).graph))
    assert computing_ops(optimized) == wanted
    np.testing.assert_allclose(ir.evaluate(optimized, arrays()), ir.evaluate(graph, arrays()), 1e-5, 1e-6)


@pytest.mark.parametrize("name", HOLDS_BACK)
def test_holds_back(name):
    assert FUSED.isdisjoint(computing_ops(ir.optimize(traced(HOLDS_BACK[name]), fast_math=True).graph))


@pytest.mark.parametrize(("scalar", "is_fused"), [("float", True), ("float16", False)])
def test_the_onnx_importer_fuses_full_precision(scalar, is_fused):
    text = f"""g ({scalar}[2, 4] x) => (y) {{
        s = Mul(x, x) m = ReduceMean(s, axes) v = Add(m, epsilon) r = Sqrt(v) y = Div(x, r) }}"""
    epsilon = (np.float32 if is_fused else np.float16)(0.25)
    graph = lower.onnx.load(parse(text, axes=np.int64([-1]), epsilon=epsilon)).graph(np.ones((2, 4)))
    assert ("RmsNorm" in computing_ops(graph)) == is_fused
    np.testing.assert_allclose(ir.evaluate(graph, [np.ones((2, 4))])["y"], 1.25**-0.5, 1e-3)


def test_gradients_survive():
    graph = traced(
        lambda x, y, w: sum(FIRES[name][0](x, y, w).sin().sum() for name in ("layer norm", "tanh", "guarded"))
    )
    fused, plain = (
        jax.jit(jax.grad(lower.compile(graph, fast_math=flag), (0, 1, 2)))(*arrays()) for flag in (True, False)
    )
    for pair in zip(fused, plain, strict=True):
        np.testing.assert_allclose(*pair, 1e-4, 1e-5)


def test_a_query_without_keys():
    x, y, _ = arrays()
    for function, wanted in ((FIRES["attention"][0], np.nan), (FIRES["guarded"][0], 0)):
        result = ir.evaluate(ir.optimize(traced(function), fast_math=True).graph, [x, y, np.full(4, -np.inf)])
        np.testing.assert_array_equal(result, np.full(x.shape, wanted))


def test_ranking_and_numerics_on_both_engines():
    def function(x, n, z):
        ranks = [ops.top_indices(a, k=5, largest=flag) for a in (x, x.cast(ir.f16), n) for flag in (True, False)]
        return ranks, x.bitcast(scalar_type=ir.u32)[0], z.fourier(), z.fourier().fourier(inverse=True), z.determinant()

    inputs = [
        np.float32([1, -0.0, -np.nan, 0, 1, -np.inf]),
        np.int8([3, -128, 3, 127, 0, 0]),
        np.float32([[1, 2], [3, 5]]),
    ]
    graph = ir.trace(function, ir.f32[6], ir.i8[6], ir.f32[2, 2])
    for ranks, word, spectrum, back, determinant in (ir.evaluate(graph, inputs), lower.compile(graph)(*inputs)):
        floats = [[2, 0, 4, 1, 3], [5, 1, 3, 0, 4]]
        assert [each.tolist() for each in ranks] == [*floats, *floats, [3, 0, 2, 4, 5], [1, 4, 5, 0, 2]]
        assert word == 0x3F800000 and determinant == pytest.approx(-1, 1e-5)
        np.testing.assert_allclose([spectrum, back], [[[4, 7], [-2, -3]], inputs[2]], atol=1e-6)


def repeated(x):
    """As exporters repeat 2 groups of keys into 6 heads."""
    batch, _, length, depth = x.shape
    return x[:, :, None].broadcast_to([batch, 2, 3, length, depth]).reshape([batch, 6, length, depth])


@pytest.mark.parametrize(("bias_heads", "is_grouped"), [(1, True), (6, False)])
def test_attention_reads_grouped_and_scaled_keys_in_place(bias_heads, is_grouped):
    def attend(query, key, value, bias):
        swapped = repeated(key).reshape([12, "s", 4]).permute_axes([0, 2, 1]).reshape([2, 6, 4, "s"])
        return ((query * 0.5) @ (swapped * 0.5) + bias).softmax() @ repeated(value)

    shapes = [(2, 6, 3, 4), (2, 2, "s", 4), (2, 2, "s", 4), (2, bias_heads, 3, "s")]
    graph = ir.trace(attend, *(ir.f32[shape] for shape in shapes))
    optimized = ir.optimize(graph, fast_math=True).graph
    assert computing_ops(optimized).count("Multiply") == 1
    assert ("BroadcastTo" not in computing_ops(optimized)) == is_grouped
    random = np.random.default_rng(0)
    inputs = [random.normal(size=[5 if dim == "s" else dim for dim in shape]) for shape in shapes]
    np.testing.assert_allclose(lower.compile(optimized)(*inputs), ir.evaluate(graph, inputs), 1e-5, 1e-6)
