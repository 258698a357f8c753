"""A model's outputs along permutations, for questions about a whole table.

A draw is a background row and a permutation, which many rows share. The compiled walks of `link`
serve a model that has a form, and the model's own predict any other. Only the players that the
model uses take part, numbered in their own order.
"""

from collections.abc import Callable

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.link.paths import Paths
from xplain_cli.algorithms.refusals import report_fallback
from xplain_cli.algorithms.sums import Sums
from xplain_cli.core.arrays import Array, stratified_sample
from xplain_cli.games.game import Batch
from xplain_cli.games.masker import MaskedSamples
from xplain_cli.models import links
from xplain_cli.models.adapters.base import RAW
from xplain_cli.models.sums import LinkedSum
from xplain_cli.models.trees import UnsupportedModel

_WORTH_COMPILING = 4.0  # seconds of the model's own predict
_MOST_NODES = 4_000_000
_CELLS_AT_ONCE, _ROWS_AT_ONCE = 1 << 19, 256


class Walks:
    """For the rows of a batch, of which about `wanted` draws are to be made in all."""

    def __init__(self, batch: Batch, form: LinkedSum | None, wanted: float) -> None:
        self.batch, game = batch, batch.game
        self._paths: Paths | None = None
        self.used = np.ones(len(game.players), bool)
        per_step = cost.seconds_per_evaluation(game.encoder, game.background.pool)
        self.seconds_per_draw = 2 * len(self.used) * per_step
        self._by_score = game.background.scores[:, -1].argsort(kind="stable")
        if form is not None:
            try:
                self._read(form, wanted)
            except UnsupportedModel as reason:
                report_fallback(reason)
        self.players = int(self.used.sum())
        self._pool_then_rows = game.background.pool.then(batch.rows)

    def _read(self, form: LinkedSum, wanted: float) -> None:
        batch, game = self.batch, self.batch.game
        sums = Sums(form, game)
        sums.check_masked_samples(batch)
        seconds = cost.seconds_per_draw(game, form)
        is_worth = form.trees is None and not form.heads
        is_worth |= wanted * self.seconds_per_draw > _WORTH_COMPILING
        is_huge = form.trees is not None and len(form.trees.joined("left")) > _MOST_NODES
        if sums.used.any() and is_worth and not is_huge and seconds < self.seconds_per_draw:
            if form.trees is not None and not kernels.in_use(np.inf):
                raise UnsupportedModel("its sampler needs numba")
            paths, self._features = Paths(sums), sums.features(batch.rows)
            self._ends = paths.ends(self._features)
            sums.check(self._ends.sums.T, batch.predictions, "the explained rows")
            self._paths, self._form, self.seconds_per_draw = paths, form, seconds
        self.used = sums.used if sums.used.any() else self.used

    @property
    def is_compiled(self) -> bool:
        return self._paths is not None

    @property
    def vector(self) -> int:
        """Rows are walked in multiples of this."""
        return self._paths.vector if self._paths else 1

    @property
    def least_trusted(self) -> float:
        """Rounding may swamp a smaller probability. Only a link keeps that of trees relative."""
        if self._paths is None:
            return 0.0
        is_relative = self._form.link in (links.sigmoid, links.softmax, np.exp)
        return 1e-4 if is_relative or self._form.trees is None else 0.02

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """Background rows. Each line is a sample that is stratified by their scores."""
        shares = self.batch.game.background.shares[self._by_score]
        return np.asarray(self._by_score[stratified_sample(shares, shape, rng)])

    def levels(self, rows: Array, others: Array, orders: Array, outputs: list[int]) -> Array:
        """(outputs, 2, draws, players + 1, rows): after each step, forward and in reverse."""
        found: Array = np.empty(
            (len(outputs), 2, len(others), self.players + 1, len(rows)), self._type
        )
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            walk = self._compiled if self._paths else self._by_predict
            walk(rows[some], others, orders, outputs, found[..., some])
        return found

    @property
    def _type(self) -> type:
        return np.float32 if self._paths and self._form.link else np.float64

    def draws_at_once(self, rows: int) -> int:
        width = self.batch.predictions.shape[1]
        return max(1, _CELLS_AT_ONCE // (width * (self.players + 1) * rows))

    def _compiled(
        self, rows: Array, others: Array, orders: Array, outputs: list[int], out: Array
    ) -> None:
        assert self._paths is not None
        lanes = np.resize(rows, len(rows) + -len(rows) % self.vector)
        walk = self._paths.to(self._features.take(lanes), self._ends.take(lanes), len(rows), 0)
        sums = walk(others, orders)[0].transpose(2, 0, 1, 3, 4)
        scores = (self._form.link or np.asarray)(sums)[..., : len(rows)]
        is_raw = self.batch.game.encoder.model.scale == RAW
        for own, output in zip(out, outputs, strict=True):
            if len(scores) == self.batch.predictions.shape[1]:
                own[:] = scores[output]
            else:  # Two classes share one output, the second's.
                own[:] = scores[0] if output else (not is_raw) - scores[0]

    def _by_predict(
        self, rows: Array, others: Array, orders: Array, outputs: list[int], out: Array
    ) -> None:
        forward = orders.argsort(axis=1).T
        # (players, 2, draws): the step at which each player joins, forward and in reverse.
        joins_at = np.stack([forward, self.players - 1 - forward], axis=1).astype(np.int32)
        shape = (2, len(others), self.players - 1, len(rows))

        def samples(places: Array) -> MaskedSamples:
            way, draw, step, row = np.unravel_index(places, shape)
            return MaskedSamples(rows[row], others[draw], joins_at[:, way, draw] <= step)

        scores = self._predict_in_parts(int(np.prod(shape)), samples)
        out[:, :, :, 1:-1] = scores[:, outputs].T.reshape(len(outputs), *shape)
        out[:, :, :, 0] = self.batch.game.background.scores[others][:, outputs].T[:, None, :, None]
        out[:, :, :, -1] = self.batch.predictions[rows][:, outputs].T[:, None, None]

    def _predict_in_parts(self, size: int, samples: Callable[[Array], MaskedSamples]) -> Array:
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
            scores[places] = game.evaluate(self._pool_then_rows, whole)
        return scores

    def mean_over(self, rows: Array, coalitions: Array, others: Array, shares: Array) -> Array:
        """(all outputs, parts, n) for n rows, each with its own of the (players, n) coalitions.

        `shares` are (parts, others): the background rows' weights in each mean.
        """
        rows_at_once = max(1, _CELLS_AT_ONCE // len(others))
        means = []
        for start in range(0, len(rows), rows_at_once):
            size = min(rows_at_once, len(rows) - start)

            def samples(places: Array, start: int = start) -> MaskedSamples:
                row, other = np.divmod(places, len(others))
                return MaskedSamples(rows[start + row], others[other], coalitions[:, start + row])

            scores = self._predict_in_parts(size * len(others), samples)
            means.append(np.einsum("nbc,pb->cpn", scores.reshape(size, len(others), -1), shares))
        return np.concatenate(means, axis=2)

    def restored(self, values: Array) -> Array:
        """(..., players), with a zero for each one that the model ignores."""
        return np.asarray(values.take(self.used.cumsum() - 1, axis=-1) * self.used + 0.0)
