"""Ways to stop XLA from computing a value more than once, and from rewriting the arithmetic around it."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike

from lower.runtime.slopes import unless_zero

# Older versions drop barriers after they simplify and before they fuse, but keep a call that may not be inlined.
_BARRIERS_HOLD = jax.__version_info__ >= (0, 12)
_barrier_call = lax.optimization_barrier if _BARRIERS_HOLD else jax.jit(lax.optimization_barrier)

INVERTS_BROADCASTS = jax.__version_info__ < (0, 12, 1)
"""Every version multiplies by the reciprocal of a constant divisor, and these by that of a broadcast one too."""


def barrier(*arrays: ArrayLike) -> list[Array]:
    """`lax.optimization_barrier`, through which a derivative that is known to be zero stays so."""
    return list(_barrier.bind(*arrays))


def opaque(array: Array) -> Array:
    """The floats, of which XLA's simplifier then knows nothing. They still fuse with their neighbours."""
    return array * barrier(np.ones((), array.dtype))[0] if _BARRIERS_HOLD else barrier(array)[0]


def exact_divisor(divisor: ArrayLike, shape: Sequence[Any]) -> Array:
    """The divisor for a quotient of this shape, such that XLA divides by it."""
    if INVERTS_BROADCASTS:
        return barrier(jnp.broadcast_to(divisor, shape))[0]
    return opaque(jnp.asarray(divisor))


def stored(*arrays: Array) -> list[Array]:
    """On a CPU the arrays are computed once and kept in memory, as are their derivatives. Like ones share a kernel."""
    return list(_stored.bind(*arrays))


def stored_everywhere(*arrays: Array) -> list[Array]:
    """`stored` on all platforms, for values whose readers must see the same floats."""
    return list(_stored_everywhere.bind(*arrays))


def in_memory(array: Array) -> Array:
    """What `stored` lowers to, for one array."""
    with contextlib.nullcontext() if _BARRIERS_HOLD else set_xla_metadata(inlineable=False):
        kept: Array = _barrier_call(array)
    return kept


def _packed_in_memory(*arrays: Array) -> list[Array]:
    packs = defaultdict(list)
    for position, array in enumerate(arrays):
        packs[jax.typeof(array)].append(position)
    results = list(arrays)
    for positions in packs.values():
        if len(positions) == 1:
            results[positions[0]] = in_memory(arrays[positions[0]])
            continue
        pack = in_memory(jnp.stack([arrays[position] for position in positions]))
        for row, position in enumerate(positions):
            results[position] = lax.index_in_dim(pack, row, keepdims=False)
    return results


def _identity(name: str, lowering: Callable[..., Sequence[Array]], platform: str | None = None) -> Primitive:
    """A primitive that gives back its operands, and is applied to their derivatives too."""
    primitive = Primitive(name)
    primitive.multiple_results = True

    def transpose(cotangents: Sequence[Any], *arrays: Any) -> list[Any]:
        pairs = zip(unless_zero(primitive.bind, cotangents), arrays, strict=True)
        return [cotangent if ad.is_undefined_primal(array) else None for cotangent, array in pairs]

    primitive.def_impl(lambda *arrays: list(map(jnp.asarray, arrays)))
    primitive.def_abstract_eval(lambda *arrays: arrays)
    mlir.register_lowering(primitive, lambda context, *arrays: arrays)
    mlir.register_lowering(primitive, mlir.lower_fun(lowering), platform)
    ad.primitive_jvps[primitive] = lambda arrays, tangents: (
        primitive.bind(*arrays),
        unless_zero(primitive.bind, tangents),
    )
    ad.primitive_transposes[primitive] = transpose
    batching.fancy_primitive_batchers[primitive] = lambda axis, arrays, axes: (primitive.bind(*arrays), axes)
    return primitive


_barrier = _identity("barrier", lambda *arrays: lax.optimization_barrier(arrays))
_stored = _identity("stored", _packed_in_memory, "cpu")
_stored_everywhere = _identity("stored_everywhere", _packed_in_memory)
