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
        width, text = max(map(len, rows), default=0), io.StringIO()
        csv.writer(text).writerows(row + [""] * (width - len(row)) for row in rows if any(row))
        self._text = text.getvalue()
        above = sum(map(any, rows[: options.skip_rows])) if options.skip_rows else options.skip_rows
        layout = replace(options, sep=",", encoding="utf-8", skip_rows=above)
        super().__init__(name, path, expected, layout)

    def details(self) -> dict[str, object]:
        return {"format": "Excel", "sheet": self._sheet}

    def _lines(self) -> Iterator[str]:
        return io.StringIO(self._text, newline="")


def _read_sheet(name: str, content: bytes, expected: Sequence[str]) -> tuple[str, list[list[Any]]]:
    """The title and the cells of the first sheet that has the most of the `expected` columns."""
    openpyxl = require("openpyxl", "Reading an Excel workbook")
    keys = set(map(name_key, expected))

    def opened(values: bool) -> Any:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=values)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
        return closing(book)

    def fit(sheet: Any) -> tuple[int, bool]:
        head = [list(map(_text, row)) for row in islice(sheet.values, HEADER_LINES)]
        found = max((len(keys.intersection(map(name_key, row))) for row in head), default=0)
        return found, sheet.sheet_state == "visible" and sum(map(any, head)) > 1

    with opened(values=False) as book:
        sheet = max(book.worksheets, key=fit)
        if len(book.worksheets) > 1:
            notice(f"Of the sheets in {name}, xplain reads {quote(sheet.title)}.")
        rows = [list(row) for row in sheet.rows]
    if any(cell.data_type == "f" for row in rows for cell in row):
        with opened(values=True) as book:
            results = [list(row) for row in book[sheet.title].rows]
        pairs = zip(chain.from_iterable(rows), chain.from_iterable(results), strict=True)
        formulas = [(cell, result) for cell, result in pairs if cell.data_type == "f"]
        # A program that cannot calculate stores zeros, and asks Excel to work them out.
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            asks = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
        are_stale = asks and not any(result.value for _, result in formulas)
        for cell, result in formulas:
            if are_stale or (result.value is None and result.data_type == "n"):
                raise XplainError(
                    f"Cell {cell.coordinate} of {name} holds a formula with no saved result",
                    "open the workbook in a spreadsheet program, and save it",
                )
        rows = results
    return sheet.title, [[cell.value for cell in row] for row in rows]


def _decimal_of(rows: list[list[Any]]) -> str:
    """The mark of the numbers that were typed as text, so that the real ones can be read alike."""
    texts = "\n".join(cell for row in rows for cell in row if isinstance(cell, str))
    with suppress(XplainError):  # If that is in doubt, the model's own columns will say so.
        return find_decimal(",", [texts], str) or "."
    return "."


def _text(value: Any, decimal: str = ".") -> str:
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return str(value).replace(".", decimal)
    return "" if value is None else str(value)
