"""Linear quantisation, and products of quantised integers. Sums are exact in 32 bits."""

import math
from typing import Any

from ir.core.node import Node
from ir.formats.onnx.operators.common import (
    along,
    axis_of,
    carried,
    cast,
    constant,
    dims,
    on_axis,
    open_dims,
    rank,
    require,
    widen,
)
from ir.formats.onnx.operators.narrow import converted
from ir.formats.onnx.operators.windows import AutoPad, PerAxis, sliding_over, window_attributes, window_of
from ir.formats.onnx.table import ElementType, Statistic, translates
from ir.formats.onnx.tensors import scalar_of
from ir.types import f32, u8


def _spread(values: Node, x: Node, axis: int, block_size: int) -> Node:
    """A scale or a zero point, for the tensor, an axis or blocks, in a shape that broadcasts to `x`."""
    if math.prod(open_dims(values)) == 1:
        return values.reshape([])
    axis = 0 if rank(x) == 1 else axis_of(x, axis)
    if not block_size:
        require(
            dims(values) == (open_dims(x)[axis],), f"{values.type} is not one value for each of axis {axis} of {x.type}"
        )
        return on_axis(values, axis, rank(x))
    before, (blocks, *after) = open_dims(values)[:axis], open_dims(values)[axis:]
    require(
        blocks == -(-open_dims(x)[axis] // block_size), f"{values.type} is not for blocks of {block_size} of {x.type}"
    )
    repeated = along(values, axis + 1, None).broadcast_to([*before, blocks, block_size, *after])
    return along(repeated.reshape([*before, blocks * block_size, *after]), axis, slice(open_dims(x)[axis]))


def _requantized(total: Node, factor: Node, zero_point: Node) -> Node:
    return (total.cast(f32) * factor).quantize(1, zero_point, zero_point.scalar)


@translates("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    x: Node,
    scale: Statistic,
    zero_point: Statistic | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType = 0,
    precision: ElementType = 0,
    saturate: int = 1,
) -> Node:
    scalar = scalar_of(output_dtype) if output_dtype else u8 if zero_point is None else zero_point.scalar
    is_quantized = scalar.is_integer or scalar.is_narrow
    require(is_quantized and (zero_point is None or zero_point.scalar is scalar), f"cannot quantize to {scalar}")
    working = scalar_of(precision) if precision else scale.scalar if scale.scalar.is_float else f32
    zero_point = None if zero_point is None else _spread(carried(zero_point), x, axis, block_size)
    x, step = cast(x, working), _spread(cast(scale, working), x, axis, block_size)
    if scalar.carrier.is_float:
        return converted(x / step if zero_point is None else widen(x / step) + zero_point, scalar, saturate)
    steps = x.quantize(step, zero_point, scalar.carrier)
    return steps.clip(scalar.min, scalar.max).cast(scalar) if scalar.is_narrow else steps


@translates("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    x: Node,
    scale: Statistic,
    zero_point: Statistic | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType = 0,
) -> Node:
    x, step = carried(x), _spread(cast(scale, f32), x, axis, block_size)
    zero_point = None if zero_point is None else _spread(carried(zero_point), x, axis, block_size)
    if x.scalar.is_float and zero_point is not None:
        x = x - zero_point
    y = x * step if x.scalar.is_float else x.dequantize(step, zero_point)
    return cast(y, scalar_of(output_dtype) if output_dtype else scale.scalar.carrier)


@translates("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Node) -> list[Node]:
    low, high = x.min().minimum(0), x.max().maximum(0)
    scale = high.equal(low).where(1, (high - low) / u8.max)
    zero_point = (-low).quantize(scale, scalar_type=u8)
    return [x.quantize(scale, zero_point, u8), scale, zero_point]


def _by_row(values: Node | None) -> Any:
    return values[:, None] if values is not None and rank(values) == 1 and dims(values) != (1,) else values


@translates("MatMulInteger")
def matmul_integer(a: Node, b: Node, a_zero: Statistic | None = None, b_zero: Statistic | None = None) -> Node:
    return a.integer_matmul(b, 0 if a_zero is None else _by_row(a_zero), b_zero)


@translates("QLinearMatMul")
def qlinear_matmul(
    a: Node,
    a_scale: Statistic,
    a_zero: Statistic,
    b: Node,
    b_scale: Statistic,
    b_zero: Statistic,
    y_scale: Statistic,
    y_zero: Statistic,
) -> Node:
    factor = widen(_by_row(a_scale)) * widen(b_scale) / widen(_by_row(y_scale))
    return _requantized(matmul_integer(a, b, a_zero, b_zero), factor, _by_row(y_zero))


@translates("ConvInteger")
def conv_integer(
    x: Node,
    w: Node,
    x_zero: Statistic | None = None,
    w_zero: Statistic | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
) -> Node:
    sliding = sliding_over(open_dims(x)[2:], window_of(w, kernel_shape), auto_pad, pads, strides, dilations)
    x_zero = constant(0, x.scalar) if x_zero is None else x_zero.reshape([])
    w_zero = None if w_zero is None else _spread(w_zero, w, 0, 0)
    return x.integer_conv(w, x_zero, w_zero, groups=group, **window_attributes(sliding))


@translates("QLinearConv")
def qlinear_conv(
    x: Node,
    x_scale: Statistic,
    x_zero: Statistic,
    w: Node,
    w_scale: Statistic,
    w_zero: Statistic,
    y_scale: Statistic,
    y_zero: Statistic,
    bias: Node | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
) -> Node:
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "pads": pads, "strides": strides, "dilations": dilations}
    total = conv_integer(x, w, x_zero, w_zero, auto_pad=auto_pad, group=group, **window)
    if bias is not None:
        total += on_axis(bias, 1, rank(total))
    factor = x_scale.reshape([]) * _spread(w_scale, total, 1, 0) / y_scale.reshape([])
    return _requantized(total, factor, y_zero.reshape([]))
