"""`effect`, against scikit-learn and brute force."""

import json
from functools import cache
from pathlib import Path

import lightgbm
import numpy as np
import oracle
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from samples import encoded, mixed, numbers, thirds
from sklearn.base import clone
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from tree_models import misread_trees

import xplain_cli
from xplain_cli.algorithms import curves
from xplain_cli.runtime import processes

# A fallback would give the right answer, and hide a fault in the fast method.
pytestmark = pytest.mark.filterwarnings("error:.*(cannot be used|general method)")
TABLE, AMOUNT = mixed(200)
TABLE["x1"] += np.linspace(0, 0.05, 200).round(4)
MODELS = {
    "forest": (RandomForestRegressor(5, random_state=0), AMOUNT),
    "xgboost": (xgboost.XGBClassifier(n_estimators=15), AMOUNT > 1),
    "three classes": (lightgbm.LGBMClassifier(n_estimators=8, verbose=-1), thirds(AMOUNT)),
    "logistic": (LogisticRegression(), AMOUNT > 1),
    "neighbours": (KNeighborsRegressor(), AMOUNT),
}


@pytest.fixture(params=["by predict", "by form"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(curves, "_WORTH_COMPILING", 0 if request.param == "by form" else np.inf)


def own_curves(predict, rows, name, values):
    moved = [rows.assign(**{name: np.nan if value is None else value}) for value in values]
    return np.reshape(predict(pd.concat(moved)), (len(moved), len(rows))).T


@cache
def fitted(name):
    estimator, y = MODELS[name]
    return encoded(clone(estimator), TABLE).fit(TABLE, y)


@pytest.mark.parametrize("feature", ["x1", "x3", "colour"])
@pytest.mark.parametrize("name", MODELS)
def test_numbers_levels_and_blanks_equal_brute_force(either_way, name, feature):
    model = fitted(name)
    found = xplain_cli.Explainer(model, TABLE[:20]).effect(TABLE, feature=feature).to_records()[-1]
    points = pd.DataFrame(found["points"], dtype=object)
    predict = oracle.probability(model, -1) if hasattr(model, "classes_") else model.predict
    expected = own_curves(predict, TABLE, feature, points.value)
    assert_allclose(list(points.partial_dependence), expected.mean(axis=0), atol=1e-6)
    ends = np.quantile(expected, [0.05, 0.95], axis=0, method="inverted_cdf")
    assert_allclose([list(points.low), list(points.high)], ends, atol=1e-6)
    assert len(points) == min(TABLE[feature].nunique(dropna=False), 100)


def test_both_classes_of_a_forest_come_from_one_sum(either_way):
    model = encoded(RandomForestClassifier(5, random_state=0), TABLE).fit(TABLE, AMOUNT > 1)
    explainer = xplain_cli.Explainer(model, TABLE[:20], all_classes=True)
    records = explainer.effect(TABLE, feature="x3").to_records()
    assert len(records) == 2
    for output, record in enumerate(records):
        points = pd.DataFrame(record["points"], dtype=object)
        expected = own_curves(oracle.probability(model, output), TABLE, "x3", points.value)
        assert_allclose(list(points.partial_dependence), expected.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("way", [pytest.param("processes", marks=pytest.mark.slow), "threads"])
def test_the_number_of_cores_changes_no_digit(monkeypatch, way):
    monkeypatch.setattr(curves, "_WORTH_COMPILING", 0 if way == "threads" else np.inf)
    monkeypatch.setattr(curves, "_CELLS_PER_TASK", 3000)
    monkeypatch.setattr(processes, "_SECONDS_BEFORE_STARTING", 0)

    def effect(jobs):
        explainer = xplain_cli.Explainer(fitted("forest"), TABLE[:20], jobs=jobs)
        return explainer.effect(TABLE, feature="x1", expect="increasing").to_records()

    alone = effect(jobs=1)
    assert alone[0]["violations"]["rows"] > 0
    assert effect(jobs=2) == alone


def test_a_check_in_the_curves_own_pass_equals_one_in_a_second_pass(monkeypatch, xplain, save):
    files = save(fitted("forest"), TABLE)
    command = ("effect", *files, "--feature", "x1", "--expect", "increasing", "--json")
    in_one = json.loads(xplain(*command).out)
    monkeypatch.setattr(curves, "_CELLS_PER_TASK", 3000)
    in_two = json.loads(xplain(*command, "--rows", 50).out)
    assert (in_one["rows"], in_two["rows"]) == (200, 50)
    assert in_one["violations"] == in_two["violations"]


def test_trees_that_are_misread_on_later_rows_give_the_right_curve_and_no_proof(
    monkeypatch, xplain, save
):
    table, y = numbers(3000, decimals=0)
    table.loc[::1000, "x1"] = np.nan  # too rare for the few rows on which the form is first checked
    training = table.assign(x1=table.x1.mask(table.index % 3 == 0))
    model = HistGradientBoostingRegressor(max_iter=10).fit(training, y)
    misread_trees(monkeypatch, "only for blanks")
    monkeypatch.setattr(curves, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(curves, "_CELLS_PER_TASK", 400)
    command = ("effect", *save(model, table), "--feature", "x0", "--expect", "increasing")
    outcome = xplain(*command, "--json", "--accept", "all")
    record = json.loads(outcome.out)
    points = pd.DataFrame(record["points"])
    expected = own_curves(model.predict, table, "x0", points.value)
    assert_allclose(points.partial_dependence, expected.mean(axis=0), atol=1e-12)
    assert outcome.err.count("differs from its own predict on mixed rows") == 1
    assert record["violations"]["proof"] is False


def test_the_mean_is_scikit_learns_partial_dependence(xplain, save):
    table, y = numbers(300)
    model = HistGradientBoostingRegressor(max_iter=20).fit(table, y)
    found = xplain("effect", *save(model, table), "--feature", "x0", "--json").json
    expected = partial_dependence(model, table, ["x0"], method="brute")["average"][0]
    assert_allclose([each["partial_dependence"] for each in found["points"]], expected)


def test_accumulated_effects_use_only_nearby_rows(xplain, save):
    """For a·b with b close to a, the local slope is a, so the effect is a²/2. The mean is flat."""
    a = np.linspace(-1, 1, 2001)
    table = pd.DataFrame({"a": a, "b": a + np.random.default_rng(0).normal(0, 0.05, len(a))})
    Path("f.py").write_text("def f(t):\n    return t.a * t.b\n")
    table.to_csv("d.csv", index=False)
    points = pd.DataFrame(
        xplain("effect", "f.py:f", "d.csv", "--feature", "a", "--json").json["points"]
    )
    assert_allclose(points.accumulated_effect, points.value**2 / 2 - 1 / 6, atol=0.01)
    assert points.partial_dependence.abs().max() < 0.01


def test_a_dip_between_the_tables_values_is_found(either_way, xplain, save):
    x = np.arange(4000) / 8
    training = pd.DataFrame({"x": x, "kind": np.tile(["a", "b"], 2000)})
    y = x // 50 - 5 * ((x > 203) & (x < 204) & (training.kind == "b"))
    model = encoded(DecisionTreeRegressor(random_state=0), training).fit(training, y)
    rows = training[(x < 100) & (np.arange(4000) % 10 < 2)]
    command = (
        "effect",
        *save(model, rows),
        "--feature",
        "x",
        "--expect",
        "increasing",
        "--accept",
        "all",
    )
    failed = xplain(*command, "--json")
    found = json.loads(failed.out)["violations"]
    assert failed.status == 3 and "Failed: As x goes up" in failed.err
    assert (found["rows"], found["share"], found["proof"]) == (len(rows) // 2, 0.5, True)
    worst = found["worst"]
    ((before, after),) = own_curves(
        model.predict, rows.iloc[[worst["row"]]], "x", [worst["from"], worst["to"]]
    )
    assert after - before == pytest.approx(worst["change"]) == -5
    assert "a proof for these rows" in xplain(*command, "--where", "kind=a").out


def test_a_constrained_model_passes_and_only_trees_give_a_proof(either_way, xplain, save):
    table, y = numbers(400, decimals=3)
    model = xgboost.XGBClassifier(n_estimators=30, monotone_constraints={"x0": 1}).fit(table, y > 0)
    command = ("effect", *save(model, table), "--feature", "x0", "--json", "--expect")
    assert xplain(*command, "increasing").json["violations"] == {
        "rows": 0,
        "share": 0,
        "worst": None,
        "proof": True,
    }
    assert xplain(*command, "decreasing").status == 3
    save(LogisticRegression().fit(table, y > 0))
    assert xplain(*command, "increasing").json["violations"]["proof"] is False


@pytest.mark.slow
def test_weights_a_sample_plots_the_report_and_bad_options(xplain, save):
    model = fitted("forest")
    weights = np.where(TABLE.x0 > 0, 3, TABLE.index % 2)
    files = save(model, TABLE.assign(w=weights))
    weighted = xplain("effect", *files, "--feature", "x1", "--weight", "w", "--json").json
    values, means = zip(
        *((e["value"], e["partial_dependence"]) for e in weighted["points"]), strict=True
    )
    assert_allclose(means, weights @ own_curves(model.predict, TABLE, "x1", values) / weights.sum())
    some = pd.DataFrame(
        xplain("effect", *files, "--feature", "size", "--rows", 60, "--json").json["points"]
    )
    truth = own_curves(model.predict, TABLE, "size", some.value).mean(axis=0)
    assert (abs(some.partial_dependence - truth) < 3 * some.std_error).all()
    for name, words in (("x3", "Mean if blank"), ("colour", "crème")):
        assert xplain("effect", *files, "--feature", name, "--plot", "e.svg").status == 0
        assert words in Path("e.svg").read_text("utf-8")
    assert xplain("report", *files, "-o", "r.html", "--expect", "x1=increasing").status == 3
    assert "That does not hold" in Path("r.html").read_text("utf-8")
    assert xplain("effect", *files).fails("--feature COL", status=2)
    assert xplain("effect", *files, "--feature", "size", "--expect", "increasing").fails("no order")
    assert "no test of monotonicity" in xplain("summary", *files, "--feature", "x1").out
