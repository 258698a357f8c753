"""ONNX files from the real converters, against the models that they were made from."""

from pathlib import Path

import catboost
import lightgbm
import numpy as np
import onnx
import oracle
import pandas as pd
import pytest
import xgboost
from answers import check
from numpy.testing import assert_allclose
from oracle import probability
from samples import mixed, numbers, thirds
from sklearn import ensemble, linear_model, neural_network, svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from xplain_cli import Explainer

FRAME, TARGET = numbers(150, 4, decimals=3)
FRAME = FRAME.astype(np.float32)
BLANKS = FRAME.mask(np.random.default_rng(1).random(FRAME.shape) < 0.1)
YES = np.where(TARGET > 0, "yes", "no")
SMALL = {"n_estimators": 4, "max_depth": 3, "random_state": 0}


@pytest.fixture
def skl2onnx():
    """It does not import beside the newest scikit-learn. The other stacks run these tests."""
    return pytest.importorskip("skl2onnx", exc_type=ImportError)


def written(graph, name="model.onnx"):
    Path(name).write_bytes(graph.SerializeToString())
    return name


def on_array(method, column=None):
    return lambda rows: method(rows.to_numpy())[:, column] if column else method(rows.to_numpy())


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (ensemble.RandomForestRegressor(**SMALL), "tree"),
        (ensemble.GradientBoostingRegressor(**SMALL), "tree"),
        (make_pipeline(StandardScaler(), linear_model.Ridge()), "additive"),
        (linear_model.PoissonRegressor(), None),
        (svm.SVR(), "enumerate"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_regressors_of_one_matrix(xplain, skl2onnx, model, method):
    model.fit(FRAME.to_numpy(), TARGET.abs())
    path = written(skl2onnx.to_onnx(model, FRAME.to_numpy()))
    check(xplain, path, FRAME, on_array(model.predict), method=method)
    if method is None:
        raw = on_array(lambda rows: np.log(model.predict(rows)))
        check(xplain, path, FRAME, raw, "--raw", method="additive")


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("target", [YES, thirds(TARGET) * 10], ids=["two", "three"])
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (ensemble.RandomForestClassifier(**SMALL), "tree"),
        (ensemble.GradientBoostingClassifier(**SMALL), "tree"),
        (linear_model.LogisticRegression(), "additive"),
        (MLPClassifier(4, max_iter=20, random_state=0), None),
    ],
    ids=lambda each: type(each).__name__,
)
def test_classifiers_keep_their_labels(xplain, skl2onnx, model, method, target, zipmap):
    model.fit(FRAME.to_numpy(), target)
    path = written(skl2onnx.to_onnx(model, FRAME.to_numpy(), options={"zipmap": zipmap}))
    flags, linked = ["--class", model.classes_[1]], hasattr(model, "decision_function")
    predict = on_array(model.predict_proba, 1)
    found = check(xplain, path, FRAME, predict, *flags, method=None if linked else method)
    assert found.records[0]["scale"] == "probability"
    if linked:
        raw = on_array(model.decision_function, 1 if len(model.classes_) > 2 else None)
        check(xplain, path, FRAME, raw, *flags, "--raw", method=method)
        sampled = xplain("batch", path, "few.csv", "--json", "--method", "sample", *flags)
        assert_allclose(sampled.predictions, found.predictions)
        assert "general method" not in sampled.err


def test_scores_that_are_no_probabilities(xplain, skl2onnx):
    model = svm.LinearSVC().fit(FRAME.to_numpy(), YES)
    path = written(skl2onnx.to_onnx(model, FRAME.to_numpy()))
    found = check(xplain, path, FRAME, on_array(model.decision_function))
    assert (found.records[0]["scale"], found.records[0]["class"]) == ("raw", "yes")


def test_one_input_for_each_column(xplain, skl2onnx):
    table, target = mixed(150)
    table = table.drop(columns="x2").rename(columns={"x0": "net-gain", "x1": "n"})
    table = table.astype({"net-gain": "float32", "x3": "float32", "colour": object, "size": object})
    # No value lies midway between two others, where float32 could round a split the other way.
    table["n"] = 3 ** table.n.rank(pct=True).mul(5).astype(int)
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["colour"]),
        (OrdinalEncoder(), ["size"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), ["net-gain", "x3"]),
        (StandardScaler(), ["n"]),
    )
    model = make_pipeline(steps, ensemble.RandomForestClassifier(**SMALL)).fit(table, target > 1)
    path = written(skl2onnx.to_onnx(model, table))
    file = table.assign(target=target).iloc[:, ::-1]
    check(xplain, path, table, probability(model), file=file, method="tree")
    table.replace("red", "rouge").to_csv("new.csv", index=False)
    assert "never saw: 'rouge'" in xplain("batch", path, "new.csv").err
    table.assign(n=table.n + 0.5).to_csv("new.csv", index=False)
    assert xplain("batch", path, "new.csv").fails("int64", "'n'")


def test_mixed_columns_get_a_general_method(xplain, skl2onnx):
    model = make_pipeline(PCA(2), ensemble.RandomForestRegressor(**SMALL))
    path = written(skl2onnx.to_onnx(model.fit(FRAME.to_numpy(), TARGET), FRAME.to_numpy()))
    FRAME[:12].to_csv("data.csv", index=False)
    found = xplain("batch", path, "data.csv", "--json")
    assert_allclose(found.predictions, model.predict(FRAME[:12].to_numpy()), atol=1e-5)
    assert "may mix columns" in found.err


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosters_with_blanks(xplain, skl2onnx, library):
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    kind = xgboost.XGBClassifier if library == "xgboost" else lightgbm.LGBMClassifier
    model = kind(n_estimators=6, n_jobs=1, verbosity=0).fit(BLANKS.to_numpy(), 1 * (TARGET > 0))
    convert = getattr(onnxmltools, f"convert_{library}")
    path = written(convert(model, initial_types=[("input", FloatTensorType([None, 4]))]))
    predict = on_array(model.predict_proba, 1)
    check(xplain, path, BLANKS, predict)
    check(
        xplain,
        path,
        BLANKS,
        lambda f: np.log(predict(f) / (1 - predict(f))),
        "--raw",
        method="tree",
    )


@pytest.mark.parametrize("target", [TARGET, YES, thirds(TARGET)], ids=["values", "two", "three"])
def test_catboosts_own_export(xplain, target):
    kind = catboost.CatBoostRegressor if target is TARGET else catboost.CatBoostClassifier
    model = kind(6, depth=3, verbose=0, allow_writing_files=False).fit(BLANKS.to_numpy(), target)
    model.save_model("model.onnx", format="onnx")
    if target is TARGET:
        check(xplain, "model.onnx", BLANKS, on_array(model.predict), method="tree")
        return
    flags = ["--class", model.classes_[1]]
    check(xplain, "model.onnx", BLANKS, on_array(model.predict_proba, 1), *flags)
    raw = on_array(
        lambda rows: model.predict(rows, "RawFormulaVal"), 1 if target is not YES else None
    )
    check(xplain, "model.onnx", BLANKS, raw, *flags, "--raw", method="tree")


def network(shape):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        net (float[{shape}] x) => (float[?, 1] y) <float[4, 1] w = {{1, -2, 3, 0.5}}> {{
            h = Tanh(x)
            y = MatMul(h, w)
        }}""")


@pytest.mark.parametrize("rows", ["N", 1, 5])
def test_a_network_with_a_fixed_batch_size(xplain, rows):
    check(xplain, written(network(f"{rows}, 4")), FRAME, lambda f: np.tanh(f) @ [1, -2, 3, 0.5])


def test_graphs_that_cannot_be_explained(xplain):
    whole = Path(written(network("N, 4"))).read_bytes()
    for length in range(8, len(whole) - 8, 7):
        Path("model.onnx").write_bytes(whole[:length])
        assert xplain("inspect", "model.onnx").fails("damaged")
    assert xplain("inspect", written(network("N, 3, 4"))).fails("no table")
    pd.DataFrame(FRAME).assign(target=1).to_csv("data.csv", index=False)
    assert xplain("batch", written(network("N, 4")), "data.csv").fails("4 columns", "--ignore")


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_network_gets_the_compiled_sampler(xplain, skl2onnx, classes):
    kind = neural_network.MLPClassifier if classes else neural_network.MLPRegressor
    model = kind(hidden_layer_sizes=(12, 5), activation="logistic" if classes == 2 else "relu")
    model = make_pipeline(StandardScaler(), model)
    model.fit(FRAME.to_numpy(), pd.qcut(TARGET, classes, labels=False) if classes else TARGET)
    path = written(skl2onnx.to_onnx(model, FRAME.to_numpy()))
    explainer = Explainer(path, FRAME[-20:], method="sample", class_=1 if classes else None)
    found = explainer.explain(FRAME[:3])
    predict = on_array(model.predict_proba, 1) if classes else on_array(model.predict)
    misses = np.abs(found.contributions - oracle.shapley(predict, FRAME[:3], FRAME[-20:]))
    assert (misses <= 4.5 * found.std_errors + 1e-6).all()
    assert explainer._prepared[0][1].engine.plan.problem.form.heads
