"""Constants, ranges and random draws."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.formats.onnx.operators.common import cast, constant, counting, open_dims, require, require_table, widen
from ir.formats.onnx.sizes import as_size, elements, is_formula, prefer_known
from ir.formats.onnx.table import ElementType, Known, Site, Sizes, translates
from ir.formats.onnx.tensors import NumpyArray, scalar_of
from ir.formats.onnx.values import Tensor, building, known_value
from ir.ops.transforms import call_with_key
from ir.types import ScalarType, i64, is_size, u32


@translates("Constant")
def constant_node(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> NumpyArray:
    given = [each for each in (value, sparse_value) if each is not None]
    given += [np.array(each, np.float32) for each in (value_float, value_floats) if each is not None]
    given += [np.array(each, np.int64) for each in (value_int, value_ints) if each is not None]
    require(len(given) == 1, f"expected exactly one value, got {len(given)}")
    return given[0]


@translates("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Any = None) -> Any:
    return _filled(np.float32(0) if value is None else value.reshape(()), list(map(as_size, shape)))


def _filled(value: Any, shape: Sequence[Any]) -> Any:
    return (
        np.broadcast_to(value, shape)
        if all(map(is_size, shape))
        else Tensor(np.asarray(value)).node.broadcast_to(shape)
    )


@translates("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: ElementType = 0) -> Any:
    rows, columns = x.shape
    if not x.type.is_concrete:
        diagonals = building().arange(columns) - building().arange(rows)[:, None]
        return diagonals.equal(k).cast(scalar_of(dtype) if dtype else x.scalar)
    require_table(rows, columns)
    return np.eye(rows, columns, k, (scalar_of(dtype) if dtype else x.scalar).dtype)


@translates("Range", note="a fixed length from a run-time start stays dynamic")
def range_of(start: Tensor, limit: Tensor, delta: Known, *, stash_type: ElementType = 1) -> Any:
    step, dtype = delta.item(), start.scalar.dtype
    require(step != 0, "delta may not be 0")
    if start.known is None or limit.known is None:
        return _open_range(start, limit, step)
    first, last = (known_value(each, "the range").item() for each in (start, limit))
    if start.scalar.is_integer:
        return counting(first, last, step, dtype=np.int64).astype(dtype)
    working = dtype if dtype.itemsize > 2 else scalar_of(stash_type).dtype
    length = max(math.ceil((working.type(last) - working.type(first)) / working.type(step)), 0)
    return (working.type(first) + counting(length).astype(working) * working.type(step)).astype(dtype)


def _open_range(start: Tensor, limit: Tensor, step: Any) -> Node:
    first, last, scalar = start.node.reshape([]), limit.node.reshape([]), start.scalar
    if scalar.is_integer:
        count = (last - first if step > 0 else first - last).maximum(0)
        count = count if abs(step) == 1 else (count + (abs(step) - 1)) // abs(step)
    else:
        first, last = widen(first), widen(last)
        count = ((last - first) / step).ceil().cast(i64).maximum(0)
    if not is_formula(length := elements(count)[0]):
        prefer_known([start, limit], "the value of 'start' and 'limit'")
        length = as_size(count)
    steps = building().arange(length, first.scalar)
    return cast((steps if step == 1 else steps * step) + first, scalar)


def _uniform(shape: Sequence[int], scalar: ScalarType, low: float = 0.0, high: float = 1.0) -> Node:
    return building().random_uniform(type=scalar[tuple(shape)], low=low, high=high)


def _seeded(seed: float | None, draw: Callable[[], Node]) -> Node:
    """The numbers follow from the call's key and the seed together."""
    if seed is None:
        return draw()
    graph = building()
    (body,), captured = graph.close_over([draw], [])
    return call_with_key(graph.random(u32[2]) ^ np.array([seed], np.float64).view(np.uint32), captured, graph=body)


@translates("RandomUniform")
def random_uniform(*, shape: list[int], dtype: ElementType, low: float, high: float, seed: float | None = None) -> Node:
    return _seeded(seed, lambda: _uniform(shape, scalar_of(dtype), low, high))


@translates("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, low: float, high: float, dtype: ElementType = 0, seed: float | None = None
) -> Node:
    return _seeded(seed, lambda: _uniform(x.shape, scalar_of(dtype) if dtype else x.scalar, low, high))


@translates("RandomNormal")
def random_normal(
    *, shape: list[int], dtype: ElementType, mean: float, scale: float, seed: float | None = None
) -> Node:
    return _seeded(seed, lambda: building().random_normal(type=scalar_of(dtype)[tuple(shape)], mean=mean, stddev=scale))


@translates("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, mean: float, scale: float, dtype: ElementType = 0, seed: float | None = None
) -> Node:
    scalar = scalar_of(dtype) if dtype else x.scalar
    return _seeded(seed, lambda: building().random_normal(type=scalar[x.shape], mean=mean, stddev=scale))


@translates("Bernoulli")
def bernoulli(p: Node, *, dtype: ElementType = 0, seed: float | None = None) -> Node:
    return cast(_seeded(seed, p.random_bernoulli), scalar_of(dtype) if dtype else p.scalar)


@translates("Multinomial")
def multinomial(logits: Node, *, dtype: ElementType, sample_size: int, seed: float | None = None) -> Node:
    logits, (batch, classes) = widen(logits), open_dims(logits)
    uniform = _seeded(seed, lambda: _uniform([batch, sample_size, classes], logits.scalar, low=1e-30))
    return cast((logits[:, None] - (-uniform.log()).log()).argmax(2), scalar_of(dtype))


@translates("Dropout")
def dropout(
    site: Site, x: Tensor, ratio: Tensor | None = None, training_mode: Known | None = None, *, seed: int | None = None
) -> list[Any]:
    mask_dtype = np.dtype(bool) if site.version >= 10 else x.scalar.dtype
    is_training = training_mode is not None and bool(training_mode.item())
    rate = 0.0 if not is_training else 0.5 if ratio is None else float(known_value(ratio, "the ratio").item())
    if rate == 0:
        return [x, _filled(np.ones((), mask_dtype), x.shape)]
    require(0 < rate < 1, f"the ratio must be from 0 to below 1, got {rate}")
    is_kept = _seeded(seed, lambda: constant(1 - rate, widen(x.node).scalar).random_bernoulli(shape=x.shape))
    return [is_kept.where(x.node / (1 - rate), 0), is_kept]
