"""Convolutions."""

import math

import jax.numpy as jnp
from jax import Array, lax

from ir.core.node import Node
from ir.core.registry.signature import Ints
from ir.ops import convolutions as ops
from ir.ops.windows import Sliding, per_axis
from ir.types import f64
from ir.types.dimensions import sizes
from lower.kernels import reducing
from lower.kernels.convolution import convolve
from lower.kernels.convolution.geometry import Geometry, Role
from lower.lowering.walk import JaxWalk

_MAX_SMALL_COLUMNS = 1 << 15
_MAX_SMALL_TAPS = 16


def takes_kernel(node: Node) -> bool:
    """Whether to use the kernel, and not the op's body, which is a plain matrix product.

    XLA convolves integers slowly on a CPU and not at all on a GPU. A small `f64` convolution costs it some 40 µs
    to set up, and under `vmap` the product is no slower; for `f32` it would be.
    """
    shape = sizes(node.shape)
    if node.scalar is not f64 or not all(isinstance(dim, int) for dim in shape):
        return node.scalar.is_float
    images, weight = (sizes(operand.shape) for operand in node.operands[:2])
    columns = math.prod(shape[:1] + shape[2:]) * images[1] * math.prod(weight[2:])
    return columns > _MAX_SMALL_COLUMNS or sum(weight[2:]) > _MAX_SMALL_TAPS


@ops.conv.rule("jax")
@ops.conv_transpose.rule("jax")
def _conv(walk: JaxWalk, a: Array, weight: Array, *bias: Array, groups: int, **attrs: Ints) -> Array:
    """The kernel has the channels last. XLA cancels the transpositions between one layer and the next."""
    if not takes_kernel(walk.node):
        return walk.expand([a, weight, *bias])
    geometry = geometry_of(walk.node, walk.lowering.precision)
    a, weight = jnp.moveaxis(a, 1, -1), jnp.moveaxis(weight, 1, -1)
    is_plain = walk.node.op == "Conv"
    result = convolve(Role.RESULTS, geometry, a, weight) if is_plain else convolve(Role.IMAGES, geometry, weight, a)
    return jnp.moveaxis(result + reducing.spread(bias[0], result.shape) if bias else result, -1, 1)


def geometry_of(node: Node, precision: lax.Precision) -> Geometry:
    """A transposed convolution is the plain one that would give its input."""
    given, weights, result = (sizes((x.shape[0], *x.shape[2:], x.shape[1])) for x in (*node.operands[:2], node))
    images, results = (result, given) if node.op == "ConvTranspose" else (given, result)
    attrs = node.attrs
    sliding = Sliding.of(weights[1:-1], attrs["stride"], attrs["pad_low"], attrs["pad_high"], attrs["dilation"])
    added = per_axis("output_padding", attrs.get("output_padding", (0,)), sliding.rank)
    high = tuple(declared - more for declared, more in zip(sliding.pad_high, added, strict=True))
    return Geometry(
        images, weights, results, sliding.stride, sliding.pad_low, high, sliding.dilation, attrs["groups"], precision
    )
