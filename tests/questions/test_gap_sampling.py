"""A gap's sampled shares, in blocks on the compiled walks and in pairs by the model's predict."""

from functools import cache
from itertools import permutations

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import Formula, numbers
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import xplain_cli
from xplain_cli.algorithms.table import budget, gap_shares
from xplain_cli.engine import Engine

TABLE, TARGET = numbers(150, 4)
TABLE = TABLE.assign(x3=TABLE.x3.where(TABLE.index >= 120, 0.5))
MODEL = LogisticRegression().fit(TABLE, TARGET > 0)
PREDICT = oracle.probability(MODEL)
# B fills more than one block, and x3 is the same in every row of both.
A = TABLE[:20]
B = TABLE[20:120].assign(x0=TABLE.x0 + 1)


@cache
def pair_shares():
    """(rows of A, rows of B, features): the Shapley values of each row of B against each of A."""
    rows_of_a, rows_of_b = np.indices((len(A), len(B))).reshape(2, -1)
    starts = A.to_numpy()[rows_of_a]
    ends = B.to_numpy()[rows_of_b]
    shares = np.zeros(starts.shape)
    orders = list(permutations(range(4)))
    for order in orders:
        mixed = starts.copy()
        for column in order:
            before = PREDICT(pd.DataFrame(mixed, columns=A.columns))
            mixed[:, column] = ends[:, column]
            shares[:, column] += PREDICT(pd.DataFrame(mixed, columns=A.columns)) - before
    return shares.reshape(len(A), len(B), -1) / len(orders)


def gap(model, a, b, **options):
    explainer = xplain_cli.Explainer(model, TABLE, accept="all", **{"jobs": 1, **options})
    return explainer.gap(a, b).to_frame().set_index("feature").sort_index()


@pytest.fixture(params=["blocks", "pairs"])
def sampled(request, monkeypatch):
    """`gap` of the logistic model, with its shares made to take one of the two ways."""
    is_compiled = request.param == "blocks"
    plan = gap_shares._plan_draws
    monkeypatch.setattr(
        gap_shares, "_plan_draws", lambda *given: plan(*given)._replace(is_compiled=is_compiled)
    )
    return lambda a, b, **options: gap(MODEL, a, b, method="sample", **options)


def test_shares_and_their_population_errors_match_exact_ones(sampled):
    shares = sampled(A, B)
    expected = pair_shares().mean(axis=(0, 1))
    assert (abs(shares.contribution - expected) <= 1e-12 + 4 * shares.std_error).all()
    assert shares.contribution["x3"] == 0 and 0 < shares.std_error.max() < 0.002
    assert shares.contribution.sum() == pytest.approx(PREDICT(B).mean() - PREDICT(A).mean(), 1e-12)
    exact = gap(MODEL, A, B, method="exact")
    assert_allclose(shares.population_error, exact.population_error, rtol=0.05, atol=1e-7)


def test_no_digit_depends_on_the_order_of_rows_or_tables_or_on_the_cores(sampled):
    shares = sampled(A, B)
    swapped = sampled(B[::-1], A[::-1], jobs=2)
    assert swapped.contribution.equals(0.0 - shares.contribution)
    assert swapped.std_error.equals(shares.std_error)


def test_a_pair_counts_by_the_weights_of_both_its_rows(sampled):
    a, b = (rows.assign(w=1 + rows.index % 3 * (rows.x1 > 0)) for rows in (A, B))
    explainer = xplain_cli.Explainer(MODEL, a, weight="w", method="sample", jobs=1, accept="all")
    shares = explainer.gap(a, b).to_frame().set_index("feature").sort_index()
    expected = np.einsum("abp,a,b->p", pair_shares(), a.w / a.w.sum(), b.w / b.w.sum())
    assert (abs(shares.contribution - expected) <= 1e-12 + 4 * shares.std_error).all()


def product(table):
    return table.x0 * table.x1 + table.x2 + table.x3


def test_a_stated_error_takes_more_rows_than_the_usual_budget_buys(monkeypatch):
    monkeypatch.setattr(budget, "_USUAL_SECONDS", 0.02)
    monkeypatch.setattr(budget, "_FEWEST_EVALUATIONS", 1)
    a = numbers(1500, 4)[0]
    b = numbers(1500, 4, seed=1)[0] + [1, 0, 0.5, 0]
    assert gap(Formula(product), a, b).std_error.max() > 0.05
    shares = gap(Formula(product), a, b, error=0.04)
    assert 1.96 * shares.std_error.max() <= 0.04
    assert shares.contribution["x2"] == pytest.approx(b.x2.mean() - a.x2.mean())


def test_exact_shifts_use_the_contributions_that_the_shares_found(monkeypatch):
    explained = []
    explain = Engine.explain

    def counting(engine, frame, *others):
        explained.append((len(frame), engine.background_rows))
        return explain(engine, frame, *others)

    # Once the kernels are loaded, making an Explainer explains some rows, which must not count.
    model = DecisionTreeRegressor(max_depth=3).fit(TABLE, TARGET)
    explainer = xplain_cli.Explainer(model, TABLE, accept="all", jobs=1)
    monkeypatch.setattr(Engine, "explain", counting)
    shares = explainer.gap(A, B).to_frame()
    assert sorted(explained) == [(20, 20), (20, 100), (100, 20)]
    assert pd.notna(shares["shift"]).all() and not np.any(shares.shift_error)
