"""Read any one column of a table as numbers or dates, whether or not the model takes it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.text import quote
from xplain_cli.io.numbers import MISSING, find_decimal, parse_number, without_currency
from xplain_cli.models.column import UNKNOWN, Kind
from xplain_cli.schema.conversion import UNREADABLE, convert
from xplain_cli.schema.dates import (
    FORMATS,
    ISO,
    SERIALS,
    check_unambiguous,
    formats_of,
    parse_dates,
)
from xplain_cli.schema.reader import Reader, distinct_cells

_WRITTEN_DATES = [date_form for date_form in FORMATS if date_form not in SERIALS]


class Cells:
    """One column of a table, at `position` in its header, with ways to read its cells.

    `first` holds the distinct cells of the first chunk, which show how the column is written.
    """

    def __init__(self, reader: Reader, position: int) -> None:
        self.reader = reader
        self.position = position
        self.name = reader.source.header[position].strip()
        self.first = distinct_cells(reader.source.first, position)
        self._texts = [
            cell for cell in self.first if isinstance(cell, str) and cell.strip() not in MISSING
        ]

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark: the table's if that is known, or else any that this column shows."""
        lines = ["\n".join(map(without_currency, self._texts))]
        place = f"column {quote(self.name)}"
        return self.reader.decimal or find_decimal(self.reader.source.sep, lines, lambda _: place)

    @cached_property
    def date_format(self) -> str | None:
        """The format of the column's dates, or None if the cells are no dates written as text.

        If the first chunk fits several formats, the whole table is read to choose among them.
        """
        reader = self.reader
        texts = self._texts
        for index, known in reader.date_formats.items():
            if reader.positions[index] == self.position:
                return known
        if not texts or any(parse_number(texts[0], mark) is not None for mark in ".,"):
            return None
        formats = formats_of(texts, _WRITTEN_DATES)
        if len(formats) > 1:
            for raw in reader.source.chunks():
                cells = map(str, distinct_cells(raw, self.position))
                filled = [cell for cell in cells if cell.strip() not in MISSING]
                formats = formats_of(filled, formats) or formats
        if formats:
            check_unambiguous(self.name, texts, formats)
        return formats[0] if formats else None

    @property
    def holds_dates(self) -> bool:
        kind = pd.api.types.infer_dtype(self.reader.source.first.cells[self.position])
        return bool(self.date_format or kind.startswith("date"))

    def is_blank(self, cell: Any) -> bool:
        """Whether a cell is missing. A word such as 'NA' is so only in a table of plain text."""
        if not isinstance(cell, str):
            return cell is None
        return not cell.strip() if self.reader.source.typed else cell.strip() in MISSING

    def numbers(self, cells: pd.Series) -> FloatArray:
        """The cells as floats. A blank is NaN, and any other cell that is no number is infinity."""
        column = replace(UNKNOWN, kind=Kind.NUMBER)
        values, status = convert(cells, column, self.decimal, self.reader.source.typed)
        return np.where(status == UNREADABLE, np.inf, np.asarray(values, float))

    def dates(self, cells: list[Any]) -> pd.Series:
        """The cells as times with no time zone. A cell that is no date is NaT."""
        is_text = all(cell is None or isinstance(cell, str) for cell in cells)
        date_format = self.date_format if is_text and self.date_format else ISO
        return parse_dates(list(map(str, cells)), date_format).dt.tz_localize(None)
