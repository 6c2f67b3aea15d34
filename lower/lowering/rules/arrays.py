"""Slices under export, where JAX would spell the result's symbolic sizes otherwise than our type rule, or refuse."""

import contextlib

import jax
import jax.numpy as jnp
from jax import lax

from ir.core.registry.operation import open_sizes
from ir.ops import arrays
from ir.types import formulas, is_symbolic
from ir.values import Array, Value, map_arrays
from lower.lowering.walk import JaxWalk

formulas.EXTREMES.update(min=jax.core.min_dim, max=jax.core.max_dim)


@arrays.get_slice.rule("jax")
def _get_slice(walk: JaxWalk, a: Value, *, slice: arrays.Slice) -> Value:
    if not any(map(is_symbolic, a.shape)) and not any(open_sizes(slice)):
        return arrays.get_slice.rules["any"](walk, a, slice=slice)
    return map_arrays(lambda array: _sliced(array, slice).reshape(walk.shape), a)


def _sliced(array: Array, elements: arrays.Slice) -> Array:
    for axis, element in enumerate(each for each in arrays.expand_slice(elements, array.ndim) if each is not None):
        if not isinstance(element, slice):
            array = _range(array, axis, element if element >= 0 else element + array.shape[axis], 1, 1)
        elif arrays.takes_all(element):
            array = jnp.flip(array, axis) if element.step == -1 else array
        else:
            array = _range(array, axis, *arrays.sliced_range(array.shape[axis], element), element.step or 1)
    return array


def _range(array: Array, axis: int, first: int, count: int, step: int) -> Array:
    if step == 1:
        with contextlib.suppress(jax.errors.InconclusiveDimensionOperation, TypeError):
            return lax.slice_in_dim(array, first, first + count, axis=axis)
    step = max(-(2**31) + 1, min(step, 2**31 - 1))
    return jnp.take(array, jnp.arange(count) * step + jnp.asarray(first), axis, mode="clip")
