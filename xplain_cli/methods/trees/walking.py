"""Run the kernels over a list of parts, for one output and one table of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.methods.trees import masks, pairs, pieces, uniform
from xplain_cli.methods.trees.forest import Forest, Part


@dataclass(frozen=True)
class Points:
    """The data reference."""

    table: Array
    weights: Array  # whole numbers, so that their sums do not depend on the order


@dataclass(frozen=True)
class Space:
    """The uniform reference."""

    chances: Array  # by node


@cache
def _shares(players: int) -> Array:
    """[a, c] is 1 / (a C(a+c, a)), or 0 where a is 0."""
    a, c = np.arange(1, players + 1)[:, None], np.arange(players + 1)
    return np.vstack([np.zeros(players + 1), np.cumprod(a / (a + c), axis=0) / a])


@cache
def _quadrature(players: int) -> tuple[Array, Array]:
    places, weights = np.polynomial.legendre.leggauss((players + 1) // 2)
    return (places + 1) / 2, weights / 2


class _Grouping:
    """The kinds of rows in one table, for the piece at hand."""

    def __init__(self, forest: Forest, table: Array) -> None:
        self._forest, self._table = forest, table
        self.everyone = np.arange(table.shape[1], dtype=np.uint32)
        self.kinds = np.empty(table.shape[1], np.uint16)
        self._leaders = np.empty(table.shape[1], np.uint32)
        self._seen = np.zeros(1 << pieces.MAX_SPLITS, np.uint16)

    def leaders(self, part: Part) -> Array:
        if part.splits is None:
            return self.everyone
        nodes, codes = self._forest.nodes, self._forest.codes
        count = pieces.group_rows(
            nodes, codes, part.splits, self._table, self.kinds, self._leaders, self._seen
        )
        return self._leaders[:count]


class Walker:
    """Working space for one thread."""

    def __init__(
        self, forest: Forest, reference: Points | Space, table: Array, players: int
    ) -> None:
        self._forest, self._reference, self._table = forest, reference, table
        size = table.shape[1]
        self._rows = _Grouping(forest, table)
        self._of_leaders = np.zeros((size, players))
        if isinstance(reference, Points):
            on_path = min(forest.players_on_path, masks.MAX_PLAYERS_ON_PATH)
            self._points = _Grouping(forest, reference.table)
            self._pooled = np.empty(len(reference.weights))
            self._x = masks.new_side(forest.deepest, size, on_path)
            self._b = masks.new_side(forest.deepest, len(reference.weights), on_path)
            self._lines = np.empty((self._x.masks.shape[1], on_path))

    def run(self, parts: Sequence[Part], values: Array) -> Array:
        """(players, rows)."""
        by_row, by_player = np.zeros(self._of_leaders.shape), np.zeros(self._of_leaders.shape[::-1])
        for part in parts:
            rows = self._rows.leaders(part)
            if part.splits is None:
                self._walk(part, values, rows, by_row)
            else:
                self._walk(part, values, rows, self._of_leaders)
                kinds = self._rows.kinds
                pieces.hand_out(
                    self._forest.nodes, part.splits, kinds, rows, self._of_leaders, by_player
                )
        if any(part.splits is None for part in parts):
            by_player += by_row.T
        return by_player

    def _walk(self, part: Part, values: Array, rows: Array, out: Array) -> None:
        forest, reference = self._forest, self._reference
        tree = (forest.nodes, forest.codes, values, part.root)
        span = (part.first_leaf, part.end_leaf, self._table, rows)
        if isinstance(reference, Space):
            rule = _quadrature(part.players_on_path)
            uniform.against_space(*tree, *span, forest.deepest, reference.chances, *rule, out)
            return
        shares, weights = _shares(forest.players_on_path), reference.weights
        if part.players_on_path > masks.MAX_PLAYERS_ON_PATH:
            both = (self._table, reference.table)
            pairs.against_each_point(*tree, forest.deepest, *both, weights, shares, out)
            return
        points = self._points.leaders(part)
        if part.splits is not None:
            pieces.pool_weights(self._points.kinds, points, weights, self._pooled)
            weights = self._pooled
        against = (reference.table, points, weights, shares)
        masks.against_background(*tree, *span, *against, self._x, self._b, self._lines, out)
