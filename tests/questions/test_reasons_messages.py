"""What `reasons` says of related features, and of a row that has no sentence."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import xplain_cli

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(300, 3)), columns=["bureau_a", "debt", "age"])
TABLE["bureau_b"] = TABLE.bureau_a + RNG.normal(0, 0.05, 300)
DEFAULTED = TABLE.debt - 2 * TABLE.bureau_a + RNG.normal(size=300) > 0
MODEL = LogisticRegression().fit(TABLE, DEFAULTED)
RISK = MODEL.predict_proba(TABLE)[:, 1]
RISKIEST = int(RISK.argmax())
RELATED = "closely related"


def write_wording(*lines):
    Path("wording.csv").write_text("\n".join(["code,wording,columns,when", *lines]))
    return "--wording", "wording.csv"


@pytest.mark.parametrize("rows", [(), ("--row", RISKIEST)], ids=["table", "row"])
def test_twin_scores_get_a_notice_whose_flags_join_them(xplain, save, rows):
    command = ("reasons", *save(MODEL, TABLE), "--above", 0.5, "--raw", "--json", *rows)
    (notice,) = [line for line in xplain(*command).err.splitlines() if RELATED in line]
    assert "'bureau_a' and 'bureau_b'" in notice
    offered = shlex.split(notice.partition(", add ")[2].partition(" or --group auto")[0])
    joined = xplain(*command, *offered)
    features = {reason["feature"] for record in joined.records for reason in record["reasons"]}
    assert "bureau_a + bureau_b" in features and RELATED not in joined.err


def test_python_gives_the_notice_too():
    with pytest.warns(UserWarning, match=RELATED):
        xplain_cli.Explainer(MODEL, TABLE, raw=True).reasons(TABLE, above=0.5)


def test_with_a_wording_file_the_advice_is_to_share_a_line(xplain, save):
    command = ("reasons", *save(MODEL, TABLE), "--above", 0.5, "--raw")
    others = ("D,debt,debt,", "Y,age,age,")
    apart = xplain(*command, *write_wording("A,First,bureau_a,", "B,Second,bureau_b,", *others))
    assert "on one line of --wording" in apart.err and "--group" not in apart.err
    joined = xplain(*command, *write_wording("A,Bureau,bureau_a;bureau_b,", *others))
    assert joined.status == 0 and RELATED not in joined.err


def test_a_row_with_no_sentence_is_named_by_its_own_number(xplain, save):
    wording = write_wording("A,Bureau,bureau_a;bureau_b,", "D,High debt,debt,debt<2", "Y,age,age,")
    lacking = TABLE.index[(TABLE.debt >= 2) & (RISK > 0.5)]
    command = ("reasons", *save(MODEL, TABLE), "--above", 0.5, "--raw", *wording)
    assert xplain(*command, "--row", lacking[-1]).fails(f"Row {lacking[-1]} has 'debt'")
    assert xplain(*command).fails(f"Row {lacking[0]} has 'debt'")


@pytest.mark.slow
def test_one_row_is_not_stopped_by_another_that_has_no_sentence(xplain, save):
    table = TABLE[["debt"]]
    model = LogisticRegression().fit(table, table.debt > 0)

    def risk(rows):
        return model.predict_proba(rows[["debt"]].abs())[:, 1]

    wording = write_wording("D,High debt,debt,debt>0")
    files = save(risk, table, by_value=True)
    row = int(table.debt.argmax())
    record = xplain("reasons", *files, "--above", 0.99, *wording, "--row", row, "--json").json
    assert [reason["wording"] for reason in record["reasons"]] == ["High debt"]
