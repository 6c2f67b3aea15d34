"""The order of axes in which the CPU's lowerings read a weight, so that a direct call can pass it in that order."""

import math

from jax import lax

from ir.core.node import Node
from ir.ops.common import is_transposed
from ir.types.dimensions import sizes
from lower.kernels import dense
from lower.kernels.convolution import cpu
from lower.lowering.rules.convolutions import geometry_of, takes_kernel
from lower.passes.weights import Axes


def wanted_axes(user: Node, position: int) -> Axes | None:
    if position != 1:
        return None
    if user.op in ("Conv", "ConvTranspose") and takes_kernel(user) and 0 not in user.operands[1].shape:
        window = range(2, len(user.shape))
        is_last = cpu.reads_outputs_last(geometry_of(user, lax.Precision.DEFAULT))
        return (*window, 1, 0) if is_last and user.op == "Conv" else (0, *window, 1)
    if user.op == "ByteConv":
        return 0, *range(2, len(user.shape)), 1
    if user.op == "Matmul" and user.scalar.is_float and len(user.operands[1].shape) == 2:
        rows, weight = math.prod(sizes(user.operands[0].shape[:-1])), user.operands[1]
        if is_transposed(weight) or dense.reads_by_rows(rows, math.prod(sizes(weight.shape))):
            return 1, 0
    return None
