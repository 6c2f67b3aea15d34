"""Calls with buckets: exact results from few programs, on every kind of model."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
import lower
from ir import f32, i32, ops
from ir.core.registry.table import scope
from lower.cli import main
from tests.support.compilations import compilations
from tests.support.trees import assert_trees_equal


def numbers(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def summary(x):
    return x.mean([1]), x.softmax(1)[:, ::-1]


SUMMARY = ir.trace(summary, f32["batch", "length"])


def step(cache, new, mask):
    present = ops.concatenate([cache, new], 1)
    return {"score": (present * mask).mean(), "present": present}


STEP = ir.trace(step, f32[2, "past"], f32[2, "seq"], f32[2, "total"])


def assert_exact(function, graph, *inputs):
    assert_trees_equal(function(*inputs), ir.evaluate(graph, inputs))


def test_automatic_buckets_double_and_leave_a_batch_of_1():
    f = lower.compile(SUMMARY, buckets="auto")
    with compilations() as events:
        for length in range(2, 129, 7):
            assert_exact(f, SUMMARY, numbers(1, length))
        assert len(events) == 3 and isinstance(f(jax.device_put(numbers(1, 50)))[1], np.ndarray) and len(events) == 3
    assert [x.data.shape for batch in (1, 3) for x in f.pad(numbers(batch, 33))] == [(1, 64), (4, 64)]


def generate(f, steps, start=None):
    cache, scores = np.zeros((2, 0), np.float32) if start is None else start, []
    for number in range(steps):
        result = f(cache, np.full((2, 1), number, np.float32), np.ones((2, cache.shape[1] + 1), np.float32))
        scores.append(float(result["score"]))
        before, cache = cache, result["present"]
    return scores, before, cache


def test_a_cache_and_its_mask_share_their_buckets():
    f = lower.compile(STEP, buckets={"past": "auto", "total": "auto"})
    generate(f, 1)  # A mask of 1 is not padded.
    with compilations() as events:
        scores, _, cache = generate(f, 100)
    assert scores == pytest.approx(np.arange(100) / 2) and cache.tolist() == [list(range(100))] * 2
    assert len(events) == 3


def test_a_result_stays_on_the_device_and_is_updated_in_place():
    f = lower.compile(STEP, buckets={"past": [8], "total": [8]}, on_device="present", donate="cache")
    _, _, cache = generate(f, 3)
    address, old = cache.data.unsafe_buffer_pointer(), np.asarray(cache)
    _, before, after = generate(f, 1, cache)
    assert before.data.is_deleted() and after.data.unsafe_buffer_pointer() == address
    assert (old.tolist(), np.asarray(after).tolist()) == ([[0, 1, 2]] * 2, [[0, 1, 2, 0]] * 2)
    with pytest.raises(ir.InputError, match="did you mean 'present'"):
        generate(lower.compile(STEP, buckets={"past": [8], "total": [8]}, on_device="presnet"), 1)


def test_warmup_foresees_a_cache_up_to_its_last_bucket():
    f = lower.compile(STEP, buckets={"past": [2, 4], "total": [5]}, strict=True)
    f.warmup(seq=1)
    with compilations() as events:
        assert generate(f, 5)[0] == [0, 0.5, 1, 1.5, 2]
    assert not events
    with pytest.raises(ir.InputError, match="no program is foreseen"):
        generate(f, 6)


def test_sizes_that_the_graph_refuses_or_broadcasts_get_what_they_get_without_buckets():
    f = lower.compile(STEP, buckets={"past": [8], "seq": [4], "total": [8]})
    assert_exact(f, STEP, numbers(2, 3), numbers(2, 2), numbers(2, 1))
    with pytest.raises(ir.InputError, match="do not broadcast"):
        f(numbers(2, 3), numbers(2, 2), numbers(2, 4))
    with pytest.raises(ir.InputError, match="expected f32"):
        f(numbers(3, 3), numbers(2, 2), numbers(2, 5))
    with pytest.raises(ir.InputError, match="empty axis"):
        lower.compile(ir.trace(ops.max, f32["n"]), buckets={"n": [4]})([])


def test_unknown_dimensions_and_containers_are_padded_too():
    graph = ir.trace(lambda t: (t["a"].mean(), t["b"][-1]), ir.named_tuple_type({"b": i32[None], "a": f32[None]}))
    f = lower.compile(graph, buckets="auto")
    with compilations() as events:
        for length in 2, 9:
            table = {"a": numbers(length + 1), "b": np.arange(length)}
            assert_exact(f, graph, table)
            assert_trees_equal(f(*f.pad(table)), f(table))
    assert len(events) == 1


def test_a_training_step_compiles_once_for_a_bucket():
    def loss(x, y):
        return ((x @ ops.parameter("w", np.float32([1, 2]))) / y - 1).square().mean()

    graph = ir.trace(loss, f32["batch", 2], f32["batch"])
    f, exact = lower.compile(graph, buckets="auto"), lower.compile(graph)
    gradient, batches = jax.jit(jax.grad(f.apply)), [(numbers(n, 2), numbers(n) + 4) for n in (5, 6, 8)]
    with compilations() as events:
        found = [gradient(f.parameters, *f.pad(*batch)) for batch in batches]
    assert len(events) == 1
    assert_trees_equal(found[1], jax.grad(exact.apply)(exact.parameters, *batches[1]))
    with pytest.raises(jax.errors.JaxRuntimeError, match="disagree on the size batch"):
        jax.block_until_ready(gradient(f.parameters, f.pad(*batches[0])[0], f.pad(*batches[1])[1]))
        jax.effects_barrier()


def test_a_result_of_traced_sizes_comes_with_its_mask():
    f = lower.compile(ir.trace(lambda x: x[1:].exp(), f32["n"]), buckets={"n": [8]})
    result = jax.jit(f)(*f.pad(np.zeros(4)))
    assert result.shape == (3,) and jnp.where(result.mask, result.data, 0).sum() == 3


def test_an_op_without_a_rule_is_refused_unless_the_user_vouches_for_the_padding():
    graph = ir.trace(lambda x: lower.wrap(jnp.sum)(x.exp()) + x.mean(), f32["n"])
    with pytest.raises(ir.UnsupportedError, match=r"test_buckets.py:\d+\): it cannot be exact.*padding=.*pad_values"):
        lower.compile(graph, buckets="auto")(numbers(3))
    assert_exact(lower.compile(graph, buckets="auto", pad_values=-np.inf), graph, numbers(3))
    doubled = ir.trace(lower.wrap(lambda x: jnp.concatenate([x, x])), f32["n"])
    with pytest.raises(ir.UnsupportedError, match="cannot be exact"):
        lower.compile(doubled, buckets="auto", pad_values=0)(numbers(3))


@pytest.mark.parametrize(
    ("padding", "kernel"),
    [
        ("elementwise", lambda x, w: w / x),
        ("rows", lambda x, w: w * x / x.sum(1, keepdims=True)),
        (1, lambda x, w: w * x.prod(0)),
    ],
)
def test_a_custom_op_declares_its_rule(padding, kernel):
    with scope():
        op = lower.register_op("Mine", kernel, inputs=["x: float", "w: float"], outputs=["y: float"], padding=padding)
    graph = ir.trace(lambda x: op(x, ops.parameter("w", np.float32(2))).sin().sum(), f32["n", 2])
    padded, x = lower.compile(graph, buckets={"n": [8]}, pad_values=np.nan), numbers(3, 2)
    found, expected = (jax.value_and_grad(f.apply, (0, 1))(f.parameters, x) for f in (padded, lower.compile(graph)))
    assert_trees_equal(found, expected, slack=10)


def test_a_bad_rule_is_refused():
    with pytest.raises(ir.DefinitionError, match="padding: expected"):
        lower.wrap(jnp.sum, padding="sum")


def positive_mean(x):
    return (x[x > 0].log() * ops.parameter("w", np.float32(2))).mean()


def test_a_size_with_a_bound_needs_no_stage(tmp_path):
    graph, rows = ir.trace(positive_mean, f32["n"]), np.float32([[1, -1, 4], [2, 8, 0]])
    f, wanted = lower.compile(graph), np.log([4, 16])
    np.testing.assert_allclose(jax.jit(jax.vmap(f))(rows), wanted, 1e-6)
    assert jax.jit(jax.grad(f))(rows[0]).tolist() == [1, 0, 0.25]
    for options in {}, {"signatures": [{"n": 3}]}, {"buckets": {"n": [4]}}:
        lower.export(graph, tmp_path / "a.lowered", ["cpu"], **options)
        np.testing.assert_allclose(lower.load_exported(tmp_path / "a.lowered")(rows[1]), wanted[1], 1e-6)


def test_a_result_of_a_traced_count_is_refused_or_padded():
    graph, x = ir.trace(lambda x: x[x > 0], f32[3]), np.float32([1, -1, 4])
    with pytest.raises(ir.UnsupportedError, match=r"Compress, test_buckets.py.*on_device"):
        jax.jit(lower.compile(graph))(x)
    assert np.asarray(jax.jit(lower.compile(graph, buckets="auto", on_device=True))(x)).tolist() == [1, 4]


def test_later_stages_are_bucketed():
    def spread(x):
        frames = ops.arange(n=x.sum().cast(i32), scalar_type=f32)
        return (frames[:, None] * x[x > 0]).mean([1]) + ops.random_uniform(type=frames.type)

    graph = ir.trace(spread, f32["n"])
    f = lower.compile(graph, buckets="auto")
    with compilations() as events:
        for length in 3, 7, 20:
            x = np.float32([0, *[1.5] * length])
            assert_trees_equal(f(x, key=1), ir.evaluate(graph, [x], key=1))
    assert len(events) == 2


def test_many_sizes_without_buckets_warn_once(monkeypatch):
    monkeypatch.setattr("lower.calls.dispatch._MANY_SIZES", 3)
    f = lower.compile(ir.trace(ops.sum, f32["n"]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length in 1, 1, 2, 3, 4:
            f(np.ones(length))
    assert [(each.filename, 'buckets="auto"' in str(each.message)) for each in caught] == [(__file__, True)]


def test_the_cache_on_disk_serves_another_size(tmp_path):
    lower.compile(SUMMARY, buckets="auto", cache=tmp_path)(numbers(1, 5))
    with compilations() as events:
        assert_exact(lower.compile(SUMMARY, buckets="auto", cache=tmp_path), SUMMARY, numbers(1, 9))
    assert not events


def test_an_artifact_holds_masked_modules(tmp_path, monkeypatch):
    buckets = {"past": [4], "seq": [1], "total": [4]}
    lower.export(STEP, path := tmp_path / "a.lowered", buckets=buckets, gradient=True)
    assert_exact(lower.load_exported(path), STEP, numbers(2, 9), numbers(2, 2), numbers(2, 11))
    monkeypatch.setattr("lower.artifacts.contents._Reader._read_graph", lambda *_: pytest.fail("lowered again"))
    f, inputs = lower.load_exported(path, strict=True), (numbers(2, 1), numbers(2, 1), numbers(2, 2))
    with compilations() as events:
        assert generate(f, 4)[0] == [0, 0.5, 1, 1.5]
    assert len(events) == 1
    np.testing.assert_allclose(jax.grad(lambda x: f(x, *inputs[1:])["score"])(inputs[0]), inputs[2][:, :1] / 4, 1e-6)
    with pytest.raises(ir.InputError, match="a list of sizes for each name"):
        lower.export(STEP, path, buckets="auto")


def test_another_artifact_is_padded_from_its_graph_if_that_can_be_read(tmp_path):
    lower.export(SUMMARY, path := tmp_path / "a.lowered", ["cpu"], signatures=[{"batch": 1, "length": 8}])
    assert_exact(lower.load_exported(path, buckets={"length": [8]}), SUMMARY, numbers(1, 3))
    with scope():
        twice = lower.register_op("Twice", lambda x: 2 * x, inputs=["x: float"], outputs=["y: float"])
        lower.export(ir.trace(lambda x: twice(x), f32["n"]), path, ["cpu"], signatures=[{"n": 8}])
    with pytest.warns(RuntimeWarning, match="cannot be padded exactly.*Twice"):
        assert lower.load_exported(path, buckets={"n": [8]}, pad_values=0)([1, 2]).tolist() == [2, 4]


def test_an_onnx_model_without_an_open_graph_needs_pad_values():
    pytest.importorskip("onnx")
    from tests.lower.onnx.building import parse

    proto = parse("g (float[n, 1, m] x) => (float[n, m] y) { y = Squeeze(x) }")
    with pytest.raises(ir.UnsupportedError, match=r"(?s)Squeeze.*needs fixed sizes.*pad_values"):
        lower.onnx.load(proto, buckets="auto")(numbers(3, 1, 2))
    assert lower.onnx.load(proto, buckets="auto", pad_values=0)(numbers(3, 1, 2))["y"].shape == (3, 2)


def test_an_onnx_input_that_joins_the_signature_goes_with_buckets():
    pytest.importorskip("onnx")
    from tests.lower.onnx.building import parse

    model = lower.onnx.load(parse("g (float[n, 2] x, int64[1] a) => (y) { y = ReduceMean(x, a) }"), buckets="auto")
    for axis in 0, 1:
        np.testing.assert_allclose(model(numbers(3, 2), [axis])["y"], numbers(3, 2).mean(axis, keepdims=True), 1e-6)


def test_the_commands_take_buckets(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ir.save(ir.trace(ops.mean, f32["n"]), "m.ir")
    np.save("x.npy", np.float32([1, 2, 6]))
    assert main(["export", "m.ir", "--buckets", "n=4,8", "--platforms", "cpu"]) == 0
    for line in "m.ir x.npy --buckets auto", "m.lowered x.npy":
        assert main(f"run {line} --nocache -o y.npy".split()) == 0 and np.load("y.npy") == 3
    with compilations() as events:
        assert main(["bench", "m.ir", "--size", "n=2,3,7", "--buckets", "auto", "--calls", "9"]) == 0
    assert len(events) == 1 and "9 calls of 3 sizes" in capsys.readouterr().out
