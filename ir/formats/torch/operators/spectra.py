"""Fourier transforms."""

from collections.abc import Sequence
from typing import Any

import ir.numpy as xp
from ir.core.node import Node
from ir.formats.torch.table import Site, translates

# By PyTorch's code for a division by 1, by the root of the number of points, or by that number.
_FORWARD: Any = "backward", "ortho", "forward"
_INVERSE: Any = _FORWARD[::-1]


@translates("_fft_c2c")
def _complex(site: Site, x: Node, dims: Sequence[int], division: int, is_forward: bool) -> Node:
    if is_forward:
        return xp.fft.fftn(x, axes=dims, norm=_FORWARD[division])
    return xp.fft.ifftn(x, axes=dims, norm=_INVERSE[division])


@translates("_fft_r2c")
def _from_real(site: Site, x: Node, dims: Sequence[int], division: int, is_half: bool) -> Node:
    return (xp.fft.rfftn if is_half else xp.fft.fftn)(x, axes=dims, norm=_FORWARD[division])


@translates("_fft_c2r")
def _to_real(site: Site, x: Node, dims: Sequence[int], division: int, length: Any) -> Node:
    return xp.fft.irfftn(x, s=[*(x.shape[axis] for axis in dims[:-1]), length], axes=dims, norm=_INVERSE[division])
