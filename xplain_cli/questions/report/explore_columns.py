"""A column's cells as the explorable page holds them.

The page must keep the rows that `where` keeps. So its values are as distinct as the file's, and it
is told how each name and level is written in a condition, to offer the flags for a segment.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import IndexArray
from xplain_cli.core.records import plain
from xplain_cli.core.text import printable
from xplain_cli.questions.buckets import as_float32_prints, as_numbers, members
from xplain_cli.questions.report.names import shorten_apart
from xplain_cli.render.wording import cell
from xplain_cli.runtime.conditions import holds_float32, written_name, written_value
from xplain_cli.schema.matching import match
from xplain_cli.schema.reader import Reader

LONGEST_TEXT = 300  # a few lines, so that a column of documents does not swell the page


@dataclass(frozen=True)
class PageColumn:
    description: dict[str, Any]  # for the header, with the distinct values in rising order
    codes: IndexArray  # for each cell, 0 if it is blank, or else its value's place, from 1


def page_column(cells: pd.Series, reader: Reader) -> PageColumn:
    """Encode the cells as numbers, dates or levels. `reader` reads the table that they are from."""
    name = str(cells.name)
    (positions,) = match([name], reader.source.header)
    is_in_file = len(positions) == 1 and not members(cells[:1])
    is_float32 = is_in_file and holds_float32(reader, positions[0])
    description: dict[str, Any] = {
        "name": printable(name),
        "writtenName": written_name(name) if is_in_file and name.isprintable() else None,
    }

    numbers = as_numbers(cells)
    if numbers is not None:
        codes, distinct = pd.factorize(numbers, sort=True)
        values = as_float32_prints(distinct) if is_float32 else distinct
        description.update(kind="number", values=values, isSingle=is_float32)
    elif pd.api.types.infer_dtype(cells, skipna=True).startswith("date"):
        codes, distinct = pd.factorize(cells, sort=True)
        description.update(kind="date", values=[plain(date) for date in distinct])
    else:
        texts = [_level_text(value, is_float32, reader.decimal) for value in cells.tolist()]
        levels = sorted(set(texts) - {""}, key=_natural_order)
        codes = pd.Index(levels, dtype=object).get_indexer(pd.Index(texts, dtype=object))
        description.update(kind="level", **_described_levels(levels))
    return PageColumn(description, codes + 1)


def _level_text(value: Any, is_float32: bool, decimal: str | None) -> str:
    """A cell with all of its digits, as the file would write it. A blank is the empty text."""
    value = plain(value)
    if isinstance(value, float):
        digits = str(np.float32(value)) if is_float32 else repr(value)
        return digits.replace(".", decimal or ".")
    text = "" if value is None else cell(value)
    return text if text.strip() else ""


def _natural_order(text: str) -> tuple[list[str], str]:
    """A key that sorts texts as a reader would, with 'area 2' before 'Area 10'."""
    parts = re.split("([0-9]+)", text.casefold())
    return [part.zfill(20) if part.isdigit() else part for part in parts], text


def _described_levels(levels: list[str]) -> dict[str, Any]:
    """The levels as they are shown, and how those that differ from that are written in a flag.

    A level that is cut short, or that holds a control character, cannot be pasted, and has None.
    """
    shown = [printable(text) for text in shorten_apart(levels, LONGEST_TEXT)]
    written: dict[str, str | None] = {}
    for place, level in enumerate(levels):
        if shown[place] != level:
            written[str(place)] = None
        elif written_value(level) != level:
            written[str(place)] = written_value(level)
    return {"values": shown, "writtenValues": written}
