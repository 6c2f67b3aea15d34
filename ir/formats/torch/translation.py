"""Walking a decomposed program, and checking each result against what PyTorch has recorded."""

import contextlib
import functools
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.errors import Error, UnsupportedError, count
from ir.formats.torch import operators  # noqa: F401  Importing them fills the table.
from ir.formats.torch.sizes import NoFormula, Sizes
from ir.formats.torch.table import RECORDED, TRANSLATORS, Site, name_of
from ir.formats.torch.tensors import scalar_of
from ir.types import ArrayType
from ir.types.formulas import Formula, evaluate

Supplied = Mapping[str, Callable[..., Any]]
"""A user's functions of nodes, by operator: "namespace::name"."""

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_PROBLEMS_SHOWN = 20


def place_of(node: fx.Node) -> str:
    """Gives the module's path, and the innermost line that is not PyTorch's own."""
    path, _ = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    line = f", {os.path.basename(own[-1][0])}:{own[-1][1]}" if own else ""
    name = name_of(node.target) if callable(node.target) else node.name
    return f"{name} in '{path}.'{line}" if path else f"{name}{line}"


def refusal(name: str, problems: Iterable[tuple[fx.Node, str]]) -> UnsupportedError:
    lines = list(dict.fromkeys(f"\n  {place_of(node)}: {problem}" for node, problem in problems))
    more = f"\n  and {len(lines) - _PROBLEMS_SHOWN} more" if len(lines) > _PROBLEMS_SHOWN else ""
    return UnsupportedError(f"{name} has {count(len(lines), 'problem')}:{''.join(lines[:_PROBLEMS_SHOWN])}{more}")


class Translation:
    def __init__(self, graph: Graph, sizes: Sizes, supplied: Supplied, max_steps: int | None) -> None:
        self._graph, self._sizes, self._supplied, self._max_steps = graph, sizes, supplied, max_steps
        self.problems: list[tuple[fx.Node, str]] = []
        """All that could not be translated. Zeros stand in for those results, so that the walk finds the others."""

    def run(self, module: fx.GraphModule, inputs: Sequence[Any], kept: Sequence[int] | None = None) -> list[Any]:
        """Gives the results, or those at the positions in `kept`. An input may be a function that makes it."""
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        returned: Any = module.graph.output_node().args[0]
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        results = results if kept is None else [results[position] for position in kept]
        for node in _needed(module.graph, results):
            with origin(place_of(node.args[0] if node.target is operator.getitem else node)):
                values[node] = self._value(module, node, values)
        return list(fx.node.map_arg(results, values.__getitem__))

    def _value(self, module: fx.GraphModule, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        if node.op == "get_attr":
            body = operator.attrgetter(str(node.target))(module)
            return functools.partial(self.run, body)
        try:
            if node.op == "placeholder":
                value = values[node]
            elif any(values[each] is NotImplemented for each in node.all_input_nodes):
                return self._stand_in(node.meta.get("val"))
            else:
                value = self._translated(node, *fx.node.map_arg((node.args, node.kwargs), values.__getitem__))
            return self._checked(value() if callable(value) else value, node.meta.get("val"))
        except NoFormula:
            self.problems.append((node, "its size has no formula; export with fixed sizes"))
        except Error as error:
            self.problems.append((node, error.cause))
        return self._stand_in(node.meta.get("val"))

    def _translated(self, node: fx.Node, args: Any, keywords: Any) -> Any:
        target, name = node.target, name_of(node.target)
        if target is operator.getitem:
            return args[0][args[1]]
        if isinstance(recorded := node.meta.get("val"), torch.SymInt) and self._sizes.is_from_inputs(recorded):
            with contextlib.suppress(NoFormula):
                return self._sizes.of(recorded)
        if isinstance(target, torch._ops.OpOverload):
            args, keywords = _with_defaults(target, args, keywords)
            if (supplied := self._supplied.get(target._schema.name)) is not None:
                result = supplied(*args, **keywords)
                return result.unpack() if isinstance(result, Node) else result
            keywords = {key: value for key, value in keywords.items() if key not in RECORDED}
        if name not in TRANSLATORS:
            is_op = isinstance(target, torch._ops.OpOverload)
            advice = f"; supply it with operators={{{target._schema.name!r}: ...}}" if is_op else ""
            raise UnsupportedError(f"this operator is not supported{advice}")
        return TRANSLATORS[name](Site(node, self._graph, self._sizes, self._max_steps), *args, **keywords)

    def _checked(self, value: Any, recorded: Any) -> Any:
        """A member of a tuple is checked by the node that takes it."""
        if not isinstance(recorded, torch.Tensor):
            self._sizes.learn(recorded, value)
            return value
        if not isinstance(value, Node) or not isinstance(value.type, ArrayType):
            raise UnsupportedError(f"expected a tensor, and its translation gives {type(value).__name__}")
        shape = [self._dim(*pair) for pair in zip(value.shape, recorded.shape, strict=False)]
        if value.dtype is not scalar_of(recorded.dtype) or value.ndim != recorded.ndim or None in shape:
            wanted = f"{recorded.dtype}{list(recorded.shape)}"
            raise UnsupportedError(f"PyTorch has recorded {wanted}, and its translation gives {value.type}")
        return value if tuple(shape) == value.shape else value.reshape(shape)

    def _dim(self, found: Any, recorded: Any) -> Any:
        """Gives PyTorch's spelling, which its guards have made simpler, or None if that is another size."""
        self._sizes.learn(recorded, found)
        try:
            wanted = self._sizes.of(recorded)
        except NoFormula:
            return found
        ours, theirs = evaluate(found, self._sizes.hints), evaluate(wanted, self._sizes.hints)
        if isinstance(ours, Formula) or isinstance(theirs, Formula):
            return found
        return wanted if ours in (None, theirs) else None

    def _stand_in(self, recorded: Any) -> Any:
        if isinstance(recorded, tuple | list):
            return list(map(self._stand_in, recorded))
        with contextlib.suppress(NoFormula, Error):
            if isinstance(recorded, torch.Tensor):
                shape = tuple(map(self._sizes.of, recorded.shape))
                return self._graph.zeros(ArrayType(shape, scalar_of(recorded.dtype)))
        return NotImplemented


def _needed(graph: fx.Graph, results: Sequence[Any]) -> list[fx.Node]:
    """Gives the nodes that lead to a result or to a check, in their order."""
    needed = {each for each in results if isinstance(each, fx.Node)}
    for node in reversed(graph.nodes):
        if node in needed or (node.op == "call_function" and _has_effect(node)):
            needed.update([node], node.all_input_nodes)
    return [node for node in graph.nodes if node in needed]


def _has_effect(node: fx.Node) -> bool:
    name = name_of(node.target)
    if name == "higher_order::with_effects":  # Our factorisations have checks of their own.
        return name_of(node.args[1]) != "_linalg_check_errors"
    return name.startswith(("_assert_scalar", "_assert_async"))


def _with_defaults(op: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    declared = op._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | dict(keywords)
    values = {each.name: given.get(each.name, each.default_value) for each in declared}
    return [values.pop(each.name) for each in declared if not each.kwarg_only], values
