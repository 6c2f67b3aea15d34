"""Matrix products and linear layers."""

from collections.abc import Sequence
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.table import Site, require, translates
from ir.types import bit, i32


@translates("matmul mm bmm mv dot _int_mm")
def _matmul(site: Site, a: Node, b: Node) -> Node:
    return site.cast(a) @ site.cast(b)


@translates("linear")
def _linear(site: Site, x: Node, weight: Node, bias: Node | None) -> Node:
    x, weight = site.cast(x), site.cast(weight)
    if weight.ndim == 2 and x.dtype.is_float and (bias is None or bias.shape == weight.shape[:1]):
        return ops.linear(x, weight, None if bias is None else site.cast(bias))
    return x @ weight.T if bias is None else x @ weight.T + site.cast(bias)


@translates("_grouped_mm transformers::grouped_mm_fallback")
def _grouped(site: Site, a: Node, b: Node, ends: Node | None, bias: Node | None = None, out_dtype: Any = None) -> Node:
    """The second name is what Hugging Face's mixtures of experts export."""
    require(bias is None, "a bias is not supported; add it to the result")
    require(3 in (a.ndim, b.ndim), "groups along the summed axis are not supported; use `torch.bmm` on padded groups")
    a, b = site.cast(a), site.cast(b)
    if ends is None:
        return a @ b
    return ops.grouped_linear(a, b.mT, ends) if a.ndim == 2 else ops.grouped_linear(b.mT, a, ends).mT


@translates("addmm baddbmm addmv addbmm")
def _add_product(site: Site, bias: Node, a: Node, b: Node, *, beta: Any, alpha: Any) -> Node:
    """A `beta` of 0 drops the bias, even its NaNs."""
    product = a @ b
    product = product.sum([0]) if product.ndim > len(site.shape) else product
    product = product if alpha == 1 else product * site.cast(alpha)
    return product if beta == 0 else product + (bias if beta == 1 else bias * site.cast(beta))


@translates("einsum")
def _einsum(site: Site, equation: str, tensors: Sequence[Node], *, path: Any) -> Node:
    scalar = i32 if site.scalar is bit else site.scalar
    return site.cast(xp.einsum(equation.replace(" ", ""), *(site.cast(each, scalar) for each in tensors)))


@translates("bilinear")
def _bilinear(site: Site, a: Node, b: Node, weight: Node, bias: Node | None) -> Node:
    product = xp.einsum("...i,oij,...j->...o", a, weight, b)
    return product if bias is None else product + bias
