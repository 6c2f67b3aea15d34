"""The padding rules that many ops share. A rule is `rule(padder, *operands, **attrs)`, and gives a node.

That node may have any sizes that hold the true elements. Operands whose sizes must agree come with equal ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.traits import Trait
from ir.padding.sizes import NoRule
from ir.padding.values import Padded
from ir.types.formulas import Formula

if TYPE_CHECKING:
    from ir.padding.padder import Padder

PaddingRule = Callable[..., Node]
Rule = TypeVar("Rule", bound=PaddingRule)

_KEEP_APART: set[PaddingRule] = set()


def keeps_apart(rule: Rule) -> Rule:
    """Marks a rule under which no cotangent passes between padding and true elements, so that it needs no guards.

    Where a gradient may be taken, every other rule gets zeros in its operands' padding and in its result's cotangent.
    """
    _KEEP_APART.add(rule)
    return rule


def needs_guards(rule: PaddingRule) -> bool:
    return rule not in _KEEP_APART


def rule_of(op: Op) -> PaddingRule | None:
    """Gives the op's own rule, or else the one that follows from what it declares."""
    if "padding" in op.rules:
        return op.rules["padding"]
    if op.elementwise:
        return elementwise
    if op.traits & (Trait.IDENTITY | Trait.FREE):
        return unchanged
    return through_body if op.is_custom and op.build is not None else None


def pads_by(rule: PaddingRule, *ops: Op) -> None:
    for op in ops:
        op.rule("padding")(rule)


def at_capacity(p: Padder, *operands: Padded, **attrs: Any) -> Node:
    """For an op whose true results read only true elements, wherever the axes end."""
    return p.apply(*operands)


@keeps_apart
def unchanged(p: Padder, *operands: Padded, **attrs: Any) -> Node:
    """`at_capacity` for an op that repeats no element and computes nothing."""
    return p.apply(*operands)


@keeps_apart
def through_body(p: Padder, *operands: Padded, **attrs: Any) -> Node:
    """For a composite whose body can be built for open sizes, and then holds for all of them."""
    return p.expand(*operands)


@keeps_apart
def elementwise(p: Padder, *operands: Padded, **attrs: Any) -> Node:
    if p.node.effects:
        return p.expand(*operands)
    return p.apply(*(spread_safely(p, each) for each in operands))


def spread_safely(p: Padder, a: Padded) -> Node:
    """Keeps the cotangent of the result's padding from an operand that broadcasts into it."""
    if not p.is_differentiable or not a.scalar.is_inexact or a.node.op == "Constant":
        return a.node
    spread = [axis for axis in range(-len(p.shape), 0) if axis < -a.rank or not isinstance(a.shape[axis], Formula)]
    live = p.sizes.live(p.shape, spread)
    return a.node if live is None else live.where(a.node, a.node.stop_gradient())


def by_rows(what: str, axes: Iterable[int] = (-1,)) -> PaddingRule:
    """For an op that mixes its operands only along these axes."""

    def rule(p: Padder, *operands: Padded, **attrs: Any) -> Node:
        for each in operands:
            each.require_fixed(axes, what)
        return p.apply(*operands)

    return rule


class Refusal:
    """The decision that an op has no rule."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __call__(self, p: Padder, *operands: Padded, **attrs: Any) -> Node:
        raise NoRule(self.reason)
