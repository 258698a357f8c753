"""The exact Shapley values of a model that is a plain sum of trees and linear terms.

Shapley values are linear in the model, so those of a sum are the trees' (see `treeshap`) plus the
terms' (see `linear`).
"""

from functools import cached_property, partial

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Algorithm, Attribution, Offer, Problem
from xplain_cli.algorithms.form import CheckedForm, Features
from xplain_cli.algorithms.treeshap.explainer import TreeSHAP
from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Batch
from xplain_cli.models.sums import LinkedSum


class Weighted:
    """The exact values of the trees and terms, against the background or its rows reweighted."""

    def __init__(self, form: CheckedForm, weights: FloatArray | None = None) -> None:
        background = form.game.background
        players = len(form.game.players)
        terms = form.pool.terms
        # (players, sums): the mean of each player's term.
        if not len(terms):
            self.means = np.zeros((players, len(form.intercept)))
        elif weights is None:
            self.means = background.player_means(terms)
        else:
            self.means = weights @ terms / weights.sum()
        self.trees: TreeSHAP | None = None
        if form.forest is not None:
            self.trees = TreeSHAP(form.forest, players, background, form.pool.tested, weights)

    def linear_shapley(self, rows: Features, index: int) -> FloatArray:
        """The terms' (rows, players) Shapley values in the sum of this `index`."""
        if not len(rows.terms):
            return np.zeros((rows.tested.shape[1], len(self.means)))
        return np.ascontiguousarray(rows.terms[:, :, index].T - self.means[:, index])

    def shapley(self, rows: Features, index: int, threads: int) -> FloatArray:
        """The (rows, players) Shapley values in the sum of this `index`."""
        values = self.linear_shapley(rows, index)
        return values + self.trees.shapley(rows.tested, index, threads) if self.trees else values

    def uncompiled_seconds(self, rows: int) -> float:
        return self.trees.uncompiled_seconds(rows) if self.trees else 0.0

    def expect_single_rows(self) -> None:
        if self.trees:
            self.trees.expect_single_rows()


def offer(problem: Problem) -> Offer | None:
    """Offer exact values for a form that has no link and no heads."""
    form = problem.form
    if form is None or not form.is_plain:
        return None
    costs = cost.of_exact_sums(problem.samples.game, form)
    make = partial(ExactSums, form, problem.samples)
    if form.trees is None:
        return Offer("additive", make, *costs, compiled=True)
    return Offer("tree", make, *costs, compiled=True, per_output=1)


class ExactSums(Algorithm):
    """The `tree` and `additive` methods, for a model with no link."""

    reads_form = True

    def __init__(self, stated: LinkedSum, samples: Batch) -> None:
        self.name = "additive" if stated.trees is None else "tree"
        self.game = game = samples.game
        self.form = CheckedForm(stated, game)
        self.form.check_masked_samples(samples)
        self.whole = Weighted(self.form)
        self._baseline = game.background.baseline
        if game.masker.space is not None:
            nobody = np.zeros((1, len(game.players)), bool)
            self._baseline = self.coalition_values(samples.rows, nobody)[0]

    @property
    def baseline(self) -> FloatArray:
        return self._baseline

    def tolerance(self, predictions: FloatArray) -> FloatArray:
        sums = predictions[:, -len(self.form.intercept) :]
        rounding = self.form.rounding(sums) + self.form.weight_rounding * self.game.magnitudes
        return np.asarray(super().tolerance(predictions) + rounding)

    def coalition_values(self, rows: Block, coalitions: Mask) -> FloatArray:
        """(coalitions, outputs) for the first of `rows`. Trees need the uniform reference."""
        row = self.form.features(rows.rows(np.zeros(1, np.intp)))
        sums = np.tile(self.form.intercept, (len(coalitions), 1))
        if self.whole.trees:
            sums += self.whole.trees.coalition_values(row.tested, coalitions)
        if self.form.stated.terms is not None:
            sums += coalitions @ row.terms[:, 0] + ~coalitions @ self.whole.means
        return self.form.outputs(sums)

    @cached_property
    def folds(self) -> list[Weighted]:
        return [Weighted(self.form, weights) for weights in self.game.background.folds]

    def weightings(self, background_error: bool) -> list[Weighted]:
        """The whole background and then, if its error is wanted, each of its folds."""
        return [self.whole, *(self.folds if background_error else ())]

    def uncompiled_seconds(self, rows: int, outputs: int, background_error: bool) -> float:
        weightings = self.weightings(background_error)
        return outputs * sum(weighting.uncompiled_seconds(rows) for weighting in weightings)

    def expect_single_rows(self) -> None:
        for weighting in self.weightings(bool(self.game.background.variance_factor)):
            weighting.expect_single_rows()

    def explain(self, batch: Batch, outputs: IndexArray, background_error: bool) -> Attribution:
        """The exact values and, for the background's error, the same against each of its folds."""
        # The engine checks the rows themselves: their values must add up to their predictions.
        self.form.check_masked_samples(batch)
        rows = self.form.features(batch.rows)
        values = self._values(rows, outputs, self.whole, batch.threads)
        if not background_error:
            return Attribution(values)
        by_fold = [self._values(rows, outputs, fold, batch.threads) for fold in self.folds]
        error = self.game.background.error_from(np.stack(by_fold, axis=2))
        return Attribution(values, background_error=error)

    def _values(
        self, rows: Features, outputs: IndexArray, against: Weighted, threads: int
    ) -> FloatArray:
        """(rows, c, players) for (rows, c) `outputs`. A sum is explained where a row needs it."""
        values = np.empty((*outputs.shape, len(self.game.players)))
        wanted_sums = self.form.output_map.index[outputs]
        for index in np.unique(wanted_sums).tolist():
            needing = np.flatnonzero((wanted_sums == index).any(axis=1))
            features = rows if len(needing) == len(outputs) else rows.take(needing)
            shapley = against.shapley(features, index, threads)
            for place in range(outputs.shape[1]):
                is_wanted = wanted_sums[needing, place] == index
                values[needing[is_wanted], place] = shapley[is_wanted]
        values[self.form.output_map.sign[outputs] < 0] *= -1
        return values
