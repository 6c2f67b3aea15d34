"""Statistics and other functions along axes."""

from typing import Any

from ir.core.node import Node
from ir.errors import GraphError
from ir.numpy.dtypes import Operand, node_of
from ir.numpy.elementwise import checked
from ir.numpy.manipulation import Axes, along, axes_of, concat
from ir.types import bit, f32, f64, i32, u32
from ir.types.dimensions import normalize_axis, product


def summand(x: Operand, dtype: Any) -> Node:
    """Bits and narrow integers add up in 32 bits."""
    x = node_of(x)
    if dtype is None and not x.dtype.is_inexact and x.dtype.bits < 32:
        dtype = u32 if x.dtype.kind == "unsigned" else i32
    return checked("a sum or a product", "numeric", x if dtype is None else x.astype(dtype))[0]


def sum(x: Operand, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Node:
    return summand(x, dtype).sum(axis, keepdims=keepdims)


def prod(x: Operand, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Node:
    return summand(x, dtype).prod(axis, keepdims)


def max(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Node:
    return node_of(x).max(axis, keepdims)


def min(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Node:
    return node_of(x).min(axis, keepdims)


def mean(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Node:
    return node_of(x).mean(axis, keepdims)


def var(x: Operand, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Node:
    x = node_of(x)
    plain = x.var(axis, keepdims)
    if not correction:
        return plain
    terms = x.graph.from_size(product(x.shape[each] for each in axes_of(axis, x.ndim)), f64 if x.dtype is f64 else f32)
    return plain * (terms / (terms - float(correction)).maximum(0)).astype(x.dtype)


def std(x: Operand, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Node:
    return var(x, axis=axis, correction=correction, keepdims=keepdims).sqrt()


def all(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Node:
    return node_of(x).astype(bit).all(axis, keepdims)


def any(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Node:
    return node_of(x).astype(bit).any(axis, keepdims)


def count_nonzero(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Node:
    return sum(node_of(x).astype(bit), axis=axis, keepdims=keepdims)


def _position(op: str, x: Node, axis: int | None, keepdims: bool) -> Node:
    if axis is not None:
        return x.graph.apply(op, [x], {"axis": axis, "keepdims": keepdims})
    found = x.graph.apply(op, [x.flatten()], {"axis": 0})
    return found.reshape([1] * x.ndim) if keepdims else found


def argmax(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Node:
    return _position("Argmax", node_of(x), axis, keepdims)


def argmin(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Node:
    return _position("Argmin", node_of(x), axis, keepdims)


def _cumulative(op: str, x: Node, axis: int | None, initial: int | None) -> Node:
    if axis is None and x.ndim != 1:
        raise GraphError.at(x, f"a cumulative function needs an axis for {x.type}")
    axis = normalize_axis(axis or 0, x.ndim)
    result = x.graph.apply(op, [x], {"axis": axis})
    amounts = [1] + [0] * (x.ndim - 1 - axis)
    return result if initial is None else result.pad(initial, low=amounts, high=[0] * len(amounts))


def cumulative_sum(x: Operand, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Node:
    return _cumulative("CumSum", summand(x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Node:
    return _cumulative("CumProd", summand(x, dtype), axis, 1 if include_initial else None)


def diff(x: Operand, /, *, axis: int = -1, n: int = 1, prepend: Operand = None, append: Operand = None) -> Node:
    if n < 0:
        raise GraphError(f"diff: n may not be negative, got {n}")
    x = concat([each for each in (prepend, x, append) if each is not None], axis=axis) if n else node_of(x)
    for _ in range(n):
        x = along(x, axis, slice(1, None)) - along(x, axis, slice(-1))
    return x
