"""The sampler's quicker ways to a model's scores, against brute force on its own predict."""

import lightgbm
import numpy as np
import oracle
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from samples import encoded, mixed, numbers, thirds, with_categories
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingRegressor,
    HistGradientBoostingClassifier,
    RandomForestRegressor,
    StackingRegressor,
)
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, NuSVR, OneClassSVM
from sklearn.tree import DecisionTreeRegressor
from tree_models import (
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

from xplain_cli import explain
from xplain_cli.algorithms.sampling.stand_in import StandIn


@pytest.fixture
def check(monkeypatch):
    """With an error of 0 and so few features, the sampler evaluates every coalition."""
    played, play = [], StandIn.play

    def noting(self, rows):
        played.append(play(self, rows))
        return played[-1]

    monkeypatch.setattr(StandIn, "play", noting)

    def call(model, rows, background, stands_in=True, players=None, **options):
        played.clear()
        options |= {"method": "sample", "error": 0, "max_evals": 100_000, "all_classes": True}
        found = explain(model, rows, background, **options)
        assert bool(played) == stands_in
        names = ("predict_proba", "decision_function", "predict")[options.get("raw", False) :]
        predict = getattr(model, next(name for name in names if hasattr(model, name)))
        if options.get("reference") == "uniform":
            background = oracle.feature_space(background)
        expected = oracle.shapley(
            lambda f: predict(f).reshape(len(f), -1)[:, -1], rows, background, players
        )
        each, tolerance = len(found) // len(rows), 5e-6 if "XGB" in repr(model) else 1e-9
        assert_allclose(found.contributions[each - 1 :: each], expected, atol=tolerance)

    return call


@pytest.mark.parametrize("name", MODELS)
def test_rows_on_and_beside_thresholds(check, name):
    model, target, takes_blanks = MODELS[name]
    # CatBoost is quick by itself, a full tree is too large, and this link is not the usual one.
    stands_in = not name.startswith("catboost") and name not in (
        "tree",
        "extra trees",
        "boosting, exponential",
    )
    for frame in (FRAME, GAPPY)[: 1 + takes_blanks]:
        np.random.seed(0)
        model.fit(frame, TARGETS[target])
        rows = at_thresholds(model, frame, takes_blanks)
        check(model, rows[:6], rows[6:], stands_in)
        check(model, rows[:2], rows[6:9], stands_in, reference="uniform")


@pytest.mark.parametrize("name", CATEGORICAL)
def test_native_categories(check, name):
    if "forest" in name or "extra" in name:
        pytest.importorskip("sklearn", "1.10")
    frame, target = mixed(200)
    frame = with_categories(frame.assign(colour=frame.colour.mask(frame.x2 > 1)))
    check(CATEGORICAL[name]().fit(frame, target), frame[:8], frame[8:30])


def test_more_levels_and_thresholds_than_a_byte_holds(check):
    frame, target = numbers(8000, 4, decimals=4)
    levels = np.random.default_rng(0).integers(400, size=len(frame))
    frame["shop"], target = pd.Categorical(levels), target + np.sin(levels)
    settings = LGB | {"n_estimators": 60, "max_bin": 2000, "min_data_per_group": 2, "cat_smooth": 1}
    model = lightgbm.LGBMRegressor(**settings).fit(frame, target)
    splits = model.booster_.trees_to_dataframe().groupby("split_feature").threshold.nunique()
    assert splits["x0"] > 255 and splits["shop"] > 10
    check(model, frame[:8], frame[8:200])


@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("estimator", [xgboost.XGBClassifier(**XGB), SVC()], ids=["trees", "SVC"])
def test_text_blanks_and_groups_through_dense_and_sparse_pipelines(check, estimator, threshold):
    frame, target = mixed()
    model = encoded(estimator, frame, sparse_threshold=threshold).fit(frame, thirds(target))
    players = [["x0", "size"], ["x1"], ["x2"], ["x3"], ["colour"]]
    check(model, frame[:4], frame[5:30], players=players, group={"g": ["x0", "size"]})


@pytest.mark.parametrize(
    ("model", "target", "options"),
    [
        (SVR(), "value", {}),
        (NuSVR(gamma=0.5), "value", {"reference": "uniform"}),
        (OneClassSVM(), "value", {}),
        (SVC(), "two", {}),
        (SVC(), "three", {}),
        (CalibratedClassifierCV(SVC(), cv=2), "three", {}),
        (BaggingRegressor(SVR(), 2, max_features=4), "value", {}),
        (
            StackingRegressor([("a", make_pipeline(PCA(), SVR())), ("b", Ridge())], cv=2),
            "value",
            {},
        ),
        (make_pipeline(PCA(), SVR()), "value", {}),
        (SVR(kernel="poly"), "value", {"stands_in": False}),
    ],
)
def test_support_vector_machines(check, model, target, options):
    frame = FRAME + 1e4 * (model.__class__ is SVR and model.kernel == "rbf")  # far from 0
    model.fit(frame, TARGETS[target])
    check(model, frame[:3], frame[5:8], **options)
    assert not callable(getattr(model, "kernel", None))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.skipif("probability" not in SVC().get_params(), reason="scikit-learn has dropped it")
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("target", ["two", "three"])
def test_a_machine_with_its_own_probabilities(check, target, raw):
    check(SVC(probability=True).fit(FRAME, TARGETS[target]), FRAME[:3], FRAME[5:8], raw=raw)


def test_a_tree_with_no_split(check):
    check(DecisionTreeRegressor().fit(FRAME, np.ones(len(FRAME))), FRAME[:2], FRAME[2:9], False)


@pytest.mark.parametrize("fault", ["everywhere", "only for blanks"])
def test_misread_trees_leave_the_work_to_the_model(check, monkeypatch, fault):
    model = RandomForestRegressor(3, max_depth=6, random_state=0).fit(GAPPY, TARGET)
    rows = FRAME[:10].assign(x0=np.nan)
    check(model, rows, FRAME[100:120])
    misread_trees(monkeypatch, fault)
    check(model, rows, FRAME[100:120], stands_in=False)


@pytest.mark.parametrize("points", [40, 1000])
def test_a_feature_that_no_tree_tests_gets_zero(points):
    frame, target = numbers(1200, 14)
    model = HistGradientBoostingClassifier(max_iter=30).fit(frame.assign(x5=0.0), target > 0)
    found = explain(model, frame[:3], frame[-points:], method="sample")
    assert found.std_errors[:, :5].all()
    assert not found.contributions[:, 5].any() and not found.std_errors[:, 5].any()


@pytest.mark.parametrize("points", [40, 1000])
def test_a_row_gets_the_same_values_alone_as_in_a_batch(points):
    frame, target = numbers(1200, 14)
    model = xgboost.XGBClassifier(n_estimators=30, n_jobs=1).fit(frame, target > 0)
    batch, alone = (
        explain(model, rows, frame[-points:], method="sample") for rows in (frame[:9], frame[7:8])
    )
    assert_array_equal(batch.contributions[7], alone.contributions[0])
