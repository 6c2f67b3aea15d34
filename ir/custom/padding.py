"""The padding rules that a user may declare for a custom op."""

from typing import Any, Literal, TypeVar

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.errors import DefinitionError, brief
from ir.padding.padder import Padder
from ir.padding.rules import PaddingRule
from ir.padding.sizes import NoRule
from ir.padding.values import Padded
from ir.types import ArrayType
from ir.types.dimensions import dims_of
from ir.types.formulas import Formula

Padding = Literal["elementwise", "rows"] | float | None
AnyOp = TypeVar("AnyOp", bound=Op)


def with_padding(op: AnyOp, padding: Padding) -> AnyOp:
    if padding in ("elementwise", "rows"):
        op.rule("padding")(_on_copies if padding == "elementwise" else _by_rows)
    elif isinstance(padding, int | float):
        op.rule("padding")(_filling(padding))
    elif padding is not None:
        raise DefinitionError(f'{op.name}: padding: expected "elementwise", "rows" or a number, got {brief(padding)}')
    return op


def _require_arrays(p: Padder, operands: tuple[Padded, ...]) -> None:
    if not all(isinstance(each.type, ArrayType) for each in operands if each.is_padded()):
        raise NoRule("its rule is only for operands that are arrays")
    given = dims_of(each.type for each in operands)
    if any(isinstance(dim, Formula) and dim not in given for dim in dims_of([p.type])):
        raise NoRule("each padded size of its result must be an operand's")


def _on_copies(p: Padder, *operands: Padded, **attrs: Any) -> Node:
    """The padding repeats true elements, so the kernel meets nothing that it would not meet anyway."""
    _require_arrays(p, operands)
    for dim in dims_of(each.type for each in operands):
        if isinstance(dim, Formula):
            p.sizes.assume(dim - 1, "at least one element")
    return p.apply(*(each.repeating(range(each.rank)) if each.is_padded() else each for each in operands))


def _by_rows(p: Padder, *operands: Padded, **attrs: Any) -> Node:
    for of in (p.type, *(each.type for each in operands)):
        if not all(leaf.with_shape(leaf.shape[1:]).is_concrete for leaf in of.leaves()):
            raise NoRule("only the first axes of its arrays may be padded")
    return _on_copies(p, *operands)


def _filling(number: float) -> PaddingRule:
    def rule(p: Padder, *operands: Padded, **attrs: Any) -> Node:
        _require_arrays(p, operands)
        return p.apply(*(each.filled(number) if each.is_padded() else each for each in operands))

    return rule
