"""How one row is sampled: which design to use, and how much more to draw."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from xplain_cli.algorithms.enumeration import coalitions_between, pair_values
from xplain_cli.algorithms.sampling.estimate import Estimate, average, estimate
from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.algorithms.sampling.pairs import Pairs
from xplain_cli.algorithms.sampling.shortcuts import (
    additive_values,
    ignored,
    never_matter,
    room_for_ignored,
    without,
)
from xplain_cli.algorithms.sampling.stand_in import CodedGame
from xplain_cli.algorithms.sampling.trend import Trend
from xplain_cli.algorithms.sampling.walks import Walks
from xplain_cli.arrays import Array
from xplain_cli.games.game import Game
from xplain_cli.options import Options

_DEFAULT_ERROR = 0.005  # of the output's range
_FIRST_PAIRS = 1000
_PAIRS_PER_PLAYER = 20
_FEWEST_WALKS = 100
_WALKED_PER_PAIR = 24  # the most model rows of walks that one pair tends to be worth
_TYPICAL_EVALUATIONS = 5000
# The sample is held in memory, at about 30 bytes a cell. Past this, batches are averaged.
_CELLS_PER_BATCH = 12_000_000


def allowed_error(options: Options, spread: Array) -> Array:
    """For outputs with these ranges."""
    return _DEFAULT_ERROR * spread if options.error is None else np.full(len(spread), options.error)


class Strategy:
    def __init__(self, game: Game, options: Options, budget: int) -> None:
        self._game, self._options, self.budget = game, options, budget
        self.evaluations = budget if options.error == 0 else min(budget, _TYPICAL_EVALUATIONS)
        # Rough seconds for a model row, with the arithmetic that each design spends on it.
        by_pairs = game.seconds_per_evaluation + 1e-6 + 4e-8 * len(game.players)
        by_walks = game.seconds_per_evaluation + 2e-7 + 1e-8 * len(game.players)
        self._most_walked = (0.008 + 3 * _FIRST_PAIRS * by_pairs) / by_walks
        self.seconds = 0.008 + self.evaluations * by_pairs + 1e-8 * game.point_keys.size

    @cached_property
    def _suspects(self) -> Array:
        """The players that the model may ignore. Coded trees leave those out of the game."""
        if isinstance(self._game, CodedGame):
            return np.zeros(len(self._game.players), bool)
        return never_matter(self._game)

    def solve(
        self,
        instance: InstanceGame,
        trend: Callable[[InstanceGame], Trend],
        rng: np.random.Generator,
    ) -> Estimate:
        if (found := self._by_enumeration(instance)) is not None:
            return found
        found, walks_need = self._by_walks(instance, rng)
        likely_pairs = min(walks_need // _WALKED_PER_PAIR, 10 * _FIRST_PAIRS)
        return found or self._by_pairs(instance, trend(instance), rng, likely_pairs)

    def shortfall(self, instance: InstanceGame, found: Estimate) -> float:
        """The widest interval over the error asked for."""
        widths = self._options.z * np.sqrt(found.variances.max(axis=1))
        allowed = allowed_error(self._options, instance.highest - instance.lowest)
        return float(np.max(widths / np.maximum(allowed, max(instance.noise, 1e-150))))

    def _by_enumeration(self, instance: InstanceGame) -> Estimate | None:
        """None unless every coalition takes no longer than a sample would."""
        needed = coalitions_between(instance.sizes).sum()
        most = self.budget if self._options.error == 0 else min(self.budget, self._most_walked / 2)
        if needed > most or instance.drawn:
            return None
        points = np.arange(len(instance.shares))
        instance.spent = int(needed)
        outputs = np.tile(instance.outputs, (len(instance.play), 1))
        values = pair_values(
            instance.play, np.full_like(points, instance.row), points, instance.differing, outputs
        )
        found = np.einsum("b,bpc->cp", instance.shares, values)
        return Estimate(found, np.zeros(found.shape))

    def _by_walks(
        self, instance: InstanceGame, rng: np.random.Generator
    ) -> tuple[Estimate | None, int]:
        """None where pairs look quicker, or where a fixed budget calls for their accuracy.

        Also the model rows that walks were found to need, or 0 if none was tried.
        """
        # Walks take the points as given, so they would leave out the error of drawing them.
        if self._options.error == 0 or instance.drawn:
            return None, 0
        walks, needed = Walks(instance, rng), 0
        most = min(self._most_walked, self.budget / 4)
        laps = max(2, -(-_FEWEST_WALKS // len(instance.shares)))
        while 0 < laps * walks.rows_per_lap <= most:
            found = walks.extend_to(laps)
            if (shortfall := self.shortfall(instance, found)) <= 1:
                return found, 0
            laps = int(np.ceil(laps * min(shortfall, 100) ** 2))  # the paper's m = z²σ²/ε²
            needed, most = laps * walks.rows_per_lap, min(2 * self._most_walked, self.budget / 2)
        return None, needed

    def _by_pairs(
        self, instance: InstanceGame, trend: Trend, rng: np.random.Generator, likely_pairs: int
    ) -> Estimate:
        suspects = self._suspects.copy()
        suspects[suspects] = instance.differing[:, suspects].any(axis=0)
        budget = self.budget - room_for_ignored(self.budget, self.budget) * int(suspects.any())
        most_pairs = max(
            _FIRST_PAIRS, _CELLS_PER_BATCH // (len(suspects) + 4 * len(instance.outputs))
        )
        pairs = Pairs(instance, rng)
        first = _FIRST_PAIRS if len(instance.shares) > _FIRST_PAIRS / 4 else _FIRST_PAIRS * 3 // 5
        first = max(first, _PAIRS_PER_PLAYER * len(suspects))
        # A small budget is not spent all at once, in case the model proves additive.
        pairs.extend(min(max(first, likely_pairs), (budget - instance.spent) // 8))
        if not pairs.complete.all() and (exact := additive_values(instance, pairs, self.budget)):
            return exact
        walked = instance.spent - 2 * len(pairs.point)
        earlier: list[tuple[int, Estimate]] = []
        wanted = budget if self._options.error == 0 or budget // 8 < first else 0
        while True:
            more = min((min(wanted, budget) - instance.spent) // 2, most_pairs - len(pairs.point))
            if more > 0:
                pairs.extend(more)
            batch = (len(pairs.point), estimate(instance, pairs, trend))
            found = batch[1] if pairs.complete.all() else average([*earlier, batch])
            shortfall = self.shortfall(instance, found)
            if shortfall <= 1 or pairs.complete.all() or instance.spent >= 0.97 * budget - 2:
                break
            # The paper's rule is m = z²σ²/ε². Here σ falls too as the surrogates learn.
            growth = np.clip(1.1 * min(shortfall, 9) ** 1.6, 1.25, 6)
            wanted = walked + int((instance.spent - walked) * growth)
            wanted = budget if self._options.error == 0 else max(wanted, instance.spent + 8)
            if len(pairs.point) >= 0.97 * most_pairs:
                earlier, pairs = [*earlier, batch], Pairs(instance, rng)
        if suspects.any() and not pairs.complete.all():
            room = room_for_ignored(instance.spent, self.budget)
            unlikely = (np.abs(found.values) <= 6 * np.sqrt(found.variances) + instance.noise).all(
                axis=0
            )
            found = without(found, ignored(instance, pairs, suspects & unlikely, room, rng))
        return found
