"""Put each player's values on a scale from 0 to 1, so that alike values are near each other."""

from dataclasses import dataclass

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Batch, Game


@dataclass(frozen=True)
class _Scale:
    column: int | None  # the encoded column of a player that is one number
    values: Array  # sorted: those numbers, or else the player's keys
    places: Array


class Positions:
    """Numbers go by quantile, and anything else by the mean score of the points that have it."""

    def __init__(self, game: Game) -> None:
        player_of = game.players.of_column[game.pool.owners]
        scores = game.background.scores
        score = scores[:, scores.var(axis=0).argmax()]
        self.of_points = np.empty(game.point_keys.shape, np.float32)
        self._scales = []
        for player in range(len(game.players)):
            columns = np.flatnonzero(player_of == player)
            numbers = _numbers(game.pool, columns[0]) if len(columns) == 1 else None
            if numbers is None:
                cells = game.point_keys[:, player]
            else:
                cells = numbers[game.background.points[game.pool.owners[columns[0]]]]
            values, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
            order = np.arange(len(values))
            if numbers is None:
                order = np.argsort(np.bincount(codes, score) / counts, kind="stable")
            places = np.empty(len(values))
            places[order] = (np.cumsum(counts[order]) - counts[order] / 2) / len(cells)
            self.of_points[:, player] = places[codes]
            self._scales.append(_Scale(None if numbers is None else columns[0], values, places))

    def of_rows(self, play: Batch) -> Array:
        """(rows, players). A value that no point has takes a neighbour's place."""
        found = np.empty(play.keys.shape, np.float32)
        for player, scale in enumerate(self._scales):
            cells = (
                play.keys[:, player] if scale.column is None else _numbers(play.rows, scale.column)
            )
            index = 0 if cells is None else np.searchsorted(scale.values, cells)
            found[:, player] = scale.places.take(index, mode="clip")
        return found


def _numbers(block: Block, column: int) -> Array | None:
    try:
        return np.asarray(block.numbers(np.array([column]))[0])
    except (TypeError, ValueError):
        return None
