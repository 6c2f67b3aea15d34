"""`lower.compile`, and the one callable that every kind of model becomes."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax
from jax.extend.core import ClosedJaxpr

from ir.core.context import Context, runnable_graph
from ir.core.graph import Graph
from ir.errors import InputError, brief
from ir.formats.models import Model
from ir.formats.storage import FilePath
from ir.rewrite.pattern import Pattern
from ir.types import ScalarType, Type
from ir.values import Array, Value
from lower.calls.composing import call_on_nodes, holds_node
from lower.calls.dispatch import Dispatcher
from lower.calls.options import Checks, Options, Precision


def compile(
    graph: Graph | Context,
    *,
    device: Any = None,
    checks: Checks = "raise",
    precision: Precision = "highest",
    dtype: str | ScalarType | None = None,
    x32: bool = False,
    optimize: bool = True,
    patterns: Iterable[Pattern] | None = None,
    fast_math: bool = False,
    cache: bool | FilePath = False,
    mesh: Any = None,
    shardings: Mapping[Any, Any] | None = None,
    donate: Iterable[str | int] = (),
    buckets: Mapping[str, Sequence[int] | str] | str | None = None,
    pad_values: Any = None,
    strict: bool = False,
    on_device: bool | Iterable[str | int] = False,
) -> "Compiled":
    """A finalized graph as a function that works under `jit`, `grad` and `vmap`. It compiles when first called.

    Args:
        device: "cpu", "gpu", "tpu" or a JAX device. By default JAX chooses.
        checks: "raise" makes a failed check an error. "deferred" fails the result, which raises at the latest when
            it is read, and is quicker under `jit`. "status" makes calls give `(result, status)` for
            `raise_if_failed`, and uses no callback, as a caller's `jax.export` or sharded program needs.
            "off" drops the checks.
        precision: of float products on accelerators: "highest", "high" or "default".
        dtype: "bf16" or "f16" runs products, and the arithmetic between them, in half precision.
        x32: narrows the graph's 64-bit types to 32 bits, so that it runs under a transform with x64 off.
        optimize: rewrites the graph first, as `ir.optimize` does.
        patterns: run before the default ones of their priority, and in place of any of their name.
        fast_math: also runs the rewrites that change the rounding of floats.
        cache: True, or a folder, to keep the programs of direct calls on disk for later processes.
        mesh: a `jax.sharding.Mesh` to run on.
        shardings: `PartitionSpec`s, by parameter name, or by input name or position. The others are replicated.
        donate: inputs, by name or position, whose device memory a direct call may reuse. They are then deleted.
        buckets: "auto", or sizes by dimension name. One program then serves all sizes up to each, with exact results.
        pad_values: one number, or a dict of them by input name, on which ops without a padding rule may run.
        on_device: True, or members of the result, to get as `PaddedArray`s, which the next call takes without a copy.
        strict: refuses inputs of sizes that neither the buckets nor `warmup` name.
    """
    options = Options.checked(
        device=device,
        checks=checks,
        precision=precision,
        dtype=dtype,
        x32=x32,
        optimize=optimize,
        patterns=patterns,
        fast_math=fast_math,
        cache=cache,
        mesh=mesh,
        shardings=shardings,
        donate=donate,
        buckets=buckets,
        pad_values=pad_values,
        strict=strict,
        on_device=on_device,
    )
    return Compiled(runnable_graph(graph), options)


class Function:
    """A model as a function that specialises, lowers and compiles itself for each signature of inputs."""

    def __init__(self, model: Model, options: Options) -> None:
        self._dispatcher = Dispatcher(model, options)
        self.parameters: dict[str, Any] = dict(self._dispatcher.parameters.initial)
        """The trainable parameters, by name. A call uses what this holds; `apply` takes others."""

    @property
    def buffers(self) -> Mapping[str, Any]:
        """The stored values that are not trained, such as running statistics, in the layout of `parameters`."""
        return self._dispatcher.outline.buffers

    def __call__(self, /, *inputs: Value, **named: Value) -> Value:
        """Runs the model. `key=` is a seed or a JAX key for its random ops, and is fresh by default.

        Called on nodes, it adds the model to their graph, and takes `prefix=` and `parameters=` as a graph does.
        """
        if holds_node(inputs) or (named and holds_node(named.values())):
            return self._on_nodes(inputs, named)
        return self._dispatcher.run(self.parameters, True, inputs, named)

    def apply(self, parameters: Mapping[str, Any], /, *inputs: Value, **named: Value) -> Value:
        """Runs the model with these values for all trainable parameters, and for any buffers among them."""
        if holds_node(inputs) or (named and holds_node(named.values())):
            return self._on_nodes(inputs, named | {"parameters": parameters})
        return self._dispatcher.run(parameters, False, inputs, named)

    def _on_nodes(self, inputs: Sequence[Value], named: dict[str, Value]) -> Value:
        return call_on_nodes(self._model(), self._current()[0].options.x32, inputs, named)

    def with_parameters(self, parameters: Mapping[str, Any]) -> Self:
        """Gives the same function with new stored values for some parameters or buffers."""
        if not isinstance(parameters, Mapping):
            raise InputError(f"expected a dict of parameters, like `f.parameters`, got {brief(parameters)}")
        other = copy.copy(self)
        other._dispatcher = self._dispatcher.with_parameters({**self._replaced(), **parameters})
        other.parameters = dict(other._dispatcher.parameters.initial)
        return other

    def pad(self, /, *inputs: Value, **named: Value) -> list[Value]:
        """Gives the inputs in order, padded to their buckets, so that a caller's `jax.jit` compiles once for each."""
        return self._current()[0].pad(self._ordered(inputs, named))

    def raise_if_failed(self, status: Array) -> None:
        """Raises the `RunError` that a status from `checks="status"` stands for. Takes a batch of them too."""
        self._current()[0].checks.raise_if_failed(status)

    def warmup(self, /, **sizes: int | Sequence[int]) -> None:
        """Compiles for every combination of these sizes of named dimensions and of the buckets. Runs nothing."""
        dispatcher, parameters = self._current()
        dispatcher.warmup(parameters, sizes)

    def lower(self, /, *inputs: Value | Type, **named: Value | Type) -> jax.stages.Lowered:
        """Gives JAX's lowering for these inputs, each a value or a type. Its `compile()` can analyse the cost."""
        dispatcher, parameters = self._current()
        return dispatcher.stage(parameters, self._ordered(inputs, named), lambda traced: traced.lower())

    def jaxpr(self, /, *inputs: Value | Type, **named: Value | Type) -> ClosedJaxpr:
        """Gives the jaxpr of a direct call with these inputs, each a value or a type."""
        dispatcher, parameters = self._current()
        return dispatcher.stage(parameters, self._ordered(inputs, named), lambda traced: traced.jaxpr)

    def _ordered(self, inputs: Sequence[Value | Type], named: dict[str, Value | Type]) -> Sequence[Value | Type]:
        """Gives the model's inputs for the arguments of a call."""
        return self._current()[0].ordered(inputs, named)[0]

    def _current(self) -> tuple[Dispatcher, Mapping[str, Value]]:
        """Gives what would serve a direct call now, and the parameters by their names in its graphs."""
        return self._dispatcher, self.parameters

    def _model(self) -> Model:
        """Gives the model with whatever the user has put into `parameters`."""
        replaced = self._replaced()
        return self._dispatcher.model.with_parameters(replaced) if replaced else self._dispatcher.model

    def _replaced(self) -> dict[str, Value]:
        """Gives the parameters that may differ from the stored ones. A container may have been edited in place."""
        initial, own = self._dispatcher.parameters.initial, dict(self.parameters)  # Another thread may update it.
        return {name: x for name, x in own.items() if x is not initial.get(name) or isinstance(x, dict | tuple)}

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        other = copy.copy(self)
        vars(other).update(copy.deepcopy(vars(self), memo))
        return other

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no programs. The model has the parameters that were not replaced."""
        return vars(self) | {"parameters": self._replaced()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.parameters = self._dispatcher.parameters.initial | self.parameters


class Compiled(Function):
    """What `lower.compile` returns. Call it with the graph's inputs, by position or by name."""

    def __init__(self, graph: Graph | Model, options: Options, sibling: "Compiled | None" = None) -> None:
        """A `sibling` shares its table of checks, so that either can read a status of the other."""
        super().__init__(model_of(graph), options)
        if sibling is not None:
            self._dispatcher.checks = sibling._dispatcher.checks

    @property
    def graph(self) -> Graph:
        return self._dispatcher.model.declared_graph()

    def __repr__(self) -> str:
        return f"<compiled {repr(self.graph)[1:]}"


def model_of(given: Graph | Context | Model | Function) -> Model:
    if isinstance(given, Function):
        return given._model()
    return given if isinstance(given, Model) else Model(runnable_graph(given))
