"""Exact values under the uniform reference, from one evaluation of the whole feature space."""

from dataclasses import replace
from functools import cached_property
from math import comb, prod

import numpy as np

from xplain_cli.algorithms.method import Answer, Method
from xplain_cli.arrays import Array
from xplain_cli.games.game import Background, Batch, Game

MAX_POINTS = 1 << 24


def _axes(game: Game) -> list[tuple[Array, Array]]:
    """For each column: pool rows with distinct encodings, and how many values each stands for."""
    assert game.levels is not None
    found = (
        np.unique(keys[:size], return_index=True, return_counts=True)
        for keys, size in zip(game.pool_keys, game.levels, strict=True)
    )
    return [(first, counts) for _, first, counts in found]


def grid_size(game: Game) -> float:
    return float(min(prod(len(first) for first, _ in _axes(game)), 10**300))


def with_whole_grid(game: Game) -> Game:
    """Every point of the space as the background, with each player's columns side by side."""
    axes = _axes(game)
    size = int(grid_size(game))
    small = np.min_scalar_type(len(game.pool))
    points, weights, stride = np.zeros((len(axes), size), small), np.ones(size), size
    for column in (column for member in game.players.members for column in member):
        first, counts = axes[column]
        stride //= len(first)
        level = np.arange(size) // stride % len(first)
        points[column] = first[level]
        weights *= counts[level]
    return replace(game, background=Background(points, weights, game.score(points)))


class Grid(Method):
    name = "enumerate"

    def __init__(self, game: Game) -> None:
        self.game = with_whole_grid(game)
        self.baseline = self.game.background.baseline
        self.seconds = 1e-7 * len(self.game.background)
        axes = _axes(game)
        self._sizes = [prod(len(axes[c][0]) for c in member) for member in game.players.members]

    @cached_property
    def _levels(self) -> list[tuple[Array, Array]]:
        """For each player: its levels' keys and probabilities."""
        background, levels = self.game.background, []
        for player, size in enumerate(self._sizes):
            along = np.arange(size) * prod(self._sizes[player + 1 :])
            keys = np.take_along_axis(self.game.pool_keys, background.points[:, along], axis=1)
            weights = background.weights[along]
            levels.append((self.game.by_player(keys)[:, player], weights / weights.sum()))
        return levels

    def explain(self, play: Batch, outputs: Array) -> Answer:
        contributions = np.zeros((*outputs.shape, len(self._sizes)))
        spent = np.zeros(len(play))
        for row in range(len(play)):
            table, players, spent[row] = self.coalition_values(play, row, outputs[row])
            contributions[row][:, players] = _shapley(table, len(players))
        return Answer.exact(contributions, spent)

    def coalition_values(
        self, play: Batch, row: int, outputs: Array
    ) -> tuple[Array, list[int], int]:
        """The value of every coalition of the players that vary, as (2^players, c).

        The first of those players is the highest bit. Also returns them, and the rows spent.
        """
        matches = [
            np.flatnonzero(keys == key)
            for (keys, _), key in zip(self._levels, play.keys[row], strict=True)
        ]
        table, spent = self._extended(play, row, outputs, [not len(hit) for hit in matches])
        players: list[int] = []
        for player, ((_, shares), hit) in enumerate(zip(self._levels, matches, strict=True)):
            if len(shares) == 1 and len(hit):
                continue
            table = table.reshape(2 ** len(players), len(shares) + (not len(hit)), -1)
            own = table[:, hit[0] if len(hit) else -1]
            # Measured from the row's own level, so that an unused feature gets exactly 0.
            mean = own + np.einsum("l,alb->ab", shares, table[:, : len(shares)] - own[:, None])
            table = np.stack([mean, own], axis=1)
            players.append(player)
        return table.reshape(-1, len(outputs)), players, spent

    def _extended(
        self, play: Batch, row: int, outputs: Array, new: list[bool]
    ) -> tuple[Array, int]:
        """The grid's scores, with one more level wherever the row's value is not among them."""
        scores = self.game.background.scores[:, outputs]
        if not any(new):
            return scores, 0
        size = prod(levels + extra for levels, extra in zip(self._sizes, new, strict=True))
        point, coalition, stride = np.zeros(size, np.intp), np.zeros((len(new), size), bool), size
        for player, levels in enumerate(self._sizes):
            stride //= levels + new[player]
            level = np.arange(size) // stride % (levels + new[player])
            coalition[player] = level == levels
            point = point * levels + level % levels
        table, fresh = scores[point], coalition.any(axis=0)
        table[fresh] = play.values(row, point[fresh], coalition[:, fresh])[:, outputs]
        return table, int(fresh.sum())

    def cost_of_rows(self, play: Batch) -> Array:
        """Model rows beyond the shared grid."""
        sizes = [
            len(keys) + ~np.isin(play.keys[:, player], keys)
            for player, (keys, _) in enumerate(self._levels)
        ]
        with np.errstate(over="ignore"):
            return np.asarray(np.prod(np.array(sizes, float), axis=0) - len(self.game.background))


def _shapley(table: Array, players: int) -> Array:
    """(c, players) from the value of every coalition."""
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
