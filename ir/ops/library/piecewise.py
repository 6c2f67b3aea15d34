"""Piecewise linear approximations on `i64` with `precision` fractional bits.

CipherCore computes the knots in `float32`, and the results show it, so every step here rounds as it does there.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.signature import composite, primitive
from ir.core.registry.traits import Trait
from ir.ops.arithmetic import truncating_divide
from ir.ops.library.fixed_point import require_range, require_scalar
from ir.padding.rules import at_capacity, pads_by
from ir.types import ArrayType, Type, i64
from ir.values import Array

_MAX_LOG_BUCKETS = 22
"""Beyond this, `float32` cannot tell the knots apart."""
_EXPONENT_LOG_BUCKETS = 6
_SCALAR_NOTE = "As in CipherCore, a scalar gives `i64[1]`."


@dataclass(frozen=True)
class _Curve:
    function: Callable[[Array], Array]
    radius: int
    """The buckets span `-radius` to `radius`. To their left the result is constant."""
    is_flat_on_the_right: bool

    def type_of(self, a: ArrayType, precision: int, log_buckets: int) -> Type:
        require_scalar(a, i64)
        require_range("precision", precision, 1, 30)
        most = min(precision + self.radius.bit_length(), _MAX_LOG_BUCKETS)
        require_range(f"approximation_log_buckets, at a precision of {precision},", log_buckets, 1, most)
        return a.with_shape(a.shape or (1,))

    def lines(self, unit: int, buckets: int) -> tuple[Array, Array, Array]:
        """The slope and the leftmost point of each bucket, and of one more on each side."""
        knots = (2 * self.radius * np.arange(-1, buckets + 2) / buckets - self.radius).astype(np.float32)
        xs, ys = ((values * np.float32(unit)).astype(np.int64) for values in (knots, self.function(knots)))
        slopes = truncating_divide(np.diff(ys) * unit, np.diff(xs))
        slopes[[0, -1] if self.is_flat_on_the_right else 0] = 0
        return slopes, xs[:-1], ys[:-1]

    def at(self, a: Node, precision: int, log_buckets: int) -> Node:
        a, unit, buckets = a if a.shape else a[None], 2**precision, 2**log_buckets
        bucket = (a + self.radius * unit).truncate(2 * self.radius * unit // buckets).clip(-1, buckets) + 1
        slope, x, y = (a.graph.constant(table).gather(bucket) for table in self.lines(unit, buckets))
        return (slope * (a - x) + y * unit).truncate(unit)


def _rounded(function: Callable[[Array], Array], t: Array) -> Array:
    """The nearest `float32`. NumPy's own `float32` functions are less exact, and differ between processors."""
    return function(t.astype(np.float64)).astype(np.float32)


def _exp(t: Array) -> Array:
    return _rounded(np.exp, t)


def _gelu(t: Array) -> Array:
    inner = np.sqrt(2 / np.float32(np.pi)) * (t + 0.044715 * t * t * t)
    rising, falling = _exp(inner), _exp(-inner)
    return 0.5 * t * (1 + (rising - falling) / (rising + falling))


def _gelu_derivative(t: Array) -> Array:
    cube = t * t * t
    inner = 0.0356774 * cube + 0.797885 * t
    cosh = _rounded(np.cosh, inner)
    return 0.5 * _rounded(np.tanh, inner) + 0.5 + (0.0535161 * cube + 0.398942 * t) * (1 / (cosh * cosh))


def _approximation(name: str, what: str, curve: _Curve) -> Op:
    def type_rule(a: ArrayType, *, precision: int, approximation_log_buckets: int = 5) -> Type:
        return curve.type_of(a, precision, approximation_log_buckets)

    doc = (
        f"About {what} on `i64` with `precision` fractional bits.\n\n"
        f"It is linear on each of 2^approximation_log_buckets pieces from {-curve.radius} to {curve.radius}."
        f" {_SCALAR_NOTE}"
    )
    op = primitive(name, doc=doc, traits=Trait.NEVER_MEANS_TO_WRAP)(type_rule)
    pads_by(at_capacity, op)
    composite(op)(lambda a, *, precision, approximation_log_buckets: curve.at(a, precision, approximation_log_buckets))
    return op


approx_sigmoid = _approximation("ApproxSigmoid", "`sigmoid(a)`", _Curve(lambda t: 1 / (1 + _exp(-t)), 8, True))
approx_gelu = _approximation("ApproxGelu", "`gelu(a)`, in its tanh form,", _Curve(_gelu, 4, False))
approx_gelu_derivative = _approximation("ApproxGeluDerivative", "GELU's derivative", _Curve(_gelu_derivative, 4, True))

_EXPONENT = _Curve(_exp, 16, False)


@primitive("ApproxExponent", traits=Trait.NEVER_MEANS_TO_WRAP)
def approx_exponent(a: ArrayType, *, precision: int) -> Type:
    """About `exp(a)` on `i64` with `precision` fractional bits.

    It is linear on each of 64 pieces from -16 to 16. As in CipherCore, a scalar gives `i64[1]`.
    """
    return _EXPONENT.type_of(a, precision, _EXPONENT_LOG_BUCKETS)


composite(approx_exponent)(lambda a, *, precision: _EXPONENT.at(a, precision, _EXPONENT_LOG_BUCKETS))
pads_by(at_capacity, approx_exponent)
