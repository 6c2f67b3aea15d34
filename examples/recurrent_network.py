"""A recurrent network built with `iterate`, trained with optax, saved, and resumed from the file.

It learns to repeat its input three steps late.
"""

import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

import ir
import lower

HIDDEN, DELAY = 24, 3


def build(rng: np.random.Generator) -> ir.Graph:
    """The mean squared error on a batch of sequences of any length."""
    g = ir.create_context().create_graph()
    signal = g.input(ir.f32["time", "batch"], name="signal")
    target = g.input(ir.f32["time", "batch"], name="target")
    shapes = {"entry": [HIDDEN], "memory": [HIDDEN, HIDDEN], "exit": [HIDDEN]}
    w = {name: g.parameter(name, rng.normal(0, HIDDEN**-0.5, shape), ir.f32[shape]) for name, shape in shapes.items()}

    def step(state: ir.Node, sample: ir.Node) -> tuple[ir.Node, ir.Node]:
        state = ir.ops.tanh(sample[:, None] * w["entry"] + state @ w["memory"])
        return state, state @ w["exit"]

    _, outputs = g.iterate(step, g.zeros(ir.f32["batch", HIDDEN]), signal.array_to_vector())
    g.set_output_node(((outputs.vector_to_array() - target) ** 2).mean())
    return g.finalize()


def train(graph: ir.Graph, rng: np.random.Generator, steps: int) -> tuple[ir.Graph, list[float]]:
    loss, optimizer = lower.compile(graph), optax.adam(5e-3)

    @jax.jit
    def update(parameters: Any, state: Any, signal: Any, target: Any) -> Any:
        value, gradients = jax.value_and_grad(loss.apply)(parameters, signal, target)
        changes, state = optimizer.update(gradients, state)
        return optax.apply_updates(parameters, changes), state, value

    parameters, state, losses = loss.parameters, optimizer.init(loss.parameters), []
    for _ in range(steps):
        signal = rng.uniform(-1, 1, (20, 32)).astype(np.float32)
        parameters, state, value = update(parameters, state, signal, np.pad(signal[:-DELAY], ((DELAY, 0), (0, 0))))
        losses.append(float(value))
    return graph.with_parameters(parameters), losses


def main() -> None:
    rng = np.random.default_rng(0)
    trained, before = train(build(rng), rng, steps=40)
    print(f"loss {before[0]:.4f} at the start, {before[-1]:.4f} when saved")
    with tempfile.TemporaryDirectory() as folder:
        ir.save(trained, Path(folder, "network.ir"))
        _, after = train(ir.load(Path(folder, "network.ir")), rng, steps=300)
    print(f"loss {after[0]:.4f} when resumed, {after[-1]:.4f} at the end")
    assert after[-1] < after[0] < before[0] / 2


if __name__ == "__main__":
    main()
