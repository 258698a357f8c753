"""`interactions`, `compare` and `summary`."""

import io

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import MONKS, TITANIC, ZOO, Formula, encoded, mixed, numbers
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier

FRAME, TARGET = mixed(80)


def by_set(result):
    return {frozenset(line["features"]): line["interaction"] for line in result["interactions"]}


def phi(outcome):
    table = pd.read_csv(io.StringIO(outcome.out), dtype={"class": str}).set_index(["row", "class"])
    return table.filter(like="phi_").rename(columns=lambda name: name.removeprefix("phi_"))


def test_interactions_of_a_or_b(xplain, save):
    bits = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    files = save(DecisionTreeClassifier().fit(bits, bits.a | bits.b), bits)
    found = xplain("interactions", *files, "--row", 3, "--reference", "uniform", "--json").json
    assert by_set(found) == {frozenset("a"): 1 / 4, frozenset("b"): 1 / 4, frozenset("ab"): -1 / 4}
    assert (found["baseline"], found["prediction"], found["remainder"]) == (3 / 4, 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("reference", ["data", "uniform"])
@pytest.mark.parametrize("estimator", [SVR(), RandomForestRegressor(5), Ridge()])
def test_interactions_equal_the_definition_and_give_back_the_contributions(
    xplain, save, estimator, reference
):
    model, background = encoded(estimator, FRAME).fit(FRAME, TARGET), FRAME[5:9]
    background.to_csv("background.csv", index=False)
    arguments = (
        *save(model, FRAME),
        "--row",
        0,
        "--background",
        "background.csv",
        "--reference",
        reference,
        "--json",
    )
    background = oracle.feature_space(background) if reference == "uniform" else background
    expected = oracle.interactions(model.predict, FRAME[:1], background)
    for order in (1, 2, 3, 9):
        result = xplain("interactions", *arguments, "--order", order).json
        found = by_set(result)
        assert found == pytest.approx(
            {s: i for s, i in expected.items() if 0 < len(s) <= order}, abs=1e-9
        )
        assert result["remainder"] == pytest.approx(
            sum(i for s, i in expected.items() if len(s) > order), abs=1e-9
        )
        assert list(map(abs, found.values())) == sorted(map(abs, found.values()), reverse=True)
    for line in xplain("explain", *arguments).json["contributions"]:
        shares = [
            size / len(members) for members, size in found.items() if line["feature"] in members
        ]
        assert sum(shares) == pytest.approx(line["contribution"], abs=1e-9)


@pytest.mark.slow
def test_low_orders_are_exact_at_any_width_and_high_ones_refused(xplain, save):
    frame = numbers(30, 90)[0]
    files = save(SVR().fit(frame, frame.x3 * frame.x70), frame)
    found = xplain("interactions", *files, "--row", 0, "--json").json
    assert len(found["interactions"]) == 90 + 90 * 89 // 2
    total = found["baseline"] + sum(by_set(found).values()) + found["remainder"]
    assert total == pytest.approx(found["prediction"])
    assert xplain("interactions", *files, "--row", 0, "--order", 6).fails("million sets", "--order")
    assert xplain("interactions", *files, "--row", 0, "--max-evals", 99).fails("model rows")
    assert xplain("interactions", *files, "--row", 0, "--reference", "uniform").fails(
        "--reference data"
    )


def test_monks_1_shows_what_naive_bayes_misses(xplain, models):
    bayes, boosted = models / "monks_bayes.pkl", models / "monks_boosted.pkl"
    flags = (MONKS, "--row", 0, "--reference", "uniform", "--json")
    found = xplain("compare", bayes, boosted, *flags).json
    assert found["models"] == [xplain("explain", model, *flags).json for model in (bayes, boosted)]
    differences = {line["feature"]: line["difference"] for line in found["differences"]}
    assert (differences["a1"], differences["a2"]) == pytest.approx((1 / 12, 1 / 12), abs=1e-3)
    pairs = [s for s in by_set(xplain("interactions", boosted, *flags).json) if len(s) == 2]
    assert pairs[0] == {"a1", "a2"}


def test_compare_over_a_file_agrees_with_batch_when_columns_differ(xplain, save):
    label, some = TARGET > 1, FRAME[["x1", "x0", "colour"]]
    first, data = save(encoded(LogisticRegression(), FRAME).fit(FRAME, label), FRAME, "a")
    second = save(encoded(DecisionTreeClassifier(), some).fit(some, label), name="b")
    flags = (data, "--group", "g=x0,x1")
    a, b = (phi(xplain("batch", model, *flags)) for model in (first, second))
    gaps = b.reindex(columns=a.columns, fill_value=0) - a
    found = xplain("compare", first, second, *flags, "--json").json
    assert found["rows"] == 80 and found["class"] == "True"
    assert {n["feature"]: n["mean_abs_difference"] for n in found["differences"]} == pytest.approx(
        dict(gaps.abs().mean())
    )
    agree = np.equal(
        *(np.array(xplain("batch", m, data, "--json").predictions) > 0.5 for m in (first, second))
    )
    distances = gaps.abs().sum(axis=1).droplevel("class")[agree].nlargest(10)
    assert found["rows_agreeing"] == agree.sum() < 80
    assert [row["row"] for row in found["most_different_rows"]] == list(distances.index)


def test_compare_marks_differences_within_sampling_error(xplain, save):
    frame = numbers(100, 25)[0]
    first, data = save(SVR().fit(frame, frame.prod(axis=1) + frame.x0), frame, "a")
    second = save(SVR().fit(frame, frame.prod(axis=1) + frame.x0 + frame.x1), name="b")
    # Only x1 truly differs, and it does so most on this row.
    flags = ("--row", frame.x1.abs().idxmax(), "--error", 0, "--max-evals", 400)
    lines = xplain("compare", first, second, data, *flags, "--json").json["differences"]
    assert (lines[0]["feature"], lines[0]["within_error"]) == ("x1", False)
    assert sum(line["within_error"] for line in lines) > 15
    assert "~ marks" in xplain("compare", first, second, data, *flags).out


def test_compare_needs_the_same_classes_and_scale(xplain, save):
    frame, target = numbers(40)
    first, data = save(LogisticRegression().fit(frame, target > 0), frame, "a")
    words = save(LogisticRegression().fit(frame, np.where(target > 0, "y", "n")), name="b")
    assert xplain("compare", first, words, data).fails("different classes", "'n', 'y'")
    margin = save(SVC().fit(frame, target > 0), name="b")
    assert xplain("compare", first, margin, data).fails("probability and raw", "--raw")
    assert xplain("compare", first, margin, data, "--raw", "--json").json["scale"] == "raw"


def test_compare_explains_the_first_models_class_for_both(xplain, save):
    frame = numbers(20)[0]
    labels = np.arange(20) % 3
    first, data = save(DecisionTreeClassifier().fit(frame, labels), frame, "a")
    second = save(DecisionTreeClassifier().fit(frame, (labels + 1) % 3), name="b")
    records = xplain("compare", first, second, data, "--row", 2, "--json").json["models"]
    assert [(record["class"], record["prediction"]) for record in records] == [("2", 1), ("2", 0)]


def test_summary_agrees_with_batch(xplain, models):
    files = (models / "titanic.pkl", TITANIC)
    found, table = xplain("summary", *files, "--json").json, phi(xplain("batch", *files))
    expected = table.abs().mean().sort_values(ascending=False)
    assert found["rows"] == 1309 and [n["feature"] for n in found["features"]] == list(
        expected.index
    )
    assert_allclose([n["mean_abs_contribution"] for n in found["features"]], expected)
    effects = {n["feature"]: n["by_class"][0]["by_value"] for n in found["features"]}
    by_sex = table.sex.groupby(pd.read_csv(TITANIC).sex.to_numpy()).mean()
    assert {e["value"]: e["mean_contribution"] for e in effects["sex"]} == pytest.approx(
        dict(by_sex)
    )
    assert len(effects["age"]) == 6 and (
        effects["age"][-1]["value"],
        effects["age"][-1]["rows"],
    ) == ("(blank)", 263)


def test_summary_by_class(xplain, models):
    files = (models / "zoo_tree.pkl", ZOO)
    found = xplain("summary", *files, "--json").json
    predicted, every = phi(xplain("batch", *files)), phi(xplain("batch", *files, "--all-classes"))
    for line in found["features"]:
        assert line["mean_abs_contribution"] == pytest.approx(
            predicted[line["feature"]].abs().mean()
        )
        by_class = {each["class"]: each["mean_abs_contribution"] for each in line["by_class"]}
        assert by_class == pytest.approx(dict(every[line["feature"]].abs().groupby("class").mean()))


def test_a_long_summary_takes_a_seeded_sample_and_says_so(xplain, save, monkeypatch):
    monkeypatch.setattr("xplain_cli.runtime.sampling_rows._SECONDS_ALLOWED", 1e-9)
    frame = numbers(200)[0]
    frame.loc[::3, "x1"] = np.nan
    files = (*save(Ridge().fit(frame.fillna(0), frame.x0), frame), "--skip-invalid", "--json")
    found = xplain("summary", *files)
    assert found.json["rows"] == 50 and "50 of the 133 rows" in found.err
    assert sum(e["rows"] for e in found.json["features"][0]["by_class"][0]["by_value"]) == 50
    assert (
        xplain("summary", *files).json == found.json != xplain("summary", *files, "--seed", 1).json
    )
    assert [xplain("summary", *files, "--rows", n).json["rows"] for n in (7, "all")] == [7, 133]


@pytest.mark.slow
def test_summary_of_dates_groups_and_blank_columns(xplain, save):
    frame = FRAME.assign(day=pd.date_range("2024-01-01", periods=80), empty=np.nan)
    files = save(Formula(days_and_numbers), frame)
    flags = ("--group", "g=colour,size", "--background-size", 5, "--json")
    found = xplain("report", *files, *flags, "-o", "r.html").json
    values = {
        n["feature"]: [e["value"] for e in n["by_class"][0]["by_value"]] for n in found["features"]
    }
    assert values["day"][0] == "2024-01-01 to 2024-01-16" and values["empty"] == ["(blank)"]
    assert "colour=red, size=small" in values["g"]


def days_and_numbers(frame):
    is_small_and_red = (frame.colour == "red") & (frame["size"] == "small")
    return frame.day.dt.day + frame.x0 * is_small_and_red + frame["empty"].fillna(0)
