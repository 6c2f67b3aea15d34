"""New arrays. A size may be open, as those of `x.shape` are, or a node that holds a count."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ir.core.node import Node
from ir.core.structures import tree_leaves
from ir.errors import GraphError, brief
from ir.numpy.dtypes import Device, Operand, graph_for, node_of, result_type
from ir.numpy.manipulation import as_shape, stack
from ir.types import Dim, array_type, f32, i32, scalar_for
from ir.types.formulas import Formula, maximum

_NUMBERS = (int, float, complex, np.number)


def asarray(obj: Any, /, *, dtype: Any = None, device: Device = None, copy: bool | None = None) -> Node:
    graph = graph_for(device, obj)
    if isinstance(obj, list | tuple) and any(isinstance(leaf, Node | Formula) for leaf in tree_leaves(tuple(obj))):
        scalar = dtype or result_type(*(leaf for leaf in tree_leaves(tuple(obj)) if not isinstance(leaf, list)))
        return stack([asarray(each, dtype=scalar, device=graph) for each in obj])
    obj = list(obj) if isinstance(obj, tuple | range) else obj
    if dtype is None:
        return graph.as_node(obj)
    scalar = scalar_for(dtype)
    if isinstance(obj, Node | Formula):
        return graph.as_node(obj, None if scalar.bits == 1 else scalar).astype(scalar)
    known = np.asarray(obj)
    if known.dtype.kind == "c" or (scalar.is_integer and known.dtype.kind != "f"):  # What would be lost is refused.
        return graph.as_node(obj, scalar)
    return graph.as_node(known.astype(scalar.dtype))


def from_dlpack(x: Any, /, *, device: Device = None, copy: bool | None = None) -> Node:
    return x if isinstance(x, Node) else graph_for(device).as_node(np.from_dlpack(x))


def zeros(shape: Dim | Sequence[Dim], *, dtype: Any = None, device: Device = None) -> Node:
    return graph_for(device, shape).zeros(array_type(as_shape(shape), scalar_for(dtype or f32)))


def ones(shape: Dim | Sequence[Dim], *, dtype: Any = None, device: Device = None) -> Node:
    return graph_for(device, shape).ones(array_type(as_shape(shape), scalar_for(dtype or f32)))


def full(shape: Dim | Sequence[Dim], fill_value: Operand, *, dtype: Any = None, device: Device = None) -> Node:
    return asarray(fill_value, dtype=dtype, device=graph_for(device, fill_value, shape)).broadcast_to(as_shape(shape))


def zeros_like(x: Operand, /, *, dtype: Any = None, device: Device = None) -> Node:
    x = node_of(x)
    return zeros(x.shape, dtype=dtype or x.dtype, device=x.device)


def ones_like(x: Operand, /, *, dtype: Any = None, device: Device = None) -> Node:
    x = node_of(x)
    return ones(x.shape, dtype=dtype or x.dtype, device=x.device)


def full_like(x: Operand, /, fill_value: Operand, *, dtype: Any = None, device: Device = None) -> Node:
    x = node_of(x)
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=x.device)


empty, empty_like = zeros, zeros_like


def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Device = None) -> Node:
    start, stop = (0, start) if stop is None else (start, stop)
    graph = graph_for(device, start, stop)
    if not isinstance(step, _NUMBERS) or step == 0:
        raise GraphError(f"arange: expected a fixed step other than 0, got {brief(step)}")
    given = [each.item() if isinstance(each, np.number) else each for each in (start, stop, step)]
    (start, stop, step), own = given, result_type(*given)
    if not own.is_integer:
        if not all(isinstance(each, _NUMBERS) for each in given):
            raise GraphError("arange: an open length needs integer bounds; scale the result instead")
        return asarray(np.arange(start, stop, step), dtype=dtype or own, device=graph)
    scalar = scalar_for(dtype or own)
    steps = (stop - start + step - (1 if step > 0 else -1)) // step
    length = steps.maximum(0) if isinstance(steps, Node) else maximum(steps, 0)
    if isinstance(start, int) and (start, step) == (0, 1) and not scalar.is_complex:
        return graph.arange(length, scalar)
    if isinstance(start, int) and isinstance(stop, int):
        return asarray(np.arange(start, stop, step), dtype=scalar, device=graph)
    return (graph.arange(length, own) * step + start).astype(scalar)


def linspace(
    start: Operand, stop: Operand, /, num: Any, *, dtype: Any = None, device: Device = None, endpoint: bool = True
) -> Node:
    graph, own = graph_for(device, start, stop), result_type(start, stop)
    scalar = scalar_for(dtype or (own if own.is_inexact else f32))
    if isinstance(start, _NUMBERS) and isinstance(stop, _NUMBERS) and isinstance(num, int):
        return asarray(np.linspace(start, stop, num, endpoint), dtype=scalar, device=graph)
    first, last = (asarray(each, dtype=scalar, device=graph) for each in (start, stop))
    steps = graph.arange(num, i32)
    gaps = (graph.from_size(steps.shape[0]) - int(endpoint)).maximum(1)
    share = steps.cast(scalar) / gaps.cast(scalar)
    return first * (1 - share) + last * share


def _diagonals(graph: Any, rows: Dim, columns: Dim) -> Node:
    """Gives each element the number of its diagonal."""
    numbers: Node = graph.arange(columns) - graph.arange(rows)[:, None]
    return numbers


def eye(n_rows: Dim, n_cols: Dim = None, /, *, k: int = 0, dtype: Any = None, device: Device = None) -> Node:
    numbers = _diagonals(graph_for(device), n_rows, n_rows if n_cols is None else n_cols)
    return numbers.equal(k).astype(dtype or f32)


def tril(x: Operand, /, *, k: int = 0) -> Node:
    x = node_of(x)
    return (_diagonals(x.graph, *_matrix_shape(x)) <= k).where(x, x.graph.zeros(x.scalar))


def triu(x: Operand, /, *, k: int = 0) -> Node:
    x = node_of(x)
    return (_diagonals(x.graph, *_matrix_shape(x)) >= k).where(x, x.graph.zeros(x.scalar))


def _matrix_shape(x: Node) -> tuple[Dim, Dim]:
    if x.ndim < 2:
        raise GraphError.at(x, f"expected a matrix or a batch of them, got {x.type}")
    return x.shape[-2], x.shape[-1]


def meshgrid(*arrays: Operand, indexing: Literal["xy", "ij"] = "xy") -> tuple[Node, ...]:
    if indexing not in ("xy", "ij"):
        raise GraphError(f"indexing: expected 'xy' or 'ij', got {brief(indexing)}")
    vectors, axes = [node_of(each).flatten() for each in arrays], list(range(len(arrays)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    shape = [vectors[axis].shape[0] for axis in axes]
    return tuple(
        x[:, *[None] * (len(axes) - 1 - axis)].broadcast_to(shape) for x, axis in zip(vectors, axes, strict=True)
    )
