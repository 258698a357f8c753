"""`accuracy`, against brute force and known answers, and on planted faults."""

import shlex

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import TITANIC, encoded, mixed, numbers, thirds
from sklearn import metrics
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

import xplain_cli

TABLE, AMOUNT = mixed(400)
TABLE = TABLE.drop(columns=["x2", "size"])
LABEL, COUNT = np.where(AMOUNT > 1, "yes", "no"), np.exp(AMOUNT / 4).round()
SMALL = {"n_estimators": 8, "max_depth": 4, "random_state": 0}
BOOSTED = encoded(GradientBoostingClassifier(**SMALL), TABLE).fit(TABLE, LABEL)
FOREST = encoded(RandomForestRegressor(**SMALL), TABLE).fit(TABLE, AMOUNT)
THREE = encoded(LogisticRegression(), TABLE).fit(TABLE, thirds(AMOUNT))
POISSON = encoded(PoissonRegressor(alpha=0.01), TABLE).fit(TABLE, COUNT)
# Each one's model, outcomes, and scikit-learn's score of a table of predictions.
CASES = {
    "log-loss": (BOOSTED, LABEL, lambda y, p: metrics.log_loss(y, p[:, 1])),
    "brier": (BOOSTED, LABEL, lambda y, p: metrics.brier_score_loss(y == "yes", p[:, 1])),
    "auc": (BOOSTED, LABEL, lambda y, p: metrics.roc_auc_score(y, p[:, 1])),
    "mse": (FOREST, AMOUNT, metrics.mean_squared_error),
    "mae": (FOREST, AMOUNT, metrics.mean_absolute_error),
    "poisson": (POISSON, COUNT, lambda y, p: metrics.mean_poisson_deviance(y, p[:, 0])),
    "log-loss of three": (THREE, thirds(AMOUNT), metrics.log_loss),
    "auc of three": (
        THREE,
        thirds(AMOUNT),
        lambda y, p: metrics.roc_auc_score(y, p, multi_class="ovr"),
    ),
}


def gains(record, names, field="gain"):
    return pd.DataFrame(record["features"]).set_index("feature")[field][list(names)].to_numpy()


def outputs(model):
    return getattr(model, "predict_proba", lambda table: model.predict(table)[:, None])


@pytest.mark.parametrize("case", CASES)
def test_every_metric_equals_brute_force(xplain, save, case):
    (model, outcomes, score), name = CASES[case], case.split()[0]
    rows, y, sign = TABLE[:24], np.asarray(outcomes)[:24], 1 if name == "auc" else -1
    command = ("accuracy", *save(model, rows.assign(y=y)), "--target", "y", "--metric", name)
    found = xplain(*command, "--json").json
    predictions = outputs(model)(rows)
    expected = oracle.gains(outputs(model), lambda p: sign * score(y, p), rows, rows)
    assert_allclose(gains(found, rows), expected, atol=1e-7)
    assert not gains(found, rows, "std_error").any() and (found["metric"], found["rows"]) == (
        name,
        24,
    )
    baseline = score(y, np.tile(predictions.mean(axis=0), (24, 1)))
    assert_allclose([found["score"], found["baseline_score"]], [score(y, predictions), baseline])
    if hasattr(model, "predict_proba"):
        best = np.unique(y, return_counts=True)[1] / 24
    else:
        best = np.median(y) if name == "mae" else y.mean()
    assert found["constant_score"] == pytest.approx(score(y, np.tile(best, (24, 1))))
    sampled = xplain(*command, "--json", "--method", "sample", "--jobs", 1).json
    assert (
        abs(gains(sampled, rows) - expected) <= 4 * gains(sampled, rows, "std_error") + 1e-6
    ).all()
    assert gains(sampled, rows).sum() == pytest.approx(expected.sum())


def test_a_sum_of_terms_has_the_known_answer(xplain, save):
    table, y = numbers(500, 30)
    model = LinearRegression().fit(table[:100], y[:100])
    found = xplain("accuracy", *save(model, table.assign(y=y)), "--target", "y", "--json").json
    terms, f = (table - table.mean()) * model.coef_, model.predict(table)
    expected = [
        2 * np.cov(y, t, ddof=0)[0, 1] - np.cov(t, f, ddof=0)[0, 1] for _, t in terms.items()
    ]
    assert_allclose(gains(found, table), expected, atol=1e-10)


SAMPLED = {
    "log-loss": BOOSTED,
    "auc": BOOSTED,
    "brier": encoded(MLPClassifier(8, max_iter=60, learning_rate_init=0.05, random_state=0), TABLE),
    "mae": encoded(KNeighborsRegressor(algorithm="brute"), TABLE),
}


@pytest.mark.slow
@pytest.mark.parametrize("metric", SAMPLED)
def test_sampled_intervals_hold_and_the_bias_is_below_the_error(metric):
    y = AMOUNT if metric == "mae" else LABEL
    model, rows = SAMPLED[metric].fit(TABLE, y), TABLE.assign(y=y)[:160]

    def ask(**options):
        explainer = xplain_cli.Explainer(model, rows, jobs=1, **options)
        return explainer.accuracy(rows, target="y", metric=metric).to_dict()

    truth = gains(ask(method="exact"), TABLE)
    runs = [ask(method="sample", seed=seed, max_evals=700_000) for seed in range(10)]
    misses, errors = (
        np.array([gains(run, TABLE, f) for run in runs]) for f in ("gain", "std_error")
    )
    misses = (misses - truth) / errors
    assert (abs(misses) <= 1.96).mean() >= 0.88 and abs(misses).mean() > 0.25
    assert (abs(misses.mean(axis=0)) < 1).all()


@pytest.mark.slow
def test_the_population_error_is_the_spread_over_fresh_tables():
    table, y = numbers(8000, 4)
    explainer = xplain_cli.Explainer(LinearRegression().fit(table, y), table, accept="all")
    parts = [table.assign(y=y)[start : start + 200] for start in range(0, 8000, 200)]
    runs = [explainer.accuracy(part, target="y").to_dict() for part in parts]
    sizes, errors = ([gains(run, table, f) for run in runs] for f in ("gain", "population_error"))
    assert_allclose(np.sqrt(np.mean(np.square(errors), axis=0)), np.std(sizes, axis=0), rtol=0.35)


def passengers(*more):
    table = pd.read_csv(TITANIC)
    table["noise"] = np.random.default_rng(0).normal(size=len(table)).round(3)
    table = table.sample(frac=1, random_state=0)
    return table[["pclass", "sex", "age", "fare", *more]], table.survived


def line_of(shown, name):
    return next(line for line in shown.splitlines() if line.startswith(f"{name} "))


@pytest.mark.slow
def test_a_noise_column_earns_nothing_on_new_rows(xplain, save):
    table, y = passengers("noise")
    model = encoded(RandomForestClassifier(30, min_samples_leaf=3, random_state=0), table)
    files = save(model.fit(table[:800], y[:800]), table.assign(survived=y)[800:])
    shown = xplain("accuracy", *files, "--target", "survived", "--jobs", 1).out
    assert "~" in line_of(shown, "noise") and "~" not in line_of(shown, "sex")
    assert "leak" not in shown


def test_the_lifeboat_is_named_as_a_leak(xplain, save):
    table, y = passengers("boat")
    table = table.assign(boat=table.boat.fillna("no boat"))
    files = save(encoded(LogisticRegression(), table).fit(table, y), table.assign(survived=y))
    assert "Possible leak: 'boat' alone" in xplain("accuracy", *files, "--target", "survived").out


def test_a_noisy_segment_is_found_and_can_be_pasted(xplain, save):
    table = mixed(3000)[0].drop(columns="x3")
    inside = (table["size"] == "large") & (table.x0 > 0)
    y = table.x1 * 3 + np.random.default_rng(5).normal(size=3000) * np.where(inside, 3, 1)
    files = save(encoded(LinearRegression(), table).fit(table, y), table.assign(y=y))
    command = ("accuracy", *files, "--target", "y")
    (segment,) = xplain(*command, "--json").json["weak_segments"]
    assert "size=large" in segment["conditions"] and segment["score"] == pytest.approx(9, rel=0.25)
    flags = shlex.split(line_of(xplain(*command).out, "--where"))[:4]
    assert xplain(*command, *flags, "--json").json["rows"] == segment["rows"]
    assert segment["rows"] == pytest.approx(inside.sum(), rel=0.15)


@pytest.mark.slow
def test_pure_noise_has_no_segment():
    table = mixed(1500)[0].drop(columns="x3")
    explainer = xplain_cli.Explainer(encoded(LinearRegression(), table).fit(table, table.x1), table)
    for seed in range(15):
        y = table.x1 + np.random.default_rng(seed + 9).normal(size=len(table))
        assert not explainer.accuracy(table.assign(y=y), target="y").to_dict()["weak_segments"]


def test_outcomes_are_read_as_the_classes_are_and_blanks_are_counted(xplain, save):
    def ask(y):
        return xplain("accuracy", *save(BOOSTED, TABLE.assign(y=y)[:60]), "--target", "Y", "--json")

    y = pd.Series(LABEL)
    assert ask(" " + y.str.upper()).json == ask(y).json
    blanks = ask(y.mask(y.index < 7))
    assert (blanks.json["rows"], blanks.json["blank_rows"]) == (53, 7) and "7 rows" in blanks.err
    assert ask(y.mask(y.index == 3, "maybe")).fails("Row 3", "'maybe'", "'no', 'yes'")


def test_a_model_trained_on_codes_is_offered_the_labels(xplain, save):
    model = encoded(LogisticRegression(), TABLE).fit(TABLE, (LABEL == "yes").astype(int))
    refused = xplain(
        "accuracy", *save(model, TABLE.assign(y=LABEL)[:60]), "--target", "y", "--json"
    )
    expected = metrics.log_loss(LABEL[:60], model.predict_proba(TABLE[:60]))
    assert xplain(*refused.suggestions[0]).json["score"] == pytest.approx(expected)


def test_a_model_without_probabilities_is_scored_by_auc(xplain, save):
    model = encoded(LinearSVC(), TABLE).fit(TABLE, LABEL)
    command = ("accuracy", *save(model, TABLE.assign(y=LABEL)[:60]), "--target", "y", "--json")
    expected = metrics.roc_auc_score(LABEL[:60], model.decision_function(TABLE[:60]))
    assert xplain(*command).json["score"] == pytest.approx(expected)
    assert xplain(*command, "--metric", "brier").fails("no probabilities", "auc")


@pytest.mark.slow
def test_no_better_than_a_constant_is_a_doubt_except_in_a_gap(xplain, save):
    model, data = save(FOREST, TABLE.assign(y=AMOUNT[::-1].to_numpy())[:60])
    assert xplain("accuracy", model, data, "--target", "y").fails("no better", "--accept accuracy")
    assert xplain("compare", model, model, data, "--target", "y").fails("Model A does no better")
    assert xplain("gap", model, data, data, "--target", "y", "--json").json["gap"] == 0


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        ("", ["--target COL"], 2),
        ("--target why", ["'why'"], 1),
        ("--target y --metric mse", ["classifier", "log-loss"], 1),
        ("--target y --metric f1", ["auc"], 2),
        ("--target y --metric auc --where y=yes", ["every outcome is the same"], 1),
    ],
)
def test_a_bad_option_gets_its_fix(xplain, save, flags, words, status):
    files = save(BOOSTED, TABLE.assign(y=LABEL)[:60])
    assert xplain("accuracy", *files, *flags.split()).fails(*words, status=status)


@pytest.mark.slow
def test_compare_gives_both_scores_and_the_rows_that_swap_sides(xplain, save):
    rows, other = TABLE[:60], encoded(LogisticRegression(), TABLE).fit(TABLE, LABEL)
    first, data = save(BOOSTED, rows.assign(y=LABEL[:60]))
    command = ("compare", first, save(other, name="b"), data, "--target", "y", "--above", 0.5)
    found = xplain(*command, "--json").json
    a, b = (oracle.probability(model) for model in (BOOSTED, other))
    assert_allclose(found["scores"], [metrics.log_loss(LABEL[:60], f(rows)) for f in (a, b)])
    for swap, (one, two) in zip(found["swaps"], [(a, b), (b, a)], strict=True):
        own = rows[(one(rows) > 0.5) & (two(rows) <= 0.5)]
        assert swap["first_rows"] == list(own.index) and swap["share"] == len(own) / 60 > 0
        expected = (oracle.shapley(b, own, rows) - oracle.shapley(a, own, rows)).mean(axis=0)
        sizes = {each["feature"]: each["mean_difference"] for each in swap["differences"]}
        assert_allclose([sizes[name] for name in rows], expected, atol=1e-7)
    assert "Only B puts" in xplain(*command).out


@pytest.mark.slow
def test_the_report_has_sections_on_accuracy_and_each_column(xplain, save, tmp_path):
    files = save(BOOSTED, TABLE.assign(y=LABEL, half=TABLE.x1 > 0)[:80])
    flags = ("--target", "y", "--by", "colour", "--by", "half", "-o", "a.html", "--jobs", 1)
    assert xplain("report", *files, *flags).status == 0
    page = (tmp_path / "a.html").read_text("utf-8")
    score = metrics.log_loss(LABEL[:80], BOOSTED.predict_proba(TABLE[:80]))
    for words in (f"log loss is {score:.3f}", "Differences by colour", "in its place: x1 (0.8"):
        assert words in page
