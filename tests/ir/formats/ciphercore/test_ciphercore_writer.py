import itertools
import re

import numpy as np
import pytest

import ir
from ir.formats import ciphercore

X = np.arange(20, dtype=np.int32).reshape(4, 5)


def assert_survives(graph, inputs):
    loaded = ciphercore.loads(ciphercore.dumps(graph))
    of = graph.get_output_node().type
    assert loaded.get_main_graph().get_output_node().type == of
    before, after = (ciphercore.encode_value(ir.evaluate(each, inputs), of) for each in (graph, loaded))
    assert before == after
    return loaded


TRANSLATED = {
    "all axes": lambda x: x.sum(),
    "negative axes": lambda x: (x.sum([-1]), x.cum_sum(-2), x.permute_axes([-1, 0]), ir.ops.concatenate([x, x], -1)),
    "keepdims": lambda x: x.sum([0], keepdims=True) + x,
    "scalar operand": lambda x: (x[0, 0].sum(), x[0, 1].T, x[0, 2].get([]), x[0, 3][...], x[0, 4][None]),
    "negative index": lambda x: x.get([-1, -2]),
    "new axes": lambda x: x[None, 1:99, ..., None, -1],
    "open dimension": lambda x: x.reshape([-1, 2]),
    "one operand": lambda x: (ir.ops.concatenate([x]), ir.ops.zip([x.array_to_vector()])),
    "gather": lambda x: x.gather(np.array([4, 0], np.uint8), axis=-1),
    "integer key": lambda x: ir.ops.create_named_tuple({"key": 0 - x[:, 0], "row": x}).sort_by_integer_key("key"),
    "function bodies": lambda x: ir.ops.iterate(
        lambda total, row: (ir.ops.call(lambda a: a + row, [total]), total), x[0], x.array_to_vector(), remat=True
    ),
    "constants": lambda x: x.graph.constant(
        ir.vector_type(2, ir.tuple_type([ir.bit[3], ir.i128, ir.vector_type(0, ir.u8)])),
        [([1, 0, 1], -(2**100), []), ([0, 1, 1], 7, [])],
    ),
}


@pytest.mark.parametrize("function", TRANSLATED.values(), ids=TRANSLATED)
def test_translation_keeps_the_value(function):
    assert_survives(ir.trace(function, ir.i32[4, 5]), [X])


def test_every_slice_that_selects_something():
    bounds = [None, -(2**70), -7, -5, -1, 0, 2, 5, 9]
    slices = [slice(*parts) for parts in itertools.product(bounds, bounds, [None, 2, -1, -3, 2**70])]
    assert_survives(ir.trace(lambda x: tuple(x[each] for each in slices if range(5)[each]), ir.i32[5]), [X[1]])


def test_names_follow_renumbered_graphs_and_nodes():
    foreign = ir.trace(lambda a: a * a, ir.i32[1, 5]).set_name("main")
    context = ir.create_context()
    main, later = context.create_graph().set_name("main"), context.create_graph().set_name("later")
    later.set_output_node(later.input(ir.i32[1, 5]) + 1).finalize()
    total = main.input(ir.i32[4, 5]).sum([0], keepdims=True).set_name("total")
    main.set_output_node(main.call(later, [main.call(foreign, [total])])).finalize().set_as_main()
    assert_survives(main, [X])
    loaded = ciphercore.loads(ciphercore.dumps(context))
    assert [graph.name for graph in loaded.get_graphs()] == [None, "later", "main"]
    assert loaded.get_main_graph().retrieve_node("total").type == ir.i32[1, 5]


REFUSED = {
    "no floats and no narrow types, got f32": lambda x: x.graph.zeros(ir.f32),
    "no named or unknown dimensions": lambda x: x.graph.input(ir.i32["n"]),
    "no parameters": lambda x: x.graph.parameter("w", X),
    "no empty arrays": lambda x: x[9:],
    "no operation Maximum": lambda x: x.maximum(x),
    "carry the invariants": lambda x: ir.ops.iterate(lambda s, row: (s + x, ()), x, x.array_to_vector()),
    "only from first to last": lambda x: ir.ops.iterate(lambda s, row: (s, row), x, x.array_to_vector(), reverse=True),
    "at most that many indices, got 9": lambda x: x[np.zeros(9, np.uint8)],
    "an annotation cannot be 'mine'": lambda x: x.nop().add_annotation("mine"),
}


def test_all_refusals_come_in_one_error():
    graph = ir.trace(lambda x: [function(x) for function in REFUSED.values()][-1], ir.i32[4, 5])
    with pytest.raises(ir.FormatError) as caught:
        ciphercore.dumps(graph)
    for message in REFUSED:
        assert re.search(rf"graph 0, node .*test_ciphercore_writer.py:\d+\): .*{message}", str(caught.value))
