"""The attributes that NumPy's arrays have, and that are no op."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from ir.core.updating import Places
from ir.errors import GraphError, brief
from ir.types import ArrayType, Dim, ScalarType, scalar_for
from ir.types.dimensions import product

if TYPE_CHECKING:
    from ir.core.graph import Graph
    from ir.core.node import Node

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def _namespace() -> ModuleType:
    return importlib.import_module("ir.numpy")  # It lies above this package, and loads when it is first used.


class ArrayMethods:
    """The part of `Node` that code for the Python array API expects."""

    __slots__ = ()

    @property
    def _node(self) -> Node:
        return cast("Node", self)

    @property
    def _array(self) -> ArrayType:
        if not isinstance(of := self._node.type, ArrayType):
            raise AttributeError  # So that `hasattr` tells an array from a tuple.
        return of

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"api_version: expected one of {', '.join(API_VERSIONS)}, got {brief(api_version)}")
        return _namespace()

    @property
    def dtype(self) -> ScalarType:
        return self._array.scalar

    @property
    def ndim(self) -> int:
        return self._array.rank

    @property
    def size(self) -> Dim:
        elements: Dim = product(self._array.shape)
        return elements

    @property
    def device(self) -> Graph:
        """The graph. So `xp.zeros(3, device=x.device)` builds where `x` is."""
        return self._node.graph

    def to_device(self, device: Graph, /, *, stream: None = None) -> Node:
        if device.root is not self.device.root:
            raise GraphError(f"{self._node.describe()} cannot move to another graph; pass it in as an input")
        return self._node

    @property
    def mT(self) -> Node:
        result: Node = _namespace().matrix_transpose(self)
        return result

    @property
    def real(self) -> Node:
        return self._node.real_part() if self.dtype.is_complex else self._node

    @property
    def imag(self) -> Node:
        return self._node.imag_part() if self.dtype.is_complex else self.device.zeros(self._array)

    @property
    def at(self) -> Places:
        """`x.at[key].set(value)` is a changed copy. There are also `add`, `multiply`, `min`, `max` and `get`."""
        return Places(self._node)

    def astype(self, dtype: Any) -> Node:
        return self._node if (scalar := scalar_for(dtype)) is self.dtype else self._node.cast(scalar)

    def transpose(self, *axes: Any) -> Node:
        if not axes:
            return self._node.T
        return self._node.permute_axes(axes[0] if isinstance(axes[0], tuple | list) else axes)

    def swapaxes(self, first: int, second: int) -> Node:
        result: Node = _namespace().swapaxes(self, first, second)
        return result

    def squeeze(self, axis: int | tuple[int, ...]) -> Node:
        result: Node = _namespace().squeeze(self, axis)
        return result

    def __pos__(self) -> Node:
        return self._node
