"""An ONNX model as a function. It is compiled for each signature of inputs."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx

from ir.core.graph import Graph
from ir.formats.onnx import model as onnx_format
from ir.formats.onnx import signatures
from ir.formats.storage import FilePath
from ir.types import Type
from ir.values import Value
from lower.calls.compiler import Function
from lower.calls.options import Options


def load(
    model: FilePath | onnx.ModelProto,
    *,
    static_inputs: Iterable[str] = (),
    operators: Mapping[str, Callable[..., Any]] | None = None,
    **options: Any,
) -> "Model":
    """Reads and checks a model. It compiles when first called.

    Args:
        static_inputs: inputs to compile for by value. One whose value sets a shape or an axis need not be named.
        operators: ops, or functions of nodes and attributes, by the operator that each supplies: "domain.Name".
        options: those of `lower.compile`.
    """
    return Model(onnx_format.read_model(model, static_inputs, operators), options)


class Model(Function):
    """What `lower.onnx.load` returns. Call it with the inputs, by position or by name, for a dict of the outputs."""

    def __init__(self, model: onnx_format.Model, options: Mapping[str, Any]) -> None:
        super().__init__(model, Options.checked(**options))
        self._inputs = {name: signatures.describe(model.body.declared[name]) for name in model.body.inputs}
        self._outputs = model.body.outputs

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
