"""Each output is explained as what it is: a class under its label, a position or a target."""

import pickle
import urllib.error
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost
from answers import check
from numpy.testing import assert_allclose
from oracle import probability
from projects import AMOUNTS, BAD, LOANS, LOSS, RISK, dumped, forest
from samples import encoded, numbers, thirds
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from tree_models import CAT

import xplain_cli
from xplain_cli import XplainError, explain

FRAME, TARGET = numbers(120, 4)
THREE = thirds(TARGET)


def as_onnx(model, frame):
    to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx
    graph = to_onnx(model, frame[:1].to_numpy(np.float32))
    Path("model.onnx").write_bytes(graph.SerializeToString())
    return "model.onnx"


@pytest.mark.parametrize("shape", ["ovr", "ovo"])
@pytest.mark.parametrize("labels", [TARGET > 0, THREE, pd.qcut(TARGET, 4, False)], ids=list("234"))
def test_a_support_vector_classifier_in_onnx(xplain, labels, shape):
    model = SVC(decision_function_shape=shape).fit(FRAME.to_numpy(), labels.astype(int))
    path = as_onnx(model, FRAME)
    model.decision_function_shape = "ovr"

    def predict(rows):
        scores = model.decision_function(rows.to_numpy())
        return scores if scores.ndim == 1 else scores[:, 1]

    check(xplain, path, FRAME, predict, "--class", 1, atol=1e-4)


def test_an_onnx_classifier_of_large_columns(xplain):
    frame = (FRAME * 1000 + 5000).round()
    model = LogisticRegression(max_iter=2000).fit(frame.to_numpy(), (TARGET > 0).astype(int))
    frame.to_csv("data.csv", index=False)
    found = xplain("batch", as_onnx(model, frame), "data.csv", "--json")
    assert_allclose(found.predictions, probability(model)(frame.to_numpy()), atol=1e-4)


def test_lightgbms_own_file_has_only_positions(xplain):
    model = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(FRAME, THREE + 1)
    model.booster_.save_model("model.txt")
    FRAME.assign(grade=THREE + 1).to_csv("data.csv", index=False)
    command = ["explain", "model.txt", "data.csv", "--row", 0]
    assert "class at position" in xplain(*command).out
    stopped = xplain(*command, "--class", 1, "--json")
    assert stopped.fails("only the positions", "--classes")
    (arguments,) = stopped.suggestions
    assert_allclose(xplain(*arguments).predictions, model.predict_proba(FRAME[:1])[:, 0])
    FRAME.assign(grade=THREE).to_csv("data.csv", index=False)
    found = xplain(*command, "--class", 1, "--json")
    assert_allclose(found.predictions, model.predict_proba(FRAME[:1])[:, 1])


@pytest.mark.parametrize("formula", [False, True])
def test_a_multinomial_logits_own_labels(xplain, formula):
    if formula:
        model = smf.mnlogit("y ~ x0 + x1 + x2 + x3", FRAME.assign(y=THREE + 1)).fit(disp=0)
    else:
        model = sm.MNLogit(THREE + 1, FRAME).fit(disp=0)
    check(xplain, dumped(model), FRAME, lambda f: np.asarray(model.predict(f))[:, 0], "--class", 1)


def test_a_formula_gets_the_types_that_it_was_trained_on(xplain):
    grades = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    frame = FRAME[["x0"]].assign(
        grade=pd.Categorical.from_codes(THREE, dtype=grades), own=FRAME.x1 > 0
    )
    model = smf.ols("y ~ x0 + I(grade > 'low') + I(~own * 1)", frame.assign(y=TARGET)).fit()
    check(xplain, dumped(model), frame, lambda f: np.asarray(model.predict(f)))


def test_compared_classes_are_paired_by_their_predictions(xplain):
    named = encoded(LogisticRegression(), LOANS).fit(LOANS, BAD.map({1: "bad", 0: "good"}))
    coded = encoded(LogisticRegression(), LOANS).fit(LOANS, BAD)
    LOANS[:60].to_csv("data.csv", index=False)
    files = [dumped(named, "a.pkl"), dumped(coded, "b.pkl"), "data.csv", "--json"]
    assert xplain("compare", *files).json["rows_agreeing"] == 60
    assert xplain("compare", files[1], files[0], *files[2:]).json["rows_agreeing"] == 60
    dumped(
        encoded(LogisticRegression(), LOANS).fit(LOANS, np.where(LOANS.town == "east", "a", "b")),
        "a.pkl",
    )
    assert xplain("compare", *files).fails("do not show", "--accept classes")


@pytest.mark.parametrize("kind", ["two targets", "uncertainty", "uncertainty in its own file"])
def test_every_output_of_a_regressor(xplain, kind):
    if kind == "two targets":
        model = Ridge().fit(FRAME, np.c_[TARGET, FRAME.x0])
    else:
        model = catboost.CatBoostRegressor(loss_function="RMSEWithUncertainty", **CAT)
        model.fit(FRAME, TARGET)
    path = dumped(model)
    if "file" in kind:
        model.save_model(path := "model.cbm")
    for output in (0, 1):
        found = check(
            xplain, path, FRAME, lambda f, o=output: model.predict(f)[:, o], "--class", output
        )
        assert "general method" not in found.err
    every = xplain("explain", path, "few.csv", "--row", 0, "--json")
    assert_allclose(every.predictions, model.predict(FRAME[:1])[0])
    table = xplain("explain", path, "few.csv", "--row", 0).out
    assert "output 0" in table and "output 1" in table and "class" not in table


def test_a_sum_of_catboost_models_as_a_classifier(xplain):
    parts = [
        catboost.CatBoostClassifier(random_seed=n, **CAT).fit(FRAME, TARGET > 0) for n in (0, 1)
    ]
    model = catboost.to_classifier(catboost.sum_models(parts, [0.5, 0.5]))
    check(xplain, dumped(model), FRAME, probability(model))


@pytest.mark.parametrize(("objective", "word"), [("survival:cox", "risk")])
def test_a_survival_model_says_what_it_gives(xplain, objective, word):
    model = xgboost.XGBRegressor(n_estimators=3, objective=objective).fit(AMOUNTS, LOSS.abs())
    assert f"gives a {word}" in check(xplain, dumped(model), AMOUNTS, model.predict).err


def test_xgboosts_own_file_forgets_its_code_for_blanks(xplain):
    frame = AMOUNTS.assign(income=AMOUNTS.income.mask(AMOUNTS.index % 5 == 0, -999))
    model = xgboost.XGBRegressor(n_estimators=20, missing=-999).fit(frame, RISK)
    model.save_model("model.json")
    frame.to_csv("data.csv", index=False)
    stopped = xplain("batch", "model.json", "data.csv", "--json")
    assert stopped.fails("-999")
    assert_allclose(xplain(*stopped.suggestions[0]).predictions, model.predict(frame), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 0.2, "pos_label": 0},
        {"threshold": 0.3},
        {"threshold": 0.9, "response_method": "decision_function"},
        {"threshold": 0.9, "response_method": "decision_function", "pos_label": 0},
    ],
    ids=str,
)
def test_the_cut_off_that_is_offered_is_the_models_own(xplain, settings):
    model = FixedThresholdClassifier(LogisticRegression(), **settings).fit(FRAME, (TARGET > 0) * 1)
    threshold = xplain("inspect", dumped(model), "--json").json["threshold"]
    assert ((probability(model)(FRAME) > threshold) == model.predict(FRAME)).all()


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    return mlflow


def as_pyfunc(mlflow, answer, inner=None, signature=None):
    class Custom(mlflow.pyfunc.PythonModel):
        def __init__(self):
            self.model = inner

        def predict(self, context, model_input, params=None):
            return answer(self.model, model_input)

    mlflow.pyfunc.save_model(
        "folder", python_model=Custom(), signature=signature, pip_requirements=[]
    )
    return "folder"


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer",
    [
        lambda model, rows: model.predict(rows),
        lambda model, rows: model.predict_proba(rows)[:, 1],
        lambda model, rows: pd.DataFrame(
            {"p": model.predict_proba(rows)[:, 1], "label": model.predict(rows)}
        ),
    ],
    ids=["labels", "probabilities", "both"],
)
@pytest.mark.parametrize("labels", [BAD, BAD.map({0: "no", 1: "yes"})], ids=["numbers", "words"])
def test_a_pyfunc_around_a_classifier_gives_its_probability(xplain, mlflow, answer, labels):
    model = encoded(LogisticRegression(), LOANS).fit(LOANS, labels)
    check(xplain, as_pyfunc(mlflow, answer, model), LOANS, probability(model))


def test_an_mlflow_booster_is_of_the_class_that_saved_it(xplain, mlflow):
    bare = catboost.CatBoost({"loss_function": "Poisson", **CAT}).fit(FRAME, np.exp(TARGET / 3))
    mlflow.catboost.save_model(bare, "cat", pip_requirements=[])
    check(xplain, "cat", FRAME, bare.predict)
    wrapper = xgboost.XGBRegressor(n_estimators=20, early_stopping_rounds=4)
    wrapper.fit(FRAME, TARGET, eval_set=[(FRAME, -TARGET)], verbose=False)
    wrapper.save_model("marks the booster.json")
    booster = xgboost.Booster(model_file="marks the booster.json")
    mlflow.xgboost.save_model(booster, "xgb", pip_requirements=[])
    check(xplain, "xgb", FRAME, lambda f: booster.predict(xgboost.DMatrix(f)))


def by_codes(rows):
    return rows.assign(town=rows.town.cat.set_categories(["south", "north", "east"]).cat.codes)


def test_an_mlflow_signature_with_a_category_as_text(xplain, mlflow):
    frame = LOANS.astype({"town": "category"})
    model = make_pipeline(FunctionTransformer(by_codes), forest()).fit(frame, RISK)
    signature = mlflow.models.infer_signature(LOANS)
    settings = {"serialization_format": "pickle", "pip_requirements": []}
    mlflow.sklearn.save_model(model, "folder", signature=signature, **settings)
    check(xplain, "folder", frame, model.predict, mixes=True)


@pytest.mark.slow
def test_an_mlflow_signature_with_columns_that_are_not_required(xplain, mlflow):
    def score(_, rows):
        return rows.rate + rows.get("age", pd.Series(7, rows.index)).fillna(0) + rows.town.isna()

    kinds = [("long", "age", False), ("double", "rate", True), ("string", "town", False)]
    columns = [mlflow.types.ColSpec(kind, name, required=needed) for kind, name, needed in kinds]
    path = as_pyfunc(
        mlflow, score, signature=mlflow.models.ModelSignature(mlflow.types.Schema(columns))
    )
    frame = LOANS[["age", "rate", "town"]].mask(np.arange(400)[:, None] % 4 == [1, 9, 2])
    for table in (frame, frame.drop(columns="age")):
        check(xplain, path, table, lambda f: score(None, f))


def with_polars(rows):
    return rows.with_columns(town=pl.col("town") == "north", loan=pl.col("loan") / pl.col("income"))


def test_a_pipeline_of_polars_expressions_gets_a_polars_frame(xplain):
    model = make_pipeline(FunctionTransformer(with_polars), Ridge()).fit(
        pl.from_pandas(LOANS), RISK
    )
    check(xplain, dumped(model), LOANS, lambda f: model.predict(pl.from_pandas(f)), mixes=True)


def as_ticks(rows):
    return rows.assign(day=rows.day.dt.tz_localize(None).astype("int64") / 1e9)


@pytest.mark.skipif(pd.__version__ < "3", reason="before it, every date is in nanoseconds")
@pytest.mark.parametrize("unit", ["ns", "us"])
def test_dates_that_become_whole_numbers_get_the_trained_unit(xplain, unit):
    days = pd.date_range("2020-01-01", periods=120, freq="17D", unit=unit)
    frame = FRAME[["x0"]].assign(day=days)
    model = make_pipeline(FunctionTransformer(as_ticks), StandardScaler(), Ridge())
    check(xplain, dumped(model.fit(frame, days.year)), frame, model.predict, mixes=True)
    model = make_pipeline(FunctionTransformer(as_ticks), LinearRegression()).fit(frame, days.year)
    assert xplain("batch", dumped(model), "all.csv").fails("'day'", "nanoseconds", "Parquet")
    frame.to_parquet("all.parquet")
    found = xplain("batch", "model.pkl", "all.parquet", "--json")
    assert_allclose(found.predictions, model.predict(frame))


@pytest.mark.parametrize(
    "error",
    [TimeoutError(), RuntimeError("503"), urllib.error.HTTPError("", 503, "", {}, None)],
    ids=repr,
)
def test_a_call_that_fails_once_is_tried_again(monkeypatch, error):
    monkeypatch.setattr("xplain_cli.models.model_code._SECONDS_BEFORE_RETRY", 0)
    for failing in range(1, 12):
        calls = []

        def predict(rows, calls=calls, failing=failing):
            calls.append(1)
            rows["x0"] += 1
            if len(calls) == failing:
                raise error
            return rows.x0 * rows.x1

        found = explain(predict, FRAME[:12], jobs=1)
        assert_allclose(found.prediction, ((FRAME.x0 + 1) * FRAME.x1)[:12])


def test_a_service_that_stays_down_is_not_blamed_on_a_row(monkeypatch):
    monkeypatch.setattr("xplain_cli.models.model_code._SECONDS_BEFORE_RETRY", 0)
    calls = []

    def predict(rows):
        calls.append(1)
        if len(calls) > 4:
            raise ConnectionError("refused")
        return rows.x0

    with pytest.raises(XplainError, match=r"^The model raised ConnectionError: refused, twice"):
        explain(predict, FRAME, skip_invalid=True, jobs=1)


@pytest.mark.parametrize("options", [{}, {"all_classes": True}], ids=str)
def test_shap_gets_rows_by_features_by_classes(options):
    model = RandomForestClassifier(4, max_depth=4, random_state=0).fit(FRAME, THREE)
    found = explain(model, FRAME[:30], **options)
    theirs = found.to_shap()
    assert theirs.shape == (30, 4, 3) and list(theirs.output_names) == ["0", "1", "2"]
    assert_allclose(
        theirs.values.sum(axis=1) + theirs.base_values, model.predict_proba(FRAME[:30]), atol=1e-12
    )
    assert_allclose(theirs[:, :, 2].values, explain(model, FRAME[:30], class_=2).contributions)
    assert_allclose(pickle.loads(pickle.dumps(found)).contributions, found.contributions)


def test_shaps_violin_plot_of_a_table_with_text():
    import matplotlib.pyplot as plt

    theirs = explain(encoded(Ridge(), LOANS).fit(LOANS, RISK), LOANS[:60]).to_shap()
    plt.switch_backend("agg")
    shap.plots.violin(theirs, show=False)
    assert "town" in [each.get_text() for each in plt.gcf().axes[0].get_yticklabels()]
    plt.close("all")


def test_records_are_always_a_list():
    explainer = xplain_cli.Explainer(Ridge().fit(FRAME, TARGET), FRAME)
    for result in (explainer.explain(FRAME[:1]), explainer.summary(FRAME)):
        assert result.to_records() == [result.to_dict()]


def test_no_adverse_row_is_an_empty_answer(xplain):
    model = LogisticRegression().fit(FRAME, TARGET > 0)
    FRAME.to_csv("all.csv", index=False)
    (passing := FRAME[probability(model)(FRAME) < 0.4]).to_csv("passing.csv", index=False)
    command = ["reasons", dumped(model), "passing.csv", "--background", "all.csv", "--above", 0.5]
    assert xplain(*command, "--json").records == []
    assert (
        xplain(*command).out.startswith("row,id,prediction,")
        and "above 0.5: 0." in xplain(*command).err
    )
    assert xplain(*command, "-o", "none.parquet").status == 0
    assert len(pd.read_parquet("none.parquet")) == 0
    found = xplain_cli.Explainer(model, FRAME, raw=True).reasons(passing[:1], above=0.5)
    assert found.to_records() == [] and found.to_frame().empty and repr(found)
    assert xplain(*command, "--where", "x0>99").fails("No row")


def test_a_background_of_nearly_only_adverse_rows(xplain):
    model = LogisticRegression().fit(FRAME, TARGET > 0)
    scores = probability(model)(FRAME)
    FRAME[(scores > 0.5) | (scores == scores.min())].to_csv("data.csv", index=False)
    assert xplain("reasons", dumped(model), "data.csv", "--above", 0.5).fails("--accept background")
