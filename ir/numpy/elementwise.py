"""Elementwise functions. Their operands are promoted to one type, and broadcast."""

import math
from collections.abc import Callable
from typing import Any

from ir.core.node import Node
from ir.errors import GraphError
from ir.numpy.dtypes import Operand, graph_for, isdtype, promoted
from ir.types import SCALAR_TYPES

_INEXACT = ("real floating", "complex floating")
_REAL = ("integral", "real floating")
_EXACT = ("bool", "integral")
_ANY = ("bool", "numeric")


def checked(name: str, kinds: Any, *operands: Operand) -> list[Node]:
    """Promotes the operands. An op would take more kinds than the standard, and give them another meaning."""
    nodes = promoted(*operands)
    if not isdtype(nodes[0].dtype, kinds):
        wanted = kinds if isinstance(kinds, str) else " or ".join(kinds)
        raise GraphError(f"{name}: expected a {wanted} type, got {nodes[0].type}; convert it with astype")
    return nodes


def _function(name: str, kinds: Any, build: str | Callable[..., Node], arity: int) -> Any:
    def apply(*operands: Operand) -> Node:
        nodes = checked(name, kinds, *operands)
        return nodes[0].graph.apply(build, nodes) if isinstance(build, str) else build(*nodes)

    def unary(x: Operand, /) -> Node:
        return apply(x)

    def binary(x1: Operand, x2: Operand, /) -> Node:
        return apply(x1, x2)

    function: Any = unary if arity == 1 else binary
    function.__name__ = function.__qualname__ = name
    return function


def _unary(name: str, kinds: Any, build: str | Callable[..., Node] = "") -> Callable[[Operand], Node]:
    return _function(name, kinds, build or name.capitalize(), 1)


def _binary(name: str, kinds: Any, build: str | Callable[..., Node] = "") -> Callable[[Operand, Operand], Node]:
    return _function(name, kinds, build or name.title().replace("_", ""), 2)


def _rounding(op: str) -> Callable[[Node], Node]:
    def rounded(x: Node) -> Node:
        if x.dtype.is_complex:
            return rounded(x.real).complex(rounded(x.imag))
        return x if x.dtype.is_integer else x.graph.apply(op, [x])

    return rounded


def _is_finite(x: Node) -> Node:
    if x.dtype.is_complex:
        return x.real.is_finite() & x.imag.is_finite()
    return x.is_finite() if x.dtype.is_float else x.equal(x)


def _is_infinite(x: Node) -> Node:
    if x.dtype.is_complex:
        return _is_infinite(x.real) | _is_infinite(x.imag)
    return x.abs().equal(math.inf) if x.dtype.is_float else x.not_equal(x)


def _bits(x: Node) -> Node:
    return x.bitcast(SCALAR_TYPES[f"i{x.dtype.bits}"])


def _copy_sign(magnitude: Node, sign: Node) -> Node:
    return ((_bits(magnitude) < 0) ^ (_bits(sign) < 0)).where(-magnitude, magnitude)


def _next_after(x: Node, toward: Node) -> Node:
    """Floats of one sign are in the order of their bits."""
    words = _bits(x)
    stepped = ((toward > x) ^ (words < 0)).where(words + 1, words - 1)
    least = (toward < x).where(x.graph.constant(words.scalar, words.scalar.min + 1), 1)
    moved = (words & words.scalar.max).equal(0).where(least, stepped).bitcast(x.scalar)
    return (x.is_nan() | toward.is_nan()).where(math.nan, x.equal(toward).where(toward, moved))


abs = _unary("abs", "numeric")
acos = _unary("acos", _INEXACT)
acosh = _unary("acosh", _INEXACT)
add = _binary("add", "numeric")
asin = _unary("asin", _INEXACT)
asinh = _unary("asinh", _INEXACT)
atan = _unary("atan", _INEXACT)
atan2 = _binary("atan2", "real floating")
atanh = _unary("atanh", _INEXACT)
bitwise_and = _binary("bitwise_and", _EXACT)
bitwise_invert = _unary("bitwise_invert", _EXACT, "BitwiseNot")
bitwise_left_shift = _binary("bitwise_left_shift", "integral", "ShiftLeft")
bitwise_or = _binary("bitwise_or", _EXACT)
bitwise_right_shift = _binary("bitwise_right_shift", "integral", "ShiftRight")
bitwise_xor = _binary("bitwise_xor", _EXACT)
ceil = _unary("ceil", _REAL, _rounding("Ceil"))
conj = _unary("conj", "numeric")
copysign = _binary("copysign", "real floating", _copy_sign)
cos = _unary("cos", _INEXACT)
cosh = _unary("cosh", _INEXACT)
divide = _binary("divide", _INEXACT)
equal = _binary("equal", _ANY, "IsEqual")
exp = _unary("exp", _INEXACT)
expm1 = _unary("expm1", _INEXACT)
floor = _unary("floor", _REAL, _rounding("Floor"))
floor_divide = _binary("floor_divide", _REAL)
greater = _binary("greater", _REAL)
greater_equal = _binary("greater_equal", _REAL)
hypot = _binary("hypot", "real floating")
imag = _unary("imag", "numeric", lambda x: x.imag)
isfinite = _unary("isfinite", "numeric", _is_finite)
isinf = _unary("isinf", "numeric", _is_infinite)
isnan = _unary("isnan", "numeric", lambda x: x.is_nan() if x.dtype.is_inexact else x.not_equal(x))
less = _binary("less", _REAL)
less_equal = _binary("less_equal", _REAL)
log = _unary("log", _INEXACT)
log10 = _unary("log10", _INEXACT, lambda x: _scaled(x.log(), math.log(10)))
log1p = _unary("log1p", _INEXACT)
log2 = _unary("log2", _INEXACT, lambda x: _scaled(x.log(), math.log(2)))
logaddexp = _binary("logaddexp", "real floating")
logical_and = _binary("logical_and", "bool", "BitwiseAnd")
logical_not = _unary("logical_not", "bool", "BitwiseNot")
logical_or = _binary("logical_or", "bool", "BitwiseOr")
logical_xor = _binary("logical_xor", "bool", "BitwiseXor")
maximum = _binary("maximum", _REAL)
minimum = _binary("minimum", _REAL)
multiply = _binary("multiply", "numeric")
negative = _unary("negative", "numeric")
nextafter = _binary("nextafter", "real floating", _next_after)
not_equal = _binary("not_equal", _ANY, "IsNotEqual")
positive = _unary("positive", "numeric", lambda x: x)
pow = _binary("pow", "numeric", "Power")
real = _unary("real", "numeric", lambda x: x.real)
reciprocal = _unary("reciprocal", _INEXACT, lambda x: 1 / x)
remainder = _binary("remainder", _REAL, "Modulo")
round = _unary("round", "numeric", _rounding("Round"))
sign = _unary("sign", "numeric")
signbit = _unary("signbit", "real floating", lambda x: _bits(x) < 0)
sin = _unary("sin", _INEXACT)
sinh = _unary("sinh", _INEXACT)
sqrt = _unary("sqrt", _INEXACT)
square = _unary("square", "numeric")
subtract = _binary("subtract", "numeric")
tan = _unary("tan", _INEXACT)
tanh = _unary("tanh", _INEXACT)
trunc = _unary("trunc", _REAL, lambda x: x if x.dtype.is_integer else (x < 0).where(x.ceil(), x.floor()))


def _scaled(x: Node, divisor: float) -> Node:
    """A complex quotient would make NaN of an infinite part."""
    return (x.real / divisor).complex(x.imag / divisor) if x.dtype.is_complex else x / divisor


def clip(x: Operand, /, min: Operand = None, max: Operand = None) -> Node:
    """The result has the type of `x`. An integer bound that this cannot hold does not bind."""
    (x,) = checked("clip", _REAL, x)
    for bound, limit in (min, maximum), (max, minimum):
        if (
            isinstance(bound, int)
            and x.dtype.is_integer
            and (bound <= x.dtype.min if limit is maximum else bound >= x.dtype.max)
        ):
            continue
        x = x if bound is None else limit(x, bound).astype(x.dtype)
    return x


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Node:
    graph = graph_for(None, condition, x1, x2)
    return graph.as_node(condition).where(*promoted(x1, x2, device=graph))
