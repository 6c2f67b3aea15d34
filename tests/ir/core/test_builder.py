"""Building graphs: the documented API, Python's operators, named dimensions and refusals."""

import operator
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ir
from ir import ops
from tests.support.engines import both_engines
from tests.support.trees import assert_trees_equal

NULL = ir.NULL_HEADER


@pytest.fixture
def g():
    return ir.create_context().create_graph()


def values_of(graph, nodes, *inputs):
    graph.set_output_node(tuple(nodes)).finalize()
    return [array.tolist() for array in ir.evaluate(graph, inputs)]


def test_arithmetic_and_array_methods_take_the_documented_keywords(g):
    a = g.input(input_type=ir.array_type([2, 2], ir.INT32))
    b = g.constant(output_type=ir.array_type([2], ir.INT32), value=[10, -7])
    cases = [
        (g.zeros(t=b.get_type()), [0, 0]),
        (g.ones(t=ir.scalar_type(ir.UINT8)), 1),
        (g.add(a=a, b=b), [[11, -5], [13, -3]]),
        (g.subtract(a=a, b=b), [[-9, 9], [-7, 11]]),
        (g.multiply(a=a, b=b), [[10, -14], [30, -28]]),
        (g.mixed_multiply(a=b, b=g.constant(ir.array_type([2], ir.BIT), [0, 1])), [0, -7]),
        (g.dot(a=b, b=b), 149),
        (g.matmul(a=a, b=b), [-4, 2]),
        (g.truncate(a=b, scale=2), [5, -3]),
        (g.sum(a=a, axes=[0]), [4, 6]),
        (g.cum_sum(a=a, axis=1), [[1, 3], [3, 7]]),
        (g.b2a(a=g.a2b(a=b), scalar_type=ir.UINT32), [10, 2**32 - 7]),
        (g.permute_axes(a=a, axes=[1, 0]), [[1, 3], [2, 4]]),
        (g.get(a=a, index=[1, 0]), 3),
        (g.get_slice(a=a, slice=[..., slice(None, None, -1), 0]), [3, 1]),
        (g.reshape(a=a, new_type=ir.array_type([4], ir.INT32)), [1, 2, 3, 4]),
        (g.stack(nodes=[b, b], outer_shape=[2, 1]), [[[10, -7]], [[10, -7]]]),
        (g.concatenate(nodes=[a, a], axis=1), [[1, 2, 1, 2], [3, 4, 3, 4]]),
        (g.add_node(node_dependencies=[b, b], graph_dependencies=[], operation=(a + a).get_operation()), [20, -14]),
        (g.custom_op(op=ops.maximum, arguments=[b, 0]), [10, 0]),
    ]
    assert values_of(g, [node for node, _ in cases], [[1, 2], [3, 4]]) == [value for _, value in cases]


def test_container_table_and_control_methods_take_the_documented_keywords(g):
    a = g.input(ir.i32[2])
    vector, live = g.array_to_vector(a=a), g.ones(ir.bit[2])
    step = ir.trace(lambda state, element: (state + element, state), ir.i32, ir.i32)
    table = g.create_named_tuple(elements=[(NULL, live), ("id", a)])
    masked = g.create_named_tuple([(NULL, live), ("id", g.create_tuple(elements=[live, a]))])
    cases = [
        (g.named_tuple_get(tuple=table, key="id"), [5, 4]),
        (g.vector_to_array(a=g.create_vector(element_type=a.type, elements=[a])), [[5, 4]]),
        (g.tuple_get(tuple=g.vector_get(vec=g.zip(nodes=[vector, vector]), index=g.ones(ir.u64)), index=1), 4),
        (g.repeat(a=a, n=2).vector_to_array(), [[5, 4], [5, 4]]),
        (g.sort(a={"key": a.a2b(), "id": a}, key="key")["id"], [4, 5]),
        (g.join(a=table, b=table, t=ir.JoinType.Union, headers={"id": "id"})["id"], [0, 0, 5, 4]),
        (g.join_with_column_masks(a=masked, b=masked, t=ir.JoinType.Inner, headers={"id": "id"})["id"][1], [5, 4]),
        (g.call(graph=step, arguments=[a[0], a[1]])[0], 9),
        (g.iterate(graph=step, state=g.ones(ir.i32), input=vector)[1].vector_to_array(), [1, 6]),
        (g.assert_(message="holds", condition=live[0], input=g.print(message="a", input=a)), [5, 4]),
    ]
    assert values_of(g, [node for node, _ in cases], [5, 4]) == [value for _, value in cases]


def test_names_ids_and_finalizing(g):
    context, x = g.get_context(), g.input(ir.i8).set_name("x")
    y = (x + x).set_as_output()
    assert g.set_name(name="main").finalize().set_as_main() is g is context.finalize().get_main_graph()
    assert (g.get_name(), g.get_id(), g.get_num_nodes(), g.get_annotations()) == ("main", 0, 2, [])
    assert g.get_nodes() == [g.retrieve_node(name="x"), g.get_node_by_id(id=1)] == [x, g.get_output_node()]
    assert (y.op, y.operands, y.get_id(), g.inputs) == ("Add", (x, x), 1, [x])
    assert ir.evaluate(context, g.prepare_input_values(values={"x": 100})) == -56
    for change in lambda: x + x, lambda: g.set_output_node(x), lambda: y.set_name("y"), context.create_graph:
        with pytest.raises(ir.GraphError, match=r"finalized|set already"):
            change()


def test_operators_follow_python_from_either_side(g):
    names = "add sub mul floordiv mod pow lshift rshift and_ or_ xor lt le gt ge"
    functions, x = [getattr(operator, name) for name in names.split()], g.input(ir.i64)
    nodes = [node for f in functions for node in (f(x, 3), f(3, x), f(np.int64(3), x))]
    expected = [value for f in functions for value in (f(7, 3), f(3, 7), f(3, 7))]
    assert values_of(g, [*nodes, -x, ~x, abs(-x), -x / 2], 7) == [*expected, -7, -8, 7, -3]


def test_containers_index_and_unpack(g):
    first, second = pair = g.input(ir.named_tuple_type({"b": ir.vector_type(3, ir.u8), "a": ir.u8[2]}))
    nodes = [pair["a"], pair[-1][0], first[-1], first[second[0].cast(ir.u32)], *second]
    assert values_of(g, nodes, {"a": [1, 2], "b": [7, 8, 9]}) == [[1, 2], 1, 9, 8, 1, 2]


@pytest.mark.parametrize(
    ("scalar", "number"), [(ir.bit, 1), (ir.u8, 255), (ir.i128, -(2**127)), (ir.f16, 3), (ir.f64, 0.1), (ir.bf16, 0.5)]
)
def test_a_python_number_adopts_the_other_operands_type(g, scalar, number):
    zero = g.zeros(scalar)
    nodes = [zero + number, number + zero, ops.where(True, number, zero)]
    assert {node.scalar for node in nodes} == {scalar}
    assert values_of(g, nodes) == [number] * 3


def failing_body(x):
    ops.parameter("left behind", 1.0)
    return (x + x).set_name("partial") @ x


REFUSALS = [
    (lambda x, n: x + n, r"^Add\(f32\[2,3\], u8\[3\]\) at test_builder.py:\d+: scalar types differ, f32 and u8.*cast"),
    (lambda x, n: x @ x, "inner sizes differ, 3 and 2"),
    (lambda x, n: x + [1, 2], r"shapes \[2,3\] and \[2\] do not broadcast"),  # noqa: RUF005
    (lambda x, n: n + 256, "256 does not fit u8, which holds 0 to 255"),
    (lambda x, n: n - -1, "-1 does not fit u8"),
    (lambda x, n: n * 0.5, "expected u8, got floats"),
    (lambda x, n: x + (2**24 + 1), "would change in f32"),
    (lambda x, n: x * 1e39, "too large for f32"),
    (lambda x, n: n.exp(), r"expected floats, got u8\[3\]"),
    (lambda x, n: x.sum([2]), "axis 2 is out of range for rank 2"),
    (lambda x, n: x.sum([0, -2]), "axes must be distinct"),
    (lambda x, n: x.max(axs=0), "no attribute 'axs'; did you mean 'axes'"),
    (lambda x, n: ops.call(lambda a: a[:0].max(), [x]), "cannot reduce an empty axis"),
    (lambda x, n: x[2], "index 2 is out of range for axis 0, of size 2"),
    (lambda x, n: x[1:, x], "must be integers of at most 64 bits"),
    (lambda x, n: x[n, n, n], "too many indices"),
    (lambda x, n: x.reshape([4, -1]), "element counts differ"),
    (lambda x, n: x.reshape(ir.vector_type(2, ir.f32[3])), "use array_to_vector"),
    (lambda x, n: x.scatter(n, [1, 2]), "do not broadcast"),
    (lambda x, n: ops.where(n, 1, 2), "'condition' must be a scalar or an array of bits"),
    (lambda x, n: ops.sort({"key": n, "x": x}, "key"), "row counts differ, 3 and 2"),
    (lambda x, n: ops.join({"id": n}, {"id": n}, "Inner", {"id": "id"}), "NULL_HEADER"),
    (lambda x, n: x + ir.trace(lambda y: y, x.type).inputs[0], "belongs to another graph"),
    (lambda x, n: bool(x), "neither true nor false"),
    (lambda x, n: x.graph.input(ir.i8, "x"), "the name 'x' is taken"),
    (lambda x, n: x.graph.parameter("x", 1.0), "the name 'x' is taken"),
    (lambda x, n: ops.call(failing_body, [x]), "inner sizes differ"),
    (lambda x, n: ops.call(ir.trace(ops.negative, ir.f32[3]), [x]), r"expected f32\[3\], got f32\[2,3\]"),
    (lambda x, n: ops.iterate(lambda s, e: (s, e), 0, x), "use array_to_vector"),
    (lambda x, n: x.graph.cond(True, lambda: x, lambda: n), "branches must give the same type"),
    (lambda x, n: x.graph.while_loop(lambda s: x > s, lambda s: s, 0.0), "must be a scalar bit"),
    (lambda x, n: x.graph.while_loop(lambda s: True, lambda s: s + x, 0.0), "must keep the state's type"),
]


@pytest.mark.parametrize(("build", "message"), REFUSALS)
def test_a_refusal_explains_itself_and_leaves_the_graph_as_it_was(g, build, message):
    x, n = g.input(ir.f32[2, 3], "x"), g.input(ir.u8[3])
    with pytest.raises(ir.GraphError, match=message):
        build(x, n)
    assert g.get_nodes() == [x, n]
    g.parameter("left behind", 2.0)
    assert values_of(g, [n + 1], np.zeros((2, 3)), [1, 2, 255]) == [[2, 3, 0]]


def test_a_body_that_raises_leaves_no_node_that_can_be_used(g):
    x, leaked = g.input(ir.f32), []

    def body():
        leaked.extend([g.parameter("w", 1.0), x + 1])
        raise KeyError("the caller's own")

    with pytest.raises(KeyError):
        g.call(body, [])
    for node in leaked:
        with pytest.raises(ir.GraphError, match=r"discarded|another graph"):
            x + node
    assert g.get_nodes() == [x]


def test_bodies_are_closed_over_each_outer_node_once(g):
    x, y = g.input(ir.i32), g.input(ir.i32)
    node = g.cond(x > 0, lambda: g.call(lambda: x * y * x, []), lambda: y)
    assert node.operands[1:] == (x, y)
    assert [len(branch.inputs) for branch in node.subgraphs] == [2, 2]
    assert values_of(g, [node], 2, 5) == [20]


def test_named_dimensions_flow_through_types(g):
    x = g.input(ir.f32["batch", 4])
    assert (x @ np.ones((4, 2), np.float32)).shape == ("batch", 2)
    assert (x.T @ x).shape == (4, 4)
    assert x.reshape([-1, 2, 2]).shape == x.reshape(["batch", 2, 2]).shape == ("batch", 2, 2)
    assert (x[::-1].shape, ops.concatenate([x, x]).shape) == (("batch", 4), (2 * ir.dim("batch"), 4))
    assert str(x[1:].type) == "f32[max(batch-1,0),4]"
    assert g.call(ir.trace(lambda a: a.sum([1]), ir.f32["n", "m"]), [x]).shape == ("batch",)
    with pytest.raises(ir.GraphError, match="differ, batch and other"):
        x + g.input(ir.f32["other", 4])


@both_engines
def test_each_call_binds_the_named_dimensions(engine):
    def build(x, y):
        _, sums = ops.iterate(lambda s, row: (s + row, (s + row) * y.sum()), ops.zeros(ir.f32[2]), x.array_to_vector())
        return sums.vector_to_array(), x[1:].flatten(), y.mean() + ops.arange("n", ir.f32), x.sum().broadcast_to(["n"])

    run = engine(ir.trace(build, ir.f32["n", 2], ir.f32["n"]))
    for n in 3, 0, 1, 3:
        x, y = np.arange(2 * n, dtype=np.float32).reshape(n, 2), np.full(n, 2, np.float32)
        assert_trees_equal(run(x, y), (x.cumsum(0) * y.sum(), x[1:].ravel(), y + x[:, 0] / 2, np.full(n, x.sum())))
    with pytest.raises(ir.InputError, match=r"input 'y'.*but 'n' is already 3"):
        run(np.zeros((3, 2)), np.zeros(1))


@both_engines
def test_sizes_that_break_a_rule_are_refused_at_the_node(engine):
    run = engine(ir.trace(lambda x: x.reshape([-1, 2]).set_name("pairs"), ir.i8["n"]))
    with pytest.raises(ir.InputError, match=r"i8\[3\].*node 'pairs' \(Reshape.*element counts differ"):
        run([1, 2, 3])


@both_engines
def test_reshape_moves_leaves_between_containers_in_order(engine):
    old = ir.vector_type(3, ir.tuple_type([ir.u8[2], ir.i128]))
    new = ir.tuple_type(
        [ir.u8[1, 2], ir.vector_type(2, ir.named_tuple_type({"n": ir.i128[1], "a": ir.u8[2]})), ir.i128]
    )
    first, middle, last = engine(ir.trace(lambda v: v.reshape(new), old))([([1, 2], -1), ([3, 4], -2), ([5, 6], -3)])
    assert (first.tolist(), last.tolist()) == ([[1, 2]], -3)
    assert (middle["n"].tolist(), middle["a"].tolist()) == ([[-1], [-2]], [[3, 4], [5, 6]])


def test_long_vectors_are_never_enumerated(g):
    pair, swapped, n = ir.tuple_type([ir.u8, ir.bit]), ir.tuple_type([ir.bit, ir.u8]), 10**15
    long = g.zeros(ir.vector_type(n, pair))
    shifted = ir.tuple_type([ir.u8, ir.vector_type(n - 1, swapped), ir.bit])
    assert long.reshape(shifted).type == shifted
    with pytest.raises(ir.GraphError, match="must agree one by one"):
        long.reshape(ir.vector_type(n, swapped))
    nested = ir.vector_type(10**6, ir.vector_type(10**6, ir.u8))
    with ir.limits.override(value_bytes=10**12):
        assert ir.evaluate(ir.trace(lambda x: x.repeat(10**12).reshape(nested)[-1][5], ir.u8), [7]) == 7


def test_a_chain_of_100_000_nodes_builds_and_interprets(g):
    total = x = g.input(ir.i32)
    for _ in range(100_000):
        total = total + x
    assert values_of(g, [total], 3) == [300_003]


def test_importing_leaves_jax_alone():
    script = """
import sys, ir, lower
assert ir.evaluate(ir.trace(lambda x: x + 1, ir.i64), [1]) == 2
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
assert lower.compile(ir.trace(lambda x: x + 1, ir.i64))(2**40) == 2**40 + 1
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])


def test_graphs_pickle_and_wide_values_read_as_integers():
    graph = pickle.loads(pickle.dumps(ir.trace(lambda x: x * x + 1, ir.i128[2])))
    result = ir.evaluate(graph, [[2**50, -3]])
    assert np.asarray(result).tolist() == [2**100 + 1, 10]
    assert repr(result) == f"Wide([{2**100 + 1}, 10], signed=True)"
