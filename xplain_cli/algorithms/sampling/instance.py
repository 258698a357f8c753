"""The game of one explained row: its value function, with a count of the model rows spent."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.games.encoder import precision
from xplain_cli.games.game import Batch

_CELLS_PER_BLOCK = 80_000  # of (background rows, players), so that they stay in the cache


class RowEstimate(NamedTuple):
    """One row's sampled Shapley values, with their errors."""

    values: FloatArray  # (outputs, players)
    variances: FloatArray  # (outputs, players)
    replicates: FloatArray  # (outputs, groups, players); see `uncertainty`


class InstanceGame:
    """One row of a batch against the whole background, for some of the model's outputs.

    Attributes:
        shares: (background rows,) their weights, which add up to 1.
        sizes: (background rows,) the number of players in which each differs from the row.
        end: (outputs,) the row's own prediction.
        spent: the model rows used so far.
    """

    def __init__(self, batch: Batch, row: int, outputs: IndexArray) -> None:
        background = batch.game.background
        self.batch = batch
        self.row = row
        self.outputs = outputs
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
        magnitudes = np.maximum(batch.game.magnitudes[outputs], np.abs(self.end))
        # (outputs,) changes no larger than this are the model's rounding. It is a hundredth of the
        # gap that `precision` allows between two computations of a score.
        self.noise = precision(np.vstack([self.starts[:100], self.end])) * magnitudes / 100

    @property
    def ranges(self) -> FloatArray:
        """Each output's range over the background, any `extremes` of it, and the row.

        Where that is 0, it is the range over the scores that `values` has computed so far.
        """
        return np.asarray(self._highest - self._lowest)

    @cached_property
    def even_split(self) -> FloatArray:
        """The (outputs, players) values if each total were split evenly among those that differ."""
        per_player = self.totals.T * (self.shares / np.maximum(self.sizes, 1))
        return np.asarray(
            sum(per_player[:, block] @ self.differing[block] for block in self.blocks())
        )

    def blocks(self) -> list[slice]:
        """The background, in runs that fit the processor's cache."""
        rows, players = self.differing.shape
        step = 1 + _CELLS_PER_BLOCK // players
        return [slice(start, start + step) for start in range(0, rows, step)]

    def values(self, background_row: IndexArray, coalition: Mask) -> FloatArray:
        """The model's (m, outputs) scores for m background rows, each with a coalition.

        `coalition` is (m, players), and marks the players that take the explained row's values.
        """
        self.spent += len(background_row)
        scores = self.batch.values(self.row, background_row, np.ascontiguousarray(coalition.T))
        scores = scores[:, self.outputs]
        if self._flat.any() and len(scores):
            np.minimum(self._lowest, scores.min(axis=0), out=self._lowest, where=self._flat)
            np.maximum(self._highest, scores.max(axis=0), out=self._highest, where=self._flat)
        return scores

    def both_sides(
        self, background_row: IndexArray, coalition: Mask
    ) -> tuple[FloatArray, FloatArray]:
        """The values of the coalitions, and of their complements."""
        scores = self.values(np.tile(background_row, 2), np.vstack([coalition, ~coalition]))
        return scores[: len(background_row)], scores[len(background_row) :]
