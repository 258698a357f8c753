"""A model's sums along permutations, from background rows to a block of explained rows."""

from collections.abc import Callable

import numpy as np

from xplain_cli.algorithms.sums import Features, Sums
from xplain_cli.arrays import Array, aligned_zeros

# From (draws,) background rows and (draws, players) orders, to the sums at every step.
Walk = Callable[[Array, Array], Array]
LANES = 32
_MOST_LANES = 256
_BYTES_PER_BLOCK = 1 << 24


class Paths:
    """Only the players that the model uses take part, numbered in their own order."""

    def __init__(self, sums: Sums, draws: int) -> None:
        self._sums, self._used = sums, np.flatnonzero(sums.used)
        self.starts = sums.predict(sums.pool)  # (background rows, sums)
        bytes_per_lane = 8 * draws * self.starts.shape[1] * (len(self._used) + 1)
        if sums.trees is not None:
            from xplain_cli.algorithms.link.leaf_sets import cut_into_pieces

            self._forest = sums.trees.forest
            self._pieces = cut_into_pieces(self._forest, np.maximum(sums.used.cumsum() - 1, 0))
            bytes_per_lane += len(self._pieces.piece)
        self.lanes = int(
            np.clip(_BYTES_PER_BLOCK // bytes_per_lane // LANES * LANES, LANES, _MOST_LANES)
        )

    def to(self, rows: Features) -> Walk:
        """For a whole number of `LANES` rows.

        The walk gives float32 (sums, 2, draws, players + 1, rows): the sums after each number of
        steps, forward and in reverse.
        """
        sums, lanes = self._sums, rows.tested.shape[1]
        if sums.trees is not None:
            from xplain_cli.algorithms.link import kernel, vector

            order = np.arange(lanes).reshape(-1, LANES)
            order = order[:, vector.ROW_OF_BYTE] if vector.HAS_AVX2 else order
            sets = self._sets(rows.tested.take(order.ravel(), axis=1))
        if sums.model.terms is not None:
            terms = np.ascontiguousarray(rows.terms[self._used].transpose(0, 2, 1), np.float32)

        def walk(others: Array, orders: Array) -> Array:
            shape = (2, len(others), self.starts.shape[1], len(self._used) + 1, lanes)
            levels = aligned_zeros(shape, np.float32)
            levels[..., 0, :] = self.starts[others, :, None]
            if sums.model.terms is not None:
                steps = terms[orders]
                steps -= sums.pool.terms[self._used[orders], others[:, None], :, None].astype("f4")
                levels[0, :, :, 1:] = levels[1, :, :, :0:-1] = steps.transpose(0, 2, 1, 3)
            if sums.trees is not None:
                theirs = self._sets(sums.pool.tested.take(others, axis=1)).T.copy()
                kernel.add_steps(self._pieces, sets, theirs, orders, vector.HAS_AVX2, levels)
            for place in range(len(self._used)):  # cumsum is slow on any axis but the last
                levels[..., place + 1, :] += levels[..., place, :]
            return levels.transpose(2, 0, 1, 3, 4)

        return walk

    def _sets(self, table: Array) -> Array:
        from xplain_cli.algorithms.link.kernel import allowed_leaves

        sets = aligned_zeros((len(self._pieces.piece), table.shape[1]), np.uint8)
        sets.fill(255)
        allowed_leaves(self._forest.nodes, self._forest.codes, self._pieces.tests, table, sets)
        return sets
