"""How many steps a `Loop` takes that counts by its condition, as Keras writes recurrent layers."""

from collections.abc import Iterator, Sequence
from typing import Any

from ir.core.node import Node
from ir.formats.onnx.sizes import elements, is_formula, stand_in
from ir.formats.onnx.symbolic import holds_sizes
from ir.formats.onnx.values import Tensor, Value
from ir.types.formulas import LooseName, evaluate, maximum, minimum

_STEP = LooseName("\0step")
_MARGINS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}


def steps_allowed(
    goes_on: Tensor, number: Node, first: Sequence[Value], before: Sequence[Value], after: Sequence[Value], start: Any
) -> Any:
    """Gives the number of steps, or None unless the condition only compares counters with what stays the same.

    `before` and `after` are the state around the step of this `number`, and `first` is the state before the loop.
    `start` is the formula of the condition there.
    """
    values = _at_step(number, _STEP)
    for initial, old, new in zip(first, before, after, strict=True):
        if not (isinstance(old, Tensor) and isinstance(new, Tensor) and isinstance(initial, Tensor)):
            continue
        if _is_counter(old) and isinstance(stride := elements(new)[0] - elements(old)[0], int):
            values |= _at_step(old.node, elements(initial)[0] + stride * _STEP)
    limits = []
    for comparison in _conjuncts(goes_on.node):
        if elements(comparison) == [1]:
            continue
        if comparison.op not in _MARGINS or not all(map(_is_counter, comparison.operands)):
            return None
        sign, slack = _MARGINS[comparison.op]
        left, right = (evaluate(elements(each)[0], values) for each in comparison.operands)
        margin = sign * (right - left) + slack  # The loop goes on while this is positive.
        initial = evaluate(margin, {_STEP: 0})
        loss = initial - evaluate(margin, {_STEP: 1})
        if not isinstance(loss, int) or loss <= 0 or margin != initial - loss * _STEP or not is_formula(initial):
            return None
        limits.append((initial + loss - 1) // loss + 1)
    if not limits:
        return None
    steps = minimum(*limits)
    is_like_the_others = start == evaluate(evaluate(elements(goes_on)[0], values), {_STEP: -1})
    return maximum(steps, 0) if is_like_the_others else maximum(steps, 1) * start


def _is_counter(given: Tensor | Node) -> bool:
    return given.scalar.is_signed and holds_sizes(given.type) and set(given.shape) <= {1}


def _at_step(node: Node, value: Any) -> dict[str, Any]:
    return dict(zip(stand_in(node), (value, 0), strict=True))


def _conjuncts(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        if (node := pending.pop()).op in ("BitwiseAnd", "Reshape"):
            pending += node.operands
        else:
            yield node
