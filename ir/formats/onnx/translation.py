"""Translating a whole model for inputs of given types, which may have open sizes."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ir.core.context import Context
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.errors import GraphError, InputError
from ir.formats.models import Instance, Static
from ir.formats.onnx import signatures
from ir.formats.onnx.labels import Labels
from ir.formats.onnx.resolution import Library
from ir.formats.onnx.scope import Refusals, Scope
from ir.formats.onnx.sizes import attempting
from ir.formats.onnx.structure import Body, Opsets
from ir.formats.onnx.values import NeedsValues, Tensor, Unknown, Value, layout_of, map_tensors, pack, tensors_of, unpack
from ir.formats.onnx.weights import Weight
from ir.passes.extent import require_within_limits
from ir.types import TupleType, Type

MAX_SIGNATURE_ELEMENTS = 1024
"""A larger input joins the signature only if the user says so, since each new value means a compilation."""


@dataclass(frozen=True)
class Translation:
    name: str
    body: Body
    opsets: Opsets
    library: Library
    weights: Mapping[str, Weight]
    labels: Mapping[str, Labels]

    def run(
        self,
        given: Mapping[str, Any],
        layouts: Mapping[str, Any],
        static: Static,
        valueless: Collection[str] = (),
        avoids_stages: bool = False,
    ) -> Instance:
        """Starts again whenever a node turns out to need the value of an input or of a buffer.

        The inputs in `valueless` cannot join the signature, so a size that follows from them comes from data.
        """
        known = dict(static)
        while True:
            try:
                with attempting(avoids_stages):
                    return self._attempt(given, layouts, known, valueless)
            except NeedsValues as needs:
                known |= {each.name: f"{needs.__notes__[0]} needs {needs.reason}" for each in needs.unknowns}
            except Refusals as refusals:
                raise Refusals(refusals.problems, self.name) from None
            except GraphError as error:
                shown = ", ".join(f"{name}: {layout}" for name, layout in layouts.items())
                raise InputError(f"{self.name} with the inputs ({shown}): {error}") from error.__cause__

    def _attempt(
        self, given: Mapping[str, Any], layouts: Mapping[str, Any], known: Static, valueless: Collection[str]
    ) -> Instance:
        graph = Context().create_graph()
        outputs: dict[str, Any] = {}

        def build() -> dict[str, Node]:
            values: dict[str, Value] = {}
            for name, layout in layouts.items():
                if name in known:
                    values[name] = map_tensors(Tensor, signatures.static_value(given[name], layout, name, known[name]))
                else:
                    unknown = _unknown_input(name, layout, name in valueless)
                    values[name] = unpack(graph.input(type_of(layout), name), layout, unknown)
            values |= self.stored_values(graph, known)
            results = Scope(self.library, self.opsets, ChainMap(values)).run(self.body)
            outputs.update(zip(self.body.outputs, results, strict=True))
            return {name: pack(value) for name, value in outputs.items()}

        with origin(""):
            graph.trace(build, [])
        require_within_limits(graph.finalize().set_as_main(), "load")
        return Instance(
            graph, known, partial(_as_outputs, {name: layout_of(x) for name, x in outputs.items()} | dict(self.labels))
        )

    def stored_values(self, graph: Graph, known: Static) -> dict[str, Value]:
        values: dict[str, Value] = {name: Tensor(array) for name, array in self.body.stored.items()}
        for name, weight in self.weights.items():
            if name in known:
                values[name] = Tensor(weight.value.value)
            else:
                unknown = Unknown(name, f"the trainable parameter {name!r}" if weight.trainable else None)
                values[name] = Tensor(graph.parameter(name, weight.value, trainable=weight.trainable), (unknown,))
        return values


def type_of(layout: Any) -> Type:
    return layout if isinstance(layout, Type) else TupleType(tuple(map(type_of, layout or ())))


def _as_outputs(layout: Any, value: Any) -> Any:
    """Gives a list for each sequence, and None for each empty optional."""
    if isinstance(layout, dict):
        return {name: _as_outputs(each, value[name]) for name, each in layout.items()}
    if isinstance(layout, Labels):
        return layout.applied(value)
    if isinstance(layout, tuple):
        return list(map(_as_outputs, layout, value))
    return None if layout is None else value


def _unknown_input(name: str, layout: Any, is_valueless: bool) -> Unknown:
    if is_valueless:
        advice = "give its value, as in a call, and the graph is built for that"
        return Unknown(name, f"the input {name!r}", is_input=True, advice=advice)
    if sum(math.prod(leaf.shape) for leaf in tensors_of(layout) if leaf.is_concrete) <= MAX_SIGNATURE_ELEMENTS:
        return Unknown(name, is_input=True)
    advice = "to compile for each of its values, name it in static_inputs"
    return Unknown(name, f"the large input {name!r}", is_input=True, advice=advice)
