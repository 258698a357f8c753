"""One row against every background point, with a count of the model rows spent."""

from functools import cached_property

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.games.encoder import rounding
from xplain_cli.games.game import Batch

_CELLS_PER_BLOCK = 80_000


class InstanceGame:
    def __init__(self, play: Batch, row: int, outputs: Array) -> None:
        background = play.game.background
        self.play, self.row, self.outputs = play, row, outputs
        self.shares, self.drawn = background.shares, background.drawn
        self.differing = play.differing(row)  # (points, players)
        self.sizes = np.einsum("bp->b", self.differing.view(np.uint8), dtype=np.uint32).astype(int)
        self.starts = background.scores[:, outputs]  # (points, outputs)
        self.end = play.predictions[row, outputs]
        self.totals = self.end - self.starts
        self.spent = 0
        self.lowest = np.minimum(self.starts.min(axis=0), self.end)
        self.highest = np.maximum(self.starts.max(axis=0), self.end)
        self._flat = self.lowest == self.highest
        # Changes no larger than this are the model's rounding.
        self.noise = rounding(np.vstack([self.starts[:100], self.end])) / 100

    @cached_property
    def even_split(self) -> Array:
        """(outputs, players), with each total split evenly among the players that differ."""
        each = self.totals.T * (self.shares / np.maximum(self.sizes, 1))
        return np.asarray(sum(each[:, some] @ self.differing[some] for some in self.blocks()))

    def blocks(self) -> list[slice]:
        """The points, in runs that fit the processor's cache."""
        points, players = self.differing.shape
        step = 1 + _CELLS_PER_BLOCK // players
        return [slice(start, start + step) for start in range(0, points, step)]

    def values(self, point: Array, coalition: Array) -> Array:
        """(m, outputs) for coalitions given as (m, players)."""
        self.spent += len(point)
        scores = self.play.values(self.row, point, np.ascontiguousarray(coalition.T))
        scores = scores[:, self.outputs]
        if self._flat.any() and len(scores):  # With no range of their own, they take the mixes'.
            self.lowest = np.where(self._flat, np.minimum(self.lowest, scores.min(0)), self.lowest)
            self.highest = np.where(
                self._flat, np.maximum(self.highest, scores.max(0)), self.highest
            )
        return scores

    def both_sides(self, point: Array, coalition: Array) -> tuple[Array, Array]:
        """The values of the coalitions, and of their complements."""
        scores = self.values(np.tile(point, 2), np.vstack([coalition, ~coalition]))
        return scores[: len(point)], scores[len(point) :]
