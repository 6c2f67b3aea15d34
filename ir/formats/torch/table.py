"""The translators, by ATen overload, and what each gets to know of its node."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.torch.sizes import NoFormula, Sizes
from ir.formats.torch.tensors import scalar_of
from ir.types import ArrayType, ScalarType, bit
from ir.types.formulas import Formula, Real

Translator = TypeVar("Translator", bound=Callable[..., Any])

TRANSLATORS: dict[str, Callable[..., Any]] = {}
"""Each takes a `Site`, and then its overload's arguments with their defaults, but for those in `RECORDED`.

It gives a node, or a tuple of them. A member that is seldom used may be a function, which is called if it is.
"""
FAMILIES: dict[str, str] = {}
"""The module that has each translator, for the manual."""
RECORDED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}
"""Keyword arguments that show in the result's recorded type, or that have no meaning in a graph."""

_STAND_INS = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}


def translates(names: str) -> Callable[[Translator], Translator]:
    """A name is `add.Tensor`, `relu` for a default overload, or `prims::iota` outside of ATen."""

    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(names.split(), translator))
        FAMILIES.update(dict.fromkeys(names.split(), _loading_family()))
        return translator

    return register


def _loading_family() -> str:
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back is not None:
        frame = frame.f_back
    return str(frame.f_globals["__name__"]).rpartition(".")[2]


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return f"{target._schema.name}.{target._overloadname}".removeprefix("aten::").removesuffix(".default")
    family = "higher_order" if isinstance(target, torch._ops.HigherOrderOperator) else "python"
    return f"{family}::{target.__name__}"


def require(holds: Any, what: str) -> None:
    if not holds:
        raise UnsupportedError(what)


@dataclass(frozen=True)
class Site:
    node: fx.Node
    graph: Graph
    sizes: Sizes
    max_steps: int | None
    """The bound for loops that have none of their own."""

    @property
    def _result(self) -> torch.Tensor:
        first: torch.Tensor = pytree.tree_leaves(self.node.meta["val"])[0]
        return first

    @property
    def scalar(self) -> ScalarType:
        """That of the first result, as PyTorch has recorded it."""
        return scalar_of(self._result.dtype)

    @property
    def shape(self) -> list[Any]:
        """That of the first result. Raises `NoFormula` if it depends on data that this node is the first to read."""
        return list(map(self.sizes.of, self._result.shape))

    @property
    def type(self) -> ArrayType:
        return self.scalar[*self.shape] if self.shape else ArrayType((), self.scalar)

    def example(self, position: int) -> Any:
        """Gives what PyTorch has recorded of an argument."""
        return fx.node.map_arg(self.node.args[position], lambda node: node.meta["val"])

    def common_scalar(self, *positions: int) -> ScalarType:
        """Gives the type to which PyTorch promotes two arguments."""
        pair = [
            torch.empty([1] * each.ndim, dtype=each.dtype)
            if torch.is_tensor(each)
            else _STAND_INS.get(type(each), each)
            for each in map(self.example, positions)
        ]
        return scalar_of(torch.result_type(*pair))

    def cast(self, value: Any, scalar: ScalarType | None = None) -> Node:
        """Gives a tensor or a number as a node, by default of the result's scalar type."""
        scalar = scalar or self.scalar
        if isinstance(value, Real) or (isinstance(value, Formula) and scalar.bits < 32):
            value = self.graph.as_node(value, scalar if scalar.is_inexact and scalar.bits >= 32 else None)
        if isinstance(value, Formula):
            return self.graph.as_node(value, scalar)
        if not isinstance(value, Node):
            with np.errstate(all="ignore"):
                value = self.graph.as_node(np.asarray(value).astype(scalar.dtype))
        is_narrowed = value.dtype.is_complex and not scalar.is_complex and scalar is not bit
        return (value.real if is_narrowed else value).astype(scalar)

    def shaped(self, value: Node) -> Node:
        """Gives the value in the result's shape, from which it differs only by axes of 1 or in spelling."""
        try:
            return value if list(value.shape) == self.shape else value.reshape(self.shape)
        except NoFormula:
            return value
