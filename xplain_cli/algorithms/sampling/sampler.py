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
from xplain_cli.algorithms.sampling.background_error import from_repeats, importance
from xplain_cli.algorithms.sampling.control_variate import ControlVariate
from xplain_cli.algorithms.sampling.estimator import average, estimate
from xplain_cli.algorithms.sampling.instance import Estimate, InstanceGame
from xplain_cli.algorithms.sampling.paired import PairedSample
from xplain_cli.algorithms.sampling.permutation import antithetic_steps
from xplain_cli.algorithms.sampling.positions import Positions
from xplain_cli.algorithms.sampling.reference import game_and_rule
from xplain_cli.core.arrays import Array, stratified_sample
from xplain_cli.core.records import plain
from xplain_cli.core.uncertainty import FOLDS, Uncertainty, stacked
from xplain_cli.games.game import Batch

_FIRST_PAIRS = 1000
_PAIRS_PER_PLAYER = 20
# The sample is held in memory, at about 30 bytes a cell. Past this, batches are averaged.
_CELLS_PER_BATCH = 12_000_000


def offer(problem: Problem) -> Offer:
    budget = problem.options.max_evals if problem.options.error == 0 else None
    costs = cost.of_sampling(problem.samples.game, budget)
    return Offer(Sampler.name, partial(Sampler, problem), *costs)


class Sampler(Algorithm):
    name = "sample"

    def __init__(self, problem: Problem) -> None:
        self.game, self._rule = game, rule = game_and_rule(problem)
        self._used = used_players(problem.form, game)
        self._budget = rule.max_evals or cost.default_budget(game)
        self._most_enumerated = cost.enumerated_rows_worth(game, 3 * _FIRST_PAIRS) / 2

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self.game)

    @cached_property
    def _suspects(self) -> Array:
        return shortcuts.seemingly_null(self.game)

    def tolerance(self, predictions: Array) -> Array:
        # A float32 model may pass for additive.
        return np.asarray(1e-5 * np.maximum(np.abs(predictions), self.game.magnitudes))

    def explain(self, batch: Batch, outputs: Array, background_error: bool) -> Attribution:
        positions = self._positions.of_rows(batch)
        values, spent, converged, errors, cut_errors = [], [], [], [], []
        for row, cells in enumerate(batch.frame.astype(object).to_numpy()):
            # Seeded by the row's values, so that it draws the same alone as in any file.
            digest = blake2b(repr([plain(cell) for cell in cells]).encode(), digest_size=8).digest()
            rng = np.random.default_rng([self._rule.seed, int.from_bytes(digest, "big")])
            instance = InstanceGame(batch, row, outputs[row])
            found = self._by_enumeration(instance) or self._sample(instance, positions[row], rng)
            values.append(found.values)
            spent.append(instance.spent)
            converged.append(self._shortfall(instance, found) <= 1)
            errors.append(Uncertainty(found.variances, found.replicates))
            if background_error:
                cut_errors.append(self._background_error(instance, found.values, rng))
        cut_error = stacked(cut_errors) if background_error else None
        counts = (np.array(spent), np.array(converged))
        return Attribution(np.array(values), *counts, stacked(errors), cut_error)

    def _shortfall(self, instance: InstanceGame, found: Estimate) -> float:
        scales = (instance.ranges, instance.noise)
        return float(self._rule.shortfall(found.values, found.variances, *scales))

    def _by_enumeration(self, instance: InstanceGame) -> Estimate | None:
        """None unless every coalition takes no longer than a sample would."""
        needed = coalitions_between(instance.sizes).sum()
        most = np.inf if self._rule.error == 0 else self._most_enumerated
        if needed > min(most, self._budget):
            return None
        instance.spent = int(needed)
        outputs = np.tile(instance.outputs, (len(instance.batch), 1))
        (each,) = values_by_background_row(instance.batch, np.array([instance.row]), outputs)
        return shortcuts.without_error(np.einsum("b,bcp->cp", instance.shares, each))

    def _sample(
        self, instance: InstanceGame, position: Array, rng: np.random.Generator
    ) -> Estimate:
        control = ControlVariate(instance, self._positions.of_background, position)
        found = self._by_pairs(instance, control, rng)
        if instance.spent >= coalitions_between(instance.sizes).sum() and not found.variances.any():
            return found
        return shortcuts.doubt_zeros(instance, found, self._used)

    def _by_pairs(
        self,
        instance: InstanceGame,
        control: ControlVariate,
        rng: np.random.Generator,
    ) -> Estimate:
        suspects, fixed = self._suspects.copy(), self._rule.error == 0
        suspects[suspects] = instance.differing[:, suspects].any(axis=0)
        budget = self._budget
        budget -= shortcuts.room_for_null_test(budget, budget) * int(suspects.any())
        cells_per_pair = len(suspects) + 4 * len(instance.outputs)
        most_pairs = max(_FIRST_PAIRS, _CELLS_PER_BATCH // cells_per_pair)
        pairs = PairedSample(instance, rng)
        first = _FIRST_PAIRS if len(instance.shares) > _FIRST_PAIRS / 4 else _FIRST_PAIRS * 3 // 5
        first = max(first, _PAIRS_PER_PLAYER * len(suspects))
        # A small budget is not spent all at once, in case the model proves additive.
        pairs.extend(min(first, most_pairs, (budget - instance.spent) // 8))
        if additive := shortcuts.additive_values(instance, pairs, self._budget):
            return additive
        spent_before = instance.spent - 2 * len(pairs)
        earlier: list[tuple[int, Estimate]] = []
        wanted = budget if fixed or budget // 8 < first else 0
        while True:
            more = min((min(wanted, budget) - instance.spent) // 2, most_pairs - len(pairs))
            if more > 0:
                pairs.extend(more)
            latest = (len(pairs), estimate(instance, pairs, control))
            found = latest[1] if pairs.complete.all() else average([*earlier, latest])
            shortfall = self._shortfall(instance, found)
            if shortfall <= 1 or pairs.complete.all() or instance.spent >= 0.97 * budget - 2:
                break
            # The draws needed grow more slowly than the shortfall squared, as the surrogates learn.
            growth = np.clip(1.1 * min(shortfall, 9) ** 1.6, 1.25, 6)
            wanted = spent_before + int((instance.spent - spent_before) * growth)
            wanted = budget if fixed else max(wanted, instance.spent + 8)
            if len(pairs) >= 0.97 * most_pairs:
                earlier, pairs = [*earlier, latest], PairedSample(instance, rng)
        if not suspects.any() or pairs.complete.all():
            return found
        room = shortcuts.room_for_null_test(instance.spent, self._budget)
        near_zero = np.abs(found.values) <= 6 * np.sqrt(found.variances) + instance.noise[:, None]
        null = shortcuts.null_for_row(instance, pairs, suspects & near_zero.all(axis=0), room, rng)
        return shortcuts.zeroed(found, null)

    def _background_error(
        self, instance: InstanceGame, values: Array, rng: np.random.Generator
    ) -> Uncertainty:
        """It takes about as many model rows as the values did, within a quarter of the budget."""
        rows_per_draw = 4 * instance.sizes.mean() + 1
        size = np.clip(instance.spent / rows_per_draw, 60, 400)
        size = int(max(min(size, self._budget / 4 / rows_per_draw), FOLDS))
        chances = importance(instance.starts, instance.shares)
        order = np.argsort(instance.totals[:, 0], kind="stable")
        others = order[stratified_sample(chances[order], (size,), rng)]
        steps = antithetic_steps(instance, np.tile(others, 2), rng).transpose(1, 0, 2)
        weights = instance.shares[others] / chances[others]
        return from_repeats(steps[:, :size], steps[:, size:], values, weights, self.game.background)
