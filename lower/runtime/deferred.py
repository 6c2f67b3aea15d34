"""Failing a program's results on the device, so that the error reaches whoever reads one.

JAX dispatches a function with a callback by its slow path, since the callback is an effect. This primitive declares
none. It lives as long as one of its results is used, or a derivative of one.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ir.values import Value
from lower.runtime.slopes import unless_zero
from lower.runtime.status import CheckTable, first_of_batch


def failing_with(status: Array, table: CheckTable, result: Value) -> Value:
    arrays, structure = jax.tree.flatten(result)
    return jax.tree.unflatten(structure, _primitive.bind(status, *arrays, table=table))


def _lowered(status: Array, *arrays: Array, table: CheckTable) -> Sequence[Array]:
    table.raise_from_callback(status)
    return arrays


def _eagerly(status: Array, *arrays: Array, table: CheckTable) -> Sequence[Array]:
    table.raise_if_failed(status)
    return list(map(jnp.asarray, arrays))


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, table: CheckTable) -> tuple[Any, Any]:
    failing = partial(_primitive.bind, primals[0], table=table)
    return failing(*primals[1:]), unless_zero(failing, tangents[1:])


def _transpose(cotangents: Sequence[Any], status: Array, *arrays: Any, table: CheckTable) -> list[Any]:
    pairs = zip(unless_zero(partial(_primitive.bind, status, table=table), cotangents), arrays, strict=True)
    return [None, *(cotangent if ad.is_undefined_primal(array) else None for cotangent, array in pairs)]


def _batch(arguments: Sequence[Array], axes: Sequence[Any], *, table: CheckTable) -> tuple[Any, Any]:
    status = arguments[0] if axes[0] is None else first_of_batch(jnp.moveaxis(arguments[0], axes[0], 0))
    return _primitive.bind(status, *arguments[1:], table=table), axes[1:]


_primitive = Primitive("failing_with")
_primitive.multiple_results = True
_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(lambda status, *arrays, table: arrays)
mlir.register_lowering(_primitive, mlir.lower_fun(_lowered))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
