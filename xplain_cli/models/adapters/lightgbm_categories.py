"""Find the columns that LightGBM's lists of levels belong to.

`pandas_categorical` has one list for each column of category type, in order and with no names.
Those need not be the declared categorical features: an ordered category is not declared, and an
integer column may be. So each list is matched to the column whose cells it fits best.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.text import loose


def gain(levels: Sequence[Any], cells: dict[str, float | None], low: float, high: float) -> float:
    """How much better cells fit as these levels than as numbers from `low` to `high`: -1 to 1."""
    known = {loose(str(level)) for level in levels}
    numbers = {float(level) for level in levels if isinstance(level, int | float)}
    gains = [
        (loose(text) in known or number in numbers) - (number is not None and low <= number <= high)
        for text, number in cells.items()
        if number == number
    ]
    return float(np.mean(gains or [0]))


def best_places(gains: Array) -> list[int] | None:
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
