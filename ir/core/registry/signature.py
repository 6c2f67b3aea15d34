"""Ops described by the signature of their type rule.

The rule's positional parameters are the operands, annotated with the kind of type that each must have; trailing
ones that default to None are optional. Its keyword-only parameters are the attributes, annotated with their Python
types. Its docstring is the op's.
"""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, Self, get_args

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.attributes import as_amount, coercion_for
from ir.core.registry.op import Op
from ir.core.registry.operation import Attrs
from ir.core.registry.table import register
from ir.core.registry.traits import Trait
from ir.errors import GraphError, count, suggest
from ir.types import ArrayType, Dim, ScalarType, TupleType, Type, VectorType, as_dim, as_items, bit
from ir.types.dimensions import without_long_formulas

Bits = Annotated[ArrayType, "bits"]
"""An operand of `bit` elements."""
Indices = Annotated[ArrayType, "indices"]
"""An operand of 8- to 64-bit integers."""
Ints = tuple[int, ...]
Length = Annotated[Dim, as_dim]
"""An attribute that is a size, which may be open."""
Dims = tuple[Length, ...]
Amount = Annotated[Any, as_amount]
"""An integer of either sign, or a formula of sizes."""
Amounts = tuple[Amount, ...]

_KINDS: dict[Any, tuple[str, Callable[[Type], bool]]] = {
    Type: ("anything", lambda t: True),
    ArrayType: ("a scalar or an array", lambda t: isinstance(t, ArrayType)),
    VectorType: ("a vector", lambda t: isinstance(t, VectorType)),
    TupleType: ("a tuple or a named tuple", lambda t: isinstance(t, TupleType)),
    Bits: ("a scalar or an array of bits", lambda t: isinstance(t, ArrayType) and t.scalar is bit),
    Indices: (
        "integers of at most 64 bits",
        lambda t: isinstance(t, ArrayType) and t.scalar.is_integer and t.scalar.bits <= 64,
    ),
}


class SignatureOp(Op):
    def __init__(self, name: str, type_rule: Callable[..., Type], doc: str | None = None, **options: Any) -> None:
        super().__init__(name, doc or inspect.getdoc(type_rule) or "", **options)
        self.__name__ = self.function_name
        self.type_rule = type_rule
        parameters = list(inspect.signature(type_rule, eval_str=True).parameters.values())
        operands = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self._fixed = [p.name for p in operands if p.kind is not p.VAR_POSITIONAL]
        self._rest = next((p.name for p in operands if p.kind is p.VAR_POSITIONAL), None)
        self._optional = [p.name for p in operands if p.default is None]
        self._kinds = [get_args(p.annotation)[0] if p.default is None else p.annotation for p in operands]
        self._attributes = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._subgraphs = [name for name, p in self._attributes.items() if p.annotation is Graph]
        self._coercions = {name: coercion_for(p.annotation) for name, p in self._attributes.items()}
        self._defaults = {name: p.default for name, p in self._attributes.items() if p.default is not p.empty}

    @cached_property
    def __signature__(self) -> inspect.Signature:
        """How `help` and the stub of `ir.ops` show a call."""
        operand = partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation="Operand")
        parameters = [operand(name, default=None) if name in self._optional else operand(name) for name in self._fixed]
        if self._rest:
            parameters.append(operand(self._rest, annotation="Iterable[Operand]", default=()))
        parameters += [each.replace(kind=each.POSITIONAL_OR_KEYWORD) for each in self._attributes.values()]
        for position, (before, each) in enumerate(itertools.pairwise(parameters), 1):
            if before.default is not before.empty and each.default is each.empty:  # Which Python allows only by name.
                parameters[position:] = [later.replace(kind=later.KEYWORD_ONLY) for later in parameters[position:]]
                break
        return inspect.Signature(parameters, return_annotation="Node")

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Makes `help` take the op for a function."""
        return self

    def signature(self) -> str:
        operands = [f"{name}=None" if name in self._optional else name for name in self._fixed]
        operands += [f"[{self._rest}]"] if self._rest else []
        attrs = [f"{name}={self._defaults.get(name, ...)!r}" for name in self._attributes]
        return ", ".join([*operands, *attrs]).replace("=Ellipsis", "=...")

    @property
    def operand_counts(self) -> tuple[int, float]:
        """The fewest and the most."""
        return len(self._fixed) - len(self._optional), math.inf if self._rest else len(self._fixed)

    @property
    def attribute_names(self) -> list[str]:
        return list(self._attributes)

    def defaults(self) -> Attrs:
        return self._defaults

    def subgraph_attributes(self) -> list[str]:
        return self._subgraphs

    def split_arguments(self, args: Sequence[Any], keywords: Attrs) -> tuple[list[Any], Attrs]:
        names = [*self._fixed, *([self._rest] if self._rest else []), *self._attributes]
        if "axis" in keywords and "axes" in self._attributes and "axes" not in keywords:  # As NumPy spells it.
            keywords = {"axes" if name == "axis" else name: value for name, value in keywords.items()}
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or given.keys() & keywords.keys():
            raise GraphError(f"{self.function_name}({self.signature()}) got too many arguments")
        given.update(keywords)
        absent = [name for name in self._optional if given.get(name) is None]
        given = {name: item for name, item in given.items() if name not in absent}
        present = self._fixed[: len(self._fixed) - len(absent)]
        if missing := [name for name in present if name not in given]:
            raise GraphError(f"{self.function_name}({self.signature()}) is missing the operand {missing[0]!r}")
        operands = [given.pop(name) for name in present]
        if self._rest:
            operands += as_items(given.pop(self._rest, ()), f"nodes for {self._rest!r}")
        return operands, given

    def _kind(self, position: int) -> Any:
        return self._kinds[min(position, len(self._kinds) - 1)] if self._kinds else Type

    def literal_scalar(self, position: int, known: Sequence[Type | None], attrs: Attrs) -> ScalarType | None:
        kind = self._kind(position)
        if kind is not ArrayType:
            return bit if kind == Bits else None
        peers = (t for i, t in enumerate(known) if isinstance(t, ArrayType) and self._kind(i) is ArrayType)
        return next((peer.scalar for peer in peers), None)

    def check(self, graph: Graph, operands: Sequence[Node], attrs: Attrs) -> tuple[dict[str, Any], Type]:
        least = len(self._fixed) - len(self._optional)
        if len(operands) < least or (len(operands) > len(self._fixed) and not self._rest):
            prefix = "at least " if self._rest else f"{least} to " if self._optional else ""
            wanted = prefix + count(len(self._fixed), "operand")
            raise GraphError(f"expected {wanted}, got {len(operands)}")
        for position, operand in enumerate(operands):
            description, accepts = _KINDS[self._kind(position)]
            if not accepts(operand.type):
                name = repr(self._fixed[position]) if position < len(self._fixed) else position
                hint = "; convert it with array_to_vector" if self._kind(position) is VectorType else ""
                raise GraphError(f"operand {name} must be {description}, got {operand.type}{hint}")
        complete = self._complete(attrs) if attrs or self._attributes else {}
        types = [operand.type for operand in operands]
        self._require_usual(types)
        result = self.type_rule(*types, **complete)
        self._require_usual([result])
        return complete, without_long_formulas(result)

    @cached_property
    def _takes(self) -> Trait:
        """Its traits, with those for rare types if it does not compute."""
        moves = Trait.IDENTITY | Trait.REARRANGES | Trait.SELECTS | Trait.FREE
        return Trait.COMPLEX | Trait.NARROW if self.traits & moves or self._subgraphs else self.traits

    def _require_usual(self, types: Sequence[Type]) -> None:
        for of in types:
            if of.has_complex and Trait.COMPLEX not in self._takes:
                raise GraphError(f"the op takes no complex numbers, got {of}; apply it to .real and .imag")
            if of.has_narrow and Trait.NARROW not in self._takes:
                raise GraphError(f"a narrow type is only for storage, got {of}; cast it to a wider one")

    def _complete(self, attrs: Attrs) -> dict[str, Any]:
        for name in attrs:
            if name not in self._attributes:
                raise GraphError(f"there is no attribute {name!r}{suggest(name, self._attributes)}")
        complete = {}
        for name, coerce in self._coercions.items():
            if name not in attrs and name not in self._defaults:
                raise GraphError(f"the attribute {name!r} is missing")
            try:
                complete[name] = coerce(attrs[name]) if name in attrs else self._defaults[name]
            except GraphError as error:
                raise GraphError(f"attribute {name!r}: {error}") from None
        return complete


def primitive(name: str, **options: Any) -> Callable[[Callable[..., Type]], SignatureOp]:
    """A decorator that registers the op with this type rule. Give it rules with `@op.rule(backend)`."""
    return lambda type_rule: register(SignatureOp(name, type_rule, **options))


def composite(op: Op) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that gives an op its body in other ops, which every backend without a rule for it runs."""

    def decorate(build: Callable[..., Any]) -> Callable[..., Any]:
        op.build = build
        return build

    return decorate
