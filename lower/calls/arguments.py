"""The parts of a call's arguments that only JAX knows: array signatures, and random keys."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ir.errors import InputError
from ir.types import ArrayType, Type
from ir.types.dimensions import sizes
from ir.values import Array, Value, Wide, build_value, threefry
from ir.values.host import to_host


def signature(inputs: Sequence[Any]) -> Hashable | None:
    """All that decides how arrays in tuples and dicts are read. None for inputs with anything else in them."""
    try:
        return tuple(map(_signature, inputs))
    except (AttributeError, TypeError, ValueError):
        return None


def _signature(given: Any) -> Hashable:
    if type(given) is np.ndarray or hasattr(type(given), "aval") or isinstance(given, np.generic):
        return given.shape, given.dtype
    leaves, structure = jax.tree.flatten(given, is_leaf=lambda item: isinstance(item, list))
    if leaves and leaves[0] is given:
        # A list is always converted. A warm `jit` would ignore the mask of a masked array, and refuse a series.
        raise TypeError
    return structure, *map(_signature, leaves)


def has_numpy(values: Sequence[Any]) -> bool:
    """Whether any array in these is NumPy's. Most inputs are bare arrays, which need no flattening."""
    for value in values:
        if type(value) is np.ndarray:
            return True
        if not hasattr(type(value), "aval") and np.ndarray in map(type, jax.tree.leaves(value)):
            return True
    return False


def read_key(key: Any, is_direct: bool) -> Array:
    if key is None and not is_direct:
        raise InputError(
            "the graph draws random numbers, and under a JAX transform a default key would be the same on every"
            " call; pass key=jax.random.key(seed), or a key split from one"
        )
    if not isinstance(key, jax.Array):
        return threefry.as_key(key)
    if jnp.issubdtype(key.dtype, jnp.integer) and key.shape == ():
        high = key >> 32 if key.dtype.itemsize == 8 else -(key < 0).astype(np.int32)
        return jnp.stack([high.astype(np.uint32), key.astype(np.uint32)])  # As `as_key` splits a Python seed.
    if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
        words = jax.random.key_data(key)
        return words if words.shape == (2,) else jax.random.bits(key, (2,), np.uint32)
    if key.dtype != np.uint32 or key.shape != (2,):
        raise InputError(f"key: expected a seed or one JAX random key, got {key.dtype}{list(key.shape)}")
    return key


def placeholder(of: Type) -> Any:
    """What stands for an input of a concrete type when a program is compiled ahead of time."""

    def make_leaf(leaf: ArrayType) -> Value:
        array = jax.ShapeDtypeStruct(sizes(leaf.shape), leaf.scalar.dtype)
        return Wide(array, array, leaf.scalar.is_signed) if leaf.scalar.is_wide else array

    return to_host(build_value(of, make_leaf), of)
