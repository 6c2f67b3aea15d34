"""Scaled dot-product attention."""

import math
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.table import Site, translates
from ir.types import bit
from ir.types.dimensions import size


@translates("scaled_dot_product_attention")
def _attention(
    site: Site,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Any,
    enable_gqa: bool,
) -> Node:
    """A query for which the mask leaves no key gives 0."""
    if enable_gqa and key.ndim > 2:
        key, value = (xp.repeat(x, size(query.shape[-3]) // size(x.shape[-3]), axis=-3) for x in (key, value))
    if not isinstance(scale, float | int | None):
        query, scale = query * site.cast(scale), 1.0
    bias = is_blind = None
    if mask is not None:
        bias = mask.where(site.cast(0), -math.inf) if mask.dtype is bit else site.cast(mask)
        is_blind = ~mask.any([-1], True) if mask.dtype is bit else bias.equal(-math.inf).all([-1], True)
        bias = is_blind.where(0, bias)
    if dropout:
        result = _weights(query, key, bias, is_causal, scale).dropout(dropout, training=True) @ value
    else:
        result = ops.attention(query, key, value, bias, scale=scale, causal=is_causal)
    return result if is_blind is None else is_blind.where(0, result)


def _weights(query: Node, key: Node, bias: Node | None, is_causal: bool, scale: Any) -> Node:
    depth: Any = query.shape[-1]
    scores = query * (depth**-0.5 if scale is None else scale) @ key.mT
    if is_causal:
        scores = xp.tril(xp.ones(scores.shape[-2:], dtype=bit)).where(scores, -math.inf)
    return (scores if bias is None else scores + bias).softmax()
