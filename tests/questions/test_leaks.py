"""Values that the model never reads stay off pages, and files that it reads are protected."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from answers import check
from oracle import probability
from page_text import everything_in
from samples import TITANIC
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xplain_cli
from xplain_cli.runtime import checkpoint

PASSENGERS = pd.read_csv(TITANIC)[::9].reset_index(drop=True)
READ = ["pclass", "sex", "age", "fare"]
PRIVATE = [*PASSENGERS.name.str.split(",").str[0].loc[lambda s: s.str.len() > 8], "PC 17"]
SCORE = "def predict(f):\n    return (f.sex == 'male') / 2 + f.pclass * f.fare.fillna(0) / 900\n"


def on_whole_frame(*steps):
    columns = make_column_transformer(
        (OneHotEncoder(), ["sex"]),
        (make_pipeline(SimpleImputer(), *steps), ["pclass", "age", "fare"]),
    )
    forest = RandomForestClassifier(5, max_depth=4, random_state=0)
    return make_pipeline(columns, forest).fit(PASSENGERS, PASSENGERS.survived)


@pytest.mark.parametrize("steps", [(), (PCA(2),)], ids=["apart", "mixed"])
@pytest.mark.parametrize("flags", [(), ("--reference", "uniform")], ids=["data", "uniform"])
def test_a_column_that_the_model_drops_is_no_feature(xplain, save, steps, flags):
    model = on_whole_frame(*steps)
    if flags:
        found = xplain("explain", *save(model, PASSENGERS[:6]), "--row", 0, "--json", *flags)
        assert {each["feature"] for each in found.json["contributions"]} == set(READ)
    else:
        whole = lambda f: probability(model)(f.reindex(columns=PASSENGERS.columns))  # noqa: E731
        check(xplain, save(model), PASSENGERS[READ], whole, file=PASSENGERS, mixes=bool(steps))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pipeline", "function", "sampled function"])
def test_no_page_or_plot_shows_what_the_model_never_reads(xplain, save, kind):
    model, data = save(on_whole_frame(), PASSENGERS)
    if "function" in kind:
        Path("score.py").write_text(SCORE)
        model = "score.py:predict"
    files = [model, data, "--background-size", 12, *["--method", "sample"] * ("sampled" in kind)]
    for command in (
        ["report", *files, "--rows", 30, "-o", "out.html"],
        ["report", *files, "--rows", 30, "-o", "out.html", "--explore"],
        ["explain", *files, "--row", 0, "--plot", "out.svg"],
        ["summary", *files, "--rows", 30, "--plot", "out.svg"],
        ["compare", model, *files, "--row", 0, "--plot", "out.svg"],
    ):
        assert xplain(*command).status == 0
        shown = everything_in(next(each for each in command if str(each).startswith("out.")))
        assert "sex" in shown and not [each for each in [*PRIVATE, "Allen"] if each in shown]
        assert not re.search(r"survived = \d", shown)


def test_a_rarely_read_column_keeps_its_values_where_it_acts():
    frame = pd.DataFrame({"n": np.arange(500.0), "town": ["common"] * 497 + ["rare", "b", "c"]})
    found = xplain_cli.explain(lambda f: f.n + 90 * (f.town == "rare"), frame, row=497)
    labels = [each.get_text() for each in found.plot().axes[0].get_yticklabels()]
    assert "town = rare" in labels


WEIGHTS = {
    "at the start": "weights = pd.read_csv('coef.csv').weight[0]\n",
    "when first called": "",
    "in a module": "from helper import weights\n",
}


@pytest.fixture(params=WEIGHTS)
def reads_a_file(request, xplain, monkeypatch):
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    Path("coef.csv").write_text("weight\n2\n")
    Path("helper.py").write_text("import pandas as pd\n" + WEIGHTS["at the start"])
    use = "weights" if WEIGHTS[request.param] else "pd.read_csv('coef.csv').weight[0]"
    body = f"def predict(rows):\n    return rows.x * 2 + (rows.x == 39) * {use}\n"
    Path("score.py").write_text("import pandas as pd\n" + WEIGHTS[request.param] + body)
    pd.DataFrame({"x": range(40)}).to_csv("d.csv", index=False)
    return "batch", "score.py:predict", "d.csv"


def test_an_output_never_replaces_a_file_that_the_model_reads(xplain, reads_a_file):
    assert xplain(*reads_a_file, "-o", "coef.csv").fails("coef.csv", "is an input")
    assert Path("coef.csv").read_text() == "weight\n2\n"


def stopped_before_the_end(xplain, monkeypatch, *command):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "_finish", lambda self: 1 / 0)
        assert xplain(*command).status == 1


def test_a_run_is_not_resumed_after_such_a_file_has_changed(xplain, reads_a_file, monkeypatch):
    stopped_before_the_end(xplain, monkeypatch, *reads_a_file, "-o", "out.csv")
    files = json.loads(Path("out.csv.partial/state.json").read_text())["made"]["files"]
    assert {"score.py:predict", "d.csv", "coef.csv"} >= {e["name"] for e in files.values()} - {
        "helper.py"
    }
    Path("coef.csv").write_text("weight\n3\n")
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    assert xplain(*reads_a_file, "-o", "out.csv", "--resume").fails("coef.csv changed")


def test_a_file_that_a_booster_reads_in_native_code_is_an_input(xplain):
    frame = PASSENGERS[["pclass", "fare"]]
    xgboost.XGBRegressor(n_estimators=2).fit(frame, PASSENGERS.survived).save_model("trees.json")
    load = "import xgboost\nmodel = xgboost.XGBRegressor()\nmodel.load_model('trees.json')\n"
    Path("score.py").write_text(load + "def predict(rows):\n    return model.predict(rows)\n")
    frame.to_csv("d.csv", index=False)
    assert xplain("report", "score.py:predict", "d.csv", "-o", "r.html").status == 0
    assert "trees.json" in Path("r.html").read_text("utf-8")


def test_a_run_is_not_resumed_without_its_conditions(xplain, save, monkeypatch):
    command = ["batch", *save(on_whole_frame(), PASSENGERS), "-o", "out.csv"]
    stopped_before_the_end(xplain, monkeypatch, *command, "--where", "sex=male")
    refused = xplain(*command, "--resume")
    assert refused.fails("--where") and xplain(*refused.suggestions[0]).status == 0
    assert len(pd.read_csv("out.csv")) == (PASSENGERS.sex == "male").sum()


def test_a_file_system_without_locks(xplain, save, monkeypatch):
    def refuse(*arguments):
        raise NotImplementedError

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    found = xplain("batch", *save(on_whole_frame(), PASSENGERS), "-o", "out.csv")
    assert "no locks" in found.err and len(pd.read_csv("out.csv")) == len(PASSENGERS)
