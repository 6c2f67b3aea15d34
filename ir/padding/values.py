"""A node of fixed sizes that stands for one with open sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ir.core.node import Node
from ir.padding import helpers
from ir.padding.sizes import NoRule, Sizes
from ir.types import ArrayType, ScalarType, Type, bit, i32
from ir.types.formulas import Formula


@dataclass(frozen=True)
class Padded:
    node: Node
    """Its sizes are the capacities of those in `type`."""
    type: Type
    sizes: Sizes

    @property
    def shape(self) -> tuple[Any, ...]:
        assert isinstance(self.type, ArrayType)
        return self.type.shape

    @property
    def scalar(self) -> ScalarType:
        return self.node.scalar

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def members(self) -> list[Padded]:
        """Those of a tuple."""
        return [Padded(self.node[position], of, self.sizes) for position, of in enumerate(self.type.members)]

    def is_padded(self, axes: Iterable[int] | None = None) -> bool:
        return not self.type.is_concrete if axes is None else any(isinstance(self.shape[i], Formula) for i in axes)

    def require_fixed(self, axes: Iterable[int], what: str) -> None:
        if self.is_padded(axes):
            raise NoRule(f"{what} may not be padded")

    def live(self, axes: Sequence[int] | None = None) -> Node | None:
        return self.sizes.live(self.shape, axes)

    def filled(self, value: Any, axes: Iterable[int] | None = None) -> Padded:
        """Puts the value into the padding of these axes, or of all."""
        live = self.live(None if axes is None else list(axes))
        if live is None:
            return self
        return replace(self, node=live.where(self.node, bool(value) if self.scalar is bit else value))

    def repeating(self, axes: Iterable[int]) -> Padded:
        """Puts the last true element into the padding of these axes."""
        node = self.node
        for axis in (axis % self.rank for axis in axes if self.is_padded([axis])):
            places = node.graph.arange(node.shape[axis]).minimum(self.sizes.value(self.shape[axis] - 1))
            node = helpers.pick(node, places, axis=axis)
        return replace(self, node=node)

    def as_type(self, of: Type) -> Padded:
        """Takes a type whose sizes are known to be this one's."""
        return Padded(fitted(self.node, self.sizes.room_type(of)), of, self.sizes)


def fitted(node: Node, of: Type) -> Node:
    """Cuts each axis, or lengthens it by zeros."""
    if node.type == of:
        return node
    if not isinstance(of, ArrayType):
        return helpers.refit(node, type=of)
    return node.pad(low=[0] * of.rank, high=[new - old for new, old in zip(of.shape, node.shape, strict=True)])  # type: ignore[operator]


def with_length(node: Node, axis: int, length: Any) -> Node:
    shape = list(node.shape)
    shape[axis] = length
    return fitted(node, node.array_type.with_shape(shape))


def at_least(node: Node, axis: int, length: Any) -> Node:
    return node if node.shape[axis] >= length else with_length(node, axis, length)


def on_axis(node: Node, axis: int, rank: int) -> Node:
    """Gives a vector the shape that broadcasts along one axis."""
    return node.reshape([*node.shape, *[1] * (rank - 1 - axis % rank)])


def lowest(scalar: ScalarType) -> Any:
    return -math.inf if scalar.is_float else scalar.min


def highest(scalar: ScalarType) -> Any:
    return math.inf if scalar.is_float else scalar.max


def last_in_order(scalar: ScalarType) -> Any:
    """What a stable sort leaves behind all true elements."""
    return math.nan if scalar.is_float else scalar.max


def check_indices(indices: Padded, length: Any, message: str = "") -> None:
    """Fails the run unless all true indices lie below the true length."""
    wide = indices.node if indices.scalar.bits >= 32 else indices.node.cast(i32)
    holds, live = (wide >= 0) & (wide < indices.sizes.value(length, wide.scalar)), indices.live()
    message = message or f"index {{value}} is out of range for a length of {length}"
    indices.sizes.check(holds if live is None else holds | ~live, message, indices.node)


def safe_indices(indices: Padded, length: Any) -> Node:
    """Gives indices that are 0 in their padding, for an op whose own check is right only if the length is fixed."""
    if length == 0:
        raise NoRule("the axis that it indexes may not be empty")
    if isinstance(length, Formula):
        check_indices(indices, length)
    return indices.filled(0).node
