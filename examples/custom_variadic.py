"""A custom op that takes any number of operands: the logarithm of the sum of their exponentials."""

import functools

import jax.numpy as jnp
import numpy as np

import ir
import lower


def main() -> None:
    definition = ir.OpDefinition(
        "LogAddExpN",
        attrs=["N: int >= 2", "T: {float, double}"],
        inputs=["terms: N * T"],
        outputs=["total: T"],
        shape_fn=ir.shape_functions.merged,
        aggregate=True,
    )
    log_add_exp = lower.register_op(definition, lambda terms: functools.reduce(jnp.logaddexp, terms))

    graph = ir.trace(lambda a, b: log_add_exp([a, b, a]), ir.f32["batch"], ir.f32["batch"])
    print(graph)
    result = lower.compile(graph)(np.log([1.0, 2.0]), np.log([3.0, 4.0]))
    np.testing.assert_allclose(np.exp(result), [5, 8], rtol=1e-5)


if __name__ == "__main__":
    main()
