"""Run the kernels over the parts of a forest, for one output and one table of rows."""

from functools import cache
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap import masks, pairwise, pieces, uniform
from xplain_cli.algorithms.treeshap.fixed_point import FixedPoint, shares_of
from xplain_cli.algorithms.treeshap.partition import new_classes
from xplain_cli.algorithms.treeshap.runs import PartRun, TreePart
from xplain_cli.core.arrays import Array, aligned_zeros


class WeightedRows(NamedTuple):
    table: Array
    weights: Array
    # For each piece met so far: one row of each kind, and the weights of their kinds.
    kinds: dict[tuple[int, int], tuple[Array, Array]]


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
        sizes = (1 << pieces.MAX_SPLITS, pieces.BLOCK, table.shape[1])
        self._space = [np.zeros(size, np.uint32) for size in sizes]

    def leaders(self, splits: Array, place: int) -> Array:
        """One row for each way of taking these splits. `kinds[place]` then says whose is whose."""
        tree, kinds = (self._forest.nodes, self._forest.codes, splits), self.kinds[place]
        count = pieces.group_rows(*tree, self._table, kinds, self._leaders, *self._space)
        return self._leaders[:count]


class Driver:
    """Working space for one thread. The uniform reference is given as each node's chance."""

    def __init__(
        self,
        forest: Forest,
        reference: WeightedRows | Array,
        fixed: FixedPoint,
        table: Array,
        players: int,
    ) -> None:
        self._forest, self._reference, self._fixed, self._table = forest, reference, fixed, table
        size = table.shape[1]
        self._rows = _Grouping(forest, table, pieces.MAX_RUN)
        self.total, self._of_leaders = np.zeros((2, size, players), np.int64)
        lines = pieces.MAX_RUN * min(size, 1 << pieces.MAX_SPLITS) + 1
        self._lines = aligned_zeros((lines, pieces.WIDTH), np.int64)
        if isinstance(reference, WeightedRows):
            on_path = min(len(fixed.shares) - 1, masks.MAX_PLAYERS_ON_PATH)
            self._background = _Grouping(forest, reference.table, 1)
            self._pooled = np.empty_like(fixed.weights)
            x = new_classes(forest.deepest, size, on_path)
            b = new_classes(forest.deepest, len(fixed.weights), on_path)
            self._space = (x, b, masks.new_scratch(forest.deepest, x.masks.shape[1], on_path))

    def add(self, run: PartRun, values: Array) -> None:
        """Add to `total`, which is (rows, players) in fixed point."""
        if run.players is None:
            self._walk(run.parts[0], values, self._rows.everyone, self.total)
            return
        starts = [0]
        for place, part in enumerate(run.parts):
            assert part.splits is not None
            leaders = self._rows.leaders(part.splits, place)
            self._walk(part, values, leaders, self._of_leaders)
            pieces.collect(leaders, run.players, self._of_leaders, self._lines[starts[-1] :])
            starts.append(starts[-1] + len(leaders))
        kinds = self._rows.kinds
        pieces.hand_out(kinds, np.array(starts[:-1]), self._lines, run.players, self.total)

    def _walk(self, part: TreePart, values: Array, rows: Array, out: Array) -> None:
        """Add one part's values for these rows to `out`, by the kernel that suits it."""
        forest, reference = self._forest, self._reference
        weights, shares, factor, unit = self._fixed
        tree = (forest.nodes, forest.codes, values)
        span = (part.root, part.first_leaf, part.end_leaf, self._table, rows)
        if not isinstance(reference, WeightedRows):
            rule = _quadrature(part.players_on_path)
            given = (*tree, unit, *span, forest.deepest, reference, *rule)
            uniform.against_space(*given, out)
            return
        if part.players_on_path > masks.MAX_PLAYERS_ON_PATH:
            both = (self._table, reference.table, weights * (unit / weights.sum()))
            shares = shares_of(len(shares) - 1)
            pairwise.against_each_row(*tree, part.root, forest.deepest, *both, shares, out)
            return
        background_rows = self._background.everyone
        if part.splits is not None:
            if (key := (part.root, part.first_leaf)) not in reference.kinds:
                leaders = self._background.leaders(part.splits, 0).copy()
                reference.kinds[key] = leaders, np.bincount(self._background.kinds[0], weights)
            (background_rows, pooled), weights = reference.kinds[key], self._pooled
            weights[background_rows] = pooled
        against = (*tree, factor, *span, reference.table, background_rows, weights, shares)
        masks.against_background(*against, *self._space, out)
