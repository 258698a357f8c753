"""TreeSHAP: exact Shapley values of a sum of trees, for many rows at once.

A tree is a sum over its leaves, and a leaf is reached if one condition per player on its path
holds. Such a game has Shapley values in closed form: `masks` gives them against background rows,
and `uniform` against the uniform reference. `pieces` lets one row stand for all that a small tree
routes alike. For a few rows, `uncompiled` gives the same digits without the compiler.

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
from xplain_cli.algorithms.treeshap.fixed_point import fixed_point, whole
from xplain_cli.core.arrays import Array
from xplain_cli.games.background import Background
from xplain_cli.models.trees import UnsupportedModel

if TYPE_CHECKING:
    from xplain_cli.algorithms.treeshap.compiled import Compiled


class TreeSHAP:
    def __init__(self, forest: Forest, players: int, background: Background, pool: Array) -> None:
        """`pool` is the table of the background's pool."""
        self.forest, self._players = forest, players
        self._background, self._pool = background, pool

    @cached_property
    def _compiled(self) -> "Compiled":
        if not kernels.in_use(np.inf):
            raise UnsupportedModel("trees under the uniform reference need numba")
        from xplain_cli.algorithms.treeshap.compiled import Compiled

        return Compiled(self.forest, self._players, self._background, self._pool)

    def uncompiled_seconds(self, output: int, background_rows: int, rows: int) -> float:
        leaves, on_path = (
            self.forest.size_of(self.forest.roots_of(output)[0]),
            self.forest.players_on_path,
        )
        return cost.uncompiled_shapley_seconds(leaves, on_path, background_rows, rows)

    def shapley(self, table: Array, output: int, weights: Array | None, threads: int) -> Array:
        """(rows, players), against the background or its rows with other `weights`."""
        forest, (roots, values) = self.forest, self.forest.roots_of(output)
        own = self._background.weights if weights is None else weights
        seconds = self.uncompiled_seconds(output, int(np.count_nonzero(own)), table.shape[1])
        if not self._background.is_listed or kernels.in_use(seconds):
            return self._compiled.shapley(table, output, weights, threads)
        fixed = fixed_point(own, forest.largest_sum, forest.players_on_path)
        background = BitBackground(forest, self._pool, fixed.weights)
        total = np.zeros((table.shape[1], self._players), np.int64)
        for row, out in zip(table.T, total, strict=True):
            uncompiled.add_shapley(background, roots, values, row, fixed, out)
        return np.asarray(total / fixed.unit)

    def interactions(self, row: Array, weights: Array, subsets: Subsets) -> Array:
        """(sets, outputs) against the background's rows with these `weights`."""
        background = BitBackground(self.forest, self._pool, weights := whole(weights))
        sums = [
            uncompiled.interactions(background, *self.forest.roots_of(output), row.ravel(), subsets)
            for output in range(self.forest.outputs)
        ]
        return np.asarray(np.column_stack(sums) / weights.sum())

    def coalition_values(self, row: Array, coalitions: Array) -> Array:
        """(coalitions, outputs) under the uniform reference, for (coalitions, players)."""
        return self._compiled.coalition_values(row, coalitions)
