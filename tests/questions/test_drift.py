"""`gap` as a check of drift and of fairness: scores, shifts, cut-offs, bands and trends."""

from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import TITANIC, encoded, mixed, numbers
from scipy.stats import wasserstein_distance
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_squared_error, roc_auc_score

import xplain_cli
from xplain_cli.algorithms.table import shifts
from xplain_cli.runtime.exact_contributions import ExactContributions

TABLE, TARGET = mixed(200)
TABLE = TABLE.drop(columns="x2")
FOREST = encoded(RandomForestRegressor(5, max_depth=5, random_state=0), TABLE).fit(TABLE, TARGET)
BOOSTED = encoded(GradientBoostingClassifier(n_estimators=20, random_state=0), TABLE)
BOOSTED.fit(TABLE, TARGET > 1)
A, B = TABLE[:24], TABLE[24:42].assign(x1=TABLE.x1 + 1)


@pytest.fixture
def gap(xplain, save):
    def call(model, a, b, *flags):
        a.to_csv("a.csv", index=False), b.to_csv("b.csv", index=False)
        return xplain("gap", save(model), "a.csv", "b.csv", "--jobs", 1, *flags)

    return call


def field(record, name="contribution"):
    return pd.DataFrame(record["contributions"]).set_index("feature")[name]


@pytest.mark.parametrize("flags", [(), ("--max-evals", 1)], ids=["exact", "sampled"])
@pytest.mark.parametrize("model", [FOREST, BOOSTED], ids=["forest", "probability"])
def test_a_shift_is_the_distance_between_contributions(gap, monkeypatch, model, flags):
    if flags:
        monkeypatch.setattr(ExactContributions, "find", lambda *_: None)
    predict = model.predict if model is FOREST else oracle.probability(model)
    a, b = (oracle.shapley(predict, rows, A).T for rows in (A, B))
    expected = np.array(list(map(wasserstein_distance, a, b))) / predict(A).std()
    found = gap(model, A, B, "--json").json
    sizes, errors = (field(found, name)[list(TABLE)] for name in ("shift", "shift_error"))
    assert errors.any() == bool(flags) and errors.max() < 0.02
    assert (abs(sizes - expected) <= 1e-6 + 4 * errors).all()


def test_a_shift_from_a_sample_of_rows_is_within_its_error(gap, monkeypatch):
    monkeypatch.setattr(shifts, "_MOST_ROWS", 300)
    (a, y), b = numbers(4000), numbers(3000, seed=1)[0] * [1, 2, 0, 1, 1]
    model = LinearRegression().fit(a, y)
    expected = [wasserstein_distance(a[name], b[name]) for name in a] * abs(model.coef_)
    found = gap(model, a, b, "--json", "--accept", "all").json
    misses = field(found, "shift")[list(a)] - expected / model.predict(a).std()
    assert (abs(misses) <= 2 * field(found, "shift_error")[list(a)]).all()


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["mse", pytest.param("auc", marks=pytest.mark.slow)])
def test_a_gap_in_the_score_is_the_change_in_each_gain(gap, metric):
    model, y = (FOREST, TARGET) if metric == "mse" else (BOOSTED, TARGET > 1)
    score = mean_squared_error if metric == "mse" else roc_auc_score
    predict = model.predict if metric == "mse" else oracle.probability(model)
    flags = ("--target", "y", "--metric", metric, "--json")
    found = gap(model, A.assign(y=y), B.assign(y=y), *flags).json
    a, b = (
        oracle.gains(lambda t: predict(t)[:, None], lambda p, t=t: score(y[t.index], p), t, t)
        for t in (A, B)
    )
    assert_allclose(field(found)[list(TABLE)], b - a, atol=1e-7)
    scores = [score(y[rows.index], predict(rows)) for rows in (A, B)]
    assert_allclose([group["score"] for group in found["groups"]], scores)
    assert_allclose([found["gap"], found["base_rate"] + field(found).sum()], scores[1] - scores[0])


@pytest.fixture(scope="module")
def titanic():
    table = pd.read_csv(TITANIC)[["pclass", "sex", "age", "sibsp", "fare", "survived"]]
    features = table.drop(columns="survived")
    model = encoded(GradientBoostingClassifier(n_estimators=40, random_state=0), features)
    return model.fit(features, table.survived), table


@pytest.mark.slow
def test_a_shuffled_column_takes_the_fall_in_auc(gap, titanic):
    model, table = titanic
    broken = table.assign(sex=table.sex.sample(frac=1, random_state=0).to_numpy())
    found = gap(model, table, broken, "--target", "survived", "--metric", "auc", "--json").json
    assert found["gap"] < -0.1 and field(found)["sex"] == pytest.approx(found["gap"], rel=0.2)


@pytest.mark.slow
def test_a_frozen_column_fails_the_check_though_the_mean_stays(gap, titanic):
    model, table = titanic
    failed = gap(model, table, table.assign(age=table.age.mean()), "--fail-above", 0.05, "--top", 1)
    assert failed.status == 3 and "Gap" in failed.out
    assert "Failed: From a.csv to b.csv, 'age' has a shift of" in failed.err
    assert gap(model, table[::2], table[1::2], "--fail-above", 0.05, "--json").json["passed"]
    assert gap(model, table[:1], table, "--fail-above", 0.1).fails("do not vary")


def test_shares_past_a_cut_off_and_a_proxy(xplain, save):
    group = np.where(TABLE.colour.isin(["red", "blue"]), "p", "q")
    files = save(BOOSTED, TABLE.assign(group=group))
    found = xplain("gap", *files, "--by", "group", "--below", 0.4, "--raw", "--json").json
    expected = pd.Series(oracle.probability(BOOSTED)(TABLE) < 0.4).groupby(group).mean()
    assert_allclose([each["share_past"] for each in found["groups"]], expected)
    assert found["share_ratio"] == pytest.approx(expected["q"] / expected["p"])
    associations = field(found, "association")
    assert associations.pop("colour") > 0.98 and associations.max() < 0.2


def names(records):
    return [record["groups"][1]["name"] for record in records]


@pytest.mark.slow
def test_many_numbers_are_cut_into_fifths(xplain, save):
    files = save(FOREST, TABLE.assign(age=np.where(TABLE.index < 100, TABLE.index, np.nan)))
    records = xplain("gap", *files, "--by", "age", "--json").records
    assert names(records) == [*(f"{n} to {n + 19}" for n in range(0, 100, 20)), "(blank)"]
    assert records[1]["groups"][1]["mean_prediction"] == pytest.approx(
        FOREST.predict(TABLE[20:40]).mean()
    )
    assert (
        names(xplain("gap", *files, "--by", "age", "--where", "age>=40", "--json").records)[0]
        == "40 to 51"
    )
    files = save(FOREST, TABLE.assign(age=["old", *TABLE.index[1:]]))
    assert xplain("gap", *files, "--by", "age").fails("Row 0 has 'old'", "--missing 'old'")


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %H:%M", None])
def test_many_dates_are_cut_into_periods(spelling):
    days = pd.Series(pd.date_range("2023-11-01", periods=200))[::-1].reset_index(drop=True)
    table = TABLE.assign(day=days.dt.strftime(spelling) if spelling else days)
    model = LinearRegression().fit(TABLE[["x0"]], TARGET)
    found = xplain_cli.Explainer(model, TABLE).gap(table, by="day", against="first").to_dict()
    assert names(found) == ["2023-12", *(f"2024-0{month}" for month in range(1, 6))]
    assert {(each["groups"][0]["name"], each["groups"][0]["rows"]) for each in found} == {
        ("2023-11", 30)
    }


def test_a_trend_is_one_table_and_one_plot_in_the_calendars_order(xplain, save):
    table = pd.concat(
        [A.assign(month=m, x0=A.x0 + n, y=0.0) for n, m in enumerate(["Jan", "Feb", "Mar", "Apr"])]
    )
    model = LinearRegression().fit(A[["x0"]], 2 * A.x0)
    files = save(model, table.assign(y=table.y.mask(table.month == "Apr")))
    command = ("gap", *files, "--by", "month", "--against", "first")
    assert_allclose([each["gap"] for each in xplain(*command, "--json").records], [2, 4, 6])
    lines = xplain(*command, "--plot", "trend.svg").out.splitlines()
    assert [line.split()[0] for line in lines[2:7]] == ["Level", "Jan", "Feb", "Mar", "Apr"]
    assert Path("trend.svg").read_text("utf-8").count("Largest shifts") == 1
    scored = xplain(*command, "--target", "y", "--json")
    assert names(scored.records) == ["Feb", "Mar"] and "left out: 'Apr'" in scored.err
