"""Getting an `ExportedProgram` from a module or a file."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ir.errors import FormatError, InputError, UnsupportedError, shortened
from ir.formats.storage import Source
from ir.formats.torch.autograd import own_backward
from ir.formats.torch.branches import missing_guards, noting_branches
from ir.formats.torch.decomposing import recurrences_by_shape
from ir.formats.torch.snapshots import Snapshot
from ir.formats.torch.tensors import to_tensor

_ADVICE = {
    "data-dependent": "Choose with torch.where or torch.cond, or state what holds with torch._check.",
    "a fake tensor in the exported": "Write x.detach() in place of x.data.",
    "Cache": "For a Hugging Face model, give use_cache=False among the example's keywords.",
    "Constraints violated": "Use torch.export.Dim.AUTO, and an example whose open sizes are 2 or more.",
    "": "Check that the module runs on the example, and see https://docs.pytorch.org/docs/stable/export.html.",
}


def export(
    module: torch.nn.Module, args: Any, keywords: Mapping[str, Any] | None, shapes: Any
) -> tuple[ExportedProgram, list[Any]]:
    """Gives the program, and the guards that it lacks."""
    name, snapshot = type(module).__name__, Snapshot(module)
    if args is None and keywords is None:
        raise InputError(f"exporting {name} needs example inputs; give a tuple of them after the module")
    given = () if args is None else tuple(args) if isinstance(args, tuple | list) else (args,)
    args, keywords = pytree.tree_map(_own_copy, (given, dict(keywords or {})))
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
            _noting_hidden_gradients() as problems,
            noting_branches() as branches,
            recurrences_by_shape(),
        ):
            warnings.filterwarnings("ignore", ".*_flat_weights")  # PyTorch warns of its own recurrent layers.
            program = torch.export.export(module, args, keywords, dynamic_shapes=shapes)
        if snapshot.has_drawn():
            problems.append("it draws from Python's or NumPy's generator, which would be frozen; use torch.rand")
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        advice = next(text for words, text in _ADVICE.items() if words in reason)
        raise UnsupportedError(f"PyTorch cannot export {name}. {advice}\n{shortened(reason, 1500)}") from error
    finally:
        snapshot.restore()
    if problems:
        raise UnsupportedError(f"cannot load {name}: {'; '.join(dict.fromkeys(problems))}")
    return program, missing_guards(branches, module, program, snapshot)


def _own_copy(example: Any) -> Any:
    """PyTorch would take one tensor that is given twice for one input."""
    if isinstance(example, torch.Tensor):
        return example.detach().clone()
    return to_tensor(example) if hasattr(example, "__array__") and not isinstance(example, np.generic) else example


@contextlib.contextmanager
def _noting_hidden_gradients() -> Iterator[list[str]]:
    """A program has no trace of the code that only a backward pass would run."""
    problems: list[str] = []
    base: Any = torch.autograd.Function.__base__  # Every `apply` passes through it, also one that was bound earlier.

    def apply(function: Any, *args: Any, **keywords: Any) -> Any:
        if function.__module__ == "torch.nn.modules._functions" or not function.__module__.startswith("torch."):
            problems.append(own_backward(function.__name__))
        return super(base, function).apply(*args, **keywords)

    def register_hook(tensor: torch.Tensor, hook: Any) -> None:
        problems.append("a tensor's hook may change its gradient, and a program does not keep it; remove the hook")

    def enter_inference(mode: Any) -> None:
        """A program records `no_grad`, which means the same to it."""
        mode.stand_in = torch.no_grad() if mode.mode else contextlib.nullcontext()
        mode.stand_in.__enter__()

    with (
        mock.patch.object(base, "apply", classmethod(apply), create=True),
        mock.patch.object(torch.Tensor, "register_hook", register_hook),
        mock.patch.object(torch.inference_mode, "__enter__", enter_inference),
        mock.patch.object(torch.inference_mode, "__exit__", lambda mode, *error: mode.stand_in.__exit__(*error)),
    ):
        yield problems


def read_program(source: Source) -> ExportedProgram:
    """Loading can run code that the file holds, so the content alone is never a reason to."""
    if source.path is None or source.path.suffix != ".pt2":
        raise FormatError(
            f"{source.name}: a PyTorch program can hold pickles, which run code when they are loaded;"
            " if you trust it, give it as a file whose name ends in .pt2"
        )
    log = logging.getLogger("torch.export")  # It would print a traceback before it raises.
    try:
        with source.open() as stream, mock.patch.object(log, "disabled", True):
            return torch.export.load(stream)
    except Exception as error:
        raise FormatError(
            f"{source.name}: expected a whole file from torch.export.save, and PyTorch {torch.__version__} cannot read"
            f" it ({shortened(str(error.__context__ or error), 300)}); import its custom operators, or save it again"
        ) from error
