"""Generates text from an ordinary ONNX export whose cache grows by a token at each step, in a few compilations.

Needs `pip install '.[onnx]' torch transformers onnxscript`, and downloads 350 MB on its first run.

    python examples/generate_text.py "Compilers are" HuggingFaceTB/SmolLM2-135M-Instruct
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers

import lower


class Decoder(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, ids, mask, past):
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = self.net(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def export(name, path, dynamo=True):
    """Writes the model as anyone would, and gives its empty cache by input name."""
    decoder = Decoder(name).eval()
    config = decoder.net.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    depth, layers = config.hidden_size // config.num_attention_heads, range(2 * config.num_hidden_layers)
    past = [f"past{number}" for number in layers]
    sample = torch.ones(2, 3, dtype=int), torch.ones(2, 8, dtype=int), [torch.ones(2, heads, 5, depth) for _ in past]
    axes = [{0: "batch", 1: "seq"}, {0: "batch", 1: "total"}, *[{0: "batch", 2: "past"}] * len(past)]
    inputs, outputs = ["ids", "mask", *past], ["logits", *(f"present{number}" for number in layers)]
    if dynamo:
        options = {"dynamic_shapes": (*axes[:2], axes[2:]), "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": dict(zip(inputs, axes, strict=True)), "opset_version": 18}
    torch.onnx.export(decoder, sample, path, input_names=inputs, output_names=outputs, dynamo=dynamo, **options)
    return {each: np.zeros((1, heads, 0, depth), np.float32) for each in past}


def generate(model, prompt, cache, count):
    """Greedy decoding. Nothing here knows of padding."""
    tokens, ids = list(prompt), np.array([prompt])
    for _ in range(count):
        outputs = model(ids=ids, mask=np.ones((1, len(tokens)), np.int64), **cache)
        cache = {name: outputs[name.replace("past", "present")] for name in cache}
        ids = outputs["logits"][:, -1:].argmax(-1)
        tokens.append(ids.item())
    return tokens


def main(prompt="The best thing about a compiler is", name="distilbert/distilgpt2"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        cache = export(name, path := Path(folder) / "decoder.onnx")
        model = lower.onnx.load(path, buckets="auto")
    for title in "with compiling", "warm":
        start = time.perf_counter()
        tokens = generate(model, tokenizer.encode(prompt), cache, 50)
        print(f"50 tokens {title}: {time.perf_counter() - start:.1f} s")
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main(*sys.argv[1:])
