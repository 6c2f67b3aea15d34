"""Fits a hybrid Lotka-Volterra model, whose predator growth term is a network in NN YAML, and plots the fit.

    prey'      = alpha prey - beta prey predators
    predators' = network(prey, predators) - delta predators

Needs the `sciml` extra, optax and matplotlib. Writes its files into the current folder.
"""

from pathlib import Path

import jax
import matplotlib.figure
import numpy as np
import optax

import ir
import lower
from ir import f32, ops

ALPHA, BETA, GAMMA, DELTA = 1.3, 0.9, 0.8, 1.8
START = np.array([1.0, 1.5], np.float32)
STEP, STEPS, HIDDEN, EPOCHS = 0.1, 80, 8, 1500

NETWORK = f"""\
nn_model_id: growth
inputs: [{{input_id: populations}}]
layers:
- {{layer_id: hidden, layer_type: Linear, args: {{in_features: 2, out_features: {HIDDEN}}}}}
- {{layer_id: rate, layer_type: Linear, args: {{in_features: {HIDDEN}, out_features: 1}}}}
forward:
- {{name: populations, op: placeholder, target: populations}}
- {{name: hidden, op: call_module, target: hidden, args: [populations]}}
- {{name: tanh, op: call_function, target: tanh, args: [hidden]}}
- {{name: rate, op: call_module, target: rate, args: [tanh]}}
- {{name: softplus, op: call_function, target: softplus, args: [rate]}}
- {{name: output, op: output, target: output, args: [softplus]}}
"""


def trajectory(start, growth):
    """The populations after each Runge-Kutta step."""

    def slope(state):
        prey, predators = state
        return ops.stack([ALPHA * prey - BETA * prey * predators, growth(state) - DELTA * predators])

    def step(state, _):
        k1 = slope(state)
        k2 = slope(state + STEP / 2 * k1)
        k3 = slope(state + STEP / 2 * k2)
        state += STEP / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + STEP * k3))
        return state, state

    return ops.iterate(step, start, ops.repeat((), STEPS))[1].vector_to_array()


def fit(model, measured):
    """Fits ever longer stretches, since a wrong period would trap a fit of the whole series at once."""
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(optax.cosine_decay_schedule(0.03, EPOCHS)))

    def loss(parameters, length):
        squares = ((model.apply(parameters, START) - measured) ** 2).mean(1)
        return squares.mean(where=np.arange(STEPS) < length)

    def epoch(carried, length):
        parameters, state = carried
        updates, state = optimizer.update(jax.grad(loss)(parameters, length), state)
        return (optax.apply_updates(parameters, updates), state), None

    lengths = np.linspace(15, 2 * STEPS, EPOCHS, dtype=np.float32)
    return jax.lax.scan(epoch, (model.parameters, optimizer.init(model.parameters)), lengths)[0][0]


def plot(measured, fitted, path):
    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    axes, times = figure.subplots(), STEP * np.arange(1, STEPS + 1)
    for column, name in enumerate(["prey", "predators"]):
        axes.plot(times, measured[:, column], ".", color=f"C{column}", label=f"{name}, measured")
        axes.plot(times, fitted[:, column], color=f"C{column}", label=f"{name}, fitted")
    axes.set(xlabel="time", ylabel="population")
    figure.legend(loc="outside upper center", ncols=2)
    figure.savefig(path)


def main():
    random = np.random.default_rng(0)
    truth = ir.evaluate(ir.trace(lambda start: trajectory(start, lambda x: GAMMA * x[0] * x[1]), f32[2]), [START])
    measured = truth + random.normal(0, 0.05, truth.shape).astype(np.float32)

    Path("growth.yaml").write_text(NETWORK)
    initial = {
        "hidden": {"weight": random.normal(0, 0.3, (HIDDEN, 2)), "bias": np.zeros(HIDDEN)},
        "rate": {"weight": random.normal(0, 0.3, (1, HIDDEN)), "bias": np.full(1, 2.0)},
    }
    network = lower.sciml.load("growth.yaml", initial, dtype="float32")

    def hybrid(start):
        growth = network.add_to(start.graph)
        return trajectory(start, lambda state: growth(state)[0])

    model = lower.compile(ir.trace(hybrid, f32[2]))
    trained = fit(model, measured)
    before, fitted = model(START), model.apply(trained, START)
    errors = [np.sqrt(np.mean((each - truth) ** 2)) for each in (before, fitted)]
    print(
        f"distance from the true populations: {errors[0]:.3f} before the fit, {errors[1]:.3f} after; the noise is 0.05"
    )

    network.save("growth.hdf5", trained)
    plot(measured, fitted, "lotka_volterra.png")
    print("wrote growth.yaml, growth.hdf5 and lotka_volterra.png")


if __name__ == "__main__":
    main()
