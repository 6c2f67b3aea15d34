"""Elementwise arithmetic, comparisons and conversions, with PyTorch's type promotion."""

import math
from collections.abc import Callable
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.common import magnitude, widened, with_gradient_of
from ir.formats.torch.table import Site, require, translates
from ir.types import SCALAR_TYPES, bf16, bit, f16, f32, i32


def pointwise(names: str, function: Callable[..., Any], *, operands: int = 2, is_exact: bool = False) -> None:
    """The first arguments take the result's type. A half one computes in `f32`, unless it `is_exact` on tensors."""

    @translates(names)
    def translate(site: Site, *args: Any, **keywords: Any) -> Node:
        given = args[:operands]
        stays = site.scalar not in (f16, bf16) or (is_exact and all(isinstance(each, Node) for each in given))
        nodes = [None if each is None else site.cast(each, site.scalar if stays else f32) for each in given]
        return site.cast(function(*nodes, *args[operands:], **keywords))


def binary(name: str) -> str:
    return f"{name}.Tensor {name}.Scalar"


_AS_IN_NUMPY = "acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor log log10 log1p log2 reciprocal round"
for _name in f"{_AS_IN_NUMPY} sin sinh sqrt tan tanh trunc".split():
    pointwise(_name, getattr(xp, _name), operands=1)

pointwise("neg", ops.negative)
pointwise("erf", ops.erf)
pointwise("exp2", lambda x: 2**x)
pointwise("rsqrt", lambda x: 1 / x.sqrt() if x.dtype.is_complex else x.rsqrt())
pointwise("sgn", lambda x: x.sign() if x.dtype.is_complex else _sign(x))
pointwise("bitwise_not", ops.bitwise_not)
translates("abs")(lambda site, x: magnitude(x))
translates("angle")(lambda site, x: _angle(x if x.dtype.is_inexact else site.cast(x)))


def _sign(x: Node) -> Node:
    return x if x.dtype is bit else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def _angle(x: Node) -> Node:
    if x.dtype.is_complex:
        return _atan2(x.imag, x.real)
    return x.is_nan().where(x, (x < 0).cast(x.dtype) * math.pi)


def _atan2(y: Node, x: Node) -> Node:
    is_origin = y.equal(0) & x.equal(0)
    return is_origin.where(y.atan2(x).stop_gradient(), is_origin.where(1, y).atan2(x))


def _scaled(x: Node, alpha: Any) -> Node:
    return x if isinstance(alpha, int | float) and alpha == 1 else x * x.graph.as_node(alpha, x.dtype).astype(x.dtype)


def _add(a: Node, b: Node, alpha: Any = 1) -> Node:
    return a | _scaled(b, alpha) if a.dtype is bit else a + _scaled(b, alpha)


def _divide(a: Node, b: Node, rounding_mode: str | None = None) -> Node:
    if rounding_mode == "floor":
        return (a // b).stop_gradient()
    return xp.trunc(ops.divide(a, b)) if rounding_mode else ops.divide(a, b)


@translates("pow.Tensor_Scalar")
def _fixed_power(site: Site, x: Node, exponent: Any) -> Node:
    base = widened(site.cast(x))
    if isinstance(exponent, int | float) and exponent in _POWERS and base.dtype.is_float:
        return site.cast(_POWERS[exponent](base))
    return site.cast(_power(base, site.cast(exponent, base.dtype)))


def _power(base: Node, exponent: Node) -> Node:
    if base.dtype.is_signed:  # Only 1 and -1 have a whole reciprocal.
        result = base ** (exponent < 0).where(exponent & 1, exponent)
        return ((exponent < 0) & base.abs().not_equal(1)).where(0, result)
    if not base.dtype.is_inexact:
        return base | ~exponent if base.dtype is bit else base**exponent
    is_constant = exponent.equal(0) & base.equal(0)
    return is_constant.where(1, base) ** exponent


_POWERS: dict[float, Callable[[Node], Node]] = {
    **{0: xp.ones_like, 1: xp.positive, 2: ops.square, 3: lambda x: x * x * x},
    **{0.5: ops.sqrt, -0.5: ops.rsqrt, -1: xp.reciprocal, -2: lambda x: 1 / (x * x)},
}


def _clamp(x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    """At a limit the gradient goes to `x`."""
    if not x.dtype.is_float:
        return xp.clip(x, low, high)
    x = x if low is None else ((x < low) | low.is_nan()).where(low, x)
    return x if high is None else ((x > high) | high.is_nan()).where(high, x)


def _round(x: Node, *, decimals: int) -> Node:
    scale = 10.0 ** abs(decimals)
    return xp.round(x * scale) / scale if decimals > 0 else xp.round(x / scale) * scale if decimals else xp.round(x)


def _gcd(a: Node, b: Node) -> Node:
    def step(pair: Node) -> tuple[Node, Node]:
        a, b = pair
        return b.equal(0).where(a, b), b.equal(0).where(0, a % b.maximum(1))

    start = xp.broadcast_arrays(a.abs(), b.abs())
    return ops.while_loop(lambda pair: pair[1].not_equal(0).any(), step, start, max_steps=2 * a.dtype.bits)[0]


pointwise(binary("add"), _add, is_exact=True)
pointwise(binary("sub"), lambda a, b, alpha=1: a - _scaled(b, alpha), is_exact=True)
pointwise(binary("mul"), ops.multiply, is_exact=True)
pointwise(f"{binary('div')} div.Tensor_mode div.Scalar_mode", _divide, is_exact=True)
pointwise("floor_divide floor_divide.Scalar", lambda a, b: _divide(a, b, "floor"))
pointwise(f"{binary('remainder')} remainder.Scalar_Tensor", ops.modulo)
pointwise(binary("fmod"), ops.fmod)
pointwise("pow.Tensor_Tensor pow.Scalar", _power)
pointwise("maximum", ops.maximum, is_exact=True)
pointwise("minimum", ops.minimum, is_exact=True)
pointwise("fmax", lambda a, b: ((a >= b) | b.not_equal(b)).where(a, b))
pointwise("fmin", lambda a, b: ((a <= b) | b.not_equal(b)).where(a, b))
pointwise("sign", _sign)
pointwise("atan2", _atan2)
pointwise("hypot", ops.hypot)
pointwise("gcd", _gcd)
pointwise("lcm", lambda a, b: (a // _gcd(a, b).maximum(1) * b).abs())
pointwise("round.decimals", _round)
pointwise(binary("copysign"), xp.copysign)
pointwise("nextafter", lambda a, b: with_gradient_of(xp.nextafter(a, b), a.equal(b).where(0, a)), is_exact=True)
pointwise("clamp clamp.Tensor", _clamp, operands=3)
pointwise("clamp_min clamp_min.Tensor", _clamp)
pointwise("clamp_max clamp_max.Tensor", lambda x, high: _clamp(x, None, high))
pointwise("lower::with_gradient_of", with_gradient_of)
for _name in "and", "or", "xor":
    pointwise(f"{binary(f'bitwise_{_name}')} bitwise_{_name}.Scalar_Tensor", getattr(ops, f"bitwise_{_name}"))
    pointwise(f"logical_{_name}", getattr(ops, f"bitwise_{_name}"))
pointwise("logical_not", ops.bitwise_not)
for _name, _op in ("left", ops.shift_left), ("right", ops.shift_right):
    _stem = f"bitwise_{_name}_shift"
    pointwise(f"{_stem}.Tensor {_stem}.Tensor_Scalar {_stem}.Scalar_Tensor {binary(f'__{_name[0]}shift__')}", _op)


def _comparison(op: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def compare(site: Site, a: Node, b: Any) -> Node:
        scalar = site.common_scalar(0, 1)
        return op(site.cast(a, scalar), site.cast(b, scalar))

    return compare


for _name, _op in {
    **{"eq": ops.equal, "ne": ops.not_equal, "lt": ops.less, "le": ops.less_equal},
    **{"gt": ops.greater, "ge": ops.greater_equal},
}.items():
    translates(binary(_name))(_comparison(_op))

translates("isnan")(lambda site, x: x.not_equal(x))
translates("isinf")(lambda site, x: x.not_equal(x) if x.dtype is bit else xp.isinf(x))
translates("signbit")(lambda site, x: xp.signbit(x) if x.dtype.is_float else ops.less(x, xp.zeros_like(x)))
translates("where.self")(lambda site, condition, a, b: site.cast(condition, bit).where(site.cast(a), site.cast(b)))
translates(binary("masked_fill"))(lambda site, x, mask, value: mask.where(site.cast(value), x))
translates("_to_copy")(lambda site, x: site.cast(x))
translates("prims::convert_element_type")(lambda site, x, dtype: site.cast(x))
translates("complex")(lambda site, real, imag: real.complex(imag))
translates("polar")(lambda site, size, angle: (size * angle.cos()).complex(size * angle.sin()))
translates("_conj conj_physical _conj_physical")(lambda site, x: x.conj() if x.dtype.is_complex else x)
translates("_neg_view")(lambda site, x: -x)
translates("view_as_real")(lambda site, x: xp.stack([x.real, x.imag], axis=-1))
translates("view_as_complex")(lambda site, x: x[..., 0].complex(x[..., 1]))


@translates("view.dtype view_copy.dtype")
def _reinterpret(site: Site, x: Node, dtype: Any) -> Node:
    is_plain = not any(each.is_complex or each is bit for each in (x.dtype, site.scalar))
    require(is_plain and x.dtype.bits == site.scalar.bits, "only numbers of one width can be viewed as each other")
    return x.bitcast(site.scalar)


@translates("frexp.Tensor")
def _frexp(site: Site, x: Node) -> tuple[Node, Node]:
    wide = widened(x)
    digits, integer = -round(math.log2(xp.finfo(wide).eps)), SCALAR_TYPES[f"i{wide.dtype.bits}"]
    bias = 2 ** (integer.bits - digits - 2) - 2
    is_usual = wide.is_finite() & wide.not_equal(0)
    exponent = is_usual.where((wide.abs().bitcast(integer) >> digits) - bias, 0)
    halves = [((bias + 1 - half) << digits).bitcast(wide.dtype) for half in (exponent // 2, exponent - exponent // 2)]
    return site.cast(wide * halves[0] * halves[1]), exponent.astype(i32)
