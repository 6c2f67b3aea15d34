"""Shares, comparing graphs, counting traffic and finding overflows, in Python and on the command line."""

import itertools
import json
import math
import operator
from pathlib import Path

import jax
import numpy as np
import pytest

import ir
import lower
from ir import ops
from ir.formats import ciphercore
from ir.formats.ciphercore.traffic import traffic
from ir.values import shares
from lower.cli import main
from lower.comparison import compare
from lower.diagnostics.trials import trial_inputs
from tests.support.engines import both_engines
from tests.support.numbers import FLOATS, INTEGERS, edge_values, leaf, wrap

ENGINES = pytest.mark.parametrize("engine", ["xla", "reference"])


def triple(of):
    return ir.tuple_type([of] * 3)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line, **graphs):
        for name, graph in graphs.items():
            ir.save(graph, f"{name}.ir")
        return main(line.split()), *capsys.readouterr()

    return call


# Shares


@pytest.mark.parametrize("scalar", [ir.bit, *INTEGERS], ids=str)
def test_a_plain_value_is_split_into_shares(scalar):
    numbers = edge_values(scalar) * 8
    typed = {"kind": "array", "type": scalar.name, "value": numbers}
    of = triple(scalar["n"])
    parts = [part.tolist() for part in ciphercore.decode_value(typed, of, seed=1)]
    assert [wrap(sum(column), scalar) for column in zip(*parts, strict=True)] == numbers
    assert numbers not in parts
    assert [part.tolist() for part in ciphercore.decode_value(typed, of, seed=1)] == parts
    assert [part.tolist() for part in ciphercore.decode_value(typed, of, seed=2)] != parts
    assert shares.reveal(ciphercore.decode_value(typed, of)).tolist() == numbers


def test_shares_that_are_given_stay_and_a_misfit_explains_both_readings():
    given = {"kind": "tuple", "value": [{"kind": "scalar", "type": "u8", "value": n} for n in (1, 2, 3)]}
    assert ciphercore.decode_value(given, triple(ir.u8)) == (1, 2, 3)
    with pytest.raises(ir.InputError, match=r"expected \(u8, u8, u8\).*nor is it a plain u8.*300 does not fit"):
        ciphercore.decode_value({"kind": "scalar", "type": "u8", "value": 300}, triple(ir.u8))


@ENGINES
def test_run_splits_and_reveals(cli, engine):
    row = ir.named_tuple_type({"x": ir.i16[2], "flag": ir.bit})
    doubled = ir.trace(lambda s: tuple({"x": part["x"] * 2, "flag": part["flag"]} for part in s), triple(row))
    Path("in.json").write_text(json.dumps([{"x": [5, -7], "flag": 1}]))
    _, revealed, _ = cli(f"run m.ir in.json --reveal-output --engine={engine}", m=doubled)
    assert [field["value"]["value"] for field in json.loads(revealed)["value"]] == [[10, -14], 1]
    first, again, other = (cli(f"run m.ir in.json --engine=reference --seed={seed}") for seed in (-1, -1, 2))
    assert first == again != other


def test_only_shares_can_be_revealed(cli):
    Path("in.json").write_text("[1]")
    status, _, message = cli("run m.ir in.json --reveal-output", m=ir.trace(lambda x: (x, x), ir.u8))
    assert (status, "only three shares" in message) == (2, True)


# Comparing


@pytest.mark.parametrize("scalar", [ir.bit, *INTEGERS, *FLOATS], ids=str)
def test_trials_hold_edge_cases_and_keep_to_their_bits(scalar):
    def drawn(bits):
        (batch,) = trial_inputs([scalar[6]], 40, np.random.default_rng(0), bits)
        return [n for row in (batch.astype(float) if scalar.is_float else batch).tolist() for n in row]

    assert {0, 1, *([math.inf] if scalar.is_float else [scalar.min, scalar.max])} <= set(drawn(None))
    assert max(map(abs, drawn(4))) < 16


@ENGINES
def test_compare_prints_a_trial_that_run_repeats(cli, engine):
    def protocol(s):
        x = s[0] + s[1] + s[2]
        mask = ops.random(x.type)
        return x.equal(5).where(0, x) - mask, mask, x.graph.zeros(x.type)

    graphs = {"a": ir.trace(lambda x: x, ir.i64[2, 2]), "b": ir.trace(protocol, triple(ir.i64[2, 2]))}
    status, out, err = cli(f"compare a.ir b.ir --trials 60 --seed 100 --engine={engine}", **graphs)
    heading, first, second, seed, inputs = out.splitlines()
    (x,) = json.loads(inputs.removeprefix("inputs: "))
    row, column = np.argwhere(np.array(x["value"]) == 5)[0]
    assert heading == f"trial {int(seed.split()[1]) - 100}: result[{row}][{column}] differs"
    assert (status, first, second, "the graphs differ in" in err) == (1, "  a.ir: 5", "  b.ir: 0", True)
    Path("in.json").write_text(json.dumps([x]))
    _, repeated, _ = cli(f"run b.ir in.json --seed {seed.split()[1]} --reveal-output --engine=reference")
    assert json.loads(repeated)["value"][row][column] == 0
    assert cli("compare a.ir b.ir --tolerance 5 --engine=reference") == (0, "no difference in 100 trials\n", "")


@ENGINES
def test_a_check_that_fails_on_one_side_is_a_difference(engine):
    checked = ir.trace(lambda x, i: x.gather(i), ir.f32["n"], ir.u8)
    clamped = ir.trace(lambda x, i: x.gather(i.minimum(2)), ir.f32["n"], ir.u8)
    first = compare(checked, clamped, trials=30, engine=engine).first
    assert (first.trial, first.place, first.inputs[1], first.found[1]) == (2, "the run", 255, "succeeds")
    assert "index 255 is out of range" in first.found[0]
    same = compare(checked, checked, trials=30, engine="reference")
    assert same.first is None
    assert 0 < same.both_failed < 30


@pytest.mark.parametrize("scalar", [ir.i8, ir.u64, ir.i128], ids=str)
def test_tolerance_is_a_true_distance(scalar):
    exact, floored = ir.trace(lambda x: x.truncate(4), scalar[5]), ir.trace(lambda x: (x >> 2) + 1, scalar[5])
    assert compare(exact, floored, tolerance=1, engine="reference").first is None
    assert compare(exact, floored, tolerance=0.9, engine="reference").first.trial == 0
    wrapped = compare(ir.trace(ops.nop, scalar), ir.trace(lambda x: x + 1, scalar), tolerance=1, engine="reference")
    assert wrapped.first.found == (str(scalar.max), str(scalar.min))


def test_a_difference_inside_containers_is_located():
    def build(x, change=0):
        return {"rows": ops.zip([x.array_to_vector(), (x + np.int32([[0, 0], [0, change]])).array_to_vector()])}

    a, b = ir.trace(build, ir.i32[2, 2]), ir.trace(lambda x: build(x, 1), ir.i32[2, 2])
    assert compare(a, b, engine="reference").first.place == "result['rows'][1][1][1]"


def test_two_shared_results_are_compared_after_revealing():
    def reshared(x, order):
        mask = ops.random(ir.u8)
        return (x - mask, mask, x - x)[::order]

    a, b = (ir.trace(lambda x, order=order: reshared(x, order), ir.u8) for order in (1, -1))
    assert compare(a, b, engine="reference").first is not None
    assert compare(a, b, reveal_output=True, engine="reference").first is None


def test_compare_refuses(cli):
    failing = ir.trace(lambda x: x / (x - x), ir.u8)
    graphs = {"a": ir.trace(ops.nop, ir.u8), "b": ir.trace(ops.nop, ir.i8), "c": failing}
    assert "input 0 is u8 in one graph and i8 in the other" in cli("compare a.ir b.ir", **graphs)[2]
    assert "nothing was compared" in cli("compare c.ir c.ir --engine=reference")[2]
    assert [cli(f"compare {rest}")[0] for rest in ("", "a.ir a.ir --trials=0", "a.ir a.ir --tolerance=nan")] == [2] * 3


# Traffic


def sent(node, sender, receiver):
    return node.nop().add_annotation({"Send": [sender, receiver]})


def test_show_counts_bytes_and_rounds(cli):
    def protocol(x, flags):
        pair = ops.create_tuple([sent(sent(x, 0, 1), 1, 2), flags])
        return sent(pair[1], 0, 2), sent(pair[0], 0, 1)

    _, out, _ = cli("show m.ir", m=ir.trace(protocol, ir.i32[3], ir.bit[9]))
    assert out.splitlines()[-4:] == [
        "# party 0 sends 26 bytes in 3 messages and 2 rounds, and receives 0 bytes",
        "# party 1 sends 12 bytes in 1 message and 1 round, and receives 24 bytes",
        "# party 2 sends 0 bytes in 0 messages and 0 rounds, and receives 14 bytes",
        "# in all, 38 bytes in 3 rounds",
    ]
    Path("shown.ir").write_text(out)
    assert ir.fingerprint(ir.load("shown.ir")) == ir.fingerprint(ir.load("m.ir"))


def test_traffic_of_a_loop(cli):
    def protocol(x, steps):
        return ops.iterate(lambda state, _: (sent(sent(state, 0, 1), 1, 0), None), sent(x, 2, 0), steps)

    counted = traffic(ir.trace(protocol, ir.u64, ir.vector_type(5, ir.bit)))
    assert (counted.rounds, counted.rounds_of(0), dict(counted.bytes_sent)) == (11, 5, {0: 40, 1: 40, 2: 8})
    status, out, _ = cli("show m.ir", m=ir.trace(protocol, ir.u64, ir.vector_type("n", ir.bit)))
    assert (status, "how often depends on the inputs" in out) == (0, True)


# Overflow

ARITHMETIC = {
    "add": (operator.add, operator.add),
    "subtract": (operator.sub, operator.sub),
    "multiply": (operator.mul, operator.mul),
    "negative": (lambda a, b: -a, lambda a, b: -a),
    "abs": (lambda a, b: abs(a), lambda a, b: abs(a)),
    "floor_divide": (lambda a, b: a // (b | 1), lambda a, b: a // (b | 1)),
    "shift": (lambda a, b: a << (b & 127), lambda a, b: a << (b & 127)),
    "sum": (lambda a, b: ops.stack([a, b, a]).sum(), lambda a, b: 2 * a + b),
    "cum_sum": (lambda a, b: ops.stack([a, b]).cum_sum(0)[1], operator.add),
    "prod": (lambda a, b: ops.stack([a, b, a]).prod(), lambda a, b: a * b * a),
    "dot": (lambda a, b: ops.stack([a, b]).dot(ops.stack([b, b])), lambda a, b: a * b + b * b),
    "scatter": (lambda a, b: a[None].scatter([0, 0], b, combine="add")[0], lambda a, b: a + 2 * b),
    "segment": (lambda a, b: a[None].segment_cumsum([1], b)[1], operator.add),
}


def overflows_in_python(function, scalar, a, b):
    has_vast_terms = function is ARITHMETIC["dot"][1] and abs(a * b) >= 2 ** (scalar.bits + 48)
    return has_vast_terms or not scalar.min <= function(a, b) <= scalar.max


@pytest.mark.parametrize("scalar", [ir.u8, ir.i8, ir.i32, ir.u64, ir.i64, ir.i128], ids=str)
@pytest.mark.parametrize("name", ARITHMETIC)
def test_overflow_is_found_exactly(name, scalar):
    build, function = ARITHMETIC[name]
    graph = ir.with_overflow_checks(ir.trace(build, scalar, scalar))
    numbers = {0, 1, 3, -1, scalar.min, scalar.max, scalar.max // 2, math.isqrt(scalar.max), 2 ** (scalar.bits // 2)}
    for a, b in itertools.product([n for n in numbers if n >= scalar.min], repeat=2):
        if overflows_in_python(function, scalar, a, b):
            with pytest.raises(ir.RunError, match=f"overflows {scalar}"):
                ir.evaluate(graph, [a, b])
        else:
            assert ir.evaluate(graph, [a, b]).tolist() == function(a, b)


@pytest.mark.parametrize("scalar", [ir.i32, ir.u64, ir.i128, ir.u128], ids=str)
@pytest.mark.parametrize(("reduce", "function"), [(ops.sum, sum), (ops.prod, math.prod)])
def test_a_reduction_overflows_by_its_true_result(reduce, function, scalar):
    graph = ir.with_overflow_checks(ir.trace(reduce, scalar[3]))
    numbers = [n for n in (0, 1, -1, 2, scalar.min, scalar.max, 2 ** (scalar.bits // 2)) if n >= scalar.min]
    for terms in itertools.combinations_with_replacement(numbers, 3):
        if scalar.min <= function(terms) <= scalar.max:
            assert ir.evaluate(graph, [list(terms)]).tolist() == function(terms)
        else:
            with pytest.raises(ir.RunError, match="overflows"):
                ir.evaluate(graph, [list(terms)])


@pytest.mark.parametrize("scalar", [ir.i8, pytest.param(ir.i64, marks=pytest.mark.slow)], ids=str)
def test_overflow_is_found_exactly_on_xla(scalar):
    pairs = list(itertools.product(edge_values(scalar), repeat=2))
    power = lambda a, b: a ** (b & 63)  # noqa: E731
    for build, function in [*map(ARITHMETIC.get, ["add", "multiply", "negative", "dot"]), (power, power)]:
        compiled = lower.compile(ir.with_overflow_checks(ir.trace(build, scalar, scalar)), checks="status")
        with jax.enable_x64(True):
            statuses = np.asarray(jax.vmap(compiled)(*leaf(pairs, scalar).T)[1])
        assert (statuses[:, 0] != 0).tolist() == [overflows_in_python(function, scalar, *pair) for pair in pairs]


@both_engines
def test_the_first_node_to_overflow_is_named(engine):
    def build(xs):
        def step(total, x):
            return (total + x).set_name("running"), None

        total = ops.iterate(step, xs.graph.zeros(ir.i64), xs.array_to_vector())[0]
        return total.newton_inversion([], 3, 20).set_name("inverse")

    graph = ir.trace(build, ir.i64["n"])
    run = engine(ir.with_overflow_checks(graph))
    assert run([3, 4]) == ir.evaluate(graph, [[3, 4]])
    with pytest.raises(ir.RunError, match=r"'running'.*Add overflows i64"):
        run([2**62, 2**62])
    with pytest.raises(ir.RunError, match=r"'inverse'.*Multiply overflows i64"):
        run([2**50, 7])


def test_run_checks_overflow_when_asked(cli):
    Path("in.json").write_text("[100]")
    assert cli("run m.ir in.json --engine=reference", m=ir.trace(lambda x: x + x, ir.i8))[0] == 0
    status, _, message = cli("run m.ir in.json --engine=reference --check-overflow")
    assert (status, "node %1" in message, "Add overflows i8" in message) == (1, True, True)
