"""What goes to a GPU or a TPU, as far as it shows without their compilers."""

import importlib.util
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
import lower
from ir import bf16, f32, f64, ops
from lower.calls.doubles import require_fit_for_tpu
from lower.kernels import attention
from lower.targets.costs import flops_and_bytes
from lower.targets.devices import TARGETS

rng = np.random.default_rng(0)


def text_for(platform, function, *types):
    arguments = [jax.ShapeDtypeStruct(each.shape, each.scalar.dtype) for each in types]
    with jax.enable_x64(True):
        return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def plain_attention(query, key, value, bias, causal):
    scores = query @ key.mT * 0.3 + bias
    return jax.nn.softmax(jnp.where(np.tri(*scores.shape[-2:], dtype=bool) | (not causal), scores, -np.inf)) @ value


@pytest.mark.parametrize(
    ("dtype", "bias", "causal", "tolerance"),
    [(np.float32, (2, 1, 300, 40), False, 1e-5), (np.float32, (40,), True, 1e-5), (jnp.bfloat16, (1, 40), True, 0.03)],
)
def test_attention_in_blocks_has_the_values_and_the_derivatives(dtype, bias, causal, tolerance, monkeypatch):
    monkeypatch.setattr(attention, "MAX_SCORES", 1)
    operands = [rng.normal(size=shape).astype(dtype) for shape in [(2, 3, 300, 8), (2, 1, 40, 8), (3, 40, 5), bias]]
    ours = partial(attention.attend, scale=0.3, causal=causal, zero_masked=False, precision="highest")

    def everything(attend, *operands):
        result, backward = jax.vjp(attend, *operands)
        return result, jax.jvp(attend, operands, operands)[1], *backward(result)[: 3 + (len(bias) == 4)]

    expected = jax.jit(partial(everything, partial(plain_attention, causal=causal)))(*map(np.float32, operands))
    for got, wanted in zip(jax.jit(partial(everything, ours))(*operands), expected, strict=True):
        assert got.dtype == dtype
        np.testing.assert_allclose(np.float32(got), wanted, 0, tolerance * np.abs(wanted).max())


def test_a_query_that_sees_nothing_gives_zeros_if_asked():
    x, bias = np.ones((2, 4), np.float32), np.float32([[0, 0], [-np.inf, -np.inf]])
    for zero_masked, last in [(True, 0), (False, np.nan)]:
        result = attention.attend(x, x, x, bias, scale=1, causal=False, zero_masked=zero_masked, precision="highest")
        np.testing.assert_array_equal(result[:, 0], [1, last])


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_half_attention_multiplies_halves_in_both_directions(platform):
    types = [bf16[4, 16, 4096, 64]] * 3
    f = lower.compile(ir.trace(ops.attention, *types))
    text = text_for(platform, jax.grad(lambda *x: f(*x).astype(np.float32).sum(), (0, 1, 2)), *types)
    operands = re.findall(r"dot_general.*: \(tensor<\w*x(\w+)>, tensor<\w*x(\w+)>\)", text)
    assert len(operands) >= 5 and set(operands) == {("bf16", "bf16")}
    assert not re.search("dot_general.*4096x4096", text)


def test_an_artifact_of_any_length_has_attention_for_all_platforms(tmp_path):
    graph = ir.trace(lambda x: ops.attention(x, x, x, x[..., :1], causal=True), f32["batch", "length", 4])
    lower.export(graph, tmp_path / "file", gradient=True)
    x = rng.normal(size=(2, 5, 4)).astype(np.float32)
    np.testing.assert_allclose(lower.load_exported(tmp_path / "file")(x), ir.evaluate(graph, [x]), atol=1e-5)


@pytest.mark.parametrize("scalar", [ir.i32, ir.u64, ir.i128], ids=str)
def test_casts_and_overflow_checks_need_no_doubles_on_a_tpu(scalar):
    def compute(x):
        a = x.cast(scalar)
        return ((a @ a) * a).sum([0]).prod().cast(f32)

    f = lower.compile(ir.with_overflow_checks(ir.trace(compute, f32[4, 4])), checks="status")
    assert "f64" not in text_for("tpu", f, f32[4, 4])


def test_doubles_are_reported_for_a_tpu():
    with pytest.warns(RuntimeWarning, match="node 'x'.*only emulates"):
        require_fit_for_tpu(ir.trace(lambda x: x + 1, f64[4]))
    with pytest.warns(RuntimeWarning, match="Resize.*only emulates"):
        require_fit_for_tpu(ir.trace(lambda x: ops.resize(x, [7], mode="linear"), ir.i32[4]))
    with pytest.raises(ir.UnsupportedError, match=r"test_lowering.py.*Fourier transform"):
        require_fit_for_tpu(ir.trace(lambda x: x.__array_namespace__().fft.rfft(x), f64[4]))


def test_fences_stay_on_the_cpu():
    def chain(x):
        for _ in range(100):
            x = x * x.sin()
        return x

    f = lower.compile(ir.trace(chain, f32[8]))
    assert ["barrier" in text_for(platform, f, f32[8]) for platform in ("cpu", "cuda")] == [True, False]


def test_costs_count_loops_and_partial_reads():
    hlo = """
%rows (table: f32[1000,8], ids: s32[2]) -> f32[2,8] {
  %table = f32[1000,8]{1,0} parameter(0)
  %ids = s32[2]{0} parameter(1)
  ROOT %found = f32[2,8]{1,0} gather(%table, %ids), offset_dims={1}
}
%step (x: f32[2,8]) -> f32[2,2] {
  %x = f32[2,8]{1,0} parameter(0)
  ROOT %y = f32[2,2]{1,0} dot(%x, %x), lhs_contracting_dims={1}, rhs_contracting_dims={1}
}
ENTRY %main (a: f32[1000,8], b: s32[2]) -> f32[2,2] {
  %a = f32[1000,8]{1,0} parameter(0)
  %b = s32[2]{0} parameter(1)
  %c = f32[2,8]{1,0} fusion(%a, %b), kind=kLoop, calls=%rows
  ROOT %d = f32[2,2]{1,0} while(%c), condition=%other, body=%step, backend_config={"known_trip_count":{"n":"3"}}
}"""
    assert flops_and_bytes(hlo) == (3 * 2 * 2 * 2 * 8, (64 + 8 + 64) + 3 * (64 + 64 + 16))


def test_a_tpu_slice_is_the_smallest_that_serves():
    found = [TARGETS[name].topology(count)["topology_name"] for name in ("tpu-v5e", "tpu-v4") for count in (1, 5, 16)]
    assert found == ["v5e:2x2", "v5e:2x4", "v5e:4x4", "v4:2x2x1", "v4:2x2x2", "v4:2x2x4"]


def test_a_missing_compiler_or_an_unknown_target_says_what_to_do(monkeypatch):
    graph = ir.trace(lambda x: x, f32[1])
    with pytest.raises(ir.InputError, match="one of a100, h100"):
        lower.check_target(graph, "h10")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ir.UnsupportedError, match=r"pip install '\.\[tpu\]'"):
        lower.check_target(graph, "tpu-v5e")
