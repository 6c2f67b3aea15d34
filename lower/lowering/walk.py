"""The lowering: the walk of `ir`, run on JAX tracers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.traits import Trait
from ir.errors import printable
from ir.execution.walk import Walk
from ir.rewrite.lanes import HAS_LANES
from ir.types import Type
from ir.values import TypedValue, Value, Wide, map_arrays
from ir.values.printing import print_value, require_printable
from lower.kernels.idle_lanes import lanewise
from lower.lowering import draws
from lower.lowering.guards import guarded_operands, guarded_result
from lower.passes.pipeline import prepare_graph
from lower.runtime import status as statuses
from lower.runtime import x64
from lower.runtime.sharding import Sharding
from lower.runtime.status import CheckTable

jax.tree_util.register_dataclass(Wide, data_fields=["low", "high"], meta_fields=["signed"])

Subroutine = Callable[[Sequence[Value], Array | None, Array | None], tuple[Value, Array | None]]
"""A subgraph as a function from inputs, a key and a status to its output and a status. Either may be None."""

_STATUS_EFFECTS = Effect.FAILS | Effect.ORDERED
_MAX_INLINED_BODY = 32


def _has_idle_slopes(node: Node) -> bool:
    """Whether the node is an op on the lanes of a packed graph whose derivative may be infinite or NaN."""
    if HAS_LANES not in node.graph.annotations or not node.definition.elementwise or node.definition.is_custom:
        return False
    is_scaling = node.op == "Multiply" and any(operand.op == "Constant" for operand in node.operands)
    return node.scalar.is_float and bool(node.shape) and not (node.effects or is_scaling or node.has(Trait.LINEAR))


@dataclass
class Lowering:
    """What all walks share while one program is traced."""

    root: Graph
    precision: lax.Precision
    checks: CheckTable | None
    """None when checks are off."""
    constants: Mapping[int, Value]
    """The program's arguments for large constants, by the `id` of their `TypedValue`."""
    sharding: Sharding | None = None
    has_checks: bool = False
    _jitted: dict[tuple[Graph, Node | None], Subroutine] = field(default_factory=dict)
    _prepared: dict[Graph, Graph] = field(default_factory=dict)

    def prepared(self, graph: Graph) -> Graph:
        if graph not in self._prepared:
            self._prepared[graph] = prepare_graph(graph)
        return self._prepared[graph]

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
        self._draws = draws.Draws(key)
        self._checked: dict[tuple[int, Hashable], tuple[Array, Array]] = {}

    def run(self, graph: Graph, *arguments: Any, **options: Any) -> Value:
        return super().run(self.lowering.prepared(graph), *arguments, **options)

    def apply(self, node: Node, operands: list[Value]) -> Value:
        if node.type.needs_x64 and not x64.is_enabled():
            raise x64.refusal(self.where(), node.type)
        apply = self._apply_to_lanes if _has_idle_slopes(node) else self._apply
        if node.name is None and not node.origin:
            return apply(node, operands)
        with jax.named_scope(printable(node.name or f"{node.op} at {node.origin}")):  # What XLA's profiles show.
            return apply(node, operands)

    def _apply(self, node: Node, operands: list[Value]) -> Value:
        if not node.definition.elementwise or not node.definition.has_rule("jax"):
            return super().apply(node, operands)
        may_merge = self.composite is not None and self.composite.has(Trait.MERGES_SAFELY)
        result = super().apply(node, guarded_operands(node, operands, may_merge))
        return result if may_merge else guarded_result(node, result)

    def _apply_to_lanes(self, node: Node, operands: list[Value]) -> Value:
        walk = JaxWalk(self.lowering, None, None, self.composite)  # JAX differentiates after this walk has moved on.
        walk.node = node
        return lanewise(lambda *arrays: walk._apply(node, list(arrays)), *operands, is_cheap=node.op == "Multiply")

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

    def add_status(self, status: Array) -> None:
        """Takes in the status of checks that ran apart from this walk's."""
        self._statuses.append(status)

    def check(self, ok: Array, message: str, offender: Array | None = None) -> None:
        nodes = [self.node] if self.composite is None else [self.node, self.composite]
        is_proved = any(Effect.FAILS not in node.effects for node in nodes) or 0 in jnp.shape(ok)
        if self.lowering.checks is not None and not is_proved:
            self.lowering.has_checks = True
            self._statuses.append(self.lowering.checks.status_of(ok, f"{self.where()}: {message}", offender))

    def check_once(self, array: Array, condition: Hashable, check: Callable[[], Array]) -> Array:
        if (id(array), condition) not in self._checked:
            self._checked[id(array), condition] = array, check()  # Holding the array keeps its `id` taken.
        return self._checked[id(array), condition][1]

    def constant(self, stored: TypedValue) -> Value:
        if id(stored) in self.lowering.constants:
            return self.lowering.constants[id(stored)]
        return map_arrays(jnp.asarray, stored.value)

    def take(self, array: Array, indices: Array, axis: int) -> Array:
        return jnp.take(array, indices, axis, mode="clip")

    def print(self, message: str, value: Value, of: Type) -> None:
        require_printable(of)  # Now, since an error in a callback loses its class.
        packed, unpack = x64.for_callback(value)

        def on_host(status: Array, packed: Value) -> None:
            if not np.asarray(status)[0]:  # The first failure ends the run.
                print_value(message, unpack(packed), of)

        jax.debug.callback(on_host, self.status(), packed, ordered=True)

    def key_of_draw(self, number: int) -> Any:
        return self._draws.key(number)

    def fold(self, key: Any, number: Any) -> Any:
        return draws.fold(key, number)

    def random_words(self, key: Any, shape: tuple[int, ...]) -> Array:
        return self._draws.words(key, shape)
