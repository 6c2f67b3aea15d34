"""What a convolution ties together: images, weights and results."""

import enum
import math
from dataclasses import dataclass

import numpy as np
from jax import Array, lax

Ints = tuple[int, ...]


class Role(enum.IntEnum):
    """Any two of the three arrays give the third, linearly in each. The results are the convolution itself.

    The images are a transposed convolution, and they and the weights are the two gradients.
    """

    IMAGES = 0
    WEIGHTS = 1
    RESULTS = 2


@dataclass(frozen=True)
class Geometry:
    images: Ints
    """`[batch, *space, channels]`."""
    weights: Ints
    """`[outputs, *window, channels / groups]`."""
    results: Ints
    """`[batch, *places, outputs]`."""
    stride: Ints
    pad_low: Ints
    """It crops if negative."""
    pad_high: Ints
    """As declared. It serves symbolic sizes: with fixed ones, the high end gets just what the results need."""
    dilation: Ints
    groups: int
    precision: lax.Precision

    def shape(self, role: Role) -> Ints:
        return (self.images, self.weights, self.results)[role]

    @property
    def rank(self) -> int:
        return len(self.stride)

    @property
    def window(self) -> Ints:
        return self.weights[1:-1]

    @property
    def places(self) -> Ints:
        return self.results[1:-1]

    @property
    def taps(self) -> int:
        return math.prod(self.window)

    @property
    def reach(self) -> Ints:
        """How far one tap's elements extend along each axis of the padded images."""
        return tuple((count - 1) * step + 1 for count, step in zip(self.places, self.stride, strict=True))

    @property
    def padded_space(self) -> Ints:
        axes = zip(self.reach, self.window, self.dilation, strict=True)
        return tuple(reach + (taps - 1) * step for reach, taps, step in axes)

    @property
    def padding(self) -> list[tuple[int, int]]:
        padding = []
        for low, high, padded, size in zip(
            self.pad_low, self.pad_high, self.padded_space, self.images[1:-1], strict=True
        ):
            needed = padded - size - low
            padding.append((low, needed if isinstance(needed, int) else high))
        return padding

    @property
    def spread_padding(self) -> list[tuple[int, int]]:
        """What the results need, once they are spread by the stride, for the flipped weights to give the images."""
        overhangs = [(taps - 1) * step for taps, step in zip(self.window, self.dilation, strict=True)]
        return [(more - low, more - high) for more, (low, high) in zip(overhangs, self.padding, strict=True)]

    def padded(self, images: Array) -> Array:
        amounts = [(0, 0, 0), *((low, high, 0) for low, high in self.padding), (0, 0, 0)]
        return lax.pad(images, np.zeros((), images.dtype), amounts)
