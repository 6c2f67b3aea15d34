"""Linear quantisation, in which the integer `q` stands for `(q - zero_point) * scale`.

Scales and zero points broadcast: a scalar serves a whole array, and `[channels, 1, 1]` each channel of images.
"""

from collections.abc import Iterable
from typing import Any

from ir.core.node import Node
from ir.core.registry.signature import Indices, Ints, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.ops.common import FLOATS, common_scalar, require_kind, require_rank
from ir.ops.convolutions import conv
from ir.ops.products import matmul
from ir.ops.windows import Sliding, padded_for_windows
from ir.padding.padder import Padder
from ir.padding.rules import pads_by, through_body
from ir.padding.values import Padded
from ir.types import ArrayType, ScalarType, Shape, Type, f32, i8, i16, i32, u8, u16
from ir.types.dimensions import broadcast, product, shapes_agree


def _require_quantized(scalar: ScalarType) -> None:
    if scalar not in (i8, u8, i16, u16, i32):
        raise GraphError(f"quantised integers are i8, u8, i16, u16 or i32, got {scalar}")


def _joint_shape(*operands: ArrayType | None) -> Shape:
    return broadcast(*(operand.shape for operand in operands if operand is not None))


@primitive("Quantize", elementwise=True)
def quantize(a: ArrayType, scale: ArrayType, zero_point: Indices | None = None, *, scalar_type: ScalarType) -> Type:
    """`round(a / scale) + zero_point` as `i8`, `u8`, `i16`, `u16` or `i32`. The operands broadcast.

    Ties round to even, the result stops at its type's limits, and NaN gives 0. Any integer type may hold the zero
    point.
    """
    require_kind(a, FLOATS)
    common_scalar(a, scale)
    _require_quantized(scalar_type)
    return ArrayType(_joint_shape(a, scale, zero_point), scalar_type)


@composite(quantize)
def _quantize(a: Node, scale: Node, zero_point: Node | None = None, *, scalar_type: ScalarType) -> Node:
    steps = _widened(a / scale).round()
    return (steps if zero_point is None else steps + zero_point.cast(steps.scalar)).cast(scalar_type)


@primitive("Dequantize", elementwise=True)
def dequantize(a: Indices, scale: ArrayType, zero_point: Indices | None = None) -> Type:
    """`(a - zero_point) * scale`, in the float type of the scale. The operands broadcast.

    The difference is taken in `i32`, and a half type is rounded to only once, at the end.
    """
    _require_quantized(a.scalar)
    require_kind(scale, FLOATS)
    return scale.with_shape(_joint_shape(a, scale, zero_point))


@composite(dequantize)
def _dequantize(a: Node, scale: Node, zero_point: Node | None = None) -> Node:
    step = _widened(scale)
    return (centered(a, zero_point).cast(step.scalar) * step).cast(scale.scalar)


@primitive("UnpackBits", traits=Trait.UNPACKS)
def unpack_bits(a: ArrayType, *, bits: int) -> Type:
    """The fields of this width in each `u8`, lowest first, as `u8` side by side along the last axis."""
    require_rank(a, 1)
    if a.scalar is not u8 or bits not in (2, 4):
        raise GraphError(f"expected u8 in fields of 2 or 4 bits, got {a} in fields of {bits}")
    return a.with_shape((*a.shape[:-1], product([a.shape[-1], 8 // bits])))


@composite(unpack_bits)
def _unpack_bits(a: Node, *, bits: int) -> Node:
    fields = (a[..., None] >> list(range(0, 8, bits))) & (2**bits - 1)
    return fields.reshape([*a.shape[:-1], product([a.shape[-1], 8 // bits])])


pads_by(through_body, unpack_bits)


@primitive("IntegerMatmul", traits=Trait.NEVER_MEANS_TO_WRAP | Trait.OWN_KERNEL)
def integer_matmul(a: Indices, b: Indices, a_zero: Indices | None = None, b_zero: Indices | None = None) -> Type:
    """`(a - a_zero) @ (b - b_zero)` of quantised integers, whose types may differ. It is taken in `i32`, and wraps.

    Each zero point broadcasts to its operand: `[rows, 1]` is one for each row of `a`.
    """
    _check_zero_points((a, a_zero), (b, b_zero))
    return matmul.type_rule(a.with_scalar(i32), b.with_scalar(i32))


@composite(integer_matmul)
def _integer_matmul(a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None) -> Node:
    return centered(a, a_zero) @ centered(b, b_zero)


@primitive("IntegerConv", traits=Trait.NEVER_MEANS_TO_WRAP | Trait.OWN_KERNEL)
def integer_conv(
    a: Indices,
    weight: Indices,
    a_zero: Indices | None = None,
    weight_zero: Indices | None = None,
    *,
    stride: Ints = (1,),
    pad_low: Ints = (0,),
    pad_high: Ints = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Type:
    """`conv(a - a_zero, weight - weight_zero)` of quantised integers, in `i32`, and otherwise as `integer_matmul`."""
    _check_zero_points((a, a_zero), (weight, weight_zero))
    attrs = {"stride": stride, "pad_low": pad_low, "pad_high": pad_high, "dilation": dilation, "groups": groups}
    return conv.type_rule(a.with_scalar(i32), weight.with_scalar(i32), **attrs)


@composite(integer_conv)
def _integer_conv(
    a: Node, weight: Node, a_zero: Node | None = None, weight_zero: Node | None = None, **attrs: Any
) -> Node:
    return conv(centered(a, a_zero), centered(weight, weight_zero), **attrs)


def _check_zero_points(*pairs: tuple[ArrayType, ArrayType | None]) -> None:
    for operand, zero_point in pairs:
        _require_quantized(operand.scalar)
        if not shapes_agree(_joint_shape(operand, zero_point), operand.shape):
            raise GraphError(f"a zero point must broadcast to its operand {operand}, got {zero_point}")


def centered(a: Node, zero_point: Node | None) -> Node:
    """Quantised integers less their zero point, in `i32`."""
    return a.cast(i32) if zero_point is None else a.cast(i32) - zero_point.cast(i32)


def _widened(a: Node) -> Node:
    return a.cast(f32) if a.scalar.bits < 32 else a


def _with_zero_point(a: Padded, zero_point: Padded | None, axes: Iterable[int]) -> Padded | None:
    """Gives the operand with padding that counts as 0, or None if its type cannot hold the zero point."""
    if zero_point is not None and zero_point.scalar is not a.scalar:
        return None
    return a.filled(0 if zero_point is None else zero_point.node, axes)


@integer_matmul.rule("padding")
def _padded_integer_matmul(p: Padder, a: Padded, b: Padded, *zeros: Padded) -> Node:
    if not a.is_padded([-1]):
        return p.apply(a, b, *zeros)
    filled = _with_zero_point(a, next(iter(zeros), None), [-1])
    return p.expand(a, b, *zeros) if filled is None else p.apply(filled, b, *zeros)


@integer_conv.rule("padding")
def _padded_integer_conv(p: Padder, a: Padded, weight: Padded, *zeros: Padded, groups: int, **attrs: Ints) -> Node:
    zero = zeros[0] if zeros else None
    if weight.is_padded() or (zero is not None and zero.rank) or _with_zero_point(a, zero, []) is None:
        return p.expand(a, weight, *zeros)
    sliding = Sliding.of(weight.shape[2:], **attrs)
    return p.apply(padded_for_windows(p, a, sliding, 0 if zero is None else zero.node), weight, *zeros)
