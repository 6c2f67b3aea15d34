"""What an ONNX name stands for during an import: a tensor, a sequence of them, or an empty optional.

A tensor is a known NumPy array, or formulas of sizes, or a node. An optional that is present is its content.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ir.core.bodies import traced_graph
from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.tensors import NumpyArray
from ir.types import REAL_OF_DTYPE, ArrayType, ScalarType, bit, i32
from ir.types.formulas import Formula
from ir.values import TypedValue


@dataclass(frozen=True, eq=False)
class Unknown:
    """Where values that are not known come from: an input, a weight, a loop's variables or a draw."""

    name: str
    obstacle: str | None = None
    """Why a second attempt could not know it either."""
    is_input: bool = False
    advice: str = ""
    """What removes the obstacle."""


class NeedsValues(Exception):
    """The import must start again with these known: inputs in the signature, or a loop unrolled."""

    def __init__(self, unknowns: list[Unknown], reason: str) -> None:
        super().__init__(reason)
        self.unknowns, self.reason = unknowns, reason


@dataclass(frozen=True, eq=False)
class Formulas:
    """A few integers that follow from open sizes."""

    array: NumpyArray
    scalar: ScalarType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def node(self) -> Node:
        graph, scalar = building(), i32 if self.scalar is bit else self.scalar
        parts = [graph.from_size(each, scalar) for each in self.array.flat]
        whole = graph.stack(parts, self.shape) if self.shape else parts[0]
        return whole.cast(bit) if self.scalar is bit else whole


def as_content(array: NumpyArray, scalar: ScalarType) -> Formulas | NumpyArray:
    """Takes an array of integers and formulas."""
    if any(isinstance(each, Formula) for each in array.flat):
        return Formulas(array, scalar)
    return array.astype(scalar.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    content: Node | Formulas | NumpyArray
    parents: tuple[Tensor | Unknown, ...] = ()
    """What a node's value follows from."""

    @property
    def known(self) -> NumpyArray | None:
        return None if isinstance(self.content, Node | Formulas) else self.content

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.content.shape

    @property
    def scalar(self) -> ScalarType:
        if isinstance(self.content, Node | Formulas):
            return self.content.scalar
        if self.content.dtype not in REAL_OF_DTYPE:
            raise UnsupportedError(f"tensors of {self.content.dtype} are not supported")
        return REAL_OF_DTYPE[self.content.dtype]

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.scalar)

    @property
    def node(self) -> Node:
        """A known tensor becomes a constant only here, so shape arithmetic leaves nothing in the graph."""
        if isinstance(self.content, Node):
            return self.content
        if isinstance(self.content, Formulas):
            return self.content.node()
        constant = building().constant(self._stored)
        return constant if constant.shape == self.shape else constant.broadcast_to(self.shape)

    @cached_property
    def _stored(self) -> TypedValue:
        """Gives the elements without the repeats of a broadcast."""
        assert not isinstance(self.content, Node | Formulas)
        compact = self.content[..., *(slice(None if stride else 1) for stride in self.content.strides)]
        return TypedValue(ArrayType(compact.shape, self.scalar), np.asarray(compact, order="C"))


Value: TypeAlias = Tensor | tuple["Value", ...] | None


def building() -> Graph:
    """The graph or the body that is being built."""
    graph = traced_graph.get()
    assert graph is not None
    return graph


def tensors_of(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for member in value:
            yield from tensors_of(member)
    elif value is not None:
        yield value


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map_tensors(function, member) for member in value)
    return None if value is None else function(value)


def layout_of(value: Value) -> Any:
    """The value with types for its tensors."""
    return map_tensors(lambda tensor: tensor.type, value)


def pack(value: Value) -> Node:
    """One node for a value. A sequence is a tuple, and an empty optional an empty one."""
    return building().as_node(map_tensors(lambda tensor: tensor.node, value))


def unpack(node: Node, layout: Any, *parents: Tensor | Unknown) -> Any:
    """The inverse of `pack`."""
    if isinstance(layout, tuple):
        return tuple(unpack(node[position], member, *parents) for position, member in enumerate(layout))
    return None if layout is None else Tensor(node, parents)


def require_known(tensors: Iterable[Tensor], reason: str) -> None:
    """Returns only if all are known. `reason` says what depends on them, as in "the shape"."""
    unknowns = unknowns_of([tensor for tensor in tensors if tensor.known is None])
    if obstacles := sorted((each for each in unknowns if each.obstacle), key=lambda each: each.is_input):
        advice = obstacles[0].advice and f"; {obstacles[0].advice}"
        raise UnsupportedError(f"{reason} must be known when compiling, but depends on {obstacles[0].obstacle}{advice}")
    if unknowns:
        raise NeedsValues(unknowns, reason)


def known_value(tensor: Tensor, reason: str) -> NumpyArray:
    require_known([tensor], reason)
    if tensor.known is None:
        raise UnsupportedError(
            f"{reason} must be known when compiling, but follows from open sizes, is too large, or fails"
        )
    return tensor.known


def unknowns_of(tensors: list[Tensor]) -> list[Unknown]:
    seen: dict[Tensor | Unknown, None] = dict.fromkeys(tensors)
    while tensors:
        for parent in tensors.pop().parents:
            if parent not in seen and isinstance(parent, Tensor):
                tensors.append(parent)
            seen[parent] = None
    return [each for each in seen if isinstance(each, Unknown)]
