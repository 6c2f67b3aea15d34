"""Running the nodes of shape arithmetic on arrays of formulas."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.traits import Trait
from ir.execution.interpreter import NumpyWalk
from ir.formats.onnx.tensors import NumpyArray
from ir.ops.common import constant_of
from ir.passes.specialize import has_formulas
from ir.types import ArrayType, Type, bit
from ir.types.dimensions import element_count
from ir.types.formulas import Formula, least, maximum, minimum, most

MAX_ELEMENTS = 64
_MAX_EXACT = 2**24


class _NoFormula(Exception):
    pass


@dataclass(frozen=True)
class _Ratio:
    """A float that follows from sizes, as exporters write `floor(n * 0.5)`."""

    above: Any
    below: int = 1


def holds_sizes(of: Type) -> bool:
    """Whether values of this type may be arrays of formulas. Narrow and unsigned integers would wrap."""
    if not isinstance(of, ArrayType) or not of.is_concrete or element_count(of) > MAX_ELEMENTS:
        return False
    return of.scalar is bit or (of.scalar.bits in (32, 64) and of.scalar.kind != "unsigned")


def objects(items: Sequence[Any], shape: Sequence[Any]) -> NumpyArray:
    """NumPy would take a name for text."""
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(shape)


def _of_known(array: NumpyArray) -> NumpyArray | None:
    if array.dtype.kind != "f":
        return objects(list(map(int, array.flat)), array.shape)
    if not np.isfinite(array).all():
        return None
    ratios = [_Ratio(*float(each).as_integer_ratio()) for each in array.flat]
    return objects(ratios, array.shape) if all(each.below <= 1024 for each in ratios) else None


def formulas_of(node: Node, of_operand: Callable[[Node], NumpyArray | None]) -> NumpyArray | None:
    """Gives the node's elements in terms of its operands', or None if no formulas say what they are."""
    if not all(holds_sizes(each.type) for each in (node, *node.operands)):
        return None
    if (known := constant_of(node)) is not None:
        return _of_known(known)
    if node.op == "FromSize":
        return objects([_Ratio(node.attrs["size"]) if node.scalar.is_float else node.attrs["size"]], ())
    is_arithmetic = node.op in (_ON_RATIOS if node.operands and node.operands[0].scalar.is_float else _ON_INTEGERS)
    if not (is_arithmetic or node.has(Trait.REARRANGES) or node.op in ("Cast", "Gather", *_REDUCTIONS)):
        return None
    operands = [of_operand(each) for each in node.operands]
    if has_formulas(node) or any(each is None for each in operands):
        return None
    try:
        return _apply(node, *operands)
    except _NoFormula:
        return None


def _apply(node: Node, *operands: Any) -> NumpyArray:
    source = node.operands[0].scalar
    if node.has(Trait.REARRANGES):
        walk = NumpyWalk(None)
        walk.node = node
        flat = [element for each in operands for element in each.flat]
        starts = itertools.accumulate((each.size for each in operands), initial=0)
        numbers = [
            start + np.arange(each.size).reshape(each.shape) for start, each in zip(starts, operands, strict=False)
        ]
        return objects([flat[place] for place in np.ravel(walk.apply(node, numbers))], node.shape)
    if node.op == "Gather":
        if node.effects or (at := constant_of(node.operands[1])) is None:
            raise _NoFormula
        places = np.take(np.arange(operands[0].size).reshape(operands[0].shape), at, node.attrs["axis"])
        return objects([operands[0].flat[place] for place in places.flat], node.shape)
    if node.op in _REDUCTIONS:
        if source.is_float or source is bit or not operands[0].size or element_count(node.type) != 1:
            raise _NoFormula
        return objects([functools.reduce(_ON_INTEGERS[_REDUCTIONS[node.op]], operands[0].flat)], node.shape)
    if node.op == "Cast":
        function: Callable[..., Any] = functools.partial(_cast, node)
    elif node.op in ("Add", "Subtract") if source is bit else node.op.startswith("Bitwise"):
        raise _NoFormula
    else:
        function = (_ON_RATIOS if source.is_float else _ON_INTEGERS)[node.op]
    return objects([function(*each) for each in np.broadcast(*operands)], node.shape)


def _cast(node: Node, element: Any) -> Any:
    if isinstance(element, _Ratio):
        if node.scalar is bit:
            raise _NoFormula
        return element if node.scalar.is_float else _truncated(element.above, element.below)
    if node.scalar is bit:
        return 1 - _equal(element, 0)
    limit = _MAX_EXACT if node.scalar.is_float else node.scalar.max
    if not isinstance(element, Formula) and abs(element) > limit:
        raise _NoFormula
    return _Ratio(element) if node.scalar.is_float else element


def _less(a: Any, b: Any) -> Any:
    """A truth is the formula that is 0 or 1."""
    return minimum(maximum(b - a, 0), 1)


def _equal(a: Any, b: Any) -> Any:
    return 1 - _less(a, b) - _less(b, a)


def _floored(a: Any, b: Any) -> Any:
    if b == 0:
        raise _NoFormula
    return a // b


def _truncated(a: Any, b: Any) -> Any:
    if least(b) < 0:
        raise _NoFormula
    return _floored(a, b) if least(a) >= 0 or b == 1 else _floored(maximum(a, 0), b) - _floored(maximum(-a, 0), b)


def _over(a: _Ratio, b: _Ratio) -> _Ratio:
    if isinstance(b.above, Formula) or most(b.above) <= 0:
        raise _NoFormula
    return _Ratio(a.above * b.below, a.below * b.above)


def _on_exact(function: Callable[[_Ratio, _Ratio], _Ratio]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    """A quotient by 3 has been rounded. Its own floor is right all the same, but not that of a sum or a product."""

    def checked(a: _Ratio, b: _Ratio) -> _Ratio:
        if (a.below * b.below).bit_count() > 1:
            raise _NoFormula
        return function(a, b)

    return checked


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Negative": operator.neg,
    "Abs": lambda a: maximum(a, -a),
    "Relu": lambda a: maximum(a, 0),
    "Divide": _truncated,
    "FloorDivide": _floored,
    "Modulo": lambda a, b: a - _floored(a, b) * b,
    "Fmod": lambda a, b: a - _truncated(a, b) * b,
    "Minimum": minimum,
    "Maximum": maximum,
    "Clip": lambda a, low, high: minimum(maximum(a, low), high),
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessEqual": lambda a, b: _less(a, b + 1),
    "GreaterEqual": lambda a, b: _less(b, a + 1),
    "IsEqual": _equal,
    "IsNotEqual": lambda a, b: 1 - _equal(a, b),
    "BitwiseAnd": minimum,
    "BitwiseOr": maximum,
    "BitwiseNot": lambda a: 1 - a,
    "Where": lambda truth, a, b: a if truth == 1 else b if truth == 0 else _mixed(truth, a, b),
}
_ON_RATIOS: dict[str, Callable[..., Any]] = {
    "Add": _on_exact(lambda a, b: _Ratio(a.above * b.below + b.above * a.below, a.below * b.below)),
    "Subtract": _on_exact(lambda a, b: _Ratio(a.above * b.below - b.above * a.below, a.below * b.below)),
    "Multiply": _on_exact(lambda a, b: _Ratio(a.above * b.above, a.below * b.below)),
    "Divide": _on_exact(_over),
    "Floor": lambda a: _Ratio(a.above // a.below),
    "Ceil": lambda a: _Ratio((a.above + a.below - 1) // a.below),
}
_REDUCTIONS = {"Sum": "Add", "Prod": "Multiply", "Max": "Maximum", "Min": "Minimum"}


def _mixed(truth: Any, a: Any, b: Any) -> Any:
    if isinstance(a, _Ratio):
        raise _NoFormula
    return b + truth * (a - b)
