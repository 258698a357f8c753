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
from xplain_cli.core.arrays import Array
from xplain_cli.games.background import Background
from xplain_cli.models.trees import UnsupportedModel

if TYPE_CHECKING:
    from xplain_cli.algorithms.treeshap.compiled import Compiled
    from xplain_cli.algorithms.treeshap.one_row import LeafClasses, RowSets

_FEW_ROWS = 8
_MOST_PAIRS = 2e9  # for all of a background and all outputs: a few seconds, or 250 MB


class TreeSHAP:
    def __init__(
        self,
        forest: Forest,
        players: int,
        background: Background,
        pool: Array,
        weights: Array | None,
    ) -> None:
        """`pool` is the table of the background's pool. `weights` replace those of its rows."""
        self.forest, self._players, self._background = forest, players, background
        self._pool, self._weights = pool, background.weights
        if weights is not None:
            self._pool, self._weights = (
                pool.take(np.flatnonzero(weights), axis=1),
                weights[weights > 0],
            )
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
        """For one output."""
        leaves, on_path = (
            self.forest.size_of(self.forest.roots_of(0)[0]),
            self.forest.players_on_path,
        )
        return cost.uncompiled_shapley_seconds(leaves, on_path, len(self._weights), rows)

    def expect_single_rows(self) -> None:
        """Do the background's share of the work now. It needs the kernels."""
        from xplain_cli.algorithms.treeshap.one_row import prepared

        firsts = np.unique(self.forest.first_outputs).tolist() * self._background.is_listed
        for first in firsts:
            share = len(self._weights) / len(self._background) / len(firsts)
            given = (self.forest.roots_of(first)[0], self._pool, self._fixed, share * _MOST_PAIRS)
            if first not in self._for_one_row:
                self._for_one_row[first] = prepared(self.forest, *given)

    def shapley(self, table: Array, output: int, threads: int) -> Array:
        """(rows, players)."""
        rows, ready = (
            table.shape[1],
            self._for_one_row.get(output - output % len(self.forest.values)),
        )
        compiled = not self._background.is_listed or kernels.in_use(self.uncompiled_seconds(rows))
        if compiled and not (ready and rows <= _FEW_ROWS):
            return self._compiled.shapley(table, output, threads)
        total = np.zeros((rows, self._players), np.int64)
        if compiled and ready:
            for row, out in zip(np.ascontiguousarray(table.T), total, strict=True):
                ready.add(row, self.forest.roots_of(output)[1], out, threads)
        else:
            background = BitBackground(self.forest, self._pool, self._fixed.weights)
            for row, out in zip(table.T, total, strict=True):
                uncompiled.add_shapley(
                    background, *self.forest.roots_of(output), row, self._fixed, out
                )
        return np.asarray(total / self._fixed.unit)

    def interactions(self, row: Array, subsets: Subsets) -> Array:
        """(sets, outputs)."""
        background = BitBackground(self.forest, self._pool, weights := self._fixed.weights)
        sums = [
            uncompiled.interactions(background, *self.forest.roots_of(output), row.ravel(), subsets)
            for output in range(self.forest.outputs)
        ]
        return np.asarray(np.column_stack(sums) / weights.sum())

    def coalition_values(self, row: Array, coalitions: Array) -> Array:
        """(coalitions, outputs) under the uniform reference, for (coalitions, players)."""
        return self._compiled.coalition_values(row, coalitions)
