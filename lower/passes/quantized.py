"""Computing quantised products on signed bytes, which CPUs, GPUs and TPUs all multiply fastest.

The zero points are folded into sums: `(a - p) @ (b - q)` is `a @ b - p * sum(b) - q * (sum(a) - p * terms)`.
That is exact, and what follows from a stored weight alone is then computed only once.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ir import ops
from ir.core.copying import Copy, copy_with
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.registry.signature import Ints, SignatureOp, composite
from ir.core.registry.traits import Trait
from ir.ops.common import constant_of, is_transposed
from ir.ops.convolutions import conv, per_channel
from ir.ops.products import matmul
from ir.ops.quantization import centered
from ir.types import ArrayType, Type, f32, i8, i32, u8
from ir.types.dimensions import sizes

_MAX_EXACT_TERMS = 2**31 // 255**2
"""A float product never wraps, so a longer one stays as it is."""
_MAX_FLOAT_TERMS = 2**24 // 255**2


def _matmul_type(a: ArrayType, b: ArrayType) -> Type:
    """`matmul` of `i8`, in `i32`."""
    return matmul.type_rule(a.with_scalar(i32), b.with_scalar(i32))


def _conv_type(
    a: ArrayType,
    weight: ArrayType,
    fill: ArrayType,
    *,
    stride: Ints,
    pad_low: Ints,
    pad_high: Ints,
    dilation: Ints,
    groups: int,
) -> Type:
    """`conv` of `i8` that is padded with `fill`, in `i32`."""
    attrs = {"stride": stride, "pad_low": pad_low, "pad_high": pad_high, "dilation": dilation, "groups": groups}
    return conv.type_rule(a.with_scalar(i32), weight.with_scalar(i32), **attrs)


# Neither is registered: they exist only while a graph is lowered.
byte_matmul = SignatureOp("ByteMatmul", _matmul_type, traits=Trait.OWN_KERNEL)
byte_conv = SignatureOp("ByteConv", _conv_type, traits=Trait.OWN_KERNEL)


@composite(byte_matmul)
def _byte_matmul(a: Node, b: Node) -> Node:
    return a.cast(i32) @ b.cast(i32)


@composite(byte_conv)
def _byte_conv(a: Node, weight: Node, fill: Node, *, pad_low: Ints, pad_high: Ints, **attrs: Any) -> Node:
    return ops.conv(a.pad(fill, low=pad_low, high=pad_high).cast(i32), weight.cast(i32), **attrs)


class _Bytes(NamedTuple):
    """Stands for `(values - zero) * scale`."""

    values: Node
    zero: Node | None = None
    scale: Node | None = None

    def is_uniform(self, *axes: int) -> bool:
        """Whether these are bytes, with one zero point and one scale along the axes, which count from the end."""
        shape = self.values.shape
        if self.values.scalar not in (i8, u8) or len(shape) < 2 or not all(isinstance(shape[at], int) for at in axes):
            return False
        for each in [each for each in (self.zero, self.scale) if each is not None]:
            ends = list(zip(each.shape[::-1], shape[::-1], strict=False))
            if len(each.shape) > len(shape) or any(own not in (1, size) for own, size in ends):
                return False
            if any(each.shape[at] != 1 for at in axes if -at <= len(each.shape)):
                return False
        return True

    def signed(self) -> tuple[Node, Node | None]:
        """Gives the values as `i8`, and their zero point as `i32` unless it is 0."""
        shift = 128 if self.values.scalar is u8 else 0
        values = (self.values ^ 128).cast(i8) if shift else self.values
        known = np.zeros(()) if self.zero is None else constant_of(self.zero)
        if known is not None and np.all(known == shift):
            return values, None
        return values, values.graph.constant(i32, -shift) if self.zero is None else self.zero.cast(i32) - shift

    def transposed(self) -> "_Bytes":
        def turn(each: Node) -> Node:
            return each.reshape([1, 1, *each.shape][-2:]).T

        return _Bytes(self.values.T, *(None if each is None else turn(each) for each in self[1:]))


def with_byte_products(graph: Graph) -> Graph:
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes())
    if not any(node.op in ("IntegerMatmul", "IntegerConv", "Dequantize") or _multiplies_bytes(node) for node in nodes):
        return graph

    def change(copy: Copy, node: Node) -> Node:
        with origin(node.origin):
            found = _as_byte_product(node, copy.operands(node))
        return copy.add(node) if found is None else found

    return copy_with(graph, change)


def _multiplies_bytes(node: Node) -> bool:
    """Whether it is a product of bytes that were widened to `i32`."""
    if node.op != "Matmul" or node.scalar is not i32:
        return False
    return all(each.op == "Cast" and each.operands[0].scalar in (i8, u8) for each in node.operands)


def _as_byte_product(node: Node, operands: list[Node]) -> Node | None:
    if _multiplies_bytes(node):
        return _matmul(*(_Bytes(each.operands[0]) for each in operands))
    if node.op in ("IntegerMatmul", "IntegerConv"):
        zeros = [*operands[2:], None, None]
        a, b = _Bytes(operands[0], zeros[0]), _Bytes(operands[1], zeros[1])
        return _matmul(a, b) if node.op == "IntegerMatmul" else _conv(a, b, dict(node.attrs))
    if node.op not in ("Matmul", "Linear", "Conv") or node.scalar is not f32:
        return None
    found = list(filter(None, map(_dequantized, operands[:2])))
    if len(found) < 2:
        return None
    (a, b), bias, spatial_rank = found, operands[2:], len(node.shape) - 2
    scale: Node | None
    if node.op == "Conv":
        total, scale = _conv(a, b, dict(node.attrs)), _for_outputs(b.scale, spatial_rank)
        bias = [per_channel(each, spatial_rank) for each in bias]
    else:
        b = b.transposed() if node.op == "Linear" else b
        total, scale = _matmul(a, b), b.scale
    if total is None:
        return None
    result = total.cast(f32) * a.scale * scale
    return result + bias[0] if bias else result


def _dequantized(node: Node) -> _Bytes | None:
    if is_transposed(node):
        inner = _dequantized(node.operands[0])
        return inner and inner.transposed()
    if node.op != "Dequantize" or node.operands[0].shape != node.shape:
        return None
    values, scale, *zero = node.operands
    if zero and zero[0].scalar is not values.scalar:
        return None
    return _Bytes(values, zero[0] if zero else None, scale)


def _matmul(a: _Bytes, b: _Bytes) -> Node | None:
    if not a.is_uniform(-1) or not b.is_uniform(-2):
        return None
    (terms,) = sizes(a.values.shape[-1:])
    if a.scale is not None and terms > _MAX_EXACT_TERMS:
        return None
    (x, p), (w, q) = a.signed(), b.signed()
    total = x.graph.apply(byte_matmul, [x, w])
    if p is not None:
        total -= p * w.cast(i32).sum([-2], keepdims=True)
    if q is not None:
        sums = x.cast(i32).sum([-1], keepdims=True)
        total -= q * (sums if p is None else sums - p * terms)
    return total


def _conv(a: _Bytes, b: _Bytes, attrs: dict[str, Any]) -> Node | None:
    rank = len(a.values.shape)
    if not a.is_uniform(*range(-rank, 0)) or not b.is_uniform(*range(1 - rank, 0)):
        return None
    if 0 in a.values.shape or 0 in b.values.shape:
        return None
    outputs, channels, *window = sizes(b.values.shape)
    terms, groups = channels * math.prod(window), attrs["groups"]
    if a.zero is not None and a.zero.scalar is not a.values.scalar:  # It is the padding, so it must be a byte.
        return None
    if a.scale is not None and (terms > _MAX_EXACT_TERMS or channels == 1):
        return None
    if channels == 1 and terms <= _MAX_FLOAT_TERMS and (b.zero is None or b.zero.scalar is b.values.scalar):
        # There is no matrix product here to gain from bytes, and so few terms are exact in floats.
        images, weight = (centered(each.values, each.zero).cast(f32) for each in (a, b))
        return ops.conv(images, weight, **attrs).round().cast(i32)
    (x, p), (w, q) = a.signed(), b.signed()
    fill = x.graph.constant(i8, 0) if p is None else p.reshape([]).cast(i8)
    total = x.graph.apply(byte_conv, [x, w, fill], attrs)
    if p is not None:
        total -= p * per_channel(w.cast(i32).sum(range(1, rank)), rank - 2)
    if q is not None:
        sums = x.graph.apply(byte_conv, [x, x.graph.ones(i8[groups, channels, *window]), fill], attrs)
        sums = sums if groups == 1 else sums.gather(np.arange(outputs, dtype=np.int32) // (outputs // groups), 1)
        total -= _for_outputs(q, rank - 2) * (sums if p is None else sums - p * terms)
    return total


def _for_outputs(values: Any, spatial_rank: int) -> Node:
    """Moves a weight's scales or zero points to the channels of the result."""
    shaped: Node = per_channel(values.flatten(), spatial_rank)
    return shaped
