"""The passes that change no result, and so would not be missed by any other test, are applied."""

import numpy as np
import pytest
from jax.extend import core

import ir
import lower
from ir import bit, f32, i64
from lower.cli import main
from lower.passes.channels import with_channels_last
from lower.passes.pipeline import STAGES
from tests.support.trees import assert_trees_equal


def equations(jaxpr, name):
    for equation in jaxpr.eqns:
        if equation.primitive.name == name:
            yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner, name)


def test_channels_stay_last_between_convolutions():
    def network(x):
        weight = np.random.default_rng(0).normal(size=(3, 3, 1, 1)).astype(np.float32)
        return x.conv(weight).tanh().window_sum(window=[2, 2]).conv(weight)

    graph, x = ir.trace(network, f32[1, 3, 70, 80]), np.ones((1, 3, 70, 80), np.float32)
    f = lower.compile(graph)
    assert [each.outvars[0].aval.shape for each in equations(f.jaxpr(x).jaxpr, "tanh")] == [(1, 70, 80, 3)]
    assert_trees_equal(f(x), ir.evaluate(graph, [x]))


@pytest.mark.parametrize(("axes", "keepdims"), [([0, 2, 3], False), ([-1, -2], True), ([1, 2, 3], False), ([2], False)])
def test_statistics_between_convolutions(axes, keepdims):
    def network(x):
        y = x.conv(np.random.default_rng(0).normal(size=(4, 3, 1, 1)).astype(np.float32))
        return y.mean(axes, keepdims), y.var(axes, keepdims)

    graph = ir.trace(network, f32[2, 3, 5, 6])
    x = np.random.default_rng(1).normal(size=(2, 3, 5, 6)).astype(np.float32)
    np.testing.assert_allclose(lower.compile(graph)(x), ir.evaluate(graph, [x]), 1e-4, 1e-5)
    (variance,) = (node for node in with_channels_last(graph).get_nodes() if node.op == "Var")
    assert variance.operands[0].shape == ((2, 4, 5, 6) if axes == [2] else (2, 5, 6, 4))


def test_the_streams_of_one_key_take_one_run_of_aes():
    def runs(streams):
        graph = ir.trace(lambda key: tuple(key.prf(iv, i64[3]) for iv in range(streams)), bit[128])
        f, key = lower.compile(graph), np.arange(128) % 3 == 0
        assert_trees_equal(f(key), ir.evaluate(graph, [key]))
        return len(list(equations(f.jaxpr(key).jaxpr, "reduce_xor")))

    assert runs(5) == runs(1) > 0


def test_show_stops_after_each_pass(tmp_path, capsys):
    def network(x):
        weight = np.ones((3, 3, 1, 1), np.float32)
        y = (x * 1).conv(weight).tanh().conv(weight).exp()
        return y - y.max([1], True)

    ir.save(ir.trace(network, f32["n", 3, 4, 4]), tmp_path / "m.ir")
    shown = {}
    for stage in STAGES:
        assert main(["show", str(tmp_path / "m.ir"), f"--stage={stage}", "--dtype=bf16", "--size=n=2"]) == 0
        shown[stage] = capsys.readouterr().out

    def first_with(text):
        return next(stage for stage in STAGES if text in shown[stage])

    assert "Multiply" in shown["specialized"] and "Multiply" not in shown["optimized"]
    assert [first_with(text) for text in ("bf16", "PermuteAxes", "Fence")] == ["half", "channels", "fenced"]
    assert "f32[2,3,4,4]" in shown["specialized"]
