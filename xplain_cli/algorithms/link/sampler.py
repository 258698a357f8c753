"""Shapley values of g(f(x)), where f is a few sums of trees or terms and the link g is cheap.

Rescaling f's values to g's units gives other numbers, so the true game is sampled. A draw is a
background row b and a permutation, which is walked forward and in reverse (antithetic permutation
sampling: Mitchell and others, JMLR 2022). With Δ_j the mean of player j's two steps,

    φ_j = Σ_b w(x, b) φ_j(f; x, b) + mean over draws of (Δ_j g(f) − w(x, b) Δ_j f).

The first part is exact; see `control_variate`. Every row gets the same draws, which `steps` walks
for many rows at once, so a row's result does not depend on the others. Rows stop one by one.

Arrays hold the explained rows along their last axis while they are being sampled.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import (
    Algorithm,
    Attribution,
    Offer,
    Problem,
    in_threads,
    with_totals,
)
from xplain_cli.algorithms.fallback import report_fallback
from xplain_cli.algorithms.form import CheckedForm, used_players
from xplain_cli.algorithms.link.control_variate import ExactPart, mean_slopes, stratify
from xplain_cli.algorithms.link.leaf_sets import LANES
from xplain_cli.algorithms.link.moments import RunningSums
from xplain_cli.algorithms.link.paths import Paths
from xplain_cli.algorithms.link.steps import Draws, KnownRows, Steps
from xplain_cli.algorithms.sampling.background_error import from_repeats
from xplain_cli.algorithms.sampling.reference import game_and_rule
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress
from xplain_cli.core.text import amount
from xplain_cli.core.uncertainty import GROUPS, Uncertainty
from xplain_cli.games.game import Batch
from xplain_cli.models.trees import UnsupportedModel

_MOST_LEAVES = 2_000_000
_MOST_INPUTS = 50_000_000
_FIRST_DRAWS = 2 * GROUPS
# With few players, steps take few distinct values, and a short first round can miss the large one.
_FIRST_EVALUATIONS = 1200
_MOST_BLOCKS = 4096
_BLOCKS_AHEAD = 8
_GROWTH = 0.15
_BLOCKS_FOR_BACKGROUND_ERROR = 6


def offer(problem: Problem) -> Offer | None:
    """A fixed or tiny budget of model rows goes further with the model-agnostic sampler."""
    form, game, options = problem.form, problem.samples.game, problem.options
    if form is None or form.is_plain or options.error == 0 or not used_players(form, game).any():
        return None
    if form.trees is not None and len(form.trees.joined("left")) > 2 * _MOST_LEAVES:
        report_fallback(UnsupportedModel(f"it has over {amount(_MOST_LEAVES)} leaves"))
        return None
    if (options.max_evals or np.inf) < 2 * _FIRST_DRAWS * len(game.players):
        return None
    costs = cost.of_link_sampling(game, form)
    inputs = len(game.background) * sum(head.width for head, _ in form.heads)
    if form.heads and (inputs > _MOST_INPUTS or costs[1] > 2 * cost.of_sampling(game, None)[1]):
        return None
    return Offer(LinkSampler.name, partial(LinkSampler, problem), *costs, compiled=True)


class LinkSampler(Algorithm):
    name = "sample"
    reads_form = True

    def __init__(self, problem: Problem) -> None:
        assert problem.form is not None
        game, rule = game_and_rule(problem)
        self.game = game.materialised()
        background = self.game.background
        self._rule = rule
        self._form = CheckedForm(problem.form, self.game)
        self._paths = Paths(self._form)
        starts, shares = self._paths.starts, background.shares
        self._stratum, self._centres = stratify(starts, background.weights)
        self._exact = ExactPart(self._form, self._paths, self._stratum)
        self._lowest, self._highest = background.scores.min(axis=0), background.scores.max(axis=0)
        self._spread = np.sqrt(shares @ (starts - shares @ starts) ** 2)
        self._steps = Steps(self._paths, self._form.link, shares, self._stratum, rule.seed)
        self._evaluations_per_block = 2 * max(self._paths.players - 1, 1) * GROUPS

    def uncompiled_seconds(self, rows: int, outputs: int, background_error: bool) -> float:
        exact = sum(each.uncompiled_seconds(rows) for each in self._exact.strata)
        return len(self._form.intercept) * exact + self._paths.uncompiled_seconds(rows)

    def expect_single_rows(self) -> None:
        for each in self._exact.strata:
            each.expect_single_rows()

    def explain(self, batch: Batch, outputs: Array, background_error: bool) -> Attribution:
        rows = self._checked(batch, outputs)
        units = self._steps.unit * self._form.output_map.sign[outputs]
        predictions = np.take_along_axis(batch.predictions, outputs, axis=1)
        totals = (predictions - self.baseline[outputs]) / units
        ranges = np.maximum(self._highest[outputs], predictions)
        ranges -= np.minimum(self._lowest[outputs], predictions)
        values, error, blocks, converged = self._sample(batch, rows, totals.T, ranges)
        errors = [error, self._background_error(rows, values)] if background_error else [error]
        errors = [
            Uncertainty(self._restored(v, units**2), self._restored(r, units[:, :, None]))
            for v, r in errors
        ]
        spent = blocks * self._evaluations_per_block
        # Where the draws' totals hardly vary, the regression on them has left a little noise.
        return Attribution(
            self._restored(with_totals(values, totals), units), spent, converged, *errors
        )

    def _checked(self, batch: Batch, outputs: Array) -> KnownRows:
        checked = self._form.check(batch)
        ends = self._paths.ends(checked)
        wanted = self._form.output_map.index[outputs].T
        slopes = mean_slopes(self._form.link, ends.sums.T, self._centres, self._spread)
        slopes = np.take_along_axis(slopes, wanted[None, :, None], axis=1).astype(np.float32)
        return KnownRows(checked.features, ends, wanted, slopes)

    def _restored(self, array: Array, factors: Array) -> Array:
        """Scale (..., players) values, and add a zero for each player that the model ignores."""
        used = self._form.used
        array = array * factors[..., None].astype(array.dtype)
        return array if used.all() else np.asarray(array.take(used.cumsum() - 1, axis=-1) * used)

    def _exact_part(self, rows: KnownRows, threads: int) -> Array:
        """(c, players, rows): the mean of the control variate."""
        values = self._exact.shapley(rows.features, rows.ends, threads) / self._steps.unit
        total = np.zeros((len(rows.wanted), self._paths.players, rows.wanted.shape[1]))
        for stratum, index in np.ndindex(values.shape[:2]):
            total += rows.slopes[index, :, stratum, None] * values[stratum, index].T
        return total

    @cached_property
    def _rounds(self) -> list[int]:
        """The blocks of draws made by the end of each round. They are the same for every row."""
        budget, per_block = self._rule.max_evals, self._evaluations_per_block
        most = _MOST_BLOCKS if budget is None else budget // per_block
        ends = [max(_FIRST_DRAWS // GROUPS, min(most, _FIRST_EVALUATIONS // per_block))]
        while ends[-1] < most:
            ends.append(min(most, ends[-1] + min(int(np.ceil(_GROWTH * ends[-1])), 128)))
        return ends

    def _sample(
        self, batch: Batch, rows: KnownRows, totals: Array, ranges: Array
    ) -> tuple[Array, Uncertainty, Array, Array]:
        """Returns (rows, c, players) values, their errors, and each row's blocks and success."""
        (outputs, size), players, unit = rows.wanted.shape, self._paths.players, self._steps.unit
        exact, rounds = self._exact_part(rows, batch.threads), self._rounds
        values, variances = np.zeros((2, size, outputs, players))
        replicates = np.zeros((size, outputs, GROUPS, players), np.float32)
        blocks, converged = np.zeros(size, np.int64), np.zeros(size, bool)
        # Rows of one class go together, which makes their output quicker to pick.
        active = rows.wanted[0].argsort(kind="stable")
        moments = RunningSums.zeros(outputs, players, len(self._padded(active)))
        ahead = self._steps_ahead(rows, rounds) if size == 1 else None
        for done, end in pairwise([0, *rounds]):
            lanes = self._padded(active)
            if ahead is None:
                add = partial(
                    self._add_round, rows, lanes, moments, self._steps.draw(done, end - done), done
                )
                list(in_threads(add, self._parts(len(lanes), batch.threads), batch.threads))
            else:
                with np.errstate(all="ignore"):
                    for block, groups, residuals in ahead:
                        moments.add(block, groups, residuals)
                        if (block + 1, groups.stop) == (end, GROUPS):
                            break
            *found, shares = moments.estimate(end, exact[..., lanes], totals[:, lanes])
            value, variance = (np.moveaxis(each, 2, 0)[: len(active)] for each in found)
            if not np.isfinite(variance).all():
                raise UnsupportedModel("its link gives no number for some mixed rows")
            scales = (ranges[active], np.array(1e-7 * unit))
            close = self._rule.shortfall(value * unit, variance * unit**2, *scales) <= 1
            values[active], variances[active] = value, variance
            blocks[active], converged[active] = end, close
            stopping = close | (end == rounds[-1])
            leaving, staying = np.flatnonzero(stopping), np.flatnonzero(~stopping)
            final = moments.rows(leaving).replicates(end, shares[..., leaving])
            replicates[active[leaving]] = np.moveaxis(final, 3, 0)
            if not len(staying):
                break
            if len(leaving):
                active, moments = active[staying], moments.rows(self._padded(staying))
            if batch.shows_progress:
                progress("Explaining", size - len(active), size)
        return values, Uncertainty(variances, replicates), blocks, converged

    def _steps_ahead(
        self, rows: KnownRows, rounds: list[int]
    ) -> Iterator[tuple[int, slice, Array]]:
        """One row's steps. Short rounds go several at a time, unless draws are costly."""
        first, drawn = 0, []
        for done, end in pairwise([0, *rounds]):
            drawn.append(self._steps.draw(done, end - done))
            if end - first >= _BLOCKS_AHEAD or end == rounds[-1] or self._paths.heads:
                joined = Draws(*map(np.concatenate, zip(*drawn, strict=True)))
                yield from self._steps.of(rows, np.zeros(2, np.intp), joined, first)
                first, drawn = end, []

    def _parts(self, lanes: int, threads: int) -> list[slice]:
        """Cut a whole number of vectors into even runs, enough for the threads."""
        vectors = -(-lanes // LANES)
        parts = min(vectors, -(-lanes // (self._paths.lanes * threads)) * threads)
        return [slice(*ends) for ends in pairwise(np.arange(parts + 1) * vectors // parts * LANES)]

    def _add_round(
        self,
        rows: KnownRows,
        lanes: Array,
        moments: RunningSums,
        draws: Draws,
        done: int,
        part: slice,
    ) -> None:
        own = moments.rows(part)
        with np.errstate(all="ignore"):  # The caller looks for NaN.
            for block, groups, residuals in self._steps.of(rows, lanes[part], draws, done):
                own.add(block, groups, residuals)

    def _background_error(self, rows: KnownRows, values: Array) -> Uncertainty:
        """From plain steps, along two permutations for each of some background rows."""
        rows, background = rows._replace(slopes=rows.slopes[:0]), self.game.background
        others, weights, orders = self._steps.draw(_MOST_BLOCKS, _BLOCKS_FOR_BACKGROUND_ERROR)
        again = self._steps.draw(_MOST_BLOCKS + 1, _BLOCKS_FOR_BACKGROUND_ERROR).orders
        ones, parts = np.ones(others.shape), []

        def steps(index: Array, permutations: Array) -> Array:
            runs = self._steps.of(rows, self._padded(index), Draws(others, ones, permutations), 0)
            return np.moveaxis(np.hstack([run for *_, run in runs]), 3, 0)[: len(index)].copy()

        for index in np.split(np.arange(len(values)), range(2 * LANES, len(values), 2 * LANES)):
            first, second = steps(index, orders), steps(index, again)
            parts.append(from_repeats(first, second, values[index], weights.ravel(), background))
        return Uncertainty(*map(np.concatenate, zip(*parts, strict=True)))

    def _padded(self, index: Array) -> Array:
        """Repeat the last row, up to a whole number of vectors."""
        vector = 2 if len(index) == 1 else self._paths.vector
        return index.take(np.arange(len(index) + -len(index) % vector), mode="clip")
