"""`lower.compile`: a graph as a function that specialises, lowers and compiles itself for each input signature."""

import contextlib
import functools
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ir import threefry
from ir.arguments import order_arguments, read_inputs
from ir.context import Context, runnable_graph
from ir.errors import InputError, brief, suggest
from ir.graph import Graph
from ir.host import is_traced, read_value, to_host
from ir.narrowing import narrow
from ir.registry.operation import Effect
from ir.rewrite.optimizer import simplify
from ir.rewrite.pattern import Pattern
from ir.specialize import is_concrete, specialize
from ir.types import Type
from ir.values import Array, TypedValue, Value, map_arrays
from lower import status as statuses
from lower import x64
from lower.options import Checks, Options, Precision
from lower.program import Program

MAX_SIGNATURES = 64
"""How many compiled programs a function keeps. The least recently compiled one goes first."""


class _Entry(NamedTuple):
    program: Program
    constants: list[Value]
    output_type: Type


def compile(
    graph: Graph | Context,
    *,
    device: Any = None,
    checks: Checks = "raise",
    precision: Precision = "highest",
    x32: bool = False,
    optimize: bool = True,
    patterns: Iterable[Pattern] | None = None,
    fast_math: bool = False,
) -> "Compiled":
    """A finalized graph as a function that works under `jit`, `grad` and `vmap`. It compiles when first called.

    Args:
        device: "cpu", "gpu", "tpu" or a JAX device. By default JAX chooses.
        checks: "raise" makes a failed check an error. "status" makes calls give `(result, status)` for
            `raise_if_failed`, and uses no callback, as a caller's `jax.export` or sharded program needs.
            "off" drops the checks.
        precision: of float products on accelerators: "highest", "high" or "default".
        x32: narrows the graph's 64-bit types to 32 bits, so that it runs under a transform with x64 off.
        optimize: rewrites the graph first, as `ir.optimize` does.
        patterns: run before the default ones of their priority, and in place of any of their name.
        fast_math: also runs the rewrites that change the rounding of floats.
    """
    options = Options.checked(
        device=device,
        checks=checks,
        precision=precision,
        x32=x32,
        optimize=optimize,
        patterns=patterns,
        fast_math=fast_math,
    )
    return Compiled(runnable_graph(graph), options)


class Compiled:
    """What `lower.compile` returns. Call it with the graph's inputs, by position or by name."""

    def __init__(self, graph: Graph, options: Options, sibling: "Compiled | None" = None) -> None:
        """A `sibling` has the same parameters, and lends its device copies of them and its table of checks."""
        self.graph = narrow(graph) if options.x32 else graph
        self._options = options
        self._checks: statuses.CheckTable = statuses.CheckTable() if sibling is None else sibling._checks
        self._input_names = [node.name for node in self.graph.inputs]
        self._is_random = Effect.RANDOM in self.graph.effects
        self._is_ordered = Effect.ORDERED in self.graph.effects
        nodes = (node for each in self.graph.reachable_graphs()[::-1] for node in each.get_nodes())
        self._wide_node = next((node for node in nodes if node.type.widest >= 64), None)
        self._on_device: dict[int, tuple[TypedValue, Value]] = {}
        self._entries: dict[tuple[Type, ...], _Entry] = {}
        self._shortcuts: dict[Hashable, _Entry] = {}

        self._parameter_nodes = {str(node.name): node for node in self.graph.parameter_nodes}
        self._stored: dict[str, Value] = {
            name: self._place(node.attrs["value"]) if sibling is None else sibling._stored[name]
            for name, node in self._parameter_nodes.items()
        }
        self.parameters: dict[str, Any] = {name: self._for_users(name) for name in self.graph.parameters}
        """The trainable parameters, by name. A call uses what this holds; `apply` takes others."""
        self._accepted: tuple[Any, ...] = *jax.tree.flatten(self.parameters), self._stored

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs the graph. `key=` is a seed or a JAX key for its random ops, and is fresh by default."""
        accepted_leaves, accepted_structure, values = self._accepted
        leaves, structure = jax.tree.flatten(self.parameters)
        if structure != accepted_structure or any(map(operator.is_not, leaves, accepted_leaves)):
            values = self._read_parameters(self.parameters)
            if all(map(_is_fixed, leaves)):
                values = x64.to_device(values, self._options.device)
                self._accepted = leaves, structure, values
        return self._run(values, inputs, named)

    def apply(self, parameters: Mapping[str, Any], /, *inputs: Any, **named: Any) -> Any:
        """Runs the graph with these values for all trainable parameters, and for any buffers among them."""
        return self._run(self._read_parameters(parameters), inputs, named)

    def raise_if_failed(self, status: Any) -> None:
        """Raises the `RunError` that a status from `checks="status"` stands for. Takes a batch of them too."""
        self._checks.raise_if_failed(status)

    def _run(self, parameters: Mapping[str, Value], inputs: Sequence[Any], named: dict[str, Any]) -> Any:
        is_direct, has_x64 = x64.is_direct_call(), x64.is_enabled()
        if not is_direct and not has_x64:
            self._refuse_wide_types()
        key = named.pop("key", None) if named and "key" not in self._input_names[len(inputs) :] else None
        key = _read_key(key, is_direct) if self._is_random else None
        if named or len(inputs) != len(self._input_names):
            inputs = tuple(order_arguments(self.graph, inputs, named))
        entry = self._shortcuts.get(_signature(inputs))
        if entry is None:
            entry, inputs = self._prepare(inputs)

        arguments = parameters, entry.constants, key, inputs
        if is_direct and self._options.device is not None:
            arguments = x64.to_device(arguments, self._options.device)
        widens = is_direct and not has_x64 and not self._options.x32
        with jax.enable_x64(True) if widens else _AS_IT_IS:
            result, status = (entry.program.widened if widens else entry.program.jitted)(*arguments)
        if is_direct and self._is_ordered:
            jax.effects_barrier()

        if widens and entry.output_type.widest >= 64:
            result = map_arrays(x64.keep_whole, result)
        result = to_host(result, entry.output_type)
        if self._options.checks == "status":
            return result, jnp.asarray(statuses.OK) if status is None else status
        if status is not None:
            (self._checks.raise_if_failed if is_direct else self._checks.report)(status)
        return result

    def _refuse_wide_types(self) -> None:
        if self._wide_node is not None:
            raise x64.refusal(self._wide_node.describe(), self._wide_node.type)

    def _prepare(self, inputs: Sequence[Any]) -> tuple[_Entry, tuple[Any, ...]]:
        """Checks and converts the inputs, and finds or makes the program for their types."""
        values, types = read_inputs(self.graph, inputs, jnp)
        entry = self._entries.get(tuple(types))
        if entry is None:
            entry = self._specialize(types)
            if len(self._entries) >= MAX_SIGNATURES:
                self._entries = dict(list(self._entries.items())[1:])
                self._shortcuts = {}
            self._entries[tuple(types)] = entry
        converted = tuple(map(to_host, values, types))
        if (signature := _signature(inputs)) is not None and signature == _signature(converted):
            self._shortcuts[signature] = entry  # Inputs like these need neither checks nor conversion.
        return entry, converted

    def _specialize(self, types: Sequence[Type]) -> _Entry:
        graph = self.graph if self._is_concrete else specialize(self.graph, types)
        if self._options.patterns is not None:
            graph = simplify(graph, self._options.patterns, self._options.fast_math)
        checks = None if self._options.checks == "off" else self._checks
        program = Program(graph, self._options.precision, checks)
        constants = [self._place(stored) for stored in program.large_constants]
        return _Entry(program, constants, graph.get_output_node().type)

    @functools.cached_property
    def _is_concrete(self) -> bool:
        return is_concrete(self.graph)

    def _place(self, stored: TypedValue) -> Value:
        """The value on the device, where all signatures share one copy."""
        if id(stored) not in self._on_device:
            self._on_device[id(stored)] = stored, x64.to_device(stored.value, self._options.device)
        return self._on_device[id(stored)][1]

    def _for_users(self, name: str) -> Any:
        value = self._stored[name] if x64.is_enabled() else map_arrays(x64.keep_whole, self._stored[name])
        return to_host(value, self._parameter_nodes[name].type)

    def _read_parameters(self, given: Mapping[str, Any]) -> dict[str, Value]:
        if not isinstance(given, Mapping):
            raise InputError(f"expected a dict of parameters, like `f.parameters`, got {brief(given)}")
        if not x64.is_enabled() and not x64.is_direct_call():
            self._refuse_wide_types()
        values = dict(self._stored)
        for name, value in given.items():
            if (node := self._parameter_nodes.get(name)) is None:
                raise InputError(f"there is no parameter {name!r}{suggest(name, self._parameter_nodes)}")
            stored = values[name]
            fits = isinstance(value, jax.Array) and isinstance(stored, jax.Array) and value.dtype == stored.dtype
            if not fits or value.shape != stored.shape:
                value, _ = read_value(value, node.type, f"parameter {name!r}", jnp)
            values[name] = value
        for name, node in self._parameter_nodes.items():
            if node.attrs["trainable"] and name not in given:
                raise InputError(f"parameter {name!r} is missing; start from `f.parameters`")
        return values

    def __repr__(self) -> str:
        return f"<compiled {repr(self.graph)[1:]}"


_AS_IT_IS = contextlib.nullcontext()


def _is_fixed(leaf: Any) -> bool:
    """Whether the same object is sure to hold the same elements at the next call."""
    return not leaf.flags.writeable if isinstance(leaf, np.ndarray) else not is_traced(leaf)


def _signature(inputs: Sequence[Any]) -> Hashable | None:
    """All that decides how arrays in tuples and dicts are read. None for inputs with anything else in them."""
    try:
        return tuple([_array_signature(x) if hasattr(x, "dtype") else _container_signature(x) for x in inputs])
    except (AttributeError, TypeError, ValueError):
        return None


def _container_signature(given: Any) -> Hashable:
    if isinstance(given, list):  # Which may be long, and is always converted.
        raise TypeError
    leaves, structure = jax.tree.flatten(given, is_leaf=lambda item: isinstance(item, list))
    return structure, *map(_array_signature, leaves)


def _array_signature(array: Any) -> Hashable:
    return array.shape, array.dtype, type(array) is np.ma.MaskedArray  # A warm `jit` would ignore a mask.


def _read_key(key: Any, is_direct: bool) -> Array:
    if key is None and not is_direct:
        raise InputError(
            "the graph draws random numbers, and under a JAX transform a default key would be the same on every"
            " call; pass key=jax.random.key(seed), or a key split from one"
        )
    if not isinstance(key, jax.Array):
        return threefry.as_key(key)
    if jnp.issubdtype(key.dtype, jnp.integer) and key.shape == ():
        key = jax.random.key(key)
    if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
        words = jax.random.key_data(key)
        return words if words.shape == (2,) else jax.random.bits(key, (2,), np.uint32)
    if key.dtype != np.uint32 or key.shape != (2,):
        raise InputError(f"key: expected a seed or one JAX random key, got {key.dtype}{list(key.shape)}")
    return key
