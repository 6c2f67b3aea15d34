"""`resize` and `grid_sample`, against PyTorch's. The ONNX tests hold their other attributes to ONNX Runtime."""

import itertools

import numpy as np
import pytest

import ir
from ir import bit, f32, f64, i32, ops
from ir.formats.text import dumps, loads
from tests.support.engines import both_engines
from tests.support.torch_references import assert_gradients_like_torch, assert_like_torch, traced

random = np.random.default_rng(0)


def floats(*shape):
    return random.normal(size=shape).astype(np.float32)


def functional():
    return pytest.importorskip("torch").nn.functional


AS_PILLOW = {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}
# PyTorch's options, and ours.
MODES = [
    ({}, {}),
    ({"mode": "nearest-exact"}, {"coordinates": "half_pixel", "rounding": "round_prefer_ceil"}),
    ({"mode": "bilinear"}, {"mode": "bilinear"}),
    ({"mode": "bilinear", "align_corners": True}, {"mode": "linear", "coordinates": "align_corners"}),
    ({"mode": "bicubic"}, {"mode": "cubic"}),
    ({"mode": "bilinear", "antialias": True}, {"mode": "linear", **AS_PILLOW}),
    ({"mode": "bicubic", "antialias": True}, {"mode": "bicubic", **AS_PILLOW}),
]


def resizers(theirs, ours):
    sizes, scales = [(3, 10), (1, 7), (14, 2)], [(2, 3), (0.6, 1.7)]

    def with_nodes(x):
        return [x.resize(each, **ours) for each in sizes] + [x.resize(scales=each, **ours) for each in scales]

    def with_tensors(x):
        interpolate = functional().interpolate
        by_size = [interpolate(x, each, **theirs) for each in sizes]
        return by_size + [interpolate(x, scale_factor=each, **theirs) for each in scales]

    return with_nodes, with_tensors


@both_engines
@pytest.mark.parametrize(("theirs", "ours"), MODES, ids=str)
def test_resize(engine, theirs, ours):
    assert_like_torch(engine, *resizers(theirs, ours), floats(2, 2, 5, 7))


@pytest.mark.parametrize(("theirs", "ours"), MODES[::2], ids=str)
def test_gradients_of_resize(theirs, ours):
    assert_gradients_like_torch(*resizers(theirs, ours), floats(1, 2, 5, 7))


@both_engines
@pytest.mark.parametrize(
    ("given", "options", "wanted"),
    [
        (np.uint8([0, 0, 255, 255]), {"scales": [2], "mode": "cubic"}, [0, 0, 0, 58, 197, 255, 255, 255]),
        (np.int32([2**30, 2**30 + 4]), {"sizes": [4], "mode": "linear"}, 2**30 + np.array([0, 1, 3, 4])),
        (np.array([True, False]), {"sizes": [3]}, [True, True, False]),
        (np.float32([[1, 2], [3, 4]]), {"sizes": [1], "axes": [0], "mode": "linear"}, [[2, 3]]),
        (np.float32([1, np.nan]), {"scales": [2], "mode": "linear", "coordinates": "asymmetric"}, [1, *[np.nan] * 3]),
        (np.float32([0, 4, 8]), {"sizes": [3], "mode": "linear", "region": [(0.25, 1.25)], "fill": -1}, [2, 6, -1]),
        (np.float32([1, 2]), {"sizes": [0], "mode": "linear", "antialias": True}, []),
        (np.float32([]), {"scales": [2]}, []),
    ],
)
def test_edge_cases_of_resize_through_the_text_form(engine, given, options, wanted):
    found = engine(loads(dumps(traced(lambda x: x.resize(**options), given))))(given)
    np.testing.assert_array_equal(np.asarray(found), np.array(wanted, given.dtype), strict=True)


@both_engines
def test_resize_with_open_dimensions(engine):
    graph = ir.trace(lambda x, like: (x.resize(like.shape), x.resize(scales=[1, 1.5])), f32["h", "w"], f32[2, "m"])
    assert str(graph.get_output_node().type) == "(f32[2,m], f32[h,(3*w)//2])"
    first, second = engine(graph)(np.float32([[1, 2]]), floats(2, 4))
    assert (first.tolist(), second.tolist()) == ([[1, 1, 2, 2]] * 2, [[1, 1, 2]])


@pytest.mark.parametrize(
    ("of", "options", "message"),
    [
        (f32[4], {}, "expected sizes, scales or both"),
        (f32[4], {"sizes": [2, 2]}, "rank 2 or more"),
        (f32[4, 4], {"sizes": [2, 2], "axes": [0]}, "sizes needs one entry for each of 1 axes, got 2"),
        (f32[4], {"scales": [0]}, "the scales must be positive"),
        (f32[4], {"scales": [np.nan]}, "the scales must be positive"),
        (f32[4], {"sizes": [2], "mode": "area"}, "expected one of 'nearest', 'linear', 'cubic', got 'area'"),
        (f32[4], {"sizes": [2], "region": [[0]]}, r"finite \(start, end\) pairs"),
        (f32[4], {"sizes": [2], "region": [[0, 1]], "coordinates": "asymmetric"}, "takes no coordinates"),
        (f32[0], {"sizes": [2]}, "cannot make 2 elements from the empty axis 0"),
        (bit[4], {"sizes": [2], "mode": "linear"}, "expected integers or floats"),
        (f32[4], {"sizes": [2**30]}, "raise ir.limits.unpacked_bytes"),
        (f32[4], {"sizes": [2], "scales": [1e-320], "mode": "linear", "antialias": True}, "unpacked_bytes"),
    ],
)
def test_refusals_of_resize(of, options, message):
    with pytest.raises(ir.GraphError, match=message):
        ir.trace(lambda x: x.resize(**options), of)


def samplers(mode):
    choices = list(itertools.product(["zeros", "border", "reflection"], [False, True]))
    return (
        lambda x, grid: [ops.grid_sample(x, grid, mode, *each) for each in choices],
        lambda x, grid: [functional().grid_sample(x, grid, mode, *each) for each in choices],
    )


@both_engines
@pytest.mark.parametrize(
    ("mode", "space"), [("nearest", (5, 6)), ("bilinear", (1, 6)), ("bicubic", (5, 6)), ("bilinear", (3, 4, 2))]
)
def test_grid_sample(engine, mode, space):
    grid = 1.5 * floats(2, *[3] * len(space), len(space))
    assert_like_torch(engine, *samplers(mode), floats(2, 3, *space), grid)


@pytest.mark.parametrize("mode", ["bilinear", pytest.param("bicubic", marks=pytest.mark.slow)])
def test_gradients_of_grid_sample(mode):
    assert_gradients_like_torch(*samplers(mode), floats(1, 2, 4, 5), floats(1, 3, 2, 2))


@both_engines
def test_grid_sample_at_a_list_of_points_with_open_dimensions(engine):
    def both(x, grid):
        return ops.grid_sample(x, grid, align_corners=True), ops.grid_sample(x, grid, "nearest", align_corners=True)

    graph = ir.trace(both, f32[None, 1, "w"], f32["n", "p", 1])
    assert graph.get_output_node().type.elements[0] == f32["n", 1, "p"]
    linear, nearest = engine(graph)(np.float32([[[2, 4, 8]]]), np.float32([-1, -0.5, 0.5, 1.5, np.nan])[None, :, None])
    np.testing.assert_array_equal(linear, [[[2, 3, 6, 4, np.nan]]])
    np.testing.assert_array_equal(nearest, [[[2, 2, 8, 8, 0]]])


@pytest.mark.parametrize(
    ("image", "grid", "message"),
    [
        (f32[1, 2, 4, 4], f32[1, 3, 3, 3], r"expected a grid \[batch, \*points, 2\]"),
        (f32[2, 2, 4, 4], f32[1, 3, 3, 2], "the batch sizes differ, 2 and 1"),
        (f32[1, 2, 4, 4], f64[1, 3, 3, 2], "scalar types differ"),
        (i32[1, 2, 4, 4], f32[1, 3, 3, 2], "expected floats"),
        (f32[4, 4], f32[1, 3, 3, 2], "rank 3 or more"),
        (f32[1, 2, 0, 4], f32[1, 3, 3, 2], "elements along each spatial axis"),
    ],
)
def test_refusals_of_grid_sample(image, grid, message):
    with pytest.raises(ir.GraphError, match=message):
        ir.trace(lambda x, grid: ops.grid_sample(x, grid), image, grid)
