"""The `tree` method."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from xplain_cli.algorithms.checking import check_formula
from xplain_cli.algorithms.method import Answer, Method
from xplain_cli.algorithms.treeshap import uniform
from xplain_cli.algorithms.treeshap.forest import Forest, Run
from xplain_cli.algorithms.treeshap.walking import Points, Space, Walker
from xplain_cli.arrays import Array
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.trees import TreeEnsemble

# Runs are summed in batches that depend on the model alone, so threads cannot change the result.
_NODES_PER_BATCH = 5000
_MOST_BATCHES = 32


class Trees(Method):
    name = "tree"

    def __init__(self, game: Game, ensemble: TreeEnsemble, samples: Batch) -> None:
        self.game, self.tolerance = game, ensemble.tolerance
        player_of_feature = game.players.of_column[game.pool.owners]
        self.forest = forest = Forest(ensemble, player_of_feature, len(game.players))
        # Two classes share one set of trees: the first's score is the negative of the second's.
        self._mirrored = len(forest.intercept) == 1 and game.encoder.model.two_classes
        # The model's rounding follows its largest partial sum, which may dwarf its scores.
        largest = np.abs(forest.intercept).max() / (np.abs(game.background.scores).max() or 1.0)
        self.tolerance *= max(1.0, largest)
        check_formula(self, samples, with_background=True)
        pool = forest.table(game.pool)
        self._reference: Points | Space
        if game.levels is None:
            self._reference = Points(pool, game.background.weights)
            self.baseline = game.background.baseline
        else:
            self._reference = Space(np.ones(len(forest.nodes)))
            owners = game.pool.owners[forest.features]
            uniform.find_chances(
                forest.nodes,
                forest.codes,
                forest.roots,
                forest.deepest,
                pool,
                owners,
                game.levels,
                self._reference.chances,
            )
            nobody = np.zeros((1, len(game.players)), bool)
            self.baseline = self.coalition_values(game.pool.rows(np.zeros(1, np.intp)), nobody)[0]
        per_node = 5e-10 if forest.deepest <= 10 else 2e-9
        self.seconds = 2e-6 + per_node * len(forest.nodes) / len(forest.intercept) * len(
            forest.values
        )

    def formula(self, block: Block) -> Array:
        return self.game.encoder.model.both_classes(self.forest.predict(self.forest.table(block)))

    def coalition_values(self, row: Block, coalitions: Array) -> Array:
        """(coalitions, outputs) under the uniform reference, for (coalitions, players)."""
        assert isinstance(self._reference, Space)
        forest, chances = self.forest, self._reference.chances
        cells, sums = forest.table(row).ravel(), []
        for output in range(len(forest.intercept)):
            roots, values = forest.roots_of(output)
            trees = (forest.nodes, forest.codes, values, roots, forest.deepest)
            sums.append(uniform.coalition_values(*trees, chances, cells, coalitions))
        return self.game.encoder.model.both_classes(np.column_stack(sums) + forest.intercept)

    def explain(self, play: Batch, outputs: Array) -> Answer:
        check_formula(self, play)
        table = self.forest.table(play.rows)
        contributions = np.empty((*outputs.shape, len(self.game.players)))
        lanes = np.zeros_like(outputs) if self._mirrored else outputs
        for lane in np.unique(lanes).tolist():
            rows = np.flatnonzero((lanes == lane).any(axis=1))
            mine = table if len(rows) == len(play) else table.take(rows, axis=1)
            found = self._values(mine, lane)
            for place in range(outputs.shape[1]):
                hit = lanes[rows, place] == lane
                contributions[rows[hit], place] = found[hit]
        if self._mirrored:
            contributions[outputs == 0] *= -1
        return Answer.exact(contributions)

    def _values(self, table: Array, output: int) -> Array:
        """(rows, players)."""
        runs, values = self.forest.runs_of(output)
        batches = 2 * int(
            np.clip(len(self.forest.nodes) // _NODES_PER_BATCH, 1, _MOST_BATCHES // 2)
        )
        players, local = len(self.game.players), threading.local()

        def run(batch: list[Run]) -> Array:
            if not hasattr(local, "walker"):
                local.walker = Walker(self.forest, self._reference, table, players)
            walker: Walker = local.walker
            return walker.run(batch, values)

        total = np.zeros((table.shape[1], players))
        executor = ThreadPoolExecutor(self.threads)
        try:
            for result in executor.map(run, [runs[start::batches] for start in range(batches)]):
                total += result
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
        if isinstance(self._reference, Points):
            total /= self._reference.weights.sum()
        return total
