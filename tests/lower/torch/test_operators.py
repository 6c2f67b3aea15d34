"""PyTorch's own operator tests, through `torch.export`: values beside eager PyTorch, and gradients at kinks and ties.

`python -m tests.lower.torch.test_operators PATTERN` compares the gradients of all operators whose names match.
"""
# ruff: noqa: E402

import random
import re
import sys
import warnings

import jax
import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import ir
import lower.torch

# These give a type that NumPy lacks, draw, read memory that was never written, or leave signs to the library.
_UNDEFINED = re.compile(
    r"bfloat16|empty|resize|jiterator|sparse|lowrank|dropout|fractional|rrelu|^rand|^normal|svd$|\.eigh?$|\.eigvals$|qr$|lstsq|ldl_"
)
OPERATORS = {
    op.full_name: op
    for op in op_db
    if not _UNDEFINED.search(op.full_name)
    and "wrapper_set_seed" not in getattr(getattr(op.op, "__code__", None), "co_names", ())
    and op.supports_dtype(torch.float32, "cpu")
}
KINKED = [
    *["abs", "amax", "clamp", "max.reduction_with_dim", "maximum", "median", "linalg.vector_norm", "pow", "cdist"],
    *(
        f"nn.functional.{name}"
        for name in ["hardtanh", "hardswish", "leaky_relu", "max_pool2d", "normalize", "binary_cross_entropy"]
    ),
]


class Call(torch.nn.Module):
    def __init__(self, op, sample):
        super().__init__()
        leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.parts = op, leaves, structure

    def forward(self, *tensors):
        (op, leaves, structure), rest = self.parts, iter(tensors)
        args, named = pytree.tree_unflatten([next(rest) if torch.is_tensor(x) else x for x in leaves], structure)
        return pytree.tree_leaves(op.op(*args, **named))

    def inputs(self):
        return [leaf.detach().contiguous().clone() for leaf in self.parts[1] if torch.is_tensor(leaf)]


def assert_matches(found, expected, where):
    expected = expected.numpy(force=True) if torch.is_tensor(expected) else np.int32(expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1) if expected.dtype.kind in "fc" else 0
    np.testing.assert_allclose(np.asarray(found), expected, 1e-3, 1e-4 * scale, err_msg=where, strict=True)


def compare(name, seed, at_kinks=False):
    """Gives whether PyTorch could run the sample, and we accepted it. Whole numbers as inputs make kinks and ties."""
    op = OPERATORS[name]
    with warnings.catch_warnings(action="ignore"):
        samples = list(op.sample_inputs("cpu", torch.float32))
        module = Call(
            op,
            random.Random(f"{name} {seed}").choice(
                [x for x in samples if torch.is_tensor(x.input) and x.input.numel() > 3] or samples
            ),
        )
        inputs = [(x / 2).round() if at_kinks and x.is_floating_point() else x for x in module.inputs()]
        try:
            program = torch.export.export(module, tuple(x.clone() for x in inputs))
            expected = module(*(x.clone() for x in inputs))
        except Exception:
            return False
    try:
        model = lower.torch.load(program)
        results = model(*inputs)
    except ir.Error:
        return False
    for position, pair in enumerate(zip(results, expected, strict=True)):
        assert_matches(*pair, f"result {position}")
    if op.supports_autograd:
        compare_gradients(module, model, inputs)
    return True


def compare_gradients(module, model, inputs):
    places = [at for at, x in enumerate(inputs) if x.is_floating_point()]
    tracked = [x.clone().requires_grad_(at in places) for at, x in enumerate(inputs)]
    try:
        results = module(*(x.clone() for x in tracked))
        weights = {at: torch.rand(y.shape) for at, y in enumerate(results) if y.requires_grad and y.is_floating_point()}
        sum((results[at] * weight).sum() for at, weight in weights.items()).backward()
    except Exception:
        return

    def loss(*arrays):
        results = model(*arrays)
        return sum((results[at] * weight.numpy()).sum() for at, weight in weights.items())

    with jax.enable_x64(True):
        slopes = jax.grad(loss, places)(*(x.numpy() for x in inputs))
    for at, slope in zip(places, slopes, strict=True):
        if tracked[at].grad is not None and tracked[at].grad.isfinite().all():
            assert_matches(slope, tracked[at].grad, f"the gradient of input {at}")


def test_a_seeded_sample():
    names = random.Random(0).sample(sorted(OPERATORS), 40)
    assert sum(compare(name, 0) for name in names) >= 34


@pytest.mark.parametrize("name", KINKED)
def test_gradients_at_kinks(name):
    assert compare(name, 0, at_kinks=True)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(8))
def test_all(first):
    names = sorted(OPERATORS)[first::8]
    assert sum(compare(name, 0) for name in names) > 0.8 * len(names)


if __name__ == "__main__":
    for name in filter(re.compile(sys.argv[1]).search, OPERATORS):
        for at_kinks in False, True:
            try:
                compare(name, int(sys.argv[2]) if sys.argv[2:] else 0, at_kinks)
            except Exception as error:
                print(name, "at kinks" * at_kinks, type(error).__name__, " ".join(str(error).split())[:250], flush=True)
