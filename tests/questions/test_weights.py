"""Whole-number weights equal repeated rows, and their unit changes nothing."""

import json

import numpy as np
import oracle
import pytest
from samples import encoded, mixed
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor

import xplain_cli
from xplain_cli.questions.gap import tables as gap_tables

TABLE, AMOUNT = mixed(300)
TABLE = TABLE.drop(columns="x2")
MODELS = {
    "forest": encoded(RandomForestRegressor(5, max_depth=4, random_state=0), TABLE).fit(
        TABLE, AMOUNT
    ),
    "linear": encoded(LinearRegression(), TABLE).fit(TABLE, AMOUNT),
    "boosted": encoded(GradientBoostingClassifier(n_estimators=9), TABLE).fit(TABLE, AMOUNT > 1),
    "network": encoded(MLPRegressor(hidden_layer_sizes=6, max_iter=40, random_state=0), TABLE).fit(
        TABLE, AMOUNT
    ),
}
WEIGHTS = np.where(TABLE.x0 > 0, 4, 1) * (TABLE.index % 7 != 6)
ROWS = TABLE.assign(y=AMOUNT, label=AMOUNT > 1, w=WEIGHTS)[:40]
# These count rows, or rest on how many there are.
COUNTS = {"background", "rows", "rows_agreeing", "most_different_rows", "first_rows", "evaluations"}
CHANCE = {
    "gap_error",
    "share_ratio_low",
    "share_ratio_high",
    "population_error",
    "score_error",
    "score_difference_error",
    "within_error",
    "association",
    "color_share",
}


def figures(found, left_out):
    if isinstance(found, dict):
        return [
            n for key, each in found.items() if key not in left_out for n in figures(each, left_out)
        ]
    return (
        [n for each in found for n in figures(each, left_out)]
        if isinstance(found, list)
        else [found]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "command"),
    [
        *((model, "explain --row 0") for model in MODELS),
        ("forest", "interactions --row 0"),
        ("forest", "reasons --row 0 --above -9 --accept background"),
        ("forest", "whatif --row 0 --above 2"),
        ("forest", "summary"),
        ("forest", "summary --feature x0 --color x1"),
        ("forest", "compare --target y --above 1"),
        ("forest", "gap --by size --above 1"),
        ("linear", "gap --by size"),
        ("boosted", "gap --by size --target label --method exact"),
        ("linear", "accuracy --target y"),
        ("forest", "accuracy --target y --metric mae --method exact"),
        ("boosted", "accuracy --target label --metric auc --method exact"),
    ],
)
def test_weights_equal_repeated_rows_in_any_unit(xplain, save, model, command):
    name, *flags = command.split()
    models = [save(MODELS[model]), *[save(MODELS["linear"], name="b")] * (name == "compare")]

    def ask(table, *more):
        table.to_csv("data.csv", index=False)
        return xplain(name, *models, "data.csv", *flags, *more, "--json", "--jobs", 1).records

    weighted, scaled = (ask(ROWS.assign(w=ROWS.w * unit), "--weight", "w") for unit in (1, 0.037))
    repeated = ask(ROWS.loc[ROWS.index.repeat(ROWS.w)])
    assert figures(scaled, ()) == pytest.approx(figures(weighted, ()), abs=1e-6)
    left_out = COUNTS | CHANCE | {"weak_segments"}
    assert figures(weighted, left_out) == pytest.approx(figures(repeated, left_out), abs=1e-6)
    assert json.dumps(ask(ROWS)) != json.dumps(weighted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("boosted", {"method": "sample"}),
        ("network", {"method": "sample"}),
        ("forest", {"method": "sample"}),
        ("forest", {"background_size": 100}),
    ],
    ids=["link", "head", "general", "cut background"],
)
def test_sampled_intervals_hold_the_weighted_truth(model, options):
    model, rows = MODELS[model], TABLE[:4]
    predict = oracle.probability(model) if hasattr(model, "classes_") else model.predict
    truth, held = oracle.shapley(predict, rows, TABLE.loc[TABLE.index.repeat(WEIGHTS)]), []
    for seed in range(8):
        found = xplain_cli.explain(
            model, rows, TABLE.assign(w=WEIGHTS / 3), weight="w", seed=seed, jobs=1, **options
        )
        margins = 1.96 * np.hypot(found.std_errors, found.background_errors)
        held.append(abs(found.contributions - truth) <= margins + 1e-7)
    assert np.mean(held) >= 0.9 and margins.max() < 0.3 * abs(truth).max()


@pytest.mark.slow
def test_a_sampled_gap_holds_the_weighted_truth(monkeypatch):
    model, a, b = (
        MODELS["forest"],
        TABLE.assign(w=WEIGHTS)[:150],
        TABLE.assign(w=WEIGHTS[::-1])[150:],
    )

    def ask(**options):
        found = xplain_cli.Explainer(model, a, weight="w", jobs=1, **options).gap(a, b).to_frame()
        return found.set_index("feature").sort_index()

    truth = ask().contribution
    monkeypatch.setattr(gap_tables, "_MOST_ROWS_HELD", 80)
    runs = [ask(method="sample", seed=seed) for seed in range(8)]
    assert np.mean([abs(run.contribution - truth) <= 1.96 * run.std_error for run in runs]) >= 0.88
    assert runs[0].contribution.sum() == pytest.approx(truth.sum())


@pytest.mark.parametrize(("cell", "words"), [(-1, "'-1'"), ("", "a blank"), ("heavy", "'heavy'")])
@pytest.mark.parametrize("command", ["explain --row 0", "gap --by size", "accuracy --target y"])
def test_a_bad_weight_is_an_error_that_names_its_row(xplain, save, command, cell, words):
    name, *flags = command.split()
    files = save(MODELS["forest"], ROWS.assign(w=ROWS.w.astype(object).mask(ROWS.index == 9, cell)))
    assert xplain(name, *files, *flags, "--weight", "w").fails("Row 9", words, "'w'")
    assert xplain(name, *files, *flags, "--weight", "mass").fails("'mass'", "--weight")
