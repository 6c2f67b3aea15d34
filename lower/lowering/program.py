"""One concrete graph as a pure JAX function."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax import Array, lax

import lower.lowering.rules  # noqa: F401  Importing them gives the ops their lowerings.
from ir.core.graph import Graph
from ir.errors import UnsupportedError
from ir.passes.extent import make_room_to_recurse, require_within_limits
from ir.values import TypedValue, Value
from ir.values.host import from_host
from lower.lowering.walk import JaxWalk, Lowering
from lower.runtime.deferred import failing_with
from lower.runtime.sharding import Sharding
from lower.runtime.status import CheckTable

MAX_BAKED_ELEMENTS = 1024
"""Larger constants are arguments, since XLA folds baked-in ones slowly."""


class Program:
    def __init__(
        self,
        graph: Graph,
        precision: lax.Precision,
        checks: CheckTable | None,
        sharding: Sharding | None = None,
        *,
        defers_checks: bool = False,
    ) -> None:
        """With `defers_checks`, a failed check fails the result's arrays, in place of giving a status."""
        require_within_limits(graph)
        make_room_to_recurse(graph)
        self.graph = graph
        self.large_constants = _large_constants(graph)
        self._precision = precision
        self._checks = checks
        self.sharding = sharding
        self._defers_checks = defers_checks
        self.jitted = jax.jit(self.run)

    def with_graph(self, graph: Graph) -> "Program":
        """Gives the program of a graph that has only some of this one's constants, but takes them all."""
        if graph is self.graph:
            return self
        other = Program(graph, self._precision, self._checks, self.sharding, defers_checks=self._defers_checks)
        other.large_constants = self.large_constants
        return other

    def alone(self, graph: Graph, sharding: Sharding | None = None) -> "Program":
        """Gives the program of any graph, with this one's precision and checks, which always gives its status."""
        return Program(graph, self._precision, self._checks, sharding)

    def run(
        self, parameters: Mapping[str, Value], constants: Sequence[Value], key: Array | None, inputs: Sequence[Any]
    ) -> tuple[Value, Array | None]:
        """The output and the status, which is None without checks. Inputs come as users hold them."""
        by_id = {id(stored): value for stored, value in zip(self.large_constants, constants, strict=True)}
        lowering = Lowering(self.graph, self._precision, self._checks, by_id, self.sharding)
        walk = JaxWalk(lowering, key, None)
        values = [from_host(given, node.type) for given, node in zip(inputs, self.graph.inputs, strict=True)]
        if (sharding := self.sharding) is not None:
            parameters = {name: sharding.constrained(name, value) for name, value in parameters.items()}
            values = [sharding.constrained(node.name, values[i], i) for i, node in enumerate(self.graph.inputs)]
        try:
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):  # Whatever the user's are.
                result = walk.run(self.graph, values, parameters)
        except RecursionError:
            raise UnsupportedError(
                f"{self.graph.describe()} nests its subgraphs too deeply to lower; inline some calls,"
                " or raise the limit with sys.setrecursionlimit"
            ) from None
        if not lowering.has_checks:
            return result, None
        if self._defers_checks and self._checks is not None and jax.tree.leaves(result):
            return failing_with(walk.status(), self._checks, result), None
        if self.sharding is None:
            return result, walk.status()
        return result, lax.with_sharding_constraint(walk.status(), self.sharding.replicated)  # For every process.


def _large_constants(graph: Graph) -> list[TypedValue]:
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes())
    stored = (node.attrs["value"] for node in nodes if node.op == "Constant")
    return list({id(value): value for value in stored if value.size > MAX_BAKED_ELEMENTS}.values())
