"""Tree ensembles, in the old form with a list of all nodes, and in the new one with branches and leaves apart."""

import functools
import inspect
from typing import Any, Literal, get_args

import numpy as np

from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import cast, require, require_table
from ir.formats.onnx.operators.ml.forests import MEMBER, MODES, Trees
from ir.formats.onnx.operators.ml.scores import Transform, both_classes, labelled, rows_of, transformed
from ir.formats.onnx.table import translates
from ir.formats.onnx.tensors import NumpyArray
from ir.types import f32, f64, i32

Aggregate = Literal["AVERAGE", "SUM", "MIN", "MAX"]


def _integers(values: Any) -> NumpyArray:
    return np.array(values, np.int64)


def _rows(x: Node) -> Node:
    return rows_of(x, f64 if x.scalar is f64 else f32)


def _leaves(count: int, targets: int, rows: Node, aggregate: str, leaf: Any, target: Any, weight: Any) -> NumpyArray:
    require_table(count, targets)
    require(
        set(np.asarray(target).tolist()) <= set(range(targets)),
        f"a leaf is for none of the {targets} targets",
    )
    join, nothing = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(aggregate, (np.add, 0))
    values = np.full((count, targets), nothing, rows.scalar.dtype)
    join.at(values, (leaf, target), np.asarray(weight, values.dtype))
    return values


def _aggregated(trees: Trees, rows: Node, aggregate: str) -> Node:
    """A target that gets nothing is 0."""
    require(len(trees.roots) > 0, "it has no trees")
    if aggregate in ("MIN", "MAX"):
        scores = trees.scores(rows, aggregate.lower())
        return scores.is_finite().where(scores, 0)
    scores = trees.scores(rows, "sum")
    return scores / len(trees.roots) if aggregate == "AVERAGE" else scores


def _numbers(given: dict[str, Any], name: str) -> NumpyArray:
    return np.ravel(given.get(f"{name}_as_tensor", given.get(name, [])))


def _listed_trees(rows: Node, given: dict[str, Any], stem: str, targets: int, aggregate: str) -> Trees:
    """A node goes by its tree and its own id. Each tree's first is its root."""
    trees, ids, modes = (
        _integers(given["nodes_treeids"]),
        _integers(given["nodes_nodeids"]),
        np.array(given["nodes_modes"]),
    )
    require(set(given["nodes_modes"]) <= {*MODES[:-1], "LEAF"}, f"a node has none of the modes {MODES[:-1]}")
    is_leaf, keys = modes == "LEAF", trees << 32 | ids
    order, numbers = np.argsort(keys), np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)

    def found(own_trees: Any, own_ids: Any) -> NumpyArray:
        wanted = _integers(own_trees) << 32 | _integers(own_ids)
        places = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        require(np.array_equal(keys[places], wanted), "it names a node that it does not have")
        return numbers[places]

    inner = np.flatnonzero(~is_leaf)
    children = [found(trees[inner], _integers(given[f"nodes_{side}nodeids"])[inner]) for side in ("true", "false")]
    missing = np.array(given.get("nodes_missing_value_tracks_true") or [0] * len(keys), bool)
    leaf = ~found(given[f"{stem}_treeids"], given[f"{stem}_nodeids"])
    target, weight = _integers(given[f"{stem}_ids"])[leaf >= 0], _numbers(given, f"{stem}_weights")[leaf >= 0]
    return Trees(
        numbers[np.unique(trees, return_index=True)[1]],
        _integers(given["nodes_featureids"])[inner],
        np.array(list(map(MODES.index, modes[inner].tolist())), int),
        _numbers(given, "nodes_values")[inner],
        np.stack(children, 1),
        missing[inner],
        _leaves(int(is_leaf.sum()), targets, rows, aggregate, leaf[leaf >= 0], target, weight),
    )


def _with_lists(stem: str) -> Any:
    """Declares the attributes that describe the nodes, which the translator collects in `**given`."""
    plain = [f"nodes_{name}" for name in ("treeids", "nodeids", "featureids", "modes", "truenodeids", "falsenodeids")]
    plain += [f"{stem}_{name}" for name in ("treeids", "nodeids", "ids")]
    floats = "nodes_values", "nodes_hitrates", f"{stem}_weights", "base_values"
    names = [*plain, "nodes_missing_value_tracks_true", *floats, *(f"{name}_as_tensor" for name in floats)]

    def declare(function: Any) -> Any:
        @functools.wraps(function)
        def translate(x: Node, **given: Any) -> Any:
            require(all(name in given for name in plain), f"it needs all of the attributes {', '.join(plain)}")
            return function(x, **given)

        *own, _ = inspect.signature(function).parameters.values()
        listed = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
        vars(translate)["__signature__"] = inspect.Signature([*own, *listed])
        return translate

    return declare


@translates("ai.onnx.ml.TreeEnsembleRegressor")
@_with_lists("target")
def regressor(
    x: Node, *, aggregate_function: Aggregate, post_transform: Transform, n_targets: int = 1, **given: Any
) -> Node:
    rows, base = _rows(x), _numbers(given, "base_values")
    scores = _aggregated(_listed_trees(rows, given, "target", n_targets, aggregate_function), rows, aggregate_function)
    return _finished(cast(scores + base if len(base) == n_targets else scores, f32), post_transform)


def _finished(scores: Node, transform: str) -> Node:
    """Of a single target's transforms, ONNX Runtime applies only PROBIT."""
    return scores if scores.shape[1] == 1 and transform != "PROBIT" else transformed(scores, transform)


@translates("ai.onnx.ml.TreeEnsembleClassifier")
@_with_lists("class")
def classifier(x: Node, *, classlabels_int64s: list[int], post_transform: Transform, **given: Any) -> list[Node]:
    """Of two classes, the last score alone decides. It counts as a probability if no weight is negative."""
    rows, base, classes = _rows(x), _numbers(given, "base_values"), len(classlabels_int64s)
    served, is_probability = set(given["class_ids"]), bool((_numbers(given, "class_weights") >= 0).all())
    is_one_score = classes == 2 and served == {0}
    if classes == 2 and (len(base) > (0 in served) or (len(served) == 2 and classlabels_int64s != [0, 1])):
        raise UnsupportedError(
            "ONNX and ONNX Runtime disagree on these base values or labels of two classes; "
            "give weights and a base value to class 0 alone"
        )
    width = 1 if is_one_score else classes
    scores = _aggregated(_listed_trees(rows, given, "class", width, "SUM"), rows, "SUM")
    scores = scores + np.pad(base, (0, width - len(base))) if len(base) else scores
    limit = 0.5 if is_probability and len(served) == 1 else 0
    label = labelled(classlabels_int64s, (scores[:, -1] > limit).cast(i32) if classes == 2 else scores.argmax(1))
    if is_one_score:
        return [label, both_classes(cast(scores, f32), post_transform, is_probability)]
    return [label, transformed(cast(scores, f32), post_transform)]


@translates("ai.onnx.ml.TreeEnsemble", note="without the transforms 1 and 2, which ONNX Runtime takes for each other")
def ensemble(
    x: Node,
    *,
    tree_roots: list[int],
    nodes_featureids: list[int],
    nodes_modes: Any,
    nodes_splits: Any,
    nodes_truenodeids: list[int],
    nodes_trueleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_falseleafs: list[int],
    leaf_targetids: list[int],
    leaf_weights: Any,
    aggregate_function: Literal[0, 1, 2, 3],
    post_transform: Literal[0, 3, 4],
    n_targets: int = 1,
    nodes_missing_value_tracks_true: list[int] | None = None,
    membership_values: Any = None,
    nodes_hitrates: Any = None,
) -> Node:
    rows, aggregate, modes = _rows(x), get_args(Aggregate)[aggregate_function], _integers(nodes_modes)
    ids, is_leaf = (
        _integers([nodes_truenodeids, nodes_falsenodeids]).T,
        np.array([nodes_trueleafs, nodes_falseleafs], bool).T,
    )
    fits = np.all((ids >= 0) & (ids < np.where(is_leaf, len(leaf_targetids), len(modes)))) and min(tree_roots) >= 0
    require(
        bool(fits) and 0 <= modes.min() <= modes.max() < len(MODES), "it names a node or a mode that it does not have"
    )
    listed = np.ravel([] if membership_values is None else membership_values)
    members = [tuple(part[~np.isnan(part)].tolist()) for part in np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)]
    require(len(members) >= (modes == MEMBER).sum(), "a branch that tests for membership has no set")
    trees = Trees(
        np.array(tree_roots),
        np.array(nodes_featureids),
        modes,
        nodes_splits,
        np.where(is_leaf, ~ids, ids),
        np.array(nodes_missing_value_tracks_true or [0] * len(modes), bool),
        _leaves(
            len(leaf_targetids), n_targets, rows, aggregate, range(len(leaf_targetids)), leaf_targetids, leaf_weights
        ),
        members,
    )
    return cast(_finished(_aggregated(trees, rows, aggregate), get_args(Transform)[post_transform]), x.scalar)
