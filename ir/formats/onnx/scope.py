"""The walk over ONNX nodes: translates each, and folds it at once if it follows from known values."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ir import limits
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.registry.operation import Effect
from ir.errors import Error, GraphError, RunError, UnsupportedError, count, printable
from ir.execution.interpreter import NumpyWalk
from ir.formats.onnx.resolution import Library, Standard, function_of, objections
from ir.formats.onnx.sizes import with_named_sizes
from ir.formats.onnx.structure import Attribute, Body, Function, OnnxNode, Opsets
from ir.formats.onnx.symbolic import formulas_of
from ir.formats.onnx.table import Site
from ir.formats.onnx.values import NeedsValues, Tensor, Unknown, Value, as_content, building, map_tensors, tensors_of
from ir.passes.specialize import has_formulas
from ir.rewrite.index import has_fixed_sizes
from ir.types import ArrayType, TupleType
from ir.types.dimensions import element_count

_FOLDED_SHARE = 4
"""The import keeps all that it folds until it ends, so it stops at this fraction of the rewriter's limit."""
_DRAW = Unknown("a draw", "random numbers")


class Refusals(UnsupportedError):
    """Everything that is unsupported in a model, or in a part of it."""

    def __init__(self, problems: Iterable[str], model: str = "the model") -> None:
        self.problems = list(dict.fromkeys(map(printable, problems)))
        listing = "".join(f"\n  {problem}" for problem in self.problems)
        super().__init__(f"{model} has {count(len(self.problems), 'unsupported part')}:{listing}")


@dataclass(frozen=True)
class Subgraph:
    """How a translator gets a graph attribute: as a function of values, which sees the names around it."""

    body: Body
    scope: Scope

    def __call__(self, *inputs: Value) -> tuple[Value, ...]:
        if len(inputs) != len(self.body.inputs):
            raise GraphError(f"its subgraph takes {count(len(self.body.inputs), 'input')}, but gets {len(inputs)}")
        own: dict[str, Value] = {name: Tensor(array) for name, array in self.body.stored.items()}
        own.update(zip(self.body.inputs, inputs, strict=True))
        return replace(self.scope, values=self.scope.values.new_child(own)).run(self.body)


@dataclass(frozen=True)
class Scope:
    library: Library
    opsets: Opsets
    values: ChainMap[str, Value]
    attributes: Mapping[str, Attribute | None] = field(default_factory=dict)
    """Those of the function whose body this is."""
    caller: str = ""
    """The label of the node that called that function."""
    is_standard: bool = False
    """Whether the function is ONNX's own, whose nodes mean nothing to the model's author."""

    def run(self, body: Body) -> tuple[Value, ...]:
        """The body's outputs. After an unsupported node it goes on with those that do not depend on it."""
        problems: list[str] = []
        missing: set[str] = set()
        for node in body.nodes:
            try:
                if missing.isdisjoint(node.reads):
                    self._run_node(node)
                    continue
            except Refusals as refusals:
                problems += refusals.problems
            except UnsupportedError as error:
                problems.append(f"node {self._label(node)}: {error}")
            missing.update(node.outputs)
        if problems:
            raise Refusals(problems)
        return tuple(self.values.get(name) for name in body.outputs)

    def _label(self, node: OnnxNode) -> str:
        return self.caller if self.is_standard else f"{node.label} in {self.caller}" if self.caller else node.label

    def _run_node(self, node: OnnxNode) -> None:
        graph, label = building(), self._label(node)
        mark = graph.get_num_nodes()
        try:
            with origin(f"ONNX {label}"), np.errstate(all="ignore"):
                results = self._translate(node, label)
                outputs = tuple(results if isinstance(results, list) else [results])
                outputs = self._settle(node, outputs[: len(node.outputs)], mark)
        except NeedsValues as needs:
            needs.__notes__ = getattr(needs, "__notes__", [f"node {label}"])
            raise
        except UnsupportedError:
            raise
        except (Error, ValueError, IndexError, ArithmeticError, MemoryError) as error:  # Attributes that do not fit.
            raise _error_of(label, error) from error
        if any(node.outputs[len(outputs) :]):
            raise GraphError(f"node {label} has {count(len(node.outputs), 'output')}, but gives {len(outputs)}")
        self.values.update((name, value) for name, value in zip(node.outputs, outputs, strict=False) if name)

    def _translate(self, node: OnnxNode, label: str) -> Any:
        meaning = self.library.resolve(node, self.opsets)
        bound = {
            name: self.attributes.get(each.reference) if each.reference else each
            for name, each in node.attributes.items()
        }
        attributes = {name: each for name, each in bound.items() if each is not None}
        if problems := [f"node {label}: {each}" for each in objections(node, attributes, meaning)]:
            raise Refusals(problems)
        inputs = [self.values.get(name) for name in node.inputs]
        if isinstance(meaning, Function):
            return self._call(meaning, inputs, attributes, label, is_standard=False)
        if not isinstance(meaning, Standard):
            return _as_outputs(meaning(*_operands(inputs), **self._plain(attributes)), len(node.outputs))
        if meaning.translator is not None:
            site = Site(meaning.schema.since_version, node.outputs, node.source)
            return meaning.translator(site, inputs, self._plain({**meaning.defaults, **attributes}))
        function = function_of(meaning.schema, node, attributes, inputs, self.opsets[node.domain])
        return self._call(function, inputs, {**meaning.defaults, **attributes}, label, is_standard=True)

    def _plain(self, attributes: Mapping[str, Attribute]) -> dict[str, Any]:
        values = {name: each.value for name, each in attributes.items()}
        return {name: Subgraph(value, self) if isinstance(value, Body) else value for name, value in values.items()}

    def _call(
        self, function: Function, inputs: Sequence[Value], given: Mapping[str, Attribute], label: str, is_standard: bool
    ) -> list[Value]:
        values = ChainMap(dict(zip(function.body.inputs, inputs, strict=False)))
        opsets, attributes = {**self.opsets, **function.opsets}, {**function.attributes, **given}
        return list(Scope(self.library, opsets, values, attributes, label, is_standard).run(function.body))

    def _settle(self, node: OnnxNode, outputs: tuple[Any, ...], mark: int) -> tuple[Value, ...]:
        """What a translator gave, as values. The nodes from `mark` on are its own."""
        graph = building()
        added = [graph.get_node_by_id(id) for id in range(mark, graph.get_num_nodes())]
        contents = [item.content if isinstance(item, Tensor) else item for item in tensors_of(outputs)]
        results = [content for content in contents if isinstance(content, Node)]
        folded = None
        if all(each.graph is graph and each.id >= mark for each in results):
            folded = _fold_formulas(added, results) if any(map(has_formulas, added)) else _fold(added)
        if folded is not None:
            graph.truncate_to(mark)
        parents = [tensor for name in node.reads for tensor in tensors_of(self.values.get(name))]
        parents += [_DRAW] if any(Effect.RANDOM in each.effects for each in added) else []

        def settle(item: Any) -> Tensor:
            content = item.content if isinstance(item, Tensor) else item
            if isinstance(content, Node) and folded is not None:
                return Tensor(folded[content])
            if isinstance(content, Node) and None in content.shape:
                return Tensor(with_named_sizes(content), tuple(parents))
            if isinstance(item, Tensor):
                return item
            return Tensor(item, tuple(parents)) if isinstance(item, Node) else Tensor(np.asarray(item))

        return map_tensors(settle, outputs)


def _error_of(label: str, error: Exception) -> GraphError:
    """Names the ONNX node in the message, unless that names one already."""
    if isinstance(error, Error) and error.origin.startswith("ONNX "):
        return GraphError(str(error)).located(error.node, error.origin, error.cause)
    return GraphError(f"node {label}: {error}").located(None, f"ONNX {label}", str(error))


def _fold(nodes: Sequence[Node]) -> dict[Node, Any] | None:
    """The values of the nodes, if they follow from each other alone. A failing check is left for the run."""
    own = set(nodes)
    for node in nodes:
        if node.op == "Input" or node.effects & ~Effect.FAILS or not own.issuperset(node.operands):
            return None
        if node.definition.is_custom or not has_fixed_sizes(node) or element_count(node.type) > _limit(node):
            return None
        broadcasts = (operand for operand in node.operands if operand.op == "BroadcastTo")
        if any(element_count(each.type) > limits.folded_elements for each in broadcasts):  # Free only until read.
            return None
    walk, values = NumpyWalk(None), {}  # type: ignore[var-annotated]
    try:
        for node in nodes:
            walk.node = node
            values[node] = walk.apply(node, [values[operand] for operand in node.operands])
    except RunError:
        return None
    return {node: np.asarray(value) for node, value in values.items() if isinstance(node.type, ArrayType)}


def _fold_formulas(nodes: Sequence[Node], results: Sequence[Node]) -> dict[Node, Any] | None:
    """`_fold` for integers that follow from open sizes."""
    values: dict[Node, Any] = {}
    for node in nodes:
        values[node] = formulas_of(node, values.get)
        if values[node] is None or node.scalar.is_float:
            return None
    return {node: as_content(values[node], node.scalar) for node in results}


def _limit(node: Node) -> float:
    return math.inf if node.op in ("Constant", "BroadcastTo") else limits.folded_elements // _FOLDED_SHARE


def _operands(inputs: Sequence[Value]) -> list[Any]:
    """Gives a user's op its operands. A sequence is a tuple of nodes, and absent inputs at the end are left out."""
    operands = [map_tensors(lambda tensor: tensor.node, value) for value in inputs]
    while operands and operands[-1] is None:
        operands.pop()
    return operands


def _as_outputs(result: Any, wanted: int) -> list[Node]:
    is_several = isinstance(result, tuple | list) or (isinstance(result, Node) and isinstance(result.type, TupleType))
    nodes = list(result) if is_several else [result]
    if not all(isinstance(node, Node) and None not in node.shape for node in nodes[:wanted]):
        raise GraphError("the supplied operator must give arrays of known shapes; check its shape function")
    return nodes
