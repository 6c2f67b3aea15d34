"""A network that solves `u'' = -pi**2 * sin(pi * x)` with `u(0) = u(1) = 0`, and never sees the solution.

The network is a graph of its own. The loss calls it, and holds its second derivative.
"""

from typing import Any

import numpy as np
import optax

import ir
import ir.numpy as xp
import lower


def network(x: ir.Node) -> ir.Node:
    rng = np.random.default_rng(0)
    slopes, offsets, mix = (
        ir.ops.parameter(name, rng.normal(0, spread, 16), ir.f32[16])
        for name, spread in [("slopes", 2), ("offsets", 1), ("mix", 0.1)]
    )
    return xp.tanh(x * slopes + offsets) @ mix


def main() -> None:
    model, adam = ir.trace(network, ir.f32), optax.adam(optax.cosine_decay_schedule(2e-2, 3000))

    def loss(weights: Any, points: ir.Node) -> ir.Node:
        def u(x: Any) -> ir.Node:
            return model(x, parameters=weights)

        residual = ir.vmap(ir.grad(ir.grad(u)))(points) + xp.pi**2 * xp.sin(xp.pi * points)
        return xp.mean(residual**2) + 10 * (u(0.0) ** 2 + u(1.0) ** 2)

    def step(state: ir.Node, _: ir.Node) -> tuple[Any, ir.Node]:
        weights, moments = state
        value, slopes = ir.value_and_grad(loss)(weights, ir.ops.random_uniform(type=ir.f32[64]))
        changes, moments = lower.wrap(adam.update)(slopes, moments)
        return (lower.wrap(optax.apply_updates)(weights, changes), moments), value

    def training() -> ir.Node:
        return ir.ops.iterate(step, (model.parameters, adam.init(model.parameters)), ir.ops.repeat((), 3000))

    (weights, _), losses = lower.compile(ir.trace(training))(key=0)
    points = np.linspace(0, 1, 50, dtype=np.float32)
    solution = lower.compile(ir.trace(ir.vmap(model.with_parameters(weights)), points))(points)
    error = np.abs(solution - np.sin(np.pi * points)).max()
    print(f"loss {losses[0]:.1f} at the start, {losses[-1]:.5f} at the end; largest error {error:.5f}")
    assert error < 0.01


if __name__ == "__main__":
    main()
