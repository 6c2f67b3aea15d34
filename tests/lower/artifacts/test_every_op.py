"""Every built-in op lowers for every platform, and nearly all of them do with symbolic sizes."""

import re

import jax
import numpy as np
import pytest

import ir
import lower
from ir.core.registry import table
from ir.formats.storage import read_file
from ir.types.dimensions import dimension_names, substitute
from lower.artifacts import contents
from tests.lower.artifacts.op_cases import CASES, NEVER_RUN, RUNNABLE, STAGED, draw, graph_for
from tests.support.trees import assert_trees_equal

pytestmark = pytest.mark.filterwarnings("ignore:an artifact cannot print")

NEED_SIZES = {"AucScore", "DecomposeSwitchingMap"}
PRODUCT = re.compile(r"stablehlo\.(?:dot_general|dot|convolution)\b.*")


def names_in(graph):
    return dimension_names([node.type for node in graph.inputs])


def module_for(graph, platforms, path):
    lower.export(graph, path, platforms, signatures=[dict.fromkeys(names_in(graph), 32)])
    (module,) = contents.read(read_file(path)).modules
    return jax.export.deserialize(bytearray(module.serialized))


def wide_products(module):
    return [line for line in PRODUCT.findall(module.mlir_module()) if re.search(r"[<x](u?i64|f64)>", line)]


def test_every_op_has_a_case_that_uses_it():
    assert {op.name for op in table.all_ops() if not op.is_custom} == CASES.keys()
    assert [name for name in CASES if all(node.op != name for node in graph_for(name).get_nodes())] == []


@pytest.mark.parametrize("name", RUNNABLE)
def test_op_lowers_for_three_platforms_and_has_no_wide_product_on_tpu(name, tmp_path):
    graph = graph_for(name)
    assert module_for(graph, ["cpu", "cuda", "tpu"], tmp_path / "all").platforms == ("cpu", "cuda", "tpu")
    if name != "Svd":  # JAX's own algorithm for a TPU multiplies by a matrix of 0s and 1s in its default integer type.
        assert wide_products(module_for(graph, ["tpu"], tmp_path / "tpu")) == []


@pytest.mark.parametrize("scalar", [ir.bit, ir.u8, ir.i16, ir.u32, ir.i64, ir.u64, ir.u128])
def test_no_size_of_integer_product_is_wide_on_tpu(scalar, tmp_path):
    shapes = [(2, 3, 4), (40, 20, 30), (1, 1024, 1024), (128, 128, 128), (512, 4096, 512)]
    types = [of for m, k, n in shapes for of in (scalar[m, k], scalar[k, n])]
    graph = ir.trace(lambda *x: tuple(a @ b for a, b in zip(x[::2], x[1::2], strict=True)), *types)
    assert wide_products(module_for(graph, ["tpu"], tmp_path / "tpu")) == []
    if scalar is ir.i64:  # Which shows that the search finds them.
        found = "".join(wide_products(module_for(graph, ["cpu"], tmp_path / "cpu")))
        assert "xf64>" in found and "i64>" in found


@pytest.mark.parametrize("name", sorted(NEVER_RUN))
def test_ops_without_a_meaning_are_refused(name, tmp_path):
    with pytest.raises(ir.UnsupportedError, match="cannot run"):
        module_for(graph_for(name), ["cpu"], tmp_path / "file")


@pytest.mark.parametrize("name", sorted(STAGED))
def test_a_result_whose_size_depends_on_data_is_refused_by_node(name, tmp_path):
    with pytest.raises(ir.UnsupportedError, match=rf"\({name}, op_cases.py:\d+\).*depends on data.*an artifact"):
        lower.export(graph_for(name), tmp_path / "file")


@pytest.mark.parametrize("name", sorted(NEED_SIZES))
def test_ops_that_need_sizes_are_refused_by_node(name, tmp_path):
    with pytest.raises(ir.UnsupportedError, match=rf"node %\d+ \({name}, op_cases.py:\d+\) with symbolic.*signatures="):
        lower.export(graph_for(name), tmp_path / "file")


def outcome(function):
    try:
        return function()
    except ir.RunError as error:
        return str(error).partition("): ")[0]


QUICK = {"Mean", "GetSlice", "Iterate", "Gather", "Reshape", "SendUERecv", "Dropout", "Attention"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in RUNNABLE if n not in NEED_SIZES]
)
def test_symbolic_module_agrees_with_the_interpreter(name, tmp_path):
    graph, generator = graph_for(name), np.random.default_rng(0)
    lower.export(graph, tmp_path / "file")
    loaded = lower.load_exported(tmp_path / "file")
    for size in 1, 3:
        sizes = {dim: size + 2 * position for position, dim in enumerate(names_in(graph))}
        inputs = [draw(substitute(node.type, sizes), size, generator) for node in graph.inputs]
        expected = outcome(lambda: ir.evaluate(graph, inputs, key=7))  # noqa: B023
        found = outcome(lambda: loaded(*inputs, key=7))  # noqa: B023
        if isinstance(expected, str):
            assert found == expected
        else:
            assert_trees_equal(found, expected, slack=10)
