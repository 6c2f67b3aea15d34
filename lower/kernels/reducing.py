"""Reductions that are right on every JAX that we support.

Before JAX 0.12.1, XLA's CPU backend hands a reduction of 4,096 elements or more, with the ops around it, to the YNNPACK
library. That drops NaN in a maximum or a minimum, keeps 8-bit integers from wrapping, sums a transposed product wrongly
(0.10, https://github.com/jax-ml/jax/issues/39103), and crashes on a rank of 7 or more (up to 0.11.0,
https://github.com/jax-ml/jax/issues/40412).

Where we compile, `COMPILER_OPTIONS` turns the library's reductions off. A caller's `jit` and an artifact take no
options from us, so there a large reduction is isolated: it reads from memory and writes to it, and nothing joins it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from lower.kernels.barriers import in_memory

IS_FAULTY = jax.__version_info__ < (0, 12, 1)
COMPILER_OPTIONS: dict[str, Any] = {}
if IS_FAULTY:
    COMPILER_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )

has_options = jax.make_user_context(False)
"""True while a program is traced that `COMPILER_OPTIONS` will apply to."""

_LIBRARY_ELEMENTS = 4096


def needs_guards() -> bool:
    return IS_FAULTY and not has_options.value


def isolated(reduce: Callable[..., Array], *operands: Array) -> Array:
    """`reduce(*operands)`, for a function that XLA compiles to one reduction."""
    if not _is_at_risk(operands[0]):
        return reduce(*operands)
    elements = max(_elements(operand.shape) for operand in operands)
    reduced = reduce(*(_border(operand, elements, holds=True) for operand in operands))
    return _border(reduced, elements, holds=True)


def total(array: Array, axes: Sequence[int], *, keepdims: bool = False) -> Array:
    return isolated(lambda terms: jnp.sum(terms, tuple(axes), terms.dtype, keepdims=keepdims), array)


def extreme(
    reduce: Callable[..., Array], array: Array, over: Any = -1, reduce_any: Callable[..., Array] = jnp.any
) -> Array:
    """`reduce(array, over)`, a maximum or a minimum. `reduce_any` says likewise of bits whether any is set."""
    result = isolated(lambda elements: reduce(elements, over), array)
    if not needs_guards() or not _is_float(array):
        return result
    nan, nothing = jnp.full_like(result, jnp.nan), jnp.full_like(result, -0.0)
    return result + lax.select(reduce_any(jnp.isnan(array), over), nan, nothing)


def spread(array: Array, shape: Sequence[Any]) -> Array:
    """The array broadcast to the shape. The sum in its gradient is isolated."""
    if array.shape == tuple(shape) or not _is_at_risk(array):
        return jnp.broadcast_to(array, shape)
    elements = _elements(shape)
    return _border(jnp.broadcast_to(_border(array, elements, holds=False), shape), elements, holds=False)


def _is_at_risk(array: Array) -> bool:
    return needs_guards() and (_is_float(array) or array.dtype in (np.int8, np.uint8))


def _is_float(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def _elements(shape: Sequence[Any]) -> int:
    return math.prod(size if isinstance(size, int) else _LIBRARY_ELEMENTS for size in shape)


def _border(array: Array, elements: int, *, holds: bool) -> Array:
    """One end of a reduction of so many elements if it `holds`, or else of a broadcast, its transpose."""
    result: Array = _border_p.bind(array, elements=elements, holds=holds)
    return result


def _transpose(cotangent: Any, array: Any, *, elements: int, holds: bool) -> list[Any]:
    return [None if isinstance(cotangent, ad.Zero) else _border(cotangent, elements, holds=not holds)]


def _batch(axis: Any, arrays: Sequence[Array], axes: Sequence[int | None], *, elements: int, holds: bool) -> Any:
    batch = [] if axes[0] is None else [arrays[0].shape[axes[0]]]
    return _border(arrays[0], elements * _elements(batch), holds=holds), axes[0]


def _on_cpu(array: Array, *, elements: int, holds: bool) -> Array:
    return in_memory(array) if holds and elements >= _LIBRARY_ELEMENTS else array


_border_p = Primitive("reduction_border")
_border_p.def_impl(lambda array, **_: array)
_border_p.def_abstract_eval(lambda array, **_: array)
mlir.register_lowering(_border_p, lambda context, array, **_: [array])
mlir.register_lowering(_border_p, mlir.lower_fun(_on_cpu, multiple_results=False), platform="cpu")
ad.deflinear2(_border_p, _transpose)
batching.fancy_primitive_batchers[_border_p] = _batch
