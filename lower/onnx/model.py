"""An ONNX model as a function. It is compiled for each signature of inputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import onnx

from ir.core.graph import Graph
from ir.formats.onnx import model as onnx_format
from ir.formats.onnx import signatures
from ir.formats.storage import FilePath, as_path
from ir.types import Type
from ir.values import Value
from lower.calls.compiler import Function
from lower.calls.dispatch import Dispatcher
from lower.calls.options import Options


def load(
    model: FilePath | bytes | onnx.ModelProto,
    *,
    static_inputs: Iterable[str] = (),
    operators: Mapping[str, Callable[..., Any]] | None = None,
    outputs: Iterable[str] | None = None,
    **options: Any,
) -> "Model":
    """Reads and checks a model. It compiles when first called.

    Args:
        static_inputs: inputs to compile for by value. One whose value sets a shape or an axis need not be named.
        operators: ops, or functions of nodes and attributes, by the operator that each supplies: "domain.Name".
        outputs: any of the graph's values, to get in place of its outputs. Nodes that they do not need are left out.
        options: those of `lower.compile`.
    """
    return Model(onnx_format.read_model(model, static_inputs, operators, outputs), options)


class Model(Function):
    """What `lower.onnx.load` returns. Call it with the inputs, by position or by name, for a dict of the outputs."""

    def __init__(self, model: onnx_format.Model, options: Mapping[str, Any]) -> None:
        super().__init__(model, Options.checked(**options))
        self._inputs = {name: signatures.describe(model.body.declared[name]) for name in model.body.inputs}
        self._outputs, self._defaults = model.body.outputs, model.body.defaults
        self._variants: dict[tuple[str, ...], tuple[Dispatcher, Dispatcher]] = {}
        """By the stored inputs that a call gives: our dispatcher at that time, and the one that takes those too."""

    def __call__(self, /, *inputs: Value, **named: Value) -> Value:
        if named and self._defaults and not named.keys().isdisjoint(self._defaults):
            return self._overriding(self.parameters, True, inputs, named)
        return super().__call__(*inputs, **named)

    def apply(self, parameters: Mapping[str, Any], /, *inputs: Value, **named: Value) -> Value:
        if named and self._defaults and not named.keys().isdisjoint(self._defaults):
            return self._overriding(parameters, False, inputs, named)
        return super().apply(parameters, *inputs, **named)

    def _overriding(
        self, parameters: Mapping[str, Any], is_own: bool, inputs: Sequence[Value], named: dict[str, Value]
    ) -> Value:
        names = tuple(name for name in self._defaults if name in named)
        if self._variants.get(names, (None,))[0] is not (own := self._dispatcher):
            model = cast(onnx_format.Model, own.model).with_inputs(names)
            variant = Dispatcher(model, own.options)
            variant.checks = own.checks
            self._variants = self._variants | {names: (own, variant)}
        others = {name: value for name, value in parameters.items() if name not in names}
        return self._variants[names][1].run(others, is_own, inputs, named)

    def save(self, path: FilePath, *, external_data: bool | None = None) -> None:
        """Writes the original model with the current weights. If this fails, a model that was there stays whole.

        Args:
            external_data: whether the weights go into a second file. By default they do if they did, or exceed 1 GiB.
        """
        model = cast(onnx_format.Model, self._model())
        model.frame.save(model.weight_arrays(), as_path(path), external_data)

    @property
    def inputs(self) -> dict[str, str]:
        """The inputs in order, each with its declared type, such as "i64[batch,length]"."""
        return dict(self._inputs)

    @property
    def outputs(self) -> list[str]:
        return list(self._outputs)

    def graph(self, /, *inputs: Value | Type, **named: Value | Type) -> Graph:
        """Gives the typed graph for these inputs, each a value or a type such as `ir.f32[8, 3]`.

        An input whose value is part of the signature must be a value, and is no input of the graph.
        """
        model = self._model()
        return model.graph_for(model.order(inputs, named))

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {declared}" for name, declared in self.inputs.items())
        return f"<ONNX model: ({inputs}) -> {', '.join(self.outputs)}>"
