"""A column that a model is given and never reads is no feature, and its values are in no output."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from answers import contributions
from numpy.testing import assert_allclose
from page_text import everything_in
from samples import TITANIC
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeRegressor

import xplain_cli
from xplain_cli.runtime import checkpoint
from xplain_cli.runtime.inputs import Inputs

READ = ["pclass", "sex", "fare"]
TABLE = pd.read_csv(TITANIC).dropna(subset="fare").sample(240, random_state=0, ignore_index=True)
TABLE = TABLE[["name", *READ, "survived"]].assign(passport=77_700_000 + 13 * TABLE.index)
GIVEN = TABLE.drop(columns="survived")
SECRETS = [name for name in TABLE.name.str.split(",").str[0] if len(name) > 7] + ["77700", "77,70"]
TRAINING = slice(0, 180)  # The other rows have names that no encoder has seen.


def fitted(*steps):
    return make_pipeline(*steps).fit(GIVEN[TRAINING], TABLE.survived[TRAINING])


def forest():
    return RandomForestClassifier(5, max_depth=3, random_state=0)


def catboost_with_ignored_features():
    catboost = pytest.importorskip("catboost")
    model = catboost.CatBoostClassifier(
        iterations=20,
        depth=3,
        cat_features=["name", "sex"],
        ignored_features=["name", "passport"],
        allow_writing_files=False,
        verbose=False,
    )
    return model.fit(GIVEN[TRAINING], TABLE.survived[TRAINING])


def selected_after_encoding():
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    encoded = make_column_transformer((codes, ["name", "sex"]), remainder="passthrough")
    return fitted(encoded, SelectKBest(k=3), forest())


def picked_after_an_imputer(numbers="passthrough"):
    picked = make_column_transformer((OneHotEncoder(), [2]), (numbers, [1, 3]))
    return fitted(SimpleImputer(strategy="most_frequent"), picked, LogisticRegression())


def formula(rows):
    return (rows["sex"] == "female") / 2 + rows["fare"] / 600 / rows["pclass"]


def dropping(rows):
    return formula(rows.drop(columns=["name", "passport"]))


def sent_as_json(rows):
    """As a client of a service does, it touches every cell."""
    return formula(pd.DataFrame(json.loads(rows.to_json(orient="records"))))


MODELS = {
    "ignored by CatBoost": catboost_with_ignored_features,
    "not selected": selected_after_encoding,
    "dropped after an imputer": picked_after_an_imputer,
    "dropped beside a mixing step": partial(picked_after_an_imputer, PCA(1)),
    "not used by a function": lambda: formula,
    "dropped by a function": lambda: dropping,
    "sent and ignored": lambda: sent_as_json,
}


def predictor(model):
    """The model's own answer, from the columns that it reads and any name and number."""
    predict = model if callable(model) else oracle.probability(model)
    return lambda rows: predict(rows.assign(name=TABLE.name[0], passport=1)[GIVEN.columns])


@pytest.mark.parametrize("reference", ["data", "uniform"])
@pytest.mark.parametrize("kind", MODELS)
def test_the_other_columns_get_their_shapley_values(xplain, save, kind, reference):
    model = MODELS[kind]()
    rows = GIVEN[:9]
    files = save(model, rows, by_value=True)
    flags = ["--json", "--jobs", 1, "--method", "exact", "--reference", reference]
    answer = xplain("batch", *files, *flags)
    background = rows[READ] if reference == "data" else oracle.feature_space(rows[READ])
    expected = oracle.shapley(predictor(model), rows[READ], background)
    assert_allclose(contributions(answer, READ), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_no_output_holds_their_values(xplain, save, kind):
    pytest.importorskip("matplotlib")
    model, data = save(MODELS[kind](), TABLE, by_value=True)
    files = [model, data, "--jobs", 1]
    small = [*files, "--background-size", 20]
    commands = [
        ["inspect", model, data, "--json"],
        ["explain", *small, "--row", 200],
        ["batch", *small, "--layout", "long"],
        ["report", *small, "--rows", 30, "--explore", "-o", "out.html"],
    ]
    if kind in ("not selected", "sent and ignored"):
        commands += [
            ["summary", *small, "--json"],
            ["gap", *files, "--by", "survived"],
            ["reasons", *small, "--above", 0.5],
            ["whatif", *small, "--row", TABLE.sex.eq("male")[::-1].idxmax(), "--above", 0.5],
            ["interactions", *small, "--rows", 20],
            ["accuracy", *small, "--target", "survived"],
        ]
    for command in commands:
        answer = xplain(*command)
        assert answer.status == 0, answer.err
        shown = answer.out + answer.err
        if command[0] == "report":
            shown += everything_in("out.html")
        assert any(name in shown for name in READ), command[0]
        assert [secret for secret in SECRETS if f" {secret}" in shown] == [], command[0]
        assert [name for name in TABLE.name if name in shown] == [], command[0]
        assert "passport" not in answer.out or command[0] == "inspect", command[0]


def test_an_option_that_names_one_is_told_that_it_is_no_feature(xplain, save):
    answer = xplain("summary", *save(selected_after_encoding(), GIVEN), "--feature", "name")
    assert answer.fails("does not read 'name'", "'fare'")


def test_a_column_that_no_tree_splits_on_stays_a_feature():
    table = pd.DataFrame({"x": np.arange(60.0), "z": np.arange(60) % 2 * 0.5})
    tree = DecisionTreeRegressor(max_depth=1).fit(table, table.x)
    for model in (tree, lambda rows: tree.predict(rows)):
        assert xplain_cli.explain(model, table, row=0).features == ("x", "z")


TOWNS = pd.DataFrame({"n": np.arange(500.0), "town": ["north", "south"] * 249 + ["rare", "south"]})


def with_dummies(rows):
    """It runs without the column, and only the rare level acts, and only where n is small."""
    dummies = pd.get_dummies(rows).reindex(columns=["n", "town_rare"], fill_value=0)
    return dummies.n + 90.0 * dummies.town_rare * (dummies.n < 100)


def read_lazily(rows):
    """It touches the column only in one row."""
    return [
        n + 90.0 * (n == 498 and town == "rare") for n, town in zip(rows.n, rows.town, strict=True)
    ]


@pytest.mark.parametrize("model", [with_dummies, read_lazily])
def test_a_column_that_acts_in_one_row_is_a_feature(model):
    row, others = TOWNS[498:499], TOWNS[:498]
    result = xplain_cli.explain(model, TOWNS, row=498, jobs=1)
    assert_allclose(result.contributions, oracle.shapley(model, row, TOWNS))

    explainer = xplain_cli.Explainer(model, others, jobs=1)
    assert explainer.explain(others[:1]).features == ("n",)
    assert_allclose(explainer.explain(row).contributions, oracle.shapley(model, row, others))
    assert explainer.explain(others[:1]).features == ("n",)


def test_a_text_in_which_one_rare_word_acts_keeps_its_words():
    texts = pd.DataFrame({"x": range(400), "note": [f"call {n}" for n in range(399)] + ["refund"]})
    result = xplain_cli.explain(
        lambda rows: rows.x + 7 * rows.note.str.contains("refund"), texts, row=399, words="note"
    )
    assert result.to_frame()["phi_note: refund"].item() == pytest.approx(7)


def dropped_by_a_transformer():
    picked = make_column_transformer(
        (OneHotEncoder(), ["sex"]), ("passthrough", ["pclass", "fare"])
    )
    return fitted(picked, forest())


@pytest.mark.parametrize(
    ("train", "kind"), [(selected_after_encoding, "unread"), (dropped_by_a_transformer, "dropped")]
)
def test_a_run_that_was_begun_with_them_as_features_keeps_them(
    xplain, save, monkeypatch, train, kind
):
    command = ["batch", *save(train(), GIVEN), "-o", "out.csv"]
    with monkeypatch.context() as patch:  # as the releases before did
        patch.setattr("xplain_cli.cli.run.Inputs", partial(Inputs, **{f"keeps_{kind}": True}))
        patch.setattr("xplain_cli.engine.Engine.rows_per_task", 48)
        append = checkpoint.Checkpoint._append
        patch.setattr(checkpoint.Checkpoint, "_append", lambda *both: (append(*both), 1 / 0))
        assert xplain(*command, "--jobs", 1).status == 1
    state = Path("out.csv.partial/state.json")
    saved = json.loads(state.read_text())
    del saved["made"][f"{kind}_columns"]
    state.write_text(json.dumps(saved))
    assert "Resuming after" in xplain(*command, "--resume").err
    written = pd.read_csv("out.csv")
    assert len(written) == len(GIVEN) and (written.phi_name == 0).all()


PEOPLE = pd.DataFrame({"name": [f"Person {n}" for n in range(20_000)], "income": range(20_000)})
PEOPLE["age"] = np.arange(len(PEOPLE)) % 50 + 0.5


def with_a_bonus_above(income):
    return lambda rows: rows.age + 100.0 * (rows.income > income)


def test_a_value_that_is_set_may_act_where_no_rows_does(xplain, save):
    model, rows = with_a_bonus_above(1000), PEOPLE[:200]
    files = save(model, rows, by_value=True)
    answer = xplain("whatif", *files, "--row", 0, "--set", "income=2000", "--json")
    assert answer.json["options"][0]["prediction"] == 100.5
    assert "'name'" in answer.err and "'income'" not in answer.err
    result = xplain_cli.Explainer(model, rows, jobs=1).whatif(rows[:1], set={"income": 2000})
    assert result.to_dict()["options"] == answer.json["options"]


def test_a_gap_that_comes_from_one_row_goes_to_its_column():
    changed = PEOPLE.assign(income=PEOPLE.income.mask(PEOPLE.index == 7777, 99_999))
    explainer = xplain_cli.Explainer(with_a_bonus_above(50_000), PEOPLE[:100], jobs=1)
    assert "income" in set(explainer.gap(PEOPLE, changed).to_frame().feature)


def test_a_rule_that_holds_in_one_row_shows_no_name():
    rows = PEOPLE[["name", "income"]][:400]
    result = xplain_cli.explain(lambda given: 1.0 * (given.income == 123), rows, row=123, jobs=1)
    assert result.features == ("income",)
