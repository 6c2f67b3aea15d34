"""The programs of a graph in which sizes depend on data: one for each stage, and for each size that it meets."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.counting import first_counting_node
from ir.core.registry.operation import Effect
from ir.errors import UnsupportedError
from ir.execution.staged import Bindings, StagedRun, Typed
from ir.formats.models import Instance
from ir.passes.extent import make_room_to_recurse, require_within_limits
from ir.passes.specialize import input_bindings, needs_stages
from ir.passes.stages import Stage
from ir.types import Type
from ir.types.dimensions import dims_of
from ir.values import Array, Value
from ir.values.host import from_host, is_traced, to_host
from lower.calls.options import Options
from lower.calls.padded_runs import Call, Outcome, PaddedRuns, Plan, Unserved
from lower.calls.parameters import Parameters
from lower.calls.programs import Specialized, first_wide_node
from lower.calls.recent import Recent
from lower.lowering import draws
from lower.runtime.status import CheckTable

MAX_PROGRAMS = 256


class StagePrograms:
    """What the signatures of one function share. A stage does not depend on the sizes that it does not use."""

    def __init__(self, options: Options, checks: CheckTable, parameters: Parameters) -> None:
        self.options, self.checks, self._parameters = replace(options, donate=()), checks, parameters
        self.stages: dict[Graph, list[Stage]] = {}
        self._programs: Recent[Specialized] = Recent(MAX_PROGRAMS)

    def find(self, instance: Instance, stage: Stage, types: tuple[Type, ...], bindings: Bindings) -> Specialized:
        key = stage, types, tuple(bindings.items())
        if (program := self._programs.get(key)) is None:
            graph = instance.refine(stage.specialized(types, bindings)[0])
            program = Specialized(Instance(graph), types, self.options, self.checks, self._parameters)
            self._programs.add(key, program)
        return program


class Staged:
    """Stands in for a `Specialized`. Where a size has a bound and its ops have padding rules, it needs no stage."""

    def __init__(self, instance: Instance, types: Sequence[Type], programs: StagePrograms, padded: PaddedRuns) -> None:
        require_within_limits(instance.graph, "specialize")
        make_room_to_recurse(instance.graph)
        self.instance, self.types, self.programs, self._padded = instance, types, programs, padded
        self._sizes = input_bindings(padded.instance.graph, types)
        self.is_random = Effect.RANDOM in instance.graph.effects
        self.output_type = instance.graph.get_output_node().type
        self.wide_node = first_wide_node(instance.graph)

    def run(
        self, kept: Parameters, parameters: dict[str, Value], key: Any, inputs: Sequence[Value], is_direct: bool
    ) -> tuple[Value, Array | None]:
        values = [from_host(value, of) for value, of in zip(inputs, self.types, strict=True)]
        with contextlib.suppress(Unserved):
            call = Call(kept, parameters, key, is_direct)
            outcome = self._padded.run(call, values, [None] * len(values), Plan(dict(self._sizes)))
            require_fixed_result(outcome, self.instance.graph)
            is_fixed = outcome.type.is_concrete
            return outcome.value if is_fixed else outcome.trimmed(outcome.value, outcome.type), outcome.status
        if self.programs.options.sharding is not None:
            raise needs_stages(first_counting_node(self.instance.graph), "a mesh", "run it on one device")
        run = _CompiledRun(self, kept, parameters, is_direct)
        return run.run(self.instance.graph, list(zip(values, self.types, strict=True)), key)[0], run.status

    def whole(self) -> Specialized:
        """Gives the one program of a direct call."""
        with contextlib.suppress(Unserved):
            if len(self._padded.stages) == 1:
                return self._padded.find(self._padded.stages[0], Plan(dict(self._sizes)), True).program
        refuse_ahead_of_time(self.instance.graph)


def refuse_ahead_of_time(graph: Graph) -> NoReturn:
    raise needs_stages(first_counting_node(graph), "compiling ahead of time", "call it on a sample of the inputs")


def require_fixed_result(outcome: Outcome, graph: Graph) -> None:
    """A traced size cannot be that of an array."""
    if any(is_traced(outcome.sizes.get(dim)) for dim in dims_of([outcome.type])):
        problem = "the result's size depends on data here, which jit, vmap and scan cannot take"
        remedy = "reduce it in the graph, or get it with its padding by on_device=True"
        raise UnsupportedError.at(first_counting_node(graph), f"{problem}; {remedy}")


class _CompiledRun(StagedRun):
    def __init__(self, staged: Staged, kept: Parameters, parameters: dict[str, Value], is_direct: bool) -> None:
        super().__init__(staged.programs.stages)
        self._staged, self._kept, self._parameters, self._is_direct = staged, kept, parameters, is_direct
        self.status: Array | None = None

    def run_stage(self, stage: Stage, inputs: Sequence[Typed], bindings: Bindings, key: Any) -> Typed:
        programs = self._staged.programs
        program = programs.find(self._staged.instance, stage, tuple(of for _, of in inputs), bindings)
        values = [to_host(*each) for each in inputs]
        key = key if program.is_random else None
        result, status = program.run(self._kept, self._parameters, key, values, self._is_direct)
        if status is not None and self._is_direct and programs.options.checks == "raise":
            programs.checks.raise_if_failed(status)  # Before a count that follows from the fault is trusted.
        elif status is not None:
            self.status = status if self.status is None else jnp.where(self.status[0] != 0, self.status, status)
        return result, program.output_type

    def read_scalar(self, value: Value, node: Node) -> int:
        try:
            return int(value)
        except jax.errors.ConcretizationTypeError:
            remedy = "call it outside them, or keep the size fixed with where"
            raise needs_stages(node, "jit, vmap and scan", remedy) from None

    def fold(self, key: Any, number: int) -> Any:
        return draws.fold(jnp.asarray(key), number)

    def stack(self, arrays: Sequence[Array]) -> Array:
        return jnp.stack(arrays) if any(isinstance(each, jax.core.Tracer) for each in arrays) else super().stack(arrays)
