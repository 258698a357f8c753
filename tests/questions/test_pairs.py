"""`interactions` over a table, against brute force and MONK's 1."""

from itertools import combinations
from pathlib import Path

import lightgbm
import numpy as np
import oracle
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from samples import MONKS, encoded, mixed, thirds
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

import xplain_cli

# A fallback would give the right answer, and hide a fault in the fast method.
pytestmark = pytest.mark.filterwarnings("error:.*(cannot be used|general method)")
TABLE, AMOUNT = mixed(300)
TABLE = TABLE.assign(x0=np.where(TABLE.x0 > 0, "up", "down")).drop(columns="x2")
PAIRS = list(combinations(TABLE, 2))


def brute_force(predict, rows, background):
    found = pd.DataFrame(
        [oracle.interactions(predict, rows[n : n + 1], background) for n in range(len(rows))]
    )
    own = [found[frozenset(pair)] for pair in PAIRS]
    joint = [
        i + found[frozenset([a])] + found[frozenset([b])]
        for i, (a, b) in zip(own, PAIRS, strict=True)
    ]
    return np.array([(i.abs().mean(), i.var() / j.var()) for i, j in zip(own, joint, strict=True)])


def figures(record, *fields):
    found = {tuple(each["features"]): [each[name] for name in fields] for each in record["pairs"]}
    return np.array([found[pair] for pair in PAIRS])


@pytest.mark.parametrize(
    ("estimator", "y", "raw"),
    [
        (RandomForestRegressor(4, random_state=0), AMOUNT, False),
        (RandomForestClassifier(3, random_state=0), thirds(AMOUNT), False),
        (lightgbm.LGBMClassifier(n_estimators=10, verbose=-1), AMOUNT > 1, True),
        (xgboost.XGBClassifier(n_estimators=10), AMOUNT > 1, False),
        (LinearRegression(), AMOUNT, False),
    ],
    ids=["forest", "three classes", "raw", "probability", "linear"],
)
def test_sizes_and_h_squared_equal_brute_force(estimator, y, raw):
    model, rows = encoded(estimator, TABLE).fit(TABLE, y), TABLE[:25]
    predict = oracle.probability(model, -1) if hasattr(model, "classes_") else model.predict
    predict = (lambda table: model.predict(table, raw_score=True)) if raw else predict
    background = TABLE[30:60].assign(w=np.arange(30) % 3)
    found = (
        xplain_cli.Explainer(model, background, raw=raw, weight="w")
        .interactions(rows)
        .to_records()[-1]
    )
    expected = brute_force(predict, rows, TABLE.loc[background.index.repeat(background.w)])
    assert_allclose(figures(found, "mean_abs_interaction", "h_squared"), expected, atol=1e-5)
    assert not figures(found, "std_error", "background_error").any()


@pytest.mark.parametrize(
    "options",
    [{"method": "sample", "max_evals": 200_000}, {"background_size": 100}],
    ids=["sampled", "cut background"],
)
@pytest.mark.slow
def test_intervals_hold(options):
    model = encoded(RandomForestRegressor(5, max_depth=5, random_state=0), TABLE).fit(TABLE, AMOUNT)

    def ask(*fields, **more):
        return figures(
            xplain_cli.Explainer(model, TABLE, **more).interactions(TABLE).to_dict(), *fields
        ).T

    (truth,), held = ask("mean_abs_interaction"), []
    for seed in range(8):
        sizes, *errors = ask(
            "mean_abs_interaction", "std_error", "background_error", seed=seed, **options
        )
        held.append(abs(sizes - truth) <= 1.96 * np.hypot(*errors) + 1e-12)
    assert np.mean(held) >= 0.9 and np.hypot(*errors).max() < truth.max() / 2


@pytest.mark.parametrize("flags", [(), ("--reference", "uniform"), ("--method", "enumerate")])
def test_on_monks_1_only_a1_and_a2_interact(xplain, save, flags):
    grid = oracle.feature_space(pd.read_csv(MONKS)[[f"a{n}" for n in range(1, 7)]])
    model = DecisionTreeClassifier(random_state=0).fit(grid, (grid.a1 == grid.a2) | (grid.a5 == 1))
    first, *rest = xplain("interactions", *save(model, grid), "--json", *flags).json["pairs"]
    assert first["features"] == ["a1", "a2"] and first["h_squared"] == pytest.approx(1)
    assert first["mean_abs_interaction"] == pytest.approx(3 / 4 * 4 / 9)
    assert len(rest) == 14 and not any(each["mean_abs_interaction"] for each in rest)


def test_the_plot_and_the_options(xplain, save):
    model = encoded(RandomForestRegressor(4, random_state=0), TABLE).fit(TABLE, AMOUNT)
    command = ("interactions", *save(model, TABLE))
    assert (
        "x1 × colour" in xplain(*command, "--plot", "p.svg", "--pair", "size", "--pair", "x0").out
    )
    assert "Interaction of size and x0" in Path("p.svg").read_text("utf-8")
    assert xplain(*command, "--order", 3).fails("only pairs", "--row N", status=2)
    assert xplain(*command, "--pair", "x0").fails("two features", status=2)
    assert (
        xplain(*command, "--where", f"x1={TABLE.x1.max()}", "--json").json["row"]
        == TABLE.x1.argmax()
    )
