"""New tensors. What PyTorch leaves uninitialised is 0."""

from typing import Any

import numpy as np

import ir.numpy as xp
from ir.core.node import Node
from ir.formats.torch.table import Site, translates
from ir.types import f32, f64, i64
from ir.types.formulas import Formula, maximum

_EMPTY = "empty.memory_format empty_like empty_strided empty_permuted new_empty new_empty_strided"

translates(f"{_EMPTY} zeros zeros_like new_zeros zero")(lambda site, *_: site.graph.zeros(site.type))
translates("ones ones_like new_ones")(lambda site, *_: site.graph.ones(site.type))


@translates("full full_like new_full scalar_tensor fill.Scalar fill.Tensor")
def _filled(site: Site, *args: Any) -> Node:
    return site.cast(args[-1]).broadcast_to(site.shape)


@translates("copy")
def _copy(site: Site, target: Node, source: Node, non_blocking: bool) -> Node:
    return site.cast(source).broadcast_to(target.shape)


@translates("arange arange.start arange.start_step")
def _arange(site: Site, *bounds: Any) -> Node:
    start, step = (0, 1) if len(bounds) == 1 else (bounds[0], (*bounds, 1)[2])
    return _progression(site, site.shape[0], start, step)


@translates("prims::iota")
def _iota(site: Site, length: Any, *, start: Any, step: Any, requires_grad: bool) -> Node:
    return _progression(site, length, start, step)


def _progression(site: Site, length: Any, start: Any, step: Any) -> Node:
    is_known = all(isinstance(each, int | float) and not isinstance(each, Formula) for each in (start, step))
    if is_known and (start, step) == (0, 1):
        return site.graph.arange(length, site.scalar)
    if is_known and isinstance(length, int):
        return site.cast(start + step * np.arange(length))
    scalar = (f64 if site.scalar is f64 else f32) if site.scalar.is_inexact else i64
    return site.cast(site.graph.arange(length, scalar) * site.cast(step, scalar) + site.cast(start, scalar))


@translates("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def _linspace(site: Site, start: Any, end: Any, steps: Any) -> Node:
    """Each half counts from its own end. For an integer type, the ends are rounded first."""
    scalar = xp.result_type(site.scalar, f32) if site.scalar.is_inexact else f64
    first, last = (site.cast(site.cast(each), scalar).stop_gradient() for each in (start, end))
    places = site.graph.arange(steps)
    step = (last - first) / site.cast(maximum(steps - 1, 1), scalar)
    near, far = first + step * places.cast(scalar), last - step * (steps - 1 - places).cast(scalar)
    return site.cast((places < maximum(steps // 2, 1)).where(near, far))


translates("eye eye.m")(lambda site, *sides: xp.eye(*sides, dtype=site.scalar))
translates("tril")(lambda site, x, diagonal: xp.tril(x, k=diagonal))
translates("triu")(lambda site, x, diagonal: xp.triu(x, k=diagonal))
translates("tril_indices")(lambda site, rows, columns, offset: site.cast(np.tril_indices(rows, offset, columns)))
translates("triu_indices")(lambda site, rows, columns, offset: site.cast(np.triu_indices(rows, offset, columns)))
