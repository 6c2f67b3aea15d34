"""`Einsum`: sums of products in Einstein's notation, as a chain of batched matrix products."""

import inspect
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import opt_einsum

from ir.core.node import Node
from ir.core.registry.operation import Attrs
from ir.core.registry.signature import SignatureOp, composite
from ir.core.registry.table import register
from ir.core.registry.traits import Trait
from ir.errors import GraphError, brief, count
from ir.ops.common import common_scalar
from ir.padding.padder import Padder
from ir.padding.values import Padded
from ir.types import ArrayType, Dim, Shape, Type
from ir.types.dimensions import broadcast, merge, sizes

Labels = list[str]
Term = tuple[Node, Labels]
"""An operand, and a label for each of its axes."""

_PART = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_TYPICAL_SIZE = 128
"""What a symbolic size counts as when the contractions are ordered."""


class _EquationFirst(SignatureOp):
    """An op that is called as `numpy.einsum` is, or as a method of its first operand."""

    __signature__ = inspect.Signature(
        [
            inspect.Parameter("equation", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=str),
            inspect.Parameter("operands", inspect.Parameter.VAR_POSITIONAL, annotation="Operand"),
        ],
        return_annotation="Node",
    )

    def signature(self) -> str:
        return "equation, *operands"

    def split_arguments(self, args: Sequence[Any], keywords: Attrs) -> tuple[list[Any], Attrs]:
        equations = [each for each in args if isinstance(each, str)]
        if len(equations) + ("equation" in keywords) != 1:
            raise GraphError('einsum takes one equation and then the operands, as in einsum("ij,jk->ik", a, b)')
        operands = [each for each in args if not isinstance(each, str)]
        return operands, {**keywords, "equation": equations[0]} if equations else keywords


def _einsum_type(*operands: ArrayType, equation: str) -> Type:
    """`numpy.einsum`, as in `einsum("bij,bjk->bik", a, b)`. Integers wrap, and on bits a sum is a parity.

    A label is a letter, and `...` stands for the other axes. Without `->`, the result has those axes and then the
    letters that occur once, in ASCII order. All that the result lacks is summed, even `...`. A size of 1 broadcasts
    against another operand's, and a label that one operand repeats takes its diagonal. `opt_einsum` chooses the order
    in which three or more operands are contracted.
    """
    given, wanted = _parse(equation, [operand.shape for operand in operands])
    dims = _label_dims(given, [operand.shape for operand in operands])
    return ArrayType(tuple(dims[label] for label in wanted), common_scalar(*operands))


einsum = register(
    _EquationFirst("Einsum", _einsum_type, traits=Trait.HALF_INSIDE | Trait.NEVER_MEANS_TO_WRAP | Trait.COMPLEX)
)


def _parse(equation: str, shapes: Sequence[Shape]) -> tuple[list[Labels], Labels]:
    """The labels of each operand, and those of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    if not all(_PART.fullmatch(part) for part in (*parts, right)):
        raise GraphError(f"expected an equation of letters and `...`, such as 'ij,jk->ik', got {brief(equation)}")
    if len(parts) != len(shapes):
        raise GraphError(f"the equation {brief(equation)} takes {count(len(parts), 'operand')}, got {len(shapes)}")
    given, widest = [], 0
    for position, (part, shape) in enumerate(zip(parts, shapes, strict=True)):
        spare = len(shape) - len(part.replace("...", ""))
        given.append(_labels(part, spare))
        widest = max(widest, spare)
        if len(given[-1]) != len(shape):
            raise GraphError(f"the labels {brief(part)} do not fit operand {position}, of rank {len(shape)}")
    once = sorted(letter for letter, times in Counter(left).items() if times == 1 and letter.isalpha())
    wanted = _labels(right if arrow else "..." + "".join(once), widest)
    for label in wanted:
        if wanted.count(label) > 1:
            raise GraphError(f"the result of {brief(equation)} repeats the label {label!r}")
        if not any(label in labels for labels in given):
            raise GraphError(f"the result of {brief(equation)} has the label {label!r}, but no operand does")
    return given, wanted


def _labels(part: str, spare: int) -> Labels:
    """The axes that an ellipsis stands for are numbered from its end, so that they broadcast."""
    before, ellipsis, after = part.partition("...")
    numbered = [f"...[{axis}]" for axis in range(-spare, 0)] if ellipsis else []
    return [*before, *numbered, *after]


def _label_dims(given: Sequence[Labels], shapes: Sequence[Shape]) -> dict[str, Dim]:
    found: dict[str, list[Shape]] = defaultdict(list)
    for labels, shape in zip(given, shapes, strict=True):
        for label in dict.fromkeys(labels):
            own = [dim for each, dim in zip(labels, shape, strict=True) if each == label]
            found[label].append((merge(own, f"the sizes of the diagonal {label!r}"),))
    for label, each in found.items():
        merge([dim for (dim,) in each if dim != 1], f"the sizes of the label {label!r}")
    return {label: broadcast(*each)[0] for label, each in found.items()}


@composite(einsum)
def _einsum(*operands: Node, equation: str) -> Node:
    given, wanted = _parse(equation, [operand.shape for operand in operands])
    dims = _label_dims(given, [operand.shape for operand in operands])
    terms = [_without_repeats(_without_broadcasts(term, dims)) for term in zip(operands, given, strict=True)]
    for positions in _order(terms, wanted, dims):
        chosen = [terms[position] for position in sorted(positions)]
        terms = [term for position, term in enumerate(terms) if position not in positions]
        while len(chosen) > 1:
            needed = {*wanted, *(label for _, labels in terms + chosen[2:] for label in labels)}
            chosen[:2] = [_contract(chosen[0], chosen[1], needed)]
        terms += chosen
    result, labels = _summed(terms[0], wanted)
    return result.permute_axes([labels.index(label) for label in wanted])


def _order(terms: Sequence[Term], wanted: Labels, dims: Mapping[str, Dim]) -> Sequence[Collection[int]]:
    """For each step, the positions of the terms that it replaces by one at the end."""
    if len(terms) < 3:
        return [range(len(terms))]
    estimates = {label: dim if isinstance(dim, int) else _TYPICAL_SIZE for label, dim in dims.items()}
    return opt_einsum.paths.auto([frozenset(labels) for _, labels in terms], frozenset(wanted), estimates)


def _without_broadcasts(term: Term, dims: Mapping[str, Dim]) -> Term:
    """Drops each axis of size 1 whose label has another size elsewhere."""
    a, labels = term
    kept = [label for label, dim in zip(labels, a.shape, strict=True) if dim == dims[label]]
    return a.reshape([dims[label] for label in kept]), kept


def _without_repeats(term: Term) -> Term:
    """Takes the diagonal for each label that recurs."""
    a, labels = term
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(repeated)
        pair = [first, labels.index(repeated, first + 1)]
        others, side = [axis for axis in range(len(labels)) if axis not in pair], sizes(a.shape)[first]
        square = a.permute_axes(others + pair).reshape([*(a.shape[axis] for axis in others), side * side])
        a, labels = square[..., :: side + 1], [*(labels[axis] for axis in others), repeated]
    return a, labels


def _summed(term: Term, needed: Collection[str]) -> Term:
    a, labels = term
    spent = [axis for axis, label in enumerate(labels) if label not in needed]
    return (a.sum(spent) if spent else a), [label for label in labels if label in needed]


def _contract(first: Term, second: Term, needed: set[str]) -> Term:
    """Makes two terms one, by one batched matrix product."""
    (a, left), (b, right) = _summed(first, needed | set(second[1])), _summed(second, needed | set(first[1]))
    dims = dict(zip(left + right, sizes(a.shape + b.shape), strict=True))
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]

    def grouped(operand: Node, labels: Labels, *groups: Labels) -> Node:
        ordered = operand.permute_axes([labels.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(dims[label] for label in group) for group in groups])

    a, b = grouped(a, left, batch, rows, inner), grouped(b, right, batch, inner, columns)
    labels = batch + rows + columns
    return (a @ b if inner else a * b).reshape([dims[label] for label in labels]), labels


@einsum.rule("padding")
def _padded_einsum(p: Padder, *operands: Padded, equation: str) -> Node:
    given, wanted = _parse(equation, [operand.shape for operand in operands])
    spent = ([axis for axis, label in enumerate(labels) if label not in wanted] for labels in given)
    return p.apply(*(operand.filled(0, axes) for operand, axes in zip(operands, spent, strict=True)))
