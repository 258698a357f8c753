"""The `sample` method: draw until each contribution is within the error asked for."""

from functools import cache, partial
from hashlib import blake2b

import numpy as np

from xplain_cli.algorithms.grid import grid_size, with_whole_grid
from xplain_cli.algorithms.method import Answer, Method
from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.algorithms.sampling.positions import Positions
from xplain_cli.algorithms.sampling.stand_in import find_stand_in
from xplain_cli.algorithms.sampling.strategy import Strategy, allowed_error
from xplain_cli.algorithms.sampling.trend import Trend
from xplain_cli.arrays import Array
from xplain_cli.errors import ModelError
from xplain_cli.explanation import plain
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.trees import UnsupportedModel
from xplain_cli.options import Options


class Sampler(Method):
    name = "sample"

    def __init__(self, game: Game, options: Options) -> None:
        self._options = options
        self.game = game if game.levels is None else self._with_enough_points(game)
        self.baseline = self.game.background.baseline
        self._budget = options.max_evals or (
            200_000 if game.seconds_per_evaluation > 1e-4 else 1_000_000
        )
        self._positions = Positions(self.game)
        self.tolerance = 1e-5  # of a float32 model that is additive but for its rounding
        self._stand_in = find_stand_in(self.game)
        if self._stand_in is not None:  # It may be off at the row and at the baseline.
            self.tolerance += 2 * self._stand_in.tolerance
        played = self.game if self._stand_in is None else self._stand_in.quick
        self._strategy = Strategy(played, options, self._budget)
        self.evaluations, self.seconds = self._strategy.evaluations, self._strategy.seconds

    def _with_enough_points(self, game: Game) -> Game:
        """Draw so many points of the uniform reference that their choice adds little error."""
        scores = game.background.scores
        error = allowed_error(self._options, np.ptp(scores, axis=0))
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

    def quickest(self, play: Batch) -> tuple[Batch, Strategy]:
        """The rows in the stand-in's game, if it agrees with the model on them."""
        if self._stand_in is None:
            return play, self._strategy
        try:
            return self._stand_in.play(play), self._strategy
        except (UnsupportedModel, ModelError):
            return play, Strategy(self.game, self._options, self._budget)

    def explain(self, play: Batch, outputs: Array) -> Answer:
        shape = (*outputs.shape, len(self.game.players))
        answer = Answer(
            np.empty(shape),
            np.empty(shape),
            np.empty(len(play), bool),
            np.empty(len(play), np.int64),
        )
        of_rows = cache(partial(self._positions.of_rows, play))  # Only pairs ask for these.

        def trend(instance: InstanceGame) -> Trend:
            return Trend(instance, self._positions.of_points, of_rows()[instance.row])

        play, strategy = self.quickest(play)
        for row, cells in enumerate(play.frame.astype(object).to_numpy()):
            # Seeded by the row's values, so that it draws the same alone as in any file.
            digest = blake2b(repr([plain(cell) for cell in cells]).encode(), digest_size=8).digest()
            rng = np.random.default_rng([self._options.seed, int.from_bytes(digest)])
            instance = InstanceGame(play, row, outputs[row])
            found = strategy.solve(instance, trend, rng)
            answer.contributions[row], answer.std_errors[row] = (
                found.values,
                np.sqrt(found.variances),
            )
            answer.converged[row] = strategy.shortfall(instance, found) <= 1
            answer.evaluations[row] = instance.spent
        return answer
