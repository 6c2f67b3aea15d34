"""Results must equal those of CipherCore's evaluator exactly, on XLA and on the reference interpreter."""

import json

import pytest

import ir
import lower
from ir.formats import ciphercore
from tests.ir.formats.ciphercore.corpus import read_cases

RUNNABLE = ("core", "wide", "tables", "library", "extra")
DEFECTS_WE_MEND = ("quirk/low64/", "quirk/LongDivision/")
ENGINES = {"reference": ir.evaluate, "xla": lambda graph, inputs: lower.compile(graph)(*inputs)}


def cases(*stems):
    return [pytest.param(stem, case, id=f"{stem}/{case['name']}") for stem in stems for case in read_cases(stem)]


def load(case):
    return ciphercore.loads(json.dumps(case["context"]))


def on_engines(listed):
    """Compiling is slow, so the quick run does it for every eighth case."""
    return [
        pytest.param(
            *each.values, engine, id=f"{each.id}-{engine}", marks=[pytest.mark.slow] * (engine == "xla" and at % 8 > 0)
        )
        for at, each in enumerate(listed)
        for engine in ENGINES
    ]


@pytest.mark.parametrize(("stem", "case", "engine"), on_engines(cases(*RUNNABLE)))
def test_result(stem, case, engine):
    if case["name"].startswith(DEFECTS_WE_MEND):
        pytest.skip("records a defect that we do not copy")
    graph = load(case).get_main_graph()
    inputs = [ciphercore.decode_value(value, x.type) for value, x in zip(case["inputs"], graph.inputs, strict=True)]
    if "error" in case:
        with pytest.raises(ir.RunError, match=r"graph \d+, node \d+"):
            ENGINES[engine](graph, inputs)
        return
    result = ciphercore.encode_value(ENGINES[engine](graph, inputs), graph.get_output_node().type)
    # Comparing text tells true and 1.0 from 1.
    assert json.dumps(result, sort_keys=True) == json.dumps(case["expected"], sort_keys=True)


@pytest.mark.parametrize(("stem", "case"), cases("illtyped"))
def test_ill_typed_context_is_refused_at_its_last_node(stem, case):
    data = json.loads(case["context"]["data"])
    main = data["main_graph"]
    place = f"graph {main}, node {len(data['graphs'][main]['nodes']) - 1}:"
    with pytest.raises((ir.GraphError, ir.FormatError), match=place):
        load(case)


@pytest.mark.parametrize("stem", RUNNABLE)
def test_loaded_contexts_are_written_back_unchanged(stem):
    for case in read_cases(stem):
        assert json.loads(ciphercore.dumps(load(case))) == case["context"], case["name"]
