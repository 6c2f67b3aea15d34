"""What the derivative rules of our identity primitives share."""

from collections.abc import Callable, Sequence
from typing import Any

from jax import Array
from jax.interpreters import ad


def unless_zero(apply: Callable[..., Sequence[Array]], slopes: Sequence[Any]) -> list[Any]:
    """As an array of zeros, a derivative that is known to be zero would turn an infinite slope to NaN."""
    present = [slope for slope in slopes if not isinstance(slope, ad.Zero)]
    kept = iter(apply(*present) if present else [])
    return [slope if isinstance(slope, ad.Zero) else next(kept) for slope in slopes]
