"""Special functions of floats. The interpreter takes them from SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ir.core.registry.signature import primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.arithmetic import binary, unary
from ir.ops.common import FLOATS, require_kind
from ir.types import ArrayType, Type
from ir.values import Array


def _of_scipy(name: str) -> Callable[..., Any]:
    def compute(*operands: Any) -> Any:
        import scipy.special  # Which takes a third of a second.

        return getattr(scipy.special, name)(*(np.asarray(each, np.float64) for each in operands))

    return compute


erfc = unary("Erfc", "`1 - erf(a)`, accurate for large `a`.", FLOATS, _of_scipy("erfc"))
erfinv = unary("Erfinv", "The inverse of `erf`.", FLOATS, _of_scipy("erfinv"), traits=Trait.STEEP)
ndtri = unary("Ndtri", "The standard normal distribution's quantile.", FLOATS, _of_scipy("ndtri"), traits=Trait.STEEP)
lgamma = unary(
    "Lgamma",
    "The logarithm of the gamma function's magnitude.",
    FLOATS,
    lambda a: _of_scipy("gammaln")(np.where(a == -np.inf, np.inf, a)),
)
digamma = unary(
    "Digamma", "The derivative of `lgamma`. It is -inf at 0, and NaN at its other poles.", FLOATS, _of_scipy("digamma")
)
igamma = binary(
    "Igamma", "The regularised lower incomplete gamma function of shape `a`, at `b`.", FLOATS, _of_scipy("gammainc")
)
igammac = binary("Igammac", "`1 - igamma(a, b)`, accurate near 0.", FLOATS, _of_scipy("gammaincc"))
zeta = binary("Zeta", "Hurwitz's zeta function: the sum of `(b + k) ** -a` over `k` from 0.", FLOATS, _of_scipy("zeta"))
bessel_i0e = unary(
    "BesselI0e",
    "The modified Bessel function of order 0, times `exp(-abs(a))`.",
    FLOATS,
    _of_scipy("i0e"),
    function_name="bessel_i0e",
)
bessel_i1e = unary(
    "BesselI1e",
    "The modified Bessel function of order 1, times `exp(-abs(a))`.",
    FLOATS,
    _of_scipy("i1e"),
    function_name="bessel_i1e",
)


@primitive("Polygamma", elementwise=True)
def polygamma(a: ArrayType, *, n: int) -> Type:
    """The `n`-th derivative of `digamma`, for `n` from 1."""
    require_kind(a, FLOATS)
    if n < 1:
        raise GraphError(f"n must be at least 1, got {n}")
    return a


@polygamma.rule("numpy")
def _polygamma(walk: Walk, a: Array, *, n: int) -> Array:
    return np.asarray(_of_scipy("polygamma")(n, a)).astype(a.dtype)
