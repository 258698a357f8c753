"""Shapley values of g(f(x)), where f is a few sums of trees or terms and the link g is cheap.

Rescaling f's values to g's units gives other numbers, so the true game is sampled. A draw is a
background row b and a permutation, which is walked forward and in reverse (antithetic permutation
sampling: Mitchell and others, JMLR 2022). With Δ_j the mean of player j's two steps,

    φ_j = Σ_b w(x, b) φ_j(f; x, b) + mean over draws of (Δ_j g(f) − w(x, b) Δ_j f).

The first part is exact; see `control_variate`. Every row gets the same draws, which `paths` walks
for many rows at once, so a row's result does not depend on the others. Rows stop one by one.

Arrays hold the explained rows along their last axis while they are being sampled.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.base import Algorithm, Attribution, in_threads
from xplain_cli.algorithms.link.control_variate import mean_slopes, stratify
from xplain_cli.algorithms.link.leaf_sets import LANES
from xplain_cli.algorithms.link.moments import Moments
from xplain_cli.algorithms.link.paths import Paths
from xplain_cli.algorithms.sampling.background_error import from_repeats, importance
from xplain_cli.algorithms.sampling.stopping import StoppingRule
from xplain_cli.algorithms.sums import Features, Sums
from xplain_cli.arrays import Array, stratified_sample
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.sums import LinkedSum
from xplain_cli.models.trees import UnsupportedModel
from xplain_cli.uncertainty import GROUPS, Uncertainty

FIRST_DRAWS = 2 * GROUPS
_MOST_BLOCKS = 4096
_GROWTH = 0.15
_BLOCKS_FOR_BACKGROUND_ERROR = 6


class _Rows(NamedTuple):
    """What is known of the explained rows before sampling."""

    features: Features
    ends: Array  # (sums, rows)
    wanted: Array  # (c, rows) the link's outputs to explain
    slopes: Array  # (sums, c, strata, rows)

    def take(self, index: Array) -> "_Rows":
        return _Rows(self.features.take(index), *(a.take(index, axis=-1) for a in self[1:]))


class _Draws(NamedTuple):
    others: Array  # (blocks, groups) background rows
    weights: Array  # (blocks, groups) their importance weights
    orders: Array  # (blocks, groups, players)


class LinkSampler(Algorithm):
    name = "sample"

    def __init__(self, model: LinkedSum, game: Game, rule: StoppingRule) -> None:
        assert model.link is not None
        background = game.background.materialised()
        self.game, self._link, self._rule = replace(game, background=background), model.link, rule
        self._sums = Sums(model, self.game)
        self._players = int(self._sums.used.sum())
        self._evaluations_per_block = 2 * max(self._players - 1, 1) * GROUPS
        self._paths = Paths(self._sums)
        starts = self._paths.starts
        self._sums.check(starts, background.scores, "the background")
        self._stratum, self._centres = stratify(starts, background.weights)
        self._spread = np.sqrt(background.shares @ (starts - background.shares @ starts) ** 2)
        scores = self._link(starts.T)
        self._mirrored = len(scores) < background.scores.shape[1]
        self._unit = float(np.abs(scores).max()) or 1.0  # for sampling, which is in float32
        if not 1e-25 < self._unit < 1e25:
            raise UnsupportedModel("its outputs are too large or too small for single precision")
        self._chances = importance(scores.T, background.shares)
        self._by_score = np.lexsort((starts[:, 0], self._stratum))

    def tolerance(self, predictions: Array) -> Array:
        return np.full(predictions.shape, np.inf)  # Each row was checked before it was sampled.

    def explain(self, batch: Batch, outputs: Array, background_error: bool) -> Attribution:
        self._sums.check_masked_samples(batch)
        features = self._sums.features(batch.rows)
        ends = self._sums.predict(features)
        self._sums.check(ends, batch.predictions, "the explained rows")
        # Two classes may share one output. The first's values are then the second's, negated.
        wanted = (np.zeros_like(outputs) if self._mirrored else outputs).T
        units = self._unit * np.where(self._mirrored & (outputs == 0), -1, 1)
        slopes = mean_slopes(self._link, ends, self._centres, self._spread)
        slopes = np.take_along_axis(slopes, wanted[None, :, None], axis=1).astype(np.float32)
        rows = _Rows(features, ends.T, wanted, slopes)
        scores = self.game.background.scores
        predictions = np.take_along_axis(batch.predictions, outputs, axis=1)
        totals = (predictions - self.baseline[outputs]) / units
        ranges = np.maximum(scores.max(axis=0)[outputs], predictions)
        ranges -= np.minimum(scores.min(axis=0)[outputs], predictions)
        values, error, blocks, converged = self._sample(rows, totals.T, ranges, batch.threads)
        errors = [error, self._background_error(rows, values)] if background_error else [error]
        errors = [
            Uncertainty(self._widened(v, units**2), self._widened(r, units[:, :, None]))
            for v, r in errors
        ]
        spent = blocks * self._evaluations_per_block
        return Attribution(self._widened(values, units), spent, converged, *errors)

    def _widened(self, array: Array, factors: Array) -> Array:
        """Scale (..., players) values, and add a zero for each player that the model ignores."""
        used = self._sums.used
        array = array * factors[..., None].astype(array.dtype)
        return array if used.all() else np.asarray(array.take(used.cumsum() - 1, axis=-1) * used)

    def _exact_part(self, rows: _Rows, threads: int) -> Array:
        """(c, players, rows): the mean of the control variate."""
        values = self._paths.shapley(rows.features, self._stratum, threads)
        # Rounded, since the order of their sums varies with the size of the job.
        grid = (
            2.0**-28
            * (self._spread + 1e-3 * np.abs(self._centres).max(axis=0) + 1e-30)[:, None, None]
        )
        values = np.round(values / grid) * (grid / self._unit)
        total = np.zeros((len(rows.wanted), self._players, rows.wanted.shape[1]))
        for stratum, index in np.ndindex(values.shape[:2]):
            total += rows.slopes[index, :, stratum, None] * values[stratum, index].T
        return total

    def _draws(self, stream: int, blocks: int) -> _Draws:
        rng = np.random.default_rng([self._rule.seed, stream])
        places = stratified_sample(self._chances[self._by_score], (blocks, GROUPS), rng)
        others = self._by_score[places]
        orders = np.tile(np.arange(self._players, dtype=np.int32), (blocks, GROUPS, 1))
        weights = self.game.background.shares[others] / self._chances[others]
        return _Draws(others, weights, rng.permuted(orders, axis=2))

    def _rounds(self) -> list[int]:
        """The blocks of draws made by the end of each round. They are the same for every row."""
        budget, ends = self._rule.max_evals, [FIRST_DRAWS // GROUPS]
        most = _MOST_BLOCKS if budget is None else budget // self._evaluations_per_block
        while ends[-1] < most:
            ends.append(min(most, ends[-1] + min(int(np.ceil(_GROWTH * ends[-1])), 128)))
        return ends

    def _sample(
        self, rows: _Rows, totals: Array, ranges: Array, threads: int
    ) -> tuple[Array, Uncertainty, Array, Array]:
        """Returns (rows, c, players) values, their errors, and each row's blocks and success."""
        exact, (outputs, size) = self._exact_part(rows, threads), rows.wanted.shape
        values, variances = np.zeros((2, size, outputs, self._players))
        replicates = np.zeros((size, outputs, GROUPS, self._players), np.float32)
        blocks, converged = np.zeros(size, np.int64), np.zeros(size, bool)
        # Rows of one class go together, which makes their output quicker to pick.
        active, count = _padded(rows.wanted[0].argsort(kind="stable")), size
        moments, rounds = Moments.zeros(outputs, self._players, len(active)), self._rounds()
        for done, end in pairwise([0, *rounds]):
            draws = self._draws(done, end - done)
            lanes = [
                (active[part], moments.rows(part)) for part in self._parts(len(active), threads)
            ]
            list(in_threads(partial(self._add_round, rows, done, draws), lanes, threads))
            *found, shares = moments.estimate(end, exact[..., active], totals[:, active])
            value, variance = (np.moveaxis(each, 2, 0)[:count] for each in found)
            scales = (ranges[active[:count]], np.array(1e-7 * self._unit))
            close = self._rule.shortfall(value * self._unit, variance * self._unit**2, *scales) <= 1
            stopping = close | (end == rounds[-1])
            leaving, staying = np.flatnonzero(stopping), np.flatnonzero(~stopping)
            these = active[leaving]
            values[these], variances[these] = value[leaving], variance[leaving]
            spread = moments.rows(leaving).replicates(end, shares[..., leaving])
            replicates[these], blocks[these], converged[these] = (
                np.moveaxis(spread, 3, 0),
                end,
                close[leaving],
            )
            if not (count := len(staying)):
                break
            if len(leaving):
                active, moments = active[_padded(staying)], moments.rows(_padded(staying))
        return values, Uncertainty(variances, replicates), blocks, converged

    def _parts(self, lanes: int, threads: int) -> list[slice]:
        """Cut a whole number of vectors into even runs, enough for the threads."""
        vectors = lanes // LANES
        parts = min(vectors, -(-lanes // (self._paths.lanes * threads)) * threads)
        return [slice(*ends) for ends in pairwise(np.arange(parts + 1) * vectors // parts * LANES)]

    def _add_round(
        self, rows: _Rows, done: int, draws: _Draws, lanes: tuple[Array, Moments]
    ) -> None:
        index, moments = lanes
        for block, groups, residuals in self._steps(rows, index, draws, True, done):
            moments.add(done + block, groups, residuals)

    def _steps(
        self, rows: _Rows, index: Array, draws: _Draws, controlled: bool, done: int
    ) -> Iterator[tuple[int, slice, Array]]:
        """Each player's weighted step in g(f), less the control variate's if it is `controlled`.

        Yields a block's number, a run of its draws, and (c, draws, players, rows) steps.
        """
        rows, in_all = rows.take(index), done * GROUPS + draws.others.size
        walk = self._paths.to(rows.features, rows.ends, len(np.unique(index)), in_all)
        select = _selector(rows.wanted)
        for block, (others, weights, orders) in enumerate(zip(*draws, strict=True)):
            factors = (weights / (2 * self._unit)).astype(np.float32)[:, None, None]
            slopes, places = rows.slopes[:, :, self._stratum[others], None], orders.argsort(axis=1)
            for run, levels in walk(others, orders):
                scores = select(self._link(levels))
                # Read backwards, the reverse walk holds the forward one's complements.
                odd = scores[:, 0] - scores[:, 1, :, ::-1]
                for (forward, reverse), slope in zip(
                    levels, slopes[: len(levels) * controlled], strict=False
                ):
                    odd -= (forward - reverse[:, ::-1]) * slope[:, run]
                steps = odd[:, :, 1:] - odd[:, :, :-1]
                steps *= factors[run]
                flat = places[run] + self._players * np.arange(steps.shape[1])[:, None]
                yield block, run, steps.reshape(len(steps), -1, steps.shape[3]).take(flat, axis=1)

    def _background_error(self, rows: _Rows, values: Array) -> Uncertainty:
        (others, weights, first), second = (
            self._draws(stream, _BLOCKS_FOR_BACKGROUND_ERROR) for stream in (2**32, 2**32 + 1)
        )
        twice = _Draws(
            np.tile(others, (2, 1)),
            np.ones((2 * len(others), GROUPS)),
            np.vstack([first, second.orders]),
        )
        parts = []
        for start in range(0, len(values), 2 * LANES):
            index = np.arange(start, min(start + 2 * LANES, len(values)))
            steps = np.hstack(
                [each for *_, each in self._steps(rows, _padded(index), twice, False, 0)]
            )
            halves = np.split(
                np.ascontiguousarray(np.moveaxis(steps, 3, 0)[: len(index)]), 2, axis=2
            )
            parts.append(
                from_repeats(
                    halves[0], halves[1], values[index], weights.ravel(), self.game.background
                )
            )
        return Uncertainty(*map(np.concatenate, zip(*parts, strict=True)))


def _padded(index: Array) -> Array:
    """Repeat the last row, up to a whole number of vectors."""
    return np.pad(index, (0, -len(index) % LANES), mode="edge")


def _selector(wanted: Array) -> Callable[[Array], Array]:
    """A function from (outputs, ..., rows) scores to the (c, ..., rows) that are `wanted`."""
    first = wanted[:, 0]
    others = [
        (c, out, own == out) for c, own in enumerate(wanted) for out in np.setdiff1d(own, own[0])
    ]

    def select(scores: Array) -> Array:
        chosen = (
            scores if np.array_equal(first, range(len(scores))) and not others else scores[first]
        )
        for place, output, mask in others:
            np.copyto(chosen[place], scores[output], where=mask)
        return chosen

    return select
