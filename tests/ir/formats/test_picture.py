"""How a notebook shows a graph."""

from xml.etree import ElementTree

import numpy as np

import ir
from ir import f32, ops


def texts(graph):
    return [each.text for each in ElementTree.fromstring(graph._repr_svg_()).iter("{http://www.w3.org/2000/svg}text")]


def test_names_stay_text_and_a_subgraph_is_one_box():
    graph = ir.trace(lambda x: ops.call(lambda y: y.tanh().exp(), [x]).set_name("<b>&"), f32["n"])
    assert texts(graph) == ["x = Input", "f32[n]", "<b>& = Call", "f32[n]", "runs 3 nodes"]


def test_a_large_graph_is_folded_by_prefix():
    def block(x):
        for layer in range(30):
            x = (x @ ops.parameter(f"w{layer}", np.eye(2, dtype=np.float32))).tanh()
        return x

    inner = ir.trace(block, f32[2])
    shown = texts(ir.trace(lambda x: inner(inner(x, prefix="encoder."), prefix="decoder."), f32[2]))
    assert {"encoder.*", "decoder.*"} <= set(shown) and len(shown) < 20


def test_a_long_graph_without_names_and_an_unfinished_one_are_shown():
    graph = ir.create_context().create_graph()
    assert texts(graph) == []
    x = graph.input(f32)
    for _ in range(2000):
        x = x.sin()
    assert 10 < len(texts(graph)) < 120
