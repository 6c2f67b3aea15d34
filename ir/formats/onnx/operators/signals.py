"""Fourier transforms, and the mel scale."""

import numpy as np

from ir.core.node import Node
from ir.formats.onnx.operators.common import axis_of, counting, dims, move_axis, open_dims, rank, require, require_table
from ir.formats.onnx.table import ElementType, Known, KnownInt, Statistic, translates
from ir.formats.onnx.tensors import NumpyArray, scalar_of
from ir.formats.onnx.values import building
from ir.types.formulas import maximum, most


def _complex_of_length(x: Node, length: int) -> Node:
    """`[..., n, 1 or 2]` as `[..., length, 2]`, cut or padded with zeros."""
    require(
        open_dims(x)[-1] in (1, 2), f"the last axis must hold a real part, and may hold an imaginary one, got {x.type}"
    )
    return x.pad(low=[0, 0], high=[length - open_dims(x)[-2], 2 - open_dims(x)[-1]])


@translates("DFT")
def dft(x: Node, length: KnownInt | None = None, axis: KnownInt | None = None, *, inverse: int, onesided: int) -> Node:
    axis = axis_of(x, -2 if axis is None else axis)
    require(axis < rank(x) - 1, "the last axis holds the parts of a complex number, and cannot be transformed")
    x = move_axis(x, axis, -2)
    if inverse and onesided:
        length = 2 * (open_dims(x)[-2] - 1) if length is None else length
        half = _complex_of_length(x, length // 2 + 1)
        mirrored = half[..., (length - 1) // 2 : 0 : -1, :] * [1, -1]
        return move_axis(building().concatenate([half, mirrored], -2).fourier(inverse=True)[..., :1], -2, axis)
    length = open_dims(x)[-2] if length is None else length
    spectrum = _complex_of_length(x, length).fourier(inverse=bool(inverse))
    return move_axis(spectrum[..., : length // 2 + 1, :] if onesided else spectrum, -2, axis)


@translates("STFT")
def stft(
    signal: Node, step: KnownInt, window: Statistic | None = None, length: KnownInt | None = None, *, onesided: int
) -> Node:
    signal = signal[..., None] if rank(signal) == 2 else signal
    if length is None:
        length = open_dims(signal)[1] if window is None else dims(window)[0]
    spare = open_dims(signal)[1] - length
    require(
        step > 0 and most(length) > 0 and most(spare) >= 0, f"frames of {length} by {step} do not fit {signal.type}"
    )
    starts = building().arange(maximum(spare, 0) // step + 1) * step
    frames = signal.gather(starts[:, None] + building().arange(length), 1)
    return dft(frames if window is None else frames * window[:, None], inverse=0, onesided=onesided)


@translates("MelWeightMatrix")
def mel_weight_matrix(
    bands: KnownInt, length: KnownInt, sample_rate: KnownInt, low: Known, high: Known, *, output_datatype: ElementType
) -> NumpyArray:
    first, last = (np.log1p(float(hertz.item()) / 700) for hertz in (low, high))
    require_table(bands + 2, length // 2 + 1)
    hertz = 700 * np.expm1(first + counting(bands + 2) * (last - first) / (bands + 2))
    edges, bins = (length + 1) * hertz // sample_rate, counting(length // 2 + 1)[:, None]
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    slopes = np.minimum((bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1))
    return np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(scalar_of(output_datatype).dtype)
