"""PyTorch's own rewriting of a program: nothing changes in place, and what has no translator is taken apart."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch.export import ExportedProgram

from ir.errors import UnsupportedError, shortened
from ir.formats.torch.table import TRANSLATORS, name_of

Decompositions = dict[Any, Callable[..., Any]]


@functools.cache
def _of_pytorch() -> Decompositions:
    """Those to the core operators come first. The others go on to primitives."""
    further = {op: each for op, each in decomposition_table.items() if isinstance(op, torch._ops.OpOverload)}
    table = {op: each for op, each in further.items() if op.namespace == "aten" and not op._schema.is_mutable}
    table |= torch.export.default_decompositions().materialize()
    return {op: each for op, each in table.items() if name_of(op) not in TRANSLATORS}


def _recurrent_results(
    x: torch.Tensor,
    first: Any,
    weights: Any,
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> tuple[torch.Tensor, ...]:
    states = [first] if isinstance(first, torch.Tensor) else first
    output = x.new_empty([*x.shape[:2], states[0].shape[2] * (1 + is_bidirectional)])
    return output, *(state.new_empty(state.shape) for state in states)


@contextlib.contextmanager
def recurrences_by_shape() -> Iterator[None]:
    """To learn its shapes, PyTorch would unroll a recurrent layer, which is slow and fixes the number of steps."""
    aten, key = torch.ops.aten, torch._C.DispatchKey.CompositeImplicitAutograd
    with contextlib.ExitStack() as patches:
        for op in aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input:
            patches.callback(op._dispatch_cache.clear)
            patches.enter_context(mock.patch.dict(op.py_kernels, {key: _recurrent_results}))
            patches.enter_context(mock.patch.dict(decomposition_table, {op: _recurrent_results}))
            op._dispatch_cache.clear()
        yield


def decomposed(program: ExportedProgram, supplied: Collection[str]) -> ExportedProgram:
    """The operators that a user has `supplied` stay whole."""
    table = dict(_of_pytorch())
    graphs = (each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule))
    for op in {node.target for graph in graphs for node in graph.nodes}:
        if isinstance(op, torch._ops.OpOverload) and op.namespace != "aten" and op._can_decompose():
            table[op] = op.decompose
    table = {op: each for op, each in table.items() if op._schema.name not in supplied}
    try:
        with recurrences_by_shape():
            return program.run_decompositions(table)
    except Exception as error:
        reason = shortened(f"{type(error).__name__}: {error}", 1000)
        raise UnsupportedError(
            f"PyTorch cannot decompose the program; supply the operator at fault. {reason}"
        ) from error
