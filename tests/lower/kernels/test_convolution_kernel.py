"""Each form of a convolution, against the interpreter, over random strides, dilations, groups, paddings and types."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
import lower
from ir import bf16, f16, f32, f64, ops
from lower.kernels.convolution import _portable, cpu, depthwise, forms

TOLERANCES = {f64: 1e-11, f32: 2e-5, f16: 4e-3, bf16: 3e-2}


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    """Small arrays then reach every form and every loop."""
    monkeypatch.setattr(cpu, "_MIN_PATCH_WIDTH", 16)
    monkeypatch.setattr(cpu, "_MAX_SMALL_MAP", 12)
    monkeypatch.setattr(cpu, "_MAX_PATCH_ELEMENTS", 1500)
    monkeypatch.setattr(cpu, "_MIN_PATCH_CHANNELS", 4)
    monkeypatch.setattr(forms, "_MIN_SPLIT_ROWS", 2)
    monkeypatch.setattr(depthwise, "_MAX_UNROLLED_TAPS", 3)


def case(seed):
    """Gives a function of an input and a weight, their shapes, and a type."""
    random = np.random.default_rng(seed)
    rank, is_transposed = seed % 3 + 1, seed // 3 % 3 == 2
    groups, channels, outputs = [(1, 5, 3), (4, 1, 1), (3, 1, 2), (2, 3, 2), (1, 16, 16)][seed % 5]
    window, stride, dilation = (random.integers(1, most + 1, rank).tolist() for most in (4, 3, 2))
    low, high = random.integers(-1, 3, (2, rank)).tolist()
    attrs = {"stride": stride, "dilation": dilation, "pad_low": low, "pad_high": high, "groups": groups}
    space = [(taps - 1) * step + int(random.integers(3, 6)) for taps, step in zip(window, dilation, strict=True)]
    if is_transposed:
        attrs["output_padding"] = random.integers(0, 3, rank).tolist()
        space, weight = random.integers(5, 7, rank).tolist(), (groups * channels, outputs, *window)
    else:
        weight = groups * outputs, channels, *window
    op = ops.conv_transpose if is_transposed else ops.conv
    shapes = (int(random.integers(1, 5)), groups * channels, *space), weight
    return lambda x, w: op(x, w, **attrs), shapes, [f32, f32, f64, bf16, f32, f16, f32][seed % 7]


def assert_near(found, wanted, tolerance):
    wanted = np.asarray(wanted, np.float64)
    np.testing.assert_allclose(np.asarray(found, np.float64), wanted, 0, tolerance * max(np.abs(wanted).max(), 1))


def check(seed):
    """The op is linear in each operand, so a gradient's product with any direction is a value of the interpreter's."""
    function, shapes, scalar = case(seed)
    random = np.random.default_rng(seed)
    x, w, dx, dw = (random.normal(size=shape).astype(scalar.dtype) for shape in shapes * 2)
    exact = ir.trace(function, *(f64[shape] for shape in shapes))
    compiled = lower.compile(ir.trace(function, *(scalar[shape] for shape in shapes)))

    def reference(*operands):
        return ir.evaluate(exact, [each.astype(np.float64) for each in operands])

    slope = random.normal(size=reference(x, w).shape).astype(scalar.dtype)

    def both_ways(x, w):
        y, back = jax.vjp(compiled, x, w)
        return y, *back(slope)

    with jax.enable_x64(scalar is f64):
        y, *gradients = map(np.asarray, jax.jit(both_ways)(x, w))
    assert_near(y, reference(x, w), TOLERANCES[scalar])
    for gradient, direction, change in zip(gradients, (dx, dw), (reference(dx, w), reference(x, dw)), strict=True):
        terms = gradient.astype(np.float64) * direction.astype(np.float64)
        error = terms.sum() - (change * slope.astype(np.float64)).sum()
        assert abs(error) <= TOLERANCES[scalar] * np.linalg.norm(terms)


@pytest.mark.parametrize("seed", range(30))
def test_values_and_gradients(seed):
    check(seed)


@pytest.mark.parametrize("seed", [6, 7, 8, 15, 16, 19])
def test_the_form_for_other_platforms(seed, monkeypatch):
    monkeypatch.setattr(cpu, "in_role", lambda role, geometry, *pair: _portable(*pair, role=role, geometry=geometry))
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30, 500))
def test_sweep(seed):
    check(seed)


@pytest.mark.parametrize("axes", [(1, None), (None, 0), (0, 0)])
def test_batches_of_second_derivatives(axes):
    graph = ir.trace(lambda x, w: ops.conv(x, w, stride=[2], groups=2), f32[2, 2, 7], f32[2, 1, 3])

    def plain(x, w):
        return jax.lax.conv_general_dilated(x, w, [2], "VALID", feature_group_count=2, precision="highest")

    def curvature(function):
        gradient = jax.grad(lambda x, w: jnp.sin(function(x, w)).sum(), (0, 1))
        return jax.jit(jax.vmap(lambda x, w: jax.jvp(gradient, (x, w), (x, w)), axes))(*operands)

    random = np.random.default_rng(0)
    shapes = [node.shape for node in graph.inputs]
    shapes = [shape if at is None else (*shape[:at], 3, *shape[at:]) for shape, at in zip(shapes, axes, strict=True)]
    operands = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    jax.tree.map(lambda a, b: assert_near(a, b, 1e-5), curvature(lower.compile(graph)), curvature(plain))


def test_only_a_cpu_leaves_the_native_convolution():
    compiled = lower.compile(ir.trace(lambda x, w: ops.conv(x, w, groups=8), f32[1, 8, 9, 9], f32[8, 1, 3, 3]))
    operands = np.ones((1, 8, 9, 9), np.float32), np.ones((8, 1, 3, 3), np.float32)
    traced = jax.jit(jax.value_and_grad(lambda x, w: compiled(x, w).sum(), (0, 1))).trace(*operands)
    for platform, count in ("cpu", 0), ("cuda", 3), ("tpu", 3):
        assert traced.lower(lowering_platforms=(platform,)).as_text().count("stablehlo.convolution") == count
