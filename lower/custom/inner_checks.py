"""The checks of compiled functions that a wrapped one calls, as a status of its own.

They may lie inside any transform or loop of the user's. JAX's `checkify` carries them out of all those.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import checkify

from ir.errors import UnsupportedError
from lower.runtime.status import OK


def with_status(function: Callable[..., Any]) -> Callable[..., tuple[Any, Array]]:
    def run(*operands: Any) -> tuple[Any, Array]:
        error, result = checkify.checkify(function)(*operands)
        if not (leaves := jax.tree.leaves(error)):
            return result, jnp.asarray(OK)
        if len(leaves) != 3 or leaves[-1].shape != OK.shape:
            raise UnsupportedError("a wrapped function may not leave checks of checkify open; use ir.ops.assert_")
        has_failed, _, status = leaves
        return result, jnp.where(has_failed, status, OK)

    return run
