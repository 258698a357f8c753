"""--where and --background-where, against the same rows picked with pandas."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import encoded, mixed
from sklearn.linear_model import LogisticRegression

import xplain_cli

FRAME, TARGET = mixed(60)
MODEL = encoded(LogisticRegression(), FRAME).fit(FRAME, TARGET > 1)
TABLE = FRAME.assign(
    day=pd.date_range("2024-01-01", periods=60),
    income=np.tile([">50K", "<=50K", "None"], 20),
    key=2**60 + np.arange(60),
    score=MODEL.predict_proba(FRAME)[:, 1],
)
CASES = {
    "x0>0.5": TABLE.x0 > 0.5,
    " X0 <= -0.3 ": TABLE.x0 <= -0.3,
    "colour=Crème": TABLE.colour == "crème",
    "colour != 'red'": TABLE.colour != "red",
    "x3=": TABLE.x3.isna(),
    "x3<0": TABLE.x3 < 0,
    "day>=2024-02-03": TABLE.day >= "2024-02-03",
    "income=>50K": TABLE.income == ">50K",
    "income=None": TABLE.income == "None",
    f"key={2**60 + 7}": TABLE.index == 7,
    "@prediction>0.6": TABLE.score > 0.6,
}


def rows(found):
    return [record["row"] for record in found.records]


@pytest.mark.parametrize("condition", CASES)
def test_a_condition_keeps_the_rows_that_pandas_does(xplain, save, condition):
    expected = list(TABLE.index[CASES[condition]])
    european = TABLE.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    found = xplain("batch", *save(MODEL, european), "--raw", "--json", "--where", condition)
    assert rows(found) == expected and found.records[0]["background"]["rows"] == 60
    assert list(xplain_cli.explain(MODEL, TABLE, raw=True, where=condition).row) == expected


def test_both_selections_stream_and_give_the_values_of_a_split_file(xplain, save, monkeypatch):
    monkeypatch.setattr("xplain_cli.io.source.CELLS_PER_CHUNK", 70)
    flags = "--where x0>0 --where size=large --background-where @prediction<0.5 --raw --json"
    found = xplain("batch", *save(MODEL, TABLE), *flags.split())
    kept = FRAME[(FRAME.x0 > 0) & (FRAME["size"] == "large")]
    assert rows(found) == list(kept.index)
    values = [{c["feature"]: c["contribution"] for c in r["contributions"]} for r in found.records]
    expected = oracle.shapley(MODEL.decision_function, kept, FRAME[TABLE.score < 0.5])
    assert_allclose(pd.DataFrame(values)[FRAME.columns], expected, atol=1e-9)


def test_an_explainer_applies_each_selection_to_its_own_table():
    explainer = xplain_cli.Explainer(MODEL, TABLE, where="x0>0", background_where="x0<=0")
    found = explainer.explain(TABLE[:10])
    assert list(found.row) == list(np.flatnonzero(TABLE.x0[:10] > 0))
    assert found.baseline[0] == pytest.approx(TABLE.score[TABLE.x0 <= 0].mean())


def test_only_an_invalid_row_that_is_used_is_an_error(xplain, save):
    table = TABLE.astype({"x1": object})
    table.loc[[1, 3], "x1"] = "junk", "worse"
    command = ("batch", *save(MODEL, table), "--raw", "--json")
    assert len(xplain(*command, "--where=income=None", "--background-where=income=None").records)
    found = xplain(*command, "--where=income=None", "--background-where=income=>50K")
    assert found.fails("Row 3", "'worse'")


def test_one_row_is_picked_among_those_kept(xplain, save):
    command = ("explain", *save(MODEL, TABLE), "--raw", "--json", "--where")
    assert xplain(*command, "day=2024-01-05").json["row"] == 4
    assert xplain(*command, "income=None").fails("20 rows", "--row", status=2)
    assert xplain(*command, "income=None", "--row", 0).fails("Row 0", "does not meet")


@pytest.mark.parametrize(
    ("condition", "words", "status"),
    [
        ("x0", "COLUMN OP VALUE", 2),
        ("color=red", "'colour'", 1),
        ("colour=pink", "'green'", 1),
        ("colour>red", "= or !=", 1),
        ("colour>3", "not a number", 1),
        ("x0=>3", "not a number", 1),
        ("x0>1 and x1>1", "neither a number", 1),
        ("day>soon", "YYYY-MM-DD", 1),
        ("x0>99", "No row", 1),
        ("@prediction>7", "run from", 1),
    ],
)
def test_a_bad_condition_gets_its_fix(xplain, save, condition, words, status):
    assert xplain("batch", *save(MODEL, TABLE), "--where", condition).fails(words, status=status)
