"""A model's program for one signature of inputs, and how a direct call places its arguments and runs it."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.formats.models import Instance
from ir.passes.memory import largest_values, out_of_memory
from ir.types import Type
from ir.values import Array, Value, map_arrays
from lower.calls.arguments import has_numpy, placeholder, read_key
from lower.calls.doubles import require_fit_for_tpu
from lower.calls.executables import Executable
from lower.calls.options import Options
from lower.calls.parameters import Parameters
from lower.lowering.layouts import wanted_axes
from lower.lowering.program import Program
from lower.passes.pipeline import prepare_program
from lower.passes.weights import split
from lower.runtime import x64
from lower.runtime.fetching import wait_for
from lower.runtime.progress import progress
from lower.runtime.status import CheckTable

_AS_IT_IS = contextlib.nullcontext()
_LARGE_BYTES = 64 << 20
OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")


class Specialized:
    """The types, and the positions in the options, are those of the inputs that the instance's graph takes."""

    def __init__(
        self, instance: Instance, types: Sequence[Type], options: Options, checks: CheckTable, parameters: Parameters
    ) -> None:
        self.instance, self._options, self._checks = instance, options, checks
        self.is_random = Effect.RANDOM in instance.graph.effects
        self._is_ordered = Effect.ORDERED in instance.graph.effects
        with progress("optimising"):
            graph = prepare_program(instance.graph, options.request(types))
        table, defers = None if options.checks == "off" else checks, options.checks == "deferred"
        self.program = Program(graph, options.precision, table, options.sharding, defers_checks=defers)
        self.constants = list(map(parameters.constant, self.program.large_constants))
        self.output_type = graph.get_output_node().type
        self._has_wide_result = self.output_type.needs_x64
        self.is_large = any(size >= _LARGE_BYTES for size, _ in largest_values(graph, 1))
        """Whether a direct call waits for its result, since JAX would report a lack of memory only to its reader."""
        devices = self._on_our_device.device_set if options.sharding is None else options.sharding.mesh.devices.flat
        platform = next(iter(devices)).platform
        if platform == "tpu":
            require_fit_for_tpu(graph)
        is_on_cpu = options.sharding is None and platform == "cpu"
        remainder, self.recipes = split(graph, wanted_axes, parameters.recipes) if is_on_cpu else (graph, [])
        self._remainder = self.program.with_graph(remainder)
        """What is left for a direct call that passes the values of `recipes` after its inputs."""
        self._executables: dict[tuple[bool, bool, bool], Executable] = {}

    def run(
        self, kept: Parameters, parameters: dict[str, Value], key: Any, inputs: Sequence[Value], is_direct: bool
    ) -> tuple[Value, Array | None]:
        """Gives the output and the status. `parameters` are the values for this call, which may be those of `kept`."""
        if not is_direct:
            return self.program.jitted(parameters, self.constants, key, inputs)
        # JAX reads NumPy's arrays in place while the program runs, and the caller may write to them after the call.
        is_kept = kept.is_on_device(parameters)
        waits = self.is_large or has_numpy(inputs if is_kept else (*inputs, *parameters.values()))
        derived = kept.derived(parameters, self.recipes) if is_kept and self.recipes else ()
        arguments, has_x64 = (parameters, self.constants, key, *inputs, *derived), x64.is_enabled()
        if self._options.is_placed:
            arguments = x64.to_device(arguments, self._places(arguments))
        widens = not has_x64 and not self._options.x32
        try:
            with jax.enable_x64(True) if widens else _AS_IT_IS:
                result, status = self._executable(has_x64, widens, bool(derived)).call(*arguments)
            if widens and self._has_wide_result:
                result = map_arrays(x64.keep_whole, result)
            if waits:
                map_arrays(wait_for, result if status is None else (result, status))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if not OUT_OF_MEMORY.search(str(error)):
                raise
            raise out_of_memory(self.program.graph, "device", error) from None
        if self._is_ordered:
            jax.effects_barrier()
        return result, status

    @contextlib.contextmanager
    def ahead_of_time(
        self, parameters: dict[str, Value], derived: list[Value]
    ) -> Iterator[tuple[Executable, tuple[Value, ...]]]:
        """Gives an executable and stand-ins for its arguments, in the scope of a direct call."""
        has_x64 = x64.is_enabled()
        widens = not has_x64 and not self._options.x32
        with jax.enable_x64(True) if widens else _AS_IT_IS:
            key = read_key(0, True) if self.is_random else None
            inputs = [placeholder(node.type) for node in self.program.graph.inputs]
            arguments = parameters, self.constants, key, *inputs, *derived
            if self._options.is_placed:
                arguments = jax.tree.map(
                    lambda array, place: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=place),
                    arguments,
                    self._places(arguments),
                )
            yield self._executable(has_x64, widens, bool(derived)), arguments

    def _executable(self, has_x64: bool, widens: bool, is_split: bool) -> Executable:
        if (variant := (has_x64, widens, is_split)) not in self._executables:
            program = self._remainder if is_split else self.program
            self._executables[variant] = Executable(program, self._options, self._checks, widens)
        return self._executables[variant]

    def _places(self, arguments: tuple[Value, ...]) -> Any:
        """Says where each array of an executable's arguments goes."""
        if (sharding := self._options.sharding) is None:
            return jax.tree.map(lambda _: self._on_our_device, arguments)
        parameters, constants, key, *inputs = arguments
        names = [node.name for node in self.program.graph.inputs]
        return (
            {name: sharding.of_named(name, value) for name, value in parameters.items()},
            *sharding.of_named(None, (constants, key)),
            *map(sharding.of_named, names, inputs, range(len(inputs))),
        )

    @functools.cached_property
    def wide_node(self) -> Node | None:
        return first_wide_node(self.instance.graph)

    @functools.cached_property
    def _on_our_device(self) -> Any:
        return x64.to_device(0, self._options.device).sharding


def first_wide_node(graph: Graph) -> Node | None:
    """Finds a node whose value JAX would cut with x64 off. A buffer that nothing reads, such as a counter, is none."""
    nodes = [node for each in graph.reachable_graphs()[::-1] for node in each.get_nodes()]
    idle = {node for node in graph.parameter_nodes if not node.attrs["trainable"]} - {graph.get_output_node()}
    idle.difference_update(operand for node in nodes for operand in node.operands)
    return next((node for node in nodes if node.type.needs_x64 and node not in idle), None)
