"""`whatif` over a file and within limits, and reasons that are true of their row."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import encoded
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression

import xplain_cli
from xplain_cli.questions.whatif import run as whatif_run

RNG = np.random.default_rng(0)
LOANS = pd.DataFrame(
    {
        "amount": RNG.integers(1, 100, 240) * 100,
        "income": RNG.integers(20, 90, 240) * 1000,
        "savings": RNG.choice(["low", "mid", "high"], 240),
    }
)
RISK = (
    abs(LOANS.amount - 5000) / 5000
    - LOANS.income / 2e5
    + LOANS.savings.map({"low": 0.3, "mid": 0, "high": 0.1})
)
MODEL = encoded(GradientBoostingRegressor(n_estimators=40, random_state=0), LOANS).fit(LOANS, RISK)
SCORES = MODEL.predict(LOANS)


def test_a_file_has_each_rows_own_record_in_every_format(xplain, save):
    files, flags = save(MODEL, LOANS[:30]), ("--below", 0.1, "--fix", "amount", "--jobs", 1)
    run = xplain("whatif", *files, *flags, "-o", "ways.jsonl")
    records = json.loads(f"[{','.join(Path('ways.jsonl').read_text().splitlines())}]")
    assert [each["row"] for each in records] == list(np.flatnonzero(SCORES[:30] >= 0.1))
    grid = LOANS[:30][["income"]].merge(
        pd.DataFrame({"savings": LOANS.savings.unique()}), how="cross"
    )
    possible = [
        MODEL.predict(grid.assign(amount=LOANS.amount[each["row"]])).min() < 0.1 for each in records
    ]
    assert [each["status"] for each in records] == [
        "found" if e else "none_exists" for e in possible
    ]
    assert (
        f"With a way: {sum(possible)}. With none: {possible.count(False)}." in run.err
        and not all(possible)
    )
    alone = xplain("whatif", *files, *flags, "--row", records[1]["row"], "--json")
    assert alone.out == Path("ways.jsonl").read_text().splitlines(keepends=True)[1]
    for name, read in (("ways.csv", pd.read_csv), ("ways.parquet", pd.read_parquet)):
        assert xplain("whatif", *files, *flags, "-o", name).status == 0
        assert list(read(name).groupby("row").option.max()) == [len(e["options"]) for e in records]
    found = xplain_cli.Explainer(MODEL, LOANS[:30]).whatif(LOANS[:30], below=0.1, fix="amount")
    assert list(found.to_frame().row) == list(read(name).row) and len(found) == len(records)
    assert xplain("whatif", *files, *flags).fails("--row N", "-o FILE", status=2)
    assert (
        xplain("whatif", *files, "--below", 9, "-o", "no.csv").status == 0
        and pd.read_csv("no.csv").empty
    )


@pytest.mark.parametrize(
    "name",
    [
        "ways.csv",
        pytest.param("ways.jsonl", marks=pytest.mark.slow),
        pytest.param("ways.parquet", marks=pytest.mark.slow),
    ],
)
def test_a_stopped_file_is_resumed(xplain, save, monkeypatch, name):
    command = (
        "whatif",
        *save(MODEL, LOANS[:40]),
        "--below",
        0.1,
        "--jobs",
        1,
        "--only-up",
        "income",
    )
    whole, search = xplain(*command, "-o", f"whole_{name}"), whatif_run._search

    def stopping(finder, rows, threads):
        if rows.numbers[0] > 15:
            raise KeyboardInterrupt
        return search(finder, rows, threads)

    with monkeypatch.context() as patch:
        patch.setattr(whatif_run, "_search", stopping)
        assert xplain(*command, "-o", name).status == 130
    assert xplain(*command, "--fix", "amount", "-o", name, "--resume").fails("--fix changed")
    resumed = xplain(*command[:-2], "-o", name, "--resume")
    assert "Resuming after" in resumed.err and resumed.err.endswith(whole.err)
    assert Path(name).read_bytes() == Path(f"whole_{name}").read_bytes()


def test_columns_that_go_one_way(xplain, save):
    command = (
        "whatif",
        *save(MODEL, LOANS[:60]),
        "--below",
        0.2,
        "-o",
        "-",
        "--jobs",
        1,
        "--only-down",
        "amount",
    )
    assert xplain(*command, "--only-up", "savings").fails("needs an order", "--levels")
    assert xplain(*command, "--levels", "savings=low,med").fails("never saw 'med'")
    limited = xplain(*command, "--only-up", "savings", "--levels", "savings=low,mid,high").out
    free, limited = (
        pd.read_csv(io.StringIO(text)) for text in (xplain(*command[:-2]).out, limited)
    )

    def moves(table):
        amounts, savings = (table[table.feature == name] for name in ("amount", "savings"))
        rises = amounts.to.astype(float) > amounts["from"].astype(float)
        return set(rises), set(savings["from"] + ">" + savings.to)

    assert moves(free)[0] == {True, False} and "high>mid" in moves(free)[1]
    assert moves(limited)[0] == {False} and "low>mid" in moves(limited)[1] <= {
        "low>mid",
        "low>high",
        "mid>high",
    }
    assert xplain(*command, "--set", "amount=9900").fails("breaks --only-down")


def test_several_equals_are_alternatives_and_no_value_is_an_error(xplain, save):
    files, row = save(MODEL, LOANS), int(np.flatnonzero(LOANS.savings == "low")[0])
    command = (
        "whatif",
        *files,
        "--row",
        row,
        "--below",
        SCORES[row] - 0.05,
        "--fix",
        "amount",
        "--fix",
        "income",
    )
    assert (
        xplain(*command, "--allow", "savings=mid", "--allow", "savings=high", "--json").json[
            "status"
        ]
        == "found"
    )
    assert xplain(*command[:-2], "--allow", "income>5", "--allow", "income<4").fails(
        "No value in the background"
    )
    either = ("--where", "savings=mid", "--where", "savings=low", "--where", "amount>5000")
    rows = [each["row"] for each in xplain("batch", *files, *either, "--json").records]
    assert rows == list(LOANS.query("savings != 'high' and amount > 5000").index)


@pytest.mark.parametrize(
    ("values", "formula"),
    [
        ((LOANS.amount / LOANS.income).round(3), "made=(amount/income).round(3)"),
        (100 * LOANS.amount / LOANS.income, "made=100*amount/income"),
        (np.log(LOANS.amount), "made=log(amount)"),
        (LOANS.income - LOANS.amount, "made=income-amount"),
    ],
)
def test_a_computed_column_follows_its_sources(xplain, save, values, formula):
    table = LOANS.assign(made=values)
    model = encoded(LinearRegression(), table).fit(table, values / values.std())
    command = ("whatif", *save(model, table), "--row", 0, "--set", "amount=100", "--json")
    stopped = xplain(*command)
    assert stopped.fails(formula, "--accept derived")
    (way,) = xplain(*stopped.suggestions[0]).json["options"]
    changed = table[:1].assign(amount=100)
    # Python evaluates it, since `DataFrame.eval` in pandas 1 cannot call a quotient's method.
    changed["made"] = eval(formula.removeprefix("made="), {"log": np.log, **changed})
    assert way["prediction"] == pytest.approx(model.predict(changed)[0])
    assert xplain("effect", *command[1:3], "--feature", "amount").fails("--derive")
    assert xplain(*command[:-2], "savings=mid").status == 0


def wording(*lines):
    Path("w.csv").write_text(
        "\n".join(
            [
                "code,wording,columns,when",
                "I,Income is too low,income,",
                "S,Savings,savings,",
                *lines,
            ]
        )
    )
    return "--wording", "w.csv", "--above", 0.4


def test_one_sentence_for_both_ends_is_a_doubt_whose_lines_mend_it(xplain, save):
    files, flags = save(MODEL, LOANS), wording("A,Amount is too high,amount,")
    stopped = xplain("reasons", *files, *flags, "--json")
    assert stopped.fails("'Amount is too high' would be given", "--accept wording")
    assert xplain("reasons", *files, *flags, "--row", SCORES.argmax()).fails("--accept wording")
    lines = re.search(r"its own: (.*)\. To carry", stopped.err)[1].split(" | ")
    records = xplain("reasons", *files, *wording(*lines), "--json").records
    given = {
        (e["wording"], e["value"] > 5000) for r in records for e in r["reasons"] if e["code"] == "A"
    }
    assert given == {("amount is too low", False), ("amount is too high", True)}


def test_the_first_line_that_holds_is_used(xplain, save):
    files = save(MODEL, LOANS)
    lines = (
        "A1,Small and unsaved,amount,amount<1000",
        "A2,Small,amount,amount<5000",
        "A3,Large,amount,amount>=5000",
    )
    table = pd.read_csv(io.StringIO(xplain("reasons", *files, *wording(*lines), "--top", 1).out))
    own = table[table.code_1.str.startswith("A")]
    assert list(own.code_1) == list(
        pd.cut(own.value_1.astype(int), [0, 999, 4999, 1e9], labels=["A1", "A2", "A3"])
    )
    assert xplain("reasons", *files, *wording(*lines[:2])).fails("no line for that holds")
    assert xplain("reasons", *files, *wording("A,Any,amount,", lines[0])).fails("twice", "when")
    assert xplain("reasons", *files, *wording("A,Any,amount,small")).fails("'small' under when")
