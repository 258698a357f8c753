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


def rare_amount(table):
    return table.x0 * (1 + table.x1) + table.x2


@pytest.mark.parametrize("seed", range(4))
def test_the_errors_of_a_gap_hold_however_small_the_budget(ask, seed):
    a = numbers(600, 4)[0].drop(columns="x3")
    b = numbers(550, 4, seed=1)[0].drop(columns="x3")
    # Few rows have any x0, so a handful of rows would show none of its spread.
    a["x0"] = 10.0 * (a.x0 > 1.5)
    b["x0"] = 10.0 * (b.x0 > 1.2)
    exact = {
        "x0": (b.x0.mean() - a.x0.mean()) + (b.x0 * b.x1).mean() / 2 - (a.x0 * a.x1).mean() / 2,
        "x2": b.x2.mean() - a.x2.mean(),
    }
    exact["x0"] += (b.x0.mean() * a.x1.mean() - a.x0.mean() * b.x1.mean()) / 2

    outcome = ask("gap", Formula(rare_amount), [a, b], "--max-evals", 10, "--seed", seed)
    lines = {line["feature"]: line for line in outcome.json["contributions"]}
    for feature, share in exact.items():
        assert abs(lines[feature]["contribution"] - share) <= 3 * lines[feature]["std_error"]


def test_a_gap_that_is_too_costly_to_be_exact_advises_only_flags_that_it_reads(ask):
    tables = [numbers(40, 30, seed=seed)[0] for seed in (0, 1)]
    model = Formula(with_every_column)
    outcome = ask("gap", model, tables, "--method", "exact")
    assert outcome.fails("Exact values need", "--method sample")
    assert "--background-size" not in outcome.err
    assert ask("gap", model, tables, "--method", "sample").status == 0
