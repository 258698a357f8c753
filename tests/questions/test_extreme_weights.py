"""Only the ratios of weights matter, however large or small the weights are."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import numbers
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import xplain_cli
from xplain_cli.io import source

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TABLE = numbers(60)[0][["x0", "x1", "x2"]]
TARGET = TABLE.x0 * TABLE.x1 + TABLE.x0 + TABLE.x2
FOREST = RandomForestRegressor(3, max_depth=4, random_state=0).fit(TABLE, TARGET)
WEIGHTS = np.random.default_rng(0).uniform(1, 4, 60)
COMMANDS = [
    "explain --row 1 --background-size 30",
    "summary --background-size 30",
    "accuracy --target y",
    "effect --feature x0",
    "interactions --background-size 30",
    "reasons --above 1 --background-size 30",
    "gap --by side --above 0 --fail-above 9",
    "gap --by side --target y",
]


def figures(value):
    """Every number and null in some JSON, in order."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [figure for part in parts for figure in figures(part)]
    return [] if isinstance(value, str) else [np.nan if value is None else value]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_the_unit_of_the_weights_has_no_say(xplain, save, command):
    name, *flags = command.split()
    answers = []
    for unit in (1, 1e200, 1e-200, 1e307):
        table = TABLE.assign(w=WEIGHTS * unit, y=TARGET, side=["a", "b", "b"] * 20)
        done = xplain(name, *save(FOREST, table), *flags, "--weight", "w", "--jobs", 1, "--json")
        assert "Warning" not in done.err
        answers.append(figures(done.records))
    for answer in answers[1:]:
        assert_allclose(answer, answers[0], atol=1e-6)


def test_one_unit_serves_every_chunk(xplain, save, monkeypatch):
    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 120)
    weights = np.repeat([0, 1e200, 3e200], 20)
    files = save(FOREST, TABLE.assign(w=weights))
    record = xplain("explain", *files, "--row", 1, "--weight", "w", "--json").json
    assert_allclose(record["baseline"], np.average(FOREST.predict(TABLE), weights=weights / 1e200))


def test_a_late_weight_that_dwarfs_the_first_ones_is_named(xplain, save, monkeypatch):
    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 120)
    files = save(FOREST, TABLE.assign(w=[*WEIGHTS[:59], 1e200]))
    assert xplain("summary", *files, "--weight", "w").fails("Row 59", "1e+200", "correct it")


def with_heavy_row(save, heaviest):
    """A classifier's files, in which row 7 has this weight."""
    outcomes = TARGET.gt(TARGET.median()).astype(int)
    model = RandomForestClassifier(5, max_depth=2, random_state=0).fit(TABLE, outcomes)
    weights = np.where(TABLE.index == 7, heaviest, WEIGHTS)
    table = TABLE.assign(w=weights, y=outcomes, side=["a", "b", "c"] * 20)
    return [*save(model, table), "--weight", "w", "--target", "y", "--jobs", 1]


@pytest.mark.parametrize("heaviest", [1e18, 1e200])
def test_an_auc_is_refused_where_one_outcome_has_all_the_weight(xplain, save, heaviest):
    done = xplain("accuracy", *with_heavy_row(save, heaviest), "--metric", "auc")
    assert done.fails("practically all of the weight")


def test_a_level_in_which_one_outcome_has_all_the_weight_has_no_auc(xplain, save):
    done = xplain("gap", *with_heavy_row(save, 1e200), "--metric", "auc", "--by", "side", "--json")
    assert "left out: 'b'" in done.err
    assert [group["name"] for group in done.json["groups"]] == ["a", "c"]


@pytest.mark.parametrize("heaviest", [1e9, 1e200])
def test_the_loss_of_one_heavy_row_is_given_without_an_error_bar(xplain, save, heaviest):
    done = xplain("accuracy", *with_heavy_row(save, heaviest))
    assert "Log loss" in done.out
    assert "nan" not in done.out


@pytest.mark.parametrize("heaviest", [1e12, 1e200])
def test_a_row_that_outweighs_all_the_others_is_the_background(heaviest):
    background = TABLE.assign(w=pd.Series(WEIGHTS).mask(TABLE.index == 7, heaviest))
    explained = xplain_cli.Explainer(FOREST, background, weight="w").explain(TABLE)
    expected = oracle.shapley(FOREST.predict, TABLE[:3], TABLE[7:8])
    assert_allclose(explained.contributions[:3], expected, atol=1e-5)
