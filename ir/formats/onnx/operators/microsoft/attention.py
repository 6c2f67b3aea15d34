"""`Attention`, `MultiHeadAttention` and `RotaryEmbedding`."""

from typing import Any, Literal

from ir import ops
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import dims, open_dims, rank, require
from ir.formats.onnx.operators.microsoft.fusions import plus
from ir.formats.onnx.operators.microsoft.heads import joined_heads, rotated, shut_out, split_heads
from ir.formats.onnx.table import Site, Statistic, translates

FILTER = -10000.0
"""What a mask adds to a score by default."""


def _seen_keys(mask: Node, batch: Any, keys: Any) -> Node:
    """Gives bits that broadcast to the scores, from lengths, from ends and starts, or from a mask of 0s and 1s."""
    if rank(mask) in (2, 3):
        return (mask > 0)[:, None, None] if rank(mask) == 2 else (mask > 0)[:, None]
    if rank(mask) != 1 or mask.shape[0] == 3 * batch + 2:
        raise UnsupportedError(f"a mask of {mask.type} is not supported")
    places = mask.graph.arange(keys, mask.scalar)
    if mask.shape[0] == 2 * batch:
        ends, starts = mask.reshape([2, batch, 1, 1, 1])
        return (places < ends) & (places >= starts)
    return places < mask.reshape([batch, 1, 1, 1])


def attended(
    heads: list[Node], mask: Node | None, bias: Node | None, is_causal: int, scale: float, mask_filter_value: float
) -> Node:
    """The queries are the last of the keys' positions."""
    query, key, value = heads
    (batch, _, length, _), keys, biases = open_dims(query), open_dims(key)[2], [bias]
    if mask is not None:
        biases.append(shut_out(_seen_keys(mask, batch, keys), query, mask_filter_value))
    if is_causal:
        biases.append(shut_out(ops.arange(keys) <= ops.arange(length)[:, None] + (keys - length), query))
    given = [each for each in biases if each is not None]
    return joined_heads(ops.attention(query, key, value, plus(*given) if given else None, scale=scale or None))


def from_projections(
    site: Site, parts: list[Node], mask: Node | None, past: Node | None, bias: Node | None, heads: int, *options: Any
) -> list[Node]:
    query, key, value = (split_heads(each, heads) for each in parts)
    if past is not None:
        key, value = (ops.concatenate([past[which], new], 2) for which, new in enumerate([key, value]))
    return [attended([query, key, value], mask, bias, *options), *([ops.stack([key, value])] if site.wants(1) else [])]


def thirds(x: Node, widths: list[int] | None = None) -> list[Node]:
    first, second, _ = widths or [open_dims(x)[-1] // 3] * 3
    return [x[..., :first], x[..., first : first + second], x[..., first + second :]]


@translates("com.microsoft.Attention", note="without rotary embeddings or a shared buffer for the past")
def attention(
    site: Site,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    past: Node | None = None,
    attention_bias: Node | None = None,
    past_length: Node | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = FILTER,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    rotary_embedding_dim: int = 0,
) -> list[Node]:
    biases = [None] * 3 if bias is None else thirds(bias, qkv_hidden_sizes)
    parts = [plus(x @ w, b) for w, b in zip(thirds(weights, qkv_hidden_sizes), biases, strict=True)]
    return from_projections(
        site, parts, mask, past, attention_bias, num_heads, unidirectional, scale, mask_filter_value
    )


@translates(
    "com.microsoft.MultiHeadAttention", note="without a shared buffer for the past, beams, or the scores as an output"
)
def multi_head_attention(
    site: Site,
    query: Node,
    key: Node | None = None,
    value: Node | None = None,
    bias: Node | None = None,
    mask: Node | None = None,
    attention_bias: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    past_length: Node | None = None,
    beams: Node | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = FILTER,
) -> list[Node]:
    if past_length is not None or beams is not None or site.wants(3):
        raise UnsupportedError("a shared buffer for the past, beams and the output of the scores are not supported")
    parts = [part for x in (query, key, value) if x is not None for part in _unpacked(x)]
    require(len(parts) == 3, "expected a query, a key and a value")
    if bias is not None:  # A key or a value that has its heads already has its bias too.
        biases = thirds(bias, [open_dims(parts[0])[-1]] * 3)
        parts = [x + own if rank(x) == 3 else x for x, own in zip(parts, biases, strict=True)]
    query, key, value = (split_heads(x, num_heads) if rank(x) == 3 else x for x in parts)
    if unidirectional and key.shape[2] != query.shape[2] and all(isinstance(x.shape[2], int) for x in (key, query)):
        raise UnsupportedError("unidirectional needs as many new keys as queries")
    if past_key is not None and past_value is not None:
        key, value = ops.concatenate([past_key, key], 2), ops.concatenate([past_value, value], 2)
    return [attended([query, key, value], mask, attention_bias, unidirectional, scale, mask_filter_value), key, value]


def _unpacked(x: Node) -> list[Node]:
    """`[batch, length, heads, parts, depth]` holds several of the query, the key and the value."""
    if rank(x) != 5:
        return [x]
    batch, length, heads, parts, depth = open_dims(x)
    return [x[:, :, :, part].reshape([batch, length, heads * depth]) for part in range(parts)]


@translates("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Node,
    positions: Node,
    cosines: Statistic,
    sines: Statistic,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: Literal[0] = 0,
) -> Node:
    """ONNX Runtime ignores `scale`."""
    count = num_heads if rotary_embedding_dim else open_dims(x)[-1] // (2 * dims(cosines)[-1])
    heads = x if rank(x) == 4 else split_heads(x, count)
    if rank(positions) < 2:
        positions = positions.reshape([1, 1]) + ops.arange(heads.shape[2], positions.scalar)
    turned = rotated(heads, positions, cosines, sines, interleaved, rotary_embedding_dim)
    return turned if rank(x) == 4 else joined_heads(turned)
