"""Run the kernels over a list of parts, for one output and one table of rows."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap import masks, pairwise, pieces, uniform
from xplain_cli.algorithms.treeshap.partition import new_side
from xplain_cli.algorithms.treeshap.runs import Part, Run
from xplain_cli.arrays import Array, aligned_zeros


class WeightedRows(NamedTuple):
    table: Array
    weights: Array  # whole numbers, so that their sums do not depend on the order
    # For each piece met so far: one row of each kind, and the weights of their kinds.
    kinds: dict[tuple[int, int], tuple[Array, Array]]


@cache
def _shares(players: int) -> Array:
    """[a, c] is 1 / (a C(a+c, a)), or 0 where a is 0."""
    a, c = np.arange(1, players + 1)[:, None], np.arange(players + 1)
    return np.vstack([np.zeros(players + 1), np.cumprod(a / (a + c), axis=0) / a])


@cache
def _quadrature(players: int) -> tuple[Array, Array]:
    places, weights = np.polynomial.legendre.leggauss((players + 1) // 2)
    return (places + 1) / 2, weights / 2


class _Grouping:
    """The kinds of rows in one table, for each piece of the run at hand."""

    def __init__(self, forest: Forest, table: Array, pieces_kept: int) -> None:
        self._forest, self._table = forest, table
        self.everyone = np.arange(table.shape[1], dtype=np.uint32)
        self.kinds = np.empty((pieces_kept, table.shape[1]), np.uint16)
        self._leaders = np.empty(table.shape[1], np.uint32)
        self._seen = np.zeros(1 << pieces.MAX_SPLITS, np.uint32)

    def leaders(self, splits: Array, place: int) -> Array:
        """One row for each way of taking these splits. `kinds[place]` then says whose is whose."""
        tree, kinds = (self._forest.nodes, self._forest.codes, splits), self.kinds[place]
        count = pieces.group_rows(*tree, self._table, kinds, self._leaders, self._seen)
        return self._leaders[:count]


class Driver:
    """Working space for one thread. The uniform reference is given as each node's chance."""

    def __init__(
        self,
        forest: Forest,
        reference: WeightedRows | Array,
        table: Array,
        players: int,
        on_path: int,
    ) -> None:
        """`on_path` is the most players on one path."""
        self._shares = _shares(on_path)
        self._forest, self._reference, self._table = forest, reference, table
        size = table.shape[1]
        self._rows = _Grouping(forest, table, pieces.MAX_RUN)
        self._of_leaders = np.zeros((size, players))
        self._lines = aligned_zeros(
            (pieces.MAX_RUN * min(size, 1 << pieces.MAX_SPLITS), pieces.WIDTH), float
        )
        if isinstance(reference, WeightedRows):
            on_path = min(on_path, masks.MAX_PLAYERS_ON_PATH)
            self._background = _Grouping(forest, reference.table, 1)
            self._pooled = np.empty(len(reference.weights))
            x = new_side(forest.deepest, size, on_path)
            b = new_side(forest.deepest, len(reference.weights), on_path)
            self._space = (x, b, masks.new_scratch(x.masks.shape[1], on_path))

    def run(self, runs: Sequence[Run], values: Array) -> Array:
        """(rows, players)."""
        out = np.zeros(self._of_leaders.shape)
        for run in runs:
            if run.players is None:
                self._walk(run.parts[0], values, self._rows.everyone, out)
                continue
            starts = [0]
            for place, part in enumerate(run.parts):
                assert part.splits is not None
                leaders = self._rows.leaders(part.splits, place)
                self._walk(part, values, leaders, self._of_leaders)
                pieces.collect(leaders, run.players, self._of_leaders, self._lines[starts[-1] :])
                starts.append(starts[-1] + len(leaders))
            pieces.hand_out(self._rows.kinds, np.array(starts[:-1]), self._lines, run.players, out)
        return out

    def _walk(self, part: Part, values: Array, rows: Array, out: Array) -> None:
        """Add one part's values for these rows to `out`, by the kernel that suits it."""
        forest, reference = self._forest, self._reference
        tree = (forest.nodes, forest.codes, values, part.root)
        span = (part.first_leaf, part.end_leaf, self._table, rows)
        if not isinstance(reference, WeightedRows):
            rule = _quadrature(part.players_on_path)
            uniform.against_space(*tree, *span, forest.deepest, reference, *rule, out)
            return
        shares, weights = self._shares, reference.weights
        if part.players_on_path > masks.MAX_PLAYERS_ON_PATH:
            both = (self._table, reference.table)
            pairwise.against_each_row(*tree, forest.deepest, *both, weights, shares, out)
            return
        background_rows = self._background.everyone
        if part.splits is not None:
            if (key := (part.root, part.first_leaf)) not in reference.kinds:
                leaders = self._background.leaders(part.splits, 0).copy()
                pieces.pool_weights(self._background.kinds[0], leaders, weights, self._pooled)
                reference.kinds[key] = leaders, self._pooled[leaders]
            (background_rows, pooled), weights = reference.kinds[key], self._pooled
            weights[background_rows] = pooled
        against = (reference.table, background_rows, weights, shares)
        masks.against_background(*tree, *span, *against, *self._space, out)
