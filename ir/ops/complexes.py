"""Complex numbers: their parts, and Fourier transforms."""

from typing import Any, Literal

from ir.core.node import Node
from ir.core.registry.signature import Length, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import broadcast_type, require_rank
from ir.padding.padder import Padder
from ir.padding.values import Padded
from ir.types import COMPLEX_OF, ArrayType, Type
from ir.types.dimensions import agree
from ir.values import Array, filled


def _require_complex(a: ArrayType) -> None:
    if not a.scalar.is_complex:
        raise GraphError(f"expected complex numbers, got {a}; convert it with cast")


def _complex_type(a: ArrayType) -> ArrayType:
    if a.scalar not in COMPLEX_OF:
        raise GraphError(f"expected f32 or f64, got {a}; convert it with cast")
    return a.with_scalar(COMPLEX_OF[a.scalar])


@primitive("Complex", elementwise=True, traits=Trait.COMPLEX | Trait.LINEAR)
def complex(real: ArrayType, imag: ArrayType) -> Type:
    """`c64` from two `f32`, or `c128` from two `f64`."""
    return _complex_type(broadcast_type(real, imag))


@complex.rule("numpy")
def _complex(walk: Walk, real: Array, imag: Array) -> Array:
    result = walk.xp.empty(walk.shape, walk.scalar.dtype)
    result.real, result.imag = real, imag  # `1j * inf` would have a NaN in it.
    return result


@primitive("Real", function_name="real_part", elementwise=True, traits=Trait.COMPLEX | Trait.LINEAR)
def real_part(a: ArrayType) -> Type:
    """The real part of complex numbers."""
    _require_complex(a)
    return a.with_scalar(a.scalar.real)


@primitive("Imag", function_name="imag_part", elementwise=True, traits=Trait.COMPLEX | Trait.LINEAR)
def imag_part(a: ArrayType) -> Type:
    """The imaginary part of complex numbers."""
    return real_part.type_rule(a)


real_part.rule("any")(lambda walk, a: a.real)
imag_part.rule("any")(lambda walk, a: a.imag)


@primitive("Conj", elementwise=True, traits=Trait.COMPLEX | Trait.LINEAR)
def conj(a: ArrayType) -> Type:
    """The complex conjugate. Other numbers stay as they are."""
    return a


composite(conj)(lambda a: complex(real_part(a), -imag_part(a)) if a.scalar.is_complex else a)


@primitive("Fft", traits=Trait.COMPLEX | Trait.OWN_KERNEL)
def fft(a: ArrayType, *, kind: Literal["fft", "ifft", "rfft", "irfft"] = "fft", n: Length = None) -> Type:
    """NumPy's function of this name, along the last axis. "rfft" takes `f32` or `f64`, and the others complex numbers.

    `n` is the length that "irfft" gives, from an axis of `n // 2 + 1`.
    """
    require_rank(a, 1)
    length: Any = a.shape[-1]
    if length == 0 or n == 0:
        raise GraphError("a Fourier transform needs at least one point")
    if (n is not None) != (kind == "irfft"):
        raise GraphError(f'n is for "irfft", which needs it; got {n} for {kind!r}')
    if kind == "rfft":
        return _complex_type(a).with_shape((*a.shape[:-1], None if length is None else length // 2 + 1))
    _require_complex(a)
    if n is None:
        return a
    if not agree(length, n // 2 + 1):  # type: ignore[operator]
        raise GraphError(f"expected a last axis of n // 2 + 1 for n = {n}, got {a}")
    return ArrayType((*a.shape[:-1], n), a.scalar.real)


@fft.rule("any")
def _fft(walk: Walk, a: Array, *, kind: str, n: int | None) -> Array:
    if 0 in walk.shape:
        return filled(walk.xp, walk.type)
    return getattr(walk.xp.fft, kind)(a, n).astype(walk.scalar.dtype)


@fft.rule("padding")
def _padded_fft(p: Padder, a: Padded, **attrs: Any) -> Node:
    a.require_fixed([-1], "the axis that it transforms")
    return p.apply(a)
