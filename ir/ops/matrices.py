"""Linear algebra on the last two axes of `f32`, `f64`, `c64` and `c128`. The leading axes are a batch.

A matrix with a NaN or an infinity fails no check, and gives NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import common_scalar, require_rank
from ir.padding.padder import Padder
from ir.padding.rules import by_rows, pads_by
from ir.padding.values import Padded
from ir.types import COMPLEX_OF, ArrayType, Dim, TupleType, Type, i32
from ir.types.dimensions import broadcast, merge
from ir.types.formulas import minimum
from ir.values import Array, Value, build_value, filled, map_arrays

_TRAITS = Trait.COMPLEX | Trait.OWN_KERNEL
SINGULAR = "the matrix is singular"
INDEFINITE = "the matrix is not positive definite; add a small multiple of the identity"


def _require_matrices(a: ArrayType) -> None:
    require_rank(a, 2, "a matrix, or an array")
    if a.scalar.real not in COMPLEX_OF:
        raise GraphError(f"expected f32, f64, c64 or c128, got {a}; convert it with cast")


def _side(a: ArrayType) -> Dim:
    _require_matrices(a)
    return merge(a.shape[-2:], "the sides of a square matrix")


def _shorter(a: ArrayType) -> Dim:
    _require_matrices(a)
    return None if None in a.shape[-2:] else minimum(*a.shape[-2:])


def _with_last(a: ArrayType, *dims: Dim) -> ArrayType:
    return a.with_shape((*a.shape[:-2], *dims))


def identity(a: Node) -> Node:
    """Gives the identity matrix for the last axis."""
    steps = a.graph.arange(a.shape[-1])
    return steps[:, None].equal(steps).cast(a.scalar)


def is_finite(xp: Any, a: Array) -> Array:
    return xp.isfinite(a).all((-2, -1))


def _each_matrix(
    walk: Walk, function: Callable[..., Any], *matrices: Array, failure: str = "it does not converge"
) -> Value:
    """LAPACK may never return from a matrix that is not finite, so it gets the identity in its place."""
    matrix = matrices[0]
    if 0 in matrix.shape[:-2]:
        return filled(np, walk.type)
    is_fit = is_finite(np, matrix)
    try:
        found = function(np.where(is_fit[..., None, None], matrix, np.eye(*matrix.shape[-2:])), *matrices[1:])
    except np.linalg.LinAlgError:
        walk.check(np.False_, failure)
    leaves = iter(found if isinstance(found, tuple) else [found])
    result = build_value(walk.type, lambda leaf: np.asarray(next(leaves)).astype(leaf.scalar.dtype))
    rank = is_fit.ndim if len(matrices) == 1 else len(walk.shape) - 2
    return map_arrays(lambda x: np.where(is_fit[..., *[None] * (x.ndim - rank)], x, x.dtype.type(np.nan)), result)


def _hermitian(a: Array) -> Array:
    return a / 2 + a.conj().swapaxes(-1, -2) / 2


@primitive("Solve", effects=Effect.FAILS, traits=_TRAITS)
def solve(a: ArrayType, b: ArrayType) -> Type:
    """The `x` of `a @ x == b`, for a matrix `b`. Batch axes broadcast. A pivot of exactly 0 fails the run."""
    require_rank(b, 2, "right-hand sides in the columns of a matrix, or an array")
    rows = merge([_side(a), b.shape[-2]], "the rows of the two matrices")
    return ArrayType((*broadcast(a.shape[:-2], b.shape[:-2]), rows, b.shape[-1]), common_scalar(a, b))


solve.rule("numpy")(lambda walk, a, b: _each_matrix(walk, np.linalg.solve, a, b, failure=SINGULAR))


@primitive("TriangularSolve", effects=Effect.FAILS, traits=_TRAITS)
def triangular_solve(a: ArrayType, b: ArrayType, *, lower: bool = True) -> Type:
    """`solve` that reads only the lower triangle of `a`, or else the upper. A 0 on the diagonal fails the run."""
    return solve.type_rule(a, b)


@triangular_solve.rule("numpy")
def _triangular_solve(walk: Walk, a: Array, b: Array, *, lower: bool) -> Array:
    walk.check(a.diagonal(0, -2, -1) != 0, SINGULAR)
    x, rows = np.zeros(walk.shape, a.dtype), walk.shape[-2]
    for row in range(rows) if lower else reversed(range(rows)):
        known, own = slice(row) if lower else slice(row + 1, None), slice(row, row + 1)
        x[..., own, :] = (b[..., own, :] - a[..., own, known] @ x[..., known, :]) / a[..., own, own]
    return x


@primitive("MatrixInverse", function_name="inverse", effects=Effect.FAILS, traits=_TRAITS)
def inverse(a: ArrayType) -> Type:
    """The inverse of a square matrix, by `solve`."""
    return _with_last(a, side := _side(a), side)


composite(inverse)(lambda a: solve(a, identity(a)))


@primitive("Cholesky", effects=Effect.FAILS, traits=_TRAITS)
def cholesky(a: ArrayType) -> Type:
    """The lower triangular `l` with `l @ l.H == (a + a.H) / 2`. Unless that is positive definite, the run fails."""
    return inverse.type_rule(a)


cholesky.rule("numpy")(lambda walk, a: _each_matrix(walk, np.linalg.cholesky, _hermitian(a), failure=INDEFINITE))


@primitive("Slogdet", traits=_TRAITS)
def slogdet(a: ArrayType) -> Type:
    """The determinant's sign, and the logarithm of its magnitude. A singular matrix gives 0 and -inf."""
    _side(a)
    return TupleType((_with_last(a), _with_last(a).with_scalar(a.scalar.real)))


slogdet.rule("numpy")(lambda walk, a: _each_matrix(walk, np.linalg.slogdet, a))


@primitive("Lu", traits=_TRAITS)
def lu(a: ArrayType) -> Type:
    """LAPACK's `(factors, pivots)`: one matrix holds the upper triangle, and the lower without its diagonal of 1s.

    Row `i` was swapped with row `pivots[i]`, in turn. A singular matrix fails no check.
    """
    return TupleType((a, _with_last(a, _shorter(a)).with_scalar(i32)))


@lu.rule("numpy")
def _lu(walk: Walk, a: Array) -> Value:
    import scipy.linalg  # Which takes a third of a second.

    factors, pivots = map_arrays(np.array, filled(np, walk.type))
    for index in np.ndindex(*a.shape[:-2]) if a.size else ():
        factors[index], pivots[index], _ = scipy.linalg.get_lapack_funcs("getrf", [a])(a[index])
    return factors, pivots


@primitive("Qr", traits=_TRAITS)
def qr(a: ArrayType, *, complete: bool = False) -> Type:
    """`(q, r)` with orthonormal columns and an upper triangle. With `complete`, `q` is square."""
    inner, (rows, columns) = _shorter(a), a.shape[-2:]
    inner = rows if complete else inner
    return TupleType((_with_last(a, rows, inner), _with_last(a, inner, columns)))


@qr.rule("numpy")
def _qr(walk: Walk, a: Array, *, complete: bool) -> Value:
    return _each_matrix(walk, lambda x: np.linalg.qr(x, "complete" if complete else "reduced"), a)


@primitive("Eigh", traits=_TRAITS)
def eigh(a: ArrayType) -> Type:
    """The ascending eigenvalues of `(a + a.H) / 2`, and its eigenvectors as columns, each of either sign."""
    side = _side(a)
    return TupleType((_with_last(a, side).with_scalar(a.scalar.real), _with_last(a, side, side)))


eigh.rule("numpy")(lambda walk, a: _each_matrix(walk, np.linalg.eigh, _hermitian(a)))


@primitive("Svd", traits=_TRAITS)
def svd(a: ArrayType, *, full_matrices: bool = False) -> Type:
    """`(u, s, vh)` with `u * s @ vh == a` and `s` descending. Each pair of singular vectors has either sign."""
    inner, (rows, columns) = _shorter(a), a.shape[-2:]
    left, right = (rows, columns) if full_matrices else (inner, inner)
    values = _with_last(a, inner).with_scalar(a.scalar.real)
    return TupleType((_with_last(a, rows, left), values, _with_last(a, right, columns)))


@svd.rule("numpy")
def _svd(walk: Walk, a: Array, *, full_matrices: bool) -> Value:
    return _each_matrix(walk, lambda x: np.linalg.svd(x, full_matrices), a)


def _beside_identity(p: Padder, a: Padded, *b: Padded, **attrs: Any) -> Node:
    """A block of the identity leaves the true block's result as it is."""
    return p.apply(a.filled(identity(a.node)), *(each.filled(0) for each in b))


pads_by(_beside_identity, solve, triangular_solve, inverse, cholesky, slogdet)
pads_by(by_rows("the matrix that it decomposes", [-2, -1]), lu, qr, eigh, svd)
