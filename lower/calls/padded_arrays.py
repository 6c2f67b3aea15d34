"""Arrays with padding, on the host and on the device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ir.errors import InputError
from ir.values import Array, Value, Wide, map_arrays
from ir.values.host import is_traced


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PaddedArray:
    """An array at the capacities of its buckets, with its true sizes. A function with `buckets` takes it as it is.

    It is a JAX pytree whose sizes are leaves, so `jax.jit` compiles once for all that share their capacities.
    """

    data: Value
    """The true elements come first along each axis. The others may hold anything."""
    sizes: tuple[Any, ...]
    """For each axis its true size, or None if it has no padding."""

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The true shape."""
        if any(map(is_traced, self.sizes)):
            raise InputError("the sizes of this padded array are traced by JAX; use its .data with its .mask")
        return tuple(
            room if size is None else int(size) for size, room in zip(self.sizes, self.data.shape, strict=True)
        )

    @property
    def mask(self) -> Array:
        """An array in the shape of `data` that is true at the true elements."""
        mask = jnp.ones(self.data.shape, bool)
        for axis, size in enumerate(self.sizes):
            if size is not None:
                mask &= jax.lax.broadcasted_iota(np.int32, self.data.shape, axis) < size
        return mask

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A copy of the true elements, since `data` may be donated."""
        return np.array(trimmed(self.data, self.shape), dtype)


def without_padding(given: Any) -> Any:
    """Gives an input with the true elements in place of each padded array in it."""
    if type(given) is PaddedArray:
        return trimmed(given.data, given.shape)
    if type(given) is dict:
        return {name: without_padding(member) for name, member in given.items()}
    return tuple(map(without_padding, given)) if type(given) is tuple else given


def trimmed(leaf: Value, shape: tuple[int, ...]) -> Value:
    kept = (*map(slice, shape), ...)
    return map_arrays(lambda array: _on_host(array)[kept], leaf) if isinstance(leaf, Wide) else _on_host(leaf)[kept]


def refitted_value(value: Value, room: Value, fill: Value | None) -> Value:
    """Gives each array the shape of its counterpart in `room`."""
    if fill is None:
        return map_arrays(lambda array, wanted: _refitted(array, wanted.shape), value, room)
    return map_arrays(lambda array, wanted, own: _refitted(array, wanted.shape, own), value, room, fill)


def _refitted(array: Array, shape: tuple[int, ...], fill: Any = None) -> Array:
    """Cuts or pads each axis. Without a `fill`, the padding may hold anything."""
    if array.shape == shape:
        return array
    if is_traced(array):
        array = array[tuple(map(slice, shape))]
        widths = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
        return jnp.pad(array, widths, constant_values=np.asarray(0 if fill is None else fill, array.dtype))
    array = np.asarray(array)
    if fill is None and _is_corner_of(array, array.base, shape):  # As a result is that comes back.
        return array.base
    padded = np.zeros(shape, array.dtype) if fill is None else np.full(shape, fill, array.dtype)
    kept = tuple(map(slice, map(min, shape, array.shape)))
    padded[kept] = array[kept]
    return padded


def _is_corner_of(array: Array, whole: Any, shape: tuple[int, ...]) -> bool:
    if type(whole) is not np.ndarray or (whole.shape, whole.dtype, whole.strides) != (
        shape,
        array.dtype,
        array.strides,
    ):
        return False
    return bool(whole.__array_interface__["data"][0] == array.__array_interface__["data"][0])


def _on_host(array: Array) -> Array:
    """JAX would compile a pad or a slice for each size, which is what buckets are there to avoid."""
    return array if type(array) is np.ndarray or is_traced(array) else np.asarray(array)
