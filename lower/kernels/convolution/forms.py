"""Convolutions by XLA's own op, and by one matrix product. The transposes of each give the other two roles."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lower.kernels import reducing
from lower.kernels.barriers import stored
from lower.kernels.convolution.geometry import Geometry, Ints, Role

Form = Callable[[Geometry, Array, Array], Array]

_MAX_SPLIT_WEIGHTS = 1 << 18
_MIN_SPLIT_ROWS = 512


def in_role(form: Form, role: Role, geometry: Geometry, first: Array, second: Array) -> Array:
    """Gives the array of this role from the other two, by a form that gives the results."""
    if role is Role.RESULTS:
        return form(geometry, first, second)

    def linear(unknown: Array) -> Array:
        return form(geometry, unknown, first) if role is Role.IMAGES else form(geometry, first, unknown)

    transpose = jax.linear_transpose(linear, jax.ShapeDtypeStruct(geometry.shape(role), second.dtype))
    transposed: Array = transpose(second)[0]
    return transposed


def native(geometry: Geometry, images: Array, weights: Array) -> Array:
    return _convolved(geometry, images, weights, window_strides=geometry.stride, padding=geometry.padding)


def native_images(geometry: Geometry, weights: Array, results: Array) -> Array:
    """Slides the flipped weights over the spread results. Unlike a transposition, this works under `shard_map`."""
    groups, outputs, channels = geometry.groups, weights.shape[0], weights.shape[-1]
    flipped = jnp.flip(weights, range(1, weights.ndim - 1)).reshape(groups, outputs // groups, *weights.shape[1:])
    flipped = flipped.swapaxes(1, -1).reshape(groups * channels, *geometry.window, outputs // groups)
    options = {"window_strides": (1,) * geometry.rank, "padding": geometry.spread_padding}
    return _convolved(geometry, results, flipped, lhs_dilation=geometry.stride, **options)


def _convolved(geometry: Geometry, array: Array, weights: Array, **options: Any) -> Array:
    last = array.ndim - 1
    channels_last, outputs_last = (0, last, *range(1, last)), (last, last - 1, *range(last - 1))
    return lax.conv_general_dilated(
        array,
        jnp.moveaxis(weights, 0, -1),
        rhs_dilation=geometry.dilation,
        dimension_numbers=lax.ConvDimensionNumbers(channels_last, outputs_last, channels_last),
        feature_group_count=geometry.groups,
        precision=geometry.precision,
        **options,
    )


def by_patches(geometry: Geometry, images: Array, weights: Array) -> Array:
    """Multiplies a row of all that each window covers by the weights, for each group."""
    groups, rows = geometry.groups, math.prod(geometry.results[:-1])
    patches = _patches(geometry, images).reshape(groups, rows, -1)
    filters = weights.reshape(groups, -1, patches.shape[-1])
    if groups == 1:
        product = _product("rk,ok->ro", geometry, patches[0], filters[0])
    else:
        product = _product("grk,gok->rgo", geometry, patches, filters)
    return product.reshape(geometry.results)


def weights_by_patches(geometry: Geometry, images: Array, results: Array) -> Array:
    """XLA sums a small product of many terms two or three times slower than a batch of shorter ones."""
    rows = math.prod(geometry.results[:-1])
    if geometry.groups > 1 or math.prod(geometry.weights) > _MAX_SPLIT_WEIGHTS or rows < 2 * _MIN_SPLIT_ROWS:
        return in_role(by_patches, Role.WEIGHTS, geometry, images, results)
    pieces = max(count for count in range(1, rows // _MIN_SPLIT_ROWS + 1) if rows % count == 0)
    a, b = (each.reshape(pieces, rows // pieces, -1) for each in (results, _patches(geometry, images)))
    sum_type = np.promote_types(a.dtype, np.float32)
    (parts,) = stored(lax.dot_general(a, b, (((1,), (1,)), ((0,), (0,))), geometry.precision, sum_type))
    return reducing.total(parts, [0]).reshape(geometry.weights).astype(a.dtype)


def images_by_shifts(geometry: Geometry, weights: Array, results: Array) -> Array:
    """Adds up what each tap gives to the images, for one group. The transpose of `by_patches` scatters, on one core."""
    sum_type = np.promote_types(weights.dtype, np.float32)
    rows, filters = results.reshape(-1, results.shape[-1]), weights.reshape(weights.shape[0], -1)
    patches = jnp.matmul(rows, filters, precision=geometry.precision, preferred_element_type=sum_type)
    patches = patches.reshape(*results.shape[:-1], geometry.taps, -1)
    terms = []
    for number, tap in enumerate(np.ndindex(geometry.window)):
        starts = [at * step - low for at, step, low in zip(tap, geometry.dilation, geometry.pad_low, strict=True)]
        axes = zip(starts, geometry.images[1:-1], geometry.reach, geometry.stride, strict=True)
        amounts = [(start, size - reach - start, stride - 1) for start, size, reach, stride in axes]
        terms.append(lax.pad(patches[..., number, :], np.zeros((), sum_type), [(0, 0, 0), *amounts, (0, 0, 0)]))
    return sum(terms[1:], terms[0]).astype(weights.dtype)


def by_planes(geometry: Geometry, images: Array, weights: Array) -> Array:
    """Makes channels of the taps along the first of three axes, since XLA's quick convolution has only two."""
    padded, depth = geometry.padded(images), geometry.window[0]
    starts = range(0, depth * geometry.dilation[0], geometry.dilation[0])
    planes = jnp.concatenate([padded[:, at : at + geometry.reach[0] : geometry.stride[0]] for at in starts], -1)
    planes, filters = lax.collapse(planes, 0, 2), lax.collapse(jnp.moveaxis(weights, 1, -2), -2)
    results = planes.shape[0], *geometry.results[2:]
    stride, dilation = geometry.stride[1:], geometry.dilation[1:]
    flat = Geometry(planes.shape, filters.shape, results, stride, (0, 0), (0, 0), dilation, 1, geometry.precision)
    return native(flat, planes, filters).reshape(geometry.results)


def _product(equation: str, geometry: Geometry, a: Array, b: Array) -> Array:
    if a.dtype == np.int8:
        return jnp.einsum(equation, a, b, preferred_element_type=np.int32)
    sum_type = np.promote_types(a.dtype, np.float32)
    return jnp.einsum(equation, a, b, precision=geometry.precision, preferred_element_type=sum_type).astype(a.dtype)


def _patches(geometry: Geometry, images: Array) -> Array:
    """Gives the elements in the order `[groups, batch, *places, *window, channels / groups]`."""
    padded, channels = geometry.padded(images), geometry.weights[-1]
    if geometry.taps == 1:
        padded = lax.slice(padded, [0] * images.ndim, padded.shape, (1, *geometry.stride, 1))
    cells = jnp.moveaxis(padded.reshape(-1, geometry.groups, channels), 1, 0)
    if geometry.taps == 1:
        return cells
    maps = geometry.groups * images.shape[0]
    starts = _offsets((maps, *geometry.places), (1, *geometry.stride), (maps, *geometry.padded_space))
    taps = _offsets(geometry.window, geometry.dilation, geometry.padded_space)
    (cells,) = stored(cells.reshape(-1, channels))
    (places,) = stored((starts[:, None] + taps).ravel())
    return cells.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _offsets(counts: Ints, steps: Ints, space: Ints) -> Array:
    """Gives the places of a grid's points in the flattened space."""
    axes = range(len(space))
    terms = [lax.broadcasted_iota(np.int32, counts, at) * (steps[at] * math.prod(space[at + 1 :])) for at in axes]
    return sum(terms[1:], terms[0]).ravel()
