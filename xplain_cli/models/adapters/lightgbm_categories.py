"""Find the columns that LightGBM's lists of levels belong to.

`pandas_categorical` has one list for each column of category type, in order and with no names.
Those need not be the declared categorical features: an ordered category is not declared, and an
integer column may be. So each list is matched to the column whose cells it fits best.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import loose, names
from xplain_cli.models.table_view import TableView

# From each distinct text in a column to its number: None for a word, and NaN for a blank.
_Cells = dict[str, float | None]
_TIE_BREAK = 0.01  # in favour of declared columns


def place_levels(
    lists: Sequence[list[Any]],
    sources: Sequence[int | None],
    declared: Sequence[int],
    ranges: Sequence[tuple[float, float]],
    table: TableView,
) -> dict[int, list[Any]]:
    """The one of `lists` that belongs to each input of category type, by input.

    For each input, `sources` has the table's column that reaches it unchanged, and `ranges` its
    least and greatest number in training. Raises an error if no match fits, or if a tie matters.
    """
    gains = np.empty((len(lists), len(sources)))
    for index, source in enumerate(sources):
        cells = {} if source is None else table.cells(source)
        low, high = ranges[index]
        gains[:, index] = [_gain(levels, cells, index in declared, low, high) for levels in lists]

    # The search is made from both ends, since its two answers differ only if there is a tie.
    from_start = _best_places(gains)
    from_end = _best_places(gains[::-1, ::-1])
    if from_start is None or from_end is None:
        fits_somewhere = np.isfinite(gains).any(axis=1)
        raise _in_doubt(lists[int(fits_somewhere.argmin())], table)
    for levels, place, place_from_end in zip(lists, from_start, reversed(from_end), strict=True):
        is_tied = sources[place] != sources[-1 - place_from_end]
        # In a tie, either column will do if the levels are their own codes.
        if is_tied and levels != list(range(len(levels))):
            raise _in_doubt(levels, table)
    return dict(zip(from_start, lists, strict=True))


def _in_doubt(levels: Sequence[Any], table: TableView) -> XplainError:
    return XplainError(
        f"LightGBM did not store which column has the levels {names(levels, 6)}, "
        f"and {table.name} does not settle it",
        "train with unordered categories, or with their codes as numbers",
    )


def _gain(levels: list[Any], cells: _Cells, declared: bool, low: float, high: float) -> float:
    """The evidence that an input has these levels, or -inf if it cannot have them.

    Its numbers in training ran from `low` to `high`. It has no `cells` if a step computes it.
    """
    if low < -1 or high >= len(levels):  # It was trained on other numbers than their codes.
        return -np.inf
    if declared:
        return _TIE_BREAK + _better_fit(levels, cells, low, high)
    if not cells:
        return -_TIE_BREAK
    mostly_levels = _better_fit(levels, cells, np.nan, np.nan) > 0.5
    return _better_fit(levels, cells, low, high) if mostly_levels else -np.inf


def _better_fit(levels: Sequence[Any], cells: _Cells, low: float, high: float) -> float:
    """How much better cells fit as these levels than as numbers from `low` to `high`: -1 to 1."""
    known = {loose(str(level)) for level in levels}
    numbers = {float(level) for level in levels if isinstance(level, int | float)}
    gains = []
    for text, number in cells.items():
        if number is not None and math.isnan(number):
            continue
        fits_as_level = loose(text) in known or number in numbers
        fits_as_number = number is not None and low <= number <= high
        gains.append(int(fits_as_level) - int(fits_as_number))
    return float(np.mean(gains or [0]))


def _best_places(gains: FloatArray) -> list[int] | None:
    """An input for each list, in rising order, with the best total of the (lists, inputs) gains.

    A tie goes to the earlier input. The result is None if every choice has a gain of -inf.
    """
    # totals[i, j] becomes the best total of the lists from i on, if list i has input j.
    totals = np.array(gains, float)
    for later in range(len(totals) - 1, 0, -1):
        best_from = np.maximum.accumulate(totals[later, ::-1])[::-1]
        totals[later - 1] += np.append(best_from[1:], -np.inf)
    if totals[0].max() == -np.inf:
        return None
    places = []
    first_free = 0
    for list_totals in totals.round(9):  # so that rounding error breaks no tie
        places.append(first_free + int(list_totals[first_free:].argmax()))
        first_free = places[-1] + 1
    return places
