"""Python's arithmetic on sizes and on numbers that were read from tensors, and PyTorch's checks."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.errors import GraphError
from ir.formats.torch.table import Site, translates
from ir.numpy.dtypes import graph_for
from ir.types import bit, f32, f64, i32, i64
from ir.types.formulas import Formula, Real, maximum, minimum


def _rounded(function: Callable[[Node], Node], x: Node) -> Node:
    return function(x).astype(i64 if x.dtype.bits == 64 else i32)


_COMPARISONS = {"eq": ops.equal, "ne": ops.not_equal, "lt": xp.less, "le": xp.less_equal}
_COMPARISONS |= {"gt": xp.greater, "ge": xp.greater_equal}
_ARITHMETIC = "add", "sub", "mul", "floordiv", "mod", "truediv", "pow", "neg", "pos"
_ROUNDINGS = {"floor": xp.floor, "ceil": xp.ceil, "trunc": xp.trunc, "sym_int": xp.trunc, "round": xp.round}
_ON_NODES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*_ARITHMETIC, "and_", "or_", "abs", "lshift", "rshift")},
    **_COMPARISONS,
    **{name: functools.partial(_rounded, function) for name, function in _ROUNDINGS.items()},
    **{f"_sym_{name}": getattr(xp, name) for name in ("sqrt", "sin", "cos", "tan", "tanh", "log2")},
    **{"sym_max": xp.maximum, "sym_min": xp.minimum, "sym_not": operator.invert, "sym_float": lambda x: x},
}
_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _ARITHMETIC if name != "pos"},
    "sym_float": lambda size: size * 1.0,
    "_sym_sqrt": lambda size: size**0.5,
}
_ON_WHOLE_SIZES: dict[str, Callable[..., Any]] = {
    **{"sym_max": maximum, "sym_min": minimum},
    **dict.fromkeys(_ROUNDINGS, functools.partial(operator.add, 0)),
}


def apply(name: str, *operands: Any) -> Any:
    """Each operand is a number, a size or a scalar node. The result is a node only if it must be."""
    if name == "sym_ite":
        return xp.where(operands[0], *_as_nodes(operands[1:], has_floats=False))
    if not any(isinstance(each, Node) for each in operands):
        is_whole = all(isinstance(each, Formula | int) for each in operands)
        if function := _ON_SIZES.get(name) or (is_whole and _ON_WHOLE_SIZES.get(name)):
            return function(*operands)
        if name in _COMPARISONS and is_whole and (known := _compared(name, operands[0] - operands[1])) is not None:
            return known
    is_real = name in ("truediv", "sym_float") or name.startswith("_sym_")
    return _ON_NODES[name](*_as_nodes(operands, is_real))


def _compared(name: str, difference: Any) -> bool | None:
    try:
        return (
            bool(getattr(operator, name)(difference, 0))
            if name not in ("eq", "ne") or isinstance(difference, int)
            else None
        )
    except GraphError:  # It depends on the sizes.
        return None


def _as_nodes(operands: Any, has_floats: bool) -> list[Node]:
    """Python has 64 bits. Sizes alone keep to 32, so that they need no x64 mode."""
    scalars = [each.dtype for each in operands if isinstance(each, Node)]
    if (scalars and all(each is bit for each in scalars)) or all(isinstance(each, bool) for each in operands):
        return [xp.asarray(each, dtype=bit) for each in operands]
    if has_floats or any(isinstance(each, float | Real) for each in operands) or any(x.is_float for x in scalars):
        scalar = f32 if f32 in scalars and f64 not in scalars else f64
    else:
        scalar = i64 if i64 in scalars or any(isinstance(x, int) and abs(x) >= 2**31 for x in operands) else i32
    return [x.astype(scalar) if isinstance(x, Node) else graph_for(None).as_node(x, scalar) for x in operands]


for _name in [*_ON_NODES, "sym_ite"]:
    translates(f"python::{_name}")(lambda site, *operands, name=_name: apply(name, *operands))

translates("python::sym_sum")(lambda site, terms: functools.reduce(functools.partial(apply, "add"), terms))
translates("sym_size.int")(lambda site, x, dim: x.shape[dim])
translates("sym_stride.int")(lambda site, x, dim: site.sizes.of(site.example(0).stride(dim)))
translates("sym_storage_offset")(lambda site, x: site.sizes.of(site.example(0).storage_offset()))
translates("sym_numel")(lambda site, x: math.prod(x.shape))


@translates("_local_scalar_dense")
def _item(site: Site, x: Node) -> Node:
    number = x.reshape([])
    return number if x.dtype is bit or x.dtype.bits >= 32 else number.cast(f32 if x.dtype.is_float else i32)


@translates("_assert_scalar _assert_async.msg")
def _assert(site: Site, holds: Any, message: str) -> None:
    if holds is not True:
        site.graph.assert_(message, site.cast(holds, bit).reshape([]), ())


@translates("sym_constrain_range")
def _constrain(site: Site, size: Any, *, min: int | None = None, max: int | None = None) -> None:
    for comparison, limit in ("ge", min), ("le", max):
        if limit is not None:
            _assert(site, apply(comparison, size, limit), f"a size must lie from {min} to {max}")


translates("sym_constrain_range_for_size")(
    lambda site, size, *, min, max: _constrain(site, size, min=min or 0, max=max)
)
