"""The contract of `explain`, `batch` and `inspect`, and of the Python API."""

import csv
import errno
import hashlib
import io
import itertools
import json
import os
import pty
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rich.cells import cell_len
from samples import TITANIC, ZOO, encoded, numbers
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVR

import xplain_cli
from xplain_cli.cli import streams
from xplain_cli.core.options import Options

FEATURES = ["pclass", "sex", "age", "sibsp", "parch", "fare", "embarked"]
LEADING = ["row", "id", "class", "scale", "prediction", "baseline"]
ESCAPE, MARKUP, FORMULA = "\x1b[31mred\x9b", "[bold]x[/] [/", '=HYPERLINK("a","b")'


@pytest.fixture
def titanic(models):
    return models / "titanic.pkl", TITANIC


@pytest.fixture
def hostile(save):
    long = "長い名前" * 20
    frame = pd.DataFrame(
        {MARKUP: [FORMULA, ESCAPE, "@x"], ESCAPE: [-1.5, 2, 3], long: long, "-n": 1}
    )
    return save(
        encoded(Ridge(), frame).fit(frame, [1, 2, 4]), frame.assign(id=["-007", "+a", " =1"])
    )


def test_the_json_record(xplain, titanic):
    record = xplain("explain", *titanic, "--row", 15, "--json").json
    lines = record.pop("contributions")
    prediction = joblib.load(titanic[0]).predict_proba(pd.read_csv(TITANIC)[15:16][FEATURES])[0, 1]
    assert record == {
        "schema": 1,
        "row": 15,
        "id": None,
        "class": "1",
        "scale": "probability",
        "prediction": prediction,
        "baseline": pytest.approx(
            prediction - sum(line["contribution"] for line in lines), abs=1e-12
        ),
        "method": "tree",
        "converged": True,
        "evaluations": 0,
        "background": {"reference": "data", "rows": 1309, "of": 1309},
        "seed": 0,
    }
    assert lines == sorted(lines, key=lambda line: -abs(line["contribution"]))
    assert list(lines[0]) == ["feature", "value", "contribution", "std_error", "background_error"]
    values = {line["feature"]: line["value"] for line in lines}
    assert (values["sex"], values["age"], values["fare"]) == ("male", None, 25.925)


def test_the_table(xplain, titanic):
    lines = xplain(
        "explain", *titanic, "--row", 5, "--top", 2, "--method", "sample"
    ).out.splitlines()
    assert [line.split()[0] for line in lines[3:8]] == [
        "Baseline",
        "sex",
        "pclass",
        "(5",
        "Prediction",
    ]
    assert "█│" in lines[4] and "│█" in lines[5] and "±" in lines[4]
    assert lines[-1] == "class 1 · probability · sampled, ± at 95% · background 1,309 rows"


def test_top_keeps_the_total_in_every_format(xplain, titanic):
    record = xplain("explain", *titanic, "--row", 5, "--top", 3, "--json").json
    sizes = [line["contribution"] for line in record["contributions"]]
    assert len(sizes) == 4 and record["baseline"] + sum(sizes) == pytest.approx(
        record["prediction"]
    )
    wide = pd.read_csv(io.StringIO(xplain("batch", *titanic, "--top", 3).out))
    assert set(wide.filter(like="phi_").count(axis=1)) == {4}
    assert_allclose(
        wide.filter(like="phi_").sum(axis=1), wide.prediction - wide.baseline, atol=1e-12
    )
    long = pd.read_csv(io.StringIO(xplain("batch", *titanic, "--top", 3, "--layout", "long").out))
    assert_allclose(
        long.groupby("row").contribution.sum(), wide.prediction - wide.baseline, atol=1e-12
    )


def test_a_row_by_its_id(xplain, models):
    files = (models / "zoo_tree.pkl", ZOO, "--id-column", "animal")
    record = xplain("explain", *files, "--id", "penguin", "--json").json
    assert (record["row"], record["id"], record["class"]) == (58, "penguin", "bird")
    assert xplain("explain", *files, "--id", "frog").fails("25, 26", "--row")
    assert xplain("explain", *files, "--id", "yeti").fails("'yeti'")
    every = xplain("explain", *files, "--row", 0, "--all-classes", "--json").records
    assert len(every) == 7 and sum(record["prediction"] for record in every) == pytest.approx(1)


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        ("", ["--row"], 2),
        ("--row 1309", ["0 to 1308"], 1),
        ("--row 99999999999999999999999", ["0 to 1308"], 1),
        ("--row -1", ["--row"], 2),
        ("--row five", ["--row"], 2),
        ("--rwo 5", ["--rwo"], 2),
        ("--row 5 --class 7", ["'0', '1'"], 1),
        ("--row 5 --class 1 --all-classes", ["--all-classes"], 2),
        ("--row 5 --id x --id-column name", ["--id"], 2),
        ("--id x", ["--id-column"], 2),
        ("--row 5 --id-column nmae", ["'name'"], 1),
        ("--row 5 --group family", ["NAME=a,b,c"], 2),
        ("--row 5 --group family=sibsp,prach", ["'parch'"], 1),
        ("--row 5 --group a=sex --group b=sex,age", ["two groups"], 1),
        ("--row 5 --group age=sex,fare", ["rename"], 1),
        ("--row 5 --ignore age", ["needs the column"], 1),
        ("--row 5 --method fast", ["enumerate"], 2),
        ("--row 5 --error 0", ["--max-evals"], 2),
        ("--row 5 --error nan", ["--error"], 2),
        ("--row 5 --confidence 95", ["0.95"], 2),
        ("--row 5 --background-size 0", ["all"], 2),
        ("--row 5 --background none.csv", ["none.csv"], 1),
        ("--row 5 --against-row 2000", ["2000"], 1),
        ("--row 5 --jobs 0", ["--jobs"], 2),
        ("--row 5 --top 0", ["--top"], 2),
        ("--row 5 --plot a.jpg", [".png"], 2),
        ("--row 5 --plot no/a.png", ["folder"], 1),
    ],
)
def test_a_wrong_flag_gets_one_sentence_with_the_fix(xplain, titanic, flags, words, status):
    assert xplain("explain", *titanic, *flags.split()).fails(*words, status=status)


def test_wrong_paths_and_debug(xplain, titanic):
    assert xplain("explain", "none.pkl", TITANIC).fails("no file none.pkl")
    assert xplain("explain", titanic[0], ".").fails("folder")
    assert "Traceback" in xplain("explain", "none.pkl", TITANIC, "--debug").err


def test_every_format_holds_the_same_numbers_as_python(xplain, titanic):
    expected = xplain_cli.explain(joblib.load(titanic[0]), pd.read_csv(TITANIC), id_column="ticket")
    for layout in ("wide", "long"):
        for name in ("out.csv", "out.parquet"):
            assert (
                xplain(
                    "batch", *titanic, "-o", name, "--layout", layout, "--id-column", "ticket"
                ).out
                == ""
            )
        frame = expected.to_frame(layout)
        for found in (
            pd.read_csv("out.csv", float_precision="round_trip"),
            pd.read_parquet("out.parquet"),
        ):
            assert list(found) == list(frame) and list(found.id) == list(frame.id)
            assert_array_equal(
                found[list(frame.select_dtypes("number"))], frame.select_dtypes("number")
            )
    assert list(expected.to_frame()) == [*LEADING, "max_std_error", *(f"phi_{n}" for n in FEATURES)]
    assert list(frame) == [*LEADING, "feature", "value", "contribution", "std_error", "rank"]
    made = json.loads(pyarrow.parquet.read_schema("out.parquet").metadata[b"xplain"])
    assert made["files"]["data"]["sha256"] == hashlib.sha256(TITANIC.read_bytes()).hexdigest()
    assert made["options"]["layout"] == "long"
    assert (
        xplain("batch", *titanic, "--json").records[5]
        == xplain("explain", *titanic, "--row", 5, "--json").json
    )
    assert sorted(path.name for path in Path().iterdir()) == ["out.csv", "out.parquet"]


def test_an_input_is_never_overwritten_and_a_failure_keeps_the_older_output(xplain, save, tmp_path):
    frame, target = numbers(20)
    model, data = save(Ridge().fit(frame, target), frame)
    (tmp_path / "link.csv").symlink_to(data)
    for name in (data, "link.csv", "./data.csv"):
        assert xplain("batch", model, data, "-o", name).fails("is an input")
    (tmp_path / "out.csv").write_text("older")
    data.write_text(data.read_text() + "a,b,c,d,e\n")
    assert xplain("batch", model, data, "-o", "out.csv").fails("Row 20")
    assert (tmp_path / "out.csv").read_text() == "older" and not list(tmp_path.glob("*.partial"))


def test_no_output_harms_an_input_folder_a_read_only_file_or_a_redirected_input(xplain, save):
    frame, target = numbers(20)
    model, data = save(Ridge().fit(frame, target), frame)
    Path("parts").mkdir()
    frame.to_parquet("parts/0.parquet")
    assert xplain("batch", model, "parts", "-o", "parts/out.parquet").fails("input folder")
    Path("kept.csv").write_text("kept")
    Path("kept.csv").chmod(0o444)
    assert xplain("batch", model, data, "-o", "kept.csv").fails("read-only")
    before = data.read_bytes()
    with data.open("ab") as appended:
        command = [sys.executable, "-m", "xplain_cli", "batch", model, data]
        done = subprocess.run(command, stdout=appended, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"input files" in done.stderr and data.read_bytes() == before


def test_users_text_stays_text_in_tables(xplain, in_a_terminal, hostile):
    commands = (
        "explain --row 1",
        "explain --row 0 --method sample",
        "interactions --row 1",
        "summary",
        "inspect",
    )
    for command, *flags in map(str.split, commands):
        out = xplain(command, *hostile, *flags).out
        assert "[bold]" in out and "\x1b" not in out and "\x9b" not in out
        assert "長い名前" * 20 in out, "a pipe gets whole names"
        out = in_a_terminal(command, *hostile, *flags)
        assert "[bold]" in out and "\x1b" not in out and "\x9b" not in out
        assert max(map(cell_len, out.splitlines())) <= 80
    assert "\x1b" not in xplain("explain", *hostile, "--row", 0, "--id-column", "nope").err


def test_formulas_get_an_apostrophe_in_csv_only(xplain, hostile):
    flags = ("--layout", "long", "--id-column", "id")
    lines = list(csv.DictReader(io.StringIO(xplain("batch", *hostile, *flags).out)))
    assert {line["id"] for line in lines} == {"-007", "'+a", "' =1"}
    assert {f"'{FORMULA}", "'@x", "-1.5"} < {line["value"] for line in lines}
    assert "'-n" in {line["feature"] for line in lines}
    assert xplain("batch", *hostile, *flags, "-o", "out.parquet").status == 0
    assert FORMULA in set(pd.read_parquet("out.parquet").value)


def through_a_pty(*arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "xplain_cli", *map(str, arguments)]
    with subprocess.Popen(command, stdout=theirs, env={**os.environ, "NO_COLOR": ""}):
        os.close(theirs)
        content = b""
        try:
            while part := os.read(ours, 65536):
                content += part
        except OSError:
            os.close(ours)
    return content.decode()


@pytest.mark.slow
def test_a_terminal_gets_colour_but_no_escapes_from_the_data(hostile, in_a_terminal):
    assert "\x1b[38;5;208m" in through_a_pty("explain", *hostile, "--row", 2)
    assert "\x1b" not in in_a_terminal("explain", *hostile, "--row", 2)
    assert "\\u001b[31mred\\u009b" in in_a_terminal("batch", *hostile)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_a_rare_line_in_a_log(monkeypatch, is_terminal):
    screen, clock = io.StringIO(), itertools.count()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(streams, "time", SimpleNamespace(monotonic=clock.__next__))
    messages = streams.Messages(quiet=False)
    for done in range(9):
        messages.progress("Reading [b]", done, 10)
    messages.notice("Done.")
    shown = screen.getvalue()
    assert "Reading [b]: 3 of 10 (30%), about 7 seconds left" in shown
    assert ("8 of 10" in shown, "━" in shown, "\x1b" in shown) == (is_terminal,) * 3
    assert shown.endswith("\x1b[2KNotice: Done.\n" if is_terminal else "left\nNotice: Done.\n")


def test_the_time_left_leaves_out_a_slow_start(monkeypatch):
    screen, clock = io.StringIO(), iter([0, 100, 110])
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(streams, "time", SimpleNamespace(monotonic=clock.__next__))
    messages = streams.Messages(quiet=False)
    for done in range(3):
        messages.progress("Explaining", done, 4)
    first, second = screen.getvalue().splitlines()
    assert first == "Explaining: 1 of 4 (25%)" and second.endswith("about 20 seconds left")


@pytest.mark.slow
def test_a_closed_pipe_is_no_error(titanic):
    command = [sys.executable, "-m", "xplain_cli", "batch", *titanic, "--json", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["row"] == 0
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_pipe_closed_as_windows_reports_it_is_no_error(xplain, titanic, monkeypatch):
    class Closed(io.FileIO):
        def write(self, content):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fdopen", lambda descriptor, *_, **__: Closed(descriptor, "wb"))
    found = xplain("inspect", titanic[0])
    assert (found.status, found.err) == (0, "")


def test_the_terminal_is_measured_as_windows_allows(in_a_terminal, titanic, monkeypatch):
    def size(descriptor):
        if descriptor > 2:
            raise ValueError("bad file descriptor")
        return os.terminal_size((60, 20))

    monkeypatch.setattr(os, "get_terminal_size", size)
    out = in_a_terminal("summary", *titanic, "--rows", 50, columns="")
    assert 50 < max(map(cell_len, out.splitlines())) <= 60


def test_help_imports_nothing_heavy():
    code = "import sys; from xplain_cli.cli.main import run; run(['--help']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "typer" in modules and not {"numpy", "pandas", "sklearn", "numba"} & set(modules)


@pytest.mark.slow
def test_trees_work_where_no_cache_folder_is_writable(titanic, fresh_xplain):
    # This leaves numba no place to look, as a read-only install and home would.
    environment = {**os.environ, "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = ("explain", *titanic, "--row", 5, "--json")
    small = fresh_xplain(*command, env=environment)
    assert small.json["method"] == "tree" and small.err == ""
    compiled = fresh_xplain(*command, "--reference", "uniform", env=environment)
    assert compiled.json["method"] == "tree" and "NUMBA_CACHE_DIR" in compiled.err


def test_a_long_batch_of_probabilities_is_told_of_raw(xplain, save, monkeypatch):
    monkeypatch.setattr("xplain_cli.runtime.job._LONG_SECONDS", -1)
    frame, target = numbers(30)
    files = save(LogisticRegression().fit(frame, target > 0), frame)
    assert "--raw" in xplain("batch", *files).err
    assert xplain("batch", *files, "--raw").err == xplain("batch", *files, "--quiet").err == ""


def test_inspect(xplain, titanic, save):
    alone = xplain("inspect", titanic[0], "--json").json
    assert (alone["classes"], alone["method"]) == (["0", "1"], None)
    assert alone["columns"][1] == {
        "name": "sex",
        "type": "category",
        "levels": ["female", "male"],
        "file_column": None,
    }
    table = pd.read_csv(TITANIC).replace({"embarked": {"Q": "X"}}).rename(columns={"age": "AGE"})
    data = save(None, table.to_csv(sep=";", decimal=",", index=False), name="none")[1]
    found = xplain("inspect", titanic[0], data, "--json").json
    assert (found["data"]["sep"], found["data"]["decimal"], found["data"]["rows"]) == (
        ";",
        ",",
        1309,
    )
    assert (found["method"], found["columns"][2]["file_column"], found["problems"]) == (
        "tree",
        "AGE",
        [],
    )
    assert "'X' (123 rows)" in found["notices"][0] and "name" in found["data"]["extra_columns"]
    table.drop(columns="fare").to_csv(data)
    assert "'fare'" in xplain("inspect", titanic[0], data).out.split("Problem:")[1]


@pytest.mark.parametrize(("width", "method"), [(5, "enumerate"), (25, "sample")])
def test_inspect_names_the_method_that_runs(xplain, save, width, method):
    frame, target = numbers(60, width)
    files = save(SVR().fit(frame, target), frame)
    found, record = (
        xplain("inspect", *files, "--json").json,
        xplain("explain", *files, "--row", 0, "--json").json,
    )
    assert found["method"] == record["method"] == method
    assert 0.1 < found["cost"]["evaluations_per_row"] / record["evaluations"] < 10


def test_the_python_api():
    assert sorted(xplain_cli.__all__) == [
        "Check",
        "Explainer",
        "Explanation",
        "XplainError",
        "XplainWarning",
        "compare",
        "explain",
    ]
    frame, target = numbers(20)
    frame.index = list("abcdefghijklmnopqrst")
    model, before = Ridge().fit(frame, target), frame.copy()
    found = xplain_cli.explain(model, frame)
    assert isinstance(found, xplain_cli.Explanation) and list(found.row) == list(range(20))
    for rows in (frame.iloc[3], frame[3:4], frame.to_numpy()[3]):
        assert_allclose(
            xplain_cli.explain(model, rows, frame).contributions[0], found.contributions[3]
        )
    pd.testing.assert_frame_equal(frame, before)
    with pytest.raises(xplain_cli.XplainError, match="'x4'"):
        xplain_cli.explain(model, frame.iloc[:, :4])


def test_keywords_are_taken_as_python_callers_write_them():
    frame, target = numbers(20)
    model = LogisticRegression().fit(frame, target > 0)
    keywords = {"id_column": "key", "id": 107, "class_": False, "group": {"g": "x1"}, "raw": True}
    found = xplain_cli.explain(model, frame.assign(key=range(100, 120)), seed=None, **keywords)
    assert (found.row[0], found.class_[0], found.features[1]) == (7, "False", "g")
    assert Options.from_keywords(missing=-200, imports=Path("a.py"), ignore="id") == Options(
        missing=("-200",), imports=("a.py",), ignore=("id",)
    )
    with pytest.raises(TypeError, match="'max_eval'; did you mean 'max_evals'"):
        xplain_cli.explain(model, frame, max_eval=5)
    for wrong in ({"error": "small"}, {"background_size": 0.5}, {"group": ["x0"]}, {"error": 0}):
        with pytest.raises(xplain_cli.XplainError, match=next(iter(wrong))) as caught:
            xplain_cli.explain(model, frame, **wrong)
        assert "--" not in str(caught.value)


def test_shaps_own_plots_draw_our_results(titanic):
    import matplotlib

    matplotlib.use("agg")
    import shap

    found = xplain_cli.explain(
        titanic[0], pd.read_csv(TITANIC)[:60], group={"family": ["sibsp", "parch"]}
    )
    theirs = found.to_shap()
    assert_allclose(theirs.values.sum(axis=1) + theirs.base_values, found.prediction)
    axes = shap.plots.waterfall(theirs[5], show=False)
    assert any("male" in label.get_text() for label in axes.get_yticklabels())
    for draw in (
        shap.plots.beeswarm,
        shap.plots.bar,
        lambda e, show: shap.plots.scatter(e[:, "age"], show=show),
    ):
        matplotlib.pyplot.close("all")
        draw(theirs, show=False)
        assert matplotlib.pyplot.gcf().axes
    assert np.shape(theirs.data) == (60, 6)
