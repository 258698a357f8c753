"""`gap --fail-above` gives the same verdict with or without outcomes, at any size of prediction."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import numbers
from scipy.stats import wasserstein_distance
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

from xplain_cli.io import source
from xplain_cli.runtime.exact_contributions import ExactContributions

TABLE = numbers(240)[0][["x0", "x1"]]
OUTCOME = 1.0 * (2 * TABLE.x0 + TABLE.x1 + np.random.default_rng(0).normal(size=240) > 0)
LOGISTIC = LogisticRegression().fit(TABLE, OUTCOME.astype(int))
MONTHS = pd.Series(np.repeat(["Jan", "Feb", "Mar"], 80))


def with_frozen(month, outcome):
    """The table, where one month has a frozen column and the same outcome in every row."""
    is_hit = month == MONTHS
    return TABLE.assign(month=MONTHS, x0=TABLE.x0.mask(is_hit, 0), y=OUTCOME.mask(is_hit, outcome))


def verdicts(done):
    """Each comparison's groups, whether it passed, and its shifts."""
    return [
        (
            [group["name"] for group in line["groups"]],
            line["passed"],
            {share["feature"]: share["shift"] for share in line["contributions"]},
        )
        for line in map(json.loads, done.out.splitlines())
    ]


@pytest.mark.parametrize(
    ("month", "outcome", "flags"),
    [
        ("Mar", np.nan, ()),
        ("Mar", np.nan, ("--against", "first")),
        ("Jan", np.nan, ("--against", "first")),
        ("Mar", np.nan, ("--where", "month!=Feb")),
        ("Mar", 0, ("--against-level", "Feb", "--metric", "auc")),
    ],
)
def test_a_target_changes_no_shift_and_no_verdict(xplain, save, month, outcome, flags):
    files = save(LOGISTIC, with_frozen(month, outcome))
    command = ("gap", *files, "--by", "month", "--fail-above", 0.3, "--jobs", 1, *flags)
    plain = xplain(*command, "--json")
    scored = xplain(*command, "--target", "y", "--json")
    assert plain.status == scored.status == 3
    assert verdicts(scored) == verdicts(plain)
    assert f"only shifts are given: '{month}'" in scored.err
    for line in map(json.loads, scored.out.splitlines()):
        scores = {group["name"]: group["score"] for group in line["groups"]}
        assert all((score is None) == (name == month) for name, score in scores.items())
        assert (line["gap"] is None) == (month in scores)

    shown = xplain(*command, "--target", "y", "--plot", "gap.svg")
    assert shown.status == 3 and "no score" in shown.out and "nan" not in shown.out
    assert "shift" in Path("gap.svg").read_text("utf-8")


def test_a_second_file_with_no_outcomes_yet_is_still_checked(xplain, save):
    table = with_frozen("Mar", np.nan)
    table[:160].to_csv("earlier.csv", index=False)
    table[160:].to_csv("today.csv", index=False)
    command = ("gap", save(LOGISTIC), "earlier.csv", "today.csv", "--target", "y")
    assert xplain(*command, "--fail-above", 0.3).status == 3
    assert xplain(*command, "--fail-above", 9).status == 0
    assert xplain(*command).fails("No row of today.csv has an outcome")


def test_a_small_spread_around_a_huge_prediction_gives_the_shift(xplain, save, monkeypatch):
    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 300)  # The spread is gathered over chunks.
    model = LinearRegression().fit(TABLE, 1.7e9 + 60 * TABLE.x0)
    table = TABLE.assign(month=MONTHS, x0=TABLE.x0 + (MONTHS == "Mar"))[MONTHS != "Feb"]
    done = xplain("gap", *save(model, table), "--by", "month", "--fail-above", 0.3, "--json")
    before, after = (table.x0[table.month == month] for month in ("Jan", "Mar"))
    ((_, passed, shifts),) = verdicts(done)
    assert done.status == 3 and not passed
    assert_allclose(shifts["x0"], wasserstein_distance(before, after) / before.std(ddof=0), 1e-5)


@pytest.mark.parametrize("is_sampled", [False, True])
def test_a_constant_added_to_a_forest_changes_no_shift(xplain, save, monkeypatch, is_sampled):
    if is_sampled:
        monkeypatch.setattr(ExactContributions, "find", lambda *_: None)
    forest = RandomForestRegressor(3, max_depth=4, random_state=0)
    forest.fit(TABLE, 60 * TABLE.x0 + 20 * TABLE.x1)
    table = with_frozen("Mar", 0)[MONTHS != "Feb"]
    flags = ("--by", "month", "--fail-above", 0.3, "--json")
    ((*_, expected),) = verdicts(xplain("gap", *save(forest, table), *flags))
    for tree in forest.estimators_:
        tree.tree_.value[:] += 1.7e9
    ((*_, shifts),) = verdicts(xplain("gap", *save(forest, table), *flags))
    assert shifts == pytest.approx(expected, abs=1e-4)
