"""The Python API, as a notebook uses it."""

import html
import re
import sys
import warnings
from pathlib import Path

import joblib
import nbclient
import nbformat
import numpy as np
import oracle
import pandas as pd
import polars
import pyarrow
import pytest
import shap
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from samples import ROOT, ZOO, encoded, mixed
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import xplain_cli
from xplain_cli import Explainer, XplainError
from xplain_cli.cli.main import QUESTIONS
from xplain_cli.render.notebook import ProgressBar

TABLE, TARGET = mixed(80)
TABLE = TABLE.replace("red", "<b>red</b>").rename(index="c{}".format)
FOREST = encoded(RandomForestRegressor(5, max_depth=4, random_state=0), TABLE).fit(TABLE, TARGET)
RIDGE = encoded(Ridge(), TABLE).fit(TABLE, TARGET)


@pytest.fixture(scope="module")
def explainer():
    return Explainer(FOREST, TABLE, jobs=1)


def test_every_command_and_option_has_its_documented_counterpart():
    for name in QUESTIONS.keys() - {"batch"}:  # `explain` does what `batch` does.
        assert getattr(xplain_cli if name == "compare" else Explainer, name).__doc__
    assert Path(xplain_cli.__file__).with_name("py.typed").exists()


@pytest.mark.parametrize(
    ("call", "command"),
    [
        (lambda e: e.explain(TABLE, row=3), "explain --row 3"),
        (lambda e: e.explain(TABLE), "batch"),
        (lambda e: e.summary(TABLE), "summary"),
        (lambda e: e.summary(TABLE, feature="x3"), "summary --feature x3"),
        (
            lambda e: e.summary(TABLE, feature="size", color="x0"),
            "summary --feature size --color x0",
        ),
        (lambda e: e.interactions(TABLE, row=3), "interactions --row 3"),
        (lambda _: xplain_cli.compare(FOREST, RIDGE, TABLE), "compare"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_result_equals_its_command_and_shows_itself(xplain, save, explainer, call, command):
    name, *flags = command.split()
    model, data = save(FOREST, TABLE)
    second = [save(RIDGE, name="ridge")] * (name == "compare")
    records, found = xplain(name, model, *second, data, *flags, "--json").records, call(explainer)
    assert found.to_dict() == (records if name == "batch" else records[0])
    assert len(found.to_frame()) and isinstance(found.plot(), Figure)
    assert "<table" in found._repr_html_() and "<b>" not in found._repr_html_()


def test_inspect_says_how_rows_will_be_read(explainer):
    assert list(explainer.inspect().to_frame().name) == list(TABLE)
    assert "exact (tree)" in repr(explainer.inspect(TABLE[:5]))
    assert "'x1'" in explainer.inspect(TABLE.drop(columns="x1")).to_dict()["problems"][0]


def test_indexing_keeps_the_labels(explainer):
    rows = TABLE.iloc[[7, 3, 60, 3]]
    found = explainer.explain(rows)
    assert_allclose(found.contributions, oracle.shapley(FOREST.predict, rows, TABLE), atol=1e-9)
    mask = found.prediction > found.prediction.min()
    for which in (slice(1, None), [2, 0], mask):
        assert found[which].index.equals(rows.index[which])
        assert np.array_equal(found[which].contributions, found.contributions[which])
    assert [each.index[0] for each in found] == list(rows.index) and len(found[-1]) == 1
    assert "c60" in found[2].plot().axes[0].get_title("left") and "c60" in found._repr_html_()
    assert list(explainer.explain(TABLE.loc["c60"]).index) == ["c60"]
    assert list(Explainer(FOREST, TABLE, where="x0>1").explain(TABLE).index) == list(
        TABLE.query("x0>1").index
    )


def test_several_classes_have_a_part_each(models):
    zoo = pd.read_csv(ZOO, index_col="animal")
    explainer = Explainer(models / "zoo_tree.pkl", zoo, all_classes=True)
    found = explainer.explain(zoo[:2])
    assert list(found.index) == list(zoo.index[:2].repeat(7))
    assert len(found[:7].plot(3).axes) == 7
    parts = explainer.summary(zoo, feature="legs")
    assert len(parts) == 7 and parts[2].to_dict() == parts.to_dict()[2]


@pytest.mark.parametrize(
    "convert",
    [
        polars.from_pandas,
        lambda table: polars.from_pandas(table).lazy(),
        lambda table: pyarrow.Table.from_pandas(table, preserve_index=False),
    ],
    ids=["polars", "lazy", "arrow"],
)
def test_polars_and_arrow_tables_are_taken(explainer, convert):
    found = Explainer(FOREST, convert(TABLE)).explain(convert(TABLE[:9]))
    assert_allclose(found.contributions, explainer.explain(TABLE[:9]).contributions)
    assert list(found.index) == list(range(9))


def test_long_work_reports_its_progress_in_a_notebook(explainer, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    explainer.explain(TABLE)
    assert not capfd.readouterr().err, "quick work shows nothing"
    monkeypatch.setattr(ProgressBar, "delay", 0)
    explainer.explain(TABLE)
    assert re.search(r"Explaining.*/80", capfd.readouterr().err)


def test_a_notice_names_the_callers_line():
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        Explainer(FOREST, TABLE, all_classes=True)
    assert [each.filename for each in said if "all_classes" in str(each.message)] == [__file__]


def test_shaps_cohorts_split_on_text_columns():
    table = TABLE[["x3", "colour"]]
    target = 10 * (table.colour == "blue") + table.x3.fillna(0)
    found = xplain_cli.explain(encoded(Ridge(), table).fit(table, target), table).to_shap()
    cohorts = found.cohorts(2).cohorts
    assert set(cohorts) == {"colour = blue", "colour != blue"}
    assert len(cohorts["colour = blue"]) == (table.colour == "blue").sum()
    assert len(found[:60].cohorts(3).cohorts) == 3
    assert len(found.cohorts(list(table.colour)).cohorts) == 4
    assert shap.plots.bar(found.cohorts(2).abs.mean(0), show=False) is not None


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{}, {"group": {"g": "x*"}, "where": "x0>0", "seed": 3}])
def test_a_reports_last_line_makes_it_again(tmp_path, monkeypatch, keywords):
    monkeypatch.chdir(tmp_path)
    joblib.dump(RIDGE, "model.pkl")
    Explainer("model.pkl", TABLE, **keywords).report(TABLE, "first.html", top=2, sample=30)
    page = Path("first.html").read_text("utf-8")
    call = html.unescape(re.sub("<.*?>", "", re.findall("<code.*?>(.*)</code>", page)[-1]))
    eval(call, {"xplain_cli": xplain_cli, "background": TABLE, "data": TABLE})
    assert Path("report.html").read_text("utf-8") == page
    with pytest.raises(XplainError, match="is an input"):
        Explainer("model.pkl", TABLE).report(TABLE, "model.pkl")


@pytest.mark.slow
def test_the_example_notebook_runs_from_top_to_bottom(tmp_path):
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    (folder := tmp_path / "examples").mkdir()
    notebook = nbformat.read(ROOT / "examples/titanic.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    shown = [each.get("data", {}) for cell in notebook.cells for each in cell.get("outputs", ())]
    assert sum("image/png" in each for each in shown) == 4
    assert sum("text/html" in each for each in shown) >= 6
    assert (folder / "report.html").exists()
