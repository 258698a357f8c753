"""What the terminal shows: errors, headings, whole names, and flags that cannot act."""

import re

import numpy as np
import pandas as pd
import pytest
from samples import numbers
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier

import xplain_cli

COMMANDS = [
    "explain A D --row 1",
    "interactions A D --row 1",
    "compare A B D --row 1",
    "compare A B D",
    "summary A D",
]


@pytest.fixture
def run(xplain, save):
    """A and B are forests with classes bad and good, R is a regressor, and P is D as Parquet."""
    frame, target = numbers(80)
    labels = np.where(target > 0, "good", "bad")
    a, b = (RandomForestClassifier(5, random_state=seed).fit(frame, labels) for seed in (0, 1))
    files = dict(zip("AD", save(a, frame), strict=True), B=save(b, name="b"), P="data.parquet")
    files["R"] = save(Ridge().fit(frame, target), name="r")
    frame.assign(other=1.0).to_parquet("data.parquet")
    return lambda command: xplain(*(files.get(word, word) for word in command.split()))


@pytest.mark.parametrize("command", COMMANDS)
def test_the_heading_names_the_class_and_only_a_whole_answer_is_exact(run, command):
    whole = run(command).out
    assert whole.splitlines()[0].endswith("class good")
    assert "exact" in whole and "±" not in whole and whole.endswith("background 80 rows\n")
    cut = run(f"{command} --background-size 30").out
    assert "exact" not in cut and cut.endswith("± at 95% · background 30 of 80 rows\n")


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_the_margin_is_z_times_both_errors_together(run, command):
    flags = "--background-size 30 --top 2 --confidence 0.99"
    flags += " --method sample --error 0.05" * ("interactions" not in command)
    answer = run(f"{command} {flags} --json").json
    (key,) = answer.keys() & {"contributions", "interactions", "differences", "features"}
    expected = [
        2.5758 * np.hypot(n.get("std_error", 0), n["background_error"]) for n in answer[key]
    ]
    lines = [re.findall(r"±(\d\S*)", line) for line in run(f"{command} {flags}").out.splitlines()]
    shown = [float(found[-1]) for found in lines if found]
    assert shown[:3] == pytest.approx(expected, abs=6e-4) and min(expected) > 0.002


@pytest.mark.parametrize("command", ["summary A D", "compare A B D"])
def test_a_mean_over_a_sample_of_rows_is_not_called_exact(run, command):
    out = run(f"{command} --rows 40").out
    assert "exact" not in out and re.search(r"±0\.\d*[1-9]", out)


def test_a_csv_batch_is_told_of_the_background_error_that_json_holds(run):
    assert "30 of 80 rows" in run("batch A D --background-size 30").err
    assert "30 of 80 rows" in run("batch A D --background-size 30 -o out.csv").err
    assert run("batch A D --background-size 30 --json").err == ""


def test_inspect_gives_the_background_with_its_reason(run):
    assert re.search("Background +80 rows, because it is the whole", run("inspect A D").out)
    cut = run("inspect A D --background-size 30").out
    assert "30 of 80 rows, because that size was asked for" in cut and "exact" not in cut


def test_inspect_gives_a_tuned_threshold(xplain, save):
    frame, target = numbers(40)
    model = save(
        FixedThresholdClassifier(LogisticRegression(), threshold=0.3).fit(frame, target > 0)
    )
    assert xplain("inspect", model, "--json").json["threshold"] == 0.3
    assert re.search(r"Threshold +0\.3\b", xplain("inspect", model).out)


def test_a_narrow_terminal_splits_no_number_and_loses_no_name(xplain, in_a_terminal, save):
    frame, target = numbers(100, decimals=6)
    frame = (frame / 10).add_prefix("checking_account_status_")
    files = save(Ridge().fit(frame, target), frame)
    piped, narrow = xplain("summary", *files).out, in_a_terminal("summary", *files)
    assert all(name in piped and name in narrow for name in frame) and "…" not in piped + narrow
    figures = [sorted(re.findall(r"[+-]?\d\.\d+", out)) for out in (piped, narrow)]
    assert figures[0] == figures[1] and max(map(len, narrow.splitlines())) <= 80


def test_a_groups_values_are_labelled_in_the_order_given(run):
    row = pd.read_csv("data.csv").iloc[1]
    assert f"x3: {row.x3:g}, x0: {row.x0:g}" in run("explain A D --row 1 --group g=x3,x0").out


@pytest.mark.parametrize(
    ("command", "idle"),
    [
        ("explain A D --row 1", "--error 0.1"),
        ("explain A D --row 1", "--max-evals 500"),
        ("explain A D --row 1", "--confidence 0.9"),
        ("explain A D --row 1 --method enumerate", "--error 0.1"),
        ("explain A D --row 1 --against-row 2", "--background-size 5"),
        ("batch R D --against-row 2", "--reference uniform"),
        ("explain R D --row 1", "--all-classes"),
        ("batch A D", "--seed 1"),
        ("batch A P", "--ignore other"),
        ("batch A D --json", "--layout wide"),
        ("batch A P", "--sep ;"),
        ("batch A P", "--encoding cp1252"),
        ("batch A P", "--skip-rows 1"),
        ("batch A P", "--decimal ,"),
        ("compare A B D", "--seed 1"),
        ("summary A D", "--id-column x0"),
        ("summary A D", "--confidence 0.9"),
        ("inspect A", "--background D"),
        ("inspect A", "--sep ;"),
    ],
)
def test_a_flag_that_cannot_act_says_so(run, command, idle):
    without, found = run(command), run(f"{command} {idle}")
    assert f"Notice: {idle.split()[0]} has no effect here, because" in found.err
    assert (found.status, found.out) == (0, without.out) and "no effect" not in without.err


@pytest.mark.parametrize(
    "command",
    [
        "explain A D --row 1 --method sample --error 0.1 --max-evals 5000 --seed 1",
        "explain A D --row 1 --background-size 30 --seed 1 --confidence 0.9",
        "summary A D --rows 20 --seed 1 --confidence 0.9 --all-classes",
        "batch A D --sep , --decimal . --encoding utf-8 --skip-rows 0 --layout wide",
    ],
)
def test_a_flag_that_acts_gets_no_such_notice(run, command):
    found = run(command)
    assert found.status == 0 and "no effect" not in found.err


def test_python_callers_are_told_by_keyword():
    frame, target = numbers(20)
    with pytest.warns(UserWarning, match="`max_evals` has no effect"):
        xplain_cli.explain(Ridge().fit(frame, target), frame, max_evals=500)
