"""Exact Shapley values under the uniform reference, from one evaluation of the feature space.

The outputs form a grid with one axis per player. A coalition's value is the grid at the row's own
level along the axes of its members, averaged along the others. Doing both along each axis in turn
gives all 2^p values. Source for the reference: Štrumbelj and Kononenko (JMLR 2010), definition 1.
"""

from copy import copy
from functools import partial
from math import comb, prod

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Algorithm, Attribution, Offer, Problem
from xplain_cli.algorithms.refusals import check_exact
from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.games.background import UniformBackground
from xplain_cli.games.game import Batch, Game
from xplain_cli.games.masker import BackgroundMasker

MAX_GRID = 1 << 24  # the most cells, even if exact values are asked for


def offer(problem: Problem) -> Offer | None:
    """Offer to evaluate the whole grid, under the uniform reference and if it is small enough.

    A grid that is too large raises if exact values were asked for, and otherwise gives None.
    """
    game = problem.samples.game
    options = problem.options
    space = game.masker.space
    if space is None:
        return None
    limit = cost.enumeration_budget(game, False)
    if options.wants_exact:
        limit = MAX_GRID
        check_exact(problem, space.grid_size, 1, limit)
    elif space.grid_size > cost.HEADROOM * limit:
        return None
    grid = GridEnumeration(game, space)
    costs = cost.of_enumeration(grid.game, float(np.median(grid.cost_of_rows(problem.samples))))
    return Offer(
        grid.name, partial(copy, grid), *costs, row_limit=min(options.max_evals or np.inf, limit)
    )


class GridEnumeration(Algorithm):
    """Finds exact Shapley values from the model's outputs on every cell of the grid.

    Its `game` has the grid's cells as background rows, so their scores are found only once.
    """

    name = "enumerate"

    def __init__(self, game: Game, space: UniformBackground) -> None:
        self.game = Game(game.players, BackgroundMasker(game.encoder, space.grid(game.encoder)))
        self._keys = [keys for keys, _, _ in space.axes]
        self._shares = [counts / counts.sum() for _, _, counts in space.axes]

    def cost_of_rows(self, batch: Batch) -> FloatArray:
        """The model rows that each row needs beyond the shared grid, for values that the grid
        lacks.
        """
        pairs = zip(self._keys, batch.keys.T, strict=True)
        sizes = np.array([len(keys) + ~np.isin(row_keys, keys) for keys, row_keys in pairs], float)
        with np.errstate(over="ignore"):
            return np.asarray(sizes.prod(axis=0) - len(self.game.background))

    def explain(self, batch: Batch, outputs: IndexArray, background_error: bool) -> Attribution:
        values = np.zeros((*outputs.shape, len(self._keys)))
        for row in range(len(batch)):
            table, players = self.coalition_values(batch, row, outputs[row])
            values[row][:, players] = _shapley(table, len(players))
        return Attribution(values, self.cost_of_rows(batch))

    def coalition_values(
        self, batch: Batch, row: int, outputs: IndexArray
    ) -> tuple[FloatArray, list[int]]:
        """The (2^players, c) values of every coalition of the players that vary, and those players.

        A coalition's number has a bit for each member, and the first player's is the highest.
        """
        pairs = zip(self._keys, batch.keys[row], strict=True)
        matches = [np.flatnonzero(keys == key) for keys, key in pairs]
        table = self._extended(batch, row, outputs, [not len(level) for level in matches])
        players: list[int] = []
        for player, (shares, level) in enumerate(zip(self._shares, matches, strict=True)):
            if len(shares) == 1 and len(level):
                continue
            table = table.reshape(2 ** len(players), len(shares) + (not len(level)), -1)
            at_row = table[:, level[0] if len(level) else -1]
            # Measured from the row's own level, so that an unused feature gets exactly 0.
            mean = at_row + np.einsum(
                "l,alb->ab", shares, table[:, : len(shares)] - at_row[:, None]
            )
            table = np.stack([mean, at_row], axis=1)
            players.append(player)
        return table.reshape(-1, len(outputs)), players

    def _extended(self, batch: Batch, row: int, outputs: IndexArray, new: list[bool]) -> FloatArray:
        """The grid's (cells, c) scores, with one more level along each axis that is marked `new`.

        That level is the row's own value, and the model is called for its cells.
        """
        scores = self.game.background.scores[:, outputs]
        if not any(new):
            return scores
        size = stride = prod(len(keys) + extra for keys, extra in zip(self._keys, new, strict=True))
        cell = np.zeros(size, np.intp)
        coalition = np.zeros((len(new), size), bool)
        for player, levels in enumerate(map(len, self._keys)):
            stride //= levels + new[player]
            level = np.arange(size) // stride % (levels + new[player])
            coalition[player] = level == levels
            cell = cell * levels + level % levels
        table = scores[cell]
        fresh = coalition.any(axis=0)
        table[fresh] = batch.values(row, cell[fresh], coalition[:, fresh])[:, outputs]
        return table


def _shapley(table: FloatArray, players: int) -> FloatArray:
    """The (c, players) Shapley values, from the (2^players, c) values of every coalition."""
    # The size of each coalition of the other players.
    size = np.zeros(1, np.intp)
    for _ in range(players - 1):
        size = np.concatenate([size, size + 1])
    weights = np.array([1 / (players * comb(players - 1, s)) for s in range(players)] or [0])[size]
    values = np.zeros((table.shape[1], players))
    for player in range(players):
        halves = table.reshape(2**player, 2, -1, table.shape[1])
        gains = (halves[:, 1] - halves[:, 0]).reshape(len(weights), -1)
        values[:, player] = np.einsum("s,sc->c", weights, gains)
    return values
