"""Weights that are quantised in blocks. They are stored packed, and a direct call on a CPU unpacks them once."""

from typing import Literal

from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import axis_of, cast, from_front, rank, require, widen
from ir.formats.onnx.operators.microsoft.fusions import plus
from ir.formats.onnx.operators.quantization import dequantize_linear
from ir.formats.onnx.table import Statistic, translates
from ir.types import u8


def _fields(packed: Node, bits: int) -> Node:
    return packed if bits == 8 else packed.unpack_bits(bits)


@translates("com.microsoft.MatMulNBits", note="the product is always in floats, whatever `accuracy_level` allows")
def matmul_n_bits(
    a: Node,
    packed: Node,
    scales: Statistic,
    zero_points: Statistic | None = None,
    groups: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Node:
    require(
        block_size > 0 and packed.scalar is u8, f"expected u8 in blocks, got {packed.type} in blocks of {block_size}"
    )
    blocks = -(-K // block_size)
    steps, scale = _fields(packed, bits).reshape([N, blocks, block_size]), widen(scales).reshape([N, blocks, 1])
    if zero_points is None:
        zero = scale.graph.as_node(2 ** (bits - 1), scale.scalar)
    else:
        zero = _fields(zero_points.reshape([N, -1]), bits)[:, :blocks] if zero_points.scalar is u8 else zero_points
        zero = cast(zero, scale.scalar).reshape([N, blocks, 1])
    if groups is not None:  # Then each column names its block.
        steps = steps.reshape([N, -1, 1])[:, :K]
        scale, zero = (each.gather(groups[:K], 1) if rank(each) else each for each in (scale, zero))
    weight = ((steps.cast(scale.scalar) - zero) * scale).reshape([N, -1])[:, :K]
    return plus(a.linear(cast(weight, a.scalar)), bias)


@translates("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    data: Node,
    indices: Node,
    scales: Statistic,
    zero_points: Statistic | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: Literal[2, 4, 8] = 4,
) -> Node:
    gathered, quantized, is_packed = axis_of(data, gather_axis), axis_of(data, quantize_axis), data.scalar is u8
    if is_packed and (gathered, quantized) != (0, rank(data) - 1):
        raise UnsupportedError("packed bytes must be gathered along their first axis, and quantised along their last")
    indices = from_front(indices, data.shape[gathered])
    if gathered == quantized:
        return dequantize_linear(data, scales, zero_points, axis=quantized, block_size=block_size).gather(
            indices, gathered
        )
    rows, scale = data.gather(indices, gathered), scales.gather(indices, gathered)
    zero = None if zero_points is None else zero_points.gather(indices, gathered)
    if is_packed:
        middle = data.graph.as_node(2 ** (bits - 1), u8).broadcast_to(scale.shape)
        rows, zero = _fields(rows, bits), middle if zero is None else _fields(zero, bits)[..., : scale.shape[-1]]
    axis = quantized + (rank(indices) - 1) * (quantized > gathered)
    return dequantize_linear(rows, scale, zero, axis=axis, block_size=block_size)
