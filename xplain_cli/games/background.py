"""The rows that stand for "unknown" when a player is left out of a coalition.

There are two kinds. `Background` is a list of weighted rows, as in interventional SHAP.
`UniformBackground` is every combination of the players' distinct values, as in Štrumbelj and
Kononenko (JMLR 2010). It is too large to list, so its rows are only a trial draw from it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, scramble
from xplain_cli.core.uncertainty import FOLDS, Uncertainty, from_folds
from xplain_cli.games.blocks import Block, Frame
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players

_TRIAL_ROWS = 1024  # in a uniform background's trial draw


@dataclass(frozen=True)
class Background:
    """Weighted rows, each of which takes every player's value from some row of `pool`."""

    pool: Block
    sources: IndexArray  # (players, rows) places in the pool
    weights: FloatArray  # (rows,) positive, in any unit
    scores: FloatArray  # (rows, outputs) the model's own
    # Where these rows are a sample: the variance of a mean over them, for a variance of 1.
    variance_factor: float = 0.0
    # (rows,) how many of the table's rows each stands for, if that is not its weight.
    counts: IndexArray | None = None
    # (2, outputs) the lowest and highest of real rows, if these rows have been altered.
    extremes: FloatArray | None = None
    is_listed = True  # The rows are all of it.

    def __len__(self) -> int:
        return len(self.weights)

    def rows(self, index: IndexArray | slice) -> Block:
        """Some of its rows, put together from the pool."""
        sources = self.sources[:, index]
        return self.pool.mix(sources.__getitem__, sources.shape[1])

    def materialised(self) -> "Background":
        """The same rows, as the rows of the pool itself."""
        is_the_pool = not self.sources.strides[0]  # See `_in_order`.
        if is_the_pool:
            return self
        return replace(self, pool=self.rows(slice(None)), sources=_in_order(*self.sources.shape))

    def pool_rows(self, player: int, index: IndexArray) -> IndexArray:
        """Where in the pool these rows have their values for one player."""
        is_the_pool = not self.sources.strides[0]  # See `_in_order`.
        return index if is_the_pool else self.sources[player].take(index)

    @cached_property
    def shares(self) -> FloatArray:
        """(rows,) the weights, scaled to sum to 1."""
        return np.asarray(self.weights / self.weights.sum())

    @cached_property
    def baseline(self) -> FloatArray:
        """(outputs,) the weighted mean of the scores."""
        # Measured from one row, so that the mean of equal scores is exactly that score.
        return np.asarray(self.scores[0] + self.shares @ (self.scores - self.scores[0]))

    @cached_property
    def keys(self) -> Array:
        """(rows, players) hashes, equal where two rows' encoded values are."""
        keys = self.pool.keys(len(self.sources))
        return np.ascontiguousarray(np.take_along_axis(keys, self.sources, axis=1).T)

    @cached_property
    def folds(self) -> FloatArray:
        """(folds, rows) weights: a random split of the rows into parts of equal size."""
        counts = self.weights if self.counts is None else self.counts
        row = np.repeat(np.arange(len(self)), counts.astype(np.intp))
        weights = np.zeros((min(FOLDS, len(row)), len(self)))
        fold = np.random.default_rng(0).permutation(len(row)) % len(weights)
        np.add.at(weights, (fold, row), (self.weights / counts)[row])
        return weights

    @cached_property
    def size(self) -> float:
        """The effective number of rows, (Σw)² / Σw²."""
        if self.counts is None:
            return float(self.weights.sum())
        return float(self.weights.sum() ** 2 / (self.weights**2 / self.counts).sum())

    def error_from(self, values: FloatArray) -> Uncertainty:
        """The sampling error of a mean over these rows, from its value in each of the `folds`.

        `values` is (..., folds, players).
        """
        sizes = self.folds.sum(axis=1) * (self.size / self.weights.sum())
        return from_folds(values, sizes, self.variance_factor)

    def player_means(self, values: FloatArray) -> FloatArray:
        """(players, k) the mean over these rows of (players, pool rows, k) values.

        Each value must depend on its own player alone.
        """
        return np.asarray(np.einsum("r,prk->pk", self.shares, values))


class Axis(NamedTuple):
    """One player's values in a uniform background. Those that are encoded alike count as one."""

    keys: Array  # distinct hashes, rising
    pool_rows: IndexArray  # a row of the pool for each
    counts: IndexArray  # how many of the player's values share each


@dataclass(frozen=True, kw_only=True)
class UniformBackground(Background):
    """Every combination of the players' distinct values, of which its rows are a trial draw.

    Player j's distinct values are the first `levels[j]` rows of the pool.
    """

    levels: IndexArray
    is_listed = False

    def player_means(self, values: FloatArray) -> FloatArray:
        pairs = zip(values, self.levels, strict=True)
        return np.array([by_row[:levels].mean(axis=0) for by_row, levels in pairs])

    @cached_property
    def axes(self) -> list[Axis]:
        """The grid's axis for each player."""
        pairs = zip(self.pool.keys(len(self.levels)), self.levels, strict=True)
        return [
            Axis(*np.unique(keys[:levels], return_index=True, return_counts=True))
            for keys, levels in pairs
        ]

    @property
    def grid_size(self) -> float:
        """The number of combinations, capped so that it fits in a float."""
        return float(min(prod(len(axis.keys) for axis in self.axes), 10**300))

    def grid(self, encoder: Encoder) -> Background:
        """Every combination of values, with the last player changing fastest."""
        size = int(self.grid_size)
        stride = size
        sources = np.zeros((len(self.axes), size), np.min_scalar_type(len(self.pool)))
        weights = np.ones(size)
        for player, (_, places, counts) in enumerate(self.axes):
            stride //= len(places)
            level = np.arange(size) // stride % len(places)
            sources[player] = places[level]
            weights *= counts[level]
        return Background(self.pool, sources, weights, encoder.predict_mixes(self.pool, sources))

    def draw(self, encoder: Encoder, size: int, seed: int) -> Background:
        """A random sample of the combinations, with each player's values in equal shares."""
        sources = _latin_hypercube(self.levels, size, seed)
        scores = encoder.predict_mixes(self.pool, sources)
        return Background(self.pool, sources, np.ones(size), scores, 1 / size)


def _in_order(players: int, rows: int) -> IndexArray:
    """(players, rows) sources in which row i takes every value from row i of the pool.

    They are one broadcast line, so a stride of 0 between players tells them from any others.
    """
    return np.broadcast_to(np.arange(rows, dtype=np.int32), (players, rows))


def _latin_hypercube(levels: IndexArray, size: int, seed: int) -> IndexArray:
    """(players, size) random levels, with each player's levels in equal shares."""
    rng = np.random.default_rng([seed, size])
    columns = [rng.permutation(np.resize(rng.permutation(n), size)) for n in levels]
    return np.array(columns, np.int32)


def data_background(
    encoder: Encoder,
    players: Players,
    rows: pd.DataFrame,
    population: int,
    weights: FloatArray | None,
) -> Background:
    """The rows as they are, drawn from a table of `population` rows. Equal rows become one."""
    left_out = 1 - len(rows) / population
    if weights is not None:
        has_weight = weights > 0
        rows = rows[has_weight]
        weights = weights[has_weight]
    pool, scores = encoder.encode_and_predict(rows)
    key = np.zeros(len(pool), np.uint64)
    for player_keys in pool.keys(len(players)):
        key = scramble(key) ^ player_keys
    # In the order of their keys, so that the order of the file changes no digit.
    _, first, which, counts = np.unique(
        key, return_index=True, return_inverse=True, return_counts=True
    )
    distinct = pool.rows(first)
    sources = _in_order(len(players), len(first))
    if weights is None:
        background = Background(distinct, sources, counts.astype(float), scores[first])
    else:
        summed_weights = np.bincount(which, weights)
        background = Background(distinct, sources, summed_weights, scores[first], counts=counts)
    return replace(background, variance_factor=left_out / background.size)


def uniform_background(encoder: Encoder, players: Players, rows: pd.DataFrame) -> UniformBackground:
    """The background of every combination of the players' distinct values in these rows.

    The values of a group of columns are its combinations that occur.
    """
    table = Frame(rows, players.of_column)
    firsts = players.first_distinct_rows(rows)
    levels = np.array([len(first) for first in firsts])
    values = table.mix(lambda player: np.resize(firsts[player], levels.max()), int(levels.max()))
    pool = encoder.encode(values.whole())
    sources = _latin_hypercube(levels, _TRIAL_ROWS, 0)
    scores = encoder.predict_mixes(pool, sources)
    return UniformBackground(pool, sources, np.ones(_TRIAL_ROWS), scores, levels=levels)
