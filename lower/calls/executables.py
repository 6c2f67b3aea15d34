"""A program as a direct call runs it: with donation, and compiled ahead of time or found in the cache."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import serialize_executable

from ir.core.printer import fingerprint
from ir.core.registry.operation import Effect
from ir.types import ArrayType
from ir.values import Value, Wide, build_value
from lower.calls.cache import Cache, hits_of_jax_cache
from lower.calls.options import Options
from lower.kernels import reducing
from lower.lowering.program import Program
from lower.runtime import x64
from lower.runtime.progress import progress
from lower.runtime.status import CheckTable


class _Place(NamedTuple):
    device: Any
    """None on a mesh."""
    is_committed: bool


class Executable:
    """Its arguments are the parameters, the large constants, the key, and then each input."""

    def __init__(self, program: Program, options: Options, checks: CheckTable, widens: bool) -> None:
        """`widens` says that the caller turns x64 on where the user has it off. Custom kernels still see it off."""

        def run(parameters: Any, constants: Any, key: Any, *inputs: Any) -> Any:
            with reducing.has_options(True):
                return program.run(parameters, constants, key, inputs)

        self._program, self._options, self._checks = program, options, checks
        self._donated = [3 + int(position) for position in options.donate]
        self._variant = widens, x64.is_enabled(), options.donate
        self.jitted = jax.jit(
            x64.widened(run) if widens else run,
            donate_argnums=self._donated,
            compiler_options=reducing.COMPILER_OPTIONS,
        )
        self.call: Callable[..., Any] = self._first_call
        self._compiled: dict[_Place, Callable[..., Any]] = {}
        self._has_one_place = options.is_placed or (jax.device_count() == 1 and jax.default_backend() == "cpu")

    def _first_call(self, *arguments: Any) -> Any:
        if self._options.cache is not None:
            return self._call_ahead_of_time(*arguments)
        with progress("tracing") as set_phase:
            self.jitted.trace(*arguments)
            set_phase("compiling with XLA")
            result = self.jitted(*arguments)
        self.call = self.jitted
        return result

    def compile(self, *arguments: Any) -> None:
        """Compiles without running. The arguments may be `jax.ShapeDtypeStruct`s."""
        if self.call is not self.jitted and (place := self._place(arguments)) is not None:
            self._compiled_for(place, arguments)

    def _call_ahead_of_time(self, *arguments: Any) -> Any:
        """Such a program is tied to its devices, where `jit` follows the arguments."""
        place = self._place(arguments)
        return (self.jitted if place is None else self._compiled_for(place, arguments))(*arguments)

    def _place(self, arguments: Sequence[Any]) -> _Place | None:
        """Where `jit` would run a call. None if the caller has spread the arguments over devices."""
        if self._options.is_placed:
            return _Place(self._options.device, True)
        arrays = (each for each in jax.tree.leaves(arguments) if isinstance(each, jax.Array) and each.committed)
        shardings = {array.sharding for array in arrays}
        if not shardings:
            return _Place(_default_device(jax.default_device.value), False)
        if len(shardings) > 1 or not isinstance(sharding := shardings.pop(), jax.sharding.SingleDeviceSharding):
            return None
        return _Place(next(iter(sharding.device_set)), True)

    def _compiled_for(self, place: _Place, arguments: Sequence[Any]) -> Callable[..., Any]:
        ready = self._compiled.get(place) or self._compiled.get(place._replace(is_committed=False))
        return ready or self._keep(place, self._find_or_compile(place, arguments))

    def _keep(self, place: _Place, compiled: Callable[..., Any]) -> Callable[..., Any]:
        self._compiled[place] = compiled
        self.call = compiled if self._has_one_place else self._call_ahead_of_time
        return compiled

    def _find_or_compile(self, place: _Place, arguments: Sequence[Any], may_read: bool = True) -> Callable[..., Any]:
        with progress("tracing") as set_phase:
            cache = self._options.cache
            key = None if cache is None else self._key(cache, place, arguments)
            if cache is not None and key is not None:
                if may_read and (found := self._load(cache.read(key), place, arguments)):
                    return functools.partial(self._try_out, found, place)
                cache.drop(key)
            lowered = self.jitted.lower(*arguments)
            set_phase("compiling with XLA")
            with hits_of_jax_cache() as hits:
                compiled: Callable[..., Any] = lowered.compile()
            # What JAX's own cache gives for a CPU runs, but is serialised without its code.
            if cache is not None and key is not None and not hits:
                cache.write(key, self._dump(compiled))
        return compiled

    def _try_out(self, found: Callable[..., Any], place: _Place, *arguments: Any) -> Any:
        """The first call of a program from the cache. It gets copies of what is donated, in case it fails."""
        spare = [jax.tree.map(jnp.copy, each) if i in self._donated else each for i, each in enumerate(arguments)]
        try:
            result = jax.block_until_ready(found(*spare))
        except Exception:  # Whatever is not the entry's fault happens again below.
            return self._keep(place, self._find_or_compile(place, arguments, may_read=False))(*arguments)
        for given, copy in zip(jax.tree.leaves(arguments[3:]), jax.tree.leaves(spare[3:]), strict=True):
            if isinstance(given, jax.Array) and copy.is_deleted():
                given.delete()
        self._keep(place, found)
        return result

    def _key(self, cache: Cache, place: _Place, arguments: Sequence[Any]) -> str | None:
        """None for a program that cannot be stored: one that calls back into this process, or spans devices."""
        graph, options = self._program.graph, self._options
        if Effect.ORDERED in graph.effects or options.sharding is not None or options.checks == "deferred":
            return None
        nodes = [node for each in graph.reachable_graphs() for node in each.get_nodes()]
        if any(node.definition.is_custom for node in nodes):
            # Only tracing shows what a user's kernel does today.
            identity = self.jitted.lower(*arguments).as_text()
            if "callback" in identity:
                return None
        else:
            identity = fingerprint(graph)
        device, checks = place.device, [node.describe() for node in nodes if node.effects]
        hardware = str(device), place.is_committed, device.device_kind, device.client.platform_version
        # The text does not show which equal constants are one argument.
        numbers = {id(stored): number for number, stored in enumerate(self._program.large_constants)}
        sharing = [numbers.get(id(node.attrs["value"])) for node in nodes if node.op == "Constant"]
        settings = options.checks == "off", options.precision, self._variant, str(jax.tree.structure(arguments[0]))
        return cache.key([identity, checks, sharing, settings, hardware])

    def _dump(self, compiled: Any) -> bytes:
        has_status = compiled.out_info[1] is not None
        header = json.dumps({"has_status": has_status, "messages": list(self._checks.messages.items())})
        return b"\n".join([header.encode(), serialize_executable.serialize(compiled)[0]])

    def _load(self, content: bytes | None, place: _Place, arguments: Sequence[Any]) -> Any:
        if content is None:
            return None
        text, _, code = content.partition(b"\n")
        header = json.loads(text)
        if not self._checks.adopt({number: tuple(message) for number, message in header["messages"]}):
            return None

        def placeholder(leaf: ArrayType) -> Value:
            return Wide(0, 0, leaf.scalar.is_signed) if leaf.scalar.is_wide else 0

        result = build_value(self._program.graph.get_output_node().type, placeholder)
        inputs = jax.tree.structure((tuple(arguments), {}))
        outputs = jax.tree.structure((result, 0 if header["has_status"] else None))
        if b"lapack_" in code:  # JAX 0.10 loads that library when it lowers a call of it, and without it XLA crashes.
            jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), "float32"))
        try:
            return serialize_executable.deserialize_and_load(code, inputs, outputs, place.device.client, [place.device])
        except Exception:  # XLA has its own tests of whether the code suits this machine, and pickle its own errors.
            return None


@functools.cache
def _default_device(setting: Any) -> Any:
    return x64.to_device(0, None).device
