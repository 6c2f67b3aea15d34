"""What several families share."""

from collections.abc import Callable, Sequence
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.types import bf16, f16, f32


def vector(x: Node) -> Node:
    """PyTorch lets a scalar have an axis 0."""
    return x if x.ndim else x[None]


def axes_of(x: Node, dims: Any) -> list[int]:
    """No axes mean all of them."""
    listed = [dims] if isinstance(dims, int) else list(dims or range(x.ndim))
    return [axis % x.ndim for axis in listed] if x.ndim else []


def for_each_axis(values: Sequence[Any], rank: int) -> list[Any]:
    return list(values) * rank if len(values) == 1 else list(values)


def widened(x: Node) -> Node:
    return x.cast(f32) if x.dtype in (f16, bf16) else x


def from_front(index: Node, length: Any) -> Node:
    """One that is out of range stays so."""
    return ((index < 0) & (index + length >= 0)).where(index + length, index) if index.dtype.is_signed else index


def magnitude(x: Node) -> Node:
    """`abs`, with a gradient of 0 at 0."""
    return x.equal(0).where(0, x).abs() if x.dtype.is_inexact else x.abs()


def root(x: Node, power: float = 2) -> Node:
    """A root with a gradient of 0 at 0, as a norm has."""
    safe = x.equal(0).where(1, x)
    return x.equal(0).where(0, safe.sqrt() if power == 2 else safe ** (1 / power))


def with_gradient_of(value: Node, source: Node) -> Node:
    change = xp.isfinite(source).where(source - source.stop_gradient(), 0)
    return value.stop_gradient() + change


def accumulated(step: Callable[..., Any], first: Any, axis: int, *arrays: Node) -> tuple[Node, ...]:
    """Gives the states of `step(state, *rows)` along an axis. A state is a tuple of rows."""

    def body(state: Node, rows: Node) -> tuple[Any, Any]:
        after = step(state, *rows)
        return after, after

    _, states = ops.iterate(body, first, ops.zip([xp.moveaxis(x, axis, 0).array_to_vector() for x in arrays]))
    return tuple(xp.moveaxis(each.vector_to_array(), 0, axis) for each in states.unzip())
