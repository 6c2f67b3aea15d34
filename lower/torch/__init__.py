"""PyTorch models as JAX functions: `lower.torch.load(module, example_args)(*inputs)`."""

from ir.formats.extras import require

require("torch", "torch")

from lower.torch.model import Model, load  # noqa: E402

__all__ = ["Model", "load"]
