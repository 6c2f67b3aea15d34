"""Models from scikit-learn, XGBoost and LightGBM, against ONNX Runtime. `make test-converters` runs these."""

import numpy as np
import pytest

import lower
from tests.lower.onnx.building import in_onnxruntime

skl2onnx, onnxmltools = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxmltools")

from onnxmltools.convert.common.data_types import FloatTensorType  # noqa: E402
from sklearn import (  # noqa: E402  # noqa: E402
    cluster,
    compose,
    decomposition,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

rng = np.random.default_rng(0)
ROWS = np.column_stack([rng.normal(size=(900, 5)), rng.integers(4, size=900)]).astype(np.float32)
HOLES = np.where(rng.random(ROWS.shape) < 0.1, np.nan, ROWS)
AMOUNT = ROWS[:, 0] * ROWS[:, 1] + ROWS[:, 2] + (ROWS[:, 5] == 2)
TWO, THREE = (AMOUNT > 0).astype(int), np.digitize(AMOUNT, [-0.5, 0.7])
NAMES = np.array(["ash", "elm", "oak"])[THREE]
BY_COLUMN = compose.make_column_transformer(
    (preprocessing.StandardScaler(), [0, 1, 2]), (preprocessing.OneHotEncoder(sparse_output=False), [5])
)

PIPELINES = {
    "logistic": (
        [preprocessing.StandardScaler(), preprocessing.Normalizer(), linear_model.LogisticRegression()],
        ROWS,
        NAMES,
    ),
    "logistic of two": ([impute.SimpleImputer(), linear_model.LogisticRegression()], HOLES, TWO),
    "by column": ([BY_COLUMN, linear_model.RidgeClassifier()], ROWS, THREE),
    "polynomial": ([preprocessing.PolynomialFeatures(), linear_model.Ridge()], ROWS, AMOUNT),
    "stochastic": ([preprocessing.MinMaxScaler(), linear_model.SGDClassifier("log_loss")], ROWS, TWO),
    "linear SVM": ([svm.LinearSVC()], ROWS, THREE),
    "SVM": ([decomposition.PCA(4), svm.SVC()], ROWS, THREE),
    "SVM with chances": ([preprocessing.RobustScaler(), svm.SVC(probability=True)], ROWS, NAMES),
    "SVM of two": ([svm.SVC(kernel="poly", probability=True)], ROWS, TWO),
    "SVR": ([feature_selection.SelectKBest(feature_selection.f_regression, k=3), svm.SVR()], ROWS, AMOUNT),
    "one class": ([svm.OneClassSVM()], ROWS, None),
    "tree": ([preprocessing.KBinsDiscretizer(encode="ordinal"), tree.DecisionTreeClassifier()], ROWS, NAMES),
    "forest": ([ensemble.RandomForestClassifier(30)], HOLES, THREE),
    "forest of two": ([ensemble.ExtraTreesClassifier(20)], ROWS, TWO),
    "forest for amounts": ([ensemble.RandomForestRegressor(20)], ROWS, np.column_stack([AMOUNT, TWO])),
    "boosting": ([ensemble.GradientBoostingClassifier(n_estimators=30)], ROWS, THREE),
    "boosting of two": ([ensemble.GradientBoostingClassifier(n_estimators=30)], ROWS, TWO),
    "adaptive boosting": ([ensemble.AdaBoostClassifier(n_estimators=8)], ROWS, THREE),
    "isolation": ([ensemble.IsolationForest(n_estimators=4)], ROWS, None),
    "network": ([preprocessing.MaxAbsScaler(), neural_network.MLPClassifier((8,))], ROWS, NAMES),
    "Bayes": ([preprocessing.Binarizer(), naive_bayes.BernoulliNB()], ROWS, THREE),
    "Gaussian Bayes": ([naive_bayes.GaussianNB()], ROWS, NAMES),
    "neighbours": ([neighbors.KNeighborsClassifier()], ROWS, THREE),
    "means": ([cluster.KMeans(3)], ROWS, None),
    "mixture": ([mixture.GaussianMixture(2)], ROWS, None),
}


def assert_as_in_onnxruntime(model, rows):
    ours, theirs = lower.onnx.load(model)(rows).values(), in_onnxruntime(model, {"X": rows}, 99)
    for got, wanted in zip(ours, theirs, strict=True):
        if isinstance(wanted, list):
            assert got == [pytest.approx(row, abs=1e-4) for row in wanted]
        elif wanted.dtype.kind == "f":
            np.testing.assert_allclose(np.asarray(got), wanted, 1e-4, 1e-4, strict=True)
        else:
            np.testing.assert_array_equal(np.asarray(got), wanted, strict=True)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_of_scikit_learn(name):
    steps, rows, target = PIPELINES[name]
    pipeline = make_pipeline(*steps)
    pipeline.set_params(**{key: 0 for key in pipeline.get_params() if key.endswith("random_state")})
    pipeline.fit(rows[:400], None if target is None else target[:400])
    assert_as_in_onnxruntime(
        skl2onnx.to_onnx(pipeline if len(steps) > 1 else steps[0], rows[:1], target_opset={"": 18, "ai.onnx.ml": 3}),
        rows,
    )


@pytest.mark.parametrize("target", [TWO, THREE, AMOUNT], ids=["two", "three", "amount"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_with_missing_values(library, target):
    kind = {"xgboost": "XGB", "lightgbm": "LGBM"}[library] + ("Regressor" if target is AMOUNT else "Classifier")
    fitted = getattr(pytest.importorskip(library), kind)(n_estimators=40, verbosity=0, n_jobs=1)
    fitted.fit(HOLES[:600], target[:600], **({"categorical_feature": [5]} if library == "lightgbm" else {}))
    convert = getattr(onnxmltools, f"convert_{library}")
    assert_as_in_onnxruntime(convert(fitted, initial_types=[("X", FloatTensorType([None, 6]))]), HOLES)
