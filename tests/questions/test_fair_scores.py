"""`accuracy` neither flatters a model nor stops a sound one, and marks the features that leak."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import xplain_cli

QUICK = ("--target", "y", "--max-evals", 400_000, "--jobs", 1)


def applicants(rows, seed):
    """A table and its defaults, of which there are about one in nine. The best AUC is 0.8."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)).round(3), columns=["score", "debt", "noise"])
    risk = expit(-2.6 - 1.2 * table.score + 0.5 * table.debt)
    return table, (rng.random(rows) < risk).astype(int)


TRAINING = applicants(3000, 0)
TABLE, DEFAULTED = applicants(2000, 1)
PLAIN = LogisticRegression().fit(*TRAINING)


@pytest.fixture
def accuracy(xplain, save):
    def ask(model, table, outcomes, *flags):
        files = save(model, table.assign(y=outcomes))
        return xplain("accuracy", *files, *QUICK, *flags)

    return ask


def by_feature(answer, field):
    return {line["feature"]: line[field] for line in answer["features"]}


def test_a_miscalibrated_model_is_compared_with_the_best_constant(accuracy):
    model = LogisticRegression(class_weight={0: 1, 1: 2.2}).fit(*TRAINING)
    predictions = model.predict_proba(TABLE)[:, 1]
    score = metrics.log_loss(DEFAULTED, predictions)
    best = metrics.log_loss(DEFAULTED, np.full(len(TABLE), DEFAULTED.mean()))
    baseline = metrics.log_loss(DEFAULTED, np.full(len(TABLE), predictions.mean()))

    answer = accuracy(model, TABLE, DEFAULTED, "--json").json
    assert answer["constant_score"] == pytest.approx(best)
    assert answer["baseline_score"] == pytest.approx(baseline)
    assert answer["calibration"]["mean_prediction"] == pytest.approx(predictions.mean())

    shown = accuracy(model, TABLE, DEFAULTED).out
    assert f"against {best:.3f} for the best constant prediction" in shown
    assert f"Miscalibrated: the mean prediction is {predictions.mean():.3f}" in shown
    gains = re.findall(r"^(?:score|debt|noise|\(baseline\)) +(\S+)", shown, re.MULTILINE)
    assert sum(map(float, gains)) == pytest.approx(best - score, abs=3e-4)
    assert "Miscalibrated" not in accuracy(PLAIN, TABLE, DEFAULTED).out


def oversampled():
    table, outcomes = TRAINING
    rows = table.index.repeat(np.where(outcomes, 8, 1))
    return LogisticRegression().fit(table.loc[rows], outcomes[rows])


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(class_weight="balanced").fit(*TRAINING),
        oversampled(),
        GaussianNB(priors=[0.5, 0.5]).fit(*TRAINING),
    ],
    ids=["balanced", "oversampled", "naive Bayes"],
)
def test_a_reweighted_classifier_gets_its_score_and_gains_in_auc(accuracy, model):
    predictions = model.predict_proba(TABLE)[:, 1]
    answer = accuracy(model, TABLE, DEFAULTED, "--json").json
    assert answer["score"] == pytest.approx(metrics.log_loss(DEFAULTED, predictions))
    assert answer["score"] > answer["constant_score"]
    gains = by_feature(answer, "gain")
    assert answer["gain_metric"] == "auc"
    assert gains["score"] > gains["debt"] > gains["noise"]
    assert 0.5 + sum(gains.values()) == pytest.approx(metrics.roc_auc_score(DEFAULTED, predictions))


def test_a_metric_that_is_asked_for_is_the_one_shared_out(accuracy):
    model = LogisticRegression(class_weight="balanced").fit(*TRAINING)
    answer = accuracy(model, TABLE, DEFAULTED, "--metric", "log-loss", "--json").json
    gains = by_feature(answer, "gain").values()
    assert sum(gains) == pytest.approx(answer["baseline_score"] - answer["score"])


@pytest.mark.parametrize("is_graded", [False, True])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_ranker_is_scored_by_auc(accuracy, library, is_graded):
    module = pytest.importorskip(library)
    if library == "lightgbm":
        ranker = module.LGBMRanker(n_estimators=5, verbose=-1)
    else:
        ranker = module.XGBRanker(n_estimators=5, max_depth=3)
    ranker.fit(*TRAINING, group=[30] * 100)
    table, relevant = TABLE[:300], DEFAULTED[:300]
    grades = relevant * (1 + is_graded * (table.score < -1))
    answer = accuracy(ranker, table, grades, "--json").json
    assert answer["metric"] == "auc"
    assert answer["score"] == pytest.approx(metrics.roc_auc_score(relevant, ranker.predict(table)))


def test_small_held_out_splits_are_answered():
    explainer = xplain_cli.Explainer(PLAIN, TABLE[:20], jobs=1)
    table = TABLE.assign(y=DEFAULTED)
    splits = [table[start : start + 25] for start in range(0, 500, 25)]
    answers = [explainer.accuracy(split, target="y").to_dict() for split in splits]
    assert sum(answer["score"] > answer["constant_score"] for answer in answers) >= 3


@pytest.mark.parametrize("flags", [(), ("--metric", "auc"), ("--where", "noise>0")])
@pytest.mark.parametrize("outcomes", [DEFAULTED[::-1].to_numpy(), 1 - DEFAULTED])
def test_a_model_that_cannot_rank_is_doubted(accuracy, outcomes, flags):
    assert accuracy(PLAIN, TABLE, outcomes, *flags).fails("cannot rank", "--accept accuracy")


def test_a_target_that_was_logged_for_training_is_doubted(accuracy):
    prices = np.exp(12 + TABLE.score / 2 + TABLE.noise / 5)
    model = LinearRegression().fit(TABLE, np.log(prices))
    assert accuracy(model, TABLE, prices).fails("transformed for training")


def test_a_regressor_whose_outcomes_have_drifted_is_answered(accuracy):
    model = LinearRegression().fit(TABLE, TABLE.score)
    assert "Miscalibrated" in accuracy(model, TABLE, TABLE.score + 1.5).out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_loss_is_clipped_by_the_type_of_the_probabilities(xplain, save, dtype):
    """Both models give probabilities of exactly 0 or 1, and only XGBoost's are float32."""
    model = DecisionTreeClassifier(random_state=0)
    if dtype == np.float32:
        model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=1, learning_rate=200)
    model.fit(*TRAINING)
    table, outcomes = TABLE[:100], DEFAULTED[:100]
    probabilities = model.predict_proba(table)
    assert probabilities.dtype == dtype and (probabilities[np.arange(100), outcomes] == 0).any()
    # As in scikit-learn since 1.2.
    clipped = probabilities.clip(np.finfo(dtype).eps, 1 - np.finfo(dtype).eps)
    expected = -np.log(clipped[np.arange(100), outcomes]).mean()

    saved, data = save(model, table.assign(y=outcomes))
    flags = ("--target", "y", "--json", "--jobs", 1, "--method", "exact")
    answer = xplain("accuracy", saved, data, *flags).json
    assert answer["score"] == pytest.approx(expected, rel=1e-6)
    scores = xplain("compare", save(PLAIN, name="plain"), saved, data, *flags).json["scores"]
    assert scores[1] == pytest.approx(expected, rel=1e-6)
    groups = xplain("gap", saved, data, data, *flags).json["groups"]
    assert groups[0]["score"] == pytest.approx(expected, rel=1e-6)


def with_flag(table, outcomes, share, false_share=0.0):
    luck = np.random.default_rng(2).random(len(table))
    return table.assign(flag=(luck < np.where(outcomes, share, false_share)).astype(int))


@pytest.mark.parametrize(("false_share", "is_leak"), [(0, True), (0.03, False)])
def test_a_flag_that_only_defaults_have_is_a_possible_leak(accuracy, false_share, is_leak):
    model = GradientBoostingClassifier(n_estimators=20, random_state=0)
    model.fit(with_flag(*TRAINING, 0.6, false_share), TRAINING[1])
    table = with_flag(TABLE, DEFAULTED, 0.6, false_share)
    marks = by_feature(accuracy(model, table, DEFAULTED, "--json").json, "possible_leak")
    assert marks == {"flag": is_leak, "score": False, "debt": False, "noise": False}
    words = f"'flag' alone identifies {table.flag[DEFAULTED == 1].mean():.0%} of one class"
    assert (words in accuracy(model, table, DEFAULTED).out) == is_leak


def test_a_perfect_ranking_of_two_defaults_is_no_sign_of_a_leak(accuracy):
    table = TABLE[:60]
    answer = accuracy(PLAIN, table, (table.score.rank() <= 2).astype(int), "--json").json
    assert not any(by_feature(answer, "possible_leak").values())


def test_a_column_that_holds_the_outcome_in_some_rows_is_a_possible_leak(accuracy):
    costs = 10 + TABLE.score + np.random.default_rng(3).normal(size=len(TABLE)) * 2
    table = TABLE.assign(paid=costs.where(TABLE.index % 2 == 0, 0))
    model = GradientBoostingRegressor(n_estimators=40, learning_rate=0.3).fit(table, costs)
    assert "'paid' alone gives nearly the exact outcome of 50%" in accuracy(model, table, costs).out


def test_twin_features_get_the_flags_that_join_them(accuracy):
    twin = TABLE.score + np.random.default_rng(4).normal(size=len(TABLE)) / 20
    table = TABLE.assign(other_score=twin)
    model = LogisticRegression().fit(table, DEFAULTED)
    notice = accuracy(model, table, DEFAULTED).err
    flags = shlex.split(re.search(r"add (--group .*) or --group auto", notice)[1])
    joined = accuracy(model, table, DEFAULTED, *flags, "--json")
    assert set(by_feature(joined.json, "gain")) == {"score + other_score", "debt", "noise"}
    assert "closely related" not in joined.err


@pytest.mark.parametrize("flags", [(), ("--raw",)])
def test_two_models_agree_by_the_given_cut_off(xplain, save, flags):
    table = TABLE[:500]
    other = LogisticRegression(class_weight={0: 1, 1: 2}).fit(*TRAINING)
    first, data = save(PLAIN, table)
    command = ("compare", first, save(other, name="other"), data, "--above", 0.2, *flags)
    answer = xplain(*command, "--json", "--jobs", 1).json
    above_a, above_b = (model.predict_proba(table)[:, 1] > 0.2 for model in (PLAIN, other))
    agrees = above_a == above_b
    assert answer["rows_agreeing"] == agrees.sum()
    assert answer["rows_agreeing"] + sum(swap["rows"] for swap in answer["swaps"]) == 500
    assert all(agrees[row["row"]] for row in answer["most_different_rows"])


def test_raw_scores_of_three_classes_are_judged_against_each_other(accuracy):
    """The middle class's own score ranks the rows backwards once the lowest class is gone."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 3)).round(3), columns=["size", "age", "noise"])
    grades = np.digitize(table["size"] + 0.3 * rng.normal(size=600), [-0.5, 0.5])
    model = LinearSVC(dual=False).fit(table, grades)
    table = table[grades > 0]
    grades = grades[grades > 0]
    assert model.score(table, grades) > 0.7
    assert accuracy(model, table, grades, "--json").json["rows"] == len(table)
    assert accuracy(model, table, rng.permutation(grades)).fails("cannot rank the rows")


def test_a_function_of_one_probability_is_offered_the_targets_words_as_classes(xplain):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"debt": rng.random(200)})
    is_bad = rng.random(200) < table.debt
    table.assign(risk=np.where(is_bad, "bad", "good")).to_csv("loans.csv", index=False)
    Path("score.py").write_text("def predict(rows):\n    return rows.debt\n")
    refused = xplain("accuracy", "score.py:predict", "loans.csv", "--target", "risk", "--json")
    (command,) = [words for words in refused.suggestions if "good,bad" in words]
    assert xplain(*command).json["score"] == pytest.approx(metrics.log_loss(is_bad, table.debt))
