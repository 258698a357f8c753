"""Each row's predictions as one player takes some values, and the others keep theirs.

These are individual conditional expectation curves (Goldstein and others, 2015). Trees are walked
once for many values, where that is worth starting the compiler. Any other model predicts every row.
"""

from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.base import in_threads
from xplain_cli.algorithms.fallback import with_fallback
from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.form import CheckedForm, Features, read_form
from xplain_cli.core.arrays import Array, FloatArray, IndexArray
from xplain_cli.core.options import Options
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Game
from xplain_cli.models.sums import LinkedSum

_BITS = 64  # The kernel holds a set of values in words of this size.
_WORTH_COMPILING = 0.5  # seconds of the model's own predict: about what the kernels take to load
_FORM_SPEEDUP = 30  # how many times quicker than its predict a model's form typically is
_SECONDS_PER_POINT = 2e-8  # for the link and the statistics, however the point was computed
_CELLS_CHECKED = 256  # in each call, as many as the form's own masked samples
_CELLS_PER_TASK = 1 << 21  # 16 MB of predictions
# A row's curve says more than its contributions do, so curves get a third of the usual time.
_SHARE_OF_BUDGET = 1 / 3


def form_for_curves(game: Game) -> CheckedForm | None:
    """The model's form, if it has only trees and terms and passes its check on the background."""

    def check(stated: LinkedSum | None) -> CheckedForm | None:
        return None if stated is None or stated.heads else CheckedForm(stated, game)

    return with_fallback(check, read_form(game.encoder, Options()))


class RowCurves(NamedTuple):
    predictions: FloatArray  # (rows, values, outputs)
    is_misread: bool  # The form failed its check on these rows, so the model itself predicted.


class _Splits(NamedTuple):
    """The trees' splits on the player that moves."""

    places: IndexArray  # (nodes,) each node's place among those splits, or -1
    lefts: Array  # (splits, words) a bit for each value that goes left


class Curves:
    """Computes the curves of one player. Threads may share it, and it can be pickled."""

    def __init__(
        self, game: Game, form: CheckedForm | None, player: int, values: Block, rows: int
    ) -> None:
        """`values` are encoded rows, of which only the player's part counts.

        `rows` is how many rows there will be in all, which decides whether the form is used.
        """
        self.game = game
        self.player = player
        self._values = values
        self._seconds_per_row = cost.seconds_per_evaluation(game.encoder, values) * len(values)
        self._form: CheckedForm | None = None
        if form and self._seconds_per_row * rows > _WORTH_COMPILING and _can_walk(form):
            self._form = form
            self._seconds_per_row /= _FORM_SPEEDUP
            self._seconds_per_row += _SECONDS_PER_POINT * len(values)

    @property
    def is_compiled(self) -> bool:
        return self._form is not None

    @property
    def budgeted_seconds_per_row(self) -> float:
        """What a row counts for when the rows of a table are chosen."""
        return self._seconds_per_row / _SHARE_OF_BUDGET

    @property
    def rows_per_task(self) -> int:
        cells_per_row = len(self._values) * self.game.background.scores.shape[1]
        rows = _CELLS_PER_TASK // cells_per_row
        if not self.is_compiled:  # A walk is the quicker the more rows share it.
            rows = min(rows, int(cost.SECONDS_PER_TASK / self._seconds_per_row))
        return max(1, rows)

    def of(self, rows: Block, threads: int) -> RowCurves:
        """The curves of some encoded rows."""
        return with_fallback(partial(self._compute, rows, threads), self._form)

    def _compute(self, rows: Block, threads: int, form: CheckedForm | None) -> RowCurves:
        """The curves from the form, checked on random cells, or else from the model itself."""
        size = len(self._values)
        if form is None or not _can_walk(form):
            row, value = np.divmod(np.arange(len(rows) * size, dtype=np.int32), size)
            predictions = self._predict(rows, row, value).reshape(len(rows), size, -1)
            return RowCurves(predictions, is_misread=form is not self._form)

        sums = self._sums(form, rows, threads)
        rng = np.random.default_rng(0)
        row, value = rng.integers([len(rows), size], size=(_CELLS_CHECKED, 2)).T
        predicted = self._predict(rows.rows(row), np.arange(len(row)), value)
        form.compare(sums[row, value], predicted, "mixed rows")
        predictions = form.outputs(sums.reshape(len(rows) * size, -1))
        return RowCurves(predictions.reshape(len(rows), size, -1), is_misread=False)

    def _predict(self, rows: Block, row: IndexArray, value: IndexArray) -> FloatArray:
        """The model's own (n, outputs), for n pairs of a place in `rows` and one in the values."""
        pool = rows.then(self._values)
        predictions = []
        for start in range(0, len(row), rows.rows_per_call):
            part = slice(start, start + rows.rows_per_call)
            sources = np.tile(row[part], (len(self.game.players), 1))
            sources[self.player] = len(rows) + value[part]
            predictions.append(self.game.encoder.predict_mixes(pool, sources))
        return np.vstack(predictions)

    def _sums(self, form: CheckedForm, rows: Block, threads: int) -> FloatArray:
        """The form's (rows, values, sums), with the player at each of its values."""
        features = form.features(rows)
        sums = np.zeros((len(form.intercept), len(self._values), len(rows)))
        # A link reads every sum. Without one, an output may follow from another's sum.
        every = range(len(sums))
        walked = set(form.output_map.index.tolist() if form.stated.is_plain else every)
        if form.forest is not None:
            step = -(-len(rows) // threads)
            parts = [slice(start, start + step) for start in range(0, len(rows), step)]
            fill = partial(self._fill_leaves, form.forest, features.tested, sums)
            list(in_threads(fill, product(walked, parts), threads))
        sums += form.intercept[:, None, None]
        if len(features.terms):
            sums += (features.terms.sum(axis=0) - features.terms[self.player]).T[:, None]
            sums += self._moved.terms[self.player].T[:, :, None]
        for output in set(every) - walked:
            sums[output] = form.output_map.level(sums, output)
        return sums.T

    def _fill_leaves(
        self, forest: Forest, tested: FloatArray, sums: FloatArray, task: tuple[int, slice]
    ) -> None:
        """Write the total of the leaves into (sums, values, rows), for one sum and some rows."""
        from xplain_cli.algorithms.treeshap.curves import add_steps  # This starts numba.

        index, rows = task
        table = tested[:, rows].copy()
        roots, leaves = forest.roots_of(index)
        steps = np.zeros((len(self._values), table.shape[1]))
        places, lefts = self._splits
        add_steps(
            forest.nodes, forest.codes, leaves, roots, forest.deepest, places, lefts, table, steps
        )
        steps.cumsum(axis=0, out=sums[index, :, rows])

    @cached_property
    def _moved(self) -> Features:
        """The values, as the form reads them."""
        assert self._form is not None
        return self._form.features(self._values)

    @cached_property
    def _splits(self) -> _Splits:
        """The splits on the player, and which of its values go left at each."""
        assert self._form is not None and self._form.forest is not None
        forest = self._form.forest
        splits = np.flatnonzero((forest.nodes["player"] == self.player) & (forest.heights > 0))
        places = np.full(len(forest.nodes), -1, np.int32)
        places[splits] = np.arange(len(splits))
        words = []
        for start in range(0, len(self._values), _BITS):
            # The last value fills the spare bits, so that they make no walks of their own.
            cells = self._moved.tested.take(np.arange(start, start + _BITS), axis=1, mode="clip")
            is_left = forest.goes_left(splits[:, None], cells[forest.nodes["column"][splits]])
            words.append(np.packbits(is_left, axis=1, bitorder="little").copy().view("<u8"))
        return _Splits(places, np.hstack(words))


def _can_walk(form: CheckedForm) -> bool:
    """Trees need the kernels, which this starts. Terms need only numpy."""
    return form.forest is None or kernels.in_use(np.inf)
