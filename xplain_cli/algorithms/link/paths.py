"""A model's sums along permutations, from background rows to a block of explained rows."""

from collections.abc import Callable, Iterator

import numpy as np

from xplain_cli.algorithms.link.leaf_sets import LANES, cut_into_pieces
from xplain_cli.algorithms.sums import Features, Sums
from xplain_cli.arrays import Array, aligned_zeros

# From (draws,) background rows and (draws, players) orders, to runs of those draws and their sums.
Walk = Callable[[Array, Array], Iterator[tuple[slice, Array]]]
_MOST_LANES = 512
_BYTES_PER_BLOCK = 1 << 24
_CELLS_PER_RUN = 1 << 18  # so that the arithmetic on the sums stays in the processor's cache


class Paths:
    """Only the players that the model uses take part, numbered in their own order."""

    def __init__(self, sums: Sums) -> None:
        self._sums, self._used = sums, np.flatnonzero(sums.used)
        self.starts = sums.predict(sums.pool)  # (background rows, sums)
        cells = 2 * self.starts.shape[1] * (len(self._used) + 1)
        slots = 0
        if sums.trees is not None:
            self._forest = sums.trees.forest
            self._pieces = cut_into_pieces(self._forest, np.maximum(sums.used.cumsum() - 1, 0))
            slots = len(self._pieces.piece)
        vectors = _BYTES_PER_BLOCK // (16 * cells + slots) // LANES
        self.lanes = int(np.clip(vectors * LANES, LANES, _MOST_LANES))
        self._run = max(1, _CELLS_PER_RUN // (cells * self.lanes))

    def to(self, rows: Features, ends: Array) -> Walk:
        """For a multiple of `LANES` rows, whose own sums are the (sums, rows) `ends`.

        The walk gives float32 (sums, 2, draws, players + 1, rows): the sums after each number of
        steps, forward and in reverse.
        """
        sums, lanes, players = self._sums, ends.shape[1], len(self._used)
        if sums.trees is not None:
            from xplain_cli.algorithms.link import kernel, vector

            order = np.arange(lanes).reshape(-1, 32)[:, vector.ROW_OF_BYTE]
            sets = self._sets(rows.tested.take(order.ravel(), axis=1))
            work = aligned_zeros((players, lanes), np.int16)
        if sums.model.terms is not None:
            terms = np.ascontiguousarray(rows.terms[self._used].transpose(0, 2, 1), np.float32)

        def walk(others: Array, orders: Array) -> Iterator[tuple[slice, Array]]:
            if sums.trees is not None:
                theirs = self._sets(sums.pool.tested.take(others, axis=1)).T.copy()
            for start in range(0, len(others), self._run):
                run = slice(start, start + self._run)
                other, order = others[run], orders[run]
                levels = aligned_zeros((2, len(other), len(ends), players + 1, lanes), np.float32)
                if sums.model.terms is not None:
                    steps = terms[order]
                    steps -= sums.pool.terms[self._used[order], other[:, None], :, None].astype(
                        "f4"
                    )
                    levels[0, :, :, 1:] = levels[1, :, :, :0:-1] = steps.transpose(0, 2, 1, 3)
                levels[..., 0, :] = self.starts[other, :, None]
                walks = levels.reshape(-1, players + 1, lanes)
                if sums.trees is not None:
                    kernel.add_steps(
                        self._pieces, sets, theirs[run], order, vector.HAS_AVX2, work, levels
                    )
                    kernel.accumulate(walks)
                else:
                    for place in range(1, players):  # cumsum is slow on any axis but the last
                        walks[:, place] += walks[:, place - 1]
                levels[..., players, :] = ends  # free of the steps' rounding
                yield run, levels.transpose(2, 0, 1, 3, 4)

        return walk

    def _sets(self, table: Array) -> Array:
        from xplain_cli.algorithms.link.kernel import allowed_leaves

        sets = aligned_zeros((len(self._pieces.piece), table.shape[1]), np.uint8)
        sets.fill(255)
        allowed_leaves(self._forest.nodes, self._forest.codes, self._pieces.tests, table, sets)
        return sets
