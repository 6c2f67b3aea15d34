"""Scaled dot-product attention."""

import math
from typing import Any

from ir.core.node import Node
from ir.core.registry.signature import composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.ops.common import FLOATS, common_scalar, require_kind, require_rank
from ir.ops.products import gemm, matmul
from ir.ops.reductions import in_f32
from ir.padding.padder import Padder
from ir.padding.values import Padded
from ir.types import ArrayType, Type, f32, f64
from ir.types.dimensions import broadcast, shapes_agree, size
from ir.types.formulas import maximum


@primitive("Attention", traits=Trait.HALF_INSIDE | Trait.OWN_KERNEL | Trait.MERGES_SAFELY)
def attention(
    query: ArrayType,
    key: ArrayType,
    value: ArrayType,
    bias: ArrayType | None = None,
    *,
    scale: float | None = None,
    zero_masked: bool = False,
    causal: bool = False,
) -> Type:
    """`softmax(query @ key.T * scale + bias) @ value` on the last two axes. The leading ones broadcast.

    `scale` is by default 1 over the root of the queries' length. A query whose softmax is undefined, as when `bias`
    is -inf for every key, gives NaN, or 0 with `zero_masked`. With `causal`, query `i` sees the keys up to `i`; queries
    that follow a cache need a `bias` instead.
    """
    require_kind(query, FLOATS)
    require_rank(value, 2)
    scores = gemm.type_rule(query, key, transpose_b=True)
    assert isinstance(scores, ArrayType)
    if bias is not None:
        common_scalar(query, bias)
        if not shapes_agree(broadcast(scores.shape, bias.shape), scores.shape):
            raise GraphError(f"the bias must broadcast to the scores {scores}, got {bias}")
    return matmul.type_rule(scores, value)


@composite(attention)
@in_f32
def _attention(
    query: Node, key: Node, value: Node, *bias: Node, scale: float | None, zero_masked: bool, causal: bool
) -> Node:
    """XLA runs one unbroken chain from product to product tile by tile, without storing the scores.

    So the division comes last, and leading axes of size 1 go, since XLA would break the chain to drop them itself.
    """
    leading = broadcast(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    shape = [*leading, query.shape[-2], value.shape[-1]]
    idle = {axis - 2 for axis in range(-len(leading), 0) if leading[axis] == 1}
    query, key, value, *bias = (_without(each, idle) for each in (query, key, value, *bias))  # type: ignore[assignment]
    scale = 1 / math.sqrt(size(query.shape[-1]) or 1) if scale is None else scale
    scores = gemm(query if scale == 1 else query * scale, key, transpose_b=True)
    scores = scores + bias[0] if bias else scores
    if causal:
        rows, columns = map(scores.graph.arange, scores.shape[-2:])
        scores = (columns <= rows[:, None]).where(scores, -math.inf)
    if 0 in scores.shape:
        return (scores @ value).reshape(shape)
    weights = (scores - scores.stop_gradient().max([-1], True)).exp()
    total = weights.sum([-1], keepdims=True)
    result = (weights @ value) / total
    return (total.is_nan().where(0, result) if zero_masked else result).reshape(shape)


def _without(a: Node, axes: set[int]) -> Node:
    return a.reshape([dim for axis, dim in enumerate(a.shape, -len(a.shape)) if axis not in axes])


@attention.rule("padding")
def _padded_attention(p: Padder, query: Padded, key: Padded, value: Padded, *bias: Padded, **attrs: Any) -> Node:
    """The bias shuts out the padded keys, which must be finite all the same."""
    depth, length = query.shape[-1], key.shape[-2]
    queries, changed = query.filled(0, [-1]).node, {}
    if query.is_padded([-1]) and attrs["scale"] is None:
        queries, changed = (
            queries * p.sizes.value(maximum(depth, 1), f64 if query.scalar is f64 else f32).rsqrt().cast(query.scalar),
            {"scale": 1.0},
        )
    mask = [each.node for each in bias]
    if key.is_padded([-2]):
        p.sizes.assume(length - 1, "at least one key")
        mask = [p.sizes.below(length).where(mask[0] if mask else p.graph.zeros(query.scalar), -math.inf)]
    return p.apply(queries, key.filled(0, [-2, -1]), value.filled(0, [-2]), *mask, **changed)
