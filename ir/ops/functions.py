"""Elementwise functions of floats. Outside its domain each gives NaN."""

import math

import numpy as np

from ir.core.registry.signature import primitive
from ir.core.registry.traits import Trait
from ir.ops.arithmetic import binary, unary
from ir.ops.common import FLOATS, NUMBERS
from ir.types import Type
from ir.values import Array


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


exp = unary("Exp", "`e ** a`.", FLOATS, np.exp, traits=Trait.COMPLEX)
expm1 = unary("Expm1", "`exp(a) - 1`, accurate near 0.", FLOATS, np.expm1, traits=Trait.COMPLEX)
log = unary("Log", "The natural logarithm.", FLOATS, np.log, traits=Trait.COMPLEX)
log1p = unary("Log1p", "`log(1 + a)`, accurate near 0.", FLOATS, np.log1p, traits=Trait.COMPLEX)
sqrt = unary("Sqrt", "The square root.", FLOATS, np.sqrt, traits=Trait.STEEP | Trait.COMPLEX)
rsqrt = unary("Rsqrt", "`1 / sqrt(a)`.", FLOATS, lambda x: 1 / np.sqrt(x))
sin = unary("Sin", "The sine of radians.", FLOATS, np.sin, traits=Trait.BOUNDED | Trait.COMPLEX)
cos = unary("Cos", "The cosine of radians.", FLOATS, np.cos, traits=Trait.BOUNDED | Trait.COMPLEX)
tan = unary("Tan", "The tangent of radians.", FLOATS, np.tan, traits=Trait.COMPLEX)
asin = unary("Asin", "The inverse sine.", FLOATS, np.arcsin, traits=Trait.STEEP | Trait.COMPLEX)
acos = unary("Acos", "The inverse cosine.", FLOATS, np.arccos, traits=Trait.STEEP | Trait.COMPLEX)
atan = unary("Atan", "The inverse tangent.", FLOATS, np.arctan, traits=Trait.COMPLEX)
atan2 = binary(
    "Atan2", "The angle of the point with ordinate `a` and abscissa `b`.", FLOATS, np.arctan2, traits=Trait.STEEP
)
hypot = binary("Hypot", "`sqrt(a * a + b * b)`, safe from overflow.", FLOATS, np.hypot)
logaddexp = binary("Logaddexp", "`log(exp(a) + exp(b))`, safe from overflow.", FLOATS, np.logaddexp)
sinh = unary("Sinh", "The hyperbolic sine.", FLOATS, np.sinh, traits=Trait.COMPLEX)
cosh = unary("Cosh", "The hyperbolic cosine.", FLOATS, np.cosh, traits=Trait.COMPLEX)
tanh = unary("Tanh", "The hyperbolic tangent.", FLOATS, np.tanh, traits=Trait.HALF_SAFE | Trait.BOUNDED | Trait.COMPLEX)
asinh = unary("Asinh", "The inverse hyperbolic sine.", FLOATS, np.arcsinh, traits=Trait.COMPLEX)
acosh = unary("Acosh", "The inverse hyperbolic cosine.", FLOATS, np.arccosh, traits=Trait.STEEP | Trait.COMPLEX)
atanh = unary("Atanh", "The inverse hyperbolic tangent.", FLOATS, np.arctanh, traits=Trait.COMPLEX)
erf = unary(
    "Erf",
    "The error function.",
    FLOATS,
    np.vectorize(math.erf, otypes=[np.float64]),
    traits=Trait.HALF_SAFE | Trait.BOUNDED,
)
sigmoid = unary(
    "Sigmoid", "`1 / (1 + exp(-a))`, safe from overflow.", FLOATS, _sigmoid, traits=Trait.HALF_SAFE | Trait.BOUNDED
)
relu = unary(
    "Relu",
    "`maximum(a, 0)`, with a gradient of 0 at 0. Takes integers too.",
    NUMBERS,
    lambda x: np.maximum(x, 0),
    traits=Trait.HALF_SAFE,
)
floor = unary("Floor", "Rounds down.", FLOATS, np.floor)
ceil = unary("Ceil", "Rounds up.", FLOATS, np.ceil)
round = unary("Round", "Rounds to the nearest integer, ties to even.", FLOATS, np.rint)


@primitive("StopGradient", traits=Trait.IDENTITY)
def stop_gradient(a: Type) -> Type:
    """The operand, of any type, as a constant for differentiation."""
    return a


stop_gradient.rule("numpy")(lambda walk, a: a)
