"""Float convolutions with the channels last, as a JAX primitive whose derivatives are the same primitive.

So each of a convolution and its two gradients gets the form that suits it on a CPU. Other platforms get XLA's own op.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from lower.kernels.convolution import cpu, forms
from lower.kernels.convolution.geometry import Geometry, Role
from lower.kernels.roles import define_derivatives


def convolve(role: Role, geometry: Geometry, first: Array, second: Array) -> Array:
    """Gives the array of this role from the other two, which come in the order of their roles."""
    sizes = *geometry.images, *geometry.weights, *geometry.results
    is_plain = all(isinstance(size, int) and size > 0 for size in sizes)
    if not is_plain or not jax.sharding.get_abstract_mesh().empty:  # JAX knows how its own op divides among devices.
        return _portable(first, second, role=role, geometry=geometry)
    result: Array = _primitive.bind(first, second, role=role, geometry=geometry)
    return result


def _portable(first: Array, second: Array, *, role: Role, geometry: Geometry) -> Array:
    if role is Role.IMAGES:
        return forms.native_images(geometry, first, second)
    return forms.in_role(forms.native, role, geometry, first, second)


def _on_cpu(first: Array, second: Array, *, role: Role, geometry: Geometry) -> Array:
    return cpu.in_role(role, geometry, first, second)


def _result_type(first: Any, second: Any, *, role: Role, geometry: Geometry) -> Any:
    return jax.core.ShapedArray(geometry.shape(role), first.dtype)


def _batch(operands: Sequence[Array], axes: Sequence[int | None], *, role: Role, geometry: Geometry) -> Any:
    """A batch with the same weights throughout is more images."""
    position = 0 if role is Role.RESULTS else 1
    if role is Role.WEIGHTS or axes[1 - position] is not None:
        return jax.vmap(functools.partial(_portable, role=role, geometry=geometry), tuple(axes))(*operands), 0
    stacked = jnp.moveaxis(operands[position], axes[position] or 0, 0)
    joined = [lax.collapse(stacked, 0, 2) if at == position else each for at, each in enumerate(operands)]
    batch = joined[position].shape[0]
    whole = replace(geometry, images=(batch, *geometry.images[1:]), results=(batch, *geometry.results[1:]))
    return convolve(role, whole, *joined).reshape(stacked.shape[0], *geometry.shape(role)), 0


_primitive = Primitive("convolve")
_primitive.def_impl(_portable)
_primitive.def_abstract_eval(_result_type)
mlir.register_lowering(_primitive, mlir.lower_fun(_portable, multiple_results=False))
mlir.register_lowering(_primitive, mlir.lower_fun(_on_cpu, multiple_results=False), platform="cpu")
define_derivatives(_primitive, list(Role), lambda *arrays, role, geometry: convolve(role, geometry, *arrays))
batching.primitive_batchers[_primitive] = _batch
