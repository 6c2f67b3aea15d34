"""The driver's promises: order, limits, protection, effects and errors."""

import numpy as np
import pytest

import ir
import lower
from ir import f32, i32, ops


def names(graph):
    return [node.op for node in graph.get_nodes()]


@ir.pattern("Log(Exp(x))")
def log_of_exp(x):
    return x


@ir.pattern("Sin(x)")
def sine_to_cosine(x):
    return x.cos()


@ir.pattern("Cos(x)")
def cosine_to_sine(x):
    return x.sin()


def test_the_input_graph_is_untouched_and_the_report_adds_up():
    graph = ir.trace(lambda x: x.exp().log().tanh().log(), f32)
    before = str(graph)
    result = ir.optimize(graph, [log_of_exp])
    assert str(graph) == before and names(result.graph) == ["Input", "Tanh", "Log"]
    report = result.report
    assert (report.patterns["log_of_exp"].matches, report.rewrites) == (1, 1)
    assert report.patterns["log_of_exp"].attempts >= 2
    assert sum(report.phases.values()) == pytest.approx(report.seconds)
    assert "log_of_exp" in str(report)


def test_near_misses_are_counted_by_reason():
    report = ir.optimize(ir.trace(lambda x: (x * 2, x.tanh().log()), f32), [log_of_exp, *ir.default_patterns()]).report
    assert set(report.patterns["times_one"].rejections) == {"a constant is not 1"}
    assert report.patterns["log_of_exp"].rejections == {"an operand of Log is not Exp": 1}


def test_match_and_apply_functions():
    def match(index, node):
        inner = index.producer(node.operands[0])
        if inner is None or inner.op != "Exp":
            return None
        return ir.NoMatch("shared") if index.is_used_more_than_once(inner) else [inner, node]

    pattern = ir.Pattern("by_functions", match, lambda index, inner, node: inner.operands[0], roots=[ops.log])
    assert names(ir.optimize(ir.trace(lambda x: x.exp().log(), f32), [pattern]).graph) == ["Input"]
    shared = ir.optimize(ir.trace(lambda x: (e := x.exp(), e.log()), f32), [pattern])
    assert shared.report.patterns["by_functions"].rejections == {"shared": 1}


def test_lower_priorities_come_to_rest_first():
    late = ir.pattern("Exp(x)", name="late", priority=5)(lambda x: x.expm1() + 1)
    graph = ir.trace(lambda x: x.exp().exp().exp().log().log(), f32)
    assert [r.pattern for r in ir.optimize(graph, [late, log_of_exp]).rewrites] == ["log_of_exp"] * 2 + ["late"]


def test_max_iter_counts_generations():
    push = ir.pattern("Negative(Sin(x))", name="push")(lambda x: (-x).sin())
    graph = ir.trace(lambda x: -x.sin().sin().sin(), f32)
    assert str(ir.optimize(graph, [push], max_iter=0).graph) == str(graph)
    with pytest.warns(RuntimeWarning, match="still firing: push"):
        assert len(ir.optimize(graph, [push], max_iter=2).rewrites) == 2
    assert names(ir.optimize(graph, [push], max_iter=-7).graph) == ["Input", "Negative", "Sin", "Sin", "Sin"]


def test_patterns_that_never_rest_are_named():
    with pytest.warns(RuntimeWarning, match="sine_to_cosine, cosine_to_sine"):
        report = ir.optimize(ir.trace(ops.sin, f32), [sine_to_cosine, cosine_to_sine, log_of_exp]).report
    assert not report.converged and set(report.still_firing) == {"sine_to_cosine", "cosine_to_sine"}


def test_a_pattern_that_multiplies_nodes_is_stopped():
    double = ir.pattern("Sin(x)", name="double")(lambda x: x.sin().sin())
    graph = ir.trace(lambda *xs: tuple(x.sin() for x in xs), *[f32] * 50)
    with pytest.warns(RuntimeWarning, match="double"):
        assert ir.optimize(graph, [double]).graph.get_num_nodes() < 20_000


@pytest.mark.parametrize("how", ["name", "node", "test"])
def test_do_not_remove_binds_patterns_and_cleanup(how):
    g = ir.create_context().create_graph()
    x = g.input(f32)
    x.tanh()
    kept = [x.tanh().set_name("dead twin"), x.nop().set_name("identity"), x.exp().set_name("inner")]
    kept.append((g.constant(1.0) + 2).set_name("foldable"))
    g.set_output_node(kept[1] + kept[2].log() + kept[3]).finalize()
    guard = {"name": [node.name for node in kept], "node": kept, "test": lambda node: node.name is not None}[how]
    result = ir.optimize(g, [log_of_exp], do_not_remove=guard).graph
    assert [result.retrieve_node(node.name).op for node in kept] == ["Tanh", "NOP", "Exp", "Add"]
    assert names(result).count("Tanh") == 1 and "Log" in names(result)
    with pytest.raises(ir.GraphError, match="did you mean 'inner'"):
        ir.optimize(g, do_not_remove=["iner"])


def test_cleanup_runs_without_patterns():
    big = np.arange(5000, dtype=np.float32)
    graph = ir.trace(lambda x, y: (x.exp(), ((x + y).nop() + big, big + (y + x)))[1], f32, f32)
    result = ir.optimize(graph, [])
    assert names(result.graph) == ["Input", "Input", "Add", "Constant", "Add", "CreateTuple"]
    assert set(result.report.cleanups) == {"remove_unused", "remove_identity", "merge_duplicates", "merge_constants"}


def test_constants_that_only_look_alike_stay_apart():
    tail = np.zeros(99, np.float32)
    tail[-1] = -0.0
    graph = ir.trace(lambda x: (x * np.zeros(99, np.float32), x * tail), f32)
    assert names(ir.optimize(graph).graph).count("Constant") == 2


def test_folding_has_limits_and_spares_parameters():
    def job(x):
        w = ops.parameter("w", np.ones(3, np.float32))
        return x + w * 2, ops.constant([1, 2, 3]).cum_sum(0), ops.zeros(i32[999, 999]).cum_sum(0)

    graph = ir.trace(job, f32[3])
    assert names(ir.optimize(graph).graph).count("CumSum") == 1
    assert names(ir.optimize(graph, fold_limit=2).graph).count("CumSum") == 2
    assert {"Parameter", "Multiply"} <= set(names(ir.optimize(graph).graph))
    frozen = ir.optimize(graph, freeze_parameters=True)
    assert {"Parameter", "Multiply"}.isdisjoint(names(frozen.graph))
    assert ir.evaluate(frozen.graph, [[1, 1, 1]])[0].tolist() == [3, 3, 3]
    assert str(ir.replay(graph, frozen.rewrites)) == str(frozen.graph)


def test_effects_are_never_dropped_merged_or_reordered():
    def job(x, i):
        ops.print("first", x * 1)
        ops.assert_("holds", True, x)
        _ = x[i], x[i], ops.random_normal(f32), ops.random_normal(f32), ops.constant(1) // 0
        return ops.print("first", x)

    greedy = ir.pattern("(Print | Gather)(x, *_)", name="greedy")(lambda x, node: x.graph.zeros(node.type))
    graph = ir.trace(job, f32[3], i32)
    result = ir.optimize(graph, [greedy, *ir.default_patterns()])
    assert [n.op for n in result.graph.get_nodes() if n.effects] == [n.op for n in graph.get_nodes() if n.effects]
    assert set(result.report.patterns["greedy"].rejections) == {"the root checks, draws or prints"}


def test_a_pattern_may_take_over_checks_unless_another_lies_between():
    merge = ir.pattern("Gather(Gather(x, i), j)", name="merge", keeps_effects=True)(lambda x, i, j: x[i][j].nop())
    fuse = ir.pattern("Negative(Gather(x, i))", name="fuse", keeps_effects=True)(lambda x, i: (-x)[i])
    assert names(ir.optimize(ir.trace(lambda x, i: -x[i], f32[3], i32), [fuse]).graph)[2:] == ["Negative", "Gather"]
    apart = ir.trace(lambda x, i: (x[i], ops.print("between", i))[0][i], f32[3, 3], i32)
    report = ir.optimize(apart, [merge]).report.patterns["merge"]
    assert not report.matches and "another check, draw or print lies between the matched ones" in report.rejections


def test_subgraphs_are_rewritten_once_and_stay_shared():
    body = ir.trace(lambda x: x.exp().log(), f32)
    result = ir.optimize(ir.trace(lambda x: ops.call(body, [ops.call(body, [x])]), f32), [log_of_exp])
    assert [names(each) for each in result.graph.reachable_graphs()] == [["Input"], ["Input", "Call", "Call"]]
    assert [rewrite.graph for rewrite in result.rewrites] == [0]


@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        (lambda x: x.cast(i32), "must keep the type f32, but has i32"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: "no", "expected a node"),
        (lambda index, node: index.consumers(node)[0], "does not come before the root"),
        (lambda x: x.graph.input(f32), "may not add or replace inputs"),
    ],
)
def test_a_faulty_pattern_is_named(replace, cause):
    graph = ir.trace(lambda x: x.sin().exp(), f32)
    with pytest.raises(ir.GraphError, match=rf"pattern 'faulty' failed at node %1 \(Sin, test_driver.py.*{cause}"):
        ir.optimize(graph, [ir.pattern("Sin(x)", name="faulty")(replace)])


def test_bad_patterns_are_refused():
    with pytest.raises(ir.DefinitionError, match="cannot read"):
        ir.pattern("x + 0")(lambda x: x)
    with pytest.raises(ir.DefinitionError, match="binds no 'y'"):
        ir.pattern("Sin(x)")(lambda y: y)
    with pytest.raises(ir.DefinitionError, match="two patterns are named"):
        ir.optimize(ir.trace(ops.sin, f32), [log_of_exp, ir.pattern("Sin(x)", name="log_of_exp")(lambda x: x)])
    with pytest.warns(RuntimeWarning, match="did you mean 'Matmul'"):
        ir.optimize(ir.trace(ops.sin, f32), [ir.pattern("MatMul(x, y)")(lambda x: x)])


def test_names_and_origins_survive_into_compiled_errors():
    def job(x, i):
        return (x * 1).T.T[i + 0]

    with pytest.raises(ir.RunError, match=r"node %8 \(Gather, test_driver.py:\d+\): index 5"):
        lower.compile(ir.trace(job, f32[2, 2], i32))(np.eye(2), 5)
    named = ir.trace(lambda x: x.sin().set_name("wave"), f32)
    assert ir.optimize(named, [sine_to_cosine]).graph.retrieve_node("wave").op == "Cos"


def test_compile_takes_patterns():
    graph = ir.trace(ops.sin, f32)
    assert lower.compile(graph)(0.0) == 0
    assert lower.compile(graph, patterns=[sine_to_cosine])(0.0) == 1


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("Multiply(silu(a), b)", "'silu', which is no op; did you mean 'Silu'"),
        ("Multiply(a)", "Multiply with 1 operand"),
        ("Sum(a, axis=[0])", "no attribute 'axis'; did you mean 'axes'"),
    ],
)
def test_a_pattern_that_can_never_match_says_why(form, message):
    graph = ir.trace(lambda x, y: x.silu() * y, ir.f32[4], ir.f32[4])
    with pytest.warns(RuntimeWarning, match=message):
        ir.optimize(graph, [ir.pattern(form, name="never")(lambda a: a)])
