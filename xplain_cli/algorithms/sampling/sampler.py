"""The `sample` method for any model: draw until each contribution is within the allowed error.

A row whose coalitions cost no more than a sample would is enumerated (`enumeration`). Any other
gets paired coalition sampling (`paired`), with a control variate and surrogates (`estimator`).
"""

from functools import cached_property, partial
from hashlib import blake2b

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Algorithm, Attribution, Offer, Problem
from xplain_cli.algorithms.cost import coalitions_between
from xplain_cli.algorithms.enumeration import values_by_background_row
from xplain_cli.algorithms.form import used_players
from xplain_cli.algorithms.sampling import shortcuts
from xplain_cli.algorithms.sampling.background_error import by_permutations
from xplain_cli.algorithms.sampling.control_variate import ControlVariate
from xplain_cli.algorithms.sampling.estimator import average, estimate
from xplain_cli.algorithms.sampling.instance import InstanceGame, RowEstimate
from xplain_cli.algorithms.sampling.paired import PairedSample
from xplain_cli.algorithms.sampling.positions import Positions
from xplain_cli.algorithms.sampling.reference import game_and_rule
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.core.records import plain
from xplain_cli.core.uncertainty import Uncertainty, stacked
from xplain_cli.games.game import Batch

# The first round of pairs. With fewer, its standard errors are too rough to stop by.
_FIRST_PAIRS = 1000
_PAIRS_PER_PLAYER = 20
# Against so few background rows each gets several pairs, so a smaller first round will do.
_SMALL_BACKGROUND = 250
_FIRST_PAIRS_IF_SMALL = 600
# The first round takes at most this part of the budget, in case the model proves additive.
_BUDGET_OVER_FIRST_PAIRS = 8
# Repeated draws are dropped, so a round may fall a little short of the size asked for.
_NEARLY_ALL = 0.97
# The sample is held in memory, at about 30 bytes a cell. Past this, batches are averaged.
_CELLS_PER_BATCH = 12_000_000


def offer(problem: Problem) -> Offer:
    """Offer to sample from the model's own predict. This never declines."""
    budget = problem.options.max_evals if problem.options.error == 0 else None
    costs = cost.of_sampling(problem.samples.game, budget)
    return Offer(Sampler.name, partial(Sampler, problem), *costs)


class Sampler(Algorithm):
    name = "sample"

    def __init__(self, problem: Problem) -> None:
        self.game, self._rule = game_and_rule(problem)
        self._used = used_players(problem.form, self.game)
        self._budget = self._rule.max_evals or cost.default_budget(self.game)
        self._most_enumerated = cost.enumerated_rows_worth(self.game, 3 * _FIRST_PAIRS) / 2

    @cached_property
    def _positions(self) -> Positions:
        """Scales that put each player's values between 0 and 1, for the control variate."""
        return Positions(self.game)

    @cached_property
    def _seemingly_null(self) -> Mask:
        """Mark the players that changed no score when background rows swapped them, in a trial."""
        return shortcuts.seemingly_null(self.game)

    def tolerance(self, predictions: FloatArray) -> FloatArray:
        """How far the values' total may be from these (n, outputs) predictions by rounding."""
        # Always float32's allowance, since a float32 model may pass for additive.
        return np.asarray(1e-5 * np.maximum(np.abs(predictions), self.game.magnitudes))

    def explain(self, batch: Batch, outputs: IndexArray, background_error: bool) -> Attribution:
        """Explain the rows one at a time, each by enumeration if that is cheap and else by a
        sample.
        """
        positions = self._positions.of_rows(batch)
        estimates = []
        evaluations = []
        converged = []
        background_errors = []
        for row, cells in enumerate(batch.frame.astype(object).to_numpy()):
            rng = self._generator_for(cells)
            instance = InstanceGame(batch, row, outputs[row])
            result = self._by_enumeration(instance) or self._sample(instance, positions[row], rng)
            estimates.append(result)
            evaluations.append(instance.spent)
            converged.append(self._shortfall(instance, result) <= 1)
            if background_error:
                error = by_permutations(instance, result.values, self._budget, rng)
                background_errors.append(error)
        return Attribution(
            np.array([result.values for result in estimates]),
            np.array(evaluations),
            np.array(converged),
            stacked([Uncertainty(result.variances, result.replicates) for result in estimates]),
            stacked(background_errors) if background_error else None,
        )

    def _generator_for(self, cells: Array) -> np.random.Generator:
        """Random numbers seeded by a row's values, so that it draws the same alone or in a file."""
        text = repr([plain(cell) for cell in cells])
        digest = blake2b(text.encode(), digest_size=8).digest()
        return np.random.default_rng([self._rule.seed, int.from_bytes(digest, "big")])

    def _shortfall(self, instance: InstanceGame, result: RowEstimate) -> float:
        """The widest interval over the allowed error. Sampling may stop once it is at most 1."""
        return float(
            self._rule.shortfall(result.values, result.variances, instance.ranges, instance.noise)
        )

    def _by_enumeration(self, instance: InstanceGame) -> RowEstimate | None:
        """Compute the row's exact values from all its coalitions, or return None if too costly.

        They must fit the budget and, unless the allowed error is 0, be quicker than a sample.
        """
        needed = coalitions_between(instance.sizes).sum()
        affordable = np.inf if self._rule.error == 0 else self._most_enumerated
        if needed > min(affordable, self._budget):
            return None
        instance.spent = int(needed)
        outputs = np.tile(instance.outputs, (len(instance.batch), 1))
        (values,) = values_by_background_row(instance.batch, np.array([instance.row]), outputs)
        return shortcuts.without_error(np.einsum("b,bcp->cp", instance.shares, values))

    def _sample(
        self, instance: InstanceGame, position: FloatArray, rng: np.random.Generator
    ) -> RowEstimate:
        """Estimate one row's values by sampling, and give an error to each zero that is not proved.

        `position` is (players,): the row's values on the scales of `_positions`.
        """
        control = ControlVariate(instance, self._positions.of_background, position)
        result = self._by_pairs(instance, control, rng)
        saw_every_coalition = instance.spent >= coalitions_between(instance.sizes).sum()
        if saw_every_coalition and not result.variances.any():
            return result
        return shortcuts.doubt_zeros(instance, result, self._used)

    def _by_pairs(
        self, instance: InstanceGame, control: ControlVariate, rng: np.random.Generator
    ) -> RowEstimate:
        """Sample pairs in growing rounds, until the error or the budget is reached.

        A pair is a coalition and its complement. If the first round suggests an additive model,
        and a test bears that out, the values are computed directly instead.
        """
        suspects = self._seemingly_null.copy()
        suspects[suspects] = instance.differing[:, suspects].any(axis=0)
        budget = self._budget
        if suspects.any():
            budget -= shortcuts.room_for_null_test(budget, budget)
        cells_per_pair = len(suspects) + 4 * len(instance.outputs)
        most_pairs = max(_FIRST_PAIRS, _CELLS_PER_BATCH // cells_per_pair)

        first_round = _first_round(instance)
        affordable_at_first = budget // _BUDGET_OVER_FIRST_PAIRS
        pairs = PairedSample(instance, rng)
        pairs.extend(min(first_round, most_pairs, affordable_at_first))
        additive = shortcuts.additive_values(instance, pairs, self._budget)
        if additive:
            return additive

        spent_on_additive_test = instance.spent - 2 * len(pairs)
        spends_whole_budget = self._rule.error == 0 or affordable_at_first < first_round
        wanted = budget if spends_whole_budget else 0  # model rows, by the end of the round
        full_batches: list[tuple[int, RowEstimate]] = []
        while True:
            more = min((min(wanted, budget) - instance.spent) // 2, most_pairs - len(pairs))
            if more > 0:
                pairs.extend(more)
            latest = estimate(instance, pairs, control)
            if pairs.complete.all():
                return latest
            result = average([*full_batches, (len(pairs), latest)])
            shortfall = self._shortfall(instance, result)
            if shortfall <= 1 or instance.spent >= _NEARLY_ALL * budget - 2:
                break
            if self._rule.error != 0:
                spent_on_pairs = instance.spent - spent_on_additive_test
                wanted = spent_on_additive_test + int(spent_on_pairs * _growth(shortfall))
                wanted = max(wanted, instance.spent + 8)
            if len(pairs) >= _NEARLY_ALL * most_pairs:
                full_batches.append((len(pairs), latest))
                pairs = PairedSample(instance, rng)
        if not suspects.any():
            return result
        return self._with_null_players_zeroed(instance, result, pairs, suspects, rng)

    def _with_null_players_zeroed(
        self,
        instance: InstanceGame,
        result: RowEstimate,
        pairs: PairedSample,
        suspects: Mask,
        rng: np.random.Generator,
    ) -> RowEstimate:
        """Give 0 to each suspect that is near 0, and changes no score in a subset of the pairs."""
        room = shortcuts.room_for_null_test(instance.spent, self._budget)
        near_zero = np.abs(result.values) <= 6 * np.sqrt(result.variances) + instance.noise[:, None]
        null = shortcuts.null_for_row(instance, pairs, suspects & near_zero.all(axis=0), room, rng)
        return shortcuts.zeroed(result, null)


def _first_round(instance: InstanceGame) -> int:
    """The number of pairs to draw before the first estimate."""
    background_rows, players = instance.differing.shape
    pairs = _FIRST_PAIRS if background_rows > _SMALL_BACKGROUND else _FIRST_PAIRS_IF_SMALL
    return max(pairs, _PAIRS_PER_PLAYER * players)


def _growth(shortfall: float) -> float:
    """The factor by which to enlarge a sample whose intervals are so many times too wide.

    A plain mean would need its square. This needs less, since the surrogates learn from the draws.
    """
    return float(np.clip(1.1 * min(shortfall, 9) ** 1.6, 1.25, 6))
