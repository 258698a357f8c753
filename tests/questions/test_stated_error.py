"""A figure about a whole table reaches `--error` or says that it has not, whatever the budget."""

import numpy as np
import pytest
from samples import Formula, numbers
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score

from xplain_cli.algorithms import cost

SHORT = "stopped short of --error"
Z = 1.96


@pytest.fixture
def ask(xplain, save):
    def call(question, model, tables, *flags):
        paths = [f"{number}.csv" for number in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        return xplain(question, save(model), *paths, "--json", "--jobs", 1, *flags)

    return call


def product_and_square(table):
    return table.x0 * table.x1 * table.x2 + table.x2**2


def with_every_column(table):
    return product_and_square(table) + table.sum(axis=1)


def with_outcomes(table, seed):
    noise = np.random.default_rng(seed).normal(size=len(table))
    return table.assign(y=product_and_square(table) + noise)


def largest_margin(lines):
    return Z * max(line["std_error"] for line in lines)


@pytest.mark.parametrize("error", [0.05, 0.07, 0.1])
def test_a_gap_in_a_score_reaches_the_error_though_both_tables_add_to_it(ask, error):
    a = with_outcomes(numbers(60, 4)[0], seed=2)
    b = with_outcomes(numbers(60, 4, seed=1)[0] + 0.5, seed=3)
    flags = ("--target", "y", "--method", "sample", "--error", error)
    outcome = ask("gap", Formula(product_and_square), [a, b], *flags)
    assert 0 < largest_margin(outcome.json["contributions"]) <= error
    assert SHORT not in outcome.err


def test_exact_gains_over_only_some_rows_say_that_they_miss_the_error(ask, monkeypatch):
    table, target = numbers(60, 4)
    model = LinearRegression().fit(table, target)
    arguments = ("accuracy", model, [table.assign(y=target)], "--target", "y", "--error", 1e-5)
    assert SHORT not in ask(*arguments).err

    monkeypatch.setattr(cost, "rows_held", lambda columns: 30)
    outcome = ask(*arguments)
    assert largest_margin(outcome.json["features"]) > 1e-5
    assert SHORT in outcome.err


def test_a_small_budget_samples_rows_of_every_class_for_auc(ask):
    table = numbers(200, 4)[0][["x0", "x1"]]
    labels = np.arange(len(table)) % 40
    table = table.assign(x0=table.x0 / 10 + labels / 20 - 1)
    model = LogisticRegression().fit(table, labels)
    arguments = ("accuracy", model, [table.assign(y=labels)], "--target", "y", "--metric", "auc")
    sampled = ask(*arguments, "--max-evals", 1000).json["features"]
    exact = ask(*arguments, "--method", "exact").json["features"]

    auc = roc_auc_score(labels, model.predict_proba(table), multi_class="ovr")
    assert sum(line["gain"] for line in sampled) == pytest.approx(auc - 0.5)
    for line, expected in zip(sampled, exact, strict=True):
        assert abs(line["gain"] - expected["gain"]) <= 3 * line["std_error"]


def test_pairs_over_only_some_rows_say_that_they_miss_the_error(ask):
    table = numbers(100, 10)[0]
    model = Formula(with_every_column)
    outcome = ask("interactions", model, [table], "--rows", 20, "--error", 1e-4)
    assert largest_margin(outcome.json["pairs"]) > 1e-4
    assert SHORT in outcome.err


def test_a_large_budget_buys_the_background_rows_that_an_error_needs(ask):
    table = numbers(300, 4)[0]
    signal = table.x0 + table.x1 - table.x2
    # The model is far too sure of itself, so the loss of a mean over few rows is biased.
    model = LogisticRegression(C=100).fit(table, signal > 0)
    table["y"] = signal + np.random.default_rng(0).normal(size=len(table)) > 0
    arguments = ("accuracy", model, [table], "--target", "y", "--metric", "log-loss")
    outcome = ask(*arguments, "--method", "sample", "--error", 0.02, "--max-evals", 10**9)
    assert SHORT not in outcome.err

    exact = ask(*arguments, "--method", "exact").json["features"]
    expected = {line["feature"]: line["gain"] for line in exact}
    for line in outcome.json["features"]:
        assert line["gain"] == pytest.approx(expected[line["feature"]], abs=0.02)
