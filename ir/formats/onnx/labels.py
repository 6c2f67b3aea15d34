"""Outputs that are no numbers: string labels, and the dicts of `ZipMap`.

The graph computes the labels' numbers and the dicts' values, and a call turns them into the outputs on the host.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from ir.formats.onnx.structure import Attribute, Body, OnnxNode
from ir.values.host import is_traced

_MOVES = {
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Gather",
    "ai.onnx.ml.ArrayFeatureExtractor",
}
_NUMBERED = {
    "TreeEnsembleClassifier": "classlabels_int64s",
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
}


@dataclass(frozen=True)
class Labels:
    names: Sequence[Any]
    are_keys: bool = False
    """Whether the value has a column for each, in place of their numbers."""

    def applied(self, value: Any) -> Any:
        """Under a transform, the numbers stay."""
        if is_traced(value):
            return value
        if self.are_keys:
            return [dict(zip(self.names, row, strict=True)) for row in np.atleast_2d(value).tolist()]
        return np.array(self.names, object)[np.asarray(value)]


def with_numbers(body: Body) -> tuple[Body, dict[str, Labels], list[str]]:
    """Gives the graph on numbers, the labels of its outputs, and the problems of nodes that compute with labels."""
    strings = {name: array for name, array in body.stored.items() if array.dtype == object}
    labels = {name: Labels(array.ravel().tolist()) for name, array in strings.items()}
    stored = {**body.stored, **{name: np.arange(array.size).reshape(array.shape) for name, array in strings.items()}}
    nodes, problems = [], []
    for node in body.nodes:
        node, own = _numbered(node)
        if read := [name for name in node.reads if name in labels]:
            own = labels[read[0]]
            if node.operator == "Cast" and node.attributes.get("to") == Attribute(
                AttributeProto.INT, TensorProto.STRING
            ):
                node = replace(node, op_type="Identity", attributes={})
            if read != [*node.inputs[:1]] or node.operator not in ({"Identity"} if own.are_keys else _MOVES):
                problems.append(f"node {node.label}: strings and maps are supported only as the model's outputs")
        if own is not None and node.outputs:
            labels[node.outputs[0]] = own
        nodes.append(node)
    return (
        replace(body, nodes=tuple(nodes), stored=stored),
        {x: labels[x] for x in body.outputs if x in labels},
        problems,
    )


def _numbered(node: OnnxNode) -> tuple[OnnxNode, Labels | None]:
    given: dict[str, Any] = {name: each.value for name, each in node.attributes.items()}
    if node.domain != "ai.onnx.ml":
        return node, None
    if node.op_type == "ZipMap":
        names = given.get("classlabels_strings") or given.get("classlabels_int64s") or []
        return replace(node, domain="", op_type="Identity", attributes={}), Labels(names, are_keys=True)
    if node.op_type in _NUMBERED and (names := given.get("classlabels_strings")):
        return _with_integers(node, "classlabels_strings", {_NUMBERED[node.op_type]: range(len(names))}), Labels(names)
    if node.op_type == "LabelEncoder" and (names := given.get("values_strings")):
        node = _with_integers(node, "values_strings", {"values_int64s": range(len(names))})
        default = {"default_int64": Attribute(AttributeProto.INT, len(names))}
        return replace(node, attributes={**node.attributes, **default}), Labels(
            [*names, given.get("default_string", "_Unused")]
        )
    return node, None


def _with_integers(node: OnnxNode, dropped: str, added: Mapping[str, range]) -> OnnxNode:
    kept = {name: each for name, each in node.attributes.items() if name != dropped}
    return replace(node, attributes=kept | {name: Attribute(AttributeProto.INTS, list(x)) for name, x in added.items()})
