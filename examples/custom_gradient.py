"""A custom op with its own gradient inside `iterate`: a running total that is rounded, yet trainable."""

import jax
import jax.numpy as jnp
import numpy as np

import ir
import lower


def main() -> None:
    @lower.register_op(
        "RoundThrough",
        attrs=["step: float = 1"],
        inputs=["x: float"],
        outputs=["y: float"],
        shape_fn=ir.shape_functions.unchanged,
        gradient=lambda cotangent, y, x: cotangent,
    )
    def round_through(x, *, step):
        """Rounds to a multiple of `step`, and lets the gradient through as if it did not."""
        return jnp.round(x / step) * step

    def total(weight, values):
        def add(state, value):
            return round_through(state + weight * value, step=0.5), ()

        return ir.ops.iterate(add, 0.0, values)[0]

    function = lower.compile(ir.trace(total, ir.f32, ir.vector_type("steps", ir.f32)))
    value, slope = jax.value_and_grad(function)(1.1, np.array([1, 2, 3], np.float32))
    print(f"total {value}, slope {slope}")
    assert (value, slope) == (6.5, 6)


if __name__ == "__main__":
    main()
