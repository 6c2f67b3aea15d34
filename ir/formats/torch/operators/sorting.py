"""Sorting, order statistics and searching. Of tied elements the first comes first."""

import functools
import math
from typing import Any

import ir.numpy as xp
from ir.core.node import Node
from ir.formats.torch.operators.common import vector, with_gradient_of
from ir.formats.torch.table import Site, translates
from ir.numpy.manipulation import along
from ir.transforms.batching import vmap
from ir.types import i32, i64


def _taken(site: Site, x: Node, places: Node, dim: int) -> tuple[Node, Any]:
    return site.shaped(vector(x).take_along_axis(places, dim)), lambda: site.shaped(places.cast(i64))


def _best(x: Node, k: Any, dim: int, largest: bool) -> Node:
    return xp.moveaxis(xp.moveaxis(vector(x), dim, -1).top_indices(k, largest), -1, dim)


@translates("sort sort.stable")
def _sort(site: Site, x: Node, dim: int, descending: bool, *, stable: bool | None = None) -> tuple[Node, Any]:
    return _taken(site, x, xp.argsort(vector(x), axis=dim, descending=descending), dim)


def _of_distinct(site: Site, x: Node, places: Node, dim: int) -> tuple[Node, Any]:
    """Which of tied elements PyTorch names depends on its library's algorithm. Among integers ties are the rule."""
    values, indices = _taken(site, x, places, dim)

    def checked() -> Node:
        rows, chosen = (xp.moveaxis(each, dim, -1) for each in (vector(x), vector(x).take_along_axis(places, dim)))
        ordered = xp.sort(rows)
        is_alone = (_search(ordered, chosen, True) - _search(ordered, chosen, False)).equal(1)
        message = "an integer that occurs twice has no one index; use torch.sort with stable=True"
        return site.graph.assert_(message, is_alone.all(), indices())

    return values, indices if x.dtype.is_float else checked


@translates("topk")
def _topk(site: Site, x: Node, k: Any, dim: int, largest: bool, is_sorted: bool) -> tuple[Node, Any]:
    return _of_distinct(site, x, _best(x, k, dim, largest), dim)


@translates("kthvalue")
def _kth(site: Site, x: Node, k: Any, dim: int, keepdim: bool) -> tuple[Node, Any]:
    return _of_distinct(site, x, along(_best(x, k, dim, False), dim, slice(-1, None)), dim)


def _median_place(x: Node, dim: int, skips_nan: bool) -> Node:
    """Gives that of the lower middle element, or else that of the first NaN."""
    is_nan = x.not_equal(x)
    numbers = (~is_nan).cast(i32).sum([dim], keepdims=True)
    rank = ((numbers - 1) // 2).maximum(0)
    rank = rank if skips_nan else is_nan.any([dim], True).where(numbers, rank)
    return xp.argsort(x, axis=dim).take_along_axis(rank, dim)


def _median_of_all(site: Site, x: Node, skips_nan: bool) -> Node:
    """Tied elements share the gradient."""
    if 0 in x.shape:
        return site.cast(math.nan)
    x = x.flatten()
    value = x.gather(_median_place(x, 0, skips_nan))[0]
    if not x.dtype.is_float:
        return value
    return with_gradient_of(value, x.equal(value).where(x, 0).sum() / x.equal(value).cast(x.dtype).sum().maximum(1))


for _name, _skips in ("median", False), ("nanmedian", True):
    translates(_name)(functools.partial(_median_of_all, skips_nan=_skips))
    translates(f"{_name}.dim")(
        lambda site, x, dim, keepdim, skips=_skips: _taken(site, x, _median_place(vector(x), dim, skips), dim)
    )


@translates("mode")
def _mode(site: Site, x: Node, dim: int, keepdim: bool) -> tuple[Node, Any]:
    """The least of the commonest values, at its last place."""
    order = xp.argsort(xp.moveaxis(vector(x), dim, -1))
    rows = xp.moveaxis(vector(x), dim, -1).take_along_axis(order, -1)
    run = site.graph.arange(rows.shape[-1]) - _search(rows, rows, right=False)
    return _taken(site, x, xp.moveaxis(order.take_along_axis(run.argmax(-1, True), -1), -1, dim), dim)


def _search(ordered: Node, values: Node, right: bool) -> Node:
    if ordered.ndim == 1:
        return ordered.search_sorted(values, right)
    found: Node = vmap(lambda row, own: _search(row, own, right))(ordered, values)
    return found


@translates("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    site: Site,
    ordered: Node,
    values: Any,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Node | None = None,
) -> Node:
    scalar, ordered = site.common_scalar(0, 1), ordered if sorter is None else ordered.take_along_axis(sorter, -1)
    return site.cast(_search(site.cast(ordered, scalar), site.cast(values, scalar), right or side == "right"))


translates("bucketize.Tensor bucketize.Scalar")(
    lambda site, x, limits, **options: _searchsorted(site, limits, x, **options)
)
