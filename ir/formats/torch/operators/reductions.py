"""Reductions and running totals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.common import accumulated, axes_of, magnitude, root, vector, widened
from ir.formats.torch.table import Site, translates
from ir.padding.values import highest, lowest
from ir.types import COMPLEX_OF, bit, i32, i64
from ir.types.dimensions import size


def _reduction(names: str, op: Callable[..., Node], on_bits: Callable[..., Node] | None = None) -> None:
    @translates(names)
    def reduce(site: Site, x: Node, dims: Any = None, keepdim: bool = False) -> Node:
        return (on_bits if on_bits and site.scalar is bit else op)(site.cast(x), axes_of(x, dims), keepdims=keepdim)


_reduction("sum sum.dim_IntList", ops.sum, ops.any)
_reduction("prod prod.dim_int", ops.prod)
_reduction("mean mean.dim", ops.mean)
_reduction("amax max", ops.max)
_reduction("amin min", ops.min)


def _truth(op: Callable[..., Node]) -> Callable[..., Node]:
    def reduce(site: Site, x: Node, dims: Any = None, keepdim: bool = False) -> Node:
        return site.cast(op(x.astype(bit), [] if dims == [] else axes_of(x, dims), keepdim))

    return reduce


translates("any any.dim any.dims")(_truth(ops.any))
translates("all all.dim all.dims")(_truth(ops.all))


def _position(op: Callable[..., Node]) -> Callable[..., Node]:
    def find(site: Site, x: Node, dim: int | None, keepdim: bool) -> Node:
        return site.shaped(op(x.flatten() if dim is None else vector(x), dim or 0).cast(i64))

    return find


def _extreme(op: Callable[..., Node]) -> Callable[..., tuple[Any, Any]]:
    """Of tied elements only the first gets the gradient."""

    def find(site: Site, x: Node, dim: int, keepdim: bool) -> tuple[Any, Any]:
        places = op(vector(x), dim, True)
        return site.shaped(vector(x).take_along_axis(places, dim)), lambda: site.shaped(places.cast(i64))

    return find


translates("argmax")(_position(ops.argmax))
translates("argmin")(_position(ops.argmin))
translates("max.dim")(_extreme(ops.argmax))
translates("min.dim")(_extreme(ops.argmin))


@translates("logsumexp")
def _logsumexp(site: Site, x: Node, dims: Any, keepdim: bool) -> Node:
    x, axes = site.cast(x), axes_of(x, dims)
    if not x.dtype.is_complex:
        return x.logsumexp(axes, keepdim)
    peak = x.real.max(axes, True).stop_gradient().cast(x.dtype)
    return site.shaped((x - peak).exp().sum(axes, keepdims=True).log() + peak)


@translates("var.correction")
def _variance(site: Site, x: Node, dims: Any, *, correction: Any, keepdim: bool) -> Node:
    options: dict[str, Any] = {
        "axis": axes_of(x, dims),
        "keepdims": keepdim,
        "correction": 1 if correction is None else correction,
    }
    return xp.var(x.real, **options) + xp.var(x.imag, **options) if x.dtype.is_complex else xp.var(x, **options)


translates("std.correction")(lambda site, x, dims, **options: root(_variance(site, x, dims, **options)))


def _with_mean(spread: Callable[..., Node]) -> Callable[..., tuple[Node, Node]]:
    return lambda site, x, dims, **options: (
        spread(site, x, dims, **options),
        x.mean(axes_of(x, dims), options["keepdim"]),
    )


translates("var_mean.correction")(_with_mean(_variance))
translates("std_mean.correction")(_with_mean(lambda *args, **options: root(_variance(*args, **options))))


def norm(x: Node, power: float, axes: list[int], keepdim: bool = False) -> Node:
    """Its gradient is 0 wherever an element or the whole norm is."""
    if power == 2 and x.dtype.is_float:
        return root(widened(x).square().sum(axes, keepdims=keepdim)).astype(x.dtype)
    sizes = widened(magnitude(x))
    if power in (0, 1) or math.isinf(power):
        is_empty = any(sizes.shape[axis] == 0 for axis in axes)
        return xp.linalg.vector_norm(sizes, axis=axes, keepdims=keepdim, ord=1 if is_empty else power).astype(
            x.dtype.real
        )
    powers = sizes.equal(0).where(0 if power > 0 else math.inf, sizes.equal(0).where(1, sizes) ** float(power))
    return root(powers.sum(axes, keepdims=keepdim), power).astype(x.dtype.real)


@translates("linalg_vector_norm")
def _vector_norm(site: Site, x: Node, power: float, dims: Any, keepdim: bool) -> Node:
    x = x.astype(COMPLEX_OF[site.scalar] if x.dtype.is_complex else site.scalar)
    return norm(x, power, axes_of(x, dims), keepdim)


@translates("_cdist_forward")
def _distances(site: Site, a: Node, b: Node, power: float, mode: int | None) -> Node:
    return norm(a[..., :, None, :] - b[..., None, :, :], power, [-1])


@translates("_pdist_forward")
def _pair_distances(site: Site, x: Node, power: float) -> Node:
    first, second = (x.gather(each.astype(np.int32)) for each in np.triu_indices(size(x.shape[0]), 1))
    return norm(first - second, power, [-1])


@translates("cumsum")
def _cumsum(site: Site, x: Node, dim: int) -> Node:
    return site.shaped(vector(site.cast(x)).cum_sum(dim))


@translates("cumprod")
def _cumprod(site: Site, x: Node, dim: int) -> Node:
    return site.shaped(vector(site.cast(x)).cum_prod(dim))


def _first_row(x: Node, dim: int, value: Any) -> Node:
    return xp.full([size for axis, size in enumerate(x.shape) if axis != dim % x.ndim], value, dtype=x.dtype)


@translates("logcumsumexp")
def _logcumsumexp(site: Site, x: Node, dim: int) -> Node:
    x = vector(x)
    (totals,) = accumulated(lambda state, row: (state[0].logaddexp(row),), (_first_row(x, dim, -math.inf),), dim, x)
    return site.shaped(totals)


def _running(beats: Callable[[Node, Node], Node], start: Callable[..., Any]) -> Callable[..., tuple[Node, Node]]:
    """The last of tied elements counts, and NaN beats all."""

    def step(state: Any, row: Node) -> tuple[Node, Node, Node]:
        best, place, count = state
        wins = beats(row, best) | row.not_equal(row)
        return wins.where(row, best), wins.where(count, place), count + 1

    def find(site: Site, x: Node, dim: int) -> tuple[Any, Any]:
        x = vector(x)
        first, zeros = _first_row(x, dim, start(x.dtype)), _first_row(x, dim, 0).cast(i32)
        values, places, _ = accumulated(step, (first, zeros, zeros), dim, x)
        return site.shaped(values), lambda: site.shaped(places.cast(i64))

    return find


translates("cummax")(_running(ops.greater_equal, lowest))
translates("cummin")(_running(ops.less_equal, highest))
