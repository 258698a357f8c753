"""The values from the table at which a feature's curve is drawn."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray, quantiles
from xplain_cli.core.feedback import notice
from xplain_cli.core.records import plain
from xplain_cli.core.text import quote
from xplain_cli.games.game import Game
from xplain_cli.runtime.scanning import Rows

_MOST_NUMBERS = 100  # as in scikit-learn's partial dependence
_MOST_LEVELS = 50  # about as many as a plot can label


class CurveValues(NamedTuple):
    """The values of a feature that a curve has points at, each held in a row of the table."""

    rows: pd.DataFrame  # real rows, of which only the feature's cells count
    ordered: int  # The first so many are numbers or dates, and rise. Then come levels, or a blank.


def table_values(game: Game, player: int, sample: Rows) -> CurveValues:
    """The player's values in a sample: all, or quantiles of many, or the commonest levels."""
    frame = sample.frames[0]
    columns = game.players.members[player]
    cells = frame.iloc[:, columns[0]].infer_objects()
    if len(columns) == 1 and cells.dtype.kind in "fiubM" and cells.notna().any():
        return _ordered_values(frame, cells, sample.weights_or_ones)
    return _commonest_levels(game, player, frame, sample.weights_or_ones)


def _ordered_values(frame: pd.DataFrame, cells: pd.Series, weights: FloatArray) -> CurveValues:
    """A row for each number or date on the grid, in rising order, and then one for any blank."""
    ranks = pd.factorize(cells, sort=True)[0]  # among the distinct values, and -1 for a blank
    distinct_ranks, first_rows = np.unique(ranks, return_index=True)
    grid_ranks = distinct_ranks[distinct_ranks >= 0]
    if len(grid_ranks) > _MOST_NUMBERS:
        is_filled = ranks >= 0
        grid_ranks = _spread_over(np.bincount(ranks[is_filled], weights[is_filled]))
    grid_rows = first_rows[distinct_ranks.searchsorted(grid_ranks)]
    blank_rows = first_rows[distinct_ranks < 0]
    return CurveValues(frame.iloc[np.append(grid_rows, blank_rows)], ordered=len(grid_ranks))


def _commonest_levels(
    game: Game, player: int, frame: pd.DataFrame, weights: FloatArray
) -> CurveValues:
    """A row for each of the player's commonest values. Of equally common ones, the earlier wins."""
    keys = game.players.keys(frame)[player]
    _, first_rows, level_of_row = np.unique(keys, return_index=True, return_inverse=True)
    if len(first_rows) > _MOST_LEVELS:
        name = quote(game.players.names[player])
        notice(
            f"Of the {len(first_rows):,} values of {name}, the {_MOST_LEVELS} commonest are tried."
        )
    commonest_first = np.lexsort((first_rows, -np.bincount(level_of_row, weights)))
    return CurveValues(frame.iloc[first_rows[commonest_first[:_MOST_LEVELS]]], ordered=0)


def _spread_over(weights: FloatArray) -> IndexArray:
    """The places of a grid among distinct values in rising order, which have these weights.

    These are quantiles, except that a very common value takes only one point. Otherwise a column
    that is 99% zero would have no points left for its other values.
    """
    is_common = np.zeros(len(weights), bool)
    while True:
        points_left = _MOST_NUMBERS - int(is_common.sum())
        rare = np.flatnonzero(~is_common)
        spans_a_step = weights[rare] * (points_left - 1) > weights[rare].sum()
        if not spans_a_step.any():
            break
        is_common[rare[spans_a_step]] = True
    grid = quantiles(rare, weights[rare], np.linspace(0, 1, points_left).tolist())
    return np.union1d(np.flatnonzero(is_common), grid)


def shown_values(game: Game, player: int, rows: pd.DataFrame) -> list[Any]:
    """The feature's value in each row, as it is written in JSON."""
    return list(map(plain, game.players.values(rows).iloc[:, player].astype(object)))
