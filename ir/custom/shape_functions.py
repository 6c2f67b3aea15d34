"""Ready-made shape functions. Each gives all outputs the same shape."""

import functools

from ir.custom.inference import PartialShape, ShapeContext

__all__ = ["broadcast", "matmul", "merged", "scalar", "unchanged", "unknown"]


def unchanged(context: ShapeContext) -> None:
    """The shape of the first input."""
    _set_all(context, context.get_input(0))


def merged(context: ShapeContext) -> None:
    """The shape of all inputs, which must have the same one."""
    _set_all(context, functools.reduce(context.merge, _inputs(context), None))


def broadcast(context: ShapeContext) -> None:
    """The shape to which all inputs broadcast."""
    start: PartialShape = ()
    _set_all(context, functools.reduce(context.broadcast, _inputs(context), start))


def matmul(context: ShapeContext) -> None:
    """The product of two matrices, whose leading dimensions broadcast.

    It heeds the attributes `transpose_a` and `transpose_b` if the op has them.
    """
    batches, matrices = [], []
    for index, flag in enumerate(["transpose_a", "transpose_b"]):
        shape = context.with_rank_at_least(context.get_input(index), 2)
        matrix = context.dim(shape, -2), context.dim(shape, -1)
        batches.append(context.subshape(shape, 0, -2))
        matrices.append(matrix[::-1] if context.has_attr(flag) and context.get_attr(flag, "bool") else matrix)
    (rows, left), (right, columns) = matrices
    context.merge(left, right)
    _set_all(context, context.concatenate_shapes(context.broadcast(*batches), (rows, columns)))


def scalar(context: ShapeContext) -> None:
    _set_all(context, context.scalar())


def unknown(context: ShapeContext) -> None:
    """Leaves the shapes to abstract evaluation of the kernel."""
    context.set_unknown_shape()


def _inputs(context: ShapeContext) -> list[PartialShape]:
    return [context.get_input(index) for index in range(context.num_inputs())]


def _set_all(context: ShapeContext, shape: PartialShape) -> None:
    for index in range(context.num_outputs()):
        context.set_output(index, shape)
