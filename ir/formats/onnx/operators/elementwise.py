"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from ir import ops
from ir.core.node import Node
from ir.formats.onnx.operators.common import cast, constant, require, widen
from ir.formats.onnx.operators.kinks import clamp, flat_where, hard_clamp, magnitude
from ir.formats.onnx.operators.narrow import converted
from ir.formats.onnx.table import ElementType, Site, translates
from ir.formats.onnx.tensors import scalar_of
from ir.formats.onnx.values import Tensor
from ir.ops.common import constant_of
from ir.types import bit, f32, f64, u8

_UNARY = {
    **{name: name.lower() for name in "Sign Sqrt Exp Expm1 Log Log1p Erf Sigmoid Relu Floor Ceil Round".split()},  # noqa: SIM905
    **{name: name.lower() for name in "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh".split()},  # noqa: SIM905
    **{"Neg": "negative", "Not": "bitwise_not", "BitwiseNot": "bitwise_not", "IsNaN": "is_nan"},
    **{"Softplus": "softplus", "Softsign": "softsign", "Mish": "mish", "HardSwish": "hard_swish"},
}
_BINARY = {
    **{"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "PRelu": "prelu"},
    **{"And": "bitwise_and", "Or": "bitwise_or", "Xor": "bitwise_xor"},
    **{"BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor"},
    **{"Equal": "equal", "Less": "less", "Greater": "greater"},
    **{"LessOrEqual": "less_equal", "GreaterOrEqual": "greater_equal"},
}
_VARIADIC = {"Sum": "add"}


def _unary(function: Callable[[Node], Node]) -> Callable[..., Node]:
    def translate(x: Node) -> Node:
        return function(x)

    return translate


def _binary(function: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def translate(a: Node, b: Node) -> Node:
        return function(a, b)

    return translate


def _variadic(function: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def translate(*inputs: Node) -> Node:
        return functools.reduce(function, inputs)

    return translate


for _names, _make in ((_UNARY, _unary), (_BINARY, _binary), (_VARIADIC, _variadic)):
    for _operator, _function in _names.items():
        translates(_operator)(_make(getattr(ops, _function)))


def _extreme(function: Callable[[Node, Node], Node], is_within: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def translate(site: Site, *inputs: Node) -> Node:
        if not site.source.startswith("clamp") or len(inputs) != 2 or not inputs[0].scalar.is_float:
            return functools.reduce(function, inputs)
        x, limit = inputs  # At a limit, `clamp` gives `x` all of the gradient.
        return (is_within(x, limit) | x.is_nan()).where(x, limit)

    return translate


translates("Max")(_extreme(ops.maximum, ops.greater_equal))
translates("Min")(_extreme(ops.minimum, ops.less_equal))
translates("Abs")(_unary(magnitude))


@translates("Mean")
def mean(*inputs: Node) -> Node:
    return cast(functools.reduce(ops.add, map(widen, inputs)) / len(inputs), inputs[0].scalar)


@translates("Reciprocal")
def reciprocal(x: Node) -> Node:
    return 1 / x


@translates("Pow", note="a negative power of an integer fails the run")
def power(x: Node, y: Node) -> Node:
    if x.scalar.is_float and constant_of(y) is None:  # JAX's slope of `0 ** 0` is NaN, and PyTorch's is 0.
        x = flat_where(y.equal(0), x)
    if x.scalar.is_integer and y.scalar.is_integer and y.scalar.max > x.scalar.max:
        period = 2 ** (x.scalar.bits - 2)  # That of the powers of an odd number. Those of an even one are soon 0.
        y = (y >= period).where(y % period + period, y.maximum(-1) if y.scalar.is_signed else y)
    if x.scalar is y.scalar or (x.scalar.is_integer and y.scalar.is_integer):
        return x ** cast(y, x.scalar)
    common = f64 if x.scalar.is_integer or f64 in (x.scalar, y.scalar) else f32
    return cast(cast(x, common) ** cast(y, common), x.scalar)


@translates("Mod")
def mod(a: Node, b: Node, *, fmod: Literal[0, 1]) -> Node:
    if fmod:
        return a.fmod(b)
    remainder = a % b
    if not a.scalar.is_float:
        return remainder
    # A zero takes the sign of `b`. Subtracting from it keeps that sign, and the remainder's gradient.
    zero = (b < 0).where(constant(-0.0, a.scalar), 0)
    return remainder.equal(0).where(zero - (remainder.stop_gradient() - remainder), remainder)


@translates("BitShift")
def bit_shift(x: Node, y: Node, *, direction: Literal["LEFT", "RIGHT"]) -> Node:
    return x << y if direction == "LEFT" else x >> y


@translates("Where")
def where(condition: Node, x: Node, y: Node) -> Node:
    return condition.where(x, y)


@translates("IsInf")
def is_inf(x: Node, *, detect_negative: int, detect_positive: int) -> Node:
    below, above = x.equal(-math.inf), x.equal(math.inf)
    return (below & bool(detect_negative)) | (above & bool(detect_positive))


@translates("Clip")
def clip(site: Site, x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    """Exporters write `clamp`, `hardtanh` and `relu6` as `Clip`, and their gradients at a limit differ."""
    limits = [None if limit is None else constant_of(limit) for limit in (min, max)]
    is_relu6 = [None if limit is None else np.ravel(limit).tolist() for limit in limits] == [[0], [6]]
    is_hard = site.source.startswith(("hardtanh", "relu6")) if site.source else is_relu6
    low, high = (None if limit is None else cast(limit.reshape([]), x.scalar) for limit in (min, max))
    return hard_clamp(x, low, high) if is_hard and low is not None and high is not None else clamp(x, low, high)


@translates("LeakyRelu")
def leaky_relu(x: Node, *, alpha: float) -> Node:
    return x.leaky_relu(slope=alpha)


@translates("Elu")
def elu(x: Node, *, alpha: float) -> Node:
    return x.elu(alpha=alpha)


@translates("Celu")
def celu(x: Node, *, alpha: float) -> Node:
    return x.celu(alpha=alpha)


@translates("Selu")
def selu(x: Node, *, alpha: float, gamma: float) -> Node:
    return x.selu(alpha=alpha, scale=gamma)


@translates("HardSigmoid")
def hard_sigmoid(x: Node, *, alpha: float, beta: float) -> Node:
    return x.hard_sigmoid(slope=alpha, offset=beta)


@translates("ThresholdedRelu")
def thresholded_relu(x: Node, *, alpha: float) -> Node:
    return (x > alpha).where(x, 0)


@translates("Gelu")
def gelu(x: Node, *, approximate: Literal["none", "tanh"]) -> Node:
    return x.gelu(approximate=approximate)


@translates("Shrink")
def shrink(x: Node, *, bias: float, lambd: float) -> Node:
    real = widen(x) if x.scalar.is_float else x.cast(f64)
    return cast((real < -lambd).where(real + bias, (real > lambd).where(real - bias, 0)), x.scalar)


RoundMode = Literal["up", "down", "nearest"]


@translates("Cast")
def cast_to(x: Node, *, to: ElementType, saturate: int = 1, round_mode: RoundMode = "up") -> Node:
    return converted(x, scalar_of(to), saturate, round_mode)


@translates("CastLike")
def cast_like(x: Node, like: Tensor, *, saturate: int = 1, round_mode: RoundMode = "up") -> Node:
    return converted(x, like.scalar, saturate, round_mode)


@translates("BitCast")
def bit_cast(x: Node, *, to: ElementType) -> Node:
    source, target = x.scalar, scalar_of(to)
    require(np.dtype(source.dtype).itemsize == target.dtype.itemsize, f"the widths of {source} and {target} differ")
    if bit in (source, target):  # ONNX stores a bool in a byte.
        return cast(cast(x, u8), target)
    return x.bitcast(scalar_type=target)
