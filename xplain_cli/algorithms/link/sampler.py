"""Shapley values of g(f(x)), where f is a few sums of trees or terms and the link g is cheap.

Rescaling f's values to g's units gives other numbers, so the true game is sampled. A draw is a
background row b and a permutation, which is walked forward and in reverse (antithetic permutation
sampling: Mitchell and others, JMLR 2022). With Δ_j the mean of player j's two steps,

    φ_j = Σ_b w(x, b) φ_j(f; x, b) + mean over draws of (Δ_j g(f) − w(x, b) Δ_j f).

The first part is exact; see `control_variate`. Every row gets the same draws, which `steps` walks
for many rows at once, so a row's result does not depend on the others. Rows stop one by one.

Arrays hold the explained rows along their last axis while they are being sampled. A *block* is
`GROUPS` draws, and c is the number of outputs explained for each row.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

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
from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.core.feedback import progress
from xplain_cli.core.text import amount
from xplain_cli.core.uncertainty import GROUPS, Uncertainty
from xplain_cli.games.game import Batch
from xplain_cli.models.trees import UnsupportedModel

# A model past either of these goes to the model-agnostic sampler.
_MOST_LEAVES = 2_000_000
_MOST_INPUTS = 50_000_000  # background rows times the heads' inputs
_FIRST_DRAWS = 2 * GROUPS  # two for each stratum, the fewest that give a variance
# With few players, steps take few distinct values, and a short first round can miss the large one.
_FIRST_EVALUATIONS = 1200
_MOST_BLOCKS = 4096  # for one row, unless the user gives a budget
_BLOCKS_AHEAD = 8  # A lone row's short rounds are walked together, until they make so many blocks.
_GROWTH = 0.15  # Each round adds this share of the blocks so far,
_MOST_BLOCKS_PER_ROUND = 128  # but no more than these.
_BLOCKS_FOR_BACKGROUND_ERROR = 6


class _Sampled(NamedTuple):
    """What sampling found for a batch, in the unit of `Steps`."""

    values: FloatArray  # (rows, c, players)
    error: Uncertainty
    blocks: IndexArray  # (rows,) the blocks of draws that each row had
    converged: Mask  # (rows,) whether it came within the allowed error


def offer(problem: Problem) -> Offer | None:
    """Offer to sample a model that has a link or heads, or decline.

    A fixed or tiny budget of model rows goes further with the model-agnostic sampler.
    """
    form = problem.form
    game = problem.samples.game
    options = problem.options
    if form is None or form.is_plain or options.error == 0 or not used_players(form, game).any():
        return None
    if form.trees is not None and len(form.trees.joined("left")) > 2 * _MOST_LEAVES:
        report_fallback(UnsupportedModel(f"it has over {amount(_MOST_LEAVES)} leaves"))
        return None
    if (options.max_evals or np.inf) < 2 * _FIRST_DRAWS * len(game.players):
        return None
    costs = cost.of_link_sampling(game, form)
    if form.heads:
        inputs = len(game.background) * sum(head.width for head, _ in form.heads)
        if inputs > _MOST_INPUTS or costs.seconds > 2 * cost.of_sampling(game, None).seconds:
            return None
    return Offer(LinkSampler.name, partial(LinkSampler, problem), *costs, compiled=True)


class LinkSampler(Algorithm):
    """The `sample` method for a model whose form can be read."""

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
        starts = self._paths.starts
        shares = background.shares
        self._stratum, self._centres = stratify(starts, background.weights)
        self._exact = ExactPart(self._form, self._paths, self._stratum)
        self._lowest = background.scores.min(axis=0)
        self._highest = background.scores.max(axis=0)
        self._spread = np.sqrt(shares @ (starts - shares @ starts) ** 2)
        self._steps = Steps(self._paths, self._form.link, shares, self._stratum, rule.seed)
        self._evaluations_per_block = 2 * max(self._paths.players - 1, 1) * GROUPS

    def uncompiled_seconds(self, rows: int, outputs: int, background_error: bool) -> float:
        exact = sum(stratum.uncompiled_seconds(rows) for stratum in self._exact.strata)
        return len(self._form.intercept) * exact + self._paths.uncompiled_seconds(rows)

    def expect_single_rows(self) -> None:
        for stratum in self._exact.strata:
            stratum.expect_single_rows()

    def explain(self, batch: Batch, outputs: IndexArray, background_error: bool) -> Attribution:
        """Sample in the unit of `Steps`, and then scale the values and errors to the outputs'."""
        rows = self._checked(batch, outputs)
        units = self._steps.unit * self._form.output_map.sign[outputs]
        predictions = np.take_along_axis(batch.predictions, outputs, axis=1)
        totals = (predictions - self.baseline[outputs]) / units
        ranges = np.maximum(self._highest[outputs], predictions)
        ranges -= np.minimum(self._lowest[outputs], predictions)
        sampled = self._sample(batch, rows, totals.T, ranges)

        errors = [sampled.error]
        if background_error:
            errors.append(self._background_error(rows, sampled.values))
        errors = [
            Uncertainty(
                self._restored(variances, units**2), self._restored(replicates, units[:, :, None])
            )
            for variances, replicates in errors
        ]
        spent = sampled.blocks * self._evaluations_per_block
        # Where the draws' totals hardly vary, the regression on them has left a little noise.
        values = self._restored(with_totals(sampled.values, totals), units)
        return Attribution(values, spent, sampled.converged, *errors)

    def _checked(self, batch: Batch, outputs: IndexArray) -> KnownRows:
        """Check the form on these rows, and find their sums and the control variate's slopes."""
        checked = self._form.check(batch)
        ends = self._paths.ends(checked)
        wanted = self._form.output_map.index[outputs].T
        slopes = mean_slopes(self._form.link, ends.sums.T, self._centres, self._spread)
        slopes = np.take_along_axis(slopes, wanted[None, :, None], axis=1).astype(np.float32)
        return KnownRows(checked.features, ends, wanted, slopes)

    def _restored(self, array: FloatArray, factors: FloatArray) -> FloatArray:
        """Scale (..., players) values, and add a zero for each player that the model ignores."""
        used = self._form.used
        array = array * factors[..., None].astype(array.dtype)
        return array if used.all() else np.asarray(array.take(used.cumsum() - 1, axis=-1) * used)

    def _exact_part(self, rows: KnownRows, threads: int) -> FloatArray:
        """The (c, players, rows) mean of the control variate, which is known exactly."""
        values = self._exact.shapley(rows.features, rows.ends, threads) / self._steps.unit
        total = np.zeros((len(rows.wanted), self._paths.players, rows.wanted.shape[1]))
        for stratum, index in np.ndindex(values.shape[:2]):
            total += rows.slopes[index, :, stratum, None] * values[stratum, index].T
        return total

    @cached_property
    def _rounds(self) -> list[int]:
        """The blocks of draws made by the end of each round. They are the same for every row."""
        budget = self._rule.max_evals
        per_block = self._evaluations_per_block
        most = _MOST_BLOCKS if budget is None else budget // per_block
        ends = [max(_FIRST_DRAWS // GROUPS, min(most, _FIRST_EVALUATIONS // per_block))]
        while ends[-1] < most:
            more = min(int(np.ceil(_GROWTH * ends[-1])), _MOST_BLOCKS_PER_ROUND)
            ends.append(min(most, ends[-1] + more))
        return ends

    def _sample(
        self, batch: Batch, rows: KnownRows, totals: FloatArray, ranges: FloatArray
    ) -> _Sampled:
        """Draw in rounds, until each row is within the allowed error or the budget is spent.

        `totals` is (c, rows): what the values must add up to. `ranges` is (rows, c): those of the
        outputs.
        """
        outputs, size = rows.wanted.shape
        players = self._paths.players
        unit = self._steps.unit
        exact = self._exact_part(rows, batch.threads)
        rounds = self._rounds
        values, variances = np.zeros((2, size, outputs, players))
        replicates = np.zeros((size, outputs, GROUPS, players), np.float32)
        blocks = np.zeros(size, np.int64)
        converged = np.zeros(size, bool)
        # Rows of one class go together, which makes their output quicker to pick.
        active = rows.wanted[0].argsort(kind="stable")
        moments = RunningSums.zeros(outputs, players, len(self._padded(active)))
        ahead = self._steps_ahead(rows, rounds) if size == 1 else None
        for done, end in pairwise([0, *rounds]):
            lanes = self._padded(active)
            if ahead is None:
                draws = self._steps.draw(done, end - done)
                add = partial(self._add_round, rows, lanes, moments, draws, done)
                list(in_threads(add, self._parts(len(lanes), batch.threads), batch.threads))
            else:
                _add_up_to(end, ahead, moments)
            estimate = moments.estimate(end, exact[..., lanes], totals[:, lanes])
            round_values = np.moveaxis(estimate.values, 2, 0)[: len(active)]
            round_variances = np.moveaxis(estimate.variances, 2, 0)[: len(active)]
            if not np.isfinite(round_variances).all():
                raise UnsupportedModel("its link gives no number for some mixed rows")
            scales = (ranges[active], np.array(1e-7 * unit))
            is_close = (
                self._rule.shortfall(round_values * unit, round_variances * unit**2, *scales) <= 1
            )
            values[active] = round_values
            variances[active] = round_variances
            blocks[active] = end
            converged[active] = is_close

            # Rows that are done leave, and the others' sums close up.
            stopping = is_close | (end == rounds[-1])
            leaving = np.flatnonzero(stopping)
            staying = np.flatnonzero(~stopping)
            final = moments.rows(leaving).replicates(end, estimate.coefficients[..., leaving])
            replicates[active[leaving]] = np.moveaxis(final, 3, 0)
            if not len(staying):
                break
            if len(leaving):
                active = active[staying]
                moments = moments.rows(self._padded(staying))
            if batch.shows_progress:
                progress("Explaining", size - len(active), size)
        return _Sampled(values, Uncertainty(variances, replicates), blocks, converged)

    def _steps_ahead(
        self, rows: KnownRows, rounds: list[int]
    ) -> Iterator[tuple[int, slice, FloatArray]]:
        """Yield a lone row's steps for every round, as `Steps.of` does.

        Short rounds are walked several at a time, unless the model has heads, whose draws are
        costly.
        """
        first = 0
        drawn = []
        for done, end in pairwise([0, *rounds]):
            drawn.append(self._steps.draw(done, end - done))
            if end - first >= _BLOCKS_AHEAD or end == rounds[-1] or self._paths.heads:
                joined = Draws(*map(np.concatenate, zip(*drawn, strict=True)))
                yield from self._steps.of(rows, np.zeros(2, np.intp), joined, first)
                first = end
                drawn = []

    def _parts(self, lanes: int, threads: int) -> list[slice]:
        """Cut the lanes into slices of whole vectors, of about equal size and enough for the
        threads.
        """
        vectors = -(-lanes // LANES)
        parts = min(vectors, -(-lanes // (self._paths.lanes * threads)) * threads)
        return [slice(*ends) for ends in pairwise(np.arange(parts + 1) * vectors // parts * LANES)]

    def _add_round(
        self,
        rows: KnownRows,
        lanes: IndexArray,
        moments: RunningSums,
        draws: Draws,
        done: int,
        part: slice,
    ) -> None:
        """Walk one round's draws for the rows `lanes[part]`, and add their steps to `moments`."""
        part_moments = moments.rows(part)
        with np.errstate(all="ignore"):  # The caller looks for NaN.
            for block, groups, residuals in self._steps.of(rows, lanes[part], draws, done):
                part_moments.add(block, groups, residuals)

    def _background_error(self, rows: KnownRows, values: FloatArray) -> Uncertainty:
        """The error in (rows, c, players) `values` that comes from cutting the background.

        It is estimated from steps with no control variate, along two permutations for each of some
        background rows.
        """
        rows = rows._replace(slopes=rows.slopes[:0])
        background = self.game.background
        background_rows, weights, orders = self._steps.draw(
            _MOST_BLOCKS, _BLOCKS_FOR_BACKGROUND_ERROR
        )
        other_orders = self._steps.draw(_MOST_BLOCKS + 1, _BLOCKS_FOR_BACKGROUND_ERROR).orders
        ones = np.ones(background_rows.shape)
        parts = []

        def steps(index: IndexArray, permutations: IndexArray) -> FloatArray:
            runs = self._steps.of(
                rows, self._padded(index), Draws(background_rows, ones, permutations), 0
            )
            return np.moveaxis(np.hstack([run for *_, run in runs]), 3, 0)[: len(index)].copy()

        for index in np.split(np.arange(len(values)), range(2 * LANES, len(values), 2 * LANES)):
            first = steps(index, orders)
            second = steps(index, other_orders)
            parts.append(from_repeats(first, second, values[index], weights.ravel(), background))
        return Uncertainty(*map(np.concatenate, zip(*parts, strict=True)))

    def _padded(self, index: IndexArray) -> IndexArray:
        """Repeat the last row, up to a whole number of vectors."""
        vector = 2 if len(index) == 1 else self._paths.vector
        return index.take(np.arange(len(index) + -len(index) % vector), mode="clip")


def _add_up_to(
    end: int, steps: Iterator[tuple[int, slice, FloatArray]], moments: RunningSums
) -> None:
    """Add steps to `moments` until it has `end` whole blocks. The rest stay in the iterator."""
    with np.errstate(all="ignore"):  # The caller looks for NaN.
        for block, groups, residuals in steps:
            moments.add(block, groups, residuals)
            if (block + 1, groups.stop) == (end, GROUPS):
                break
