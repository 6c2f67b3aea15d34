"""Keeping 64-bit values whole without changing JAX's settings.

A direct call runs inside `jax.enable_x64(True)`. Under a caller's transform we never enter that scope: the
transform runs after it has closed, and would give wrong values without a warning.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state

from ir.errors import UnsupportedError
from ir.types import Type
from ir.values import Array, Value, map_arrays
from lower.runtime.fetching import fetch

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()

_is_widened: ContextVar[bool] = ContextVar("is_widened", default=False)


def is_enabled() -> bool:
    return bool(jax.enable_x64.value)


def is_enabled_by_user() -> bool:
    """The setting that users' own kernels expect: false while it is on only for our direct call."""
    return is_enabled() and not _is_widened.get()


def widened(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function for a direct call to trace when it has turned x64 on itself."""

    def run(*arguments: Any) -> Any:
        token = _is_widened.set(True)
        try:
            return function(*arguments)
        finally:
            _is_widened.reset(token)

    return run


def is_direct_call() -> bool:
    """False inside any transform of the caller's, even when our arguments are concrete."""
    return bool(get_opaque_trace_state() == _UNTRANSFORMED)


def refusal(where: str, of: Type) -> UnsupportedError:
    return UnsupportedError(
        f"{where} has the type {of}, but it runs under a JAX transform with x64 off, which would cut it to 32 bits;"
        ' either enable x64, with jax.config.update("jax_enable_x64", True), or compile with x32=True'
    )


def to_device(value: Value, device: Any) -> Value:
    """Concrete arrays of their own dtypes, also when called inside a transform."""
    with jax.enable_x64(True), jax.core.eval_context():
        return jax.device_put(value, device)


def keep_whole(array: Array) -> Array:
    """With x64 off, JAX would cut a 64-bit array of its own at the next operation."""
    if array.dtype.itemsize < 8 or isinstance(array, np.ndarray):
        return array
    if not (array.is_fully_replicated or array.is_fully_addressable):
        raise UnsupportedError(f"a {array.dtype} result spans processes, and JAX would cut it; enable x64 in each")
    return fetch(array)


def for_callback(value: Value) -> tuple[Value, Callable[[Value], Value]]:
    """A value in 32-bit words, and the function that restores it on the host.

    Callbacks run on another thread, outside our scope, where JAX cuts their arguments.
    """
    dtypes = map_arrays(lambda array: array.dtype, value)

    def pack(array: Array) -> Array:
        return lax.bitcast_convert_type(array, np.uint32) if array.dtype.itemsize == 8 else array

    def unpack(array: Array, dtype: np.dtype[Any]) -> Array:
        return np.ascontiguousarray(array).view(dtype)[..., 0] if dtype.itemsize == 8 else np.asarray(array)

    return map_arrays(pack, value), lambda packed: map_arrays(unpack, packed, dtypes)
