"""Fine-tunes a pretrained Hugging Face classifier with optax, and loads the result back into PyTorch.

The model has learnt the sentiment of film reviews, and now learns to tell questions from statements.
Needs `pip install '.[torch]' optax transformers`, and downloads 270 MB on its first run.
"""

from typing import Any

import jax
import numpy as np
import optax
import torch
import transformers

import lower.torch

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TRAINING = {
    "Is the train late again?": 1,
    "Why does the kettle leak?": 1,
    "Who broke the window?": 1,
    "Can we eat outside today?": 1,
    "The garden looks lovely.": 0,
    "She passed her exam.": 0,
    "My bicycle has a flat tyre.": 0,
    "This soup is delicious.": 0,
}
UNSEEN = {"Where did I lose my keys?": 1, "The concert was wonderful.": 0}


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    module = transformers.AutoModelForSequenceClassification.from_pretrained(NAME)

    def tokens(sentences: Any) -> dict[str, Any]:
        encoded = tokenizer(list(sentences), padding=True, return_tensors="np")
        return {name: encoded[name] for name in ("input_ids", "attention_mask")}

    batch, labels = tokens(TRAINING), np.array(list(TRAINING.values()))
    any_size = {name: {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO} for name in batch}
    # In training mode its dropout follows `key=`. Its token ids are int64, which `jax.grad` takes only under x64.
    model = lower.torch.load(module.train(), example_kwargs=batch, dynamic_shapes=any_size, x32=True)
    optimizer = optax.adamw(1e-4)

    def loss(parameters: Any, key: jax.Array) -> jax.Array:
        logits = model.apply(parameters, **batch, key=key).logits
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(parameters: Any, state: Any, key: jax.Array) -> Any:
        value, slopes = jax.value_and_grad(loss)(parameters, key)
        changes, state = optimizer.update(slopes, state, parameters)
        return optax.apply_updates(parameters, changes), state, value

    parameters, state = model.parameters, optimizer.init(model.parameters)
    for number in range(15):
        parameters, state, value = step(parameters, state, jax.random.key(number))
        print(f"step {number}: loss {value:.4f}")

    module.load_state_dict(model.with_parameters(parameters).state_dict())
    with torch.no_grad():
        logits = module.eval()(**{name: torch.from_numpy(array) for name, array in tokens(UNSEEN).items()}).logits
    for sentence, label in zip(UNSEEN, logits.argmax(-1).tolist(), strict=True):
        print(f"PyTorch takes {sentence!r} for a {'question' if label else 'statement'}")
        assert label == UNSEEN[sentence]


if __name__ == "__main__":
    main()
