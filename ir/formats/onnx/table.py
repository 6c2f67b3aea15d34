"""The translators by operator. A translator is a function that is described by its signature.

Its positional parameters are the node's inputs, each annotated with the form in which it wants one; an attribute of
the same name stands in for an input, as `axes` does in older opsets. Its keyword parameters are the attributes that it
honours, and a `Literal` lists the values that it honours. The schema of the node's version supplies defaults. A first
parameter `site` gets the `Site`. It gives nodes, NumPy arrays or values, in a list if there are several outputs.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

from ir.core.node import Node
from ir.errors import GraphError
from ir.formats.onnx.sizes import settled
from ir.formats.onnx.tensors import NumpyArray
from ir.formats.onnx.values import Tensor, Value, known_value, require_known

Statistic = Annotated[Node, "statistic"]
"""An input whose stored tensor is a buffer, and so is not trained."""
Known = Annotated[NumpyArray, "known"]
"""An input whose value must be known, as an array. A model's input that it depends on joins the signature."""
KnownInts = Annotated[list[int], "known integers"]
KnownInt = Annotated[int, "known integer"]
Sizes = Annotated[list[Any], "sizes"]
"""An input that holds sizes. Each is an integer or a formula, or a scalar node where it can only come from data."""
Selector = Annotated[Tensor, "selector"]
"""An input whose value sets the size of the result, in a way that is meant to vary from call to call."""
Tensors = Annotated[tuple[Tensor, ...], "sequence"]
Anything = Annotated[Value, "anything"]
ElementType = Annotated[int, "element type"]
"""An attribute that names an element type, or is 0 for none."""

KNOWN_FORMS = (Known, KnownInts, KnownInt)

Translate = TypeVar("Translate", bound=Callable[..., Any])


@dataclass(frozen=True)
class Site:
    version: int
    """The opset in which the operator last changed, up to the model's."""
    outputs: tuple[str, ...]
    source: str = ""
    """The PyTorch operator that the node was exported from, if known. It decides the gradient at a kink."""

    def wants(self, position: int) -> bool:
        return position < len(self.outputs) and bool(self.outputs[position])


class Translator:
    def __init__(self, function: Callable[..., Any], note: str) -> None:
        self.function, self.note = function, note
        parameters = dict(inspect.signature(function, eval_str=True).parameters)
        self._takes_site = parameters.pop("site", None) is not None
        self.parameters = parameters
        self.forms = {name: _without_none(each.annotation) for name, each in parameters.items()}
        self._inputs = [each for each in parameters.values() if each.kind is not each.KEYWORD_ONLY]

    def choices(self, attribute: str) -> tuple[Any, ...] | None:
        form = self.forms[attribute]
        return typing.get_args(form) if typing.get_origin(form) is Literal else None

    def form_of(self, position: int) -> Any:
        return self.forms[self._parameter(position).name] if self._inputs else None

    def _parameter(self, position: int) -> inspect.Parameter:
        return self._inputs[min(position, len(self._inputs) - 1)]

    def __call__(self, site: Site, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Any:
        values = list(inputs)
        keywords = {name: value for name, value in attributes.items() if name in self.forms}
        for position, parameter in enumerate(self._inputs):
            if parameter.name in keywords:
                values += [None] * (position + 1 - len(values))
                values[position] = Tensor(_as_array(keywords.pop(parameter.name)))
        wanted = {i: v for i, v in enumerate(values) if isinstance(v, Tensor) and self.form_of(i) in KNOWN_FORMS}
        names = [repr(self._parameter(i).name) for i, value in wanted.items() if value.known is None]
        require_known(wanted.values(), f"the value of {' and '.join(names)}")
        arguments = [self._argument(position, value) for position, value in enumerate(values)]
        if self._takes_site:
            return self.function(site, *arguments, **keywords)
        return self.function(*arguments, **keywords)

    def _argument(self, position: int, value: Value) -> Any:
        parameter, form = self._parameter(position), self.form_of(position)
        if form == Anything or (value is None and (parameter.default is None or _is_optional(parameter.annotation))):
            return value
        if not isinstance(value, tuple if form == Tensors else Tensor):
            came = "nothing" if value is None else "a tensor" if isinstance(value, Tensor) else "a sequence"
            raise GraphError(f"{parameter.name!r} must be a {'sequence' if form == Tensors else 'tensor'}, got {came}")
        if not isinstance(value, Tensor) or form in (Tensor, Selector):
            return value
        if form == Sizes:
            return settled(value, f"the value of {parameter.name!r}")
        if form not in KNOWN_FORMS:
            return value.node
        array = known_value(value, f"the value of {parameter.name!r}")
        if form == KnownInt and array.size != 1:
            raise GraphError(f"{parameter.name!r} must be one number, got {value.type}")
        return array if form == Known else int(array.item()) if form == KnownInt else list(map(int, array.flat))


def _without_none(annotation: Any) -> Any:
    return typing.get_args(annotation)[0] if _is_optional(annotation) else annotation


def _is_optional(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, types.UnionType)


def _as_array(attribute: Any) -> NumpyArray:
    array = np.asarray(attribute)
    return array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int64)


TRANSLATORS: dict[str, Translator] = {}


def translates(*operators: str, note: str = "") -> Callable[[Translate], Translate]:
    """A decorator that registers a translator. `note` gives its limits, for the manual's table."""

    def decorate(function: Translate) -> Translate:
        TRANSLATORS.update(dict.fromkeys(operators, Translator(function, note)))
        return function

    return decorate
