"""Running one node on XLA for the interpreter, which has no derivatives of its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax

import lower.lowering.rules  # noqa: F401  Importing them gives the ops their lowerings.
from ir.core.node import Node
from ir.execution.walk import Walk
from ir.values import Value, map_arrays
from lower.lowering.walk import JaxWalk, Lowering
from lower.runtime import x64
from lower.runtime.status import CheckTable

_NODES_KEPT = 32


class _NodeWalk(JaxWalk):
    """Its key is that of the node's subgraph already."""

    def next_key(self) -> Any:
        return self.key


@functools.lru_cache(_NODES_KEPT)
def _compiled(node: Node, composite: Node | None, is_widened: bool) -> tuple[Callable[..., Any], CheckTable]:
    checks = CheckTable()

    def run(operands: Sequence[Value], key: Array | None) -> tuple[Value, Array]:
        walk = _NodeWalk(Lowering(node.graph, lax.Precision.HIGHEST, checks, {}), key, None, composite)
        walk.node = node
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return walk.apply(node, list(operands)), walk.status()

    return jax.jit(x64.widened(run) if is_widened else run), checks


def run_on_xla(walk: Walk, operands: Sequence[Value]) -> Value:
    function, checks = _compiled(walk.node, walk.composite, not x64.is_enabled_by_user())
    key = walk.key_for(walk.node.attrs["graph"])
    with jax.core.eval_context(), jax.enable_x64(True):
        result, status = function(map_arrays(np.asarray, tuple(operands)), key)
        jax.effects_barrier()
        checks.raise_if_failed(status)
        return map_arrays(np.asarray, result)
