"""The float product of a dense layer, with a weight `[outputs, inputs]` that no call should have to copy."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lower.kernels import reducing
from lower.kernels.barriers import stored

_MAX_FUSED_WEIGHT = 64
"""Up to this size a plain loop, which fuses with its neighbours, beats a call to the matrix library."""
_MIN_VECTORISED = 4096
_FEW_ROWS = range(8, 17)
_MIN_LARGE_WEIGHT = 1 << 17


def has_few_rows(rows: object, weight_elements: object) -> bool:
    """Whether repacking the weight, which XLA does to a second operand in each call, would cost as much as using it."""
    if not isinstance(rows, int) or not isinstance(weight_elements, int):
        return False
    return rows in _FEW_ROWS and weight_elements >= _MIN_LARGE_WEIGHT


def reads_by_rows(rows: int, weight_elements: int) -> bool:
    """Whether a weight is best kept as `[outputs, inputs]`. For one row, memory then streams a third faster."""
    return has_few_rows(rows, weight_elements) or (rows == 1 and weight_elements >= _MIN_LARGE_WEIGHT)


def product(a: Array, weight: Array, precision: lax.Precision) -> Array:
    """Gives `a @ weight.T`, in `float32` for half types."""
    sum_type, shape = np.promote_types(a.dtype, np.float32), (*a.shape[:-1], weight.shape[0])
    dot = partial(lax.dot_general, precision=precision, preferred_element_type=sum_type)

    def plain(a: Array, weight: Array) -> Array:
        # For the weight's gradient XLA would transpose an operand of more axes. A mesh may divide any of those.
        rows = lax.collapse(a, 0, -1) if jax.sharding.get_abstract_mesh().empty else a
        return dot(rows, weight, (((rows.ndim - 1,), (1,)), ((), ()))).reshape(shape)

    def weight_first(a: Array, weight: Array) -> Array:
        return stored(dot(weight, a.reshape(-1, a.shape[-1]), (((1,), (1,)), ((), ()))))[0].T.reshape(shape)

    if has_few_rows(math.prod(a.shape[:-1]), weight.size):
        return lax.platform_dependent(a, weight, cpu=weight_first, default=plain)
    if not all(dim == 1 for dim in a.shape[:-1]):
        return plain(a, weight)
    if weight.shape[0] == 1 or (isinstance(weight.size, int) and weight.size <= _MAX_FUSED_WEIGHT):
        terms = weight.astype(sum_type) * a.reshape(1, a.shape[-1]).astype(sum_type)
        return reducing.total(terms, [1]).reshape(shape)
    # A single row goes as a vector: for a matrix of one row, XLA would transpose the weight on every call.
    return with_vector(weight, a.reshape(a.shape[-1]), precision).reshape(shape)


def with_vector(a: Array, b: Array, precision: lax.PrecisionLike) -> Array:
    """`matmul`, where each matrix of one operand is a single row or column.

    At a higher precision than the default, XLA's CPU backend sums such a product in order, one term at a time, and
    takes up to 14 times as long. The terms are the same.
    """
    multiply = partial(jnp.matmul, preferred_element_type=np.promote_types(a.dtype, np.float32))
    as_asked = partial(multiply, precision=precision)
    if all(isinstance(each.size, int) and each.size < _MIN_VECTORISED for each in (a, b)):
        return as_asked(a, b)
    return lax.platform_dependent(a, b, cpu=partial(multiply, precision=lax.Precision.DEFAULT), default=as_asked)
