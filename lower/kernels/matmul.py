"""Matrix products: exact and wrapping for bits and integers up to 128 bits, and plain for floats."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lower.kernels import limbs
from lower.kernels.limbs import Words

# Limbs repay the cost of cutting and summing them only when each is used many times.
MIN_SIDE = 8
MIN_MULTIPLICATIONS = 2**18


def matmul(a: Array, b: Array, *, precision: lax.PrecisionLike) -> Array:
    """Multiplies `[..., m, k]` by `[..., k, n]`, of one dtype and one batch shape.

    Booleans multiply modulo 2 and integers wrap. `precision` applies to floats alone.
    """
    dtype = a.dtype
    if jnp.issubdtype(dtype, jnp.floating):
        sum_type = np.float32 if dtype.itemsize < 4 else dtype
        return jnp.matmul(a, b, precision=precision, preferred_element_type=sum_type).astype(dtype)
    # XLA assumes that signed integers do not overflow.
    unsigned = np.dtype(f"u{dtype.itemsize}")
    (product,) = _ring_matmul((a.astype(unsigned),), (b.astype(unsigned),))
    return (product & 1 if dtype == np.bool_ else product).astype(dtype)


def matmul128(a_low: Array, a_high: Array, b_low: Array, b_high: Array) -> tuple[Array, Array]:
    """`matmul` modulo 2^128, on `uint64` halves."""
    low, high = _ring_matmul((a_low, a_high), (b_low, b_high))
    return low, high


@jax.jit
def _ring_matmul(a: Words, b: Words) -> Words:
    if not _suits_limbs(a[0].shape, b[0].shape[-1]):
        return plain_matmul(a, b)
    if not all(isinstance(size, int) for size in (*a[0].shape, *b[0].shape)):
        return portable_matmul(a, b)
    return lax.platform_dependent(a, b, cpu=cpu_matmul, default=portable_matmul)


def _suits_limbs(shape: tuple[int, ...], columns: int) -> bool:
    """Whether a product is large on every side. Symbolic sizes count as large, but cannot be chunked."""
    if not isinstance(shape[-1], int):
        return False
    sizes = [size if isinstance(size, int) else 1024 for size in (*shape, columns)]
    return min(sizes[-3:]) >= MIN_SIDE and math.prod(sizes) >= MIN_MULTIPLICATIONS


def plain_matmul(a: Words, b: Words) -> Words:
    """Sums elementwise products, which needs no integer dot from the device and takes any sizes."""
    products = limbs.multiply(tuple(x[..., None] for x in a), tuple(x[..., None, :, :] for x in b))
    zeros = tuple(np.zeros((), x.dtype) for x in a)
    return lax.reduce(products, zeros, limbs.add, [a[0].ndim - 1])


def portable_matmul(a: Words, b: Words) -> Words:
    """Multiplies 8-bit limbs."""
    return limbs.limb_matmul(a, b, limbs.byte_scheme(_bits(a)))


def cpu_matmul(a: Words, b: Words) -> Words:
    """Picks, for each width, the product that XLA's CPU libraries do best."""
    bits = _bits(a)
    if bits < 32:
        return portable_matmul(a, b)
    if bits > 32:
        return limbs.limb_matmul(a, b, limbs.double_scheme(bits))
    # Only the signed product has a vectorised routine. Being a library call, it wraps.
    return (jnp.matmul(a[0].astype(np.int32), b[0].astype(np.int32)).astype(np.uint32),)


def _bits(words: Words) -> int:
    return 8 * words[0].dtype.itemsize * len(words)
