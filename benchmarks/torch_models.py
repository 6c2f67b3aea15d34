"""PyTorch modules through `lower.torch.load`, beside eager PyTorch and `torch.compile`."""

import copy
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import optax
import torch
import transformers

import lower.torch
from benchmarks.harness import Peer, Race, assert_near

Build = Callable[[], tuple[Any, torch.Tensor]]
RATE = 1e-5


def _bert(batch: int) -> tuple[Any, torch.Tensor]:
    config = transformers.BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    return transformers.BertForSequenceClassification(config), torch.randint(1, 30_000, (batch, 128))


def _resnet(batch: int) -> tuple[Any, torch.Tensor]:
    return transformers.ResNetForImageClassification(transformers.ResNetConfig()), torch.randn(batch, 3, 224, 224)


def _mixture(batch: int) -> tuple[Any, torch.Tensor]:
    sizes = {"hidden_size": 512, "intermediate_size": 1792, "num_attention_heads": 8, "num_hidden_layers": 3}
    config = transformers.MixtralConfig(vocab_size=1000, pad_token_id=0, use_cache=False, **sizes)
    return transformers.MixtralForSequenceClassification(config), torch.randint(1, 1000, (batch, 128))


def rows() -> Iterator[Race]:
    for batch in 1, 8:
        yield inference(f"BERT-base ({batch}, 128)", partial(_bert, batch))
        yield inference(f"ResNet-50, batch of {batch}", partial(_resnet, batch))
        yield inference(f"a small Mixtral ({batch}, 128)", partial(_mixture, batch))
    yield training("training step of a small Mixtral (8, 128)", partial(_mixture, 8))
    yield training("training step of BERT-base (8, 128)", partial(_bert, 8))
    yield training("training step of ResNet-50, batch of 8", partial(_resnet, 8))


def _peers(call: Callable[[Any], Any], module: Callable[[], Any], tolerance: float) -> list[Peer]:
    """Each has a module of its own."""
    compiled = cache(lambda: torch.compile(copy.deepcopy(module())))
    eager = cache(lambda: copy.deepcopy(module()))
    return [
        Peer("eager PyTorch", lambda: call(eager()), 1.0, assert_near(tolerance)),
        Peer("`torch.compile`", lambda: call(compiled()), None, assert_near(tolerance)),
    ]


def inference(name: str, build: Build) -> Race:
    built = cache(build)
    model = cache(lambda: lower.torch.load(built()[0].eval(), built()[1]))

    def theirs(module: Any) -> Any:
        with torch.no_grad():
            return module.eval()(built()[1]).logits.numpy()

    return Race(name, lambda: model()(built()[1].numpy()).logits, _peers(theirs, lambda: built()[0], 1e-3), True, built)


def training(name: str, build: Build) -> Race:
    """Each side takes a step of AdamW in training mode, and gives the loss before it."""
    built = cache(build)
    optimizers = cache(lambda module: torch.optim.AdamW(module.parameters(), RATE, fused=True))

    def theirs(module: Any) -> Any:
        x, optimizer = built()[1], optimizers(module)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module.train()(x).logits, torch.arange(len(x)) % 2)
        loss.backward()
        optimizer.step()
        return loss.detach().numpy()

    stepper = cache(lambda: _stepper(*built()))
    return Race(name, lambda: stepper()(), _peers(theirs, lambda: built()[0], 1e-2), True, built)


def _stepper(module: Any, x: torch.Tensor) -> Callable[[], Any]:
    model, optimizer = (
        lower.torch.load(module.train(), x, return_buffers=True, x32=True),
        optax.adamw(RATE, weight_decay=0.01),
    )

    def loss(parameters: Any, buffers: Any, x: Any) -> Any:
        result, changed = model.apply(parameters | buffers, x)
        return optax.softmax_cross_entropy_with_integer_labels(
            result.logits, np.arange(len(x)) % 2
        ).mean(), buffers | changed

    @partial(jax.jit, donate_argnums=0)
    def step(carried: Any, x: Any) -> Any:
        parameters, buffers, state = carried
        (value, buffers), slopes = jax.value_and_grad(loss, has_aux=True)(parameters, buffers, x)
        changes, state = optimizer.update(slopes, state, parameters)
        return (optax.apply_updates(parameters, changes), buffers, state), value

    carried = jax.tree.map(jax.numpy.array, (model.parameters, dict(model.buffers), optimizer.init(model.parameters)))

    def call() -> Any:
        nonlocal carried
        carried, value = jax.block_until_ready(step(carried, x.numpy()))
        return value

    return call
