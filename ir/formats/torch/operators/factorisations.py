"""Linear algebra. Where PyTorch's `_ex` functions would report a failure in `info`, the run fails."""

from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.common import with_gradient_of
from ir.formats.torch.table import Site, require, translates
from ir.types import i32
from ir.types.dimensions import size
from ir.types.formulas import maximum, minimum

_TAYLOR_TERMS, _MAX_SQUARINGS = 18, 64


def _adjoint(a: Node) -> Node:
    return a.mT.conj() if a.dtype.is_complex else a.mT


def _identity(a: Node) -> Node:
    return xp.eye(a.shape[-2], dtype=a.dtype)


def _info(a: Node) -> Node:
    return xp.zeros(a.shape[:-2], dtype=i32)


def _hermitian(a: Node, upper: bool) -> Node:
    """PyTorch reads one triangle, and gives a symmetric gradient."""
    half = xp.triu(a, k=1) if upper else xp.tril(a, k=-1)
    return with_gradient_of(half + _adjoint(half) + xp.tril(xp.triu(a)), a)


@translates("cholesky")
def _cholesky(site: Site, a: Node, upper: bool) -> Node:
    return xp.linalg.cholesky(_hermitian(a, upper), upper=upper)


@translates("cholesky_solve")
def _cholesky_solve(site: Site, b: Node, factor: Node, upper: bool) -> Node:
    lower = _adjoint(factor) if upper else factor
    solution = _adjoint(lower).triangular_solve(lower.triangular_solve(b), False)
    # PyTorch reads one triangle, and yet gives the other the gradient that it would have if that were read too.
    other, fixed = xp.triu(with_gradient_of(xp.zeros_like(lower), lower), k=1), xp.tril(lower).stop_gradient()
    change = (other @ _adjoint(fixed) + fixed @ _adjoint(other)) @ solution
    return solution - _adjoint(fixed).triangular_solve(fixed.triangular_solve(change), False)


translates("linalg_cholesky_ex")(lambda site, a, *, upper, check_errors: (_cholesky(site, a, upper), _info(a)))
translates("cholesky_inverse")(lambda site, a, upper: _cholesky_solve(site, _identity(a), a, upper))
translates("linalg_inv_ex")(lambda site, a, *, check_errors: (a.inverse(), _info(a)))
translates("_linalg_check_errors")(lambda site, *args, **options: None)
translates("_linalg_det")(lambda site, a: (a.determinant(),))
translates("_linalg_slogdet")(lambda site, a: tuple(a.slogdet()))
translates("_linalg_eigh")(lambda site, a, side, has_vectors: tuple(_hermitian(a, side.upper() == "U").eigh()))
translates("_linalg_svd")(lambda site, a, full, has_vectors, *, driver: tuple(a.svd(full and has_vectors)))


@translates("linalg_qr")
def _qr(site: Site, a: Node, mode: str) -> tuple[Node, Node]:
    q, r = a.qr(mode == "complete")
    return xp.zeros(0, dtype=a.dtype) if mode == "r" else q, r


@translates("_linalg_solve_ex")
def _solve(site: Site, a: Node, b: Node, *, left: bool, check_errors: bool) -> tuple[Any, ...]:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return a.solve(b[..., None])[..., 0], None, None, _info(a)
    return a.solve(b) if left else a.mT.solve(b.mT).mT, None, None, _info(a)


@translates("linalg_solve_triangular")
def _solve_triangular(
    site: Site, a: Node, b: Node, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Node:
    a = _identity(a).equal(1).where(1, a) if unitriangular else a
    return a.triangular_solve(b, not upper) if left else a.mT.triangular_solve(b.mT, upper).mT


@translates("triangular_solve")
def _triangular_solve(site: Site, b: Node, a: Node, upper: bool, transpose: bool, unit: bool) -> tuple[Node, Node]:
    x = _solve_triangular(site, a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unit)
    return x, a.broadcast_to([*x.shape[:-2], *a.shape[-2:]])


@translates("linalg_pinv.atol_rtol_tensor")
def _pinv(site: Site, a: Node, *, atol: Node | None, rtol: Node | None, hermitian: bool) -> Node:
    if 0 in a.shape:
        return site.graph.zeros(site.type)
    a, real = _hermitian(a, False) if hermitian else a, a.dtype.real
    absolute = site.cast(0 if atol is None else atol, real)
    usual = site.cast(maximum(*a.shape[-2:]), real) * xp.finfo(a).eps
    relative = (absolute > 0).where(0, usual) if rtol is None else site.cast(rtol, real)
    largest = xp.linalg.svdvals(a.stop_gradient())[..., 0]
    return xp.linalg.pinv(a, rtol=relative.maximum(absolute / largest.maximum(xp.finfo(a).smallest_normal)))


@translates("linalg_matrix_exp")
def _matrix_exp(site: Site, a: Node) -> Node:
    """A Taylor series of the halved matrix, and then squares."""
    if 0 in a.shape:
        return a
    norm = a.stop_gradient().abs().sum([-2], keepdims=True).max([-1], True)
    halvings = xp.clip(xp.log2(norm).ceil(), 0, _MAX_SQUARINGS)
    small, series = a * (2**-halvings).astype(a.dtype), _identity(a).broadcast_to(a.shape)
    for term in range(_TAYLOR_TERMS, 0, -1):
        series = _identity(a) + small @ series / term

    def square(state: Any) -> tuple[Node, Node]:
        left, power = state
        return left - 1, (left > 0).where(power @ power, power)

    return ops.while_loop(lambda state: (state[0] > 0).any(), square, (halvings, series), max_steps=_MAX_SQUARINGS)[1]


def _reflected(reflectors: Node, scales: Node) -> Node:
    """Gives the square product of Householder's reflections."""
    product = _identity(reflectors).broadcast_to([*scales.shape[:-1], *[reflectors.shape[-2]] * 2])
    vectors = xp.tril(reflectors, k=-1) + xp.eye(*reflectors.shape[-2:], dtype=reflectors.dtype)
    for column in range(size(scales.shape[-1])):
        v = vectors[..., column : column + 1]
        product = product - product @ v * scales[..., column, None, None] @ _adjoint(v)
    return product


translates("linalg_householder_product")(lambda site, a, scales: _reflected(a, scales)[..., : a.shape[-1]])


@translates("ormqr")
def _ormqr(site: Site, a: Node, scales: Node, b: Node, left: bool, transpose: bool) -> Node:
    q = _adjoint(_reflected(a, scales)) if transpose else _reflected(a, scales)
    return q @ b if left else b @ q


@translates("linalg_lu_factor_ex")
def _lu_factor(site: Site, a: Node, *, pivot: bool, check_errors: bool) -> tuple[Node, Node, Node]:
    require(pivot, "only the factorisation with pivots is supported")
    factors, pivots = a.lu()
    is_zero = xp.linalg.diagonal(factors).equal(0).pad(True, low=[0], high=[1])
    first = is_zero.argmax(-1)
    return factors, pivots + 1, (first < pivots.shape[-1]).where(first + 1, 0)


def _permutation(pivots: Node, rows: Any, scalar: Any) -> Node:
    """Gives the matrix that undoes LAPACK's swaps of rows."""
    steps = pivots.graph.arange(rows)
    order = steps.broadcast_to([*pivots.shape[:-1], rows])
    for row in range(size(pivots.shape[-1])):
        other = pivots[..., row, None] - 1
        order = order.take_along_axis(steps.equal(row).where(other, steps.equal(other).where(row, steps)), -1)
    return order[..., None, :].equal(steps[:, None]).cast(scalar)


@translates("lu_unpack")
def _lu_unpack(
    site: Site, factors: Node, pivots: Node, has_data: bool = True, has_pivots: bool = True
) -> tuple[Node, Node, Node]:
    nothing, (rows, inner) = xp.zeros(0, dtype=factors.dtype), (factors.shape[-2], minimum(*factors.shape[-2:]))
    lower = xp.tril(factors[..., :inner], k=-1) + xp.eye(rows, inner, dtype=factors.dtype)
    permutation = _permutation(pivots, rows, factors.dtype) if has_pivots else nothing
    return (permutation, lower, xp.triu(factors[..., :inner, :])) if has_data else (permutation, nothing, nothing)


translates("linalg_lu")(
    lambda site, a, *, pivot: _lu_unpack(site, *_lu_factor(site, a, pivot=pivot, check_errors=False)[:2])
)


@translates("linalg_lu_solve")
def _lu_solve(site: Site, factors: Node, pivots: Node, b: Node, *, left: bool, adjoint: bool) -> Node:
    if not left:
        return _adjoint(_lu_solve(site, factors, pivots, _adjoint(b), left=True, adjoint=not adjoint))
    permutation, lower, upper = _lu_unpack(site, factors, pivots)
    if adjoint:
        return permutation @ _adjoint(lower).triangular_solve(_adjoint(upper).triangular_solve(b), False)
    return upper.triangular_solve(lower.triangular_solve(permutation.mT @ b), False)
