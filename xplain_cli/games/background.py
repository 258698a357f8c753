"""The rows that stand for "unknown" when a player is left out of a coalition.

There are two kinds. `Background` is a list of weighted rows, as in interventional SHAP.
`UniformBackground` is every combination of the players' distinct values, as in Štrumbelj and
Kononenko (JMLR 2010). It is too large to list, so its rows are only a trial draw from it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, scramble
from xplain_cli.core.uncertainty import FOLDS, Uncertainty, from_folds
from xplain_cli.games.blocks import Block, Frame
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players

_TRIAL_ROWS = 1024


@dataclass(frozen=True)
class Background:
    """Weighted rows, each of which takes every player's value from some row of `pool`."""

    pool: Block
    sources: Array  # (players, rows) places in the pool
    weights: Array  # (rows,) positive, in any unit
    scores: Array  # (rows, outputs) the model's own
    # Where these rows are a sample: the variance of a mean over them, for a variance of 1.
    variance_factor: float = 0.0
    counts: Array | None = None  # how many of the table's rows each stands for, if not its weight
    # (2, outputs) the lowest and highest of real rows, if these rows have been altered.
    extremes: Array | None = None
    is_listed = True  # The rows are all of it.

    def __len__(self) -> int:
        return len(self.weights)

    def rows(self, index: Array | slice) -> Block:
        sources = self.sources[:, index]
        return self.pool.mix(sources.__getitem__, sources.shape[1])

    def materialised(self) -> "Background":
        """The same rows, as the rows of the pool itself."""
        if not self.sources.strides[0]:
            return self
        return replace(self, pool=self.rows(slice(None)), sources=_in_order(*self.sources.shape))

    def pool_rows(self, player: int, index: Array) -> Array:
        """Where in the pool these rows have their values for one player."""
        is_the_pool = not self.sources.strides[0]
        return index if is_the_pool else self.sources[player].take(index)

    @cached_property
    def shares(self) -> Array:
        return np.asarray(self.weights / self.weights.sum())

    @cached_property
    def baseline(self) -> Array:
        # Measured from one row, so that the mean of equal scores is exactly that score.
        return np.asarray(self.scores[0] + self.shares @ (self.scores - self.scores[0]))

    @cached_property
    def keys(self) -> Array:
        """(rows, players) hashes, equal where two rows' encoded values are."""
        keys = self.pool.keys(len(self.sources))
        return np.ascontiguousarray(np.take_along_axis(keys, self.sources, axis=1).T)

    @cached_property
    def folds(self) -> Array:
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

    def error_from(self, values: Array) -> Uncertainty:
        """That of a mean over these rows, from its (..., folds, players) means over the `folds`."""
        sizes = self.folds.sum(axis=1) * (self.size / self.weights.sum())
        return from_folds(values, sizes, self.variance_factor)

    def player_means(self, values: Array) -> Array:
        """Average (players, pool rows, k) values, each of which depends on its own player alone."""
        return np.asarray(np.einsum("r,prk->pk", self.shares, values))


@dataclass(frozen=True, kw_only=True)
class UniformBackground(Background):
    """Player j's distinct values are the first `levels[j]` rows of the pool."""

    levels: Array
    is_listed = False

    def player_means(self, values: Array) -> Array:
        pairs = zip(values, self.levels, strict=True)
        return np.array([own[:levels].mean(axis=0) for own, levels in pairs])

    @cached_property
    def axes(self) -> list[tuple[Array, Array, Array]]:
        """For each player: its distinct keys, a pool row for each, and how many values share it."""
        pairs = zip(self.pool.keys(len(self.levels)), self.levels, strict=True)
        return [np.unique(keys[:n], return_index=True, return_counts=True) for keys, n in pairs]

    @property
    def grid_size(self) -> float:
        return float(min(prod(len(keys) for keys, _, _ in self.axes), 10**300))

    def grid(self, encoder: Encoder) -> Background:
        """Every combination of values, with the last player changing fastest."""
        size = stride = int(self.grid_size)
        sources = np.zeros((len(self.axes), size), np.min_scalar_type(len(self.pool)))
        weights = np.ones(size)
        for player, (_, places, counts) in enumerate(self.axes):
            stride //= len(places)
            level = np.arange(size) // stride % len(places)
            sources[player] = places[level]
            weights *= counts[level]
        return Background(self.pool, sources, weights, encoder.predict_mixes(self.pool, sources))

    def draw(self, encoder: Encoder, size: int, seed: int) -> Background:
        sources = _latin_hypercube(self.levels, size, seed)
        scores = encoder.predict_mixes(self.pool, sources)
        return Background(self.pool, sources, np.ones(size), scores, 1 / size)


def _in_order(players: int, rows: int) -> Array:
    return np.broadcast_to(np.arange(rows, dtype=np.int32), (players, rows))


def _latin_hypercube(levels: Array, size: int, seed: int) -> Array:
    """(players, size) random levels, with each player's levels in equal shares."""
    rng = np.random.default_rng([seed, size])
    columns = [rng.permutation(np.resize(rng.permutation(n), size)) for n in levels]
    return np.array(columns, np.int32)


def data_background(
    encoder: Encoder, players: Players, rows: pd.DataFrame, population: int, weights: Array | None
) -> Background:
    """The rows as they are, drawn from a table of `population` rows. Equal rows become one."""
    left_out = 1 - len(rows) / population
    if weights is not None:
        rows, weights = rows[weights > 0], weights[weights > 0]
    pool, scores = encoder.encode_and_predict(rows)
    key = np.zeros(len(pool), np.uint64)
    for player_keys in pool.keys(len(players)):
        key = scramble(key) ^ player_keys
    # In the order of their keys, so that the order of the file changes no digit.
    _, first, which, counts = np.unique(key, True, True, True)
    merged = (pool.rows(first), _in_order(len(players), len(first)))
    if weights is None:
        found = Background(*merged, counts.astype(float), scores[first])
    else:
        found = Background(*merged, np.bincount(which, weights), scores[first], counts=counts)
    return replace(found, variance_factor=left_out / found.size)


def uniform_background(encoder: Encoder, players: Players, rows: pd.DataFrame) -> UniformBackground:
    """The values of a group of columns are its combinations that occur."""
    table = Frame(rows, players.of_column)
    firsts = players.first_distinct_rows(rows)
    levels = np.array([len(first) for first in firsts])
    values = table.mix(lambda player: np.resize(firsts[player], levels.max()), int(levels.max()))
    pool, sources = encoder.encode(values.whole()), _latin_hypercube(levels, _TRIAL_ROWS, 0)
    scores = encoder.predict_mixes(pool, sources)
    return UniformBackground(pool, sources, np.ones(_TRIAL_ROWS), scores, levels=levels)
