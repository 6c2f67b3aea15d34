"""A whole Adam step from an artifact, against the same step in hand-written JAX."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ir
import lower
from benchmarks.harness import Peer, Race, assert_close
from examples import exported_training as model

WITHIN_5_PERCENT = 1 / 1.05


def rms_norm(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5)


def loss(weights: Any, tokens: Array) -> Array:
    batch, length = tokens.shape[0], tokens.shape[1] - 1
    x = weights["letters"][tokens[:, :-1]] + weights["places"]
    for layer in range(sum(name.endswith(".qkv") for name in weights)):
        heads = (rms_norm(x) @ weights[f"{layer}.qkv"]).reshape(batch, length, 3, model.HEADS, -1)
        query, key, value = heads.transpose(2, 0, 3, 1, 4)
        scores = jnp.where(jnp.tri(length, dtype=bool), query @ key.mT * query.shape[-1] ** -0.5, -jnp.inf)
        x = x + (jax.nn.softmax(scores) @ value).swapaxes(1, 2).reshape(x.shape) @ weights[f"{layer}.out"]
        x = x + jax.nn.silu(rms_norm(x) @ weights[f"{layer}.up"]) @ weights[f"{layer}.down"]
    scores = jax.nn.log_softmax(rms_norm(x) @ weights["letters"].T)
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], -1).mean()


@jax.jit
def adam_step(state: Any, tokens: Array) -> tuple[Any, Array]:
    value, slopes = jax.value_and_grad(loss)(state["weights"], tokens)
    steps = state["steps"] + 1
    mean = jax.tree.map(lambda old, slope: 0.9 * old + 0.1 * slope, state["mean"], slopes)
    variance = jax.tree.map(lambda old, slope: 0.99 * old + 0.01 * slope * slope, state["variance"], slopes)
    rate = 3e-3 * jnp.sqrt(1 - 0.99**steps) / (1 - 0.9**steps)
    weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), state["weights"], mean, variance)
    return {"weights": weights, "mean": mean, "variance": variance, "steps": steps}, value


def rows() -> Iterator[Race]:
    yield race(width=256, layers=4, batch=8, window=128, is_headline=True)
    yield race(width=64, layers=2, batch=16, window=32, is_headline=False)


def race(width: int, layers: int, batch: int, window: int, is_headline: bool) -> Race:
    weights = model.initial_weights(1000, width, layers, window)
    ones = jax.tree.map(np.ones_like, weights)
    state = jax.device_put({"weights": weights, "mean": weights, "variance": ones, "steps": np.float32(9)})
    tokens = jnp.asarray(np.random.default_rng(0).integers(0, 1000, (batch, window + 1)), np.int32)
    with tempfile.TemporaryDirectory() as folder:
        lower.export(model.step_graph(weights, ir.i32["batch", window + 1]), Path(folder, "step.lowered"))
        ours = lower.load_exported(Path(folder, "step.lowered"))
    peer = Peer("hand-written JAX", lambda: adam_step(state, tokens), WITHIN_5_PERCENT, assert_close(1e-4))
    name = f"exported Adam step, {layers} layers of {width}, ({batch}, {window})"
    return Race(name, lambda: ours(state, tokens), [peer], is_headline)
