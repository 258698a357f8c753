"""Recognise the rows of a spreadsheet that are not data: units under the header, and totals."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.core.text import loose, quote
from xplain_cli.io.numbers import MISSING, is_number, parse_number, without_currency

# The label of a row of totals, in English, Italian, Dutch or German.
_TOTAL = re.compile(
    r"\s*((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean)\b.{0,20}", re.I
)
_FIRST_LETTERS = "TtGgSsAaMm"  # of such labels, which are far quicker to test than the pattern
_LAST_ROWS = 4  # of a chunk, which may be totals whatever their first cell holds
_MOST_LABELLED = 200  # other rows of a chunk that are tried, for the label in their first cell
_ROWS_COMPARED = 50  # next to a suspect row, which show what the data look like
_ROUNDING = 1e-4  # of a total, by which it may differ from the sum of the printed numbers
_MEAN = re.compile(r"average|mean", re.I)
_FEWEST_TERMS = 4  # A number is the sum of fewer rows above it too often by chance, as in 1, 2, 3.
_COLUMNS_SUMMED = 3  # So many sums are proof enough, and each takes a pass over the rows.


class Label(NamedTuple):
    """A text such as 'average' in one column."""

    position: int
    text: str  # with letter case and spacing taken out


def labels_among(levels: Mapping[int, Collection[object]]) -> set[Label]:
    """Those of each column's levels that could also be the label of a row of totals."""
    return {
        Label(position, loose(level))
        for position, column in levels.items()
        for level in column
        if isinstance(level, str) and _TOTAL.fullmatch(level)
    }


def stray_rows(
    table: Array, is_start: bool, levels: Collection[Label]
) -> Iterator[tuple[int, str]]:
    """Yield the place and problem of each row of units or totals, in (rows, columns) texts.

    `is_start` says that these are the file's first rows. `levels` are the labels that the model is
    known to take as data.
    """
    if is_start and len(table) > 2 and _is_units(table[0], table[1 : 1 + _ROWS_COMPARED]):
        shown = next(cell for cell in table[0] if not _is_blank(cell))
        yield 0, f"is a row of units or descriptions, such as {quote(shown)}, and not data"
    labelled = [
        label
        for label in set(table[:, 0])
        if label[:1] in _FIRST_LETTERS and _TOTAL.fullmatch(label)
    ]
    places = set(range(max(0, len(table) - _LAST_ROWS), len(table)))
    if labelled:
        places.update(np.flatnonzero(np.isin(table[:, 0], labelled))[:_MOST_LABELLED].tolist())
    for place in sorted(places):
        if place >= 2 and _is_total(table, place, levels):
            yield place, "is a row of totals, and not data"


def _is_blank(cell: str) -> bool:
    return cell.strip() in MISSING


def _value(cell: str) -> float | None:
    """A cell's number, with either decimal mark. It is NaN for a blank, and None for a word."""
    cell = without_currency(cell)
    number = parse_number(cell, ".")
    return parse_number(cell, ",") if number is None else number


def _is_units(row: Array, below: Array) -> bool:
    """Whether a row holds units, as 'kg' or '%' above columns of numbers would be.

    It must have no number, and no cell that recurs in its column in the rows `below`.
    """
    filled = [index for index, cell in enumerate(row) if not _is_blank(cell)]
    if any(_value(row[index]) is not None or row[index] in below[:, index] for index in filled):
        return False
    above_numbers = [
        index
        for index in filled
        if all(is_number(without_currency(cell)) for cell in below[:, index])
        and not all(map(_is_blank, below[:, index]))
    ]
    # One word above one column of numbers is more likely a bad cell, unless it stands alone.
    stands_alone = len(above_numbers) == 1 and len(filled) == 1 and len(row) > 1
    enough = len(above_numbers) > 1 or stands_alone
    return enough and any(re.search(r"[^\W\d]|[%$€£°]", row[index]) for index in above_numbers)


def _is_total(table: Array, place: int, levels: Collection[Label]) -> bool:
    """Whether the row at `place` holds totals of the rows above it.

    That is numbers beside a label such as 'Total', or unlabelled numbers that are the columns'
    sums.
    """
    row = table[place]
    above = table[:place]
    filled = [index for index, cell in enumerate(row) if not _is_blank(cell)]
    words = [index for index in filled if _value(row[index]) is None]
    numbers = [index for index in filled if index not in words]
    if not numbers or len(words) > 1 or not all(_TOTAL.fullmatch(row[index]) for index in words):
        return False
    # A level that happens to be called 'Total' recurs in rows with other cells filled.
    for index in words:
        alike = table[table[:, index] == row[index]] == ""
        if len(alike) > 1 and not alike.all(axis=0).any():
            return False
    if any(Label(index, loose(row[index])) in levels for index in words):
        return _are_sums(row, above, numbers)
    recent = above[-_ROWS_COMPARED:]
    # A total leaves empty a column that the data fill, or puts its label among numbers or ids.
    has_gap = any(
        not cell.strip() and not any(map(_is_blank, recent[:, index]))
        for index, cell in enumerate(row)
    )
    among_digits = any(all(re.search(r"\d", cell) for cell in recent[:, i]) for i in words)
    if words and (has_gap or among_digits):
        return True
    if not words:
        return has_gap and _are_sums(row, above, numbers)
    if _MEAN.search(row[words[0]]):  # In a row of means, a number equals a sum only by chance.
        return False
    return any(_is_sum(row[index], above[:, index]) for index in numbers[:_COLUMNS_SUMMED])


def _are_sums(row: Array, above: Array, columns: list[int]) -> bool:
    """Whether the row's numbers in these columns are sums, beyond what chance would give."""
    if len(above) < _FEWEST_TERMS:
        return False
    return all(_is_sum(row[index], above[:, index]) for index in columns[:_COLUMNS_SUMMED])


def _is_sum(cell: str, above: Array) -> bool:
    """Whether a cell is the sum of the numbers `above` it, of which at least two are not 0."""
    total = _value(cell) or 0.0
    if any((_value(term) or 0) > abs(total) for term in above[-_ROWS_COMPARED:]):
        return False
    terms = [value for value in map(_value, above) if value and not math.isnan(value)]
    return len(terms) > 1 and abs(sum(terms) - total) <= _ROUNDING * abs(total)
