"""`gap`, against known answers and brute force."""

import os
import re
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import ROOT, TITANIC, ZOO, Formula, encoded, mixed, numbers
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import xplain_cli
from xplain_cli.core.errors import XplainError
from xplain_cli.io import source
from xplain_cli.questions.gap import tables as gap_tables
from xplain_cli.runtime.estimating import TableComparison

TABLE, TARGET = mixed(200)
A, B = TABLE[:24], TABLE[24:42].assign(x1=TABLE.x1 + 1)
BOOSTED = GradientBoostingClassifier(n_estimators=20, random_state=0)
BOOSTED = encoded(BOOSTED, TABLE).fit(TABLE, TARGET > 1)
FOREST = encoded(RandomForestRegressor(5, max_depth=5, random_state=0), TABLE).fit(TABLE, TARGET)
TELCO = Path(os.environ.get("XPLAIN_TABLES", ROOT / "sample_data")).resolve() / "telco_churn.csv"


@pytest.fixture
def gap(xplain, save):
    def call(model, a, b, *flags):
        a.to_csv("a.csv", index=False)
        b.to_csv("b.csv", index=False)
        return xplain("gap", save(model), "a.csv", "b.csv", "--jobs", 1, *flags)

    return call


def shares(record, names, field="contribution"):
    return pd.DataFrame(record["contributions"]).set_index("feature")[field][list(names)].to_numpy()


@pytest.mark.parametrize(
    ("model", "predict", "flags"),
    [
        (FOREST, FOREST.predict, ()),
        (BOOSTED, oracle.probability(BOOSTED), ()),
        (BOOSTED, BOOSTED.decision_function, ("--raw",)),
        (BOOSTED, oracle.probability(BOOSTED), ("--method", "sample")),
    ],
    ids=["forest", "probability", "raw", "sampled"],
)
def test_shares_are_mean_contributions_and_change_sign_on_a_swap(gap, model, predict, flags):
    found = gap(model, A, B, "--json", *flags).json
    sizes, errors = shares(found, TABLE), shares(found, TABLE, "std_error")
    assert errors.any() == ("sample" in flags)
    assert (abs(sizes - oracle.shapley(predict, B, A).mean(axis=0)) <= 1e-6 + 4 * errors).all()
    assert [(g["name"], g["rows"]) for g in found["groups"]] == [("a.csv", 24), ("b.csv", 18)]
    means = [predict(A).mean(), predict(B).mean()]
    assert_allclose([group["mean_prediction"] for group in found["groups"]], means)
    assert_allclose([found["gap"], sizes.sum()], means[1] - means[0])
    assert_allclose(shares(gap(model, B, A, "--json", *flags).json, TABLE), -sizes, atol=1e-12)
    assert not shares(gap(model, A, A[::-1], "--json", *flags).json, TABLE).any()


def test_a_linear_models_known_answer_rests_on_every_row(gap, monkeypatch):
    monkeypatch.setattr(gap_tables, "_MOST_ROWS_HELD", 300)
    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 3000)
    (a, target), b = numbers(2000), numbers(1500, seed=1)[0] + [0, 1, 0, -2, 0]
    model = LinearRegression().fit(a, target)
    found = gap(model, a, b, "--json").json
    assert_allclose(shares(found, a), model.coef_ * (b.mean() - a.mean()), atol=1e-10)
    assert not shares(found, a, "std_error").any()
    two_sample = abs(model.coef_) * np.sqrt(a.var() / len(a) + b.var() / len(b))
    assert_allclose(shares(found, a, "population_error"), two_sample, rtol=0.15)


def product_and_square(table):
    return table.x0 * table.x1 + table.x2**2


def test_a_sample_of_large_tables_adds_up_and_its_errors_cover(gap, monkeypatch):
    a, b = numbers(3000, 4)[0], numbers(2000, 4, seed=1)[0] + [1, 0.5, 0, 0]
    model = Formula(product_and_square)
    product = ((a.x0 * a.x1).mean(), (b.x0 * b.x1).mean())
    crossed = b.x0.mean() * a.x1.mean() - a.x0.mean() * b.x1.mean()
    expected = [(np.diff(product)[0] + sign * crossed) / 2 for sign in (1, -1)]
    expected += [(b.x2**2).mean() - (a.x2**2).mean()]
    monkeypatch.setattr(gap_tables, "_MOST_ROWS_HELD", 400)
    found = gap(model, a, b, "--json").json
    read = ["x0", "x1", "x2"]
    sizes, errors = shares(found, read), shares(found, read, "std_error")
    assert len(found["contributions"]) == len(read)
    assert sizes.sum() == pytest.approx(sum(expected)) and errors.all()
    assert (abs(sizes - expected) <= 1e-12 + 3 * errors).all()


@pytest.mark.parametrize("method", ["auto", "sample"])
def test_planted_junk_fails_a_gaps_check(monkeypatch, method):
    honest = TableComparison.shares

    def with_junk(*arguments):
        shares = honest(*arguments)
        return shares._replace(passes=shares.passes + 1e-3)

    monkeypatch.setattr(TableComparison, "shares", with_junk)
    with pytest.raises(XplainError, match=r"miss it by 0\.006"):
        xplain_cli.Explainer(FOREST, TABLE, method=method).gap(A, B)


@pytest.mark.slow
def test_the_population_error_is_the_spread_over_fresh_tables():
    table, target = numbers(6000, 4)
    model = RandomForestRegressor(3, max_depth=4, random_state=0).fit(table, target)
    explainer, sizes, errors = xplain_cli.Explainer(model, table[:20], jobs=1), [], []
    for start in range(0, 6000, 150):
        a, b = table[start : start + 90], table[start + 90 : start + 150]
        found = explainer.gap(a, b.assign(x0=b.x0 + 1)).to_dict()
        sizes.append(shares(found, table))
        errors.append(shares(found, table, "population_error"))
    assert_allclose(np.sqrt(np.mean(np.square(errors), axis=0)), np.std(sizes, axis=0), rtol=0.35)


def planted(name):
    """A table, its target, and a copy with two columns changed."""
    if name == "titanic":
        table = pd.read_csv(TITANIC)
        table, target = table[["pclass", "sex", "age", "sibsp", "fare", "embarked"]], table.survived
        moved = table.pclass.mask(table.index % 4 == 0, 1)
        return table, target, table.assign(pclass=moved, age=table.age - 12)
    if not TELCO.exists():
        pytest.skip("XPLAIN_TABLES names no folder with the Telco table")
    table = pd.read_csv(TELCO, na_values=" ").drop(columns="customerID")
    target, moved = table.pop("Churn"), table.Contract.mask(table.index % 4 == 0, "Two year")
    return table, target, table.assign(Contract=moved, MonthlyCharges=table.MonthlyCharges * 1.25)


@pytest.mark.parametrize("kind", ["logistic", "boosted"])
@pytest.mark.parametrize("name", ["titanic", "telco"])
def test_two_planted_changes_are_found(gap, name, kind):
    table, target, changed = planted(name)
    boosted = GradientBoostingClassifier(n_estimators=40, random_state=0)
    model = encoded(boosted if kind == "boosted" else LogisticRegression(), table)
    shown = gap(model.fit(table, target), table, changed, "--top", 30).out
    lines = [line for line in shown.splitlines() if line.partition(" ")[0] in table]
    sizes = [float(re.search(r" [+-]?(0\.\d+) +[±~]", line)[1]) for line in lines[:3]]
    expected = {column for column in table if not table[column].equals(changed[column])}
    assert len(lines) == table.shape[1] and {line.split()[0] for line in lines[:2]} == expected
    assert "~" not in lines[0] + lines[1] and sizes[2] < sizes[1] / 5
    if (name, kind) == ("telco", "boosted"):
        # These trees have interactions, and so give real shares to some unchanged columns.
        assert "the same mean or mix can still contribute" in shown
    else:
        assert all("~" in line for line in lines[2:]), shown


def test_by_two_levels_and_by_each_of_more(xplain, save, gap):
    files = save(FOREST, TABLE.assign(month=np.where(TABLE.index < 80, 10, 9)))
    found = xplain("gap", *files, "--by", "month", "--json", "--where", "x0>0").json
    assert [group["name"] for group in found["groups"]] == ["9", "10"]
    expected = gap(FOREST, TABLE[80:].query("x0>0"), TABLE[:80].query("x0>0"), "--json").json
    assert_allclose(shares(found, TABLE), shares(expected, TABLE), atol=1e-12)
    records = xplain("gap", *save(FOREST, TABLE), "--by", "size", "--json").records
    assert [record["groups"][1]["name"] for record in records] == ["large", "moderate", "small"]
    small = TABLE["size"] == "small"
    expected = gap(FOREST, TABLE[~small], TABLE[small], "--json").json
    assert_allclose(shares(records[2], TABLE), shares(expected, TABLE), atol=1e-12)


def test_the_table_says_how_the_values_differ(gap):
    b = A.assign(x3=(A.x3 + 1).where(A.index < 12), colour="red")
    lines = {line.partition(" ")[0]: line for line in gap(FOREST, A, b).out.splitlines()}
    means = map(float, re.search(r"mean (\S+) → (\S+),", lines["x3"]).groups())
    assert list(means) == pytest.approx([A.x3.mean(), b.x3.mean()], abs=0.005)
    assert f"(blank) {A.x3.isna().mean():.1%} → {b.x3.isna().mean():.1%}" in lines["x3"]
    assert f"red {(A.colour == 'red').mean():.1%} → 100.0%" in lines["colour"]
    assert "same mean" in lines["x0"] and "same mix" in lines["size"]


def test_a_date_differs_by_its_mean():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=9), "x": 1.0})
    explainer = xplain_cli.Explainer(Formula(lambda table: table.day.dt.day), days)
    assert "mean 2024-01-02 → 2024-01-07" in repr(explainer.gap(days[:3], days[4:]))


def test_groups_top_and_the_plot(gap):
    flags = ("--group", "$x$=x0,x1", "--json", "--top", 1, "--plot", "gap.svg")
    found = gap(FOREST, A, B, *flags).json
    players = [["x0", "x1"], ["x2"], ["x3"], ["colour"], ["size"]]
    sizes = oracle.shapley(FOREST.predict, B, A, players).mean(axis=0)
    assert_allclose(shares(found, ["$x$", "(4 other features)"]), [sizes[0], sizes[1:].sum()])
    assert all(text in Path("gap.svg").read_text("utf-8") for text in ("A: a.csv", "$x$"))


def test_many_classes_each_get_a_gap(xplain, models):
    command = ("gap", models / "zoo_tree.pkl", ZOO, "--by", "aquatic", "--json")
    records = xplain(*command).records
    assert len(records) == 7 and sum(r["gap"] for r in records) == pytest.approx(0, abs=1e-12)
    assert xplain(*command, "--class", records[2]["class"]).json == records[2]


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        ("", ["DATA_B or --by"], 2),
        ("data.csv --by size", ["DATA_B or --by"], 2),
        ("none.csv", ["no file none.csv"], 1),
        ("--by color", ["'colour'"], 1),
        ("--by name", ["50 levels"], 1),
        ("--by size --fail-above -1", ["--fail-above", "0 or more"], 2),
        ("--by size --above 1 --below 2", ["only one"], 2),
        ("--by size --where size=small", ["Every row has 'small'"], 1),
        ("data.csv --where x0>99", ["No row", "loosen"], 1),
    ],
)
def test_a_bad_option_gets_its_fix(xplain, save, flags, words, status):
    table = TABLE.assign(x0=np.arange(len(TABLE)) / 100, name=[f"n{n}" for n in TABLE.index])
    assert xplain("gap", *save(FOREST, table), *flags.split()).fails(*words, status=status)


def test_the_method_equals_the_command(gap):
    explainer = xplain_cli.Explainer(FOREST, TABLE)
    found, expected = explainer.gap(A, B), gap(FOREST, A, B, "--json").json
    assert_allclose(shares(found.to_dict(), TABLE), shares(expected, TABLE))
    assert found.to_frame().contribution.sum() == pytest.approx(expected["gap"])
    assert found.plot().axes and "Gap" in repr(found)
    assert len(explainer.gap(TABLE, by="colour")) == 4
    with pytest.raises(XplainError, match="by=COL"):
        explainer.gap(A)
