"""Narrowing a graph's 64-bit types to 32 bits, for JAX's transforms with x64 off."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ir import types
from ir.core.copying import Copy, copy_with
from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import GraphError, InputError, UnsupportedError
from ir.types import ScalarType, Type
from ir.values import TypedValue, arrays_of
from ir.values.host import store_value

_NARROWER = {types.i64: types.i32, types.u64: types.u32, types.f64: types.f32, types.c128: types.c64}
_SMALLEST = float(np.finfo(np.float32).smallest_normal)  # XLA reads anything below as 0.


def narrow(graph: Graph) -> Graph:
    """The graph with `i64`, `u64` and `f64` halved. Its constants must fit; its integers then wrap at 32 bits."""
    return copy_with(graph, _narrowed)


def narrow_type(of: Type) -> Type:
    return of.map(lambda dim: dim, lambda scalar: _NARROWER.get(scalar, scalar))


def _narrowed(copy: Copy, node: Node) -> Node:
    try:
        wanted = _narrow_attribute(node.type, copy.subgraphs)
        attrs = node.definition.map_attributes(node.attrs, lambda value: _narrow_attribute(value, copy.subgraphs))
        attrs, result = node.definition.check(copy.graph, copy.operands(node), attrs)
        if result != wanted or result.needs_x64:
            raise GraphError(f"it has no 32-bit form of {node.type}")
        _require_same_meaning(node)
    except (GraphError, InputError) as error:
        raise UnsupportedError(f"x32=True cannot narrow {node.describe()}: {error}; enable x64 instead") from None
    return copy.add(node, attrs=attrs, type=result)


def _require_same_meaning(node: Node) -> None:
    scalars = [leaf.scalar for each in (node, *node.operands) for leaf in each.type.leaves()]
    if types.f64 not in scalars:
        return
    if node.op == "Bitcast" and len(set(scalars)) > 1:
        raise GraphError("the bits of an f64 are not those of an f32")
    for name, value in node.attrs.items():
        if not isinstance(value, TypedValue | float):
            continue
        arrays = arrays_of(value.value) if isinstance(value, TypedValue) else [value]
        for sizes in (np.abs(array) for array in arrays if np.result_type(array) == np.float64):
            if (lost := sizes[(sizes > 0) & (sizes < _SMALLEST)]).size == 0:
                continue
            problem = f"its {name} holds {lost[0]}, which is 0 in f32"
            if sizes.max() < _SMALLEST and node.op != "Parameter":
                raise GraphError(problem)
            warnings.warn(f"x32=True changes {node.describe()}: {problem}", RuntimeWarning, stacklevel=2)


def _narrow_attribute(value: Any, graphs: Mapping[Graph, Graph]) -> Any:
    if isinstance(value, ScalarType):
        return _NARROWER.get(value, value)
    if isinstance(value, Type):
        return narrow_type(value)
    if isinstance(value, TypedValue):
        return store_value(value, _narrow_attribute(value.type, graphs), "its value")
    return graphs[value] if isinstance(value, Graph) else value
