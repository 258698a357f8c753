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
from xplain_cli.core.arrays import Array
from xplain_cli.games.background import Background, UniformBackground

# By first output. Each weighting of a background shares them.
_RUNS: WeakKeyDictionary[Forest, dict[int, list[PartRun]]] = WeakKeyDictionary()


class Compiled:
    def __init__(
        self, forest: Forest, players: int, background: Background, pool: Array, weights: Array
    ) -> None:
        self._forest, self._players = forest, players
        if forest not in _RUNS:
            firsts = np.unique(forest.first_outputs).tolist()
            _RUNS[forest] = {first: runs_of(forest, forest.roots_of(first)[0]) for first in firsts}
        self._runs = _RUNS[forest]
        self._reference: WeightedRows | Array
        if isinstance(background, UniformBackground):
            self._reference = chances = np.ones(len(forest.nodes))
            trees = (forest.nodes, forest.codes, forest.roots, forest.deepest)
            uniform.find_chances(*trees, pool, background.levels, chances)
        else:
            self._reference = WeightedRows(pool, weights, {})

    def shapley(self, table: Array, output: int, threads: int) -> Array:
        forest, reference = self._forest, self._reference
        runs = self._runs.get(output - output % len(forest.values), [])
        on_path = max((part.players_on_path for run in runs for part in run.parts), default=0)
        weights = reference.weights if isinstance(reference, WeightedRows) else np.ones(1)
        fixed = fixed_point(weights, forest.largest_sum, on_path)
        values = forest.roots_of(output)[1]
        drivers: dict[int, Driver] = {}

        def run(index: int) -> None:
            if (thread := threading.get_ident()) not in drivers:
                drivers[thread] = Driver(forest, reference, fixed, table, self._players)
            drivers[thread].add(runs[index], values)

        list(in_threads(run, range(len(runs)), threads))
        nothing = np.zeros((table.shape[1], self._players), np.int64)
        return np.asarray(sum((each.total for each in drivers.values()), nothing) / fixed.unit)

    def coalition_values(self, row: Array, coalitions: Array) -> Array:
        forest, chances, sums = self._forest, self._reference, []
        coalitions = np.ascontiguousarray(coalitions)  # Another layout would be compiled apart.
        assert isinstance(chances, np.ndarray)
        for output in range(forest.outputs):
            roots, values = forest.roots_of(output)
            trees = (forest.nodes, forest.codes, values, roots, forest.deepest)
            sums.append(uniform.coalition_values(*trees, chances, row.ravel(), coalitions))
        return np.column_stack(sums)
