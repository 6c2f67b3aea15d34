"""What a call accepts as inputs, and how parameters reach it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
import lower
from ir import ops
from lower.calls import dispatch
from tests.support.engines import both_engines
from tests.support.numbers import leaf
from tests.support.trees import assert_trees_equal

PAIR = ir.tuple_type([ir.u8, ir.bit])
RECORD = ir.named_tuple_type({"z": ir.u8, "a": ir.f32})
U8 = leaf([1, 2], ir.u8)


def identity(of):
    return ir.trace(lambda x: x, of)


@both_engines
@pytest.mark.parametrize(
    ("of", "given", "expected"),
    [
        (ir.u8[2], np.array([1, 2], ">i8"), U8),
        (ir.u8[2], jnp.array([1, 2]), U8),
        (ir.bit[2], [0, True], np.array([False, True])),
        (ir.f32[2], np.array([0.1, np.inf]), leaf([0.1, np.inf], ir.f32)),
        (ir.f32, 3, np.float32(3)),
        (ir.u64[2], [2**64 - 1, 1], leaf([2**64 - 1, 1], ir.u64)),
        (ir.i128[2], [-1, 2**63], leaf([-1, 2**63], ir.i128)),
        (ir.i128[1], leaf([5], ir.u128), leaf([5], ir.i128)),
        (ir.u8[0, 3], [], leaf(np.zeros((0, 3)), ir.u8)),
        (RECORD, {"a": 0.5, "z": 1}, {"z": np.uint8(1), "a": np.float32(0.5)}),
        (ir.vector_type("n", PAIR), [(1, 0), [2, 1]], (U8, np.array([False, True]))),
        (ir.vector_type(2, PAIR), ([1, 2], [0, 1]), (U8, np.array([False, True]))),
        (ir.vector_type(0, PAIR), [], (leaf([], ir.u8), leaf([], ir.bit))),
        (ir.vector_type(1, ir.vector_type(2, ir.u8)), [[1, 2]], U8[None]),
        (ir.vector_type(2, ir.tuple_type([])), [(), ()], ()),
    ],
)
def test_values_that_convert_without_change_are_accepted(engine, of, given, expected):
    run = engine(identity(of))
    assert_trees_equal(run(given), expected)
    assert_trees_equal(run(expected), expected)


@both_engines
@pytest.mark.parametrize(
    ("of", "given", "message"),
    [
        (ir.u8[2], [1, 256], "256 does not fit u8"),
        (ir.u64, np.int64(-1), "-1 does not fit u64"),
        (ir.i128, 2**127, "does not fit i128"),
        (ir.bit, 2, "2 does not fit bit"),
        (ir.i32, 1.0, "expected i32, got floats"),
        (ir.f32, 2**24 + 1, "the integer 16777217 would change in f32"),
        (ir.f16, 1e6, "too large for f16"),
        (ir.f32, 1j, "expected real numbers"),
        (ir.f32, "1", "expected numbers"),
        (ir.f32, None, "expected numbers"),
        (ir.u8[2], [1, 2, 3], r"expected u8\[2\], got u8\[3\]"),
        (ir.u8[2], 1, r"expected u8\[2\], got the shape \[\]"),
        (ir.u8[2, 2], [[1, 2], [3]], "lists of equal length"),
        (ir.u8["n", "n"], [[1, 2]], "'n' is already 1"),
        (PAIR, (1,), "expected a tuple of 2 members"),
        (RECORD, (1, 0.5), "expected a dict"),
        (RECORD, {"z": 1}, r"expected the fields \['z', 'a'\], got \['z'\]"),
        (ir.vector_type(2, PAIR), [(1, 0)], "got a list of 1 element"),
        (ir.vector_type(2, PAIR), [(1, 0), (1, 5)], r"\[1\]\[1\]: 5 does not fit bit"),
        (ir.vector_type("n", PAIR), ([1, 2], [0]), "lengths of a vector's arrays differ"),
    ],
)
def test_other_values_are_refused_by_name(engine, of, given, message):
    with pytest.raises(ir.InputError, match=f"input 'x'.*{message}"):
        engine(identity(of))(given)


def test_a_warm_function_still_checks_its_inputs():
    run = lower.compile(identity(ir.u8[2]))
    assert run(U8).tolist() == run(np.array([1, 2])).tolist() == [1, 2]
    for bad in np.array([1, 256]), np.zeros(3, np.uint8), np.ma.array(U8, mask=[0, 1]):
        with pytest.raises(ir.InputError):
            run(bad)


@both_engines
def test_the_length_of_a_vector_without_leaves_comes_from_its_list(engine):
    graph = ir.trace(lambda v: ops.iterate(lambda n, _: (n + 1, ()), 0, v)[0], ir.vector_type("n", ir.tuple_type([])))
    run = engine(graph)
    assert [run([()] * n) for n in (3, 0, 2)] == [3, 0, 2]


@both_engines
def test_a_named_tuple_keeps_its_order_and_results_share_no_memory_with_inputs(engine):
    assert list(engine(identity(RECORD))({"a": 0.5, "z": 1})) == ["z", "a"]
    for scalar in ir.i32, ir.i64:
        storage = np.zeros(128, scalar.dtype)
        given = storage[-storage.ctypes.data % 64 // storage.itemsize :][:64]  # XLA may borrow an aligned array.
        result = engine(identity(scalar[64]))(given)
        jax.block_until_ready(result)
        given[0] = 9
        assert result[0] == 0


def test_inputs_go_by_position_or_by_name():
    run = lower.compile(ir.trace(lambda left, key: left - key, ir.i32, ir.i32))
    assert run(5, 3) == run(5, key=3) == run(key=3, left=5) == 2
    for inputs, named, message in [
        ((5,), {}, r"takes 2 inputs \(left: i32, key: i32\), got 1; input 'key' is missing"),
        ((5, 3, 1), {}, "takes 2 inputs"),
        ((5,), {"left": 3}, "given twice"),
        ((), {"lefr": 5, "key": 3}, "did you mean 'left'"),
    ]:
        with pytest.raises(ir.InputError, match=message):
            run(*inputs, **named)


def test_bad_graphs_and_options_are_refused():
    with pytest.raises(ir.GraphError, match="not finalized"):
        lower.compile(ir.create_context().create_graph())
    with pytest.raises(ir.InputError, match="checks: expected one of 'raise', 'deferred', 'status', 'off', got 'warn'"):
        lower.compile(identity(ir.u8), checks="warn")


def test_a_signature_that_left_the_cache_still_runs(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_SIGNATURES", 2)
    run = lower.compile(ir.trace(lambda x: x.sum(), ir.i32["n"]))
    assert [run(np.ones(n, np.int32)) for n in (1, 2, 3, 1, 3)] == [1, 2, 3, 1, 3]


def test_on_node_sees_each_value_and_may_replace_it():
    graph, seen = ir.trace(lambda x: (x * x).set_name("square") + x, ir.i32), []

    def on_node(node, value):
        seen.append((node.op, int(value)))
        return 100 if node.name == "square" else None

    assert ir.evaluate(graph, [3], on_node) == 103
    assert seen == [("Input", 3), ("Multiply", 9), ("Add", 103)]


def affine(scalar):
    def build(x):
        return x * ops.parameter("scale", [2, 3], scalar[2]) + ops.parameter("shift", 10, scalar, trainable=False)

    return ir.trace(build, scalar[2])


@pytest.mark.parametrize("scalar", [ir.f32, ir.i64], ids=str)
def test_parameters_are_arguments_and_buffers_have_defaults(scalar):
    run, x = lower.compile(affine(scalar)), [1, 1]
    assert_trees_equal(run.parameters, {"scale": leaf([2, 3], scalar)})
    assert run(x).tolist() == [12, 13]
    assert run.apply({"scale": [4, 2**40]}, x).tolist()[0] == 14
    assert run.apply({"scale": [4, 2**40], "shift": 0}, x=x).tolist() == [4, 2**40]
    assert run(x).tolist() == [12, 13]
    run.parameters["scale"] = [5, 6]
    assert run(x).tolist() == [15, 16]


def test_a_call_sees_a_parameter_that_was_changed_in_place():
    run = lower.compile(affine(ir.f32))
    scale = run.parameters["scale"] = np.array([1.0, 1.0])
    assert run([1, 1]).tolist() == [11, 11]
    scale += 1
    assert run([1, 1]).tolist() == [12, 12]


def test_a_call_sees_a_member_of_a_parameter_that_was_replaced():
    run = lower.compile(ir.trace(lambda: ops.parameter("layer", {"bias": 1.0})["bias"]))
    assert run() == 1
    run.parameters["layer"]["bias"] = jnp.float32(2)
    assert run() == 2


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "parameter 'scale' is missing"),
        ({"scale": [1, 2], "shif": 0}, "did you mean 'shift'"),
        ({"scale": jnp.ones(3)}, r"parameter 'scale': expected f32\[2\], got f32\[3\]"),
        ([1, 2], "expected a dict of parameters"),
    ],
)
def test_apply_refuses_other_parameters(parameters, message):
    with pytest.raises(ir.InputError, match=message):
        lower.compile(affine(ir.f32)).apply(parameters, [1, 1])


def test_with_parameters_gives_a_new_graph_that_owns_its_values():
    graph, scale = affine(ir.f32), np.array([7, 8], np.float32)
    changed = graph.with_parameters({"scale": scale, "shift": jnp.float32(1)})
    scale[0] = 0
    assert ir.evaluate(changed, [[1, 1]]).tolist() == lower.compile(changed)([1, 1]).tolist() == [8, 9]
    assert (graph.parameters["scale"].tolist(), graph.buffers) == ([2, 3], {"shift": 10})
    with pytest.raises(ir.Error, match=r"expected f32\[2\], got f32\[1\]"):
        graph.with_parameters({"scale": [1]})
    with pytest.raises(ir.Error, match="did you mean 'scale'"):
        graph.with_parameters({"scales": [1, 2]})


def test_large_constants_and_parameters_are_not_baked_into_the_program():
    table = np.random.default_rng(0).random(50_000, np.float32)
    run = lower.compile(ir.trace(lambda x: ops.call(lambda: x * table, []) + ops.parameter("w", table), ir.f32))
    assert_trees_equal(run(2.0), table * 3)
    (program,) = (step for step in jax.make_jaxpr(run)(2.0).eqns if step.primitive.name == "jit")
    assert not program.params["jaxpr"].consts
