"""The game of one explained row: its value function, with a count of the model rows spent."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.games.encoder import precision
from xplain_cli.games.game import Batch

_CELLS_PER_BLOCK = 80_000


class Estimate(NamedTuple):
    values: Array  # (outputs, players)
    variances: Array  # (outputs, players)
    replicates: Array  # (outputs, groups, players); see `uncertainty`


class InstanceGame:
    def __init__(self, batch: Batch, row: int, outputs: Array) -> None:
        background = batch.game.background
        self.batch, self.row, self.outputs = batch, row, outputs
        self.shares = background.shares
        self.differing = batch.differing(row)  # (background rows, players)
        self.sizes = np.einsum("bp->b", self.differing.view(np.uint8), dtype=np.uint32).astype(int)
        self.starts = batch.game.background.scores[:, outputs]  # (background rows, outputs)
        self.end = batch.predictions[row, outputs]
        self.totals = self.end - self.starts  # what the players share out against each row
        self.spent = 0
        self._lowest = np.minimum(self.starts.min(axis=0), self.end)
        self._highest = np.maximum(self.starts.max(axis=0), self.end)
        if background.extremes is not None:
            self._lowest = np.minimum(self._lowest, background.extremes[0, outputs])
            self._highest = np.maximum(self._highest, background.extremes[1, outputs])
        self._flat = self._lowest == self._highest
        # (outputs,) changes no larger than this are the model's rounding
        sizes = np.maximum(batch.game.magnitudes[outputs], np.abs(self.end))
        self.noise = precision(np.vstack([self.starts[:100], self.end])) * sizes / 100

    @property
    def ranges(self) -> Array:
        """Of each output over the background and the row or, if that is 0, the masked samples."""
        return np.asarray(self._highest - self._lowest)

    @cached_property
    def even_split(self) -> Array:
        """(outputs, players), with each total split evenly among the players that differ."""
        each = self.totals.T * (self.shares / np.maximum(self.sizes, 1))
        return np.asarray(sum(each[:, some] @ self.differing[some] for some in self.blocks()))

    def blocks(self) -> list[slice]:
        """The background, in runs that fit the processor's cache."""
        rows, players = self.differing.shape
        step = 1 + _CELLS_PER_BLOCK // players
        return [slice(start, start + step) for start in range(0, rows, step)]

    def values(self, background_row: Array, coalition: Array) -> Array:
        """(m, outputs) for coalitions given as (m, players)."""
        self.spent += len(background_row)
        scores = self.batch.values(self.row, background_row, np.ascontiguousarray(coalition.T))
        scores = scores[:, self.outputs]
        if self._flat.any() and len(scores):
            np.minimum(self._lowest, scores.min(axis=0), out=self._lowest, where=self._flat)
            np.maximum(self._highest, scores.max(axis=0), out=self._highest, where=self._flat)
        return scores

    def both_sides(self, background_row: Array, coalition: Array) -> tuple[Array, Array]:
        """The values of the coalitions, and of their complements."""
        scores = self.values(np.tile(background_row, 2), np.vstack([coalition, ~coalition]))
        return scores[: len(background_row)], scores[len(background_row) :]
