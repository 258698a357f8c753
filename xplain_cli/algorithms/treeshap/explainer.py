"""TreeSHAP: exact Shapley values of a sum of trees, for many rows at once.

A tree is a sum over its leaves, and a leaf is reached if one condition per player on its path
holds. Such a game has Shapley values in closed form: `masks` gives them against background rows,
and `uniform` against the uniform reference. `pieces` lets one row stand for all that a small tree
routes alike. For a few rows, `uncompiled` gives the same digits without the compiler, and `one_row`
with less work for each call.

Source: Lundberg and others, From local explanations to global understanding with explainable AI
for trees, Nature Machine Intelligence 2 (2020), for the interventional values. Tables are float32
arrays of (columns, rows), from `Forest.table`.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.mobius import Subsets
from xplain_cli.algorithms.treeshap import uncompiled
from xplain_cli.algorithms.treeshap.bitsets import BitBackground
from xplain_cli.algorithms.treeshap.fixed_point import FixedPoint, fixed_point
from xplain_cli.core.arrays import FloatArray, Mask
from xplain_cli.games.background import Background
from xplain_cli.models.trees import UnsupportedModel

if TYPE_CHECKING:
    from xplain_cli.algorithms.treeshap.compiled import Compiled
    from xplain_cli.algorithms.treeshap.one_row import LeafClasses, RowSets

_FEW_ROWS = 8  # Up to so many go one at a time through `one_row`, if that has been prepared.
# The most background rows times leaves, or times tests, that `one_row` prepares for a whole
# background and all outputs: a few seconds, or 250 MB.
_MOST_PAIRS = 2e9


class TreeSHAP:
    """The exact values of one forest against one background, by whichever way is quickest."""

    def __init__(
        self,
        forest: Forest,
        players: int,
        background: Background,
        pool: FloatArray,
        weights: FloatArray | None,
    ) -> None:
        """`pool` is the `Forest.table` of the background's pool. `weights` replace its own."""
        self.forest = forest
        self._players = players
        self._background = background
        self._pool = pool
        self._weights = background.weights
        if weights is not None:
            self._pool = pool.take(np.flatnonzero(weights), axis=1)
            self._weights = weights[weights > 0]
        self._for_one_row: dict[int, LeafClasses | RowSets | None] = {}  # by first output

    @cached_property
    def _compiled(self) -> "Compiled":
        if not kernels.in_use(np.inf):
            raise UnsupportedModel("trees under the uniform reference need numba")
        from xplain_cli.algorithms.treeshap.compiled import Compiled

        return Compiled(self.forest, self._players, self._background, self._pool, self._weights)

    @cached_property
    def _fixed(self) -> FixedPoint:
        return fixed_point(self._weights, self.forest.largest_sum, self.forest.players_on_path)

    def uncompiled_seconds(self, rows: int) -> float:
        """The time that numpy would take to explain one output of so many rows."""
        leaves = self.forest.size_of(self.forest.roots_of(0)[0])
        on_path = self.forest.players_on_path
        return cost.uncompiled_shapley_seconds(leaves, on_path, len(self._weights), rows)

    def expect_single_rows(self) -> None:
        """Do the background's share of the work now. It needs the kernels."""
        from xplain_cli.algorithms.treeshap.one_row import prepared

        if not self._background.is_listed:
            return
        first_outputs = np.unique(self.forest.first_outputs).tolist()
        for first in first_outputs:
            if first not in self._for_one_row:
                share = len(self._weights) / len(self._background) / len(first_outputs)
                roots, _ = self.forest.roots_of(first)
                self._for_one_row[first] = prepared(
                    self.forest, roots, self._pool, self._fixed, share * _MOST_PAIRS
                )

    def shapley(self, table: FloatArray, output: int, threads: int) -> FloatArray:
        """The (rows, players) Shapley values of one output, for a `Forest.table` of rows."""
        rows = table.shape[1]
        first_output = output - output % len(self.forest.values)
        one_row_way = self._for_one_row.get(first_output)
        compiled = not self._background.is_listed or kernels.in_use(self.uncompiled_seconds(rows))
        if compiled and not (one_row_way and rows <= _FEW_ROWS):
            return self._compiled.shapley(table, output, threads)
        total = np.zeros((rows, self._players), np.int64)
        if compiled and one_row_way:
            for row, out in zip(np.ascontiguousarray(table.T), total, strict=True):
                one_row_way.add(row, self.forest.roots_of(output)[1], out, threads)
        else:
            background = BitBackground(self.forest, self._pool, self._fixed.weights)
            for row, out in zip(table.T, total, strict=True):
                uncompiled.add_shapley(
                    background, *self.forest.roots_of(output), row, self._fixed, out
                )
        return np.asarray(total / self._fixed.unit)

    def interactions(self, row: FloatArray, subsets: Subsets) -> FloatArray:
        """One row's (sets, outputs) interactions I(S), with 0 for the empty set."""
        weights = self._fixed.weights
        background = BitBackground(self.forest, self._pool, weights)
        sums = [
            uncompiled.interactions(background, *self.forest.roots_of(output), row.ravel(), subsets)
            for output in range(self.forest.outputs)
        ]
        return np.asarray(np.column_stack(sums) / weights.sum())

    def coalition_values(self, row: FloatArray, coalitions: Mask) -> FloatArray:
        """One row's (coalitions, outputs) values under the uniform reference, without the
        intercept.

        `coalitions` is (coalitions, players).
        """
        return self._compiled.coalition_values(row, coalitions)
