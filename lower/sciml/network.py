"""A network together with its arrays."""

from __future__ import annotations

import copy
import importlib
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import InputError, brief
from ir.formats.extras import require
from ir.formats.sciml import hdf5_files, yaml_files
from ir.formats.sciml.errors import NetworkImportError, place
from ir.formats.sciml.model import NetworkModel, Shapes
from ir.formats.sciml.plan import Plan, add_parameter
from ir.formats.sciml.recipes import UNUSED_ARRAY
from ir.formats.sciml.records import Arrays, Model
from ir.formats.storage import FilePath, read_file
from ir.passes.precision import HALF_TYPES
from ir.types import ArrayType, Dim, ScalarType, Shape, f32
from ir.values import Array, Value, map_arrays
from ir.values.host import is_traced
from lower.calls.compiler import Function
from lower.calls.composing import holds_node
from lower.calls.dispatch import Dispatcher
from lower.calls.options import Options
from lower.calls.padded_arrays import PaddedArray
from lower.calls.recent import Recent
from lower.runtime import x64
from lower.sciml.backends import JaxBackend, NumpyBackend
from lower.sciml.cache import freeze, is_frozen, prepare
from lower.sciml.evaluation import gather

_MAX_VARIANTS = 8


@dataclass(slots=True)
class _Call:
    """What served a call whose arrays cannot change. It serves the next with the same settings and arrays."""

    settings: tuple[Plan, bool, ScalarType]
    given: list[Array]
    dispatcher: Dispatcher
    by_name: dict[str, Array]


class Network(Function):
    """A model with its arrays, as a function of its inputs that works under `jit`, `grad` and `vmap`.

    Args:
        dtype: what a direct call computes in. "bf16" and "f16" are as for `lower.compile`, on top of float32.
        training: turns dropout on.
        shapes: the declared shape of each input, for `buckets`, `warmup` and `export`. By default each input is a
            "batch" of what its first layer takes.
        options: those of `lower.compile`.
    """

    def __init__(
        self,
        model: Any,
        parameters: Arrays,
        *,
        dtype: Any = np.float64,
        training: bool = False,
        shapes: Shapes | None = None,
        **options: Any,
    ) -> None:
        self.model, self.training, self._shapes = model, training, shapes
        self._options = Options.checked(dtype=HALF_TYPES.get(str(dtype)), **options)
        self._backend = JaxBackend(f32 if self._options.x32 or self._options.dtype else dtype)
        self.parameters = self._checked(parameters)
        """The arrays by layer id and name: a pytree. Each array is read-only, and may be replaced."""
        self._variants: Recent[Dispatcher] = Recent(_MAX_VARIANTS)
        """The records and `training` may be edited, and a transform chooses the float type. Each has its programs."""
        self._warm_shapes: set[tuple[Shape, ...]] = set()
        self._last: _Call | None = None
        self._current()  # Refuses options that do not suit the network.

    @property
    def buffers(self) -> Arrays:
        """The arrays that are not trained and not among `parameters`, in the same layout."""
        return self.model.buffers if isinstance(self.model, Model) else {}

    def __call__(self, /, *inputs: Value, **named: Value) -> Value:
        """Gives the output, or a tuple if there are several. `key=` seeds dropout, and is fresh by default."""
        return self._run(self.parameters, inputs, named)

    def apply(self, parameters: Arrays, /, *inputs: Value, **named: Value) -> Value:
        """Runs the network with other values for `parameters`."""
        if parameters is not self.parameters:
            self._require_all(parameters)
        return self._run(parameters, inputs, named)

    def _run(self, parameters: Arrays, inputs: Sequence[Value], named: dict[str, Value]) -> Value:
        if holds_node(inputs) or (named and holds_node(named.values())):
            return self._on_nodes(
                inputs, named if parameters is self.parameters else named | {"parameters": parameters}
            )
        plan, scalar, is_direct = prepare(self.model).plan, self._backend.scalar, x64.is_direct_call()
        arrays = gather(plan, parameters, self.model)
        if not is_direct:
            scalar = self._backend.traced_scalar([*inputs, *named.values()], arrays) or scalar
        last = self._last
        if last and last.settings == (plan, self.training, scalar) and all(map(operator.is_, arrays, last.given)):
            # An optimiser's arrays are new at each step, so they go to the device only when they come a second time.
            dispatcher, is_own = last.dispatcher, True
            by_name = last.by_name = dispatcher.parameters.current(last.by_name)
        else:
            dispatcher, by_name = self._variant(plan, arrays, scalar)
            is_own = parameters is self.parameters
        if named or len(inputs) != len(plan.input_names):
            inputs, key = dispatcher.ordered(inputs, named)
            named = {"key": key}
        read, names = self._backend.read, plan.input_names
        values = [x if type(x) is PaddedArray else read(x, scalar, plan, names[i]) for i, x in enumerate(inputs)]
        result = dispatcher.run(by_name, is_own, values, named)
        return map_arrays(np.array, result) if is_direct and not self._options.on_device else result

    def graph(self, /, *shapes: Iterable[Dim] | ArrayType, **named: Iterable[Dim] | ArrayType) -> Graph:
        """Gives the typed graph for inputs of these shapes, which may hold names. Its parameters are `layer.array`."""
        model = self._model()
        return model.graph_for(model.order(shapes, named))

    def add_to(self, graph: Graph, *, prefix: str = "") -> Callable[..., Any]:
        """Adds the arrays to a graph that is being built, and gives the network as a function of nodes.

        The parameters are named `layer.array`, after the prefix. The function also works in the body of a loop.
        """
        plan = prepare(self.model).plan
        add = partial(add_parameter, self.parameters, self.buffers, self._backend.scalar, graph, prefix=prefix)
        arrays = {key: node for key in plan.array_keys if (node := add(key)) is not None}

        def build(*inputs: Node, **named: Node) -> Any:
            ordered = plan.in_order(inputs, named) if named else inputs
            plan.check_input_count(len(ordered))
            outputs = plan.build(ordered, arrays, self.training)
            return outputs[0] if len(outputs) == 1 else outputs

        return build

    def with_parameters(self, parameters: Mapping[str, Any]) -> Self:
        """Gives the same network with some new arrays: a pytree like `parameters`, or a dict by `layer.array`."""
        if not isinstance(parameters, Mapping):
            raise InputError(f"expected parameters like `network.parameters`, got {brief(parameters)}")
        merged = {layer: dict(arrays) for layer, arrays in self._with_buffers(self.parameters).items()}
        for label, given in parameters.items():
            layer, _, name = str(label).rpartition(".")
            layer, arrays = (label, given) if isinstance(given, Mapping) else (layer, {name: given})
            merged.setdefault(layer, {}).update(arrays)
        other = copy.copy(self)
        other.parameters = self._checked(merged)
        if self.buffers:
            buffers = {at: {name: other.parameters[at].pop(name) for name in own} for at, own in self.buffers.items()}
            other.model = replace(self.model, buffers=buffers)
            other.parameters = {layer: arrays for layer, arrays in other.parameters.items() if arrays}
        if self._options.dtype is not None:  # Which parts run in half precision depends on the values.
            other._variants, other._last = copy.copy(self._variants), None
        return other

    def save(self, path: FilePath, parameters: Mapping[str, Any] | None = None) -> None:
        """Writes the network's arrays, or these in their place, as a PEtab HDF5 file. Buffers are among them."""
        network = self if parameters is None else self.with_parameters(parameters)
        hdf5_files.write_parameters(path, self.model.nn_model_id, self._with_buffers(self._checked(network.parameters)))

    def _variant(self, plan: Plan, given: list[Array], scalar: ScalarType) -> tuple[Dispatcher, dict[str, Array]]:
        """Gives what serves a call, and the arrays by their names in its graphs."""
        settings = plan, self.training, scalar
        arrays = self._backend.read_arrays(given, scalar, plan)
        variant = *settings, *[None if array is None else array.shape for array in arrays]
        pairs = zip(plan.array_keys, arrays, strict=True)
        by_name = {f"{layer}.{name}": array for (layer, name), array in pairs if array is not None}
        if (dispatcher := self._variants.get(variant)) is None:
            stored: dict[str, dict[str, Array]] = {}
            for (layer, name), array in zip(plan.array_keys, arrays, strict=True):
                if array is not None:
                    stored.setdefault(layer, {})[name] = np.zeros(array.shape) if is_traced(array) else array
            model = NetworkModel(plan, plan.keywords, stored, {}, scalar, self.training, self._shapes)
            dispatcher = self._variants.add(variant, Dispatcher(model, self._options, self._warm_shapes))
        if all(map(is_frozen, given)) and (x64.is_direct_call() or not any(map(is_traced, arrays))):
            self._last = _Call(settings, given, dispatcher, by_name)
        return dispatcher, by_name

    def _current(self) -> tuple[Dispatcher, Mapping[str, Array]]:
        plan = prepare(self.model).plan
        return self._variant(plan, gather(plan, self.parameters, self.model), self._backend.scalar)

    def _model(self) -> NetworkModel:
        plan, scalar = prepare(self.model).plan, self._backend.scalar
        return NetworkModel(plan, plan.keywords, self.parameters, self.buffers, scalar, self.training, self._shapes)

    def _require_all(self, parameters: Arrays) -> None:
        """`evaluate` would run without a bias or statistics, which here would hide a slip."""
        if not isinstance(parameters, Mapping):
            raise InputError(f"expected parameters like `network.parameters`, got {brief(parameters)}")
        for layer, arrays in self.parameters.items():
            if not isinstance(given := parameters.get(layer), Mapping) or not arrays.keys() <= given.keys():
                problem = f"layer {layer!r} needs the arrays {list(arrays)}; start from `network.parameters`"
                raise prepare(self.model).plan.error(problem)

    def _with_buffers(self, parameters: Arrays) -> Arrays:
        layers = dict.fromkeys([*parameters, *self.buffers])
        return {layer: {**self.buffers.get(layer, {}), **parameters.get(layer, {})} for layer in layers}

    def _checked(self, parameters: Arrays) -> dict[str, dict[str, Any]]:
        def private(array: Any) -> Any:
            return freeze(NumpyBackend().convert(array, self._backend.scalar))

        try:
            copies = {
                layer: {name: private(array) for name, array in arrays.items() if name != UNUSED_ARRAY}
                for layer, arrays in parameters.items()
            }
        except (InputError, AttributeError) as error:
            problem = f"expected arrays by layer id and then by name: {error}"
            raise NetworkImportError(place(self.model.nn_model_id) + problem) from None
        prepare(self.model).plan.check(self._with_buffers(copies))
        return {layer: arrays for layer, arrays in copies.items() if arrays}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        size = sum(np.size(array) for arrays in self.parameters.values() for array in arrays.values())
        return f"<network {self.model.nn_model_id!r}: {len(self.model.layers)} layers, {size} parameters>"


def read_model(path: FilePath) -> Model:
    """The records of an NN YAML file, for `evaluate` or `Network`. Only the file's structure is checked."""
    return yaml_files.read_model(read_file(path))


def load(path: FilePath, parameters: FilePath | Arrays | None = None, **options: Any) -> Network:
    """The network of an NN YAML file, with its arrays from an HDF5 file or a dict. Options are those of `Network`.

    All unknown layers, bad options, and missing or misshapen arrays are reported in one error.
    """
    model = read_model(path)
    if parameters is None:
        prepare(model).plan.check({}, has_file=False)
        parameters = {}
    elif not isinstance(parameters, Mapping):
        parameters = hdf5_files.read_parameters(read_file(parameters), model.nn_model_id)
    return Network(model, parameters, **options)


def from_torch(module: Any, *, name: str | None = None, training: bool = False, **options: Any) -> Network:
    """The network that `torch.fx` traces from a module, with copies of its arrays. Options are those of `Network`.

    It computes in the module's own precision. Running statistics and frozen parameters become `buffers`.
    """
    require("torch", "torch")
    torch_modules = importlib.import_module("ir.formats.sciml.torch_modules")
    model, parameters = torch_modules.trace(module, name, training=training)
    arrays = [array for source in (parameters, model.buffers) for layer in source.values() for array in layer.values()]
    options.setdefault("dtype", np.result_type(*arrays) if arrays else np.float64)
    model.buffers = {layer: {name: freeze(x) for name, x in own.items()} for layer, own in model.buffers.items()}
    return Network(model, parameters, training=training, **options)
