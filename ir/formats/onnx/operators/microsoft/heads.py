"""What the attention operators share. Heads are `[batch, heads, length, depth]`."""

import math

from ir import ops
from ir.core.node import Node
from ir.formats.onnx.operators.common import cast, dims, open_dims, require


def split_heads(x: Node, heads: int) -> Node:
    batch, length, width = open_dims(x)
    require(heads > 0 and (not isinstance(width, int) or width % heads == 0), f"{x.type} has no {heads} equal heads")
    return x.reshape([batch, length, heads, width // heads]).permute_axes([0, 2, 1, 3])


def joined_heads(x: Node) -> Node:
    batch, heads, length, depth = open_dims(x)
    return x.permute_axes([0, 2, 1, 3]).reshape([batch, length, heads * depth])


def rotated(x: Node, positions: Node, cosines: Node, sines: Node, is_interleaved: int, width: int = 0) -> Node:
    """Turns pairs among the first `width` elements of each head, by the angles for its `[batch, length]` positions."""
    half = width // 2 or dims(cosines)[-1]
    cos, sin = (cast(table[:, :half].gather(positions), x.scalar)[:, None] for table in (cosines, sines))
    a, b = (
        (x[..., 0 : 2 * half : 2], x[..., 1 : 2 * half : 2])
        if is_interleaved
        else (x[..., :half], x[..., half : 2 * half])
    )
    turned = [a * cos - b * sin, a * sin + b * cos]
    if is_interleaved:
        turned = [ops.concatenate([each[..., None] for each in turned], -1).reshape([*a.shape[:-1], 2 * half])]
    return ops.concatenate(turned if x.shape[-1] == 2 * half else [*turned, x[..., 2 * half :]], -1)


def shut_out(is_seen: Node, like: Node, amount: float = -math.inf) -> Node:
    """Gives the bias for a mask."""
    return is_seen.where(like.graph.zeros(like.scalar), amount)
