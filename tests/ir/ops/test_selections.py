"""Sizes that depend on data, against NumPy."""

import jax
import numpy as np
import pytest

import ir
import lower
from ir import bit, f32, i32, i64, ops
from ir.formats import text
from tests.support.compilations import compilations
from tests.support.engines import both_engines
from tests.support.trees import assert_trees_equal

X = np.float32([[0, 2, -1], [np.nan, 0, 2]])


def traced(function, *arrays):
    """The first axis is open, and the graph has been through its text form."""
    types = [ir.types.SCALAR_OF_DTYPE[a.dtype][("n", *a.shape[1:])[: a.ndim]] for a in arrays]
    return text.loads(text.dumps(ir.trace(function, *types)))


@pytest.mark.parametrize("x", [X, X[:0], np.zeros((2, 2), bool)], ids=["some", "empty", "none"])
@both_engines
def test_nonzero_and_masks(engine, x):
    def select(x, xp):
        mask = x if x.shape[1] == 2 else x > 0
        return tuple(xp.nonzero(x)), x[mask], x[mask[:, 1]], x[..., None][mask], x.T[..., mask[:, 1]]

    wanted = jax.tree.map(lambda a: a.astype(np.int32) if a.dtype == np.int64 else a, select(x, np))
    assert_trees_equal(engine(traced(lambda x: select(x, ops), x))(x), wanted)


def test_a_mask_that_is_an_array_gives_a_fixed_size():
    graph = ir.trace(lambda x: x[X > 0], f32[2, 3])
    assert graph.get_output_node().type == f32[2]
    assert ir.evaluate(graph, [X]).tolist() == [2, 2]


@pytest.mark.parametrize("axis", [None, 0, -1])
@both_engines
def test_unique(engine, axis):
    x = np.random.default_rng(0).integers(0, 3 if axis is None else 2, (7, 4), np.int32)
    x[:, 3] = x[:, 1]
    got, unsorted = engine(traced(lambda x: (x.unique_all(axis=axis), x.unique(axis=axis, sorted=False)), x))(x)
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    for name, wanted in {
        "values": values,
        "indices": first,
        "inverse_indices": inverse.ravel(),
        "counts": counts,
    }.items():
        np.testing.assert_array_equal(got[name], wanted)
    np.testing.assert_array_equal(unsorted, np.take(x, np.sort(first), axis))


@pytest.mark.parametrize("x", [[np.nan, 0, -0.0, np.nan, -np.inf], []])
@both_engines
def test_unique_floats(engine, x):
    np.testing.assert_array_equal(engine(ir.trace(ops.unique, f32["n"]))(np.float32(x)), np.unique(np.float32(x)))


def suppress(boxes, scores, threshold, floor, most):
    def overlap(a, b):
        shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    kept = []
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if scores[i] > floor and all(overlap(boxes[i], boxes[j]) <= threshold for j in kept):
            kept.append(i)
    return kept[:most]


@pytest.mark.parametrize("count", [30, 0])
@both_engines
def test_non_max_suppression(engine, count):
    rng = np.random.default_rng(1)
    corners = rng.uniform(0, 4, (count, 2))
    boxes = np.float32(np.hstack([corners, corners + rng.uniform(1, 3, (count, 2))]))
    scores = np.float32(rng.uniform(size=(2, count)).round(1))

    def choose(boxes, scores):
        return boxes.non_max_suppression(scores[0], 0.3), boxes.non_max_suppression(scores, 0.4, 0.25, max_count=6)

    one, both = engine(ir.trace(choose, f32["n", 4], f32[2, "n"]))(boxes, scores)
    assert one.tolist() == suppress(boxes, scores[0], 0.3, -1, None)
    assert both.tolist() == [[row, i] for row in range(2) for i in suppress(boxes, scores[row], 0.4, 0.25, 6)]


@both_engines
def test_a_count_is_a_size(engine):
    def body(x, k):
        return ops.arange(n=k), ops.ones(f32[k, 2]).sum() / k.as_size(), x[:k], x[-k:], x[k::-2], x[x > 1].mean()

    run, x = engine(ir.trace(body, f32["n"], i32)), np.float32([1, 2, 3, 4])
    for k in (3, 9):
        wanted = np.arange(k, dtype=np.int32), np.float32(2), x[:k], x[-k:], x[k::-2], np.float32(3)
        assert_trees_equal(run(x, k), wanted)


@pytest.mark.parametrize(
    ("count", "message"),
    [(-1, "may not be negative, got -1"), (2**40, "over the limit"), (2**63 - 1, "over the limit")],
)
@both_engines
def test_an_impossible_count_is_an_error(engine, count, message):
    with pytest.raises(ir.Error, match=rf"test_selections.py:\d+.*{message}"):
        engine(ir.trace(lambda k: ops.zeros(f32[k]), i64))(count)


@both_engines
def test_sizes_that_do_not_fit_name_the_node_and_the_sizes(engine):
    with pytest.raises(ir.RunError, match=r"(?=.*k\d+ = 2)(?=.*\(Add, ).*do not broadcast"):
        engine(ir.trace(lambda x: x[x > 1] + x, f32[3]))([1, 2, 3])


@both_engines
def test_masked_set(engine):
    run = engine(ir.trace(lambda x, v: (x.masked_set(x > 0, v), x.masked_set(x[:, 0] == 0, 7.0)), f32[2, 3], f32["k"]))
    first, second = X.copy(), X.copy()
    first[X > 0], second[0] = [8, 9], 7
    assert_trees_equal(run(X, [8, 9]), (first, second))
    with pytest.raises(ir.RunError, match="values for 3 places"):
        run(X, [1, 2, 3])


def test_a_masked_read_for_a_masked_write_is_one_program(tmp_path):
    graph = ir.trace(lambda x, w: x.masked_set(x > 0, x[x > 0].log() * w).sum(), f32["n"], f32)
    f, x = lower.compile(graph), np.float32([-1, 0, 2, 4])
    value, (by_x, by_w) = jax.jit(jax.value_and_grad(f, (0, 1)))(x, np.float32(3))
    np.testing.assert_allclose([value, by_w, *by_x], [3 * np.log(8) - 1, np.log(8), 1, 1, 1.5, 0.75], rtol=1e-6)
    np.testing.assert_allclose(ir.evaluate(graph, [x, 3]), value, rtol=1e-6)
    lower.export(graph, tmp_path / "m.lowered", ["cpu"])
    np.testing.assert_allclose(lower.load_exported(tmp_path / "m.lowered")(x, 3), value, rtol=1e-6)


@both_engines
def test_a_write_that_mixes_places_is_not_rewritten(engine):
    graph = ir.trace(lambda x: x.masked_set(x > 0, x[x > 0].cum_sum(0)), f32[4])
    assert engine(graph)([1, -5, 2, 3]).tolist() == [1, -5, 3, 6]


@both_engines
def test_stages_draw_as_one_program_does(engine):
    def body(x, staged):
        before = ops.random_normal(f32[2]) + ops.cond(x[0] > 0, lambda: ops.random_normal(f32), lambda: x[0])

        def step(total, item):
            return total + (x[x > item].sum() if staged else (x > item).where(x, 0).sum()) * ops.random_normal(f32), ()

        total = ops.iterate(step, x[0], x.array_to_vector())[0]
        return before, total, ops.random_normal(f32[ops.nonzero(x).shape[1] if staged else 3])

    staged, whole = (ir.trace(lambda x, staged=staged: body(x, staged), f32[3]) for staged in (True, False))
    assert_trees_equal(engine(staged)([1, 2, 3], key=5), ir.evaluate(whole, [[1, 2, 3]], key=5), slack=8)


@both_engines
def test_sizes_inside_calls_branches_and_loops(engine):
    positive = ir.trace(lambda x: x[x > 0], f32["m"])

    def body(x, flag):
        chosen = ops.cond(flag, lambda: ops.call(positive, [x]), lambda: ops.call(positive, [-x]))
        return ops.while_loop(lambda s: s.sum() > 5, lambda s: s[s < s.max()], chosen)

    run = engine(ir.trace(body, f32["n"], bit))
    assert [run([1, -2, 3, 9, 4], flag).tolist() for flag in (True, False)] == [[1, 3], [2]]


@both_engines
def test_the_first_check_fails_first(engine):
    graph = ir.trace(lambda x, i: (ops.arange(n=x[i]), x[i + 9]), i32[2], i32)
    with pytest.raises(ir.RunError, match="index 5 is out of range"):
        engine(graph)([1, 2], 5)
    f = lower.compile(graph, checks="status")
    with pytest.raises(ir.RunError, match="index 9 is out of range"):
        f.raise_if_failed(f([1, 2], 0)[1])


def test_on_node_sees_every_node_once():
    graph, seen = ir.trace(lambda x: x[x > 1] * 2, f32[3]), []
    assert ir.evaluate(graph, [[1, 2, 3]], lambda node, _: seen.append(node)).tolist() == [4, 6]
    assert seen == graph.get_nodes()


def test_a_known_count_compiles_nothing():
    f = lower.compile(ir.trace(lambda x, y: x[x > 0] + y[x > 0], f32[3], f32[3]))
    f(np.float32([1, 0, 1]), np.ones(3, np.float32))
    with compilations() as compiled:
        assert f(np.float32([0, 2, 3]), np.ones(3, np.float32)).tolist() == [3, 4]
    assert not compiled


def test_grad_goes_through_stages_and_other_transforms_name_the_node(tmp_path):
    graph = ir.trace(lambda x: (x[: x[0].cast(i32)] ** 2).mean(), f32["n"])
    f, x = lower.compile(graph), np.float32([2, -1, 3])
    assert jax.grad(f)(x).tolist() == [2, -1, 0]
    attempts = [lambda: jax.jit(f)(x), lambda: jax.vmap(f)(x[None]), lambda: lower.export(graph, tmp_path / "a")]
    for attempt in [*attempts, lambda: f.lower(f32[3]), lambda: lower.compile(graph, buckets={"n": [4]}).warmup()]:
        with pytest.raises(ir.UnsupportedError, match=r"\(ToSize, test_selections.py:\d+\).*depends on data"):
            attempt()
