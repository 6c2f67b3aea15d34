"""The standard's extension for Fourier transforms."""

from collections.abc import Sequence
from typing import Any, Literal

from ir.core.node import Node
from ir.errors import GraphError, brief
from ir.numpy.dtypes import Device, Operand, graph_for, node_of
from ir.numpy.manipulation import Axes, axes_of, moveaxis, roll
from ir.types import COMPLEX_OF, Dim, f32, scalar_for

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Norm = Literal["backward", "ortho", "forward"]
Sizes = Sequence[Dim] | None

_OPPOSITE: dict[str, Any] = {"backward": "forward", "forward": "backward"}


def _transformed(kind: str, x: Operand, n: Any, axis: int, norm: Norm) -> Node:
    if norm not in ("backward", "ortho", "forward"):
        raise GraphError(f"norm: expected 'backward', 'ortho' or 'forward', got {brief(norm)}")
    rows = moveaxis(x, axis, -1)
    rows = rows if kind == "rfft" else rows.astype(COMPLEX_OF.get(rows.dtype, rows.dtype))
    given: Any = rows.shape[-1]
    if n is None:
        n = 2 * (given - 1) if kind == "irfft" else given
    if (needed := n // 2 + 1 if kind == "irfft" else n) != given:
        rows = rows.pad(low=[0], high=[needed - given])
    result = rows.fft(kind, n if kind == "irfft" else None)
    if norm != "backward":
        points = rows.graph.from_size(n, result.dtype.real)
        scale = (points.sqrt() if norm == "ortho" else points).astype(result.dtype)
        result = result * scale if kind.startswith("i") else result / scale
    return moveaxis(result, -1, axis)


def fft(x: Operand, /, *, n: Dim = None, axis: int = -1, norm: Norm = "backward") -> Node:
    return _transformed("fft", x, n, axis, norm)


def ifft(x: Operand, /, *, n: Dim = None, axis: int = -1, norm: Norm = "backward") -> Node:
    return _transformed("ifft", x, n, axis, norm)


def rfft(x: Operand, /, *, n: Dim = None, axis: int = -1, norm: Norm = "backward") -> Node:
    return _transformed("rfft", x, n, axis, norm)


def irfft(x: Operand, /, *, n: Dim = None, axis: int = -1, norm: Norm = "backward") -> Node:
    return _transformed("irfft", x, n, axis, norm)


def hfft(x: Operand, /, *, n: Dim = None, axis: int = -1, norm: Norm = "backward") -> Node:
    return irfft(node_of(x).conj(), n=n, axis=axis, norm=_OPPOSITE.get(norm, norm))


def ihfft(x: Operand, /, *, n: Dim = None, axis: int = -1, norm: Norm = "backward") -> Node:
    return rfft(x, n=n, axis=axis, norm=_OPPOSITE.get(norm, norm)).conj()


def _on_axes(kind: str, x: Operand, s: Sizes, axes: Sequence[int] | None, norm: Norm) -> Node:
    """A real transform is that of the last axis. It comes first, and its inverse last."""
    x = node_of(x)
    chosen = axes_of(list(range(-len(s), 0)) if axes is None and s is not None else axes, x.ndim)
    if s is not None and len(s) != len(chosen):
        raise GraphError(f"s: expected a size for each of the axes {brief(axes)}, got {brief(s)}")
    steps = list(zip(chosen, s or [None] * len(chosen), strict=True))
    for axis, n in steps if kind == "irfft" else steps[::-1]:
        own = kind if axis == chosen[-1] else kind.replace("r", "")
        x = _transformed(own, x, x.shape[axis] if n == -1 else n, axis, norm)
    return x


def fftn(x: Operand, /, *, s: Sizes = None, axes: Sequence[int] | None = None, norm: Norm = "backward") -> Node:
    return _on_axes("fft", x, s, axes, norm)


def ifftn(x: Operand, /, *, s: Sizes = None, axes: Sequence[int] | None = None, norm: Norm = "backward") -> Node:
    return _on_axes("ifft", x, s, axes, norm)


def rfftn(x: Operand, /, *, s: Sizes = None, axes: Sequence[int] | None = None, norm: Norm = "backward") -> Node:
    return _on_axes("rfft", x, s, axes, norm)


def irfftn(x: Operand, /, *, s: Sizes = None, axes: Sequence[int] | None = None, norm: Norm = "backward") -> Node:
    return _on_axes("irfft", x, s, axes, norm)


def _frequencies(steps: Node, n: Dim, d: Operand, dtype: Any) -> Node:
    scalar = scalar_for(dtype or f32)
    return steps.cast(scalar) / (steps.graph.from_size(n, scalar) * d)


def fftfreq(n: Any, /, *, d: Operand = 1.0, dtype: Any = None, device: Device = None) -> Node:
    steps = graph_for(device, d).arange(n)
    return _frequencies((steps < (n + 1) // 2).where(steps, steps - n), n, d, dtype)


def rfftfreq(n: Any, /, *, d: Operand = 1.0, dtype: Any = None, device: Device = None) -> Node:
    return _frequencies(graph_for(device, d).arange(n // 2 + 1), n, d, dtype)


def _shifted(x: Node, axes: Axes, direction: int) -> Node:
    chosen = axes_of(axes, x.ndim)
    dims: list[Any] = [x.shape[axis] for axis in chosen]
    return roll(x, [direction * (dim // 2) for dim in dims], axis=chosen)


def fftshift(x: Operand, /, *, axes: Axes = None) -> Node:
    return _shifted(node_of(x), axes, 1)


def ifftshift(x: Operand, /, *, axes: Axes = None) -> Node:
    return _shifted(node_of(x), axes, -1)
