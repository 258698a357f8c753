"""`reasons`, against known answers and brute force."""

import io
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import encoded, mixed
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

import xplain_cli
from xplain_cli.algorithms import cost
from xplain_cli.core.errors import XplainError
from xplain_cli.runtime.checkpoint import Checkpoint

TABLE, TARGET = mixed(60)
FOREST = RandomForestClassifier(8, max_depth=4, random_state=0)
FOREST = encoded(FOREST, TABLE).fit(TABLE, TARGET > 1)
LOGISTIC = encoded(LogisticRegression(), TABLE).fit(TABLE, TARGET > 1)
WORDING = """code,wording,columns
007,"Too high, for now",x0;x1
B,=1+1,x2
C,Durée <b>,x3
D,Looks,colour; size
"""


def scorecard(save, *rows):
    """The score is the sum of three columns of points, whose means are 19, 18 and 10."""
    background = pd.DataFrame([[18, 20, 5], [20, 16, 15]], columns=["a", "b", "c"])
    background.to_csv("all.csv", index=False)
    points = pd.DataFrame(np.eye(4, 3), columns=background.columns)
    model = LinearRegression().fit(points, points.sum(axis=1))
    return *save(model, pd.DataFrame(rows, columns=points.columns)), "--background", "all.csv"


def named(record):
    return [reason["feature"] for reason in record["reasons"]]


def test_the_scorecards_known_answer(xplain, save):
    files = scorecard(save, [3, 0, 26], [30, 30, 30])
    record = xplain("reasons", *files, "--below", 40, "--json").json
    assert named(record) == ["b", "a"] and not record["close_call"]
    assert [each["contribution"] for each in record["reasons"]] == pytest.approx([-18, -16])
    assert [each["value"] for each in record["reasons"]] == [0, 3]
    assert "contributions" not in record and record["prediction"] == pytest.approx(29)
    shown = xplain("reasons", *files, "--below", 40, "--row", 0).out
    assert "A prediction below 40 is adverse. Rows are compared with all 2 rows of all.csv" in shown
    assert xplain("reasons", *files, "--below", 40, "--row", 1).fails("Row 1", "not below 40")


def test_a_tie_with_the_first_left_out_is_a_close_call(xplain, save):
    files = scorecard(save, [9, 8, 5], [9, 7, 5])
    found = xplain("reasons", *files, "--below", 40, "--top", 1, "--json")
    assert [record["close_call"] for record in found.records] == [True, False]
    assert "near tie for the last reason (close_call): 1" in found.err
    found = xplain("reasons", *files, "--below", 40, "--top", 2, "--json")
    assert [record["close_call"] for record in found.records] == [False, False]


@pytest.mark.parametrize("against", ["all", "passing", "near"])
@pytest.mark.parametrize(("side", "sign"), [("--above", 1), ("--below", -1)])
def test_reasons_are_the_largest_adverse_contributions(xplain, save, against, side, sign):
    predict = oracle.probability(FOREST)
    past = sign * (predict(TABLE) - 0.5)
    passing = np.flatnonzero(past <= 0)
    edge = np.sort(past[passing])[-int(np.ceil(len(passing) / 5))]
    rows = {"all": slice(None), "passing": passing, "near": passing[past[passing] >= edge]}
    flags = (side, 0.5, "--against", against, "--top", 3, "--json", "--jobs", 1)
    records = xplain("reasons", *save(FOREST, TABLE), *flags).records
    assert [record["row"] for record in records] == list(np.flatnonzero(past > 0))
    expected = oracle.shapley(predict, TABLE[past > 0][:4], TABLE.iloc[rows[against]])
    for record, sizes in zip(records, expected, strict=False):
        order = [index for index in np.argsort(-sign * sizes) if sign * sizes[index] > 1e-9][:3]
        assert named(record) == list(TABLE.columns[order])
        assert_allclose([each["contribution"] for each in record["reasons"]], sizes[order])
    assert all(sign * each["contribution"] > 0 for record in records for each in record["reasons"])


def test_a_file_of_only_adverse_rows_needs_a_background(xplain, save):
    TABLE.to_csv("all.csv", index=False)
    flags = ("--above", 0.5, "--against", "passing", "--json", "--jobs", 1, "--strict")
    expected = xplain("reasons", save(FOREST), "all.csv", *flags).records
    files = save(FOREST, TABLE.iloc[[record["row"] for record in expected]])
    assert xplain("reasons", *files, "--above", 0.5, "--strict").fails("--background")
    found = xplain("reasons", *files, *flags, "--background", "all.csv").records
    assert [each["reasons"] for each in found] == [each["reasons"] for each in expected]


def test_a_sampled_reason_exceeds_its_error(xplain, save):
    flags = ("--above", 0.5, "--json", "--jobs", 1, "--top", 6, "--background-size", 12)
    records = xplain("reasons", *save(FOREST, TABLE), *flags).records
    reasons = pd.json_normalize(records, "reasons")
    assert (reasons.background_error > 0).all()
    assert (reasons.contribution > 1.95 * reasons.background_error).all()


def test_under_raw_the_cut_off_and_prediction_stay_probabilities(xplain, save):
    flags = ("--above", 0.7, "--raw", "--json", "--jobs", 1)
    records = xplain("reasons", *save(LOGISTIC, TABLE), *flags).records
    scores = oracle.probability(LOGISTIC)(TABLE)
    assert_allclose([record["prediction"] for record in records], scores[scores > 0.7])
    (sizes,) = oracle.shapley(LOGISTIC.decision_function, TABLE[scores > 0.7][:1], TABLE)
    assert records[0]["reasons"][0]["contribution"] == pytest.approx(sizes.max())


def test_wording_groups_columns_marks_protected_ones_and_stays_text(xplain, save):
    Path("wording.csv").write_text(WORDING, "utf-8")
    command = ("reasons", *save(FOREST, TABLE), "--above", 0.5, "--wording", "wording.csv")
    plain = xplain(*command, "--json").records
    marked = xplain(*command, "--json", "--protected", "size")
    assert list(map(named, marked.records)) == list(map(named, plain))
    reasons = pd.json_normalize(marked.records, "reasons")
    assert list(reasons.protected) == list(reasons.code == "D")
    assert f"involves 'size': {reasons.protected.sum()}" in marked.err
    assert set(reasons.wording) == {"Too high, for now", "=1+1", "Durée <b>", "Looks"}
    players = [["x0", "x1"], ["x2"], ["x3"], ["colour", "size"]]
    row = TABLE.iloc[[plain[0]["row"]]]
    (sizes,) = oracle.shapley(oracle.probability(FOREST), row, TABLE, players)
    assert plain[0]["reasons"][0]["code"] == ["007", "B", "C", "D"][sizes.argmax()]
    assert plain[0]["reasons"][0]["contribution"] == pytest.approx(sizes.max())

    lines = pd.read_csv(io.StringIO(xplain(*command).out), dtype=str)
    first = ["reason_1", "code_1", "value_1", "contribution_1", "protected_1"]
    assert list(lines)[:9] == ["row", "id", "prediction", "close_call", *first]
    assert list(lines.code_1) == [record["reasons"][0]["code"] for record in plain]
    assert "'=1+1" in lines.to_numpy() and "=1+1" not in lines.to_numpy()
    assert xplain(*command, "-o", "out.parquet").status == 0
    assert list(pd.read_parquet("out.parquet").code_1) == list(lines.code_1)


@pytest.mark.parametrize("form", ["semicolons", "utf-16", "xlsx", "title"])
def test_a_wording_file_as_people_save_it(xplain, save, form):
    Path("clean.csv").write_text(WORDING, "utf-8")
    table, name = pd.read_csv("clean.csv", dtype=str), "saved.xlsx" if form == "xlsx" else "w.csv"
    table.loc[1, "wording"] = "None"
    table.to_csv("clean.csv", index=False)
    if form == "xlsx":
        table.to_excel(name, index=False)
    elif form == "title":
        Path(name).write_text(f"Our reasons\n\n{table.to_csv(index=False)},,\n", "utf-8")
    else:
        sep, encoding = (";", "cp1252") if form == "semicolons" else ("\t", "utf-16")
        table.rename(columns=str.title).to_csv(name, sep=sep, encoding=encoding, index=False)
    command = ("reasons", *save(LOGISTIC, TABLE), "--above", 0.5, "--raw", "--json", "--wording")
    found = xplain(*command, name)
    assert found.records == xplain(*command, "clean.csv").records and '"None"' in found.out


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("B,=1+1,x2\n", "", ["no line for 'x2'"]),
        ("x2", "x2;x0", ["'x0' twice"]),
        ("colour;", "color;", ["'color'", "'colour'"]),
        ("Looks", "", ["'D'", "no wording"]),
        ("Looks", "Looks, mostly", ["'D'", "double quotes"]),
        ("code,wording,columns", "a,b,c", ["code,wording,columns"]),
    ],
)
def test_a_malformed_wording_file_gets_its_fix(xplain, save, old, new, words):
    Path("wording.csv").write_text(WORDING.replace(old, new), "utf-8")
    flags = ("--above", 0.5, "--wording", "wording.csv")
    assert xplain("reasons", *save(LOGISTIC, TABLE), *flags).fails(*words)


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        ("", ["--above T", "class 'True' above 0.5"], 2),
        ("--above 0.3 --below 0.5", ["only one"], 2),
        ("--above nan", ["give a number"], 2),
        ("--above 30", ["between 0 and 1"], 1),
        ("--above 0.0000001 --against passing", ["No row", "background"], 1),
        ("--above 0.5 --against best", ["all, passing, near"], 2),
        ("--above 0.5 --protected color", ["'colour'"], 1),
        ("--above 0.5 --row 1 -o out.csv", ["standard output"], 2),
    ],
)
def test_a_bad_option_gets_its_fix(xplain, save, flags, words, status):
    assert xplain("reasons", *save(LOGISTIC, TABLE), *flags.split()).fails(*words, status=status)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_a_stopped_run_resumes_to_the_same_file_and_counts(xplain, save, monkeypatch, name):
    Path("wording.csv").write_text(WORDING, "utf-8")
    monkeypatch.setattr(cost, "rows_per_task", lambda *_: 5)
    start = ("reasons", *save(FOREST, TABLE), "--jobs", 1, "--wording", "wording.csv")
    flags = ("--below", 0.5, "--against", "near", "--top", 2, "--protected", "size")
    unbroken = xplain(*start, *flags, "-o", f"whole-{name}")
    append = Checkpoint._append

    def stopping(self, chunk):
        append(self, chunk)
        if chunk.rows >= 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "_append", stopping)
        assert xplain(*start, *flags, "-o", name).status == 130
    assert xplain(*start, "--below", 0.4, "-o", name, "--resume").fails("--below changed")
    Path("wording.csv").write_text(WORDING.replace("Looks", "Style"), "utf-8")
    assert xplain(*start, "-o", name, "--resume").fails("--wording changed")
    Path("wording.csv").write_text(WORDING, "utf-8")
    resumed = xplain(*start, "-o", name, "--resume")
    assert resumed.status == 0 and "Resuming after" in resumed.err, resumed.err
    assert resumed.err.splitlines()[-1] == unbroken.err.splitlines()[-1]
    read = (
        pd.read_parquet if name.endswith(".parquet") else lambda n: pd.Series(Path(n).read_text())
    )
    assert read(name).equals(read(f"whole-{name}"))


def test_the_method_equals_the_command_and_keeps_the_index(xplain, save):
    table, wording = TABLE.rename(index="c{}".format), pd.read_csv(io.StringIO(WORDING), dtype=str)
    wording.to_csv("wording.csv", index=False)
    explainer, files = xplain_cli.Explainer(FOREST, table), save(FOREST, TABLE)
    for cut, against in ((0.5, "near"), (0.6, "near"), (0.6, "all")):
        found = explainer.reasons(table, above=cut, against=against, wording=wording)
        flags = ("--above", cut, "--against", against, "--wording", "wording.csv", "--json")
        assert found.to_dict() == xplain("reasons", *files, *flags).records
    assert list(found.to_frame().index) == list(table.index[found.to_frame().row])
    assert found[1].to_dict() == found.to_dict()[1] and "is adverse" in repr(found[1])
    assert "Durée &lt;b&gt;" in found._repr_html_()
    assert len(explainer.explain(table[:1]).features) == 6, "the wording's groups do not linger"
    with pytest.raises(XplainError, match="above=T or below=T"):
        explainer.reasons(table)


def test_a_raw_score_that_falls_as_the_prediction_rises_gives_the_same_reasons():
    """A gamma model's default link is the inverse, so a negative contribution raises the cost."""
    statsmodels = pytest.importorskip("statsmodels.api")
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.uniform(1, 2, 200), "speed": random.uniform(1, 2, 200)})
    claims = random.gamma(50, 1 / 50, 200) / (table["age"] + table["speed"])
    model = statsmodels.GLM(claims, table, family=statsmodels.families.Gamma()).fit()
    young_and_fast = pd.DataFrame({"age": [1.0], "speed": [1.7]})
    for raw in (False, True):
        result = xplain_cli.Explainer(model, table, raw=raw).reasons(young_and_fast, above=0.35)
        assert named(result.to_dict()) == ["age"]
