"""A PyTorch model as a function that takes the module's own arguments."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
import torch

from ir.core.graph import Graph
from ir.errors import InputError
from ir.formats.torch import calling
from ir.formats.torch import model as torch_format
from ir.formats.torch.tensors import to_tensor
from ir.values import Value
from lower.calls.compiler import Function
from lower.calls.composing import holds_node
from lower.calls.options import Options

_OURS = "key", "prefix", "parameters"
"""The keywords of a call that are not the module's, unless it has an argument of that name."""


def _flattened(record: calling.Record) -> tuple[list[Any], tuple[str, ...]]:
    return list(record.values()), tuple(record)


def _unflattened(names: tuple[str, ...], values: Iterable[Any]) -> calling.Record:
    return calling.Record(zip(names, values, strict=True))


jax.tree_util.register_pytree_node(calling.Record, _flattened, _unflattened)


def load(
    module: Any,
    example_args: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    *,
    operators: Mapping[str, Callable[..., Any]] | None = None,
    max_steps: int | None = None,
    return_buffers: bool = False,
    **options: Any,
) -> "Model":
    """Translates a `torch.nn.Module`, an `ExportedProgram` or a `.pt2` file. It compiles when first called.

    Args:
        module: any of those. Loading a file can run code that it holds, so give only one that you trust.
        example_args, example_kwargs, dynamic_shapes: for a module, those of `torch.export.export`.
        operators: ops, or functions of nodes, by the operator that each supplies: "namespace::name".
        max_steps: a bound for each `while_loop`, which its gradient needs.
        return_buffers: makes a call give `(result, buffers)`, with the new values of those that the module changes.
        options: those of `lower.compile`.
    """
    checked, example = Options.checked(**options), (example_args, example_kwargs, dynamic_shapes)
    model = torch_format.read_model(
        module, example, operators=operators, max_steps=max_steps, return_buffers=return_buffers
    )
    return Model(model, checked)


class Model(Function):
    """What `lower.torch.load` returns. Call it as the module, with arrays or tensors."""

    def __init__(self, model: torch_format.Model, options: Options) -> None:
        super().__init__(model, options)
        self._inputs, self._outputs, self._state = model.inputs, model.outputs, model.state

    @property
    def graph(self) -> Graph:
        return self._model().outline

    def __call__(self, /, *inputs: Value, **named: Value) -> Value:
        return self._with_own_arguments(super().__call__, inputs, named)

    def apply(self, parameters: Mapping[str, Any], /, *inputs: Value, **named: Value) -> Value:
        return self._with_own_arguments(functools.partial(super().apply, self._weights(parameters)), inputs, named)

    def _ordered(self, inputs: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        return super()._ordered(calling.arguments(self._inputs, inputs, named), {})

    def with_parameters(self, parameters: Mapping[str, Any]) -> Self:
        """Takes a `state_dict` too."""
        return super().with_parameters(self._weights(parameters))

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Gives the current weights and buffers, for the module's `load_state_dict`."""
        values = {**self.buffers, **self.parameters}
        tensors = {name: to_tensor(calling.plain(values[name])) for name in set(self._state.values())}
        return {key: tensors[name] for key, name in self._state.items()}

    def _with_own_arguments(self, run: Callable[..., Value], inputs: Sequence[Value], named: dict[str, Value]) -> Value:
        taken = list(self._inputs.members)[len(inputs) :]
        ours = {name: named.pop(name) for name in _OURS if name in named and name not in taken}
        arguments = calling.arguments(self._inputs, inputs, named)
        result = run(*arguments, **ours)
        return calling.presented(self._outputs, result) if holds_node(arguments) else result

    def _weights(self, given: Any) -> Any:
        """Tied weights may come under all of their names."""
        if not isinstance(given, Mapping):
            return given
        weights: dict[str, Any] = {}
        for key, value in given.items():
            name, value = self._state.get(key, key), calling.plain(value)
            if (
                name in weights
                and weights[name] is not value
                and not np.array_equal(weights[name], value, equal_nan=True)
            ):
                raise InputError(f"{key!r} is tied to {name!r}, and got another value; give only one of them")
            weights[name] = value
        return weights

    def __repr__(self) -> str:
        return f"<PyTorch model: ({', '.join(f'{node.name}: {node.type}' for node in self.graph.inputs)})>"
