"""Optimising keeps results, and its records replay, through files too."""

import contextlib
import json
import random
from pathlib import Path

import numpy as np
import pytest

import ir
from ir import f32, i32, ops
from ir.formats import ciphercore
from tests.ir.formats.ciphercore.corpus import read_cases
from tests.support.random_graphs import random_case
from tests.support.trees import assert_trees_equal

SAMPLES = Path(__file__).parent / "samples"


def outcome(graph, inputs):
    try:
        return ir.evaluate(graph, inputs, key=1)
    except ir.RunError:
        return ()


def check(graph, inputs, folder):
    result = ir.optimize(graph)
    assert result.report.converged
    assert_trees_equal(outcome(result.graph, inputs), outcome(graph, inputs), slack=0)
    ir.save_rewrites(result.rewrites, folder / "records.json")
    assert str(ir.replay(graph, ir.load_rewrites(folder / "records.json"))) == str(result.graph)
    return result


@pytest.mark.parametrize(
    "stem", ["core", "wide", "tables", "library", "extra", pytest.param("mpc", marks=pytest.mark.slow)]
)
def test_conformance_cases(stem, tmp_path):
    for case in read_cases(stem):
        graph = ciphercore.loads(json.dumps(case["context"])).get_main_graph()
        inputs = [ciphercore.decode_value(v, x.type) for v, x in zip(case["inputs"], graph.inputs, strict=True)]
        check(graph, inputs, tmp_path)


@pytest.mark.parametrize("seed", [*range(40), *(pytest.param(s, marks=pytest.mark.slow) for s in range(40, 600))])
def test_random_graphs(seed, tmp_path):
    graph, inputs = random_case(seed, steps=40)
    result = check(graph, inputs, tmp_path)
    assert str(ir.optimize(graph).graph) == str(result.graph)
    prefix = result.rewrites[: random.Random(seed).randint(0, len(result.rewrites))]
    assert_trees_equal(outcome(ir.replay(graph, prefix), inputs), outcome(graph, inputs), slack=0)


def loop_graph():
    def job(w, xs):
        return ops.iterate(lambda s, x: (s * (w * w) + x * 1, None), ops.constant(2) + 3, xs.array_to_vector())[0]

    return ir.trace(job, i32, i32[3])


def test_records_of_version_1_still_replay():
    graph = ir.load(SAMPLES / "graph-v1.ir")
    replayed = ir.replay(graph, ir.load_rewrites(SAMPLES / "rewrites-v1.json"))
    assert "Multiply" in [node.op for node in replayed.get_nodes()]
    assert ir.evaluate(replayed, [2, [1, 2, 3]]) == ((5 * 4 + 1) * 4 + 2) * 4 + 3


def test_replay_refuses_another_graph_and_gaps():
    rewrites = ir.optimize(loop_graph()).rewrites
    with pytest.raises(ir.GraphError, match="fingerprint"):
        ir.replay(ir.trace(lambda x: x * 1, i32), rewrites)
    with pytest.raises(ir.GraphError, match="without gaps"):
        ir.replay(loop_graph(), rewrites[1:])


def test_damaged_records_give_only_our_errors(tmp_path):
    graph, path, rng = loop_graph(), tmp_path / "records.json", random.Random(0)
    text = (SAMPLES / "rewrites-v1.json").read_text()
    path.write_text(text.replace('"version": 1', '"version": 2'))
    with pytest.raises(ir.FormatError, match="upgrade"):
        ir.load_rewrites(path)

    def slots(data):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield data, key
            if isinstance(item, dict | list):
                yield from slots(item)

    replayed = 0
    for _ in range(400):
        data = json.loads(text)
        holder, key = rng.choice(list(slots(data)))
        holder[key] = rng.choice([None, -1, 0, 1, 2, 5, 99, True, 1.5, "", "1", "[1]", "Input", [], [0], {}])
        path.write_text(json.dumps(data))
        with contextlib.suppress(ir.Error):
            str(ir.replay(graph, ir.load_rewrites(path)))
            replayed += 1
    assert 0 < replayed < 400


def test_bisect_finds_the_wrong_rewrite():
    wrong = ir.pattern("Sqrt(Square(x))", name="wrong")(lambda x: x)
    graph = ir.trace(lambda x: ((x * 1).square().sqrt() * 1).nop() / 1, f32)
    rewrites = ir.optimize(graph, [wrong, *ir.default_patterns()]).rewrites
    assert len(rewrites) > 3
    assert ir.bisect(graph, rewrites, [-2.0]).pattern == "wrong"
    assert ir.bisect(graph, rewrites, [2.0]) is None


def test_records_of_a_graph_whose_sizes_version_1_did_not_know_still_replay():
    graph = ir.load(SAMPLES / "unknown-sizes-v1.ir")
    assert graph.get_node_by_id(2).type == ir.f32[2 * ir.dim("n"), 2]
    replayed = ir.replay(graph, ir.load_rewrites(SAMPLES / "unknown-sizes-rewrites-v1.json"))
    assert replayed.get_num_nodes() < graph.get_num_nodes()
    inputs = [np.arange(8, dtype=np.float32).reshape(4, 2)] * 2
    assert_trees_equal(ir.evaluate(replayed, inputs), ir.evaluate(graph, inputs))
