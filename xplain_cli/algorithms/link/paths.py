"""A model's sums along permutations, from background rows to a block of explained rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.form import CheckedForm, CheckedRows, Features
from xplain_cli.algorithms.link import uncompiled
from xplain_cli.algorithms.link.leaf_sets import LANES, cut_into_pieces
from xplain_cli.core.arrays import Array, aligned_zeros
from xplain_cli.models.trees import UnsupportedModel

# From (draws,) background rows and (draws, players) orders, to (2, draws, sums, players + 1, rows):
# the sums after each step, forward and in reverse. Then the same for any trees and terms alone.
Walk = Callable[[Array, Array], tuple[Array, Array | None]]
_MOST_LANES = 512
_BYTES_PER_BLOCK = 1 << 24
_CELLS_PER_RUN = 1 << 18  # so that the arithmetic on the sums stays in the processor's cache


class Ends(NamedTuple):
    """The explained rows' own sums. Each array has the rows along its last axis."""

    sums: Array  # (sums, rows)
    plain: Array  # the same without any heads
    guesses: Array  # (sums, players, rows) at the heads; with no heads, it has no sums

    def take(self, index: Array) -> "Ends":
        return Ends(*(each.take(index, axis=-1) for each in self))


class Paths:
    """Only the players that the model uses take part, numbered in their own order."""

    def __init__(self, form: CheckedForm) -> None:
        self._form = form
        self._used = np.flatnonzero(form.used)
        self._forest = form.forest
        self.players = len(self._used)
        self.starts = form.predict(form.pool) if form.stated.is_plain else form.background_sums
        self.heads, self.plain_starts = None, self.starts
        self.guesses = np.zeros((0, len(self.starts), self.players))  # (sums, rows, players)
        if form.stated.heads:
            if not kernels.in_use(np.inf):
                raise UnsupportedModel("its sampler needs numba")
            from xplain_cli.algorithms.link.heads import Heads

            self.heads, self.plain_starts = Heads(form), form.without_heads(form.pool)
            self.guesses = self.heads.guess(form.pool).transpose(0, 2, 1).copy()
        cells, self._slots = 2 * self.starts.shape[1] * (self.players + 1), 0
        if self._forest is not None:
            self._pieces = cut_into_pieces(self._forest, np.maximum(form.used.cumsum() - 1, 0))
            self._slots = len(self._pieces.piece)
        vectors = _BYTES_PER_BLOCK // (16 * cells + self._slots) // LANES
        self.lanes = int(np.clip(vectors * LANES, LANES, _MOST_LANES // (1 + bool(self.heads))))
        self.run = max(1, _CELLS_PER_RUN // (cells * self.lanes))
        self.vector = LANES if self._forest else 2  # Rows come in multiples of this, but for one.
        self._type: Any = (
            np.float32 if self._forest or _suits_single_precision(form, self.starts) else np.float64
        )

    def uncompiled_seconds(self, rows: int) -> float:
        return cost.uncompiled_link_seconds(self._slots, rows, cost.FEW_DRAWS)

    def ends(self, rows: CheckedRows) -> Ends:
        features = rows.features
        sums = rows.sums.T
        if self.heads is None:
            return Ends(sums, sums, np.zeros((0, self.players, sums.shape[1])))
        self.heads.check(features)
        plain = self._form.without_heads(features).T
        return Ends(sums, plain, self.heads.guess(features))

    def to(self, rows: Features, ends: Ends, distinct: int, draws: int) -> Walk:
        """For some rows, of which some are `distinct`, and `draws` in all so far.

        A lone row comes twice, since numpy would add a single lane in another order.
        """
        form = self._form
        players = self.players
        width, lanes = ends.sums.shape
        add_trees = self._forest and self._tree_steps(rows.tested, distinct, draws)
        if has_terms := form.stated.terms is not None:
            terms = np.ascontiguousarray(rows.terms[self._used].transpose(0, 2, 1), self._type)

        def walk(others: Array, orders: Array) -> tuple[Array, Array | None]:
            plain = aligned_zeros((2, len(others), width, players + 1, lanes), self._type)
            control = plain if has_terms or add_trees else None
            if has_terms:
                before = form.pool.terms[self._used[orders], others[:, None], :, None]
                steps = terms[orders] - before.astype(self._type)
                plain[0, :, :, 1:] = plain[1, :, :, :0:-1] = steps.transpose(0, 2, 1, 3)
            plain[..., 0, :] = self.plain_starts[others, :, None]
            if add_trees:
                add_trees(others, orders, plain)
            elif has_terms:
                uncompiled.accumulate(plain.reshape(-1, players + 1, lanes))
            else:
                plain[:] = form.intercept[:, None, None]
            plain[..., players, :] = ends.plain  # free of the steps' rounding
            if self.heads is None:
                return plain, control
            levels = plain if control is None else plain.copy()
            self.heads.add_levels(rows, others, orders, levels)
            levels[..., 0, :], levels[..., players, :] = self.starts[others, :, None], ends.sums
            return levels, control

        return walk

    def _tree_steps(
        self, tested: Array, distinct: int, draws: int
    ) -> Callable[[Array, Array, Array], None]:
        """A function that adds the trees' steps to a walk's, and then accumulates them."""
        pieces, pool, lanes = self._pieces, self._form.pool.tested, tested.shape[1]
        compiled = kernels.in_use(cost.uncompiled_link_seconds(self._slots, distinct, draws))
        if compiled:
            from xplain_cli.algorithms.link import kernel, vector

            if lanes >= LANES:
                space = kernel.new_space(pieces, self.players, lanes)
                order = np.arange(lanes).reshape(-1, 32)[:, vector.ROW_OF_BYTE].ravel()
                tested = tested.take(order, axis=1)
        sets = self._sets(tested, compiled)

        def add(others: Array, orders: Array, out: Array) -> None:
            theirs = self._sets(pool.take(others, axis=1), compiled)
            if compiled and lanes < LANES:
                kernel.add_steps_alone(pieces, sets[:, 0].copy(), theirs, orders, out)
            elif compiled:
                kernel.add_steps(pieces, sets, theirs.T.copy(), orders, vector.HAS_AVX2, space, out)
            elif self._slots:
                uncompiled.add_steps(pieces, sets, theirs.T.copy(), orders, out)
            accumulate = kernel.accumulate if compiled else uncompiled.accumulate
            accumulate(out.reshape(-1, *out.shape[3:]))

        return add

    def _sets(self, table: Array, compiled: bool) -> Array:
        """(slots, rows): the leaves that each row's values allow."""
        sets, forest = aligned_zeros((self._slots, table.shape[1]), np.uint8), self._forest
        if forest is None or not self._slots:
            return sets
        if not compiled:
            return uncompiled.allowed_leaves(forest, self._pieces.tests, table)
        from xplain_cli.algorithms.link.kernel import allowed_leaves

        sets.fill(255)
        allowed_leaves(forest.nodes, forest.codes, self._pieces.tests, table, sets)
        return sets


def _suits_single_precision(form: CheckedForm, starts: Array) -> bool:
    """Not if terms that dwarf the others come and go, or if the link needs every digit."""
    largest = np.abs(form.pool.terms).max(axis=(0, 1), initial=0)
    exact = form.outputs(starts)
    with np.errstate(all="ignore"):
        misses = np.abs(form.outputs(starts.astype(np.float32)) - exact).max(axis=1)
    is_linear = form.stated.link is None
    return bool(
        (is_linear or largest.max() < 1000) and np.quantile(misses, 0.99) <= 1e-5 * np.ptp(exact)
    )
