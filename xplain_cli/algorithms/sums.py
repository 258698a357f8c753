"""A model's sums of trees and linear terms: their predictions, checks and exact Shapley values.

Shapley values are linear in the model, so those of a sum are the trees' (see `treeshap`) plus the
terms' (see `linear`). Nothing that an adapter read is trusted until it has matched the model's own
predict: on the background, on masked samples and on every explained row.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Algorithm, Attribution, Offer, Problem
from xplain_cli.algorithms.form import CheckedForm
from xplain_cli.algorithms.form import Features as Features
from xplain_cli.algorithms.form import used_players as used_players
from xplain_cli.algorithms.treeshap.explainer import TreeSHAP
from xplain_cli.core.arrays import Array
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Batch
from xplain_cli.models.sums import LinkedSum


class Sums(CheckedForm):
    """The former name of `CheckedForm`."""

    @property
    def model(self) -> LinkedSum:
        return self.stated

    @property
    def checked(self) -> Array:
        return self.background_sums

    def check(self, *arguments: Any) -> Any:
        return (self.compare if len(arguments) > 1 else super().check)(*arguments)


class Weighted:
    """The exact values of the trees and terms, against the background or its rows reweighted."""

    def __init__(self, sums: CheckedForm, weights: Array | None = None) -> None:
        background, terms, players = sums.game.background, sums.pool.terms, len(sums.game.players)
        self.means = np.zeros((players, len(sums.intercept)))  # of the terms
        if len(terms):
            self.means = (
                background.player_means(terms)
                if weights is None
                else weights @ terms / weights.sum()
            )
        self.trees = sums.forest and TreeSHAP(
            sums.forest, players, background, sums.pool.tested, weights
        )

    def linear_shapley(self, rows: Features, index: int) -> Array:
        """(rows, players) for one sum."""
        own = rows.terms[:, :, index].T if len(rows.terms) else np.zeros((rows.tested.shape[1], 1))
        return np.ascontiguousarray(own - self.means[:, index])

    def shapley(self, rows: Features, index: int, threads: int) -> Array:
        values = self.linear_shapley(rows, index)
        return values + self.trees.shapley(rows.tested, index, threads) if self.trees else values

    def uncompiled_seconds(self, rows: int) -> float:
        return self.trees.uncompiled_seconds(rows) if self.trees else 0.0

    def expect_single_rows(self) -> None:
        if self.trees:
            self.trees.expect_single_rows()


def offer(problem: Problem) -> Offer | None:
    if (form := problem.form) is None or not form.is_plain:
        return None
    costs = cost.of_exact_sums(problem.samples.game, form)
    found = Offer("additive", partial(ExactSums, form, problem.samples), *costs, compiled=True)
    return found if form.trees is None else found._replace(method="tree", per_output=1)


class ExactSums(Algorithm):
    """The `tree` and `additive` methods, for a model with no link."""

    reads_form = True

    def __init__(self, model: LinkedSum, samples: Batch) -> None:
        self.name = "additive" if model.trees is None else "tree"
        self.game = game = samples.game
        self.sums = sums = Sums(model, game)
        sums.check_masked_samples(samples)
        self.whole = Weighted(sums)
        self._baseline = game.background.baseline
        if not game.background.is_listed:
            nobody = np.zeros((1, len(game.players)), bool)
            self._baseline = self.coalition_values(samples.rows, nobody)[0]
        # Two classes may share one sum: the first's score is then 1 or 0 less the second's.
        self._mirrored = len(sums.intercept) < game.background.scores.shape[1]

    @property
    def baseline(self) -> Array:
        return self._baseline

    def tolerance(self, predictions: Array) -> Array:
        rounding = self.sums.rounding(predictions[:, -len(self.sums.intercept) :])
        rounding = rounding + self.sums.weight_rounding * self.game.magnitudes
        return np.asarray(super().tolerance(predictions) + rounding)

    def coalition_values(self, rows: Block, coalitions: Array) -> Array:
        """(coalitions, outputs) for the first of `rows`. Trees need the uniform reference."""
        sums, row = self.sums, self.sums.features(rows.rows(np.zeros(1, np.intp)))
        values = np.tile(sums.intercept, (len(coalitions), 1))
        if self.whole.trees:
            values += self.whole.trees.coalition_values(row.tested, coalitions)
        if sums.model.terms is not None:
            values += coalitions @ row.terms[:, 0] + ~coalitions @ self.whole.means
        return sums.outputs(values)

    @cached_property
    def folds(self) -> list[Weighted]:
        return [Weighted(self.sums, weights) for weights in self.game.background.folds]

    def weightings(self, background_error: bool) -> list[Weighted]:
        return [self.whole, *(self.folds if background_error else ())]

    def uncompiled_seconds(self, rows: int, outputs: int, background_error: bool) -> float:
        return outputs * sum(e.uncompiled_seconds(rows) for e in self.weightings(background_error))

    def expect_single_rows(self) -> None:
        for each in self.weightings(bool(self.game.background.variance_factor)):
            each.expect_single_rows()

    def explain(self, batch: Batch, outputs: Array, background_error: bool) -> Attribution:
        # The rows themselves are checked by the engine, which adds up their values.
        self.sums.check_masked_samples(batch)
        rows, background = self.sums.features(batch.rows), self.game.background
        values = self._values(rows, outputs, self.whole, batch.threads)
        if not background_error:
            return Attribution(values)
        folds = [self._values(rows, outputs, fold, batch.threads) for fold in self.folds]
        return Attribution(values, background_error=background.error_from(np.stack(folds, axis=2)))

    def _values(self, rows: Features, outputs: Array, against: Weighted, threads: int) -> Array:
        values = np.empty((*outputs.shape, len(self.game.players)))
        wanted = np.zeros_like(outputs) if self._mirrored else outputs
        for index in np.unique(wanted).tolist():
            some = np.flatnonzero((wanted == index).any(axis=1))
            own = rows if len(some) == len(outputs) else rows.take(some)
            found = against.shapley(own, index, threads)
            for place in range(outputs.shape[1]):
                hit = wanted[some, place] == index
                values[some[hit], place] = found[hit]
        if self._mirrored:
            values[outputs == 0] *= -1
        return values
