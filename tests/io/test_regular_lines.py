"""The compiled parser gives the csv module's cells, row numbers and errors, or steps aside."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import Options
from xplain_cli.io import csv_file, source
from xplain_cli.io.formats import csv_lines
from xplain_cli.io.regular_lines import read_regular
from xplain_cli.schema.conversion import factorize

CELLS = ["a", "01", "1.50", "NA", "", " ", " b ", "é東", "#", "\\", "'", "\x1a", "\x0c", "\u2028"]
CELLS += ['"x"', '""', '"a,b;c\td"', '"say ""hi"""', '""""']
DAMAGE = ['"', '5" pipe', '"a"b', ' "a"', '"two\nlines"', '"a\rb"', "\0", "\ufeff", "\r", "\n"]


def random_file(rng):
    sep, width = rng.choice(",;\t| "), rng.randint(1, 4)
    lines = [sep.join("wxyz"[:width])]
    for _ in range(rng.randint(1, 12)):
        size = width + rng.choices([0, 1, -1], [40, 1, 1])[0]
        cells = [rng.choice(DAMAGE if rng.random() < 0.02 else CELLS) for _ in range(size)]
        lines.append(sep.join(cells))
    end = rng.choice(["\n", "\n", "\r\n", "\r\n", "\r"])
    return sep, end.join(lines) + rng.choice(["", end])


def read(path, sep):
    try:
        table = csv_file.CsvSource("f", path, ["w"], Options(sep=sep, encoding="utf-8"))
        return [(each.cells.to_dict("index"), each.broken) for each in table.chunks()]
    except XplainError as error:
        return error.message


@pytest.mark.slow
def test_both_parsers_agree_on_random_files(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 24)
    path, rng, taken = tmp_path / "f.csv", random.Random(0), []

    def counted(*arguments):
        taken.append(read_regular(*arguments))
        return taken[-1]

    for _ in range(500):
        sep, text = random_file(rng)
        path.write_bytes(text.encode())
        monkeypatch.setattr(csv_file, "read_regular", counted)
        found = read(path, sep)
        monkeypatch.setattr(csv_file, "read_regular", lambda *_: None)
        assert found == read(path, sep), repr(text)
    assert 0.2 < np.mean([each is None for each in taken]) < 0.8


@pytest.mark.parametrize("lines", [["1,2\n", "3\n", "4,5,6\n"], ["1,2\n", '"3,4"\n'], ['"1"2,3\n']])
def test_what_pandas_would_pass_in_silence_is_not_given_to_it(lines):
    assert read_regular(lines, ",", 2) is None


def test_an_error_names_its_line_after_chunks_of_both_kinds(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 24)
    path = tmp_path / "f.csv"
    path.write_text("Title\nw,x\n" + '1,"two\nlines"\n' + "1,2\n" * 20 + '"1"2,3\n')
    assert "line 25 " in read(path, ",")


def test_equal_cells_get_one_code_whether_or_not_they_are_one_object():
    cells = np.array(["ab", "".join("ab"), None, 1, "1", np.nan, float("nan"), "ab"], object)
    for part in (cells, cells[::-2]):
        (codes, distinct), expected = factorize(part), pd.factorize(part)
        assert (list(codes), list(distinct)) == (list(expected[0]), list(expected[1]))


def test_written_lines_read_back_to_the_last_bit():
    numbers = np.random.default_rng(0).normal(size=3) * [1e-300, 1, 1e300]
    texts = ["100%b", "],[", "%"]
    frame = pd.DataFrame({"row": [0, 1, 2], "id": texts, "class": "%s", "a": numbers, "b": np.nan})
    lines = list(csv.reader(io.StringIO(csv_lines(frame).decode())))
    assert [(int(r), i, c, float(a), b) for r, i, c, a, b in lines] == [
        (row, texts[row], "%s", numbers[row], "") for row in range(3)
    ]
