"""The model, conditions, `--by` and ids see the same value of a cell, in every kind of table."""

import gzip
import json
import sqlite3
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from projects import AMOUNTS, LOANS, RISK, dumped
from samples import encoded
from sklearn.linear_model import Ridge

from xplain_cli import XplainError, explain

MODEL = encoded(Ridge(), LOANS).fit(LOANS, RISK)
ROWS = LOANS[:20]


@pytest.mark.slow
@pytest.mark.parametrize(
    "levels", [["250.1", "250.10", "008", "8"], ["paris", "Paris", "rome", "oslo"]]
)
@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_what_the_model_keeps_apart_stays_apart(xplain, levels, name):
    frame = AMOUNTS.assign(code=np.array(levels)[np.arange(400) % 7 % 4])
    path = dumped(encoded(Ridge(), frame).fit(frame, RISK))
    frame.to_csv(name, index=False) if name.endswith("csv") else frame.to_parquet(name)
    sizes = frame.code.value_counts().to_dict()
    for level in levels:
        assert (
            len(xplain("batch", path, name, "--json", "--where", f"code={level}").records)
            == sizes[level]
        )
    others = xplain("batch", path, name, "--json", "--where", f"code!={levels[0]}").records
    assert len(others) == 400 - sizes[levels[0]]
    gaps = xplain("gap", path, name, "--by", "code", "--json").records
    assert {each["groups"][1]["name"]: each["groups"][1]["rows"] for each in gaps} == sizes


def test_what_the_model_reads_as_one_level_is_one(xplain):
    LOANS.assign(town=LOANS.town.mask(LOANS.index % 2 == 0, LOANS.town.str.upper())).to_csv(
        "d.csv", index=False
    )
    found = xplain("batch", dumped(MODEL), "d.csv", "--json", "--where", "town=North")
    assert len(found.records) == (LOANS.town == "north").sum()
    assert len(xplain("gap", "model.pkl", "d.csv", "--by", "town", "--json").records) == 3


def test_a_misspelled_level_is_an_error(xplain):
    LOANS.to_csv("d.csv", index=False)
    files = dumped(MODEL), "d.csv"
    assert xplain("batch", *files, "--where", "town!=nroth").fails("nearest is 'north'")
    assert xplain("batch", *files, "--where", "town!=north and age>30").fails("its own --where")
    search = ["--row", 0, "--above", 3, "--allow", "town!=suoth"]
    assert xplain("whatif", *files, *search).fails("nearest is 'south'")
    LOANS[LOANS.town != "east"].to_csv("d.csv", index=False)
    assert xplain("batch", *files, "--json", "--where", "town!=east").records


@pytest.mark.parametrize("kind", [pl.DataFrame, pa.table])
def test_long_ids_with_a_null(kind):
    ids = [2**60 + 1, 2**60 + 2, None]
    table = kind({"id": ids, **LOANS[:3].to_dict("list")})
    assert list(explain(MODEL, table, id_column="id").id) == [*map(str, ids[:2]), None]


@pytest.mark.parametrize(
    "kind", [lambda frame: frame, lambda f: pa.table(list(f.to_numpy().T), list(f))]
)
def test_a_name_that_is_there_twice(kind):
    with pytest.raises(XplainError, match="2 columns that fit 'age'"):
        explain(Ridge().fit(AMOUNTS, RISK), kind(AMOUNTS[[*AMOUNTS, "age"]]))


def test_a_workbooks_numbers_are_read_as_they_are(xplain):
    ROWS.assign(id=1 + np.arange(1, 21) / 1000).to_excel("d.xlsx", index=False)
    found = xplain("batch", dumped(MODEL), "d.xlsx", "--json", "--id-column", "id")
    assert found.records[0]["id"] == "1.001"
    typed = ROWS.assign(
        rate=[str(each).replace(".", ",") for each in ROWS.rate], loan=ROWS.loan / 1000
    )
    typed.to_excel("d.xlsx", index=False)
    for flags in ([], ["--decimal", ","]):
        found = xplain("batch", "model.pkl", "d.xlsx", "--json", *flags)
        assert_allclose(found.predictions, MODEL.predict(ROWS.assign(loan=ROWS.loan / 1000)))


def test_formulas_that_were_never_calculated(xplain):
    ROWS.assign(loan="=B2/10").to_excel("plain.xlsx", index=False, engine="openpyxl")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("d.xlsx", "w") as stale:
        assert b'fullCalcOnLoad="1"' in plain.read("xl/workbook.xml")
        for name in plain.namelist():  # As XlsxWriter does, it stores a zero for each.
            content = (
                plain.read(name).replace(b"<v />", b"<v>0</v>").replace(b"<v></v>", b"<v>0</v>")
            )
            stale.writestr(name, content)
        assert b"</f><v>0</v>" in stale.read("xl/worksheets/sheet1.xml")
    assert xplain("batch", dumped(MODEL), "d.xlsx").fails("no saved result")


LINES = ROWS.assign(id=2**60 + ROWS.index, note={0: 'a "b",\nc'}).to_json(
    orient="records", lines=True
)
SAVED = {
    "d.jsonl": LINES.encode(),
    "windows.jsonl": ("\ufeff" + LINES.replace("\n", "\r\n") + "\r\n").encode(),
    "wide.jsonl": LINES.encode("utf-16"),
    "no suffix": LINES.replace(',"note":null', "").encode(),
    "d.jsonl.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(list(map(json.loads, LINES.splitlines())), indent=2).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_json_lines(xplain, name):
    Path(name).write_bytes(SAVED[name])
    found = xplain("batch", dumped(MODEL), name, "--json", "--id-column", "id")
    assert_allclose(found.predictions, MODEL.predict(ROWS))
    assert found.records[1]["id"] == str(2**60 + 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [(LINES[:-30], "Line 20"), (LINES + "[1, 2]\n", "Line 21"), ("", "d.jsonl")],
    ids=["cut off", "no object", "empty"],
)
def test_json_lines_that_cannot_be_read(xplain, text, words):
    Path("d.jsonl").write_text(text)
    assert xplain("batch", dumped(MODEL), "d.jsonl").fails(words)


@pytest.mark.parametrize(
    "save", [ROWS.to_feather, pl.from_pandas(ROWS).write_ipc, pl.from_pandas(ROWS).write_parquet]
)
def test_feather_and_what_polars_writes(xplain, save):
    save("table")
    assert_allclose(
        xplain("batch", dumped(MODEL), "table", "--json").predictions, MODEL.predict(ROWS)
    )


def test_a_database_or_a_delta_table_is_named(xplain):
    connection = sqlite3.connect("d.db")
    ROWS.to_sql("loans", connection)
    connection.close()
    assert xplain("batch", dumped(MODEL), "d.db").fails("sqlite3 -header -csv d.db")
    Path("d.duckdb").write_bytes(bytes(8) + b"DUCK" + bytes(100))
    assert xplain("batch", "model.pkl", "d.duckdb").fails("duckdb -header -csv")
    Path("lake/_delta_log").mkdir(parents=True)
    ROWS.to_parquet("lake/part-0.parquet")
    assert xplain("batch", "model.pkl", "lake").fails("Delta")
