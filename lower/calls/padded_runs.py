"""Running an open graph through padded programs: one for each stage, and for each choice of capacities."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.counting import named_sizes
from ir.core.registry.operation import Effect
from ir.errors import GraphError, RunError, UnsupportedError
from ir.formats.models import Instance
from ir.padding.padder import PaddedGraph, pad_graph
from ir.padding.sizes import NoRule, Shared
from ir.passes.extent import bytes_of
from ir.passes.masks import names_used
from ir.passes.memory import largest_values
from ir.passes.specialize import Specializer, needs_stages
from ir.passes.stages import Stage, cut
from ir.rewrite.optimizer import simplify
from ir.types import ArrayType, Type
from ir.types.dimensions import dimension_names, dims_of, substitute, with_named_dims
from ir.types.formulas import LooseName, evaluate
from ir.values import Array, Value, build_value, filled, leaves_of
from ir.values.host import is_traced, to_host
from lower.calls.buckets import Buckets
from lower.calls.options import Options
from lower.calls.padded_arrays import PaddedArray, refitted_value, trimmed
from lower.calls.parameters import Parameters
from lower.calls.programs import Specialized
from lower.calls.recent import Recent
from lower.runtime import x64
from lower.runtime.status import CheckTable, first_failure

MAX_PROGRAMS = 256
_FREE_BYTES, _MAX_GROWTH = 64 << 20, 16
"""A bound is not worth having if it makes a value larger than both these bytes and so many times any fixed value."""

_WAY_OUT = (
    "; leave that dimension out of buckets, give a custom op a padding= rule,"
    " or vouch for the padding with pad_values that leave the op's result as it is"
)


class Unserved(Exception):
    """No padded program is exact for this call. One for its very sizes gives the result, or the error."""


class Call(NamedTuple):
    """What a call hands to each of its programs."""

    kept: Parameters
    parameters: dict[str, Value]
    key: Any
    is_direct: bool


@dataclass
class Plan:
    """The sizes of one call. It learns those that its stages count."""

    sizes: dict[str, Any]
    capacities: dict[Any, int] = field(default_factory=dict)
    """By name or by formula. A name without one is not padded."""
    traced: frozenset[str] = frozenset()
    trusted: frozenset[str] = frozenset()
    """The names for whose padding the user vouches."""
    buckets: Buckets | None = None
    """They choose the capacity of a size that a stage has counted."""


@dataclass
class Outcome:
    value: Value
    """With its padding."""
    type: Type
    sizes: dict[Any, Any]
    """The true values of the open sizes in `type`, or of their names."""
    status: Array | None

    def size(self, dim: Any) -> Any:
        return self.sizes[dim] if dim in self.sizes else self.sizes.setdefault(dim, evaluate(dim, self.sizes))

    def trimmed(self, value: Value, of: Type) -> Value:
        return _each_leaf(value, of, lambda leaf, shape: trimmed(leaf, tuple(int(self.size(dim)) for dim in shape)))

    def kept(self, value: Value, of: Type) -> Value:
        def wrapped(leaf: Value, shape: tuple[Any, ...]) -> Value:
            sizes = tuple(None if isinstance(dim, int) else _as_leaf(self.size(dim)) for dim in shape)
            return leaf if all(each is None for each in sizes) else PaddedArray(leaf, sizes)

        return _each_leaf(value, of, wrapped)


def _as_leaf(size: Any) -> Any:
    return size if is_traced(size) else np.int32(size)


def _each_leaf(value: Value, of: Type, change: Callable[[Value, tuple[Any, ...]], Value]) -> Value:
    if isinstance(of, ArrayType):
        return change(value, of.shape)
    leaves = leaves_of(value)
    return build_value(of, lambda leaf: change(next(leaves), leaf.shape))


class StageProgram:
    def __init__(self, padded: PaddedGraph, program: Specialized) -> None:
        self.padded, self.program = padded, program
        self._types = [node.type for node in padded.graph.inputs[: -1 if padded.names else None]]
        self._room = [filled(np, of) for of in self._types]

    def holds_for(self, sizes: Mapping[str, Any]) -> bool:
        try:
            return all(evaluate(margin, sizes) >= 0 for margin in self.padded.margins)
        except GraphError:  # A formula divides by 0.
            return False

    def arguments(self, values: Sequence[Value], fills: Sequence[Value], sizes: Mapping[str, Any]) -> list[Value]:
        parts = zip(values, self._room, fills, self._types, strict=True)
        arguments = [to_host(refitted_value(value, room, fill), of) for value, room, fill, of in parts]
        if true := [sizes[name] for name in self.padded.names]:
            arguments.append((jnp if any(map(is_traced, true)) else np).asarray(true, np.int32))
        return arguments


class PaddedRuns:
    """The programs of one graph. Only a size without a bound cuts it into stages."""

    def __init__(
        self, instance: Instance, options: Options, checks: CheckTable, program_of: Callable[[Graph, bool], Specialized]
    ) -> None:
        """`program_of` takes a padded graph, and whether that is all of the model."""
        graph, types = instance.graph, [node.type for node in instance.graph.inputs]
        if None in dims_of(types):
            named = with_named_dims(types, [node.name for node in graph.inputs])
            with contextlib.suppress(GraphError):  # The first stage then meets an unknown size.
                graph = Specializer(must_settle=False).graph(graph, named, {})
        self.instance = replace(instance, graph=graph)
        self._options, self._checks, self._program_of = options, checks, program_of
        self._input_names = set(dimension_names([node.type for node in graph.inputs]))
        self.stages = cut(graph, at=lambda node: node.op == "ToSize")
        self._graphs = {stage: stage.as_graph() for stage in self.stages}
        self._names = {stage: names_used(each.get_nodes()) for stage, each in self._graphs.items()}
        self._programs: Recent[StageProgram | Unserved] = Recent(MAX_PROGRAMS)
        self.warm: dict[Hashable, StageProgram] = {}
        may_repeat_prints = len(self.stages) > 1 and Effect.ORDERED in graph.effects
        self._is_hopeless = may_repeat_prints or not self._input_names.isdisjoint(named_sizes(graph))

    def run(self, call: Call, inputs: Sequence[Value], fills: Sequence[Value], plan: Plan) -> Outcome:
        graph, statuses = self.instance.graph, []
        values, fill_of = (dict(zip(graph.inputs, each, strict=True)) for each in (inputs, fills))
        for stage in self.stages:
            for name, earlier in stage.aliases.items():
                self._name_size(plan, name, plan.sizes[earlier], plan.capacities.get(earlier))
            found = self.find(stage, plan, call.is_direct)
            if not found.holds_for(plan.sizes):
                raise Unserved
            if not call.is_direct and not x64.is_enabled() and (wide := found.program.wide_node) is not None:
                raise x64.refusal(wide.describe(), wide.type) if plan.traced else Unserved
            given = found.arguments([values[x] for x in stage.inputs], list(map(fill_of.get, stage.inputs)), plan.sizes)
            key = call.key if found.program.is_random else None
            (results, reported), status = found.program.run(call.kept, call.parameters, key, given, call.is_direct)
            if status is not None and call.is_direct and self._options.checks == "raise":
                self._checks.raise_if_failed(status)  # Before a count that follows from the fault is trusted.
            elif status is not None:
                statuses.append(status)
            values.update(zip(stage.outputs, results, strict=False))
            hidden = dict(zip(found.padded.reported, reported, strict=True))
            if (node := stage.counter) is not None:
                for name, capacity in found.padded.capacities.items():
                    self._name_size(plan, name, self._read(hidden[name]), capacity)
                if (count := self._read(results[-1])) < 0:
                    raise RunError.at(node, f"a size may not be negative, got {count}")
                self._name_size(plan, node.attrs["size"], count, None)
                if plan.buckets is not None:
                    plan.capacities = plan.buckets.after_count(plan.capacities, node.attrs["size"], count)
            for node in stage.released:
                del values[node]
        output, status = graph.get_output_node(), first_failure(statuses) if statuses else None
        of = found.padded.output.members[stage.outputs.index(output)] if output in stage.outputs else output.type
        return Outcome(values[output], of, plan.sizes | hidden, status)

    @property
    def unbounded(self) -> Node:
        """The node that ends the first of several stages."""
        assert self.stages[0].counter is not None
        return self.stages[0].counter

    def _name_size(self, plan: Plan, name: str, size: int, capacity: int | None) -> None:
        if plan.sizes.setdefault(name, size) != size:
            raise Unserved
        if capacity is not None:
            plan.capacities.setdefault(name, capacity)

    def _read(self, count: Array) -> int:
        try:
            return int(count)
        except jax.errors.ConcretizationTypeError:
            remedy = "call it outside them, or keep the size fixed with where"
            raise needs_stages(self.unbounded, "jit, vmap and scan", remedy) from None

    def find(self, stage: Stage, plan: Plan, is_direct: bool, *, is_warm: bool = False) -> StageProgram:
        if self._is_hopeless:
            raise Unserved
        names = self._names[stage]
        fixed = {name: size for name, size in plan.sizes.items() if name in names and name not in plan.capacities}
        capacities = {dim: room for dim, room in plan.capacities.items() if dim in names or not isinstance(dim, str)}
        key = stage, frozenset(fixed.items()), frozenset(capacities.items()), is_direct, plan.traced
        if (found := self.warm.get(key) or self._programs.get(key)) is None:
            try:
                found = self._built(stage, fixed, capacities, Shared(not is_direct, plan.trusted, plan.traced))
            except Unserved as unserved:
                found = unserved.with_traceback(None)
            self._programs.add(key, found)
        if isinstance(found, Unserved):
            raise Unserved
        if is_warm:
            self.warm[key] = found
        return found

    def _built(self, stage: Stage, fixed: dict[str, int], capacities: dict[Any, int], shared: Shared) -> StageProgram:
        try:
            padded = padded_stage(self._graphs[stage], fixed, capacities, shared, self._options, self.instance.refine)
        except GraphError:
            raise Unserved from None
        except NoRule as refusal:
            assert refusal.node is not None
            if Effect.SIZES in refusal.node.effects or refusal.names.isdisjoint(self._input_names):
                self._is_hopeless = stage is not self.stages[0]
                raise Unserved from None
            raise UnsupportedError.at(refusal.node, f"{refusal.cause}{_WAY_OUT}") from None
        try:
            if padded.capacities and not shared.is_differentiable and _is_bloated(padded.graph):
                raise Unserved
            return StageProgram(padded, self._program_of(padded.graph, len(self.stages) == 1))
        except UnsupportedError:  # The true sizes may be within limits that the capacities pass.
            raise Unserved from None


def padded_stage(
    graph: Graph,
    fixed: Mapping[str, int],
    capacities: Mapping[Any, int],
    shared: Shared,
    options: Options,
    refine: Callable[[Graph], Graph],
) -> PaddedGraph:
    """Binds the sizes that are not padded, and rewrites the graph while patterns can still see it whole."""
    types = [substitute(node.type, fixed) for node in graph.inputs]
    graph = refine(Specializer(must_settle=False).graph(graph, types, fixed))
    if options.patterns is not None:
        graph = simplify(graph, options.patterns, options.fast_math)
    restated = {
        LooseName(dim) if isinstance(dim, str) else evaluate(dim, fixed): room for dim, room in capacities.items()
    }
    return pad_graph(graph, restated, shared)


def _is_bloated(graph: Graph) -> bool:
    given = (bytes_of(node.type) for node in (*graph.inputs, *graph.parameter_nodes))
    return any(size > max(_FREE_BYTES, _MAX_GROWTH * max(given, default=0)) for size, _ in largest_values(graph, 1))
