"""Choosing, by the shapes alone, the form of a convolution that a CPU runs best."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lower.kernels.convolution import depthwise, forms
from lower.kernels.convolution.geometry import Geometry, Role

# XLA's own convolution needs long rows to be quick. Past these sizes, storing the patches costs more than it gains.
_MAX_SMALL_MAP = 256
_MIN_PATCH_WIDTH = 512
_MAX_PATCH_ELEMENTS = 1 << 22
_MIN_PATCH_CHANNELS = 16
_MAX_SHIFTS, _MAX_SHIFTED_STRIDES = 16, 4
_PLANES_GAIN = jax.__version_info__ >= (0, 12)  # Before that, they gain only in the gradients.


def in_role(role: Role, geometry: Geometry, first: Array, second: Array) -> Array:
    if _is_depthwise(geometry):
        return depthwise.in_role(role, geometry, first, second)
    if _takes_patches(role, geometry):
        return in_batches(role, geometry, first, second)
    form = forms.by_planes if geometry.rank == 3 and (_PLANES_GAIN or role is not Role.RESULTS) else forms.native
    sum_type = np.promote_types(first.dtype, np.float32)  # The quick convolution has no half types.
    return forms.in_role(form, role, geometry, first.astype(sum_type), second.astype(sum_type)).astype(first.dtype)


def reads_outputs_last(geometry: Geometry) -> bool:
    """Whether the results are computed from weights in the order `[*window, channels / groups, outputs]`."""
    return _is_depthwise(geometry) or not _takes_patches(Role.RESULTS, geometry)


def _is_depthwise(geometry: Geometry) -> bool:
    return geometry.groups > 1 and geometry.weights[-1] == 1


def _takes_patches(role: Role, geometry: Geometry) -> bool:
    if geometry.groups > 1 or geometry.taps <= math.prod(geometry.stride):  # Then patches are no larger than images.
        return True
    if role is Role.WEIGHTS and _patch_elements(geometry) <= _MAX_PATCH_ELEMENTS:
        return geometry.images[-1] >= _MIN_PATCH_CHANNELS
    if role is Role.IMAGES and max(geometry.stride) > 1:  # XLA would multiply the zeros between the results too.
        return geometry.images[-1] >= _MIN_PATCH_CHANNELS
    is_wide = geometry.taps * geometry.images[-1] >= _MIN_PATCH_WIDTH
    if max(geometry.dilation) > 1:
        return is_wide and _patch_elements(geometry) <= _MAX_PATCH_ELEMENTS
    return is_wide and math.prod(geometry.places) <= _MAX_SMALL_MAP


def _patch_elements(geometry: Geometry) -> int:
    """How many there are for each image."""
    return math.prod(geometry.places) * geometry.taps * geometry.images[-1]


def _by_patches(role: Role, geometry: Geometry, first: Array, second: Array) -> Array:
    if role is Role.WEIGHTS:
        return forms.weights_by_patches(geometry, first, second)
    has_few_shifts = geometry.taps <= _MAX_SHIFTS and math.prod(geometry.stride) <= _MAX_SHIFTED_STRIDES
    if role is Role.IMAGES and geometry.groups == 1 and has_few_shifts:
        return forms.images_by_shifts(geometry, first, second)
    return forms.in_role(forms.by_patches, role, geometry, first, second)


def in_batches(role: Role, geometry: Geometry, first: Array, second: Array) -> Array:
    """Takes the patches of a few images at a time, which bounds their memory."""
    batch, most = geometry.images[0], max(_MAX_PATCH_ELEMENTS // _patch_elements(geometry), 1)
    if batch <= most or geometry.taps <= math.prod(geometry.stride):
        return _by_patches(role, geometry, first, second)
    size = max(size for size in range(1, most + 1) if batch % size == 0)
    few = replace(geometry, images=(size, *geometry.images[1:]), results=(size, *geometry.results[1:]))

    def split(array: Array) -> Array:
        return array.reshape(-1, size, *array.shape[1:])

    def of_few(first: Array, second: Array) -> Array:
        return _by_patches(role, few, first, second)

    if role is Role.IMAGES:
        return lax.collapse(lax.map(lambda results: of_few(first, results), split(second)), 0, 2)
    if role is Role.RESULTS:
        return lax.collapse(lax.map(lambda images: of_few(images, second), split(first)), 0, 2)
    zeros = jnp.zeros(geometry.weights, np.promote_types(first.dtype, np.float32))
    total: Array = lax.scan(lambda total, pair: (total + of_few(*pair), None), zeros, (split(first), split(second)))[0]
    return total.astype(first.dtype)
