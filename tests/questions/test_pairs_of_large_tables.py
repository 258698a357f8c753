"""`interactions` over a table that is too large to evaluate in full."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import Formula, encoded, mixed, thirds
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

import xplain_cli
from xplain_cli.algorithms import cost
from xplain_cli.algorithms.table.pairs import designs, screening, terms

lightgbm = pytest.importorskip("lightgbm")

# A fallback would give the right answer, and hide a fault in the fast method.
pytestmark = pytest.mark.filterwarnings("error:.*(cannot be used|general method)")
TABLE, AMOUNT = mixed(200)


def sizes_by_brute_force(predict, rows, background, pairs):
    """Each pair's mean |I({i, j})| over the rows, from its definition."""
    own = rows.loc[rows.index.repeat(len(background))].reset_index(drop=True)
    others = pd.concat([background] * len(rows), ignore_index=True)

    def value(*names):
        return predict(others.assign(**own[list(names)])).reshape(len(rows), -1).mean(axis=1)

    nobody = value()
    alone = {name: value(name) for name in np.unique(pairs)}
    return [np.abs(value(a, b) - alone[a] - alone[b] + nobody).mean() for a, b in pairs]


@pytest.mark.parametrize(
    ("estimator", "y", "label"),
    [
        (lightgbm.LGBMClassifier(n_estimators=10, verbose=-1), (AMOUNT > 1) * 1, 0),
        (lightgbm.LGBMClassifier(n_estimators=5, verbose=-1), thirds(AMOUNT), 2),
        (LogisticRegression(), (AMOUNT > 1) * 1, 1),
        (
            CalibratedClassifierCV(GradientBoostingClassifier(n_estimators=5), cv=2),
            (AMOUNT > 1) * 1,
            1,
        ),
    ],
    ids=["first class", "three classes", "logistic", "calibrated"],
)
def test_pairs_through_a_link_equal_brute_force(monkeypatch, estimator, y, label):
    monkeypatch.setattr(cost, "LOADING_KERNELS_SECONDS", -np.inf)
    monkeypatch.delattr(terms, "by_predicting")
    model = encoded(estimator, TABLE).fit(TABLE, y)
    background = TABLE[30:50].assign(w=np.arange(20) % 3)
    explainer = xplain_cli.Explainer(model, background, weight="w", class_=label)
    pairs = pd.DataFrame(explainer.interactions(TABLE[:15]).to_dict()["pairs"])
    expected = sizes_by_brute_force(
        lambda table: model.predict_proba(table)[:, label],
        TABLE[:15],
        TABLE.loc[background.index.repeat(background.w)],
        list(pairs.features),
    )
    assert len(pairs) == 15
    assert_allclose(pairs.mean_abs_interaction, expected, atol=1e-9)


@pytest.mark.slow
def test_a_classifiers_pairs_are_ranked_on_hundreds_of_rows(xplain, save, monkeypatch):
    """Even with a fifth of the usual work."""
    monkeypatch.setattr(screening, "_EFFORT", screening._EFFORT / 5)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(6000, 30)).round(2)).add_prefix("x")
    score = table.iloc[:, :6].sum(axis=1) / 2 + rng.logistic(size=len(table))
    score += 2 * table.x0 * table.x1 + 1.2 * table.x2 * table.x3 + 0.7 * table.x4 * table.x5
    model = lightgbm.LGBMClassifier(n_estimators=50, verbose=-1).fit(table, score > 0)
    outcome = xplain("interactions", *save(model, table), "--json")
    pairs = pd.DataFrame(outcome.json["pairs"])
    assert outcome.json["rows"] >= 400 and pairs.rows.min() >= 200
    assert "too few" not in outcome.err
    leading = pairs[:3]
    assert list(leading.features) == [["x0", "x1"], ["x2", "x3"], ["x4", "x5"]]
    expected = sizes_by_brute_force(
        lambda rows: model.predict_proba(rows)[:, 1],
        table[:200],
        table[-150:],
        list(leading.features),
    )
    assert_allclose(leading.mean_abs_interaction, expected, rtol=0.3)


@pytest.mark.slow
def test_too_few_rows_are_named_with_a_budget_that_is_enough(xplain, save):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 10))).add_prefix("x")
    model = lambda rows: rows.x0 * rows.x1 + rows.sum(axis=1)  # noqa: E731
    command = ("interactions", *save(model, table, by_value=True), "--json")
    short = xplain(*command, "--max-evals", 50_000)
    assert "too few to rank" in short.err
    enough = xplain(*command, *re.search(r"--max-evals \d+", short.err)[0].split())
    assert "too few" not in enough.err and enough.json["rows"] >= 200
    assert enough.json["pairs"][0]["features"] == ["x0", "x1"]


NORMAL = pd.DataFrame(np.random.default_rng(1).normal(size=(2000, 3)), columns=["a", "b", "c"])
PRODUCT = Formula(lambda rows: rows.a * rows.b + rows.c)


def product_pair(table, **options):
    """The record of the pair (a, b) for `PRODUCT`."""
    pair = xplain_cli.Explainer(PRODUCT, table, **options).interactions(table).to_dict()["pairs"][0]
    assert list(pair["features"]) == ["a", "b"]
    return pair


@pytest.mark.filterwarnings("ignore:Some pairs were measured")
@pytest.mark.parametrize("is_weighted", [False, True], ids=["plain", "weighted"])
def test_sampling_goes_on_until_a_stated_error_is_reached(monkeypatch, is_weighted):
    monkeypatch.setattr(screening, "_EFFORT", 1e-3)
    weights = 1 + np.arange(len(NORMAL)) % 3 * is_weighted
    table = NORMAL.assign(w=weights) if is_weighted else NORMAL
    options = {"weight": "w"} if is_weighted else {}
    a = NORMAL.a - np.average(NORMAL.a, weights=weights)
    b = NORMAL.b - np.average(NORMAL.b, weights=weights)
    # Against a background in which a and b are known together, the mean product is not 0.
    expected = np.average(abs(a * b + np.average(a * b, weights=weights)), weights=weights)

    usual = product_pair(table, jobs=1, **options)
    closer = product_pair(table, jobs=1, error=0.09, **options)
    assert 1.96 * closer["std_error"] <= 0.09 < 1.96 * usual["std_error"]
    assert usual["rows"] < closer["rows"] < len(table)
    assert abs(closer["mean_abs_interaction"] - expected) <= 3 * closer["std_error"]


def test_an_error_that_the_budget_does_not_reach_is_said():
    with pytest.warns(UserWarning) as caught:
        pair = product_pair(NORMAL, jobs=1, error=1e-4, max_evals=200_000)
    assert any("stopped short" in str(warning.message) for warning in caught)
    assert 1.96 * pair["std_error"] > 1e-4


def test_sampled_pairs_do_not_depend_on_the_cores(monkeypatch):
    monkeypatch.setattr(cost, "LOADING_KERNELS_SECONDS", -np.inf)
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(NORMAL, NORMAL.a * NORMAL.b > 0)
    alone, shared = (
        xplain_cli.Explainer(model, NORMAL, jobs=jobs, max_evals=300_000).interactions(NORMAL)
        for jobs in (1, 2)
    )
    assert alone.to_dict() == shared.to_dict()
    assert alone.to_dict()["pairs"][0]["std_error"] > 0


def test_one_rows_interactions_say_that_an_error_has_no_effect(xplain, save):
    command = (
        "interactions",
        *save(LinearRegression().fit(NORMAL, NORMAL.a), NORMAL[:20]),
        "--row",
        1,
    )
    with_error = xplain(*command, "--error", 0.1, "--strict")
    assert (with_error.status, with_error.out) == (0, xplain(*command).out)
    assert "--error has no effect here" in with_error.err


@pytest.mark.filterwarnings("ignore:Some pairs were measured")
def test_sampling_goes_on_from_a_single_block_of_rows(monkeypatch):
    monkeypatch.setattr(screening, "_EFFORT", 1e-3)
    monkeypatch.setattr(designs, "_BLOCKS_WANTED", ())
    usual = product_pair(NORMAL, jobs=1)
    error = 0.9 * 1.96 * usual["std_error"]
    closer = product_pair(NORMAL, jobs=1, error=error)
    assert 1.96 * closer["std_error"] <= error
    assert closer["rows"] > usual["rows"]
