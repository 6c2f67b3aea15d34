"""A Pallas kernel as a custom op. On a CPU, Pallas interprets it."""

import jax
import numpy as np
from jax.experimental import pallas

import ir
import lower

BLOCK = 128


def axpy(x, y, *, a):
    """`a * x + y`, a block at a time."""

    def on_block(x_ref, y_ref, out_ref):
        out_ref[...] = a * x_ref[...] + y_ref[...]

    block = pallas.BlockSpec((BLOCK,), lambda i: (i,))
    return pallas.pallas_call(
        on_block,
        out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype),
        grid=(x.size // BLOCK,),
        in_specs=[block, block],
        out_specs=block,
        interpret=jax.default_backend() == "cpu",
    )(x, y)


def whole_blocks(context):
    shape = context.with_rank(context.merge(context.get_input(0), context.get_input(1)), 1)
    context.divide(context.dim(shape, 0), BLOCK, evenly=True)
    context.set_output(0, shape)


def main() -> None:
    definition = ir.OpDefinition(
        "Axpy", attrs=["a: float"], inputs=["x: float", "y: float"], outputs=["z: float"], shape_fn=whole_blocks
    )
    op = lower.register_op(definition, axpy)
    function = lower.compile(ir.trace(lambda x, y: op(x, y, a=2.0), ir.f32["n"], ir.f32["n"]))
    x = np.arange(4 * BLOCK, dtype=np.float32)
    result = function(x, x)
    np.testing.assert_array_equal(result, 3 * x)
    print(result[:4])


if __name__ == "__main__":
    main()
