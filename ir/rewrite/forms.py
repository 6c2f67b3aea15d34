"""The declarative form of a pattern: a Python expression that is parsed, and never run.

`Add(x, 0)` is an op and its operands. A name binds a node, and must bind the same one wherever it recurs; `_` binds
nothing. A number is a constant filled with it. `inner := Exp(x)` names a matched node, `*rest` takes the remaining
operands, `(Add | Subtract)(x, y)` allows either op, and `axis=0` or `axis=name` tests or binds an attribute.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.signature import SignatureOp
from ir.errors import DefinitionError, count, suggest
from ir.rewrite.index import Index

Bindings = dict[str, Any]
Match = tuple[Bindings, tuple[Node, ...]]
"""The names bound so far, and the nodes that ops have matched."""


def _bind(bindings: Bindings | None, name: str | None, value: Any) -> Bindings | None:
    if bindings is None or name is None or name == "_":
        return bindings
    bound = bindings.get(name, value)
    return {**bindings, name: value} if bound is value or bound == value else None


@dataclass(frozen=True)
class _Leaf:
    name: str | None = None
    number: float | None = None
    depth = 0

    @property
    def names(self) -> list[str]:
        return [self.name] if self.name else []

    def admits(self, index: Index, node: Node, user: Node, misses: list[str]) -> bool:
        if self.number is None or index.fill_value(node) == self.number:
            return True
        if node.op == "Constant":
            misses.append(f"a constant is not {self.number}")
        return False

    def extend(self, index: Index, node: Node, match: Match, misses: list[str]) -> list[Match]:
        if (bindings := _bind(match[0], self.name, node)) is None:
            misses.append(f"{self.name} is not the same node each time")
            return []
        return [(bindings, match[1])]


@dataclass(frozen=True)
class Form:
    """An op applied to forms."""

    ops: tuple[str, ...]
    operands: tuple[Form | _Leaf, ...]
    rest: str | None
    required_attrs: dict[str, Any]
    bound_attrs: dict[str, str]
    name: str | None = None

    @property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=0)

    @property
    def names(self) -> list[str]:
        own = [name for name in (self.name, self.rest, *self.bound_attrs.values()) if name]
        return own + [name for operand in self.operands for name in operand.names]

    def faults(self, known: Mapping[str, Op]) -> Iterator[str]:
        """Gives the reasons why it can never match, whatever the graph."""
        for name in self.ops:
            if name not in known:
                yield f"at {name!r}, which is no op{suggest(name, known)}"
            elif isinstance(op := known[name], SignatureOp):
                least, most = op.operand_counts
                if len(self.operands) > most or (len(self.operands) < least and self.rest is None):
                    yield f"at {name} with {count(len(self.operands), 'operand')}; it takes ({op.signature()})"
                for attribute in sorted({*self.required_attrs, *self.bound_attrs}.difference(op.attribute_names)):
                    yield f"at {name}, which has no attribute {attribute!r}{suggest(attribute, op.attribute_names)}"
        for operand in self.operands:
            yield from operand.faults(known) if isinstance(operand, Form) else ()

    def admits(self, index: Index, node: Node, user: Node, misses: list[str]) -> bool:
        """A quick look at an operand, before any is matched in depth."""
        if node.op in self.ops:
            return True
        misses.append(f"an operand of {user.op} is not {' or '.join(self.ops)}")
        return False

    def extend(self, index: Index, node: Node, match: Match, misses: list[str]) -> list[Match]:
        """Each way to extend a match by a node of one of our ops. Near misses are noted in `misses`."""
        operands, arity = node.operands, len(self.operands)
        if len(operands) < arity or (len(operands) > arity and self.rest is None):
            misses.append(f"{node.op} has another number of operands")
            return []
        swaps = node.definition.commutative and len(operands) == arity == 2 and operands[0] is not operands[1]
        found = []
        for order in (operands, operands[::-1]) if swaps else (operands,):
            for form, operand in zip(self.operands, order, strict=False):
                if not form.admits(index, operand, node, misses):
                    break
            else:
                matches = self._bind_node(node, match, misses)
                for form, operand in zip(self.operands, order, strict=False):
                    matches = [longer for each in matches for longer in form.extend(index, operand, each, misses)]
                found += matches
        return found

    def _bind_node(self, node: Node, match: Match, misses: list[str]) -> list[Match]:
        for attribute in (*self.required_attrs, *self.bound_attrs):
            if attribute not in node.attrs:
                raise DefinitionError(f"{node.op} has no attribute {attribute!r}{suggest(attribute, node.attrs)}")
        for attribute, wanted in self.required_attrs.items():
            if node.attrs[attribute] != wanted:
                misses.append(f"{attribute} of {node.op} is not {wanted!r}")
                return []
        bindings = _bind(match[0], self.name, node)
        if self.rest not in (None, "_"):
            bindings = _bind(bindings, self.rest, list(node.operands[len(self.operands) :]))
        for attribute, name in self.bound_attrs.items():
            bindings = _bind(bindings, name, node.attrs[attribute])
        return [] if bindings is None else [(bindings, (*match[1], node))]


def parse_form(source: str) -> Form:
    try:
        form = _parse(ast.parse(f"({source})", mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError) as error:
        raise DefinitionError(f"cannot read the pattern {source!r}: {error}; write one like 'Add(x, 0)'") from None
    if not isinstance(form, Form):
        raise DefinitionError(f"the pattern {source!r} needs an op at its root, as in 'Add(x, 0)'")
    return form


def _parse(tree: ast.expr, name: str | None = None) -> Form | _Leaf:
    match tree:
        case ast.NamedExpr(target=ast.Name(id=label), value=value):
            return _parse(value, label)
        case ast.Name(id=label):
            return _Leaf(label)
        case ast.Call(func=ops, args=operands, keywords=keywords):
            rest = None
            if operands and isinstance(last := operands[-1], ast.Starred) and isinstance(last.value, ast.Name):
                operands, rest = operands[:-1], last.value.id
            bound = {str(k.arg): k.value.id for k in keywords if isinstance(k.value, ast.Name)}
            required = {str(k.arg): _frozen(ast.literal_eval(k.value)) for k in keywords if k.arg not in bound}
            return Form(_op_names(ops), tuple(map(_parse, operands)), rest, required, bound, name)
    if not isinstance(number := ast.literal_eval(tree), int | float):
        raise ValueError(f"{ast.unparse(tree)} is no op, name or number")
    return _Leaf(name, number)


def _op_names(tree: ast.expr) -> tuple[str, ...]:
    match tree:
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return _op_names(left) + _op_names(right)
        case ast.Name() | ast.Attribute():
            return (ast.unparse(tree),)
        case ast.Constant(value=str(name)):
            return (name,)
    raise ValueError(f"{ast.unparse(tree)} is no op name")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
