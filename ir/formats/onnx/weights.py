"""Sorting a model's stored tensors into parameters, buffers and constants."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ir.formats.onnx.structure import Body, Function
from ir.formats.onnx.table import KNOWN_FORMS, TRANSLATORS, Selector, Sizes, Statistic
from ir.formats.onnx.tensors import NumpyArray
from ir.types import REAL_OF_DTYPE, ArrayType
from ir.values import TypedValue

MAX_CONSTANT_ELEMENTS = 64
"""A larger tensor that is not trained is a buffer, so that no signature folds it into a copy of its own."""
_MAX_INLINE_ELEMENTS = 1024
_PLUMBING = frozenset(["Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Concat", "Slice", "Gather"])
_SHAPE_ARITHMETIC = _PLUMBING | {"Add", "Sub", "Mul", "Div", "Min", "Max", "Floor", "Ceil", "Round"}
_COMPARISONS = frozenset(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Not", "And", "Or"])

Functions = Mapping[tuple[str, str, str], Function]


@dataclass(frozen=True)
class Weight:
    value: TypedValue
    trainable: bool


def gather_stored(body: Body) -> tuple[Body, set[str]]:
    """The graph with large `Constant` nodes as stored tensors, and their names."""
    large = {
        node.outputs[0]: node.attributes["value"].value
        for node in body.nodes
        if node.operator == "Constant" and list(node.attributes) == ["value"] and len(node.outputs) == 1
        if isinstance(node.attributes["value"].value, np.ndarray)
        if node.attributes["value"].value.size > _MAX_INLINE_ELEMENTS
    }
    nodes = tuple(node for node in body.nodes if large.keys().isdisjoint(node.outputs))
    return replace(body, nodes=nodes, stored={**body.stored, **large}), set(large)


def find_weights(body: Body, functions: Functions, frozen: set[str]) -> dict[str, Weight]:
    """The stored tensors that become parameters of the graph. The others are constants."""
    statistics = _reaching(body, functions, (Statistic,), _PLUMBING, {})
    settings = _reaching(body, functions, (*KNOWN_FORMS, Sizes), _SHAPE_ARITHMETIC, {})
    frozen = frozen | _reaching(body, functions, (Selector,), _SHAPE_ARITHMETIC | _COMPARISONS, {})
    weights = {}
    for name, array in body.stored.items():
        if name not in body.reads:
            continue
        scalar, is_small = REAL_OF_DTYPE[array.dtype], array.size <= MAX_CONSTANT_ELEMENTS
        is_fixed = name in frozen or name in statistics or (name in settings and is_small)
        trainable = scalar.is_float and array.ndim > 0 and array.size > 0 and not is_fixed
        if trainable or not is_small or (scalar.is_float and name in statistics):
            weights[name] = Weight(_typed(array), trainable)
    return weights


def _typed(array: NumpyArray) -> TypedValue:
    return TypedValue(ArrayType(array.shape, REAL_OF_DTYPE[array.dtype]), np.asarray(array, order="C"))


def _reaching(
    body: Body, functions: Functions, forms: tuple[Any, ...], through: frozenset[str], done: dict[Function, set[str]]
) -> set[str]:
    """The names that get to an input of one of these forms, through nothing but the given operators."""

    def of_call(function: Function, inputs: tuple[str, ...]) -> Iterator[str]:
        if function not in done:
            done[function] = _reaching(function.body, functions, forms, through, done)
        return (name for name, inner in zip(inputs, function.body.inputs, strict=False) if inner in done[function])

    names: set[str] = set()
    for node in reversed(list(body.all_nodes())):
        if function := functions.get((node.domain, node.op_type, node.overload)):
            names.update(of_call(function, node.inputs))
        elif node.operator in through and not names.isdisjoint(node.outputs):
            names.update(node.inputs)
        elif translator := TRANSLATORS.get(node.operator):
            names.update(name for position, name in enumerate(node.inputs) if translator.form_of(position) in forms)
    return names
