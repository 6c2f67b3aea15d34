"""What the message-passing ops share: the order of their operands, and the checks of their indices."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Attrs, Effect
from ir.core.registry.signature import SignatureOp
from ir.execution.walk import Walk
from ir.ops.common import constant_of, fails_unless_in_range, in_range
from ir.ops.edges import Edges, Place, Tiles
from ir.types import ArrayType, Dim, ScalarType, Type
from ir.values import Array, Value

MessageOp = Literal["add", "sub", "mul", "div"]
ReduceOp = Literal["sum", "mean", "max", "min"]


class EdgeOp(SignatureOp):
    """An op whose operands are features, then indices, then optionally a mask and the tiles of prepared edges."""

    def __init__(
        self,
        name: str,
        type_rule: Callable[..., Type],
        places: tuple[Place, ...],
        into: Place,
        reduce_op: ReduceOp = "sum",
        **options: Any,
    ) -> None:
        super().__init__(name, type_rule, effects=self._effects_of, **options)
        self.places = places
        """What the rows of each feature operand stand for."""
        self.into = into
        self.index_names = self._fixed[len(places) :]
        self._reduce_op = reduce_op

    @property
    def __signature__(self) -> inspect.Signature:
        whole, kind = super().__signature__, inspect.Parameter
        own = [
            each.replace(kind=kind.POSITIONAL_OR_KEYWORD)
            for each in whole.parameters.values()
            if each.name != "optional"
        ]
        return whole.replace(
            parameters=[*own, kind("edge_mask", kind.KEYWORD_ONLY, default=None, annotation="Operand")]
        )

    def signature(self) -> str:
        return super().signature().replace(", [optional]", "") + ", edge_mask=None"

    def split_arguments(self, args: Sequence[Any], keywords: Attrs) -> tuple[list[Any], Attrs]:
        keywords, fixed = dict(keywords), len(self._fixed)
        optional = [given for name in ("edge_mask", "tiles") if (given := keywords.pop(name, None)) is not None]
        if len(args) < fixed:
            return super().split_arguments(args, {"optional": optional, **keywords})
        return super().split_arguments([*args[:fixed], optional, *args[fixed:]], keywords)

    def literal_scalar(self, position: int, known: Sequence[Type | None], attrs: Attrs) -> ScalarType | None:
        if position < len(self.places):
            return super().literal_scalar(position, known, attrs)
        indices = known[len(self.places) : len(self._fixed)] if position < len(self._fixed) else ()
        return next((other.scalar for other in indices if isinstance(other, ArrayType)), None)

    def reduce_op(self, node: Node) -> ReduceOp:
        return node.attrs.get("reduce_op", self._reduce_op)

    def read(self, node: Node, operands: Sequence[Value]) -> tuple[list[Array], Edges]:
        """The features, each with the result's rank, and the edges."""
        given, rank = len(self.places), len(node.shape)
        features = [a.reshape(a.shape[0], *[1] * (rank - a.ndim), *a.shape[1:]) for a in operands[:given]]
        *source, target = (a.reshape(a.shape[0]) for a in operands[given : len(self._fixed)])
        optional = operands[len(self._fixed) :]
        mask = next((a.reshape(a.shape[0]) for a in optional if not isinstance(a, tuple)), None)
        tiles = [Tiles(*side) for a in optional if isinstance(a, tuple) for side in a]
        return features, Edges(source[0] if source else None, target, mask, *tiles)

    def limits(self, node: Node) -> list[tuple[Dim, str]]:
        """Gives, for each index operand, the number of rows that it chooses from, and what has them."""
        rows = {place: a.shape[0] for place, a in zip(self.places, node.operands, strict=False)}
        if "source" not in rows:
            segments = node.attrs["num_segments"]
            return [(segments, f"a num_segments of {segments}")]
        source = rows["source"], f"the {rows['source']} rows of x"
        if "target" in rows:
            return [source, (rows["target"], f"the {rows['target']} rows of y")]
        return [source, (node.shape[0], f"the {node.shape[0]} rows of the result, which out_size sets")]

    def divides_integers(self, node: Node) -> bool:
        return node.attrs.get("message_op") == "div" and not node.scalar.is_float

    def check_indices(self, walk: Walk, edges: Edges) -> None:
        indices = [index for index in (edges.source, edges.target) if index is not None]
        for name, index, (rows, what) in zip(self.index_names, indices, self.limits(walk.node), strict=True):
            ok = in_range(index, rows)
            message = f"{name} holds {{value}}, which is out of range for {what}"
            walk.check(ok if edges.mask is None else ok | ~edges.mask, message, index)

    def check_divisor(self, walk: Walk, y: Array, edges: Edges) -> None:
        if 0 in y.shape or 0 in walk.shape[1:]:
            return
        ok = (y != 0).all(tuple(range(1, y.ndim)))
        if self.places[1] == "target":
            ok = walk.take(ok, walk.xp.clip(edges.target.astype(np.int32), 0, y.shape[0] - 1), 0)
        walk.check(ok if edges.mask is None else ok | ~edges.mask, "integer division by zero: y holds 0")

    def _effects_of(self, node: Node) -> Effect:
        effects = Effect.PURE
        for index, (rows, _) in zip(node.operands[len(self.places) :], self.limits(node), strict=False):
            effects |= fails_unless_in_range(index, rows)
        if self.divides_integers(node) and ((y := constant_of(node.operands[1])) is None or not y.all()):
            return Effect.FAILS
        return effects


def checked_operands(walk: Walk, operands: Sequence[Value]) -> tuple[EdgeOp, list[Array], Edges]:
    """How the rule of every backend begins."""
    op = walk.node.definition
    assert isinstance(op, EdgeOp)
    features, edges = op.read(walk.node, operands)
    op.check_indices(walk, edges)
    if op.divides_integers(walk.node):
        op.check_divisor(walk, features[1], edges)
    return op, features, edges
