"""A model's sums along permutations, from background rows to a block of explained rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.link import uncompiled
from xplain_cli.algorithms.link.leaf_sets import LANES, cut_into_pieces
from xplain_cli.algorithms.sums import Features, Sums
from xplain_cli.core.arrays import Array, aligned_zeros
from xplain_cli.models.trees import UnsupportedModel

# From (draws,) background rows and (draws, players) orders, to runs of those draws, their sums,
# and the sums that the control variate takes.
Walk = Callable[[Array, Array], Iterator[tuple[slice, Array, Array]]]
_MOST_LANES = 512
_BYTES_PER_BLOCK = 1 << 24
_CELLS_PER_RUN = 1 << 18  # so that the arithmetic on the sums stays in the processor's cache


class Paths:
    """Only the players that the model uses take part, numbered in their own order."""

    def __init__(self, sums: Sums) -> None:
        self._sums, self._used, self._forest = sums, np.flatnonzero(sums.used), sums.forest
        self.players = len(self._used)
        self.starts = sums.predict(sums.pool)  # (background rows, sums)
        self.heads, self.plain_starts = None, self.starts
        if sums.model.heads:
            if not kernels.in_use(np.inf):
                raise UnsupportedModel("its sampler needs numba")
            from xplain_cli.algorithms.link.heads import Heads

            self.heads, self.plain_starts = Heads(sums), sums.without_heads(sums.pool)
        cells, self._slots = 2 * self.starts.shape[1] * (self.players + 1), 0
        if self._forest is not None:
            self._pieces = cut_into_pieces(self._forest, np.maximum(sums.used.cumsum() - 1, 0))
            self._slots = len(self._pieces.piece)
        vectors = _BYTES_PER_BLOCK // (16 * cells + self._slots) // LANES
        self.lanes = int(np.clip(vectors * LANES, LANES, _MOST_LANES // (1 + bool(self.heads))))
        self.run = max(1, _CELLS_PER_RUN // (cells * self.lanes))
        self.vector = LANES if self._forest else 2  # Rows come in multiples of this, but for one.
        self._type: Any = (
            np.float32 if self._forest or _suits_single_precision(sums, self.starts) else np.float64
        )

    def uncompiled_seconds(self, rows: int) -> float:
        return cost.uncompiled_link_seconds(self._slots, rows, cost.FEW_DRAWS)

    def to(self, rows: Features, ends: Array, distinct: int, draws: int, together: int) -> Walk:
        """For some rows, of which some are `distinct`, and `draws` in all so far.

        `ends` are the rows' own (sums, rows). A lone row comes twice, since numpy would add a
        single lane in another order, and its walk takes so many draws `together`. The walk gives
        (sums, 2, draws, players + 1, rows): the sums after each step, forward and in reverse.
        """
        sums, lanes, players = self._sums, ends.shape[1], self.players
        seconds = cost.uncompiled_link_seconds(self._slots, distinct, draws)
        compiled = self._forest is not None and kernels.in_use(seconds)
        tested, is_alone = rows.tested, lanes < LANES
        if compiled:
            from xplain_cli.algorithms.link import kernel, vector

            if not is_alone:
                space = kernel.new_space(self._pieces, players, lanes)
                tested = tested.take(
                    np.arange(lanes).reshape(-1, 32)[:, vector.ROW_OF_BYTE].ravel(), axis=1
                )
        sets = self._sets(tested, compiled)
        if sums.model.terms is not None:
            terms = np.ascontiguousarray(rows.terms[self._used].transpose(0, 2, 1), self._type)
        if heads := self.heads:
            plain_ends = sums.without_heads(rows).T
            guesses = np.ascontiguousarray(2 * heads.guess(rows).transpose(0, 2, 1), self._type)

        size = together if lanes <= 2 else self.run * max(1, self.lanes // lanes)

        def walk(others: Array, orders: Array) -> Iterator[tuple[slice, Array, Array]]:
            theirs = self._sets(sums.pool.tested.take(others, axis=1), compiled)
            theirs = theirs.T if compiled and is_alone else theirs.T.copy()
            scores = heads.levels(rows, others, orders) if heads else None
            for start in range(0, len(others), size):
                run = slice(start, min(start + size, len(others)))
                other, order = others[run], orders[run]
                levels = aligned_zeros((2, len(other), len(ends), players + 1, lanes), self._type)
                if sums.model.terms is not None:
                    before = sums.pool.terms[self._used[order], other[:, None], :, None]
                    steps = terms[order] - before.astype(self._type)
                    levels[0, :, :, 1:] = levels[1, :, :, :0:-1] = steps.transpose(0, 2, 1, 3)
                levels[..., 0, :] = self.plain_starts[other, :, None]
                walks = levels.reshape(-1, players + 1, lanes)
                if compiled and is_alone:
                    kernel.add_steps_alone(
                        self._pieces, sets[:, 0].copy(), theirs[run].T, order, levels
                    )
                    kernel.accumulate(walks)
                elif compiled:
                    kernel.add_steps(
                        self._pieces, sets, theirs[run], order, vector.HAS_AVX2, space, levels
                    )
                    kernel.accumulate(walks)
                else:
                    if self._slots:
                        uncompiled.add_steps(self._pieces, sets, theirs[run], order, levels)
                    uncompiled.accumulate(walks)
                control = levels
                if heads and scores is not None:
                    control[..., players, :] = plain_ends
                    levels = levels + scores[:, run]
                    levels[..., 0, :] = self.starts[other, :, None]
                    # Only forward less reverse counts, so the guess goes twice into the first.
                    steps = guesses[order] - 2 * heads.guesses[
                        order, other[:, None], :, None
                    ].astype(self._type)
                    for place in range(1, players):
                        steps[:, place] += steps[:, place - 1]
                    control[0, :, :, 1:] += steps.transpose(0, 2, 1, 3)
                levels[..., players, :] = ends  # free of the steps' rounding
                yield run, levels.transpose(2, 0, 1, 3, 4), control.transpose(2, 0, 1, 3, 4)

        return walk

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


def _suits_single_precision(sums: Sums, starts: Array) -> bool:
    """Not if terms that dwarf the others come and go, or if the link needs every digit."""
    largest = np.abs(sums.pool.terms).max(axis=(0, 1), initial=0)
    exact = sums.outputs(starts)
    with np.errstate(all="ignore"):
        misses = np.abs(sums.outputs(starts.astype(np.float32)) - exact).max(axis=1)
    is_linear = sums.model.link is None
    return bool(
        (is_linear or largest.max() < 1000) and np.quantile(misses, 0.99) <= 1e-5 * np.ptp(exact)
    )
