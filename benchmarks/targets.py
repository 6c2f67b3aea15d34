"""Peak memory and bytes moved on a GPU and a TPU, over those of hand-written JAX. Nothing runs there.

`TARGETS` in the environment names them. Run this without a network, as `make bench-targets` does.
"""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import torch
import transformers

import lower.torch
from benchmarks import bert, by_hand
from benchmarks.harness import Figure, assert_near
from lower.targets.compiler import Compiler
from tests.lower.onnx import minilm


class Pair(NamedTuple):
    """Each side is a function and its weights. Both take the same inputs."""

    sides: list[tuple[Callable[..., Any], Any]]
    inputs: Callable[[int], list[Any]]
    batch: int


def _minilm() -> Pair:
    model = lower.onnx.load(minilm.original(), x32=True, checks="off")

    def inputs(batch: int) -> list[Any]:
        return [each.astype(np.int32) for each in minilm.inputs(batch, 128).values()]

    def ours(weights: Any, *inputs: Any) -> Any:
        return list(model.apply(weights, *inputs).values())

    return Pair([(ours, model.parameters), (bert.encode, bert.read_weights(minilm.original()))], inputs, 32)


def _resnet_50() -> Pair:
    def inputs(batch: int) -> list[Any]:
        return [np.random.default_rng(0).normal(size=(batch, 3, 224, 224)).astype(np.float32)]

    module = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)).eval()
    model = _loaded(module, inputs(2)[0])
    weights = {name: x for name, x in (model.parameters | dict(model.buffers)).items() if x.ndim}
    return Pair([(lambda *given: model.apply(*given).logits, weights), (by_hand.resnet_50, weights)], inputs, 32)


def _gpt_2_step() -> Pair:
    def inputs(batch: int) -> list[Any]:
        return [np.random.default_rng(0).integers(0, 50_000, (batch, 64 * batch)).astype(np.int32)]

    def step(predict: Callable[..., Any], state: Any, ids: Any) -> Any:
        def loss(weights: Any) -> Any:
            return optax.softmax_cross_entropy_with_integer_labels(predict(weights, ids)[:, :-1], ids[:, 1:]).mean()

        value, slopes = jax.value_and_grad(loss)(state[0])
        changes, moments = optimizer.update(slopes, state[1], state[0])
        return value, (optax.apply_updates(state[0], changes), moments)

    model = _loaded(transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).eval(), inputs(2)[0])
    optimizer = optax.adamw(1e-4)
    state = model.parameters, optimizer.init(model.parameters)
    sides = [partial(step, lambda *given: model.apply(*given).logits), partial(step, by_hand.gpt_2)]
    return Pair([(side, state) for side in sides], inputs, 8)


def _loaded(module: Any, x: Any) -> Any:
    shapes = (dict.fromkeys(range(2 if x.ndim == 2 else 1), torch.export.Dim.AUTO),)
    return lower.torch.load(module, torch.from_numpy(x), dynamic_shapes=shapes, x32=True, checks="off")


def _compiled(build: Callable[[], Pair], targets: list[str]) -> dict[str, list[dict[str, Any]]]:
    """The sides first give their first result on the CPU, for a batch of 1."""
    pair, figures = build(), {}
    assert_near(1e-3)(*(jax.jit(lambda *x, f=f: jax.tree.leaves(f(*x))[0])(w, *pair.inputs(1)) for f, w in pair.sides))
    for target in targets:
        with Compiler(target) as compiler, jax.default_matmul_precision("highest"):
            figures[target] = [_of_side(compiler, side, pair.inputs(pair.batch)) for side in pair.sides]
    return figures


def _of_side(compiler: Compiler, side: tuple[Callable[..., Any], Any], inputs: list[Any]) -> dict[str, Any]:
    arguments = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), [side[1], *inputs])
    found = compiler.compile(side[0], arguments, donated=[isinstance(side[1], tuple), *[False] * len(inputs)])
    peak = found["argument_bytes"] + found["result_bytes"] + found["temporary_bytes"]
    return {"peak memory": peak, "bytes moved": found["bytes_moved"]}


def rows() -> Iterator[Figure]:
    targets = os.environ.get("TARGETS", "h100 tpu-v5e").split()
    models = {
        "MiniLM (32, 128)": _minilm,
        "ResNet-50, batch of 32": _resnet_50,
        "GPT-2's training step (8, 512)": _gpt_2_step,
    }
    for name, build in models.items():
        figures = cache(partial(_compiled, build, targets))
        for target in targets:
            for what in "peak memory", "bytes moved":
                ratio = partial(_ratio, figures, target, what)
                yield Figure(
                    f"{name} on {target}: {what} over hand-written JAX's", ratio, "x", at_most=1.1, is_headline=True
                )


def _ratio(figures: Callable[[], Any], target: str, what: str) -> float:
    ours, theirs = figures()[target]
    return float(ours[what] / theirs[what])
