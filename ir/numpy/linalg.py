"""The standard's extension for linear algebra. A matrix lies in the last two axes."""

import math
from typing import Any, Literal, NamedTuple

from ir.core.node import Node
from ir.errors import GraphError, brief
from ir.numpy.creation import eye
from ir.numpy.dtypes import Operand, finfo, node_of, promoted
from ir.numpy.elementwise import checked
from ir.numpy.manipulation import Axes, axes_of, matrix_transpose, moveaxis, stack
from ir.numpy.products import matmul, tensordot, vecdot
from ir.numpy.reductions import count_nonzero, summand
from ir.types.dimensions import merge
from ir.types.formulas import maximum, minimum

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

_INEXACT = ("real floating", "complex floating")


class Eigh(NamedTuple):
    eigenvalues: Node
    eigenvectors: Node


class QR(NamedTuple):
    Q: Node
    R: Node


class Slogdet(NamedTuple):
    sign: Node
    logabsdet: Node


class SVD(NamedTuple):
    U: Node
    S: Node
    Vh: Node


def _adjoint(x: Node) -> Node:
    return x.mT.conj() if x.dtype.is_complex else x.mT


def cholesky(x: Operand, /, *, upper: bool = False) -> Node:
    factor = node_of(x).cholesky()
    return _adjoint(factor) if upper else factor


def det(x: Operand, /) -> Node:
    return node_of(x).determinant()


def slogdet(x: Operand, /) -> Slogdet:
    return Slogdet(*node_of(x).slogdet())


def eigh(x: Operand, /) -> Eigh:
    return Eigh(*node_of(x).eigh())


def eigvalsh(x: Operand, /) -> Node:
    return node_of(x).eigh()[0]


def inv(x: Operand, /) -> Node:
    return node_of(x).inverse()


def qr(x: Operand, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QR:
    if mode not in ("reduced", "complete"):
        raise GraphError(f"mode: expected 'reduced' or 'complete', got {brief(mode)}")
    return QR(*node_of(x).qr(mode == "complete"))


def svd(x: Operand, /, *, full_matrices: bool = True) -> SVD:
    return SVD(*node_of(x).svd(full_matrices))


def svdvals(x: Operand, /) -> Node:
    return node_of(x).svd()[1]


def solve(x1: Operand, x2: Operand, /) -> Node:
    a, b = promoted(x1, x2)
    return a.solve(b[:, None])[..., 0] if b.ndim == 1 else a.solve(b)


def solve_triangular(x1: Operand, x2: Operand, /, *, lower: bool = False) -> Node:
    """As SciPy's. It reads one triangle of `x1`."""
    a, b = promoted(x1, x2)
    return a.triangular_solve(b[:, None], lower)[..., 0] if b.ndim == 1 else a.triangular_solve(b, lower)


def _are_significant(x: Node, values: Node, rtol: Operand) -> Node:
    if rtol is None:
        rtol = x.graph.from_size(maximum(*x.shape[-2:]), values.scalar) * finfo(x).eps
    share = x.graph.as_node(rtol, values.scalar).astype(values.scalar)
    return values > values[..., :1] * share[..., None]


def matrix_rank(x: Operand, /, *, rtol: Operand = None) -> Node:
    x = node_of(x)
    return count_nonzero(_are_significant(x, svdvals(x), rtol), axis=-1)


def pinv(x: Operand, /, *, rtol: Operand = None) -> Node:
    """The singular vectors serve only as fixed bases, so the derivatives hold for repeated singular values too."""
    x = node_of(x)
    u, values, vh = x.stop_gradient().svd()
    kept = _are_significant(x, values, rtol)
    scales = (kept.cast(values.scalar) / kept.where(values, 1)).astype(x.dtype)[..., None, :]
    left, right = u * scales, _adjoint(vh) * scales
    dropped = eye(values.shape[-1], dtype=x.dtype, device=x.device) * (~kept).astype(x.dtype)[..., None, :]
    columns, rows = x @ right, _adjoint(x) @ left
    of_columns, of_rows = ((_adjoint(each) @ each + dropped).solve(_adjoint(each)) for each in (columns, rows))
    return _adjoint(of_rows) @ (_adjoint(left) @ columns) @ of_columns


def matrix_power(x: Operand, n: int, /) -> Node:
    (x,) = checked("matrix_power", "numeric", x)
    side = merge(x.mT.shape[-2:], "the sides of a square matrix")
    if n == 0:
        return eye(side, dtype=x.dtype, device=x.device).broadcast_to(x.shape)
    base = result = x.inverse() if n < 0 else x
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if digit == "1" else result @ result
    return result


def diagonal(x: Operand, /, *, offset: int = 0) -> Node:
    x = node_of(x)
    block = x[..., max(-offset, 0) :, max(offset, 0) :]
    steps = x.graph.arange(minimum(*block.shape[-2:]))
    return block[..., steps, steps]


def trace(x: Operand, /, *, offset: int = 0, dtype: Any = None) -> Node:
    return summand(diagonal(x, offset=offset), dtype).sum([-1])


def outer(x1: Operand, x2: Operand, /) -> Node:
    a, b = checked("outer", "numeric", x1, x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise GraphError(f"outer: expected two vectors, got {a.type} and {b.type}")
    return a[:, None] * b


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Node:
    a, b = (moveaxis(x, axis, -1) for x in checked("cross", "numeric", x1, x2))
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise GraphError(f"cross: expected vectors of 3, got {a.shape[-1]} and {b.shape[-1]}")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, axis=axis)


def vector_norm(x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Node:
    (x,) = checked("vector_norm", _INEXACT, x)
    axes, sizes = axes_of(axis, x.ndim), x.abs()
    if math.isinf(ord):
        return sizes.max(axes, keepdims) if ord > 0 else sizes.min(axes, keepdims)
    if ord in (0, 1):
        return (sizes if ord else sizes.not_equal(0).cast(sizes.scalar)).sum(axes, keepdims=keepdims)
    if ord == 2:
        return sizes.square().sum(axes, keepdims=keepdims).sqrt()
    return (sizes ** float(ord)).sum(axes, keepdims=keepdims) ** (1 / ord)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro") -> Node:
    (x,) = checked("matrix_norm", _INEXACT, x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord == "nuc":
        norm = svdvals(x).sum([-1])
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        each = svdvals(x) if abs(ord) == 2 else x.abs().sum([-2 if abs(ord) == 1 else -1])
        norm = each.max([-1]) if ord > 0 else each.min([-1])
    else:
        raise GraphError(f"ord: expected 'fro', 'nuc', or 1, 2 or inf of either sign, got {brief(ord)}")
    return norm[..., None, None] if keepdims else norm
