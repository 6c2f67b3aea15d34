"""Finding the branches on a size of 1. PyTorch assumes that no open size is, and so keeps no guard of them."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ir.formats.torch.snapshots import Snapshot

Branch = tuple[torch.SymBool, bool]
"""A condition on sizes, and what it was for the example."""


@contextlib.contextmanager
def noting_branches() -> Iterator[list[Branch]]:
    branches: list[Branch] = []
    decide = torch.SymBool.__bool__

    def noted(condition: torch.SymBool) -> bool:
        outcome: bool = decide(condition)
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("torch."):
            branches.append((condition, outcome))
        return outcome

    with mock.patch.object(torch.SymBool, "__bool__", noted):
        yield branches


def missing_guards(
    branches: Sequence[Branch], module: torch.nn.Module, program: ExportedProgram, snapshot: Snapshot
) -> list[Any]:
    """Gives the conditions, in SymPy, that a size of 1 breaks, and where the module then computes something else.

    Most such branches are shortcuts to the same result, as Hugging Face's `if length > 1` is.
    """
    placeholders = program.graph.find_nodes(op="placeholder")[-len(program.graph_signature.user_inputs) :]
    shapes = [getattr(node.meta.get("val"), "shape", ()) for node in placeholders]
    sizes = [size.node for shape in shapes for size in shape if isinstance(size, torch.SymInt)]
    hints = {size.expr: size.hint for size in sizes}

    @functools.cache
    def agrees(ones: frozenset[Any]) -> bool:
        leaves, structure = pytree.tree_flatten(program.example_inputs)
        example = pytree.tree_unflatten([_cut(*pair, ones) for pair in zip(leaves, shapes, strict=True)], structure)
        try:
            torch.testing.assert_close(
                *(_run(each, example, snapshot) for each in (module, program.module())), rtol=1e-4, atol=1e-6
            )
        except Exception:
            return False
        return True

    guards = []
    for relation in dict.fromkeys(each.node.expr if outcome else ~each.node.expr for each, outcome in branches):
        symbols = frozenset(relation.free_symbols)
        if symbols <= hints.keys():
            trials = [symbols, *(frozenset([symbol]) for symbol in symbols)]
            if not all(relation.subs(hints | dict.fromkeys(ones, 1)) or agrees(ones) for ones in trials):
                guards.append(relation)
    return guards


def _cut(example: Any, shape: Sequence[Any], ones: frozenset[Any]) -> Any:
    """Floats get noise, since an example of zeros would hide most differences."""
    if not isinstance(example, torch.Tensor):
        return example
    cut = example[
        tuple(slice(1 if isinstance(size, torch.SymInt) and size.node.expr in ones else None) for size in shape)
    ]
    noise = torch.rand(cut.shape, generator=torch.Generator().manual_seed(0)).to(cut.device)
    return cut + noise.to(cut.dtype) if cut.is_floating_point() else cut


def _run(function: Callable[..., Any], example: tuple[Any, Mapping[str, Any]], snapshot: Snapshot) -> list[Any]:
    args, keywords = pytree.tree_map_only(torch.Tensor, torch.clone, example)
    try:
        with torch.random.fork_rng(), torch.no_grad():
            return [
                each.clone() if torch.is_tensor(each) else each
                for each in pytree.tree_leaves(function(*args, **keywords))
            ]
    finally:
        snapshot.restore()
