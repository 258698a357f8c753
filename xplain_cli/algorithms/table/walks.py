"""A model's outputs along permutations of the players.

A *draw* is a background row and an order of the players. A *walk* starts at that row and switches
the players to an explained row's values one at a time, in that order and again in the reverse order
(antithetic sampling: Mitchell and others, JMLR 2022). The output after each switch is a *level*,
and the change that a player makes is its *step*. A player's mean step is its Shapley value.

The compiled walks of `link` serve a model that has a form, and the model's own predict any other.
Only the players that the model uses take part, numbered in their own order.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.form import CheckedForm, used_players
from xplain_cli.algorithms.link.paths import Paths
from xplain_cli.algorithms.table.budget import Cost
from xplain_cli.algorithms.table.drawing import BackgroundDraws
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.games.game import Batch, Game
from xplain_cli.games.masker import MaskedSamples
from xplain_cli.models import links
from xplain_cli.models.sums import LinkedSum
from xplain_cli.models.trees import UnsupportedModel

_WORTH_COMPILING = 4.0  # seconds of the model's own predict; starting the kernels may take as long
_MOST_NODES = 4_000_000  # Cutting more into the kernel's pieces takes too much memory.
_CELLS_AT_ONCE = 1 << 19  # levels, so that the arithmetic on them stays in the processor's cache
LANES_AT_ONCE = 256  # the most rows that every compiled walk takes
# Single precision may swamp a smaller probability: one from a link that keeps its relative error,
_LEAST_TRUSTED_RELATIVE = 1e-4
# and one that is a sum of leaves, whose error is absolute.
_LEAST_TRUSTED_ABSOLUTE = 0.02


class WalkPlan(NamedTuple):
    """Which way to walk, and what one row's walk from one draw then costs."""

    is_compiled: bool
    cost: Cost


def plan_walks(game: Game, stated: LinkedSum | None, expected_walks: float) -> WalkPlan:
    """Choose the compiled walks if they are quicker, and so many walks repay starting them."""
    used = used_players(stated, game)
    per_evaluation = cost.seconds_per_evaluation(game.encoder, game.background.pool)
    by_predict = Cost(2 * len(used) * per_evaluation, 2 * int(used.sum() or len(used)))
    if stated is None or not used.any():
        return WalkPlan(False, by_predict)

    needs_kernels = stated.trees is not None or bool(stated.heads)
    is_worth = not needs_kernels or expected_walks * by_predict.seconds > _WORTH_COMPILING
    is_huge = stated.trees is not None and len(stated.trees.joined("left")) > _MOST_NODES
    seconds = cost.seconds_per_draw(game, stated)
    if is_worth and not is_huge and seconds < by_predict.seconds:
        return WalkPlan(True, Cost(seconds, by_predict.evaluations))
    return WalkPlan(False, by_predict)


def steps_of(levels: Array, orders: IndexArray) -> Array:
    """(..., draws, players, rows): each player's step, as the mean over the two ways.

    `levels` are (..., 2, draws, players + 1, rows), and `orders` (draws, players).
    """
    changes = np.diff(levels, axis=-2)
    by_position = changes[..., 0, :, :, :] + changes[..., 1, :, ::-1, :]
    by_position /= 2
    draws = np.arange(len(orders))[:, None]
    return np.asarray(by_position[..., draws, orders.argsort(axis=1), :])


class Walks:
    """Walks from a game's background to the rows of a batch.

    Making it raises `UnsupportedModel` if the `stated` form fails a check. In every method, `rows`
    are places in the batch, and `others` are places in the background.
    """

    def __init__(self, batch: Batch, stated: LinkedSum | None, is_compiled: bool) -> None:
        game = batch.game
        self.batch = batch
        self.background_draws = BackgroundDraws(game.background)
        self.used = np.ones(len(game.players), bool)
        self.form: CheckedForm | None = None
        self._paths: Paths | None = None
        if stated is not None:
            self.form = CheckedForm(stated, game)
            if self.form.used.any():
                self.used = self.form.used
            if is_compiled:
                self._compile(self.form)
            else:
                self.form.check_masked_samples(batch)
        self.players = int(self.used.sum())

    def _compile(self, form: CheckedForm) -> None:
        if form.stated.trees is not None and not kernels.in_use(np.inf):
            raise UnsupportedModel("its sampler needs numba")
        checked = form.check(self.batch)
        self._paths = Paths(form)
        self._features = checked.features
        self._ends = self._paths.ends(checked)

    @property
    def is_compiled(self) -> bool:
        return self._paths is not None

    @property
    def vector(self) -> int:
        """Rows are walked in multiples of this."""
        return self._paths.vector if self._paths else 1

    @property
    def least_trusted(self) -> float:
        """The smallest probability among the levels whose logarithm is free of rounding."""
        if self.form is None or not self.is_compiled:
            return 0.0
        stated = self.form.stated
        if stated.trees is None or stated.link in (links.sigmoid, links.softmax, np.exp):
            return _LEAST_TRUSTED_RELATIVE
        return _LEAST_TRUSTED_ABSOLUTE

    @property
    def at_once(self) -> int:
        """How many walks, which are rows times draws, to ask for in one call."""
        outputs = self.batch.predictions.shape[1]
        return max(1, _CELLS_AT_ONCE // (outputs * (self.players + 1)))

    def levels(self, rows: Array, others: Array, orders: IndexArray, outputs: list[int]) -> Array:
        """(outputs, 2, draws, players + 1, rows): every row's walks from every draw.

        `others` is (draws,) and `orders` (draws, players). The second axis is forward and reverse.
        """
        if not self.is_compiled:
            draws = np.arange(len(others)).repeat(len(rows))
            tiled = np.tile(rows, len(others))
            levels = self._predicted_levels(tiled, draws, others, orders, outputs)
            return levels.reshape(len(outputs), 2, len(others), len(rows), -1).swapaxes(3, 4)
        parts = [
            self._compiled_levels(rows[start : start + LANES_AT_ONCE], others, orders, outputs)
            for start in range(0, len(rows), LANES_AT_ONCE)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def paired_steps(
        self, rows: Array, others: Array, orders: IndexArray, outputs: list[int]
    ) -> Array:
        """(draws, outputs, players): the steps to each of (draws,) rows from a draw of its own.

        They come from the model's own predict, since compiled walks need rows that share draws.
        """
        levels = self._predicted_levels(rows, np.arange(len(rows)), others, orders, outputs)
        return steps_of(levels[..., None], orders)[..., 0].swapaxes(0, 1)

    def mean_over(self, rows: Array, coalitions: Mask, others: Array, shares: FloatArray) -> Array:
        """(all outputs, means, n): mean predictions for n rows, by the model's own predict.

        Each row has its own of the (players, n) `coalitions`. `shares` are (means, others): the
        background rows' weights in each mean.
        """
        rows_at_once = max(1, _CELLS_AT_ONCE // len(others))
        means = []
        for start in range(0, len(rows), rows_at_once):
            size = min(rows_at_once, len(rows) - start)

            def samples(places: IndexArray, start: int = start) -> MaskedSamples:
                row, other = np.divmod(places, len(others))
                return MaskedSamples(rows[start + row], others[other], coalitions[:, start + row])

            scores = self._predict(size * len(others), samples)
            means.append(np.einsum("nbc,pb->cpn", scores.reshape(size, len(others), -1), shares))
        return np.concatenate(means, axis=2)

    def for_all_players(self, values: FloatArray) -> Array:
        """(..., all players) from (..., players), with a zero for each that the model ignores."""
        restored = np.zeros((*values.shape[:-1], len(self.used)))
        restored[..., self.used] = values
        return restored

    def _compiled_levels(
        self, rows: Array, others: Array, orders: IndexArray, outputs: list[int]
    ) -> Array:
        """The (outputs, 2, draws, players + 1, rows) predictions after each step, from the form."""
        assert self._paths is not None and self.form is not None
        lanes = np.resize(rows, len(rows) + -len(rows) % self.vector)
        walk = self._paths.to(self._features.take(lanes), self._ends.take(lanes), len(rows), 0)
        sums = walk(others, orders)[0].transpose(2, 0, 1, 3, 4)
        scores = self.form.link(sums)[..., : len(rows)]
        precision = np.float64 if self.form.stated.link is None else np.float32
        levels: Array = np.empty((len(outputs), *scores.shape[1:]), precision)
        for place, output in enumerate(outputs):
            levels[place] = self.form.output_map.level(scores, output)
        return levels

    def _predicted_levels(
        self, rows: Array, draws: Array, others: Array, orders: IndexArray, outputs: list[int]
    ) -> Array:
        """(outputs, 2, n, players + 1) for n rows, each walked from the draw at its own place.

        A player with the same value in both rows changes nothing, so the model is asked only after
        the steps of the other players. The last of those steps leads to the row's own prediction.
        """
        background = self.batch.game.background
        differs = self._row_keys[rows] != self._background_keys[others[draws]]
        differs = np.take_along_axis(differs, orders[draws], axis=1)
        differs = np.stack([differs, differs[:, ::-1]])
        changes_made = np.zeros((2, len(rows), self.players + 1), np.int32)
        differs.cumsum(axis=2, out=changes_made[:, :, 1:])
        way, walk, position = np.nonzero(differs & (changes_made[..., 1:] < changes_made[..., -1:]))

        # (players, 2, draws): the position at which each player joins, forward and in reverse.
        forward = orders.argsort(axis=1).T
        joins_at = np.stack([forward, self.players - 1 - forward], axis=1).astype(np.int32)
        joins_at = joins_at.reshape(self.players, -1)

        def samples(places: IndexArray) -> MaskedSamples:
            draw = draws[walk[places]]
            joined = joins_at.take(way[places] * len(orders) + draw, axis=1)
            coalition = joined <= position[places].astype(np.int32)
            return MaskedSamples(rows[walk[places]], others[draw], coalition)

        after_changes = np.empty((2, len(rows), self.players + 1, len(outputs)))
        after_changes[:, :, 0] = background.scores[others[draws]][:, outputs]
        predictions = self._predict(len(walk), samples)[:, outputs]
        after_changes[way, walk, changes_made[way, walk, position + 1]] = predictions
        ends = self.batch.predictions[rows][:, outputs]
        after_changes[:, np.arange(len(rows)), changes_made[0, :, -1]] = ends
        levels = np.take_along_axis(after_changes, changes_made[..., None], axis=2)
        return np.moveaxis(levels, -1, 0)

    @cached_property
    def _row_keys(self) -> Array:
        return np.ascontiguousarray(self.batch.keys[:, self.used])

    @cached_property
    def _background_keys(self) -> Array:
        return np.ascontiguousarray(self.batch.game.masker.draw_keys[:, self.used])

    def _predict(self, size: int, samples: Callable[[Array], MaskedSamples]) -> Array:
        """(size, all outputs), where `samples` gives the masked samples at some of the places.

        Each sample's mask has an entry for every player, so only one call's masks are ever built.
        """
        game = self.batch.game
        scores = np.empty((size, self.batch.predictions.shape[1]))
        for start in range(0, size, game.rows_per_call):
            places = np.arange(start, min(start + game.rows_per_call, size))
            part = samples(places)
            coalition = np.zeros((len(self.used), len(places)), bool)
            coalition[self.used] = part.coalition
            whole = MaskedSamples(part.row, part.background_row, coalition)
            scores[places] = self.batch.evaluate(whole)
        return scores
