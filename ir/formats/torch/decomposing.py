"""PyTorch's own rewriting of a program: nothing changes in place, and what has no translator is taken apart."""

import functools
from collections.abc import Callable, Collection
from typing import Any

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


def decomposed(program: ExportedProgram, supplied: Collection[str]) -> ExportedProgram:
    """The operators that a user has `supplied` stay whole."""
    table = dict(_of_pytorch())
    graphs = (each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule))
    for op in {node.target for graph in graphs for node in graph.nodes}:
        if isinstance(op, torch._ops.OpOverload) and op.namespace != "aten" and op._can_decompose():
            table[op] = op.decompose
    table = {op: each for op, each in table.items() if op._schema.name not in supplied}
    try:
        return program.run_decompositions(table)
    except Exception as error:
        reason = shortened(f"{type(error).__name__}: {error}", 1000)
        raise UnsupportedError(
            f"PyTorch cannot decompose the program; supply the operator at fault. {reason}"
        ) from error
