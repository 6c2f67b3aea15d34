"""NumPy's spelling on nodes: attributes, indices, `.at`, and libraries that are written for the array API."""

import random

import numpy as np
import pytest

import ir
import ir.numpy as xp
import lower
from ir import f32, i32, ops
from tests.support.engines import both_engines
from tests.support.trees import assert_trees_equal

X = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)


def random_key(seed):
    """Gives an index for `X`, in which arrays of at least 0 may also be given as nodes."""
    chooser, generator = random.Random(seed), np.random.default_rng(seed)
    shape, key = chooser.choice([(), (2,), (2, 3)]), []
    for size in X.shape:
        ends = [None, *range(-size, size + 1)]
        choices = [
            chooser.randrange(-size, size),
            slice(None),
            slice(chooser.choice(ends), chooser.choice(ends), chooser.choice([1, 2, -1])),
            generator.integers(0, size, shape[chooser.randint(0, len(shape)) :], np.int32),
            generator.integers(-size, size, shape[-1:]).tolist(),
        ]
        key.append(chooser.choice(choices))
    first = chooser.randint(0, 4)
    if chooser.random() < 0.5:
        key[first : chooser.randint(first, 4)] = [Ellipsis]
    if chooser.random() < 0.4:
        key.insert(chooser.randint(0, len(key)), None)
    return tuple(key)


def with_nodes(key):
    return tuple(ops.constant(i32[each.shape], each) if isinstance(each, np.ndarray) else each for each in key)


@both_engines
def test_indices_select_as_in_numpy(engine):
    keys = list(map(random_key, range(60)))
    graph = ir.trace(lambda x: tuple(x[with_nodes(key)] for key in keys), X)
    assert_trees_equal(engine(graph)(X), tuple(X[key] for key in keys))


@pytest.mark.parametrize(
    ("name", "ufunc"),
    [("add", np.add), ("subtract", np.subtract), ("multiply", np.multiply), ("min", np.minimum), ("set", None)],
)
def test_at_changes_a_copy_as_numpy_does(name, ufunc):
    for seed in range(80):
        key, expected = random_key(seed), X.copy()
        values = np.random.default_rng(seed).integers(1, 4, X[key].shape[seed % 3 :]).astype(np.float32)
        if ufunc is None:
            expected[key] = values
        else:
            ufunc.at(expected, key, np.broadcast_to(values, X[key].shape))
        graph = ir.trace(lambda x, v: getattr(x.at[with_nodes(key)], name)(v), X, values)  # noqa: B023
        np.testing.assert_array_equal(ir.evaluate(graph, [X, values]), expected, str(key))
        if seed < 4:
            np.testing.assert_array_equal(lower.compile(graph)(X, values), expected, str(key))


@both_engines
def test_masks_among_other_indices(engine):
    rows = np.array([True, False, True])
    graph = ir.trace(lambda x, m: (x[1, m], x[:, m, [0, 3]], x.at[x > 100].add(1), x.at[:, m].set(0)), X, rows)
    assert_trees_equal(
        engine(graph)(X, rows), (X[1, rows], X[:, rows, [0, 3]], X + (X > 100), X * ~rows[:, None, None])
    )


@both_engines
def test_a_slice_at_a_computed_offset_has_a_fixed_size(engine):
    graph = ir.trace(lambda x, i: (x[i : i + 3], x[2 * i : 2 * (i + 1)], x.at[i : i + 2].set(-1)), f32["n"], i32)
    assert [of.shape for of in graph.get_output_node().type.members] == [(3,), (2,), ("n",)]
    window, block, changed = engine(graph)(np.arange(6), 2)
    assert (window.tolist(), block.tolist(), changed.tolist()) == ([2, 3, 4], [4, 5], [0, 1, -1, -1, 4, 5])
    with pytest.raises(ir.RunError, match="out of range"):
        engine(graph)(np.arange(6), 4)


def test_nodes_have_the_attributes_of_arrays():
    def build(x):
        assert (x.dtype, x.ndim, x.size, x.mT.shape) == (xp.float32, 2, 3 * x.shape[0], (3, "n"))
        assert x.__array_namespace__() is xp and not hasattr(x.graph.as_node((x, x)), "dtype")
        return x.sum(axis=0), x.mean(axis=(0, 1), keepdims=True), x.astype(np.int8).reshape(-1), x.transpose(1, 0)

    x = X[0, 0, :, :3]
    expected = x.sum(axis=0), x.mean(keepdims=True), x.astype(np.int8).reshape(-1), x.T
    assert_trees_equal(ir.evaluate(ir.trace(build, f32["n", 3]), [x]), expected)


@both_engines
def test_the_namespace_takes_open_sizes(engine):
    def build(xp, x):
        n = x.shape[0]
        return (
            *(xp.roll(x, 1, axis=0), xp.tile(x, (2, 1)), xp.repeat(x, 2, axis=0), xp.sort(x, axis=0), xp.flip(x)),
            *(xp.tril(x @ x.T) + xp.eye(n, dtype=x.dtype), xp.std(x, axis=0, correction=1), xp.diff(x, axis=0)),
            xp.linspace(0, 1, n, dtype=x.dtype) + xp.arange(n, dtype=x.dtype),
            xp.linalg.solve(x @ x.T + xp.eye(n, dtype=x.dtype), x),
            xp.fft.fftshift(xp.fft.rfft(x, axis=0), axes=0),
        )

    function = engine(ir.trace(lambda x: build(xp, x), f32["n", 2]))
    for rows in 2, 5:
        x = np.random.default_rng(rows).normal(size=(rows, 2)).astype(np.float32)
        assert_trees_equal(function(x), build(np, x), slack=10)


def test_isin_inverts_and_finds_no_nan():
    graph = ir.trace(lambda x: xp.isin(x, x[1:], invert=True), f32[3])
    assert ir.evaluate(graph, [[1, 2, np.nan]]).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, k: xp.add(x, k), "no common type for f32 and i32"),
        (lambda x, k: xp.divide(k, k), "divide: expected a real floating or complex floating type"),
        (lambda x, k: x[k, k, k], "too many indices"),
        (lambda x, k: x[[0, 2], [0, 1]], "out of range for a size of 2"),
        (lambda x, k: x[x[0], k], "integers"),
        (lambda x, k: xp.squeeze(x, 0), "axes of size 1"),
        (lambda x, k: xp.zeros(3, device="cpu"), "expected a node's .device"),
    ],
)
def test_a_call_without_a_meaning_is_refused(build, message):
    with pytest.raises(ir.GraphError, match=message):
        ir.trace(build, f32[2, 3], i32[3])


@pytest.mark.parametrize("batch", [2, "n"])
def test_einops_works_on_nodes(batch):
    from einops import array_api as einops

    def build(x):
        packed, shapes = einops.pack([x, x[:, 0]], "b * w")
        return (
            einops.rearrange(x, "b c (h s) w -> b (s c) h w", s=2),
            einops.rearrange([x, x + 1], "k b c h w -> (b k) w (c h)"),
            einops.reduce(x, "b c (h 2) w -> b h c", "max"),
            einops.reduce(x, "b ... -> b", "mean"),
            einops.repeat(x, "b c h w -> b c (h 2) w k", k=3),
            packed,
            *einops.unpack(packed, shapes, "b * w"),
        )

    assert_trees_equal(ir.evaluate(ir.trace(build, f32[batch, 3, 4, 5]), [X]), build(X))
