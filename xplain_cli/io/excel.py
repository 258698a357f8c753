"""An Excel workbook. Its sheet is read as the CSV file that it would make, with no loss."""

import csv
import datetime
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from xplain_cli.core.errors import XplainError, describe, require
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import name_key, quote
from xplain_cli.io.csv_file import CsvSource
from xplain_cli.io.header import HEADER_LINES
from xplain_cli.io.numbers import find_decimal

# What openpyxl may raise for a damaged workbook.
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, OSError, ValueError, TypeError, SyntaxError)


class ExcelSource(CsvSource):
    def __init__(self, name: str, path: Path, expected: Sequence[str], options: Options) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # about styles, which are not read
                self._sheet, cells = _read_sheet(name, path.read_bytes(), expected)
        except _DAMAGE as error:
            problem = f"{name} is not a whole Excel workbook ({describe(error)})"
            raise XplainError(problem, "save it again as .xlsx, with no password") from error
        decimal = options.decimal or _decimal_of(cells)
        rows = [[_text(cell, decimal) for cell in row] for row in cells]
        width = max(map(len, rows), default=0)
        text = io.StringIO()
        csv.writer(text).writerows(row + [""] * (width - len(row)) for row in rows if any(row))
        self._text = text.getvalue()
        above = options.skip_rows
        if above:  # Empty rows are not in the text.
            above = sum(map(any, rows[:above]))
        layout = replace(options, sep=",", encoding="utf-8", skip_rows=above)
        super().__init__(name, path, expected, layout)

    def details(self) -> dict[str, object]:
        return {"format": "Excel", "sheet": self._sheet}

    def _lines(self) -> Iterator[str]:
        return io.StringIO(self._text, newline="")


def _read_sheet(name: str, content: bytes, expected: Sequence[str]) -> tuple[str, list[list[Any]]]:
    """The title and the cells of the first sheet that has the most of the `expected` columns."""
    keys = set(map(name_key, expected))
    with _open_workbook(content, with_results=False) as book:
        sheet = max(book.worksheets, key=lambda candidate: _fit(candidate, keys))
        if len(book.worksheets) > 1:
            notice(f"Of the sheets in {name}, xplain reads {quote(sheet.title)}.")
        rows = [list(row) for row in sheet.rows]
    if any(map(_is_formula, chain.from_iterable(rows))):
        with _open_workbook(content, with_results=True) as book:
            results = [list(row) for row in book[sheet.title].rows]
        _check_results_saved(name, content, rows, results)
        rows = results
    return sheet.title, [[cell.value for cell in row] for row in rows]


def _open_workbook(content: bytes, with_results: bool) -> Any:
    """A context manager for the workbook, whose cells hold their formulas or the saved results."""
    openpyxl = require("openpyxl", "Reading an Excel workbook")
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=with_results)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
    return closing(book)


def _fit(sheet: Any, keys: set[str]) -> tuple[int, bool]:
    """A key to rank sheets by: the most column names in one row, then being a visible table."""
    head = [list(map(_text, row)) for row in islice(sheet.values, HEADER_LINES)]
    names_matched = max((len(keys.intersection(map(name_key, row))) for row in head), default=0)
    is_visible_table = sheet.sheet_state == "visible" and sum(map(any, head)) > 1
    return names_matched, is_visible_table


def _is_formula(cell: Any) -> bool:
    return bool(cell.data_type == "f")


def _check_results_saved(
    name: str, content: bytes, rows: list[list[Any]], results: list[list[Any]]
) -> None:
    """Raise if a formula among the `rows` has no calculated value in its place in `results`."""
    pairs = zip(chain.from_iterable(rows), chain.from_iterable(results), strict=True)
    formulas = [(cell, result) for cell, result in pairs if _is_formula(cell)]
    # A program that cannot calculate stores zeros, and asks Excel to work them out.
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        asks_excel = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    are_stale = asks_excel and not any(result.value for _, result in formulas)
    for cell, result in formulas:
        if are_stale or (result.value is None and result.data_type == "n"):
            raise XplainError(
                f"Cell {cell.coordinate} of {name} holds a formula with no saved result",
                "open the workbook in a spreadsheet program, and save it",
            )


def _decimal_of(rows: list[list[Any]]) -> str:
    """The decimal mark of numbers typed as text, so that true numbers can be written alike."""
    texts = "\n".join(cell for row in rows for cell in row if isinstance(cell, str))
    with suppress(XplainError):  # If that is in doubt, the model's own columns will say so.
        return find_decimal(",", [texts], str) or "."
    return "."


def _text(value: Any, decimal: str = ".") -> str:
    """A cell's value as a CSV file would hold it."""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return str(value).replace(".", decimal)
    return "" if value is None else str(value)
