"""Hugging Face's models beside eager PyTorch. The slow tests download their weights."""
# ruff: noqa: E402

import jax
import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import lower.torch

AUTO = torch.export.Dim.AUTO


def assert_near(found, expected):
    expected = expected.detach().numpy()
    np.testing.assert_allclose(found, expected, 0, 1e-4 * np.abs(expected).max(), strict=True)


def test_a_decoder_at_other_sizes_with_its_loss_and_gradients():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    net = transformers.LlamaForCausalLM(config).eval()

    def batch(rows, length):
        ids = torch.randint(50, (rows, length))
        return {
            "input_ids": ids,
            "attention_mask": (torch.arange(length) < length - 1).long().expand_as(ids),
            "labels": ids,
        }

    shapes = {name: {0: AUTO, 1: AUTO} for name in batch(2, 6)} | {"use_cache": None}
    model = lower.torch.load(net, None, batch(2, 6) | {"use_cache": False}, shapes, x32=True, buckets="auto")
    assert "lm_head.weight" not in model.parameters
    assert_near(model(**(given := batch(1, 11))).logits, net(**given).logits)
    net(**(given := batch(3, 5))).loss.backward()
    slopes = jax.jit(jax.grad(lambda parameters: model.apply(parameters, **given).loss))(model.parameters)
    for name, parameter in net.named_parameters():
        assert_near(slopes[name], parameter.grad)


def test_a_mixture_of_experts_with_its_gradients():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=50, num_hidden_layers=1, use_cache=False, **sizes)
    net, ids = transformers.MixtralForCausalLM(config).eval(), torch.randint(50, (3, 7))
    model = lower.torch.load(
        net, (ids[:2, :4].clone(),), dynamic_shapes=({0: AUTO, 1: AUTO},), x32=True, buckets="auto"
    )
    assert_near(model(ids[:1, :1]).logits, net(ids[:1, :1]).logits)
    net(ids).logits.square().sum().backward()
    slopes = jax.jit(jax.grad(lambda parameters: (model.apply(parameters, ids).logits ** 2).sum()))(model.parameters)
    for name, parameter in net.named_parameters():
        assert_near(slopes[name], parameter.grad)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "example"),
    [
        (
            "distilbert/distilgpt2",
            "CausalLM",
            lambda n: {"input_ids": torch.randint(50_000, (n, 3 * n)), "use_cache": False},
        ),
        ("microsoft/resnet-50", "ImageClassification", lambda n: {"pixel_values": torch.randn(n, 3, 224, 224)}),
        (
            "openai/whisper-tiny",
            "SpeechSeq2Seq",
            lambda n: {
                "input_features": torch.randn(n, 80, 3000),
                "decoder_input_ids": torch.randint(50_000, (n, 3 * n)),
                "use_cache": False,
            },
        ),
    ],
)
def test_pretrained_models(name, kind, example):
    net = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)
    shapes = {key: {0: AUTO, 1: AUTO} if torch.is_tensor(x) else None for key, x in example(2).items()}
    model = lower.torch.load(net, None, example(2), shapes)
    for given in example(1), example(3):
        assert_near(model(**given).logits, net(**given).logits)
