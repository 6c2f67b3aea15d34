"""MiniLM as one would write it in JAX, with the weights of its ONNX file."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import onnx
from jax import Array

LAYERS, HEADS = 6, 12


@functools.cache
def read_weights(path: str) -> dict[str, Array]:
    """By PyTorch's names. The exporter has renamed each matrix, but not the node that multiplies by it."""
    graph = onnx.load(path).graph
    weights = {tensor.name: jnp.asarray(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in weights:
            weights[".".join([*node.name.split("/")[1:-1], "weight"])] = weights.pop(node.input[1])
    return weights


@jax.jit
def encode(weights: dict[str, Array], input_ids: Array, attention_mask: Array, token_type_ids: Array) -> list[Any]:
    def linear(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name: str, x: Array) -> Array:
        scaled = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-12)
        return scaled * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    batch, length = input_ids.shape
    rows = {"word": input_ids, "position": jnp.arange(length), "token_type": token_type_ids}
    x = norm("embeddings", sum(weights[f"embeddings.{name}_embeddings.weight"][ids] for name, ids in rows.items()))
    bias = jnp.where(attention_mask[:, None, None] == 0, jnp.finfo(x.dtype).min, 0)
    for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
        parts = (linear(f"{layer}.attention.self.{part}", x) for part in ("query", "key", "value"))
        query, key, value = (part.reshape(batch, length, HEADS, -1).swapaxes(1, 2) for part in parts)
        mixed = jax.nn.softmax(query @ key.mT * query.shape[-1] ** -0.5 + bias) @ value
        output = f"{layer}.attention.output"
        x = norm(output, x + linear(f"{output}.dense", mixed.swapaxes(1, 2).reshape(x.shape)))
        hidden = jax.nn.gelu(linear(f"{layer}.intermediate.dense", x), approximate=False)
        x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", hidden))
    return [x]
