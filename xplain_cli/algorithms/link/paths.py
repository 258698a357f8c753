"""A model's sums along permutations, from background rows to a block of explained rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.form import CheckedForm, CheckedRows, Features
from xplain_cli.algorithms.link import uncompiled
from xplain_cli.algorithms.link.leaf_sets import LANES, cut_into_pieces
from xplain_cli.core.arrays import FloatArray, IndexArray, aligned_zeros
from xplain_cli.models.trees import UnsupportedModel

# A walk takes (draws,) background rows and (draws, players) orders. It returns the sums after each
# step, forward and in reverse, as (2, draws, sums, players + 1, rows). Second comes the same for
# the trees and terms alone, or None if the model has neither.
Walk = Callable[[IndexArray, IndexArray], tuple[FloatArray, FloatArray | None]]
_MOST_LANES = 512  # explained rows in a block, or half as many for a model with heads
_BYTES_PER_BLOCK = 1 << 24  # A block of rows is sized to hold about so much.
_CELLS_PER_RUN = 1 << 18  # so that the arithmetic on the sums stays in the processor's cache


class Ends(NamedTuple):
    """The explained rows' own sums. Each array has the rows along its last axis."""

    sums: FloatArray  # (sums, rows)
    plain: FloatArray  # the same without any heads
    # (sums, players, rows) the additive guess at the heads; empty with no heads
    guesses: FloatArray

    def take(self, index: IndexArray) -> "Ends":
        return Ends(*(array.take(index, axis=-1) for array in self))


class Paths:
    """Makes the walks that give a model's sums along permutations.

    Only the players that the model uses take part, numbered in their own order.

    Attributes:
        starts: (background rows, sums) the background's sums. `plain_starts` leaves out the heads.
        guesses: (sums, background rows, players) the additive guess at the heads.
        lanes: how many explained rows to walk at once.
        run: how many draws to walk at once, for so many rows.
        vector: the number of rows walked must be a multiple of this, unless there is only one row.
    """

    def __init__(self, form: CheckedForm) -> None:
        self._form = form
        self._used = np.flatnonzero(form.used)
        self._forest = form.forest
        self.players = len(self._used)
        self.starts = form.predict(form.pool) if form.stated.is_plain else form.background_sums
        self.heads = None
        self.plain_starts = self.starts
        self.guesses = np.zeros((0, len(self.starts), self.players))  # (sums, rows, players)
        if form.stated.heads:
            if not kernels.in_use(np.inf):
                raise UnsupportedModel("its sampler needs numba")
            from xplain_cli.algorithms.link.heads import Heads

            self.heads = Heads(form)
            self.plain_starts = form.without_heads(form.pool)
            self.guesses = self.heads.guess(form.pool).transpose(0, 2, 1).copy()
        cells = 2 * self.starts.shape[1] * (self.players + 1)
        self._slots = 0
        if self._forest is not None:
            self._pieces = cut_into_pieces(self._forest, np.maximum(form.used.cumsum() - 1, 0))
            self._slots = len(self._pieces.piece)
        vectors = _BYTES_PER_BLOCK // (16 * cells + self._slots) // LANES
        most_lanes = _MOST_LANES // 2 if self.heads else _MOST_LANES
        self.lanes = int(np.clip(vectors * LANES, LANES, most_lanes))
        self.run = max(1, _CELLS_PER_RUN // (cells * self.lanes))
        self.vector = LANES if self._forest else 2
        self._type: Any = (
            np.float32 if self._forest or _suits_single_precision(form, self.starts) else np.float64
        )

    def uncompiled_seconds(self, rows: int) -> float:
        return cost.uncompiled_link_seconds(self._slots, rows, cost.FEW_DRAWS)

    def ends(self, rows: CheckedRows) -> Ends:
        """The explained rows' sums, at which every walk ends."""
        features = rows.features
        sums = rows.sums.T
        if self.heads is None:
            return Ends(sums, sums, np.zeros((0, self.players, sums.shape[1])))
        self.heads.check(features)
        plain = self._form.without_heads(features).T
        return Ends(sums, plain, self.heads.guess(features))

    def to(self, rows: Features, ends: Ends, distinct: int, draws: int) -> Walk:
        """Return the walk from any background row to these rows.

        `distinct` counts the rows without their padding, and `draws` those that they will have had
        in all. These two only decide whether to use the kernels. A lone row comes twice, since
        numpy would add a single lane in another order.
        """
        form = self._form
        players = self.players
        width, lanes = ends.sums.shape
        add_trees = self._forest and self._tree_steps(rows.tested, distinct, draws)
        has_terms = form.stated.terms is not None
        if has_terms:
            terms = np.ascontiguousarray(rows.terms[self._used].transpose(0, 2, 1), self._type)

        def walk(
            background_rows: IndexArray, orders: IndexArray
        ) -> tuple[FloatArray, FloatArray | None]:
            """The sums along these draws, as `Walk` describes them."""
            plain = aligned_zeros((2, len(background_rows), width, players + 1, lanes), self._type)
            control = plain if has_terms or add_trees else None
            if has_terms:
                before = form.pool.terms[self._used[orders], background_rows[:, None], :, None]
                steps = terms[orders] - before.astype(self._type)
                plain[0, :, :, 1:] = plain[1, :, :, :0:-1] = steps.transpose(0, 2, 1, 3)
            plain[..., 0, :] = self.plain_starts[background_rows, :, None]
            if add_trees:
                add_trees(background_rows, orders, plain)
            elif has_terms:
                uncompiled.accumulate(plain.reshape(-1, players + 1, lanes))
            else:
                plain[:] = form.intercept[:, None, None]
            plain[..., players, :] = ends.plain  # free of the steps' rounding
            if self.heads is None:
                return plain, control
            levels = plain if control is None else plain.copy()
            self.heads.add_levels(rows, background_rows, orders, levels)
            levels[..., 0, :] = self.starts[background_rows, :, None]
            levels[..., players, :] = ends.sums
            return levels, control

        return walk

    def _tree_steps(
        self, tested: FloatArray, distinct: int, draws: int
    ) -> Callable[[IndexArray, IndexArray, FloatArray], None]:
        """Return a function that adds the trees' steps to a walk's, and then accumulates them.

        It takes the draws' background rows, their orders, and the array that a `Walk` returns.
        """
        pieces = self._pieces
        pool = self._form.pool.tested
        lanes = tested.shape[1]
        compiled = kernels.in_use(cost.uncompiled_link_seconds(self._slots, distinct, draws))
        if compiled:
            from xplain_cli.algorithms.link import kernel, vector

            if lanes >= LANES:
                scratch = kernel.new_scratch(pieces, self.players, lanes)
                order = np.arange(lanes).reshape(-1, 32)[:, vector.ROW_OF_BYTE].ravel()
                tested = tested.take(order, axis=1)
        sets = self._sets(tested, compiled)

        def add(background_rows: IndexArray, orders: IndexArray, out: FloatArray) -> None:
            """Add to `out`, by the kernel that suits the number of rows, or in numpy."""
            background_sets = self._sets(pool.take(background_rows, axis=1), compiled)
            if compiled and lanes < LANES:
                kernel.add_steps_alone(pieces, sets[:, 0].copy(), background_sets, orders, out)
            elif compiled:
                kernel.add_steps(
                    pieces, sets, background_sets.T.copy(), orders, vector.HAS_AVX2, scratch, out
                )
            elif self._slots:
                uncompiled.add_steps(pieces, sets, background_sets.T.copy(), orders, out)
            accumulate = kernel.accumulate if compiled else uncompiled.accumulate
            accumulate(out.reshape(-1, *out.shape[3:]))

        return add

    def _sets(self, table: FloatArray, compiled: bool) -> IndexArray:
        """The (slots, rows) sets of leaves that each row's values allow."""
        sets = aligned_zeros((self._slots, table.shape[1]), np.uint8)
        forest = self._forest
        if forest is None or not self._slots:
            return sets
        if not compiled:
            return uncompiled.allowed_leaves(forest, self._pieces.tests, table)
        from xplain_cli.algorithms.link.kernel import allowed_leaves

        sets.fill(255)
        allowed_leaves(forest.nodes, forest.codes, self._pieces.tests, table, sets)
        return sets


def _suits_single_precision(form: CheckedForm, starts: FloatArray) -> bool:
    """Whether float32 is enough for a walk's sums, judging by the background's sums `starts`.

    It is not if terms that dwarf the others come and go under a link, or if the link needs every
    digit.
    """
    largest = np.abs(form.pool.terms).max(axis=(0, 1), initial=0)
    exact = form.outputs(starts)
    with np.errstate(all="ignore"):
        misses = np.abs(form.outputs(starts.astype(np.float32)) - exact).max(axis=1)
    is_linear = form.stated.link is None
    return bool(
        (is_linear or largest.max() < 1000) and np.quantile(misses, 0.99) <= 1e-5 * np.ptp(exact)
    )
