"""Run the kernels over the parts of a forest, for one output and one table of rows.

A *piece* is a run of a small tree's leaves. Rows are of one *kind* if they take all of its splits
the same way, and the first of them, the *leader*, is walked for them all; see `pieces`.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap import masks, pairwise, pieces, uniform
from xplain_cli.algorithms.treeshap.fixed_point import FixedPoint, shares_of
from xplain_cli.algorithms.treeshap.partition import new_classes
from xplain_cli.algorithms.treeshap.runs import PartRun, TreePart
from xplain_cli.core.arrays import FloatArray, IndexArray, aligned_zeros


class WeightedRows(NamedTuple):
    """A background of listed rows: their (columns, rows) table, and their (rows,) weights."""

    table: FloatArray
    weights: FloatArray
    # For each piece met so far, by (root, first leaf): the leaders, and their kinds' total weights.
    kinds: dict[tuple[int, int], tuple[IndexArray, FloatArray]]


@cache
def _quadrature(players: int) -> tuple[FloatArray, FloatArray]:
    """Gauss-Legendre points and weights on [0, 1], exact for degrees below `players`."""
    places, weights = np.polynomial.legendre.leggauss((players + 1) // 2)
    return (places + 1) / 2, weights / 2


class _Grouping:
    """The kinds of rows in one table, for each piece of the run at hand."""

    def __init__(self, forest: Forest, table: FloatArray, pieces_kept: int) -> None:
        self._forest = forest
        self._table = table
        self.everyone = np.arange(table.shape[1], dtype=np.uint32)
        self.kinds = np.empty((pieces_kept, table.shape[1]), np.uint16)
        self._leaders = np.empty(table.shape[1], np.uint32)
        sizes = (1 << pieces.MAX_SPLITS, pieces.BLOCK, table.shape[1])
        self._space = [np.zeros(size, np.uint32) for size in sizes]

    def leaders(self, splits: IndexArray, place: int) -> IndexArray:
        """Return one row of each kind, and write each row's kind into `kinds[place]`."""
        tree = (self._forest.nodes, self._forest.codes, splits)
        kinds = self.kinds[place]
        count = pieces.group_rows(*tree, self._table, kinds, self._leaders, *self._space)
        return self._leaders[:count]


class Driver:
    """One thread's working space, and its running `total` of Shapley values for `table`'s rows.

    `reference` is the background's rows or, for the uniform reference, each node's chance.
    """

    def __init__(
        self,
        forest: Forest,
        reference: WeightedRows | FloatArray,
        fixed: FixedPoint,
        table: FloatArray,
        players: int,
    ) -> None:
        self._forest = forest
        self._reference = reference
        self._fixed = fixed
        self._table = table
        size = table.shape[1]
        self._rows = _Grouping(forest, table, pieces.MAX_RUN)
        self.total, self._of_leaders = np.zeros((2, size, players), np.int64)
        lines = pieces.MAX_RUN * min(size, 1 << pieces.MAX_SPLITS) + 1
        self._lines = aligned_zeros((lines, pieces.WIDTH), np.int64)
        if isinstance(reference, WeightedRows):
            on_path = min(len(fixed.shares) - 1, masks.MAX_PLAYERS_ON_PATH)
            self._background = _Grouping(forest, reference.table, 1)
            self._pooled = np.empty_like(fixed.weights)
            row_classes = new_classes(forest.deepest, size, on_path)
            background_classes = new_classes(forest.deepest, len(fixed.weights), on_path)
            scratch = masks.new_scratch(forest.deepest, row_classes.masks.shape[1], on_path)
            self._space = (row_classes, background_classes, scratch)

    def add(self, run: PartRun, values: FloatArray) -> None:
        """Add a run's Shapley values to `total`, which is (rows, players) in fixed point.

        `values` are the nodes'. A whole tree is walked for every row, and a piece for its leaders.
        """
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

    def _walk(self, part: TreePart, values: FloatArray, rows: IndexArray, out: IndexArray) -> None:
        """Add one part's values for these rows to `out`, by the kernel that suits it."""
        forest = self._forest
        reference = self._reference
        fixed = self._fixed
        tree = (forest.nodes, forest.codes, values)
        leaves_and_rows = (part.root, part.first_leaf, part.end_leaf, self._table, rows)
        given: tuple[Any, ...]
        if not isinstance(reference, WeightedRows):
            rule = _quadrature(part.players_on_path)
            given = (*tree, fixed.unit, *leaves_and_rows, forest.deepest, reference, *rule)
            uniform.against_space(*given, out)
        elif part.players_on_path > masks.MAX_PLAYERS_ON_PATH:
            scaled_weights = fixed.weights * (fixed.unit / fixed.weights.sum())
            shares = shares_of(len(fixed.shares) - 1)
            given = (*tree, part.root, forest.deepest, self._table, reference.table)
            pairwise.against_each_row(*given, scaled_weights, shares, out)
        else:
            background_rows, weights = self._background_for(part, reference)
            background = (reference.table, background_rows, weights)
            given = (*tree, fixed.factor, *leaves_and_rows, *background, fixed.shares)
            masks.against_background(*given, *self._space, out)

    def _background_for(
        self, part: TreePart, reference: WeightedRows
    ) -> tuple[IndexArray, IndexArray]:
        """The background rows to walk, and integer weights indexed by background row.

        For a piece these are the leaders, each with the weight of its whole kind.
        """
        weights = self._fixed.weights
        if part.splits is None:
            return self._background.everyone, weights
        key = (part.root, part.first_leaf)
        if key not in reference.kinds:
            leaders = self._background.leaders(part.splits, 0).copy()
            reference.kinds[key] = leaders, np.bincount(self._background.kinds[0], weights)
        leaders, weights_of_kinds = reference.kinds[key]
        self._pooled[leaders] = weights_of_kinds
        return leaders, self._pooled
