"""The values from the table at which a feature's curve is drawn."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, quantiles
from xplain_cli.core.feedback import notice
from xplain_cli.core.records import plain
from xplain_cli.core.text import quote
from xplain_cli.games.game import Game
from xplain_cli.runtime.scanning import Rows

_MOST_NUMBERS = 100  # as in scikit-learn's partial dependence
_MOST_LEVELS = 50  # about as many as a plot can label


class Values(NamedTuple):
    rows: pd.DataFrame  # real rows, of which only the feature's cells count
    ordered: int  # The first so many are numbers or dates, and rise. Then come levels, or a blank.


def table_values(game: Game, player: int, sample: Rows) -> Values:
    """Every value, or a grid over many numbers, or the commonest of many levels."""
    frame, weights, members = sample.frames[0], sample.weights_or_ones, game.players.members[player]
    cells = frame.iloc[:, members[0]].infer_objects()
    if len(members) == 1 and cells.dtype.kind in "fiubM" and cells.notna().any():
        ranks = pd.factorize(cells, sort=True)[0]
        chosen, firsts = np.unique(ranks, return_index=True)
        wanted = chosen[chosen >= 0]
        if len(wanted) > _MOST_NUMBERS:
            wanted = _spread_over(np.bincount(ranks[ranks >= 0], weights[ranks >= 0]))
        rows = np.append(firsts[chosen.searchsorted(wanted)], firsts[chosen < 0])
        return Values(frame.iloc[rows], len(wanted))
    keys = game.players.keys(frame)[player]
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) > _MOST_LEVELS:
        name = quote(game.players.names[player])
        notice(f"Of the {len(firsts):,} values of {name}, the {_MOST_LEVELS} commonest are tried.")
    return Values(
        frame.iloc[firsts[np.lexsort((firsts, -np.bincount(which, weights)))[:_MOST_LEVELS]]], 0
    )


def _spread_over(weights: Array) -> Array:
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
