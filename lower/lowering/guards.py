"""Handing operands to XLA in a form in which it computes the op as written.

Its simplifier treats floats as real numbers. That changes more than the last digit: `ceil(165 / 15)` becomes 12.
"""

import jax

from ir.core.node import Node
from ir.core.registry.traits import Trait
from ir.types import ArrayType
from ir.values import Value
from lower.kernels import reducing
from lower.kernels.barriers import INVERTS_BROADCASTS, barrier, exact_divisor, opaque, stored_everywhere

# Older versions merge ops: `log(exp(x))` to `x`, `x / y / z` to `x / (y * z)`, and the like.
_MERGES_OPS = jax.__version_info__ < (0, 12, 2)
_MERGES_CONSTANTS = jax.__version_info__ < (0, 12)  # `x + 1e8 - 1e8` to `x`, and `x * 1e-30 * 1e-30` to `x * 0`

_MOVES = Trait.IDENTITY | Trait.REARRANGES | Trait.FREE
_MAX_MOVES = 16
"""A search that passes this many ends, and the guard is put in place."""

_DIVISIONS = frozenset(["Divide", "FloorDivide"])
_RING = frozenset(["Add", "Subtract", "Multiply"])
_ROOTS = frozenset(["Log", "Sqrt", "Rsqrt", "Power"])


def guarded_operands(node: Node, operands: list[Value], may_merge: bool) -> list[Value]:
    """The values to give to the rule of an elementwise op. `may_merge` leaves the arithmetic to XLA."""
    if not any(map(_is_float, node.operands)):
        return operands
    if node.op == "Cast" and _undoes_rounding(node):
        return barrier(*operands)
    shape = node.shape
    if reducing.needs_guards():
        pairs = zip(operands, node.operands, strict=True)
        operands = [reducing.spread(value, shape) if _can_have_gradient(each) else value for value, each in pairs]
    if may_merge:
        return operands
    if _MERGES_OPS and _would_merge(node):
        pairs = zip(operands, node.operands, strict=True)
        operands = [opaque(value) if each.operands else value for value, each in pairs]
    if node.op not in _DIVISIONS or (_is_normalisation(node) and not INVERTS_BROADCASTS):
        return operands
    if node.operands[0] is node.operands[1]:  # Computed twice, it may round in two ways, and `x / x` is then not 1.
        (value,) = stored_everywhere(operands[0])
        return [value, value]
    return [operands[0], exact_divisor(operands[1], shape)]


def guarded_result(node: Node, result: Value) -> Value:
    """What the rule of an elementwise op gave, for the ops after it."""
    if _MERGES_CONSTANTS and node.op in _RING and _is_float(node) and any(x.op == "Constant" for x in node.operands):
        return opaque(result)
    return result


def _is_normalisation(quotient: Node) -> bool:
    """The divisor in `x / sum(x)` is a constant only if the whole quotient is."""
    dividend, divisor = quotient.operands
    return divisor.op == "Sum" and divisor.operands[0] is dividend


def _is_float(node: Node) -> bool:
    return isinstance(node.type, ArrayType) and node.scalar.is_float


def _can_have_gradient(node: Node) -> bool:
    return _is_float(node) and node.op != "Constant"


def _undoes_rounding(cast: Node) -> bool:
    """Whether the cast widens what another has narrowed. XLA would drop both, to "keep excess precision"."""
    if cast.scalar.bits <= cast.operands[0].scalar.bits:
        return False
    pending = list(cast.operands)
    seen: set[Node] = set()
    while pending:
        node = pending.pop()
        if node.op == "Cast" and node.operands[0].scalar.bits > node.scalar.bits:
            return True
        if node not in seen and len(seen) < _MAX_MOVES and node.has(_MOVES):
            seen.add(node)
            pending += node.operands
    return len(seen) == _MAX_MOVES


def _would_merge(node: Node) -> bool:
    makers = {operand.op for operand in node.operands}
    if node.op in _DIVISIONS:
        return not makers.isdisjoint(["Divide", "Power", "Exp"])
    return node.op in _ROOTS or (node.op == "Multiply" and makers == {"Exp"})
