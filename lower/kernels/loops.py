"""While loops that say what they need for reverse-mode differentiation, or have it."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ir.errors import UnsupportedError
from lower.kernels import varying

State = TypeVar("State")

_STEPS_PER_LEVEL = 32


def bounded_while(
    is_running: Callable[[State], Array], step: Callable[[State], State], state: State, bound: int, *, remat: bool
) -> State:
    """`lax.while_loop` for a condition that fails within `bound` steps, as scans that can be transposed.

    The scans nest, so that a loop which ends early skips the rest in few steps. With `remat`, the backward
    pass keeps only a few states for each level, and no copy of the loop's invariants for each step.
    """
    inner_bound = 1
    while inner_bound * _STEPS_PER_LEVEL < bound:
        inner_bound *= _STEPS_PER_LEVEL

    def advance(state: State) -> State:
        return step(state) if inner_bound == 1 else bounded_while(is_running, step, state, inner_bound, remat=remat)

    def maybe_advance(state: State, _: None) -> tuple[State, None]:
        return varying.cond(is_running(state), advance, lambda state: state, state), None

    body = jax.checkpoint(maybe_advance, prevent_cse=False) if remat else maybe_advance
    return varying.scan(body, state, None, length=-(-bound // inner_bound))[0]


def forward_mode_only(value: Any, message: str) -> Any:
    """The value, but reverse-mode differentiation through it is an `UnsupportedError` with this message."""

    def mark(array: Array) -> Array:
        return _forward_only.bind(array, message=message) if jnp.issubdtype(array.dtype, jnp.inexact) else array

    return jax.tree.map(mark, value)


def _refuse_transpose(cotangent: Any, operand: Any, *, message: str) -> Any:
    if isinstance(cotangent, ad.Zero):
        return [None]
    raise UnsupportedError(message)


_forward_only = Primitive("forward_mode_only")
_forward_only.def_impl(lambda array, *, message: array)
_forward_only.def_abstract_eval(lambda array, *, message: array)
mlir.register_lowering(_forward_only, lambda context, array, *, message: [array])
ad.deflinear2(_forward_only, _refuse_transpose)
batching.defvectorized(_forward_only)
