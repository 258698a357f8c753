"""The `sample` method: draw until each contribution is within the error asked for."""

from functools import cached_property
from hashlib import blake2b

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.explanation import plain
from xplain_cli.game.game import Game, Play
from xplain_cli.methods.grid import grid_size, with_whole_grid
from xplain_cli.methods.method import Answer, Method
from xplain_cli.methods.sample.contest import Contest
from xplain_cli.methods.sample.estimate import Estimate, estimate
from xplain_cli.methods.sample.pairs import Pairs
from xplain_cli.methods.sample.positions import Positions
from xplain_cli.methods.sample.shortcuts import additive_values, ignored, never_matter
from xplain_cli.methods.sample.trend import Trend
from xplain_cli.options import Options

_DEFAULT_ERROR = 0.005  # of the output's range
_FIRST_PAIRS = 1000
_TYPICAL_EVALUATIONS = 8000
# The sample is held in memory, at about 30 bytes a cell. Past this, batches are averaged.
_CELLS_PER_BATCH = 12_000_000


class Sampler(Method):
    name = "sample"

    def __init__(self, game: Game, options: Options) -> None:
        self._options = options
        self.game = game if game.levels is None else self._with_enough_points(game)
        self.baseline = self.game.background.baseline
        self.budget = options.max_evals or (
            200_000 if game.seconds_per_evaluation > 1e-4 else 1_000_000
        )
        self.evaluations = (
            self.budget if options.error == 0 else min(self.budget, _TYPICAL_EVALUATIONS)
        )
        own = 1e-6 + 2e-8 * len(game.players)
        self.seconds = (
            self.evaluations * (game.seconds_per_evaluation + own)
            + 2e-8 * self.game.point_keys.size
        )
        self.tolerance = 1e-5  # of a float32 model that is additive but for its rounding
        self._positions = Positions(self.game)

    def _with_enough_points(self, game: Game) -> Game:
        """Stand for the uniform reference with so many points that their choice adds little error."""
        scores = game.background.scores
        error = self._tolerance(np.ptp(scores, axis=0))
        size = 4.0 * (self._options.max_evals or 0)
        if self._options.error != 0:
            size = 3 * np.max(
                (self._options.z * scores.std(axis=0) / np.maximum(error, 1e-300)) ** 2
            )
        size = int(np.clip(size, 4096, max(4096, 2**23 // len(game.players))))
        return (
            with_whole_grid(game)
            if grid_size(game) <= size
            else game.with_draw(size, self._options.seed)
        )

    def _tolerance(self, spread: Array) -> Array:
        error = self._options.error
        return _DEFAULT_ERROR * spread if error is None else np.full(len(spread), error)

    @cached_property
    def _suspects(self) -> Array:
        return never_matter(self.game)

    def explain(self, play: Play, outputs: Array) -> Answer:
        shape = (*outputs.shape, len(self.game.players))
        answer = Answer(
            np.empty(shape),
            np.empty(shape),
            np.empty(len(play), bool),
            np.empty(len(play), np.int64),
        )
        positions = self._positions.of_rows(play)
        for row, cells in enumerate(play.frame.itertuples(index=False, name=None)):
            # Seeded by the row's values, so that it draws the same alone as in any file.
            digest = blake2b(repr([plain(cell) for cell in cells]).encode(), digest_size=8).digest()
            rng = np.random.default_rng([self._options.seed, int.from_bytes(digest)])
            contest = Contest(play, row, outputs[row])
            found = self._sample(
                contest, Trend(contest, self._positions.of_points - positions[row]), rng
            )
            answer.contributions[row], answer.std_errors[row] = (
                found.values,
                np.sqrt(found.variances),
            )
            answer.converged[row] = self._shortfall(contest, found) <= 1
            answer.evaluations[row] = contest.spent
        return answer

    def _shortfall(self, contest: Contest, found: Estimate) -> float:
        """The widest interval over the error asked for."""
        widths = self._options.z * np.sqrt(found.variances.max(axis=1))
        allowed = self._tolerance(contest.highest - contest.lowest)
        return float(np.max(widths / np.maximum(allowed, max(contest.noise, 1e-150))))

    def _sample(self, contest: Contest, trend: Trend, rng: np.random.Generator) -> Estimate:
        suspects = self._suspects & contest.differing.any(axis=0)
        budget = self.budget - _room_for_ignored(self.budget, self.budget) * int(suspects.any())
        most_pairs = max(
            _FIRST_PAIRS, _CELLS_PER_BATCH // (len(suspects) + 4 * len(contest.outputs))
        )
        pairs = Pairs(contest, rng)
        pairs.extend(min(_FIRST_PAIRS, budget // 8))
        if not pairs.complete.all() and (exact := additive_values(contest, pairs, self.budget)):
            return exact
        earlier: list[tuple[int, Estimate]] = []
        wanted = budget if self._options.error == 0 else 2 * _FIRST_PAIRS
        while True:
            more = min((min(wanted, budget) - contest.spent) // 2, most_pairs - len(pairs.point))
            if more > 0:
                pairs.extend(more)
            batch = (len(pairs.point), estimate(contest, pairs, trend))
            found = batch[1] if pairs.complete.all() else _average([*earlier, batch])
            shortfall = self._shortfall(contest, found)
            if shortfall <= 1 or pairs.complete.all() or contest.spent >= 0.97 * budget - 2:
                break
            # The paper's rule is m = z²σ²/ε². Here σ falls too as the surrogates learn.
            wanted = int(contest.spent * np.clip(1.1 * min(shortfall, 9) ** 1.6, 1.25, 6))
            wanted = budget if self._options.error == 0 else max(wanted, contest.spent + 8)
            if len(pairs.point) >= 0.97 * most_pairs:
                earlier, pairs = [*earlier, batch], Pairs(contest, rng)
        if suspects.any() and not pairs.complete.all():
            room = _room_for_ignored(contest.spent, self.budget)
            unlikely = (np.abs(found.values) <= 6 * np.sqrt(found.variances) + contest.noise).all(
                axis=0
            )
            found = _without(found, ignored(contest, pairs, suspects & unlikely, room, rng))
        return found


def _room_for_ignored(spent: int, budget: int) -> int:
    """Model rows for telling a feature that is ignored from one that matters a little."""
    return max(spent // 25, min(400, budget // 5))


def _average(batches: list[tuple[int, Estimate]]) -> Estimate:
    if len(batches) == 1:
        return batches[0][1]
    total = sum(size for size, _ in batches)
    values = np.sum([size / total * each.values for size, each in batches], axis=0)
    variances = np.sum([(size / total) ** 2 * each.variances for size, each in batches], axis=0)
    return Estimate(values, variances)


def _without(found: Estimate, players: Array) -> Estimate:
    """Set these players to 0. Their noise goes back to the others, so that the total holds."""
    variances = found.variances * ~players
    shares = variances / np.maximum(variances.sum(axis=1, keepdims=True), 1e-300)
    noise = (found.values * players).sum(axis=1, keepdims=True)
    return Estimate(found.values * ~players + shares * noise, variances)
