"""From the arguments of a call to the program that serves them, and from its outputs to the result."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TypeVar

import jax
import jax.numpy as jnp

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.errors import InputError, UnsupportedError, brief, suggest
from ir.execution.arguments import read_inputs
from ir.formats.models import Instance, Model, Static
from ir.passes.masks import without_masked_reads
from ir.passes.narrowing import narrow, narrow_type
from ir.passes.quieting import without_prints
from ir.types import Shape, Type
from ir.types.dimensions import substitute
from ir.values import Array, Value
from ir.values.host import to_host
from lower.calls.arguments import read_key, signature
from lower.calls.bucketed import Bucketed
from lower.calls.buckets import declared_types, foreseen_sizes, require_bucketed
from lower.calls.executables import Executable
from lower.calls.options import Options
from lower.calls.padded_arrays import without_padding
from lower.calls.padded_runs import Call, PaddedRuns, Unserved
from lower.calls.parameters import Parameters
from lower.calls.programs import Specialized, first_wide_node
from lower.calls.recent import Recent
from lower.calls.stages import Staged, StagePrograms
from lower.lowering.program import Program
from lower.runtime import status as statuses
from lower.runtime import x64
from lower.runtime.sharding import Sharding

MAX_SIGNATURES = 64
"""How many programs a function keeps, apart from those of `warmup`."""

_MANY_SIZES = 12
_TOO_MANY_SIZES = (
    f"this function has been compiled for {_MANY_SIZES} different sizes of its inputs;"
    ' with buckets="auto", a few programs would serve them all'
)

Stage = TypeVar("Stage")


class Dispatcher:
    """Serves one model with one set of options. The values of the parameters come with each call."""

    def __init__(self, model: Model, options: Options, warm_shapes: set[tuple[Shape, ...]] | None = None) -> None:
        self.outline = narrow(model.outline) if options.x32 else model.outline
        # A model that is translated for its inputs goes by its own types. Each graph that it gives is narrowed.
        self.model = model.with_outline(self.outline) if options.x32 and not model.is_translated else model
        self.options = options
        self.checks = statuses.CheckTable()
        self._names = [node.name for node in model.outline.inputs]
        self._donated = {self._position(label) for label in options.donate}
        if options.sharding is not None:
            options.sharding.check(model.outline)
        self.parameters = Parameters(self.outline, options)
        self._programs: Recent[Specialized | Staged] = Recent(MAX_SIGNATURES)
        """By types, by types with static values, and by the signature of arrays that need no checks or conversion."""
        self._warm_shapes = set() if warm_shapes is None else warm_shapes
        self._warm: dict[tuple[Type, ...], Specialized | Staged] = {}
        self._stage_programs = StagePrograms(options, self.checks, self.parameters)
        self._last_graph: tuple[Graph | None, Graph] = None, self.outline
        self._last_runs: tuple[Graph, PaddedRuns] | None = None
        self._compiled_types: set[tuple[Type, ...]] = set()
        self._bucketed = None if options.buckets is None else Bucketed(self)
        self._buckets = None if self._bucketed is None else self._bucketed.buckets

    def run(self, given: Mapping[str, Value], is_own: bool, inputs: Sequence[Value], named: dict[str, Value]) -> Value:
        """`is_own` says that the given parameters are a function's own, which seldom change."""
        is_direct = x64.is_direct_call()
        if not is_direct and not x64.is_enabled() and not self.model.is_translated:
            _refuse_if_cut(self._wide_node)  # Before an input is converted to a type that JAX would cut.
        key = None
        if named or len(inputs) != len(self._names):
            inputs, key = self.ordered(inputs, named)
        parameters = self.parameters.current(given) if is_own else self.parameters.read(given)
        call, instance = Call(self.parameters, parameters, key, is_direct), None
        if self._bucketed is not None:
            with contextlib.suppress(Unserved):
                result, status, instance = self._bucketed.run(call, inputs)
        if instance is None:
            result, status, program = self.run_exactly(call, inputs)
            result, instance = to_host(result, program.output_type), program.instance
        if instance.static:
            _refuse_built_in(given, instance.static)
        if instance.present is not None:
            result = instance.present(result)
        if self.options.checks == "status":
            return result, jnp.asarray(statuses.OK) if status is None else status
        if status is not None:
            (self.checks.raise_if_failed if is_direct else self._report)(status)
        return result

    def run_exactly(self, call: Call, inputs: Sequence[Value]) -> tuple[Value, Array | None, Specialized | Staged]:
        """Runs the program for the very sizes of the inputs."""
        kept, parameters, key, is_direct = call
        program = self._programs.get(signature(inputs))
        if program is None or not (is_direct or self.model.is_general):
            program, inputs = self._prepare(inputs)
        key = read_key(key, is_direct) if program.is_random else None
        result, status = program.run(kept, parameters, key, inputs, is_direct)
        return result, status, program

    def pad(self, inputs: Sequence[Value]) -> list[Value]:
        if self._bucketed is None:
            raise InputError('pad needs buckets, which say what to pad to; compile with buckets="auto"')
        return self._bucketed.pad(inputs)

    def ordered(self, inputs: Sequence[Value], named: dict[str, Value]) -> tuple[Sequence[Value], Value]:
        """Gives the inputs in order, and the key. `key=` is an input if one of that name has not come by position."""
        key = None if "key" in self._names[len(inputs) :] else named.pop("key", None)
        if named or len(inputs) != len(self._names):
            inputs = tuple(self.model.order(inputs, named))
        return inputs, key

    def warmup(self, given: Mapping[str, Value], sizes: Mapping[str, int | Sequence[int]]) -> None:
        declared = declared_types(self.model)
        for chosen in foreseen_sizes(self.model, self._buckets, sizes):
            exact = tuple(substitute(of, chosen) for of in declared)
            for types, padded in [(exact, None)] if self._bucketed is None else self._bucketed.warmup(chosen):
                self._warm_shapes.add(_shapes(types))
                program = padded or self._warm.setdefault(types, self._find(types, types))
                with self._ahead_of_time(given, program) as (executable, arguments):
                    executable.compile(*arguments)

    def stage(
        self, given: Mapping[str, Value], inputs: Sequence[Value | Type], take: Callable[[jax.stages.Traced], Stage]
    ) -> Stage:
        """Traces a direct call, and takes something from it while that call's settings hold."""
        program = self._find(inputs, tuple(self.model.types(inputs)))
        with self._ahead_of_time(given, program) as (executable, arguments):
            return take(executable.jitted.trace(*arguments))

    def without_devices(self, inputs: Sequence[Value | Type], stated: Sharding | None) -> tuple[Program, Sequence[int]]:
        """Gives the whole program for these inputs on any mesh, and the positions of those that it may reuse."""
        found = self._find(inputs, tuple(self.model.types(inputs)))
        found = found.whole() if isinstance(found, Staged) else found
        if stated is not None:
            stated.check(self.model.outline)
        graph, positions = without_prints(found.program.graph), self._positions(found.instance)
        return found.program.alone(graph, self._restated(stated, graph, positions)), self._donated_among(positions)

    def with_parameters(self, given: Mapping[str, Value]) -> "Dispatcher":
        """Shares the programs unless they may depend on the values, as half precision and a built-in buffer do."""
        other = Dispatcher(self.model.with_parameters(given), self.options, set(self._warm_shapes))
        if self.options.dtype is None and given.keys() <= self.model.outline.parameters.keys():
            other._programs, other._warm, other.checks = self._programs, self._warm, self.checks
            other._bucketed = self._bucketed
        return other

    def _ahead_of_time(
        self, given: Mapping[str, Value], program: Specialized | Staged
    ) -> AbstractContextManager[tuple[Executable, tuple[Value, ...]]]:
        if isinstance(program, Staged):
            program = program.whole()
        parameters = self.parameters.current(given)
        is_kept = self.parameters.is_on_device(parameters)
        derived = self.parameters.derived(parameters, program.recipes) if is_kept else []
        return program.ahead_of_time(parameters, derived)

    def _prepare(self, inputs: Sequence[Value]) -> tuple[Specialized | Staged, tuple[Value, ...]]:
        """Checks and converts the inputs, and finds or makes their program."""
        if self._bucketed is not None:
            inputs = list(map(without_padding, inputs))
        if self.model.is_general:
            values, types = read_inputs(self.model.outline, inputs, jnp)
            program = self._allowed(inputs, tuple(types))
        else:
            program = self._allowed(inputs, tuple(self.model.types(inputs, jnp)))
            if not x64.is_direct_call() and not x64.is_enabled():
                _refuse_if_cut(program.wide_node)
            values, types = read_inputs(program.instance.graph, self.model.arguments(inputs, program.instance), jnp)
        converted = tuple(map(to_host, values, types))
        if (given := signature(inputs)) is not None and given == signature(converted):
            self._programs.add(given, program)
        return program, converted

    def _allowed(self, inputs: Sequence[Value], types: tuple[Type, ...]) -> Specialized | Staged:
        if self.options.strict:
            self.require_foreseen(types)
        elif self._bucketed is None and len(self._compiled_types) < _MANY_SIZES and not self.model.undeclared:
            self._compiled_types.add(types)
            if len(self._compiled_types) == _MANY_SIZES:
                warnings.warn(_TOO_MANY_SIZES, RuntimeWarning, stacklevel=6)
        return self._find(inputs, types)

    def require_foreseen(self, types: Sequence[Type]) -> None:
        if _shapes(types) not in self._warm_shapes:
            require_bucketed(self.model, self._buckets, types)

    def _find(self, inputs: Sequence[Value | Type], types: tuple[Type, ...]) -> Specialized | Staged:
        """Which inputs are static is itself found for each list of types, by making a program."""
        program = self._warm.get(types) or self._programs.get(types)
        static = {} if program is None else program.instance.static
        if values := self.model.static_values(inputs, static):
            program = self._programs.get((types, values))
        if program is None:
            program = self._programs.add(types, self._specialize(inputs, types, static))
            if values := self.model.static_values(inputs, program.instance.static):
                self._programs.add((types, values), program)
        return program

    def _specialize(
        self, inputs: Sequence[Value | Type], types: Sequence[Type], static: Static
    ) -> Specialized | Staged:
        for each in types:
            if not each.is_concrete:
                raise InputError(f"expected sizes for all dimensions of {each}")
        instance = self.model.instance(inputs, types, static)
        instance = replace(instance, graph=self.callable(instance.graph))
        own = [types[position] for position in self._positions(instance)]
        if Effect.SIZES not in instance.graph.effects:
            return self._program(instance, own)
        if self._last_runs is None or self._last_runs[0] is not instance.graph:
            self._last_runs = instance.graph, self.padded_runs(instance)
        own = list(map(narrow_type, own)) if self.options.x32 else own
        return Staged(instance, own, self._stage_programs, self._last_runs[1])

    def _positions(self, instance: Instance) -> list[int]:
        """Gives those of the model's inputs that the instance's graph takes."""
        return [position for position, name in enumerate(self._names) if name not in instance.static]

    def _donated_among(self, positions: Sequence[int]) -> tuple[int, ...]:
        return tuple(new for new, old in enumerate(positions) if old in self._donated)

    def _program(self, instance: Instance, types: Sequence[Type]) -> Specialized:
        positions = self._positions(instance)
        sharding = self._restated(self.options.sharding, instance.graph, positions)
        options = replace(self.options, donate=self._donated_among(positions), sharding=sharding)
        return Specialized(instance, types, options, self.checks, self.parameters)

    def padded_runs(self, instance: Instance) -> PaddedRuns:
        def program_of(graph: Graph, is_whole: bool) -> Specialized:
            types = [node.type for node in graph.inputs]
            if is_whole:
                return self._program(replace(instance, graph=graph), types)
            if self.options.sharding is not None:
                raise Unserved
            return Specialized(Instance(graph), types, self._stage_programs.options, self.checks, self.parameters)

        return PaddedRuns(instance, self.options, self.checks, program_of)

    def callable(self, graph: Graph) -> Graph:
        """The last answer is kept, so that the signatures of one graph find the same stages."""
        if (last := self._last_graph)[0] is not graph:
            narrowed = narrow(graph) if self.options.x32 and not self.model.is_general else graph
            last = self._last_graph = graph, without_masked_reads(narrowed)
        return last[1]

    def _restated(self, stated: Sharding | None, graph: Graph, positions: Sequence[int]) -> Sharding | None:
        """Restates the shardings for a graph that takes the model's inputs at these positions."""
        if stated is None:
            return None
        specs = {node.name: stated.spec(node.name) for node in graph.parameter_nodes}
        by_position = {new: stated.spec(self._names[old], old) for new, old in enumerate(positions)}
        sharding = Sharding(stated.mesh, {at: spec for at, spec in (specs | by_position).items() if spec is not None})
        sharding.check(graph)
        return sharding

    def _report(self, status: Array) -> None:
        if self.options.sharding is not None and isinstance(status, jax.core.Tracer):
            raise UnsupportedError(
                "the graph has checks, and raising from a callback would hang a transform on a mesh;"
                ' compile with checks="status" and call raise_if_failed afterwards, or with checks="off"'
            )
        self.checks.report(status)

    def _position(self, label: str | int) -> int:
        if isinstance(label, str) and label in self._names:
            return self._names.index(label)
        if type(label) is not int or not 0 <= label < len(self._names):
            raise InputError(f"donate: there is no input {brief(label)}{suggest(label, filter(None, self._names))}")
        return label

    @functools.cached_property
    def _wide_node(self) -> Node | None:
        return first_wide_node(self.outline)

    def __deepcopy__(self, memo: dict[int, object]) -> "Dispatcher":
        return self  # Programs never change, so copies of a function share them.

    def __reduce__(self) -> tuple[object, ...]:
        return Dispatcher, (self.model, self.options, self._warm_shapes)


def _shapes(types: Sequence[Type]) -> tuple[Shape, ...]:
    return tuple(leaf.shape for each in types for leaf in each.leaves())


def _refuse_if_cut(wide_node: Node | None) -> None:
    if wide_node is not None:
        raise x64.refusal(wide_node.describe(), wide_node.type)


def _refuse_built_in(given: Mapping[str, Value], static: Static) -> None:
    for name, reason in static.items():
        if isinstance(given, Mapping) and name in given:
            raise InputError(f"{name!r} is built into the program ({reason}); replace it with with_parameters")
