"""Every tree reader against brute force on the model's own predict."""

import catboost
import lightgbm
import numpy as np
import oracle
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import encoded, mixed, numbers, thirds, with_categories
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from tree_models import (
    CAT,
    CATEGORICAL,
    FRAME,
    GAPPY,
    LGB,
    MODELS,
    TARGET,
    TARGETS,
    XGB,
    at_thresholds,
    misread_trees,
)

from xplain_cli import XplainError, explain
from xplain_cli.algorithms import cost


def score(model, raw=True):
    """The last output, on the scale where the model is a sum of trees."""

    def predict(frame):
        library = type(model).__module__.partition(".")[0]
        if isinstance(model, xgboost.Booster):
            scores = model.predict(
                xgboost.DMatrix(frame, enable_categorical=True), output_margin=raw
            )
        elif library == "xgboost":
            scores = model.predict(frame, output_margin=raw)
        elif library == "lightgbm":
            scores = model.predict(frame, raw_score=raw)
        elif library == "catboost":
            scores = model.predict(frame, prediction_type="RawFormulaVal")
        else:
            name = next(
                n for n in ("decision_function", "predict_proba", "predict") if hasattr(model, n)
            )
            scores = getattr(model, name)(frame)
        return scores if scores.ndim == 1 else scores[:, -1]

    return predict


def check(model, rows, background, predict=None, method="tree", players=None, **options):
    predict = predict or score(model)
    found = explain(model, rows, background, all_classes=True, **{"raw": True, **options})
    each = len(found) // len(rows)
    assert set(found.method) == {method}
    if options.get("reference") == "uniform":
        background = oracle.feature_space(background, players)
    tolerance = 5e-6 if "XGB" in repr(model) or "xgboost" in repr(model) else 1e-9
    assert_allclose(found.prediction[each - 1 :: each], predict(rows), atol=1e-12)
    assert_allclose(found.baseline[-1], predict(background).astype(float).mean(), atol=tolerance)
    expected = oracle.shapley(predict, rows, background, players)
    assert_allclose(found.contributions[each - 1 :: each], expected, atol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_rows_on_and_beside_thresholds(name):
    model, target, takes_blanks = MODELS[name]
    # Without blanks in training, NaN is unseen, and each library has its own rule for that.
    for frame in (FRAME, GAPPY)[: 1 + takes_blanks]:
        np.random.seed(0)
        model.fit(frame, TARGETS[target])
        rows = at_thresholds(model, frame, takes_blanks)
        check(model, rows[:6], rows[6:], accept="blanks")
        check(model, rows[:3], rows[6:9], reference="uniform", accept="blanks")


def test_histogram_boosting_on_category_codes():
    frame = GAPPY.assign(x2=np.arange(300.0) % 5)
    model = HistGradientBoostingRegressor(max_iter=8, categorical_features=[2])
    model.fit(frame, TARGET + frame.x2 % 2)
    check(model, frame[:5], frame[5:15])


@given(
    st.integers(0, 2**31),
    st.sampled_from([1, 3, 8, None]),
    st.sampled_from([30, 400, 1500]),
    st.sampled_from([{}, {"g": ["x0", "x3"]}]),
    st.sampled_from(["data", "uniform"]),
)
def test_random_trees(seed, depth, rows, group, reference):
    frame, _ = numbers(rows, 6, seed, blanks=0.1)
    noise = np.random.default_rng(seed).normal(size=rows)
    model = RandomForestRegressor(2, max_depth=depth, max_features=1, random_state=seed).fit(
        frame, noise
    )
    players = [["x0", "x3"], ["x1"], ["x2"], ["x4"], ["x5"]] if group else None
    background = frame[3:200] if reference == "data" else frame[3:6]
    check(model, frame[:3], background, players=players, group=group, reference=reference)


@pytest.mark.parametrize("reference", ["data", "uniform"])
@pytest.mark.parametrize("threshold", [0, 1])
def test_dummies_move_as_one_player_through_a_search_and_a_pipeline(threshold, reference):
    frame, target = mixed()
    for estimator in (
        RandomForestRegressor(5),
        xgboost.XGBRegressor(**XGB),
        lightgbm.LGBMRegressor(**LGB),
    ):
        model = GridSearchCV(encoded(estimator, frame, sparse_threshold=threshold), {}, cv=2)
        check(model.fit(frame, target), frame[:3], frame[5:8], model.predict, reference=reference)


def test_a_wide_sparse_matrix_keeps_its_absent_entries_missing():
    frame, target = mixed()
    rng = np.random.default_rng(0)
    notes = [
        " ".join(f"w{n}" for n in (*rng.integers(900, size=5), *["x"] * (t > 1))) for t in target
    ]
    frame = frame[["x0", "x1"]].assign(note=notes)
    columns = make_column_transformer((CountVectorizer(), "note"), remainder="passthrough")
    model = make_pipeline(columns, xgboost.XGBRegressor(**XGB)).fit(frame, target)
    check(model, frame[:6], frame[6:30], model.predict)


@pytest.mark.parametrize("name", CATEGORICAL)
def test_native_categories(name):
    if "forest" in name or "extra" in name:
        pytest.importorskip("sklearn", "1.10")
    frame, target = mixed()
    frame = with_categories(frame.assign(colour=frame.colour.mask(frame.x2 > 1)))
    model = CATEGORICAL[name]().fit(frame, target)
    check(model, frame[:8], frame[8:30])
    check(model, frame[:3], frame[8:11], reference="uniform")


def test_bare_boosters():
    frame, target = mixed()
    frame, label = with_categories(frame), target > 1
    data = xgboost.DMatrix(frame, label, enable_categorical=True)
    first = xgboost.train({"objective": "binary:logistic"}, data, 5)
    second = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(frame, label), 5
    )
    for model in (first, second):
        check(model, frame[:4], frame[8:20])
        check(model, frame[:4], frame[8:20], score(model, raw=False), "enumerate", raw=False)
    model = catboost.CatBoost({"loss_function": "Logloss", **CAT}).fit(FRAME, TARGETS["two"])
    check(model, FRAME[:4], FRAME[8:20])


def test_early_stopping_uses_the_trees_that_predict_uses():
    held_out, noise = numbers(seed=1)[0], np.random.default_rng(0).normal(size=len(FRAME))
    model = xgboost.XGBRegressor(n_estimators=40, early_stopping_rounds=5)
    model.fit(FRAME, TARGET, eval_set=[(held_out, noise)], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    check(model, FRAME[:3], FRAME[8:20])
    check(model.get_booster(), FRAME[:3], FRAME[8:20], rounds="all")
    data = lightgbm.Dataset(FRAME, TARGET)
    stop = {
        "valid_sets": [data.create_valid(held_out, noise)],
        "callbacks": [lightgbm.early_stopping(5, verbose=False)],
    }
    check(
        lightgbm.train({"verbose": -1}, data, 40, keep_training_booster=True, **stop),
        FRAME[:3],
        FRAME[8:20],
    )


def test_a_number_that_stands_for_missing():
    frame = GAPPY.fillna(-999)
    model = xgboost.XGBRegressor(missing=-999, **XGB).fit(frame, TARGET)
    check(model, frame[:8], frame[8:30])


def test_lightgbm_rf_mode_averages_its_trees():
    settings = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1, **LGB}
    model = lightgbm.LGBMRegressor(**settings).fit(FRAME, TARGET)
    check(model, FRAME[:3], FRAME[8:20], model.predict)
    model = lightgbm.LGBMClassifier(**settings).fit(FRAME, TARGETS["two"])
    check(model, FRAME[:3], FRAME[8:20], lambda f: np.diff(np.log(model.predict_proba(f)))[:, 0])


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(objective="count:poisson", **XGB),
        lightgbm.LGBMRegressor(objective="tweedie", **LGB),
        lightgbm.LGBMRegressor(reg_sqrt=True, **LGB),
        catboost.CatBoostRegressor(loss_function="Poisson", **CAT),
        HistGradientBoostingRegressor(loss="poisson", max_iter=8),
    ],
)
def test_a_link_function_gives_the_predictions_units_unless_raw(model):
    model.fit(FRAME, TARGETS["count"])
    check(model, FRAME[:3], FRAME[8:20], model.predict, "enumerate", raw=False)
    found = explain(model, FRAME[:3], FRAME[8:20], raw=True)
    assert (found.scale, found.method[0]) == ("raw", "tree")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lightgbm.LGBMRegressor(linear_tree=True, **LGB), "leaves are linear"),
        (GradientBoostingRegressor(init=DecisionTreeRegressor(max_depth=2)), "another model"),
        (make_pipeline(PCA(), DecisionTreeRegressor()), "PCA step mixes columns"),
    ],
)
def test_what_cannot_be_read_goes_to_a_general_method_with_the_reason(model, reason):
    model.fit(FRAME, TARGET)
    with pytest.warns(UserWarning, match=reason):
        check(model, FRAME[:3], FRAME[8:20], model.predict, "enumerate")


def test_catboost_counters_that_combine_columns_are_no_plain_sum():
    frame, target = mixed()
    model = catboost.CatBoostRegressor(cat_features=["colour", "size"], **CAT | {"iterations": 200})
    check(model.fit(frame, target), frame[:3], frame[8:20], method="enumerate")


@pytest.mark.parametrize("fault", ["everywhere", "only for blanks"])
def test_misread_trees_are_caught(monkeypatch, fault):
    model = RandomForestRegressor(3, random_state=0).fit(GAPPY, TARGET)
    misread_trees(monkeypatch, fault)
    # The blanks come after the rows on which the trees are first checked.
    rows = pd.concat([FRAME[:70], GAPPY[:10]])
    with pytest.warns(UserWarning, match="as read"):
        check(model, rows, FRAME[100:104], method="enumerate")


def test_threads_that_find_misread_trees_all_fall_back(monkeypatch):
    model = RandomForestRegressor(3, random_state=0).fit(GAPPY, TARGET)
    misread_trees(monkeypatch, "only for blanks")
    monkeypatch.setattr(cost, "rows_per_task", lambda *_: 10)
    rows, background = pd.concat([FRAME[:70], GAPPY[:60]]), FRAME[100:104]
    with pytest.warns(UserWarning, match="as read"):
        found = explain(model, rows, background, jobs=4)
    assert set(found.method) == {"tree", "enumerate"}
    assert_allclose(found.contributions, oracle.shapley(model.predict, rows, background), atol=1e-9)


def test_exact_values_after_a_fallback_are_refused_if_the_whole_run_would_take_hours(monkeypatch):
    model = RandomForestRegressor(3, random_state=0).fit(GAPPY, TARGET)
    misread_trees(monkeypatch, "only for blanks")
    monkeypatch.setattr(cost, "seconds_to_predict", lambda _, model_rows: 0.1 * model_rows)
    rows = pd.concat([FRAME[:70], GAPPY[:230]])
    with pytest.raises(XplainError, match="for 300 rows"), pytest.warns(UserWarning):
        explain(model, rows, FRAME[100:200], method="exact")


def test_a_release_that_moves_private_attributes_gets_a_general_method():
    class Moved:
        def __init__(self, predictor):
            self.predict = predictor.predict

    model = HistGradientBoostingRegressor(max_iter=8).fit(FRAME, TARGET)
    model._predictors = [list(map(Moved, stage)) for stage in model._predictors]
    with pytest.warns(UserWarning, match="stores it in an unknown way"):
        check(model, FRAME[:3], FRAME[8:20], model.predict, "enumerate")


def test_large_values_take_the_models_own_branch():
    frame = FRAME.assign(x0=1.7e9 + FRAME.x0 * 300)
    for model in (
        RandomForestRegressor(4),
        HistGradientBoostingRegressor(max_iter=8),
        lightgbm.LGBMRegressor(**LGB),
    ):
        check(model.fit(frame, TARGET), frame[:8], frame[8:30])


def test_a_tree_with_no_split_and_one_with_80000_nodes():
    check(DecisionTreeRegressor().fit(FRAME, np.ones(len(FRAME))), FRAME[:2], FRAME[2:9])
    check(lightgbm.LGBMRegressor(**LGB).fit(FRAME, np.ones(len(FRAME))), FRAME[:2], FRAME[2:9])
    frame, target = numbers(41_000, decimals=4)
    model = DecisionTreeRegressor().fit(frame, target)
    assert model.tree_.node_count > 80_000
    check(model, frame[:3], frame[3:300])


def test_paths_of_over_100_players():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((3000, 150)) < 0.007, dtype=float).add_prefix("f")
    model = ExtraTreesClassifier(3, random_state=0).fit(frame, rng.integers(2, size=len(frame)))
    assert max(tree.get_depth() for tree in model.estimators_) > 100
    # Two such rows differ in few flags, so enumeration is affordable, and exact.
    fast, slow = (
        explain(model, frame[:20], frame[20:60], method=m) for m in ("exact", "enumerate")
    )
    assert set(fast.method) == {"tree"}
    assert_allclose(fast.contributions, slow.contributions, atol=1e-12)
    found = explain(model, frame[:3], frame, reference="uniform")
    assert set(found.method) == {"tree"}
    random_rows = pd.DataFrame(rng.integers(2, size=(20_000, 150)), columns=frame.columns)
    assert_allclose(found.baseline, model.predict_proba(random_rows)[:, 1].mean(), atol=0.02)


def test_long_paths_against_many_background_rows_equal_shap():
    import shap

    frame, target = numbers(1500, 30, decimals=2)
    model = RandomForestRegressor(3, max_features=2, random_state=0).fit(frame, target)
    frame += 0.003  # off the thresholds, which shap rounds
    masker = shap.maskers.Independent(frame[:400], max_samples=400)
    expected = shap.TreeExplainer(model, masker).shap_values(frame[400:420], check_additivity=False)
    assert_allclose(explain(model, frame[400:420], frame[:400]).contributions, expected, atol=1e-6)


@pytest.mark.parametrize(
    "model", [RandomForestClassifier(6), xgboost.XGBClassifier(n_estimators=30)]
)
def test_a_row_gets_the_same_digits_alone_and_with_any_jobs(model):
    frame, target = numbers(2000, 8)
    model.fit(frame, thirds(target))
    one, two = (explain(model, frame, raw=True, jobs=jobs) for jobs in (1, 2))
    assert_array_equal(one.contributions, two.contributions)
    assert_array_equal(
        explain(model, frame, row=77, raw=True).contributions[0], one.contributions[77]
    )
