"""A small language model whose whole Adam step is one file, trained in a process that has none of this code.

It learns to spell a sentence, one character at a time.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import ir
import ir.numpy as xp
import lower

TEXT = "the quick brown fox jumps over the lazy dog. "
LETTERS = sorted(set(TEXT))
WINDOW, HEADS = 16, 4

TRAINER = """
import numpy as np
import lower

step, tokens = lower.load_exported("step.lowered"), np.load("tokens.npy")
weights = dict(np.load("weights.npz"))
zeros = {name: np.zeros_like(array) for name, array in weights.items()}
state = {"weights": weights, "mean": zeros, "variance": zeros, "steps": 0.0}
for number in range(151):
    state, loss = step(state, tokens)
    if number % 50 == 0:
        print(f"step {number}: loss {loss:.3f}")
np.savez("weights.npz", **state["weights"])
"""


def initial_weights(letters: int, width: int, layers: int, window: int) -> dict[str, Any]:
    shapes = {"letters": (letters, width), "places": (window, width)}
    for layer in range(layers):
        shapes |= {f"{layer}.qkv": (width, 3 * width), f"{layer}.out": (width, width)}
        shapes |= {f"{layer}.up": (width, 4 * width), f"{layer}.down": (4 * width, width)}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, width**-0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def logits(weights: Any, tokens: ir.Node) -> ir.Node:
    batch, length = tokens.shape
    x = weights["letters"][tokens] + weights["places"][:length]
    for layer in range(sum(name.endswith(".qkv") for name in weights)):
        heads = (x.rms_norm() @ weights[f"{layer}.qkv"]).reshape(batch, length, 3, HEADS, -1)
        attended = ir.ops.attention(*xp.permute_dims(heads, (2, 0, 3, 1, 4)), causal=True)
        x = x + attended.swapaxes(1, 2).reshape(x.shape) @ weights[f"{layer}.out"]
        x = x + (x.rms_norm() @ weights[f"{layer}.up"]).silu() @ weights[f"{layer}.down"]
    return x.rms_norm() @ weights["letters"].T


def loss(weights: Any, tokens: ir.Node) -> ir.Node:
    scores = logits(weights, tokens[:, :-1]).log_softmax()
    return -xp.take_along_axis(scores, tokens[:, 1:, None]).mean()


def adam_step(state: Any, tokens: ir.Node) -> tuple[Any, ir.Node]:
    value, slopes = ir.value_and_grad(loss)(state["weights"], tokens)
    steps = state["steps"] + 1
    mean = {name: 0.9 * state["mean"][name] + 0.1 * slope for name, slope in slopes.items()}
    variance = {name: 0.99 * state["variance"][name] + 0.01 * slope * slope for name, slope in slopes.items()}
    rate = 3e-3 * xp.sqrt(1 - 0.99**steps) / (1 - 0.9**steps)
    weights = {name: w - rate * mean[name] / (xp.sqrt(variance[name]) + 1e-8) for name, w in state["weights"].items()}
    return {"weights": weights, "mean": mean, "variance": variance, "steps": steps}, value


def step_graph(weights: dict[str, Any], tokens: ir.Type) -> ir.Graph:
    return ir.trace(adam_step, {"weights": weights, "mean": weights, "variance": weights, "steps": ir.f32}, tokens)


def continued(weights: dict[str, Any], prompt: str, length: int) -> str:
    def sample(weights: Any, tokens: ir.Node) -> ir.Node:
        return ir.ops.random_categorical(logits(weights, tokens[None])[0, -1] / 0.2)

    draw, tokens = lower.compile(ir.trace(sample, weights, ir.i32[len(prompt)])), list(map(LETTERS.index, prompt))
    for seed in range(length):
        tokens.append(int(draw(weights, tokens[-len(prompt) :], key=seed)))
    return "".join(LETTERS[token] for token in tokens)


def main() -> None:
    weights = initial_weights(len(LETTERS), width=32, layers=1, window=WINDOW)
    windows = [(TEXT * 2)[start : start + WINDOW + 1] for start in range(len(TEXT))]
    with tempfile.TemporaryDirectory() as folder:
        lower.export(step_graph(weights, ir.i32["batch", WINDOW + 1]), Path(folder, "step.lowered"))
        np.savez(Path(folder, "weights.npz"), **weights)
        np.save(Path(folder, "tokens.npy"), [list(map(LETTERS.index, window)) for window in windows])
        subprocess.run([sys.executable, "-c", TRAINER], cwd=folder, check=True)
        trained = dict(np.load(Path(folder, "weights.npz")))
    print(spelt := continued(trained, "the quick ", len(TEXT) - 10))
    assert spelt == TEXT


if __name__ == "__main__":
    main()
