"""Shapley values of g(f(x)), where f is a few sums of trees or terms and the link g is cheap.

Rescaling f's values to g's units gives other numbers, so the true game is sampled. A draw is a
background row b and a permutation, which is walked forward and in reverse (antithetic permutation
sampling: Mitchell and others, JMLR 2022). With Δ_j the mean of player j's two steps,

    φ_j = Σ_b w(x, b) φ_j(f; x, b) + mean over draws of (Δ_j g(f) − w(x, b) Δ_j f).

The first part is exact; see `control_variate`. Every row gets the same draws, which `paths` walks
for many rows at once, so a row's result does not depend on the others. Rows stop one by one.

Arrays hold the explained rows along their last axis while they are being sampled.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from xplain_cli.algorithms.base import Algorithm, Attribution, in_threads
from xplain_cli.algorithms.link.control_variate import mean_slopes, stratify
from xplain_cli.algorithms.link.paths import LANES, Paths
from xplain_cli.algorithms.sampling.background_error import from_repeats
from xplain_cli.algorithms.sampling.stopping import StoppingRule
from xplain_cli.algorithms.sums import Features, Sums
from xplain_cli.arrays import Array, systematic_sample
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.sums import LinkedSum
from xplain_cli.models.trees import UnsupportedModel
from xplain_cli.uncertainty import GROUPS, Uncertainty

FIRST_DRAWS = 3 * GROUPS
_MOST_DRAWS = 2048 * GROUPS
_GROWTH = 1.2
_DRAWS_FOR_BACKGROUND_ERROR = 8 * GROUPS
_FLOOR = 1.0  # A step too rare to have been drawn is worth about one draw's share of a typical one.
_WIDENING = 1.0


class LinkSampler(Algorithm):
    name = "sample"

    def __init__(self, model: LinkedSum, game: Game, rule: StoppingRule) -> None:
        assert model.link is not None
        background = game.background.materialised()
        self.game, self._link, self._rule = replace(game, background=background), model.link, rule
        self._sums = Sums(model, self.game)
        self._players = int(self._sums.used.sum())
        self._paths = Paths(self._sums, GROUPS)
        starts = self._paths.starts
        self._sums.check(starts, background.scores, "the background")
        self._stratum, self._centres = stratify(starts, background.weights)
        self._spread = np.sqrt(background.shares @ (starts - background.shares @ starts) ** 2)
        scores = self._link(starts.T)
        self._mirrored = len(scores) < background.scores.shape[1]
        # Sampling is in float32, in this unit.
        self._unit = float(np.abs(scores).max()) or 1.0
        if not 1e-25 < self._unit < 1e25:
            raise UnsupportedModel("its outputs are too large or too small for single precision")
        # Rows with unusual scores carry most of the variance, so they are drawn more often.
        distance = np.abs(scores - (scores @ background.shares)[:, None]).max(axis=0)
        self._chances = background.shares * (1 + distance / (background.shares @ distance or 1.0))
        self._chances /= self._chances.sum()
        self._by_score = np.lexsort((starts[:, 0], self._stratum))
        self._evaluations_per_draw = 2 * max(self._players - 1, 1)

    def tolerance(self, predictions: Array) -> Array:
        return np.full(predictions.shape, np.inf)  # Each row was checked before it was sampled.

    def explain(self, batch: Batch, outputs: Array, background_error: bool) -> Attribution:
        self._sums.check_masked_samples(batch)
        rows = self._sums.features(batch.rows)
        ends = self._sums.predict(rows)
        self._sums.check(ends, batch.predictions, "the explained rows")
        wanted = np.zeros_like(outputs) if self._mirrored else outputs
        slopes = mean_slopes(self._link, ends, self._centres, self._spread)
        slopes = np.take_along_axis(slopes, wanted.T[None, :, None], axis=1)
        slopes = (slopes / self._unit).astype(np.float32)
        exact = self._exact_part(rows, slopes, batch.threads)
        predictions = np.take_along_axis(batch.predictions, outputs, axis=1)
        scores, signs = (
            self.game.background.scores,
            np.where(self._mirrored & (outputs == 0), -1, 1),
        )
        totals = (predictions - self.baseline[outputs]) * signs / self._unit
        ranges = np.maximum(scores.max(axis=0)[outputs], predictions)
        ranges -= np.minimum(scores.min(axis=0)[outputs], predictions)
        found = self._sample(rows, wanted, slopes, exact, totals, ranges, batch.threads)
        values, variances, replicates, draws, converged = found
        errors = [Uncertainty(variances, replicates)]
        if background_error:
            errors.append(self._background_error(rows, wanted, values))

        def restore(array: Array, factor: Array) -> Array:
            """In the output's units, and with a zero for each player that the model ignores."""
            whole = np.zeros((*array.shape[:-1], len(self._sums.used)), array.dtype)
            whole[..., self._sums.used] = array * factor.reshape(
                *factor.shape, *[1] * (array.ndim - 2)
            )
            return whole

        unit = signs * self._unit
        errors = [
            Uncertainty(restore(e.variances, unit**2), restore(e.replicates, unit)) for e in errors
        ]
        return Attribution(
            restore(values, unit), draws * self._evaluations_per_draw, converged, *errors
        )

    def _exact_part(self, rows: Features, slopes: Array, threads: int) -> Array:
        """(rows, c, players): the mean of the control variate."""
        background = self.game.background
        total = np.zeros((slopes.shape[3], slopes.shape[1], self._players))
        for stratum in range(len(self._centres)):
            weights = background.weights * (self._stratum == stratum)
            share = weights.sum() / background.weights.sum()
            for index, slope in enumerate(slopes[:, :, stratum]):
                values = self._sums.shapley(rows, index, weights, threads)[:, self._sums.used]
                total += slope.T[:, :, None] * (share * values[:, None])
        return total

    def _draws(self, stream: int, size: int) -> tuple[Array, Array, Array]:
        """Background rows, their importance weights and permutations, in blocks of `GROUPS`."""
        rng = np.random.default_rng([self._rule.seed, stream])
        places = systematic_sample(self._chances[self._by_score], size, rng)
        others = self._by_score[places].reshape(-1, GROUPS)
        weights = self.game.background.shares[others] / self._chances[others]
        return others, weights, self._permutations(rng, size)

    def _permutations(self, rng: np.random.Generator, size: int) -> Array:
        orders = np.tile(np.arange(self._players, dtype=np.int32), (size, 1))
        return rng.permuted(orders, axis=1).reshape(-1, GROUPS, self._players)

    def _blocks(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Split rows into blocks: each as it is, and padded to a whole number of vectors."""
        for start in range(0, len(rows), self._paths.lanes):
            some = rows[start : start + self._paths.lanes]
            yield some, np.resize(some, -(-len(some) // LANES) * LANES)

    def _rounds(self) -> Iterator[tuple[int, int]]:
        """The draws made before and after each round. It is the same for every row."""
        budget = self._rule.max_evals
        most = _MOST_DRAWS if budget is None else budget // self._evaluations_per_draw
        most, ends = most // GROUPS * GROUPS, [0, FIRST_DRAWS]
        while ends[-1] < most:
            more = min((_GROWTH - 1) * ends[-1], _MOST_DRAWS // 16)
            ends.append(min(most, ends[-1] + int(np.ceil(more / GROUPS)) * GROUPS))
        return pairwise(ends)

    def _sample(
        self,
        rows: Features,
        wanted: Array,
        slopes: Array,
        exact: Array,
        totals: Array,
        ranges: Array,
        threads: int,
    ) -> tuple[Array, ...]:
        """Returns values, variances, replicates, and each row's draws and whether it converged."""
        size, shape = len(exact), exact.shape
        values, variances = np.zeros((2, *shape))
        draws, converged = np.zeros(size, np.int64), np.zeros(size, bool)
        noise = np.array(1e-7 * self._unit)
        # The residuals so far: their sums by group, squares, and products with their total.
        by_group = np.zeros((*shape[:2], GROUPS, shape[2]), np.float32)
        squares, products = np.zeros((2, *shape))
        for done, end in self._rounds():
            sample = self._draws(done, end - done)

            def advance(block: tuple[Array, Array], sample: Any = sample, end: int = end) -> None:
                some, padded = block
                found = self._tally(rows.take(padded), wanted[padded], slopes[..., padded], sample)
                for total, more in zip((by_group, squares, products), found, strict=True):
                    total[some] += np.moveaxis(more[..., : len(some)], -1, 0)
                moments = (by_group[some].sum(axis=2, dtype=float), squares[some], products[some])
                values[some], variances[some] = _estimate(exact[some], totals[some], end, *moments)
                errors = variances[some] * self._unit**2
                shortfall = self._rule.shortfall(
                    values[some] * self._unit, errors, ranges[some], noise
                )
                draws[some], converged[some] = end, shortfall <= 1

            for _ in in_threads(advance, self._blocks(np.flatnonzero(~converged)), threads):
                pass
            if converged.all():
                break
        counts = draws[:, None, None]
        replicates = by_group - by_group.mean(axis=2, keepdims=True)
        share = _share_of_total(by_group.sum(axis=2, dtype=float) / counts, products / counts)
        replicates -= share[:, :, None] * replicates.sum(axis=3, keepdims=True)
        replicates /= counts[..., None]
        return values, variances, replicates, draws, converged

    def _tally(
        self, rows: Features, wanted: Array, slopes: Array, sample: Any
    ) -> tuple[Array, ...]:
        """One round for a block: (c, groups, players, rows) sums, and two of (c, players, rows)."""
        walk, shape = self._paths.to(rows), (wanted.shape[1], self._players, len(wanted))
        by_group = np.zeros((shape[0], GROUPS, *shape[1:]), np.float32)
        squares, products = np.zeros((2, *shape))
        for others, weights, orders in zip(*sample, strict=True):
            own = slopes[:, :, self._stratum[others]]
            residuals = self._steps(walk(others, orders), orders, wanted, own, weights)
            by_group += residuals
            squares += np.einsum("cgpr,cgpr->cpr", residuals, residuals)
            products += np.einsum("cgpr,cgr->cpr", residuals, residuals.sum(axis=2))
        return by_group, squares, products

    def _steps(
        self, levels: Array, orders: Array, wanted: Array, slopes: Array | None, weights: Array
    ) -> Array:
        """(c, draws, players, rows): each player's step in g(f), less that in `slopes` times f."""
        scores = self._link(levels)
        # The reverse walk, read backwards, holds the complements of the forward walk's coalitions.
        odd = _select(scores[:, 0] - scores[:, 1, :, ::-1], wanted)
        if slopes is not None:
            for (forward, reverse), slope in zip(levels, slopes * self._unit, strict=True):
                odd -= (forward - reverse[:, ::-1]) * slope[:, :, None]
        steps = odd[:, :, 1:] - odd[:, :, :-1]
        steps *= (weights / (2 * self._unit)).astype(np.float32)[:, None, None]
        places = orders.argsort(axis=1) + self._players * np.arange(len(orders))[:, None]
        return steps.reshape(len(steps), -1, steps.shape[3]).take(places, axis=1)

    def _background_error(self, rows: Features, wanted: Array, values: Array) -> Uncertainty:
        others, weights, orders = self._draws(1, _DRAWS_FOR_BACKGROUND_ERROR)
        again = self._permutations(np.random.default_rng([self._rule.seed, 2]), others.size)
        parts = []
        for some, padded in self._blocks(np.arange(len(values))):
            walk, ones = self._paths.to(rows.take(padded)), np.ones(GROUPS)
            steps = [
                self._steps(walk(other, order), order, wanted[padded], None, ones)
                for each in (orders, again)
                for other, order in zip(others, each, strict=True)
            ]
            first, second = np.split(np.moveaxis(np.hstack(steps), 3, 0)[: len(some)], 2, axis=2)
            background = self.game.background
            parts.append(from_repeats(first, second, values[some], weights.ravel(), background))
        variances, replicates = zip(*parts, strict=True)
        return Uncertainty(np.concatenate(variances), np.concatenate(replicates))


def _select(scores: Array, wanted: Array) -> Array:
    """From (outputs, ..., rows), the (rows, c) outputs that are wanted, as (c, ..., rows)."""
    if (wanted == np.arange(len(scores))).all() and wanted.shape[1] == len(scores):
        return scores
    chosen = scores[wanted[0]]
    for place, column in enumerate(wanted.T):
        for output in np.setdiff1d(column, column[0]):
            np.copyto(chosen[place], scores[output], where=column == output)
    return np.asarray(chosen)


def _share_of_total(means: Array, products: Array) -> Array:
    """Each player's regression coefficient on the draws' totals. These add up to 1."""
    covariances = products - means * means.sum(axis=-1, keepdims=True)
    variance = covariances.sum(axis=-1, keepdims=True)
    usable = variance > 1e-3 * np.abs(covariances).sum(axis=-1, keepdims=True)
    return np.asarray(covariances * usable / np.where(usable, variance, 1))


def _estimate(
    exact: Array, totals: Array, draws: int, sums: Array, squares: Array, products: Array
) -> tuple[Array, Array]:
    """Values and variances. The true total is known, so it is a second control variate."""
    means, products = sums / draws, products / draws
    share = _share_of_total(means, products)
    values = exact + means
    values -= share * (values.sum(axis=-1) - totals)[..., None]
    explained = share * (products - means * means.sum(axis=-1, keepdims=True))
    variances = np.maximum(squares / draws - means**2 - explained, 0) / (draws - 2)
    variances += _FLOOR * variances.mean(axis=-1, keepdims=True) / draws
    return values, _WIDENING**2 * variances
