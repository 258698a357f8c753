"""A forest and its background as the kernels take them, with the trees shared among threads."""

import threading
from weakref import WeakKeyDictionary

import numpy as np

from xplain_cli.algorithms.base import in_threads
from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap import uniform
from xplain_cli.algorithms.treeshap.driver import Driver, WeightedRows
from xplain_cli.algorithms.treeshap.fixed_point import fixed_point
from xplain_cli.algorithms.treeshap.runs import PartRun, runs_of
from xplain_cli.core.arrays import Array, FloatArray, Mask
from xplain_cli.games.background import Background, UniformBackground

# Each forest's units of work, by first output. Every weighting of a background shares them.
_RUNS: WeakKeyDictionary[Forest, dict[int, list[PartRun]]] = WeakKeyDictionary()


class Compiled:
    """TreeSHAP by the kernels, for one forest and one weighting of its background.

    `pool` is the `Forest.table` of the background's rows, and `weights` are theirs.
    """

    def __init__(
        self,
        forest: Forest,
        players: int,
        background: Background,
        pool: FloatArray,
        weights: FloatArray,
    ) -> None:
        self._forest = forest
        self._players = players
        if forest not in _RUNS:
            firsts = np.unique(forest.first_outputs).tolist()
            _RUNS[forest] = {first: runs_of(forest, forest.roots_of(first)[0]) for first in firsts}
        self._runs = _RUNS[forest]
        self._reference: WeightedRows | Array
        if isinstance(background, UniformBackground):
            chances = np.ones(len(forest.nodes))
            trees = (forest.nodes, forest.codes, forest.roots, forest.deepest)
            uniform.find_chances(*trees, pool, background.levels, chances)
            self._reference = chances
        else:
            self._reference = WeightedRows(pool, weights, {})

    def shapley(self, table: FloatArray, output: int, threads: int) -> FloatArray:
        """The (rows, players) Shapley values of one output, for a `Forest.table` of rows.

        Each thread keeps its own total in integers, so the number of threads changes no digit.
        """
        forest = self._forest
        reference = self._reference
        runs = self._runs.get(output - output % len(forest.values), [])
        on_path = max((part.players_on_path for run in runs for part in run.parts), default=0)
        weights = reference.weights if isinstance(reference, WeightedRows) else np.ones(1)
        fixed = fixed_point(weights, forest.largest_sum, on_path)
        values = forest.roots_of(output)[1]
        drivers: dict[int, Driver] = {}

        def run(index: int) -> None:
            thread = threading.get_ident()
            if thread not in drivers:
                drivers[thread] = Driver(forest, reference, fixed, table, self._players)
            drivers[thread].add(runs[index], values)

        list(in_threads(run, range(len(runs)), threads))
        zeros = np.zeros((table.shape[1], self._players), np.int64)
        return np.asarray(sum((driver.total for driver in drivers.values()), zeros) / fixed.unit)

    def coalition_values(self, row: FloatArray, coalitions: Mask) -> FloatArray:
        """The (coalitions, outputs) mean of the trees under the uniform reference.

        `coalitions` is (coalitions, players), and marks the players that keep their value in `row`.
        """
        forest = self._forest
        chances = self._reference
        sums = []
        coalitions = np.ascontiguousarray(coalitions)  # Another layout would be compiled apart.
        assert isinstance(chances, np.ndarray)
        for output in range(forest.outputs):
            roots, values = forest.roots_of(output)
            trees = (forest.nodes, forest.codes, values, roots, forest.deepest)
            sums.append(uniform.coalition_values(*trees, chances, row.ravel(), coalitions))
        return np.column_stack(sums)
