"""XLA's own compilers for a GPU and a TPU, without a device. `make test-targets` runs these, without a network."""

import json
import os
import random
import re
import runpy
import socket
import sys

import jax
import numpy as np
import pytest

import ir
import lower
from ir import bf16, f32, i8, i32, ops
from ir.core.registry.table import scope
from ir.formats import ciphercore
from ir.passes.specialize import specialize_inputs
from ir.types import SCALAR_TYPES
from ir.types.dimensions import dimension_names, substitute
from lower.calls import programs
from lower.calls.doubles import require_fit_for_tpu
from lower.cli import main
from lower.passes.pipeline import prepare_program
from lower.targets.checking import report_of
from lower.targets.compiler import Compiler
from tests.lower.artifacts.op_cases import CASES, RUNNABLE, graph_for
from tests.lower.artifacts.test_exported_conformance import STEMS, runnable
from tests.test_examples import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*TPU only emulates")]

SHARE = float(os.environ.get("TARGET_SHARE", 1))
HEADS = bf16[4, 16, 4096, 64]
EXAMPLES = [
    "custom_gradient",
    "demo",
    "gaussian_process",
    "graph_network",
    "lotka_volterra",
    "physics_informed",
    "recurrent_network",
    "set_intersection",
]


@pytest.fixture(scope="module", params=os.environ.get("TARGETS", "h100 tpu-v5e").split())
def compiler(request):
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        pytest.skip("these run only without a network, as in `make test-targets`")
    with Compiler(request.param) as opened:
        yield opened


def share_of(cases):
    return random.Random(0).sample(list(cases), max(round(SHARE * len(cases)), 1))


def variants(name):
    """The op's case, and that with each scalar type that the op takes in place of its first input's."""
    build, types = CASES[name][0], [node.type for node in graph_for(name).inputs]
    first = next(iter(types[0].leaves())).scalar
    for scalar in SCALAR_TYPES.values():
        changed = [each.map(lambda dim: dim, lambda own, new=scalar: new if own is first else own) for each in types]
        try:
            yield ir.trace(build, *changed)
        except ir.Error:
            assert scalar is not first


@pytest.mark.parametrize("name", share_of(RUNNABLE))
def test_an_op_compiles_in_every_type_that_it_takes(compiler, name):
    """All its types share one program, which is far quicker."""
    graphs = [each for each in variants(name) if compiler.target.platform != "tpu" or not is_refused_on_tpu(each)]

    def together(*inputs):
        rest = iter(inputs)
        return tuple(graph(*(next(rest) for _ in graph.inputs), prefix=f"{at}.") for at, graph in enumerate(graphs))

    types = [node.type for each in graphs for node in each.inputs]
    sized = [substitute(each, dict.fromkeys(dimension_names(types), 8)) for each in types]
    assert report_of(compiler, ir.trace(together, *types), sized).fits


def is_refused_on_tpu(graph):
    try:
        require_fit_for_tpu(graph)
    except ir.UnsupportedError:
        return True
    return False


@pytest.mark.parametrize(
    ("attend", "bias"),
    share_of(
        [(ops.attention, []), (lambda *x: ops.attention(*x, causal=True), []), (ops.attention, [bf16[4, 1, 1, 4096]])]
    ),
)
def test_attention_holds_only_some_scores(compiler, attend, bias):
    graph = ir.trace(attend, HEADS, HEADS, HEADS, *bias)
    assert report_of(compiler, graph).temporary_bytes < 600e6
    assert report_of(compiler, graph, gradient=True).temporary_bytes < 1.5e9


@pytest.mark.parametrize("stem", share_of(STEMS))
def test_conformance_graphs(compiler, stem):
    for case in share_of(random.Random(0).sample(runnable(stem), 20)):
        assert report_of(compiler, ciphercore.loads(json.dumps(case["context"]))).fits, case["name"]


@pytest.mark.parametrize("example", share_of(EXAMPLES))
def test_the_models_of_an_example_with_their_gradients(compiler, example, monkeypatch, tmp_path):
    """They are the graphs that it compiles, at the sizes that it runs."""
    graphs = []

    def recording(graph, request):
        graphs.append(specialize_inputs(graph, request.types))
        return prepare_program(graph, request)

    with monkeypatch.context() as patch, scope():
        patch.setattr(programs, "prepare_program", recording)
        patch.setattr(sys, "argv", [example])
        patch.chdir(tmp_path)
        runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")
    assert graphs
    for graph in graphs:
        assert report_of(compiler, graph, gradient=True).fits


def test_messages_stay_within_their_bound(compiler):
    edges = 1_200_000
    graph = ir.trace(ops.send_ue_recv, f32[170_000, 64], f32[edges, 64], i32[edges], i32[edges])
    assert report_of(compiler, graph).temporary_bytes < 200e6


def test_a_product_of_widened_bytes_is_one_product(compiler):
    hlo = report_of(compiler, ir.trace(lambda a, b: a.cast(i32) @ b.cast(i32), i8[512, 512], i8[512, 512])).hlo
    assert len(re.findall(r" (?:dot|convolution)\(|__cublas", hlo)) == 1 and " while(" not in hlo


def layer(x, w):
    return (x @ w).tanh()


def test_the_estimates_follow_the_sizes_and_the_mesh(compiler):
    graph = ir.trace(layer, f32["batch", 512], f32[512, 512])
    inputs = [f32[4096, 512], f32[512, 512]]
    one = report_of(compiler, graph, inputs)
    four = report_of(compiler, graph, inputs, mesh={"data": 4}, shardings={"x": "data"})
    assert one.argument_bytes == pytest.approx(4 * (4096 + 512) * 512, rel=0.01)
    assert four.result_bytes == pytest.approx(4 * 1024 * 512, rel=0.01)
    assert one.flops >= 2 * 4096 * 512 * 512 and four.flops == pytest.approx(one.flops / 4, rel=0.05)
    assert one.bytes_moved >= one.argument_bytes + one.result_bytes - 1024
    assert report_of(compiler, graph, inputs, gradient=True).flops == pytest.approx(3 * one.flops, rel=0.05)


def test_the_flops_of_a_convolution_and_its_gradient(compiler):
    graph = ir.trace(lambda x, w: ops.conv(x, w), f32[4, 16, 34, 34], f32[32, 16, 3, 3])
    each = 2 * 4 * 32 * 32 * 32 * 16 * 9
    assert 3 * each <= report_of(compiler, graph, gradient=True).flops < 3.5 * each


def test_a_padded_graph(compiler):
    def pooled(x):
        return x[x.sum([1]) > 0].softmax(0).sum([0]) + x.mean([0])

    assert report_of(compiler, lower.compile(ir.trace(pooled, f32["n", 8]), buckets="auto"), [f32[64, 8]]).fits


def test_a_failure_names_its_node(compiler):
    def on_host(x):
        return jax.pure_callback(np.sin, x, x)

    with scope():
        op = lower.register_op(
            "OnHost", on_host, inputs=["x: float"], outputs=["y: float"], shape_fn=ir.shape_functions.unchanged
        )
        with pytest.raises(ir.RunError, match=rf"OnHost.*does not compile for {compiler.name}"):
            report_of(compiler, ir.trace(lambda x: op(x.exp() + 1).tanh(), f32[4]))


def test_the_command(compiler, tmp_path, capsys):
    ir.save(ir.trace(layer, f32["batch", 4096], f32[4096, 4096]), path := tmp_path / "layer.ir")
    command = ["check", str(path), "--target", compiler.name, "--shard=batch", "--gradient"]
    assert main([*command, "--shape=batch=64", "--devices=2"]) == 0
    assert f"compiles for 2 devices of {compiler.name}" in capsys.readouterr().out
    assert main([*command, "--shape=batch=4000000"]) == 1
    assert "memory" in capsys.readouterr().err
