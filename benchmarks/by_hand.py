"""ResNet-50 and GPT-2 as one would write them in JAX. The weights go by Hugging Face's names."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def resnet_50(weights: dict[str, Array], images: Array) -> Array:
    def layer(name: str, x: Array, stride: int = 1) -> Array:
        kernel = weights[f"{name}.convolution.weight"]
        padding = [(kernel.shape[-1] // 2,) * 2] * 2
        x = lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "OIHW", "NHWC"))
        parts = "running_mean", "running_var", "weight", "bias"
        mean, variance, gain, bias = (weights[f"{name}.normalization.{part}"] for part in parts)
        return (x - mean) * (lax.rsqrt(variance + 1e-5) * gain) + bias

    x = jax.nn.relu(layer("resnet.embedder.embedder", jnp.moveaxis(images, 1, -1), 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    for stage, depth in enumerate([3, 4, 6, 3]):
        for number in range(depth):
            name, stride = f"resnet.encoder.stages.{stage}.layers.{number}", 2 if stage and not number else 1
            inner = jax.nn.relu(layer(f"{name}.layer.1", jax.nn.relu(layer(f"{name}.layer.0", x)), stride))
            x = jax.nn.relu(layer(f"{name}.layer.2", inner) + (x if number else layer(f"{name}.shortcut", x, stride)))
    return x.mean((1, 2)) @ weights["classifier.1.weight"].T + weights["classifier.1.bias"]


def gpt_2(weights: dict[str, Array], ids: Array, heads: int = 12) -> Array:
    def own(name: str) -> Any:
        return weights[f"transformer.{name}"]

    def linear(name: str, x: Array) -> Array:
        return x @ own(f"{name}.weight") + own(f"{name}.bias")

    def norm(name: str, x: Array) -> Array:
        scaled = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return scaled * own(f"{name}.weight") + own(f"{name}.bias")

    batch, length = ids.shape
    x = own("wte.weight")[ids] + own("wpe.weight")[:length]
    for layer in (f"h.{number}" for number in range(sum(name.endswith("ln_1.bias") for name in weights))):
        parts = linear(f"{layer}.attn.c_attn", norm(f"{layer}.ln_1", x)).reshape(batch, length, 3, heads, -1)
        mixed = jax.nn.dot_product_attention(*jnp.unstack(parts, axis=2), is_causal=True)
        x = x + linear(f"{layer}.attn.c_proj", mixed.reshape(x.shape))
        x = x + linear(f"{layer}.mlp.c_proj", jax.nn.gelu(linear(f"{layer}.mlp.c_fc", norm(f"{layer}.ln_2", x))))
    return norm("ln_f", x) @ own("wte.weight").T
