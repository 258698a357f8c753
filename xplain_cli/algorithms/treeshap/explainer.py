"""TreeSHAP: exact Shapley values of a sum of trees, for many rows at once.

A tree is a sum over its leaves, and a leaf is reached if one condition per player on its path
holds. Such a game has Shapley values in closed form: `masks` gives them against background rows,
and `uniform` against the uniform reference. `pieces` lets one row stand for all that a small tree
routes alike.

Source: Lundberg and others, From local explanations to global understanding with explainable AI
for trees, Nature Machine Intelligence 2 (2020), for the interventional values. Tables are float32
arrays of (columns, rows), from `Forest.table`.
"""

import threading

import numpy as np

from xplain_cli.algorithms.base import in_threads
from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap import uniform
from xplain_cli.algorithms.treeshap.driver import Driver, WeightedRows
from xplain_cli.algorithms.treeshap.runs import Run, runs_of
from xplain_cli.arrays import Array
from xplain_cli.games.background import Background, UniformBackground

# Trees are summed in batches that depend on the model alone, so threads cannot change the result.
_NODES_PER_BATCH = 5000
_MOST_BATCHES = 32


class TreeSHAP:
    def __init__(self, forest: Forest, players: int, background: Background, pool: Array) -> None:
        """`pool` is the table of the background's pool."""
        self.forest, self._players, self._pool = forest, players, pool
        firsts = np.unique(forest.first_outputs).tolist()
        self._runs = {
            first: runs_of(forest, forest.roots_of(first)[0], players) for first in firsts
        }
        self._reference: WeightedRows | Array = WeightedRows(self._pool, background.weights, {})
        if isinstance(background, UniformBackground):
            self._reference = chances = np.ones(len(forest.nodes))
            trees = (forest.nodes, forest.codes, forest.roots, forest.deepest)
            uniform.find_chances(*trees, self._pool, background.levels, chances)

    def shapley(self, table: Array, output: int, weights: Array | None, threads: int) -> Array:
        """(rows, players), against the background or its rows with other `weights`."""
        reference = self._reference
        if weights is not None:
            kept = np.flatnonzero(weights)
            reference = WeightedRows(self._pool.take(kept, axis=1), weights[kept], {})
        runs = self._runs.get(output - output % len(self.forest.values), [])
        values = self.forest.roots_of(output)[1]
        on_path = max((part.players_on_path for run in runs for part in run.parts), default=0)
        batches = 2 * int(np.clip(len(self.forest.nodes) // _NODES_PER_BATCH, 1, _MOST_BATCHES / 2))
        local = threading.local()

        def run(start: int) -> Array:
            if not hasattr(local, "driver"):
                local.driver = Driver(self.forest, reference, table, self._players, on_path)
            batch: list[Run] = runs[start::batches]
            return np.asarray(local.driver.run(batch, values))

        total = np.zeros((table.shape[1], self._players))
        for result in in_threads(run, range(batches), threads):
            total += result
        return total / reference.weights.sum() if isinstance(reference, WeightedRows) else total

    def coalition_values(self, row: Array, coalitions: Array) -> Array:
        """(coalitions, outputs) under the uniform reference, for (coalitions, players)."""
        forest, chances, sums = self.forest, self._reference, []
        assert isinstance(chances, np.ndarray)
        for output in range(forest.outputs):
            roots, values = forest.roots_of(output)
            trees = (forest.nodes, forest.codes, values, roots, forest.deepest)
            sums.append(uniform.coalition_values(*trees, chances, row.ravel(), coalitions))
        return np.column_stack(sums)
