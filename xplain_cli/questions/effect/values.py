"""The values that a feature is given: some from the table, or one between all the trees' splits."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms.sums import Sums
from xplain_cli.core.arrays import Array, quantiles
from xplain_cli.core.errors import ModelError
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import quote
from xplain_cli.games.blocks import Frame
from xplain_cli.games.game import Game
from xplain_cli.models.column import Kind
from xplain_cli.runtime.scanning import Rows

_MOST_NUMBERS, _MOST_LEVELS = 100, 50
_MOST_HALVINGS = 200


class Values(NamedTuple):
    rows: pd.DataFrame  # real rows, of which only the feature's cells count
    ordered: int  # The first so many are numbers or dates, and rise. Then come levels, or a blank.


def table_values(game: Game, player: int, sample: Rows) -> Values:
    """Every value, or the quantiles of many numbers, or the commonest of many levels."""
    frame, weights, members = sample.frames[0], sample.counts, game.players.members[player]
    cells = frame.iloc[:, members[0]].infer_objects()
    if len(members) == 1 and cells.dtype.kind in "fiubM" and cells.notna().any():
        ranks = pd.factorize(cells, sort=True)[0]
        chosen, firsts = np.unique(ranks, return_index=True)
        wanted = chosen[chosen >= 0]
        if len(wanted) > _MOST_NUMBERS:
            shares = np.linspace(0, 1, _MOST_NUMBERS).tolist()
            wanted = np.unique(quantiles(ranks[ranks >= 0], weights[ranks >= 0], shares))
        rows = np.append(firsts[chosen.searchsorted(wanted)], firsts[chosen < 0])
        return Values(frame.iloc[rows], len(wanted))
    keys = Frame(frame, game.players.of_column).keys(len(game.players))[player]
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) > _MOST_LEVELS:
        name = quote(game.players.names[player])
        notice(f"Of the {len(firsts):,} values of {name}, the {_MOST_LEVELS} commonest are tried.")
    return Values(
        frame.iloc[firsts[np.lexsort((firsts, -np.bincount(which, weights)))[:_MOST_LEVELS]]], 0
    )


def between_splits(sums: Sums, player: int, rows: pd.DataFrame) -> pd.DataFrame | None:
    """Rising values, one for each way through the trees. None if some way may have been missed.

    The splits are on encoded values, so they are found by halving the gaps between the numbers in
    `rows`. If those are all whole, so are the others.
    """
    forest, (column,), encoder = sums.forest, sums.game.players.members[player], sums.game.encoder
    cells = rows.iloc[:, column]
    if forest is None or sums.model.terms or sums.model.heads or cells.dtype.kind not in "fiu":
        return None
    nodes = forest.nodes[(forest.nodes["player"] == player) & (forest.heights > 0)]
    has_levels = encoder.model.columns[column].kind in (Kind.LEVELS, Kind.CATEGORY, Kind.LABEL)
    if has_levels or nodes["codes"].any():
        return None
    cuts = {
        c: np.unique(nodes["threshold"][nodes["column"] == c]) for c in np.unique(nodes["column"])
    }
    values = np.unique(cells[np.isfinite(cells)].to_numpy(float))
    is_whole = bool((values % 1 == 0).all())

    def as_rows(values: Array) -> pd.DataFrame:
        frame = rows.iloc[np.zeros(len(values), np.intp)].reset_index(drop=True)
        frame[frame.columns[column]] = pd.Series(values).astype(cells.dtype)
        return frame

    def passed(values: Array) -> Array:
        """(columns, values): how many splits lie below. XGBoost may take a 0 for a blank."""
        table = forest.table(encoder.encode(as_rows(values)))
        found = [
            np.where(np.isnan(table[c]), np.nan, own.searchsorted(table[c]))
            for c, own in cuts.items()
        ]
        return np.reshape(found, (len(cuts), len(values)))

    ranks, reach = passed(values), max(np.ptp(values), 1) * 2.0 ** np.arange(24)
    for end, further in ((0, values[0] - reach), (-1, values[-1] + reach)):
        for value in further if cells.dtype.kind == "f" or cells.dtype == np.int64 else ():
            if all(
                rank in (0, len(own))
                for rank, own in zip(ranks[:, end], cuts.values(), strict=True)
            ):
                break
            try:
                more, place = passed(np.array([value])), len(values) * -end
            except ModelError:  # The model takes no such value.
                break
            values, ranks = np.insert(values, place, value), np.insert(ranks, [place], more, axis=1)
    for _ in range(_MOST_HALVINGS):
        gaps = np.flatnonzero(~(np.abs(np.diff(ranks)).sum(axis=0) <= 1))
        middles = (values[gaps] + values[gaps + 1]) / 2
        middles = (
            np.floor(middles) if is_whole else as_rows(middles).iloc[:, column].to_numpy(float)
        )
        is_new = (values[gaps] < middles) & (middles < values[gaps + 1])
        if not is_new.any():
            break
        places, middles = gaps[is_new] + 1, middles[is_new]
        values, ranks = (
            np.insert(values, places, middles),
            np.insert(ranks, places, passed(middles), 1),
        )
    steps = np.diff(ranks)
    if ((steps > 0).any(axis=1) & (steps < 0).any(axis=1)).any():  # An encoding turns back.
        return None
    return as_rows(values[np.append(True, (steps != 0).any(axis=0))])
