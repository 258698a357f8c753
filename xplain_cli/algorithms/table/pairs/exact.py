"""Pairs of a plain sum of trees and terms: exact in every row, against the whole background."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.algorithms.form import CheckedForm
from xplain_cli.algorithms.table.estimator import report_if_short
from xplain_cli.algorithms.table.pairs.measured import Measured
from xplain_cli.algorithms.table.pairs.rows import HeldRows
from xplain_cli.algorithms.table.pairs.tally import Tally
from xplain_cli.algorithms.table.pairs.terms import (
    CELLS_AT_ONCE,
    BackgroundGroups,
    Evaluator,
    Terms,
)
from xplain_cli.core.arrays import Array
from xplain_cli.core.options import Options

_ROWS_FOR_ERROR = 100  # Each costs a pass over every fold of the background.
_ROUNDING = 1e-12  # of the largest prediction, for sums in float64
_SECONDS_PER_PAIR = 2e-8  # for one row, to tally it
_SECONDS_PER_LEAF_AND_PAIR = 1e-10  # for one row and one pair of the players on a leaf's path


@dataclass(frozen=True)
class ExactPairs:
    """The caller takes `tally` over the table's rows, and hands the total to `measure`."""

    form: CheckedForm
    outputs: list[int]
    pairs: Array  # (pairs, 2) players
    options: Options

    @property
    def name(self) -> str:
        return "additive" if self.form.forest is None else "tree"

    @property
    def seconds_per_row(self) -> float:
        seconds = _SECONDS_PER_PAIR * len(self.pairs)
        forest = self.form.forest
        if forest is not None:
            leaves = forest.size_of(forest.roots)
            seconds += _SECONDS_PER_LEAF_AND_PAIR * leaves * forest.players_on_path**2
        return seconds * len(self.outputs)

    @property
    def rows_at_once(self) -> int:
        return max(1, CELLS_AT_ONCE // (len(self.pairs) * len(self.outputs)))

    def tally(self, frame: pd.DataFrame, weights: Array, threads: int) -> Tally:
        return Tally.of(self._terms(frame, self.pairs, threads), weights)

    def measure(
        self, tally: Tally, rows: int, population: int, held: HeldRows, threads: int
    ) -> Measured:
        """The figures from the tally of so many `rows` of a `population`. Some are `held`."""
        figures = tally.figures(
            1 - rows / population, _ROUNDING * self.form.game.magnitudes[self.outputs]
        )
        report_if_short(figures.estimate, self.options)
        return Measured(
            figures.sizes,
            figures.h_squared,
            figures.std_errors,
            self._background_errors(held, threads),
            np.full(len(self.pairs), rows),
        )

    def interactions(self, frame: pd.DataFrame, pair: Array, threads: int) -> Array:
        """(outputs, rows): one pair's interaction in each row."""
        return np.asarray(self._terms(frame, pair[None], threads).interaction[0, :, 0])

    @property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.form.game, self.outputs, self.form)

    def _terms(self, frame: pd.DataFrame, pairs: Array, threads: int) -> Terms:
        whole = BackgroundGroups.whole(self.form.game.background)
        return self._evaluator.terms(frame, pairs, whole, threads)

    def _background_errors(self, held: HeldRows, threads: int) -> Array:
        """(outputs, pairs), where the background is a sample. The rows' mean error bounds it."""
        background = self.form.game.background
        if not background.variance_factor:
            return np.zeros((len(self.outputs), len(self.pairs)))
        rows = held.sample(min(_ROWS_FOR_ERROR, self.rows_at_once), self.options.seed)
        by_fold = np.vstack(
            [
                self._evaluator.terms(rows.frame, self.pairs, fold, threads).interaction
                for fold in map(BackgroundGroups.weighted, background.folds)
            ]
        )
        if len(by_fold) == 1:  # With no spread to go by, the error is as large as the value.
            return np.asarray(np.abs(by_fold[0]).mean(axis=-1))
        variances = background.error_from(np.moveaxis(by_fold, 0, -2)).variances
        return np.asarray(np.sqrt(variances).mean(axis=-1))
