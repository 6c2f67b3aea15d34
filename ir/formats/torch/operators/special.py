"""Special functions and orthogonal polynomials."""

import math
from collections.abc import Callable
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.arithmetic import pointwise
from ir.formats.torch.table import Site, translates
from ir.types import i32

_SERIES_FROM = 8
"""From here on `erfc` would soon underflow, and the asymptotic series of `erfcx` has all the digits of `f64`."""


def _erfcx(x: Node) -> Node:
    is_large = x > _SERIES_FROM
    near, far = is_large.where(0, x), is_large.where(x, _SERIES_FROM)
    series = xp.ones_like(x)
    for odd in range(29, 0, -2):
        series = 1 - series * odd / (2 * far * far)
    return is_large.where(series / (far * math.sqrt(math.pi)), (near * near).exp() * near.erfc())


def _log_ndtr(x: Node) -> Node:
    is_low, t = x < -1, x * math.sqrt(0.5)
    low, high = is_low.where(t, -1), is_low.where(0, t)
    return is_low.where((_erfcx(-low) / 2).log() - low * low, (-high.erfc() / 2).log1p())


def _sinc(x: Node) -> Node:
    return x.equal(0).where(1, x.sin() / x.equal(0).where(1, x))


def _unscaled(scaled: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """In two halves, since the exponential overflows before the product does."""
    return lambda x: scaled(x) * (x.abs() / 2).exp() * (x.abs() / 2).exp()


for _name in "lgamma", "digamma", "erfc", "erfinv", "igamma", "igammac":
    pointwise(_name, getattr(ops, _name))
pointwise("special_zeta special_zeta.self_scalar special_zeta.other_scalar", ops.zeta)
pointwise("special_ndtri", ops.ndtri)
pointwise("special_erfcx", _erfcx)
pointwise("special_log_ndtr", _log_ndtr)
pointwise("special_i0e", ops.bessel_i0e)
pointwise("special_i1e", ops.bessel_i1e)
pointwise("i0 special_modified_bessel_i0", _unscaled(ops.bessel_i0e))
pointwise("special_i1 special_modified_bessel_i1", _unscaled(ops.bessel_i1e))
pointwise("special_spherical_bessel_j0", lambda x: xp.isinf(x).where(0, _sinc(x)))
pointwise("sinc", lambda x: _sinc(x * math.pi))


@translates("polygamma")
def _polygamma(site: Site, n: int, x: Node) -> Node:
    x = site.cast(x)
    if n != 1:
        return x.polygamma(n) if n else x.digamma()
    is_low = x < 0.5  # PyTorch reflects these, and so is finite at the negative poles.
    plain = is_low.where(1 - x, x).polygamma(1)
    return is_low.where((math.pi / (math.pi * is_low.where(x, 0.5)).sin()).square() - plain, plain)


Step = Callable[[Node, Node, Node, Node], Node]
"""From `x`, a degree and the polynomials of that degree and the one before, gives the next."""


def _polynomial(first: Callable[[Node], Node], step: Step) -> Callable[[Node, Node], Node]:
    """`first` is that of degree 1. A negative degree gives 0."""

    def evaluate(x: Node, n: Node) -> Node:
        x, degree = xp.broadcast_arrays(x, n.cast(i32))

        def advance(state: Any) -> tuple[Node, Node, Node]:
            k, before, now = state
            is_done = k >= degree
            return k + 1, is_done.where(before, now), is_done.where(now, step(x, k.cast(x.dtype), now, before))

        _, _, last = ops.while_loop(lambda state: (state[0] < degree).any(), advance, (1, xp.ones_like(x), first(x)))
        return (degree < 0).where(0, degree.equal(0).where(1, last)).stop_gradient()

    return evaluate


def _chebyshev(slope: int, offset: int) -> Callable[[Node, Node], Node]:
    return _polynomial(lambda x: slope * x + offset, lambda x, k, now, before: 2 * x * now - before)


_POLYNOMIALS = {
    "hermite_polynomial_h": _polynomial(lambda x: 2 * x, lambda x, k, now, before: 2 * x * now - 2 * k * before),
    "hermite_polynomial_he": _polynomial(lambda x: x, lambda x, k, now, before: x * now - k * before),
    "laguerre_polynomial_l": _polynomial(
        lambda x: 1 - x, lambda x, k, now, before: ((2 * k + 1 - x) * now - k * before) / (k + 1)
    ),
    "legendre_polynomial_p": _polynomial(
        lambda x: x, lambda x, k, now, before: ((2 * k + 1) * x * now - k * before) / (k + 1)
    ),
}
for _kind, _line in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items():
    _POLYNOMIALS[f"chebyshev_polynomial_{_kind}"] = _chebyshev(*_line)
    _POLYNOMIALS[f"shifted_chebyshev_polynomial_{_kind}"] = lambda x, n, line=_line: _chebyshev(*line)(2 * x - 1, n)  # type: ignore[misc]
for _name, _function in _POLYNOMIALS.items():
    pointwise(f"special_{_name} special_{_name}.x_scalar special_{_name}.n_scalar", _function)
