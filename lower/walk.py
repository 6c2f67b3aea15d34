"""The lowering: the walk of `ir`, run on JAX tracers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from ir.graph import Graph
from ir.node import Node
from ir.printing import print_value
from ir.registry.operation import Effect
from ir.types import Type
from ir.values import Array, TypedValue, Value, Wide, map_arrays
from ir.walk import Walk
from lower import status as statuses
from lower import x64
from lower.status import CheckTable

jax.tree_util.register_dataclass(Wide, data_fields=["low", "high"], meta_fields=["signed"])

Subroutine = Callable[[Sequence[Value], Array | None, Array | None], tuple[Value, Array | None]]
"""A subgraph as a function from inputs, a key and a status to its output and a status. Either may be None."""

_STATUS_EFFECTS = Effect.FAILS | Effect.ORDERED
_MAX_INLINED_BODY = 32


@dataclass
class Lowering:
    """What all walks share while one program is traced."""

    precision: lax.Precision
    checks: CheckTable | None
    """None when checks are off."""
    constants: Mapping[int, Value]
    """The program's arguments for large constants, by the `id` of their `TypedValue`."""
    has_checks: bool = False
    _jitted: dict[tuple[Graph, Node | None], Subroutine] = field(default_factory=dict)

    def subroutine(self, graph: Graph, composite: Node | None) -> Subroutine:
        def run(inputs: Sequence[Value], key: Array | None, status: Array | None) -> tuple[Value, Array | None]:
            walk = JaxWalk(self, key, status, composite)
            return walk.run(graph, inputs), None if status is None else walk.status()

        return run

    def jitted(self, graph: Graph, composite: Node | None) -> Subroutine:
        """Traces the graph once, however often it is called. Only checks depend on which node it is the body of."""
        key = graph, composite if Effect.FAILS in graph.effects else None
        if key not in self._jitted:
            self._jitted[key] = jax.jit(self.subroutine(graph, composite))
        return self._jitted[key]


class JaxWalk(Walk):
    backend = "jax"
    xp = jnp

    def __init__(self, lowering: Lowering, key: Any, status: Array | None, composite: Node | None = None) -> None:
        super().__init__(key, composite)
        self.lowering = lowering
        self._statuses = [] if status is None else [status]

    def apply(self, node: Node, operands: list[Value]) -> Value:
        if node.type.widest >= 64 and not x64.is_enabled():
            raise x64.refusal(self.where(), node.type)
        if node.name is None:
            return super().apply(node, operands)
        with jax.named_scope(node.name):
            return super().apply(node, operands)

    def call(self, graph: Graph, inputs: Sequence[Value], composite: Node | None = None) -> Value:
        is_inlined = composite is not None and graph.get_num_nodes() <= _MAX_INLINED_BODY
        make = self.lowering.subroutine if is_inlined else self.lowering.jitted
        run = make(graph, self.composite if composite is None else composite)
        result, status = run(tuple(inputs), self.key_for(graph), self.status_for(graph))
        self.resume_from(status)
        return result

    def subroutine(self, graph: Graph) -> Subroutine:
        return self.lowering.jitted(graph, self.composite)

    def status(self) -> Array:
        """The status of the run so far. Checks are merged only here, so that they form no long chain."""
        self._statuses = [statuses.first_failure(self._statuses or [jnp.asarray(statuses.OK)])]
        return self._statuses[0]

    def status_for(self, *graphs: Graph) -> Array | None:
        """The status to pass into these subgraphs, or None if they have no use for it."""
        return self.status() if any(graph.effects & _STATUS_EFFECTS for graph in graphs) else None

    def resume_from(self, status: Array | None) -> None:
        """Takes over the status that a subgraph gave back."""
        if status is not None:
            self._statuses = [status]

    def check(self, ok: Array, message: str, offender: Array | None = None) -> None:
        nodes = [self.node] if self.composite is None else [self.node, self.composite]
        is_proved = any(Effect.FAILS not in node.effects for node in nodes) or 0 in jnp.shape(ok)
        if self.lowering.checks is not None and not is_proved:
            self.lowering.has_checks = True
            self._statuses.append(self.lowering.checks.status_of(ok, f"{self.where()}: {message}", offender))

    def constant(self, stored: TypedValue) -> Value:
        if id(stored) in self.lowering.constants:
            return self.lowering.constants[id(stored)]
        return map_arrays(jnp.asarray, stored.value)

    def take(self, array: Array, indices: Array, axis: int) -> Array:
        return jnp.take(array, indices, axis, mode="clip")

    def print(self, message: str, value: Value, of: Type) -> None:
        packed, unpack = x64.for_callback(value)

        def on_host(status: Array, packed: Value) -> None:
            if not np.asarray(status)[0]:  # The first failure ends the run.
                print_value(message, unpack(packed), of)

        jax.debug.callback(on_host, self.status(), packed, ordered=True)

    def fold(self, key: Any, number: Any) -> Any:
        return jax.random.key_data(jax.random.fold_in(_threefry(key), number))

    def random_words(self, key: Any, shape: tuple[int, ...]) -> Array:
        if getattr(jax.config, "jax_threefry_partitionable", True):
            return jax.random.bits(_threefry(key), shape, np.uint32)
        # With that setting off, JAX counts the elements in another way than the interpreter does.
        counter = lax.iota(np.uint32, math.prod(shape))
        first, second = threefry2x32_p.bind(key[0], key[1], jnp.zeros_like(counter), counter)
        return (first ^ second).reshape(shape)


def _threefry(key: Array) -> Array:
    return jax.random.wrap_key_data(key, impl="threefry2x32")
