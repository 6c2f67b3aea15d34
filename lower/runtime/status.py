"""Run-time checks, as a status that a program computes beside its result.

A status is `uint32[3]`: the code of the first check that failed, or 0, and the two halves of the offending value.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import checkify

from ir.errors import InputError, RunError, UnsupportedError
from lower.runtime.fetching import fetch

Message = tuple[str, bool | None]
"""A check's text, and whether the value that replaces its "{value}" is signed: None if it has none."""

OK = np.zeros(3, np.uint32)
NOT_TAKEN = np.array([2**32 - 1, 0, 0], np.uint32)
"""What a branch starts from when it runs only because `vmap` runs both. It then prints nothing."""

collecting_table = jax.make_user_context(None)
"""While a wrapped function is traced, the table of its node, which takes over the checks that are reported in it."""


class CheckTable:
    """The messages that the codes of statuses stand for.

    A code is a hash of its message, so programs that were traced apart, or in another process, can share a table.
    """

    def __init__(self, messages: Mapping[int, Message] | None = None) -> None:
        self.messages = dict(messages or {})

    def adopt(self, messages: Mapping[int, Message]) -> bool:
        """Adds another table's messages, and says whether all kept their codes."""
        return all(self.messages.setdefault(code, message) == message for code, message in messages.items())

    def _code(self, message: Message) -> int:
        code = zlib.crc32(ascii(message).encode()) % 2**31 + 1
        while self.messages.setdefault(code, message) != message:
            code += 1
        return code

    def status_of(self, ok: Array, message: str, offender: Array | None) -> Array:
        """The status of one check. See `Walk.check`."""
        is_signed = None if offender is None else bool(jnp.issubdtype(offender.dtype, jnp.signedinteger))
        code = np.uint32(self._code((message, is_signed)))
        if offender is None:
            return jnp.where(jnp.all(ok), OK, np.array([code, 0, 0], np.uint32))
        ok, offender = jnp.ravel(ok), jnp.ravel(offender)
        first = _first_true(~ok)
        value = _row(offender, first)
        high = value >> 32 if value.dtype.itemsize == 8 else -(value < 0).astype(np.int32)
        return jnp.where(first < ok.size, jnp.stack([code, value.astype(np.uint32), high.astype(np.uint32)]), OK)

    def status_of_message(self, message: str) -> Any:
        """The status for a failure that a host callback finds while the program runs."""
        return np.array([self._code((message, None)), 0, 0], np.uint32)

    def raise_if_failed(self, status: Any) -> None:
        """Takes one status, or any batch of them."""
        words = fetch(status) if isinstance(status, jax.Array) else np.asarray(status)
        if words.ndim == 1 and not words[0]:
            return
        if failed := words[words[..., 0] != 0].tolist():
            code, low, high = failed[0]
            if code not in self.messages:
                raise InputError(f"no check of this function has the code {code}; is the status another's?")
            message, is_signed = self.messages[code]
            if is_signed is not None:
                value = (high << 32 | low) - (2**64 if is_signed and high >= 2**31 else 0)
                message = str(value).join(message.rsplit("{value}", 1))
            raise RunError(message)

    def raise_from_callback(self, status: Array) -> None:
        """Unlike the other callbacks, this one survives both dead-code elimination and `grad`."""
        lax.cond(status[0] != 0, lambda s: jax.debug.callback(self.raise_if_failed, s), lambda s: None, status)

    def report(self, status: Array) -> None:
        """Fails a caller's transformed program, once, if the status says so."""
        status = _unbatched(status)
        if isinstance(status, jax.core.Tracer) and (outer := collecting_table.value) is not None:
            if not outer.adopt(self.messages):
                raise UnsupportedError('the checks of two functions clash; compile one with checks="off"')
            checkify.check(status[0] == 0, "a check failed with the status {}", status)
        elif isinstance(status, jax.core.Tracer):
            self.raise_from_callback(status)
        else:
            self.raise_if_failed(status)


def first_failure(statuses: Sequence[Array]) -> Array:
    if len(statuses) == 1:
        return statuses[0]
    if len(statuses) == 2:
        return jnp.where(statuses[0][0] != 0, statuses[0], statuses[1])
    return _first_row(jnp.stack(statuses))


def first_of_batch(statuses: Array) -> Array:
    return _first_row(jnp.concatenate([statuses.reshape(-1, 3), OK[None]]))


def _first_true(flags: Array) -> Array:
    """The position of the first, or else the length. XLA vectorises this, but not `argmax`."""
    return jnp.where(flags, lax.iota(np.int32, flags.size), flags.size).min()


def _first_row(statuses: Array) -> Array:
    return _row(statuses, _first_true(statuses[:, 0] != 0))


def _row(array: Array, index: Array) -> Array:
    """A gather, not JAX's `dynamic_slice`.

    XLA's CPU emitter confuses an instruction that JAX named `dynamic_slice.5` with its own `dynamic-slice.5` when
    they meet in one fusion, and then crashes or computes with the wrong one.
    """
    return jnp.take(array, index, axis=0, mode="clip")


@jax.custom_batching.custom_vmap
def _unbatched(status: Array) -> Array:
    return status


@_unbatched.def_vmap
def _(size: int, is_batched: list[bool], statuses: Array) -> tuple[Array, bool]:
    return _unbatched(first_of_batch(statuses)), False
