"""Operators on quantised operands with a quantised result, as ONNX Runtime's static quantiser writes them."""

import math
from collections.abc import Callable
from typing import Any, Literal

from ir import ops
from ir.core.node import Node
from ir.errors import GraphError
from ir.formats.onnx.operators import windows
from ir.formats.onnx.operators.common import axis_of, move_axis, open_dims, rank, require
from ir.formats.onnx.operators.microsoft.fusions import plus
from ir.formats.onnx.operators.quantization import qlinear_conv
from ir.formats.onnx.operators.windows import AutoPad
from ir.formats.onnx.table import Statistic, translates
from ir.types import f32

Zero = Statistic | None


def real(x: Node, scale: Node, zero: Node | None) -> Node:
    return x.dequantize(scale.reshape([]), None if zero is None else zero.reshape([]))


def _stored(y: Node, scale: Node, zero: Node | None, like: Node) -> Node:
    return y.quantize(
        scale.reshape([]), None if zero is None else zero.reshape([]), (like if zero is None else zero).scalar
    )


def _binary(op: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def translate(
        a: Node,
        a_scale: Statistic,
        a_zero: Zero = None,
        b: Node | None = None,
        b_scale: Zero = None,
        b_zero: Zero = None,
        scale: Zero = None,
        zero: Zero = None,
    ) -> Node:
        return _stored(op(real(a, a_scale, a_zero), real(given(b), given(b_scale), b_zero)), given(scale), zero, a)

    return translate


def given(operand: Node | None) -> Node:
    """For a required input that follows an optional one."""
    if operand is None:
        raise GraphError("a required input is missing")
    return operand


translates("com.microsoft.QLinearAdd")(_binary(ops.add))
translates("com.microsoft.QLinearMul")(_binary(ops.multiply))


@translates("com.microsoft.QLinearSigmoid")
def sigmoid(x: Node, x_scale: Statistic, x_zero: Zero = None, scale: Zero = None, zero: Zero = None) -> Node:
    return _stored(real(x, x_scale, x_zero).sigmoid(), given(scale), zero, x)


@translates("com.microsoft.QLinearLeakyRelu")
def leaky_relu(
    x: Node, x_scale: Statistic, x_zero: Zero = None, scale: Zero = None, zero: Zero = None, *, alpha: float = 0.01
) -> Node:
    return _stored(real(x, x_scale, x_zero).leaky_relu(alpha), given(scale), zero, x)


@translates("com.microsoft.QLinearSoftmax")
def softmax(
    x: Node,
    x_scale: Statistic,
    x_zero: Zero = None,
    scale: Zero = None,
    zero: Zero = None,
    *,
    opset: int,
    axis: int = -1,
) -> Node:
    axis, values = axis_of(x, axis), real(x, x_scale, x_zero)
    rows = values if opset >= 13 else values.reshape([*x.shape[:axis], math.prod(open_dims(x)[axis:])])
    return _stored(rows.softmax(axis).reshape(x.shape), given(scale), zero, x)


@translates("com.microsoft.QLinearGlobalAveragePool")
def global_average_pool(
    x: Node,
    x_scale: Statistic,
    x_zero: Statistic,
    scale: Statistic,
    zero: Statistic,
    *,
    channels_last: Literal[0, 1] = 0,
) -> Node:
    return _stored(
        real(x, x_scale, x_zero).mean(range(2 - channels_last, rank(x) - channels_last), True), scale, zero, x
    )


@translates("com.microsoft.QLinearAveragePool")
def average_pool(
    x: Node,
    x_scale: Statistic,
    x_zero: Zero = None,
    scale: Zero = None,
    zero: Zero = None,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Node:
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    values = move_axis(real(x, x_scale, x_zero), -1 if channels_last else 1, 1)
    pooled = windows.average_pool(values, count_include_pad=count_include_pad, ceil_mode=ceil_mode, **window)
    return _stored(move_axis(pooled, 1, -1 if channels_last else 1), given(scale), zero, x)


@translates("com.microsoft.QLinearConcat")
def concatenate(scale: Statistic, zero: Statistic, *triples: Statistic, axis: int) -> Node:
    require(len(triples) % 3 == 0, "expected each input with its scale and its zero point")
    parts = [real(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _stored(ops.concatenate(parts, axis), scale, zero, zero)


@translates("com.microsoft.QLinearWhere")
def where(
    condition: Node,
    a: Node,
    a_scale: Statistic,
    a_zero: Statistic,
    b: Node,
    b_scale: Statistic,
    b_zero: Statistic,
    scale: Statistic,
    zero: Statistic,
) -> Node:
    return _stored(condition.where(real(a, a_scale, a_zero), real(b, b_scale, b_zero)), scale, zero, a)


@translates("com.microsoft.QGemm")
def gemm(
    a: Node,
    a_scale: Statistic,
    a_zero: Statistic,
    b: Node,
    b_scale: Statistic,
    b_zero: Statistic,
    bias: Node | None = None,
    scale: Zero = None,
    zero: Zero = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    total = plus((a.T if transA else a).integer_matmul(b.T if transB else b, a_zero, b_zero), bias).cast(f32)
    factor = a_scale * b_scale * alpha
    return total * factor if scale is None else _stored(total * (factor / scale), ops.ones(f32), zero, a)


@translates("com.microsoft.QLinearConv")
def conv(
    x: Node,
    x_scale: Statistic,
    x_zero: Statistic,
    w: Node,
    w_scale: Statistic,
    w_zero: Statistic,
    scale: Statistic,
    zero: Statistic,
    bias: Node | None = None,
    *,
    channels_last: int = 0,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
) -> Node:
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "pads": pads, "strides": strides, "dilations": dilations}
    first = move_axis(x, -1 if channels_last else 1, 1)
    y = qlinear_conv(
        first, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias, auto_pad=auto_pad, group=group, **window
    )
    return move_axis(y, 1, -1 if channels_last else 1)
