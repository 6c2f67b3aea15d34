"""The operators of `ai.onnx.ml`, against ONNX Runtime."""

import itertools

import jax
import numpy as np
import pytest
from onnx import helper, numpy_helper

import ir
import lower
from tests.lower.onnx.building import assert_same, in_onnxruntime, interpret, one_node

rng = np.random.default_rng(0)
CASES = []
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
SPLITS = [-1.0, -0.0, 0.0, 1e-40, 0.5, 1.0, 2.0]


def f(*shape):
    return rng.normal(size=shape).astype(np.float32)


def floats(count):
    return f(count).tolist()


def rows_at_splits(count=40, dtype=np.float32):
    return rng.choice([*SPLITS, np.nan, np.inf, -np.inf, 0.7], (count, 3)).astype(dtype)


def case(name, inputs, outputs=1, opset=3, **attributes):
    CASES.append(pytest.param(*one_node(f"ai.onnx.ml.{name}", opset, inputs, outputs, **attributes), id=name))


def listed_trees(stem, targets, count=4, weight=rng.normal):
    """The attributes of random trees in the old form. `targets` gives those that a leaf of a tree serves."""
    nodes, leaves = [], []
    for tree in range(count):
        pending, size = [0], 1
        while pending:
            node = pending.pop(0)
            if size > 12 or rng.random() < 0.25:
                nodes.append((tree, node, 0, "LEAF", 0.0, 0, 0, 0))
                leaves += [(tree, node, target, float(weight())) for target in targets(tree)]
            else:
                mode, split = str(rng.choice(MODES)), float(rng.choice(SPLITS))
                nodes.append((tree, node, int(rng.integers(3)), mode, split, size, size + 1, int(rng.integers(2))))
                pending += [size, size + 1]
                size += 2
    names = ["treeids", "nodeids", "featureids", "modes", "values", "truenodeids", "falsenodeids"]
    columns = [f"nodes_{name}" for name in [*names, "missing_value_tracks_true"]]
    columns += [f"{stem}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(columns, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)], strict=True))


def features():
    for x in (f(4, 3), f(4, 3).astype(np.float64), np.int64([[1, 0, 3], [0, 0, 0]])):
        case("Scaler", [x], offset=floats(3), scale=floats(3))
        case("Scaler", [x], offset=[1.0], scale=[2.0])
        for norm in ("MAX", "L1", "L2"):
            case("Normalizer", [x], norm=norm)
        case("ArrayFeatureExtractor", [x, np.int64([[2, 0]])])
        case("ArrayFeatureExtractor", [x[0], np.int64([2])])
        case("OneHotEncoder", [x], cats_int64s=[3, 0, 1])
        case("FeatureVectorizer", [x, x], inputdimensions=[2, 4])
    case("Binarizer", [f(4, 3)], threshold=0.3)
    case("Imputer", [rows_at_splits()], replaced_value_float=np.nan, imputed_value_floats=floats(3))
    case("Imputer", [rows_at_splits()], replaced_value_float=0.5, imputed_value_floats=[9.0])
    case("Imputer", [np.int64([[1, 2]])], replaced_value_int64=2, imputed_value_int64s=[7, 8])
    for opset in (2, 4):
        case("LabelEncoder", [np.int64([[5, 1, 9]])], opset=opset, keys_int64s=[9, 5, 9], values_floats=floats(3))
    case("LabelEncoder", [rows_at_splits()], opset=4, keys_floats=[2.0, np.nan], values_int64s=[3, 4])


def linear_models():
    for transform, count in itertools.product(TRANSFORMS, [1, 2, 3]):
        given = {"coefficients": floats(3 * count), "intercepts": floats(count), "post_transform": transform}
        case("LinearRegressor", [f(9, 3)], targets=count, **given)
        case("LinearClassifier", [f(9, 3)], 2, classlabels_ints=[7, 3, 5][: max(count, 2)], **given)
    chances = {"coefficients": [0.1] * 3, "intercepts": [0.5], "post_transform": "PROBIT"}
    case("LinearRegressor", [f(9, 3)], targets=1, **chances)


def support_vectors():
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        given = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": floats(18)}
        for one_class in (0, 1):
            case(
                "SVMRegressor", [f(9, 3)], coefficients=floats(6), rho=[0.2], n_supports=6, one_class=one_class, **given
            )
    case(
        "SVMRegressor", [f(9, 3)], coefficients=floats(3), rho=[0.2], kernel_params=[0.0] * 3, post_transform="LOGISTIC"
    )
    for transform, classes, has_chances, is_positive in itertools.product(TRANSFORMS, [2, 3], [0, 1], [0, 1]):
        pairs, weights = classes * (classes - 1) // 2, f(6 * (classes - 1))
        case(
            "SVMClassifier",
            [f(20, 3)],
            2,
            coefficients=(abs(weights) if is_positive else weights).tolist(),
            rho=floats(pairs),
            classlabels_ints=[7, 3, 5][:classes],
            vectors_per_class=[6 // classes] * classes,
            post_transform=transform,
            **given,
            **({"prob_a": floats(pairs), "prob_b": floats(pairs)} if has_chances else {}),
        )


def old_trees():
    for aggregate, transform, count in itertools.product(["SUM", "AVERAGE", "MIN", "MAX"], TRANSFORMS[:3], [1, 3]):
        trees = listed_trees("target", lambda tree, count=count: range(count) if tree % 2 else [tree % count])
        given = {"aggregate_function": aggregate, "post_transform": transform, "base_values": floats(count)}
        case("TreeEnsembleRegressor", [rows_at_splits()], n_targets=count, **given, **trees)
    trees = listed_trees("target", lambda tree: [tree % 2])
    case("TreeEnsembleRegressor", [rows_at_splits(dtype=np.float64)], n_targets=2, **trees)
    layouts = [
        (2, lambda tree: [0]),
        (2, lambda tree: [1]),
        (2, lambda tree: [0, 1]),
        (3, lambda tree: [tree % 3]),
        (3, lambda tree: [0, 1, 2]),
    ]
    for (classes, targets), transform, weight, has_base in itertools.product(
        layouts, TRANSFORMS, [rng.normal, lambda: rng.random() / 4], [0, 1]
    ):
        given = {
            "classlabels_int64s": [0, 1] if targets(0) == [0, 1] else [7, 3, 5][:classes],
            "post_transform": transform,
        }
        if has_base and targets(0) != [1]:
            given["base_values"] = floats(3 if classes == 3 else 1)
        case("TreeEnsembleClassifier", [rows_at_splits()], 2, **given, **listed_trees("class", targets, weight=weight))


def new_trees():
    for aggregate, transform, dtype in itertools.product(range(4), [0, 3], [np.float32, np.float64]):
        case(
            "TreeEnsemble",
            [rows_at_splits(dtype=dtype)],
            opset=5,
            n_targets=2,
            aggregate_function=aggregate,
            post_transform=transform,
            tree_roots=[0, 2],
            nodes_featureids=[0, 1, 2, 0],
            nodes_modes=numpy_helper.from_array(np.uint8([6, *rng.integers(6, size=2), 6])),
            nodes_splits=numpy_helper.from_array(rng.choice(SPLITS, 4).astype(dtype)),
            nodes_truenodeids=[1, 0, 3, 4],
            nodes_trueleafs=[0, 1, 1, 1],
            nodes_falsenodeids=[2, 1, 3, 5],
            nodes_falseleafs=[1, 1, 0, 1],
            nodes_missing_value_tracks_true=rng.integers(2, size=4).tolist(),
            membership_values=numpy_helper.from_array(np.array([0.5, 2, np.nan, -1, np.nan], dtype)),
            leaf_targetids=[0, 1, 0, 0, 1, 1],
            leaf_weights=numpy_helper.from_array(f(6).astype(dtype)),
        )


for family in (features, linear_models, support_vectors, old_trees, new_trees):
    family()


@pytest.mark.parametrize(("model", "feeds"), CASES)
def test_an_operator_gives_what_onnxruntime_does(model, feeds):
    assert_same(interpret(model, feeds), in_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        pytest.param(*each.values, id=each.id, marks=[pytest.mark.slow] * (at % 20 != 0))
        for at, each in enumerate(CASES)
    ],
)
def test_it_does_so_compiled(model, feeds):
    assert_same(list(lower.onnx.load(model)(**feeds).values()), in_onnxruntime(model, feeds))


def forest(count):
    trees = listed_trees("target", lambda tree: [0], count)
    model, _ = one_node("ai.onnx.ml.TreeEnsembleRegressor", 3, [rows_at_splits()], n_targets=1, **trees)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def test_the_program_does_not_grow_with_the_trees():
    few, many = (str(lower.onnx.load(forest(count)).jaxpr(rows_at_splits())) for count in (40, 400))
    assert len(many.splitlines()) < 1.1 * len(few.splitlines())


def test_one_artifact_takes_any_number_of_rows(tmp_path):
    model = forest(5)
    lower.export(lower.onnx.load(model), tmp_path / "forest")
    artifact = lower.load_exported(tmp_path / "forest")
    for x in (rows_at_splits(1), rows_at_splits(70)):
        assert_same(list(artifact(x).values()), in_onnxruntime(model, {"in0": x}))


def test_a_tree_with_a_cycle_is_refused():
    model = forest(9)
    next(each for each in model.graph.node[0].attribute if each.name == "nodes_truenodeids").ints[:] = [0] * len(
        next(each for each in model.graph.node[0].attribute if each.name == "nodes_nodeids").ints
    )
    with pytest.raises(ir.Error, match="cycle"):
        lower.onnx.load(model)(rows_at_splits())


def test_strings_and_maps_are_made_on_the_host():
    names, x = ["ash", "elm", "oak"], f(4, 2)
    given = {"coefficients": floats(6), "intercepts": floats(3), "classlabels_strings": names}
    model, feeds = one_node("ai.onnx.ml.LinearClassifier", 1, [x], 2, post_transform="SOFTMAX", **given)
    model.graph.node.append(
        helper.make_node("ZipMap", ["out1"], ["map"], domain="ai.onnx.ml", classlabels_strings=names)
    )
    model.graph.output[1].name = "map"
    (labels, chances), loaded = in_onnxruntime(model, feeds), lower.onnx.load(model, x32=True)
    ours = loaded(x)
    assert ours["out0"].tolist() == labels.tolist()
    assert ours["map"] == [pytest.approx(row, abs=1e-6) for row in chances]
    assert [names[number] for number in jax.jit(loaded)(x)["out0"]] == labels.tolist()


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("LabelEncoder", {"keys_floats": [np.nan], "values_int64s": [1]}),
        ("TreeEnsembleClassifier", {"classlabels_int64s": [7, 3], **listed_trees("class", lambda tree: [0, 1])}),
    ],
)
def test_what_onnx_and_onnxruntime_disagree_on_is_refused(name, attributes):
    model, feeds = one_node(f"ai.onnx.ml.{name}", 3, [rows_at_splits()], 1 + ("Tree" in name), **attributes)
    with pytest.raises(ir.UnsupportedError, match=f"{name}.*disagree"):
        lower.onnx.load(model)(**feeds)
