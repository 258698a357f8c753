"""A model's sums of trees and linear terms: their predictions, checks and exact Shapley values.

Shapley values are linear in the model, so those of a sum are the trees' (see `treeshap`) plus the
terms' (see `linear`). Nothing that an adapter read is trusted until it has matched the model's own
predict: on the background, on masked samples and on every explained row.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Algorithm, Attribution, Offer, Problem
from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.linear import player_terms
from xplain_cli.algorithms.prediction import sum_of_leaves
from xplain_cli.algorithms.treeshap.explainer import TreeSHAP
from xplain_cli.algorithms.treeshap.fixed_point import weight_rounding
from xplain_cli.core.arrays import Array, dense
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.heads import Head
from xplain_cli.models.sums import LinkedSum
from xplain_cli.models.trees import UnsupportedModel

_MASKED_SAMPLES_CHECKED = 256
_BACKGROUND_ROWS_CHECKED = 4096
_HEAD_PRECISION = 1e-5  # Heads are sampled in float32, and some models compute them so.


class Features(NamedTuple):
    """Rows as the sums read them. A part that the model lacks is empty."""

    tested: Array  # (columns, rows) what the trees compare with their thresholds
    terms: Array  # (players, rows, sums) each measured from the first background row's
    inputs: tuple[Array, ...]  # (features, rows) for each head

    def take(self, rows: Array) -> "Features":
        tested, terms, *inputs = (
            e.take(rows, axis=1) for e in (self.tested, self.terms, *self.inputs)
        )
        return Features(tested, terms, tuple(inputs))


def owners_of(sources: Array | None, block: Block) -> Array:
    return block.owners if sources is None else block.owners[sources]


def _inputs(head: Head, block: Block) -> Array:
    assert head.recode is not None
    numbers = head.recode(block.whole())
    if not numbers.shape[1] == head.width == len(owners_of(head.sources, block)):
        raise UnsupportedModel("its weights do not match its columns")
    return np.ascontiguousarray(dense(numbers).T)


def used_players(model: LinkedSum | None, game: Game) -> Array:
    """A mask of the players that some split or coefficient reads. The rest are provably null."""
    used, block = np.full(len(game.players), model is None), game.background.pool
    if model is None:
        return used
    if model.trees is not None:
        owners = owners_of(model.trees.sources, block)
        tested = model.trees.joined("feature")[model.trees.joined("left") >= 0]
        used[owners[tested[tested < len(owners)]]] = True
    if model.terms is not None:
        used[owners_of(model.terms.sources, block)[model.terms.weights.any(axis=1)]] = True
    for head, _ in model.heads:
        used[owners_of(head.sources, block)] = True
    return used


class Sums:
    """A `LinkedSum` prepared for one game. Any mismatch raises `UnsupportedModel`."""

    def __init__(self, model: LinkedSum, game: Game) -> None:
        self.model, self.game = model, game
        pool = game.background.pool
        self.forest: Forest | None = None
        self.intercept: Array = np.zeros(1) + model.constant
        self._precision = _HEAD_PRECISION if model.heads else 1e-9
        if model.trees is not None:
            self.forest = Forest(model.trees, owners_of(model.trees.sources, pool))
            self.intercept = self.intercept + model.trees.intercept
            self._precision = max(model.trees.tolerance, _HEAD_PRECISION * bool(model.heads))
        self._origin = self._terms(pool.rows(np.zeros(1, np.intp)))
        self.pool = self.features(pool)
        # The model's rounding follows its largest partial sum, which may dwarf its scores.
        self._rounding = self._precision * np.abs(self.intercept)
        if model.terms is not None:
            self.intercept = self.intercept + model.terms.intercept + self._origin.sum(axis=(0, 1))
            types = (getattr(pool.data, "dtype", None), model.terms.weights.dtype)
            sizes = np.abs(self.pool.terms + self._origin).sum(axis=0).max(axis=0)
            sizes += np.abs(model.terms.intercept)
            self._rounding = self._rounding + (2e-6 if np.float32 in types else 1e-14) * sizes
        step = 1 + len(game.background) // _BACKGROUND_ROWS_CHECKED if model.is_plain else 1
        some = slice(None, None, step)
        # With a link or a head, these are the (rows, sums) of the whole background.
        self.checked = sums = self.predict(self.features(game.background.rows(some)))
        self._rounding = np.maximum(self._rounding, self._precision * np.abs(sums).max(axis=0))
        if model.link is not None:  # A library may round to float32 between the parts of a link.
            self._rounding = np.maximum(self._rounding, 1e-4 * sums.std(axis=0))
        self.check(sums, game.background.scores[some], "the background")
        self.weight_rounding = weight_rounding(game.background.weights)
        self.used = used_players(model, game)

    def _terms(self, block: Block) -> Array:
        linear = self.model.terms
        if linear is None:
            return np.zeros((0, len(block), len(self.intercept)))
        owners = owners_of(linear.sources, block)
        if len(owners) != len(linear.weights):
            raise UnsupportedModel("its coefficients do not match its columns")
        return player_terms(linear, block, owners, len(self.game.players))

    def features(self, block: Block) -> Features:
        tested = np.zeros((0, len(block))) if self.forest is None else self.forest.table(block)
        # Measured from one row, so that a constant column's term is exactly 0.
        terms = self._terms(block) - self._origin
        return Features(tested, terms, tuple(_inputs(head, block) for head, _ in self.model.heads))

    def predict(self, rows: Features) -> Array:
        """(rows, sums)."""
        pairs = zip(self.model.heads, rows.inputs, strict=True)
        heads = sum(head.predict(inputs.T) @ mix for (head, mix), inputs in pairs)
        return np.asarray(self.without_heads(rows) + heads)

    def without_heads(self, rows: Features) -> Array:
        leaves = 0.0 if self.forest is None else sum_of_leaves(self.forest, rows.tested)
        return np.asarray(self.intercept + rows.terms.sum(axis=0) + leaves)

    def outputs(self, sums: Array) -> Array:
        """(rows, outputs) from (rows, sums)."""
        link = self.model.link
        return self.game.encoder.model.both_classes(sums if link is None else link(sums.T).T)

    def rounding(self, sums: Array) -> Array:
        """How far the model's own arithmetic may take these (rows, sums)."""
        return np.asarray(np.maximum(self._rounding, self._precision * np.abs(sums)))

    def tolerance(self, sums: Array) -> Array:
        """(rows, outputs): how far rounding, in these sums and the link, moves the outputs."""
        outputs, rounding = self.outputs(sums), self.rounding(sums)
        relative = 1e-9 if self.model.link is None else 1e-5
        total = relative * np.maximum(np.abs(outputs), self.game.magnitudes)
        for step in np.eye(sums.shape[1]):
            moved = [self.outputs(sums + sign * step * rounding) for sign in (-1, 1)]
            total += np.abs(np.array(moved) - outputs).max(axis=0)
        return np.asarray(total)

    def check(self, sums: Array, scores: Array, where: str) -> None:
        """Compare with the model's own `scores` for the same rows."""
        outputs = self.outputs(sums)
        if outputs.shape != scores.shape:
            raise UnsupportedModel("as read, it has other outputs than its own predict")
        gap = np.abs(outputs - scores)
        if not (gap <= self.tolerance(sums)).all():
            problem = f"differs from its own predict by {gap.max():.2g} on {where}"
            raise UnsupportedModel(f"as read, it {problem}")

    def check_masked_samples(self, batch: Batch) -> None:
        rng, size = np.random.default_rng(0), min(32 * len(batch), _MASKED_SAMPLES_CHECKED)
        background = self.game.background
        own = batch.rows.rows(rng.integers(len(batch), size=size))
        both = own.then(background.rows(rng.integers(len(background), size=size)))
        absent = rng.random((len(self.game.players), size)) < rng.random(size)
        mixed = both.mix((np.arange(size) + size * absent).__getitem__, size)
        scores = self.game.encoder.predict_mixed(mixed)
        self.check(self.predict(self.features(mixed)), scores, "mixed rows")


class Weighted:
    """The exact values of the trees and terms, against the background or its rows reweighted."""

    def __init__(self, sums: Sums, weights: Array | None = None) -> None:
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
