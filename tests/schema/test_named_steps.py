"""Steps that the user names: `--prepare`, `--derive`, `--finish`, `--classes` and `.toml` files."""

from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from projects import AMOUNTS, BAD, LOANS, LOSS, RISK, command, dumped, folder, forest, is_right
from samples import ROOT, encoded
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import xplain_cli

TOWNS = {"north": 0, "south": 1, "east": 5}


def mapped(rows):
    return rows.assign(town=rows.town.map(TOWNS))


def with_ratio(rows):
    return rows.assign(lti=rows.loan / rows.income).drop(columns="loan")


@pytest.mark.parametrize("name", ["maps.pkl", "maps.json"])
def test_a_plain_mapping(xplain, name):
    model = Ridge().fit(mapped(LOANS), RISK)
    flags = ["--prepare", dumped({"town": TOWNS}, f"steps/{name}")]
    found = xplain(*command(dumped(model), LOANS, *flags))
    assert is_right(found, LOANS, lambda f: model.predict(mapped(f)), "additive")
    assert xplain(*command("model.pkl", LOANS)).fails("'town'", "--prepare")


@pytest.mark.parametrize("key", ["", ":steps"])
def test_a_container_with_one_transformer(xplain, key):
    steps = encoded(None, LOANS)[:1].fit(LOANS)
    model = forest().fit(steps.transform(LOANS), RISK)
    path = dumped({"steps": steps, "numbers": list(AMOUNTS), "words": ["town"]}, "steps/all.pkl")
    found = xplain(*command(dumped(model), LOANS, "--prepare", path + key))
    assert is_right(found, LOANS, lambda f: model.predict(steps.transform(f)), "tree")


@pytest.mark.parametrize(
    "text",
    ["rate\nloan\nage\n", "rate\r\nloan\r\n\r\nage", "\ufeffRate\nLOAN \nage\n", "rate,loan,age\n"],
)
def test_a_text_file_of_names(xplain, text):
    frame = AMOUNTS[["rate", "loan", "age"]]
    model = Ridge().fit(frame.to_numpy(), RISK)
    Path("names.txt").write_bytes(text.encode())
    found = xplain(*command(dumped(model), LOANS, "--prepare", "names.txt"))
    assert is_right(found, frame, lambda f: model.predict(f.to_numpy()))


def test_a_computed_column_is_asked_for_and_its_sources_get_the_credit(xplain):
    model = forest().fit(with_ratio(AMOUNTS), RISK)
    assert xplain(*command(dumped(model), AMOUNTS)).fails("'lti'", "--derive", "--prepare FILE.py:")
    stale = AMOUNTS.assign(lti=0)
    found = xplain(*command("model.pkl", stale, "--derive", "lti=loan/income"))
    assert is_right(found, AMOUNTS, lambda f: model.predict(with_ratio(f)))


def test_a_computed_column_follows_its_sources_in_whatif(xplain):
    model = forest().fit(with_ratio(AMOUNTS), RISK)
    files = command(dumped(model), AMOUNTS)[1:3]
    flags = ["--derive", "lti=loan/income", "--set", "loan=9000", "--row", 0, "--json"]
    (option,) = xplain("whatif", *files, *flags).json["options"]
    assert_allclose(option["prediction"], model.predict(with_ratio(AMOUNTS[:1].assign(loan=9000))))


def test_formulas_apply_in_order_before_a_saved_step_and_keep_the_fast_method(xplain):
    def prepare(rows):
        return rows.assign(income=np.log(rows.income), square=np.log(rows.income) ** 2)

    scaler = StandardScaler().fit(prepare(AMOUNTS))
    model = Ridge().fit(scaler.transform(prepare(AMOUNTS)), RISK)
    flags = ["--derive", "income=log(income)", "--derive", "square=income**2"]
    found = xplain(*command(folder(model=model, scaler=scaler), AMOUNTS, *flags))
    assert is_right(
        found, AMOUNTS, lambda f: model.predict(scaler.transform(prepare(f))), "additive"
    )


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("lti", ["--derive"]),
        ("lti=loan/", ["--derive"]),
        ("lti=loan/incme", ["'incme'"]),
        ("lti=loan/income.mean()", ["other rows"]),
    ],
)
def test_a_formula_that_cannot_be_used(xplain, formula, words):
    model = Ridge().fit(with_ratio(AMOUNTS), RISK)
    found = xplain(*command(dumped(model), AMOUNTS, "--derive", formula))
    assert found.fails(*words, status=2 if "--derive" in words else 1)


SCRIPT = """
import numpy as np
import pandas as pd

def build(table):
    table["lti"] = table.pop("loan") / table["income"]
    return pd.get_dummies(table.drop(columns=["name", "bad"]), columns=["town"])

def points(chance):
    return 600 - 20 / np.log(2) * np.log(chance / (1 - chance))
"""


def test_a_function_gives_features_only_for_the_columns_that_it_reads(xplain):
    def prepare(rows):
        return pd.get_dummies(with_ratio(rows).astype({"town": pd.CategoricalDtype(sorted(TOWNS))}))

    model = forest().fit(prepare(LOANS), RISK)
    Path("features.py").write_text(SCRIPT)
    file = LOANS.assign(name=[f"client {n}" for n in range(400)], bad=BAD)
    found = xplain(*command(dumped(model), file, "--prepare", "features.py:build"))
    assert is_right(found, LOANS, lambda f: model.predict(prepare(f)))


def test_exp_is_one_more_link(xplain):
    model = forest().fit(AMOUNTS, np.log(LOSS))
    arguments = command(dumped(model), AMOUNTS, "--finish", "exp")
    assert is_right(xplain(*arguments), AMOUNTS, lambda f: np.exp(model.predict(f)))
    assert is_right(xplain(*arguments, "--raw"), AMOUNTS, model.predict, "tree")
    sampled = xplain(*arguments, "--method", "sample", "--where", "age=30")
    assert_allclose(sampled.predictions, np.exp(model.predict(AMOUNTS[AMOUNTS.age == 30])))
    assert "general method" not in sampled.err


def test_a_points_scale(xplain):
    model = encoded(LogisticRegression(), LOANS).fit(LOANS, BAD)
    Path("features.py").write_text(SCRIPT)
    found = xplain(*command(dumped(model), LOANS, "--finish", "features.py:points"))
    assert is_right(found, LOANS, lambda f: 600 - 20 / np.log(2) * model.decision_function(f))
    assert found.records[0]["scale"] == "value"


def test_labels_for_a_model_that_stores_none(xplain):
    settings = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(AMOUNTS, pd.qcut(RISK, 3, False)), 4)
    booster.save_model("model.txt")
    found = xplain(*command("model.txt", AMOUNTS, "--classes", "3,4,5", "--class", 4))
    assert is_right(found, AMOUNTS, lambda f: booster.predict(f)[:, 1])
    assert xplain(*command("model.txt", AMOUNTS, "--classes", "a,b")).fails("2 classes", "has 3")
    named = encoded(LogisticRegression(), LOANS).fit(LOANS, BAD.map({0: "good", 1: "bad"}))
    assert xplain(*command(dumped(named), LOANS, "--classes", "good,bad")).fails("its own labels")


@pytest.fixture
def ratio_project(xplain):
    scaler = StandardScaler().fit(with_ratio(mapped(LOANS)))

    def prepare(rows):
        return scaler.transform(with_ratio(mapped(rows)))

    model = Ridge().fit(prepare(LOANS), np.log(LOSS))
    folder(model=model, scaler=scaler)
    dumped({"town": TOWNS}, "steps/towns.json")
    LOANS.to_csv("data.csv", index=False)
    flags = ["--derive", "lti=loan/income", "--prepare", "steps/towns.json", "--prepare", "scaler"]
    return [*flags, "--finish", "exp"], lambda f: np.exp(model.predict(prepare(f)))


@pytest.mark.slow
def test_a_saved_file_states_the_chain_from_any_folder(xplain, ratio_project, monkeypatch):
    flags, predict = ratio_project
    Path("config").mkdir()
    assert xplain("inspect", "artifacts", "data.csv", *flags, "--save", "config/m.toml").status == 0
    assert 'model = "../artifacts"' in Path("config/m.toml").read_text()
    monkeypatch.chdir("steps")
    assert is_right(xplain(*command("../config/m.toml", LOANS)), LOANS, predict)
    overridden = xplain(*command("../config/m.toml", LOANS, "--finish", "none"))
    assert is_right(overridden, LOANS, lambda f: np.log(predict(f)))
    with pytest.warns(UserWarning):
        in_python = xplain_cli.explain("../config/m.toml", LOANS, row=3, jobs=1)
    assert_allclose(in_python.prediction, predict(LOANS[3:4]))


def test_a_file_of_format_1(xplain, ratio_project):
    Path("model.toml").write_bytes((ROOT / "tests/released/model.toml").read_bytes())
    assert is_right(xplain(*command("model.toml", LOANS)), LOANS, ratio_project[1])


def test_each_side_of_a_comparison_has_its_own_chain(xplain, ratio_project):
    flags, predict = ratio_project
    xplain("inspect", "artifacts", "data.csv", *flags, "--save", "a.toml")
    other = forest().fit(AMOUNTS, LOSS)
    found = xplain("compare", "a.toml", dumped(other), "data.csv", "--row", 0, "--json").json
    expected = [predict(LOANS[:1])[0], other.predict(AMOUNTS[:1])[0]]
    assert_allclose([each["prediction"] for each in found["models"]], expected)


def test_a_comparison_whose_model_needs_a_step_gets_a_way_to_state_it(xplain):
    scaler = StandardScaler().fit(AMOUNTS.to_numpy())
    model = Ridge().fit(scaler.transform(AMOUNTS.to_numpy()), RISK)
    other = dumped(forest().fit(AMOUNTS, RISK))
    AMOUNTS.to_csv("data.csv", index=False)
    path = f"{folder(model=model, scaler=scaler)}/model.pkl"
    found = xplain("compare", path, other, "data.csv", "--row", 0, "--json")
    assert found.fails("scaler.pkl")
    (saving,) = found.suggestions
    assert xplain(*saving).status == 0
    found = xplain("compare", saving[-1], other, "data.csv", "--row", 0, "--json")
    expected = model.predict(scaler.transform(AMOUNTS.to_numpy()))[0]
    assert found.json["models"][0]["prediction"] == pytest.approx(expected)


def test_a_file_is_never_read_or_replaced_unasked(xplain):
    model = forest().fit(AMOUNTS, RISK)
    Path("model.toml").write_text('format = 1\nmodel = "model.pkl"\nfinish = "exp"\n')
    assert is_right(xplain(*command(dumped(model), AMOUNTS)), AMOUNTS, model.predict)
    assert xplain("inspect", "model.pkl", "data.csv", "--save", "data.csv").status != 0
    assert xplain("inspect", "model.pkl", "data.csv", "--json").json["problems"] == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('model = "model.pkl"', "format = 1"),
        ('format = 2\nmodel = "model.pkl"', "later xplain"),
        ("format = 1", "names no model"),
        ("format = 1\nmodel = model.pkl", "not valid TOML"),
        ('format = 1\nmodel = "model.pkl"\nprepair = "a"', "nearest is 'prepare'"),
        ('format = 1\nmodel = "model.pkl"\nraw = "yes"', "model.toml"),
    ],
)
def test_a_file_that_cannot_be_used(xplain, text, words):
    Path("model.toml").write_text(text)
    dumped(forest().fit(AMOUNTS, RISK))
    assert xplain(*command("model.toml", AMOUNTS)).fails(words)
