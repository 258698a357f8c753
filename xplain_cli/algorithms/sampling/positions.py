"""Put each player's values on a scale from 0 to 1, so that alike values are near each other."""

import numpy as np

from xplain_cli.core.arrays import Array, FloatArray
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Batch, Game


class Positions:
    """The positions of a game's background rows, as (rows, players), and the scales for other rows.

    Numbers go by quantile, and other values by the mean score of the rows that have them.
    """

    def __init__(self, game: Game) -> None:
        background = game.background
        scores = background.scores
        pool = background.pool
        score = scores[:, scores.var(axis=0).argmax()]
        self.of_background = np.empty(game.masker.draw_keys.shape, np.float32)
        # For each player: its encoded column if it is one number, sorted values, and their places.
        self._scales: list[tuple[int | None, Array, Array]] = []
        for player in range(len(game.players)):
            columns = np.flatnonzero(pool.owners == player)
            numbers = _numbers(pool, columns[0]) if len(columns) == 1 else None
            if numbers is None:
                cells = game.masker.draw_keys[:, player]
            else:
                cells = numbers[background.sources[player]]
            values, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
            order = np.arange(len(values))
            if numbers is None:
                order = np.argsort(np.bincount(codes, score) / counts, kind="stable")
            places = np.empty(len(values))
            places[order] = (np.cumsum(counts[order]) - counts[order] / 2) / len(cells)
            self.of_background[:, player] = places[codes]
            self._scales.append((None if numbers is None else columns[0], values, places))

    def of_rows(self, batch: Batch) -> FloatArray:
        """The (rows, players) positions. A value that no background row has takes a neighbour's."""
        positions = np.empty(batch.keys.shape, np.float32)
        for player, (column, values, places) in enumerate(self._scales):
            cells = batch.keys[:, player] if column is None else _numbers(batch.rows, column)
            index = 0 if cells is None else np.searchsorted(values, cells)
            positions[:, player] = places.take(index, mode="clip")
        return positions


def _numbers(block: Block, column: int) -> FloatArray | None:
    """An encoded column as numbers, or None if it holds anything else."""
    try:
        return np.asarray(block.numbers(np.array([column]))[0])
    except (TypeError, ValueError):
        return None
