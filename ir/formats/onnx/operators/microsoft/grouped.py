"""`GroupQueryAttention`, in which each sequence of a batch has its own place in the cache."""

from typing import Any, Literal

from ir import ops
from ir.core.node import Node
from ir.errors import GraphError, UnsupportedError
from ir.formats.onnx.operators.common import cast, checked, open_dims, require, widen
from ir.formats.onnx.operators.microsoft.heads import joined_heads, rotated, shut_out, split_heads
from ir.formats.onnx.sizes import as_size
from ir.formats.onnx.table import Site, Sizes, Statistic, translates
from ir.types import i32
from ir.types.formulas import maximum


def _cached(past: Node | None, new: Node, starts: Node, room: Any) -> Node:
    """Gives the first `starts` rows of the past, then the new ones, and then zeros."""
    batch, heads, length, depth = open_dims(new)
    if past is None:
        return new.pad(low=[0, 0], high=[room - length, 0])
    kept = (ops.arange(room) < starts)[:, None, :, None].where(past.pad(low=[0, 0], high=[room - past.shape[2], 0]), 0)
    rows = ops.arange(batch * heads).reshape([batch, heads, 1]) * room + (starts + ops.arange(length))[:, None]
    return kept.reshape([batch * heads * room, depth]).scatter(rows, new).reshape(kept.shape)


def _with_changed_scores(
    query: Node, key: Node, value: Node, bias: Node, scale: float, cap: float, sink: Node | None
) -> Node:
    scores = widen(query) * (scale or open_dims(query)[-1] ** -0.5) @ widen(key).mT
    scores = ((scores / cap).tanh() * cap if cap else scores) + widen(bias)
    if sink is None:
        return cast(scores.softmax() @ widen(value), query.scalar)
    extended = ops.concatenate([scores, widen(sink).broadcast_to([*scores.shape[:-1], 1])], -1)
    return cast(extended.softmax()[..., :-1] @ widen(value), query.scalar)


@translates(
    "com.microsoft.GroupQueryAttention", note="causal, with a cache of floats, and without the scores as an output"
)
def group_query_attention(
    site: Site,
    query: Node,
    key: Node | None = None,
    value: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    last_places: Node | None = None,
    total_length: Sizes | None = None,
    cosines: Statistic | None = None,
    sines: Statistic | None = None,
    positions: Node | None = None,
    bias: Node | None = None,
    sink: Node | None = None,
    key_scale: Statistic | None = None,
    value_scale: Statistic | None = None,
    query_norm: Statistic | None = None,
    key_norm: Statistic | None = None,
    query_lengths: Statistic | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
    causal: Literal[1] = 1,
    qk_output: Literal[0] = 0,
) -> list[Node]:
    if any(each is not None for each in (key_scale, value_scale, query_norm, key_norm, query_lengths)):
        raise UnsupportedError("a quantised cache, norms of queries and keys, and lengths of queries are not supported")
    if last_places is None or total_length is None:
        raise GraphError("it needs seqlens_k and total_sequence_length")
    require(kv_num_heads > 0 and num_heads % kv_num_heads == 0, f"{num_heads} heads form no {kv_num_heads} groups")
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = packed[:, :num_heads], packed[:, num_heads:-kv_num_heads], packed[:, -kv_num_heads:]
    else:
        query, key, value = (
            split_heads(query, num_heads),
            split_heads(key, kv_num_heads),
            split_heads(value, kv_num_heads),
        )
    (batch, _, length, depth), total = open_dims(query), as_size(total_length[0])
    room = total if past_key is None else maximum(total, past_key.shape[2])

    # A first prompt fills the cache from the front, and may be padded at its end.
    ends = cast(last_places, i32).reshape([batch, 1]) + 1
    starts = ops.from_size(total).equal(length).where(0, ends - length)
    starts = checked(starts, (starts >= 0) & (ends > 0) & (ends <= room), "seqlens_k lies outside of the sequences")
    places = starts + ops.arange(length)
    if do_rotary:
        if cosines is None or sines is None:
            raise GraphError("do_rotary needs cos_cache and sin_cache")
        own = places if positions is None else positions
        query, key = (rotated(x, own, cosines, sines, rotary_interleaved) for x in (query, key))
    key, value = _cached(past_key, key, starts, room), _cached(past_value, value, starts, room)

    last, keys = places.minimum(ends - 1)[:, None, None, :, None], ops.arange(room)
    is_seen = keys <= last if local_window_size < 0 else (keys <= last) & (keys > last - local_window_size)
    mask = shut_out(is_seen, query)
    groups = [kv_num_heads, num_heads // kv_num_heads]
    if bias is not None:
        bias = bias.pad(low=[0], high=[room - bias.shape[-1]]).broadcast_to([batch, num_heads, length, room])
        mask = mask + bias.reshape([batch, *groups, length, room])
    grouped = query.reshape([batch, *groups, length, depth]), key[:, :, None], value[:, :, None], mask
    if sink is not None:
        sink = sink.reshape([*groups, 1, 1])
    elif smooth_softmax == 1:
        sink = ops.zeros(query.scalar)
    if softcap or sink is not None:
        result = _with_changed_scores(*grouped, scale, softcap, sink)
    else:
        result = ops.attention(*grouped, scale=scale or None)
    return [joined_heads(result.reshape([batch, num_heads, length, value.shape[-1]])), key, value]
