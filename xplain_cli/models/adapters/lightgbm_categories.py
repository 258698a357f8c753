"""Find the columns that LightGBM's lists of levels belong to.

`pandas_categorical` has one list for each column of category type, in order and with no names.
Those need not be the declared categorical features: an ordered category is not declared, and an
integer column may be. So each list is matched to the column whose cells it fits best.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import loose, names
from xplain_cli.models.table_view import TableView

_Cells = dict[str, float | None]
_TIE_BREAK = 0.01  # in favour of declared columns


def place_levels(
    lists: Sequence[list[Any]],
    sources: Sequence[int | None],
    declared: Sequence[int],
    ranges: Sequence[tuple[float, float]],
    table: TableView,
) -> dict[int, list[Any]]:
    """The levels of each input of category type. `ranges` holds the inputs' numbers in training."""
    gains = np.empty((len(lists), len(sources)))
    for index, source in enumerate(sources):
        cells = {} if source is None else table.cells(source)
        gains[:, index] = [_gain(each, cells, index in declared, *ranges[index]) for each in lists]
    first, flipped = _best_places(gains), _best_places(gains[::-1, ::-1])
    if first is None or flipped is None:
        raise _in_doubt(lists[int(np.isfinite(gains).any(axis=1).argmin())], table)
    for levels, place, from_end in zip(lists, first, reversed(flipped), strict=True):
        # In a tie, either column will do if the levels are their own codes.
        if sources[place] != sources[-1 - from_end] and levels != list(range(len(levels))):
            raise _in_doubt(levels, table)
    return dict(zip(first, lists, strict=True))


def _in_doubt(levels: Sequence[Any], table: TableView) -> XplainError:
    return XplainError(
        f"LightGBM did not store which column has the levels {names(levels, 6)}, "
        f"and {table.name} does not settle it",
        "train with unordered categories, or with their codes as numbers",
    )


def _gain(levels: list[Any], cells: _Cells, declared: bool, low: float, high: float) -> float:
    """The evidence that an input has these levels. It has no `cells` if a step computes it."""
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
    gains = [
        (loose(text) in known or number in numbers) - (number is not None and low <= number <= high)
        for text, number in cells.items()
        if number == number
    ]
    return float(np.mean(gains or [0]))


def _best_places(gains: Array) -> list[int] | None:
    """For (lists, columns) gains, the rising columns with the best total: the first if tied."""
    totals = np.array(gains, float)
    for later in range(len(totals) - 1, 0, -1):
        best_from = np.maximum.accumulate(totals[later, ::-1])[::-1]
        totals[later - 1] += np.append(best_from[1:], -np.inf)
    if totals[0].max() == -np.inf:
        return None
    places = [-1]
    for row in totals.round(9):
        places.append(places[-1] + 1 + int(row[places[-1] + 1 :].argmax()))
    return places[1:]
