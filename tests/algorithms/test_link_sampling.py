"""The sampler for a link over a sum. test_links.py tries it on each kind of model."""

import lightgbm
import numpy as np
import oracle
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from samples import Formula, encoded, mixed, numbers, thirds
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from tree_models import misread_trees

from xplain_cli import Explainer, explain
from xplain_cli.algorithms.link import vector

FRAME, TARGET = numbers(1500, 9)
MODELS = {
    "two classes": lambda: xgboost.XGBClassifier(n_estimators=40, n_jobs=1).fit(FRAME, TARGET > 0),
    "three classes": lambda: lightgbm.LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1).fit(
        FRAME, thirds(TARGET)
    ),
    "linear": lambda: LogisticRegression().fit(FRAME, TARGET > 0),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]()


@pytest.fixture(scope="module")
def boosted():
    return MODELS["two classes"]()


def sample(model, rows, background, **options):
    return explain(model, rows, background, **{"method": "sample", "jobs": 1} | options)


def test_the_values_are_those_of_the_probability_and_not_rescaled_log_odds():
    frame = pd.DataFrame({"a": [1.0, 0.0], "b": [1.0, 0.0]})
    model = LogisticRegression().fit(frame, [1, 0])
    model.coef_, model.intercept_ = np.array([[3.0, 1.0]]), np.zeros(1)
    assert_allclose(
        sample(model, frame[:1], frame[1:]).contributions, [[0.351765, 0.130249]], atol=1e-6
    )


@pytest.mark.slow
def test_intervals_hold_their_share_of_the_true_values(model):
    rows, background = FRAME[:24], FRAME[-40:]
    truth = oracle.shapley(oracle.probability(model), rows, background)
    runs = [sample(model, rows, background, class_=model.classes_[1], seed=s) for s in range(6)]
    held = [np.abs(run.contributions - truth) <= 1.96 * run.std_errors for run in runs]
    assert 0.93 <= np.mean(held) <= 0.98
    for run in runs:
        assert run.converged.all() and (1.96 * run.std_errors <= 0.005).all()
        assert_allclose(run.baseline + run.contributions.sum(axis=1), run.prediction, atol=1e-12)


def test_a_tight_error_is_met_despite_the_rounded_leaves(boosted):
    truth = oracle.shapley(oracle.probability(boosted), FRAME[:4], FRAME[-30:])
    found = sample(boosted, FRAME[:4], FRAME[-30:], error=0.0012)
    assert found.converged.all() and np.abs(found.contributions - truth).max() < 0.0015


def test_the_control_variate_saves_most_of_the_draws():
    model = xgboost.XGBClassifier(n_estimators=30, learning_rate=0.1, n_jobs=1).fit(
        FRAME, TARGET > 0
    )
    draws = sample(model, FRAME[:64], FRAME).evaluations / 16
    assert draws.mean() < 350


def test_a_row_gets_the_same_digits_alone_and_with_any_jobs(model):
    one, two = (sample(model, FRAME[:700], FRAME, jobs=jobs, error=0.02) for jobs in (1, 2))
    alone = sample(model, FRAME[77:78], FRAME, error=0.02)
    for name in ("contributions", "std_errors", "evaluations"):
        assert_array_equal(getattr(one, name), getattr(two, name))
        # A linear model's own predict rounds differently for one row.
        assert_allclose(getattr(alone, name)[0], getattr(one, name)[77], rtol=0, atol=1e-14)


def test_the_portable_path_gives_the_same_digits(boosted, monkeypatch):
    explainer = Explainer(boosted, FRAME, method="sample")
    usual = explainer.explain(FRAME[:70])
    monkeypatch.setattr(vector, "HAS_AVX2", False)
    assert_array_equal(explainer.explain(FRAME[:70]).contributions, usual.contributions)


def test_every_class_and_each_rows_own(model):
    truth = explain(model, FRAME[:9], FRAME[-20:], method="enumerate", all_classes=True)
    found = sample(model, FRAME[:9], FRAME[-20:], all_classes=True)
    assert (np.abs(found.contributions - truth.contributions) <= 4.5 * found.std_errors).all()
    own = sample(model, FRAME[:9], FRAME[-20:])
    picked = truth.class_ == own.class_.repeat(len(model.classes_))
    assert (np.abs(own.contributions - truth.contributions[picked]) <= 4.5 * own.std_errors).all()


@pytest.mark.parametrize("reference", ["data", "uniform"])
@pytest.mark.parametrize("threshold", [0, 1])
def test_text_blanks_and_groups_through_dense_and_sparse_pipelines(threshold, reference):
    frame, target = mixed()
    model = encoded(xgboost.XGBClassifier(n_estimators=10), frame, sparse_threshold=threshold)
    model.fit(frame, target > 1)
    players, background = [["x0", "size"], ["x1"], ["x2"], ["x3"], ["colour"]], frame[5:13]
    found = sample(model, frame[:4], background, group={"g": ["x0", "size"]}, reference=reference)
    if reference == "uniform":
        background = oracle.feature_space(background, players)
    truth = oracle.shapley(oracle.probability(model), frame[:4], background, players)
    assert found.std_errors.all()
    assert (np.abs(found.contributions - truth) <= 4.5 * found.std_errors).all()


def test_trees_of_thousands_of_leaves():
    frame, target = numbers(9000, 6, decimals=3)
    noisy = target + np.random.default_rng(0).normal(0, 3, len(frame)) > 0
    forest = RandomForestClassifier(2, random_state=0)
    model = CalibratedClassifierCV(forest, method="isotonic", cv=5, ensemble=False).fit(
        frame, noisy
    )
    assert model.calibrated_classifiers_[0].estimator[0].get_n_leaves() > 1000
    found = sample(model, frame[:3], frame[-40:], error=0.01)
    truth = oracle.shapley(oracle.probability(model), frame[:3], frame[-40:])
    assert (found.evaluations % 64 == 0).all()
    assert (np.abs(found.contributions - truth) <= 4.5 * found.std_errors).all()


def test_a_feature_that_no_tree_tests_gets_zero_with_no_error():
    model = xgboost.XGBClassifier(n_estimators=10).fit(FRAME.assign(x5=0.0), TARGET > 0)
    found = sample(model, FRAME[:3], FRAME, background_size=200)
    assert found.std_errors[:, :5].all() and found.background_errors[:, :5].all()
    for figures in (found.contributions, found.std_errors, found.background_errors):
        assert not figures[:, 5].any()


def test_max_evals_is_never_passed(boosted):
    with pytest.warns(UserWarning, match="max_evals"):
        found = sample(boosted, FRAME[:3], FRAME, error=1e-6, max_evals=3000)
    assert (found.evaluations <= 3000).all() and not found.converged.any()


@pytest.mark.parametrize("fault", ["everywhere", "only for blanks"])
def test_misread_trees_leave_the_work_to_the_model(monkeypatch, fault):
    gappy = numbers(600, 5, blanks=0.15)[0]
    forest = RandomForestClassifier(3, max_depth=5, random_state=0)
    model = CalibratedClassifierCV(forest, method="isotonic", cv=2).fit(gappy, TARGET[:600] > 0)
    full = gappy.dropna()
    rows, background = pd.concat([full[:70], full[:5].assign(x0=np.nan)]), full[-4:]
    misread_trees(monkeypatch, fault)
    with pytest.warns(UserWarning, match="as read"):
        found = sample(model, rows, background)
    assert_allclose(
        found.contributions, oracle.shapley(oracle.probability(model), rows, background), atol=1e-9
    )


@pytest.mark.slow
def test_a_background_of_100000_rows():
    frame, target = numbers(100_000, 5, decimals=3)
    model = GradientBoostingClassifier(n_estimators=15).fit(frame[:2000], target[:2000] > 0)
    found = explain(model, frame[:1], frame)
    assert (found.method[0], found.background_rows) == ("sample", 100_000)
    black_box = Formula(oracle.probability(model))
    truth = oracle.shapley(black_box.predict, frame[:1], frame)
    assert (np.abs(found.contributions - truth) <= 4.5 * found.std_errors).all()
