"""The interface that every op offers to the builder, the walk and the rewriter."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Attrs, Effect, Operation, attribute_key
from ir.core.registry.table import CUSTOM_PREFIX, is_built_in, lookup
from ir.core.registry.traits import Trait
from ir.core.tracing import graph_of, trace_body
from ir.errors import GraphError, UnsupportedError
from ir.types import Dim, ScalarType, Type
from ir.types.dimensions import substitute
from ir.types.formulas import Formula, evaluate, text_of
from ir.values import Value

Rule = Callable[..., Value]
"""What an op does on one backend: `rule(walk, *operand_values, **attrs)`."""

_BODIES_KEPT = 256


class Op:
    """A kind of node. Calling it on nodes adds one to their graph."""

    is_custom = False
    runs_on_host = False
    """Whether compiled programs run it through a host callback, which an export cannot hold."""
    site: str | None = None
    """Where a user has registered it."""
    has_gradient = False
    """Whether a user has given it a gradient in place of JAX's."""
    specializes_subgraphs = True
    """False if the op gives its subgraphs inputs of its own choice, so that `subgraph_inputs` does not apply."""

    def __init__(
        self,
        name: str,
        doc: str,
        *,
        effects: Effect | Callable[[Node], Effect] = Effect.PURE,
        commutative: bool = False,
        elementwise: bool = False,
        traits: Trait = Trait.NONE,
        function_name: str | None = None,
        subgraph_inputs: Callable[[Sequence[Type]], Sequence[Type]] = list,
    ) -> None:
        self.qualified_name = CUSTOM_PREFIX + name if self.is_custom else name
        """What files call the op."""
        self.name = self.qualified_name if is_built_in(name) else name
        """What nodes call it. It never equals the name of another, built-in op."""
        self.__doc__ = doc
        self.function_name = function_name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
        self.commutative = commutative
        self.elementwise = elementwise
        """Whether each element of the result follows from the operands' elements at its place alone."""
        self.traits = traits
        self.subgraph_inputs = subgraph_inputs
        """The input types of the op's subgraphs, given its operand types."""
        self.rules: dict[str, Rule] = {}
        """By backend: "numpy", "jax", or "any" for a rule that is written against `walk.xp`."""
        self.build: Callable[..., Any] | None = None
        """For a composite: `build(*operand_nodes, **attrs)` spells the op out in other ops."""
        self._effects = effects
        self._cached_body = lru_cache(_BODIES_KEPT)(self._trace_body)

    def signature(self) -> str:
        """The operands and attributes, for the op reference."""
        raise NotImplementedError

    def defaults(self) -> Attrs:
        """The attributes that need not be given, and that the text form leaves out at these values."""
        raise NotImplementedError

    def subgraph_attributes(self) -> list[str]:
        """The attributes that hold graphs, in the order of `add_node`'s graph dependencies."""
        return []

    def map_attributes(self, attrs: Attrs, function: Callable[[Any], Any]) -> dict[str, Any]:
        """The attributes to check a copy of the node with, after a pass has had its say on each value."""
        return {name: function(value) for name, value in attrs.items()}

    def bind_dimensions(self, attrs: Attrs, bindings: Mapping[str, Dim]) -> dict[str, Any]:
        """The attributes to check the node with again, once names stand for these dimensions."""
        return self.map_attributes(attrs, lambda item: _bound(item, bindings))

    def split_arguments(self, args: Sequence[Any], keywords: Attrs) -> tuple[list[Any], Attrs]:
        """Sorts the arguments of a Python call into operands and attributes."""
        raise NotImplementedError

    def flatten_operands(self, operands: Sequence[Any], attrs: Attrs) -> tuple[list[Any], Attrs]:
        """The operands and attributes for the arguments of `custom_op`, in which an input may be a list."""
        return list(operands), attrs

    def literal_scalar(self, position: int, known: Sequence[Type | None], attrs: Attrs) -> ScalarType | None:
        """The scalar type that a Python value adopts as an operand, given the types of the others."""
        raise NotImplementedError

    def check(self, graph: Graph, operands: Sequence[Node], attrs: Attrs) -> tuple[dict[str, Any], Type]:
        """The complete attributes and the result type of a node for `graph`, or a `GraphError`."""
        raise NotImplementedError

    def effects_of(self, node: Node) -> Effect:
        effects = self._effects if isinstance(self._effects, Effect) else self._effects(node)
        for subgraph in node.subgraphs:
            effects |= subgraph.effects
        return effects

    def has_rule(self, backend: str) -> bool:
        return backend in self.rules or "any" in self.rules

    def runs_as_body(self, backend: str) -> bool:
        return self.build is not None and not self.has_rule(backend)

    def body(self, operand_types: Sequence[Type], attrs: Attrs) -> Graph:
        """A composite's body, built once per attributes and operand types."""
        return self._cached_body(tuple(operand_types), _HashedAttrs(attrs))

    def _trace_body(self, operand_types: tuple[Type, ...], hashed: _HashedAttrs) -> Graph:
        build = self.build
        assert build is not None
        return trace_body(lambda *operands: build(*operands, **hashed.attrs), operand_types)

    def rule(self, backend: str) -> Callable[[Rule], Rule]:
        """A decorator that sets what the op does on a backend."""

        def decorate(rule: Rule) -> Rule:
            self.rules[backend] = rule
            return rule

        return decorate

    def with_attrs(self, /, **attrs: Any) -> Operation:
        """The op with some attributes filled in, for `custom_op` and `add_node`."""
        return Operation(self, attrs)

    def __call__(self, /, *args: Any, **keywords: Any) -> Node:
        operands, attrs = self.split_arguments(args, keywords)
        return graph_of([*operands, *attrs.values()], self.function_name).apply_as_written(self, operands, attrs)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_custom and not is_built_in(self.name):
            raise UnsupportedError(f"the op {self.name} exists only in this process; load its file again instead")
        return lookup, (self.qualified_name,)  # Rules are code, so a pickle names the op as a file does.

    def __deepcopy__(self, memo: Any) -> Op:
        return self

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def _bound(value: Any, bindings: Mapping[str, Dim]) -> Any:
    if isinstance(value, Type):
        return substitute(value, bindings)
    if isinstance(value, Formula):
        if (result := evaluate(value, bindings)) is None:
            raise GraphError(f"the size {text_of(value)} is unknown here")
        return result
    if isinstance(value, slice):
        return slice(*_bound((value.start, value.stop, value.step), bindings))
    return tuple(_bound(item, bindings) for item in value) if type(value) is tuple else value


class _HashedAttrs:
    def __init__(self, attrs: Attrs) -> None:
        self.attrs = attrs
        self.key = attribute_key(attrs)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _HashedAttrs) and self.key == other.key
