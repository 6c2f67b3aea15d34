"""Trees of any comparisons, with missing values, as a `Forest` on columns of integers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.core.node import Node
from ir.formats.onnx.operators.common import require, require_table
from ir.formats.onnx.tensors import NumpyArray
from ir.types import ScalarType, f64, i32, i64

MODES = "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))


@dataclass(frozen=True)
class Trees:
    """Each array has an entry for each branch. A root or a child is a branch, or `~leaf`."""

    roots: NumpyArray
    features: NumpyArray
    modes: NumpyArray
    splits: NumpyArray
    children: NumpyArray
    """Where a true comparison leads, and where a false one does."""
    is_missing_true: NumpyArray
    leaves: NumpyArray
    """What each leaf gives each target."""
    members: Sequence[tuple[float, ...]] = ()
    """The set of each branch that tests for membership."""

    def scores(self, rows: Node, combine: str) -> Node:
        columns, *branches = self._on_integers(rows)
        layouts = list(map(self._layout, self.roots.tolist()))
        grid, leaves = self._grouped([own for _, own in layouts], combine)
        sizes = [max(1, *(len(layout[part]) for layout in layouts)) for part in (0, 1)]
        require_table(grid.size, sizes[0] * 4 + sizes[1] * leaves.shape[1])
        features, limits, children = (np.zeros((len(layouts) + 1, sizes[0], *x.shape[1:]), x.dtype) for x in branches)
        values = np.zeros((len(layouts) + 1, sizes[1], leaves.shape[1]), leaves.dtype)
        places = np.zeros(len(self.modes) + len(leaves), np.int32)
        children[:] = sizes[0]
        for tree, (inner, outer) in enumerate(layouts):
            places[inner], places[~outer] = np.arange(len(inner)), sizes[0] + np.arange(len(outer))
            features[tree, : len(inner)], limits[tree, : len(inner)] = branches[0][inner], branches[1][inner]
            children[tree, : len(inner)], values[tree, : len(outer)] = places[branches[2][inner]], leaves[outer]
        operands = [ops.constant(each[grid]) for each in (features, limits, children, values)]
        return columns.forest(*operands, combine=combine).reshape([rows.shape[0], self.leaves.shape[1]])

    def _layout(self, root: int) -> tuple[NumpyArray, NumpyArray]:
        """Gives a tree's branches, each before its children, and its leaves. One with two parents counts once."""
        levels, leaves, level = [np.zeros(0, int)], [], np.array([root])
        while level.size:
            require(len(levels) <= len(self.modes) + 1, "a tree has a cycle")
            leaves.append(~level[level < 0])
            levels.append(level[level >= 0])
            level = np.unique(self.children[levels[-1]])
        backward = np.concatenate(levels)[::-1]
        return backward[np.sort(np.unique(backward, return_index=True)[1])][::-1], np.unique(np.concatenate(leaves))

    def _grouped(self, leaves_of_trees: Sequence[NumpyArray], combine: str) -> tuple[NumpyArray, NumpyArray]:
        """Gives the trees of each group, with -1 for an empty one, and the leaves' values.

        In boosting each tree serves one target, and then each target is a group.
        """
        served = np.array([(self.leaves[own] != 0).any(0) for own in leaves_of_trees])
        if combine != "sum" or served.sum(1).max() > 1:
            return np.arange(len(served))[None], self.leaves
        groups = [np.flatnonzero(served.argmax(1) == target) for target in range(served.shape[1])]
        grid = [np.pad(each, (0, max(map(len, groups)) - len(each)), constant_values=-1) for each in groups]
        return np.array(grid), self.leaves.sum(1, keepdims=True)

    def _on_integers(self, rows: Node) -> tuple[Node, NumpyArray, NumpyArray, NumpyArray]:
        """Gives columns, and features, limits and children for which each test is `column > limit`.

        A feature has a column with NaN below all else, one with NaN above, and one for each set that it is tested for.
        """
        integer, modes = i64 if rows.scalar is f64 else i32, self.modes
        is_set = modes >= EQ
        is_turned = np.isin(modes, [GTE, GT, EQ, MEMBER])
        is_missing_second = is_turned == (self.is_missing_true | (modes == NEQ))
        sets: dict[tuple[float, ...], int] = {}
        numbers, members = np.zeros(len(modes), int), iter(self.members)
        for branch in np.flatnonzero(is_set).tolist():
            values = next(members) if modes[branch] == MEMBER else (self.splits[branch].item(),)
            numbers[branch] = sets.setdefault(values, len(sets) + 1)
        tests = np.stack([numbers, self.features, is_missing_second], 1)
        used, features = np.unique(np.concatenate([tests, [[0, 0, 0]]]), axis=0, return_inverse=True)

        picked = rows.gather(used[:, 1].astype(np.int32), 1)
        ordered = int((used[:, 0] == 0).sum())
        columns = keys = _keys(picked, integer)
        if sets:
            listed = [_known_keys(np.array(each, rows.scalar.dtype), integer) for each in sets]
            found = _are_members(keys[:, ordered:], [listed[number - 1] for number in used[ordered:, 0]])
            columns = ops.concatenate([keys[:, :ordered], found.cast(integer)], 1)
        columns = picked.is_nan().where(
            ops.constant(np.where(used[:, 2], integer.max, integer.min).astype(integer.dtype)), columns
        )
        limits = np.where(
            is_set, 0, _known_keys(self.splits.astype(rows.scalar.dtype), integer) - np.isin(modes, [LT, GTE])
        )
        children = np.where(is_turned[:, None], self.children[:, ::-1], self.children)
        return columns, features.ravel()[:-1].astype(np.int32), limits.astype(integer.dtype), children.astype(np.int32)


def _keys(x: Node, integer: ScalarType) -> Node:
    """Integers in the order of the floats, and the same for both zeros. XLA would read a subnormal limit as 0."""
    words = x.stop_gradient().bitcast(integer)
    return (words < 0).where(integer.min - words, words)


def _known_keys(x: NumpyArray, integer: ScalarType) -> NumpyArray:
    words = x.view(integer.dtype)
    return np.where(words < 0, integer.min - np.minimum(words, 0), words)


def _are_members(columns: Node, sets: Sequence[NumpyArray]) -> Node:
    """Each column has its own set."""
    values = np.unique(np.concatenate([*sets, np.array([columns.scalar.max], columns.scalar.dtype)]))
    require_table(len(sets), len(values))
    ordered = ops.constant(values)
    places = ordered.search_sorted(columns)
    holds = ops.constant(np.array([np.isin(values, each) for each in sets]).T)
    return holds.take_along_axis(places, 0) & ordered.gather(places).equal(columns)
