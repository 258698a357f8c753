"""The values that each feature of a row may change to, and how far away each one is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms.counterfactuals.limits import Limits
from xplain_cli.algorithms.counterfactuals.thresholds import SplitThresholds
from xplain_cli.core.arrays import Array, FloatArray, IndexArray
from xplain_cli.games.blocks import Block, Frame
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players
from xplain_cli.models.column import Kind
from xplain_cli.models.trees import TreeEnsemble

_UNORDERED = (Kind.LEVELS, Kind.CATEGORY, Kind.LABEL, Kind.TEXT, Kind.BOOLEAN)
_MIXES_CHECKED = 2000  # one call of the model, and enough to meet most of a tree's splits


@dataclass(frozen=True)
class Moves:
    """Move i gives player `owner[i]` its value in row `source[i]` of a pool. Row 0 is the start."""

    table: Frame  # the pool, as the model's columns
    pool: Block  # the same, encoded
    players: int
    owner: Array  # ascending
    source: Array
    distance: Array  # ascending within each player

    def predict(self, encoder: Encoder, candidates: Array) -> Array:
        """(n, outputs) for the start, changed by each line of (n, k) move numbers."""
        step = self.pool.rows_per_call
        parts = np.split(candidates, range(step, len(candidates), step))
        return np.vstack([encoder.predict_mixes(self.pool, self._sources(part)) for part in parts])

    def changed_rows(self, answers: Sequence[Sequence[int]]) -> pd.DataFrame:
        """The start, changed by each list of move numbers."""
        if not answers:
            return self.table.whole()[:0]
        sources = np.hstack([self._sources(np.array([moves], np.intp)) for moves in answers])
        return self.table.mix(sources.__getitem__, len(answers)).whole()

    def _sources(self, candidates: Array) -> Array:
        """(players, n) rows of the pool, for (n, k) move numbers."""
        sources = np.zeros((self.players, len(candidates)), np.int32)
        lines = np.arange(len(candidates))[:, None]
        sources[self.owner[candidates], lines] = self.source[candidates]
        return sources


class _Quantiles(NamedTuple):
    """The distribution of an ordered column in the background."""

    numbers: Array  # ascending, with no blanks
    share_below: Array  # the share of the weight before each place in `numbers`, and then 1

    @classmethod
    def of(cls, numbers: Array, weights: FloatArray) -> "_Quantiles":
        filled = np.count_nonzero(~np.isnan(numbers))
        order = numbers.argsort()[:filled]  # NaN sorts last.
        below = np.append(0, weights[order].cumsum())
        return cls(numbers[order], below / (below[-1] or 1))

    def rank(self, numbers: Array) -> Array:
        """Each number's quantile. Equal numbers share the middle of their span."""
        lowest = self.share_below[self.numbers.searchsorted(numbers)]
        highest = self.share_below[self.numbers.searchsorted(numbers, "right")]
        return np.asarray((lowest + highest) / 2)


class _Column(NamedTuple):
    """One column of a player. Each array has an entry for each of the player's distinct values."""

    place: int  # among the model's columns
    distinct: pd.Index
    codes: IndexArray  # places in `distinct`; -1 for a blank
    permitted: Array
    numbers: Array | None  # see `Limits.in_order`
    quantiles: _Quantiles | None


class _Changes(NamedTuple):
    """What it means for one cell to take each of its player's distinct values."""

    allowed: Array
    distances: Array  # the shift in quantiles, or 1 where there is no order; 0 for no change


class MoveCatalogue:
    """Each value, or group's combination, that the background has. It serves any number of rows."""

    def __init__(
        self,
        encoder: Encoder,
        players: Players,
        background: pd.DataFrame,
        weights: FloatArray,
        limits: Limits,
        trees: TreeEnsemble | None,
    ) -> None:
        """`weights` are those of the background's rows. `trees` are the whole model, if any."""
        self._encoder = encoder
        self._players = players
        self._limits = limits

        first_rows = players.first_distinct_rows(background)
        self._columns = [
            [self._column(place, background.iloc[:, place], weights, rows) for place in members]
            for members, rows in zip(players.members, first_rows, strict=True)
        ]
        needed = np.unique(np.concatenate(first_rows))
        self._table = Frame(background, players.of_column).rows(needed)
        self._pool = encoder.encode(self._table.whole())
        # For each player, the rows of the pool that hold its distinct values.
        self._value_rows = [needed.searchsorted(rows) for rows in first_rows]

        self._thresholds = None if trees is None else SplitThresholds(trees, self._pool)
        if self._thresholds is not None and not self._equal_keys_score_alike():
            self._thresholds = None
        self._keys = self._keys_of(self._pool)

    def moves_from(self, start: pd.DataFrame) -> Moves:
        """The allowed moves of one row. Of those that the model cannot tell apart, the nearest."""
        encoded = self._encoder.encode(start)
        owners = []
        sources = []
        distances = []
        for player, start_key in enumerate(self._keys_of(encoded)[:, 0]):
            rows = self._value_rows[player]
            keys = self._keys[player, rows]
            allowed = keys != start_key
            distance = np.zeros(len(rows))
            for column in self._columns[player]:
                changes = self._changes(column, start.iloc[:, column.place])
                allowed &= changes.allowed
                distance += changes.distances

            kept = np.flatnonzero(allowed & (distance > 0))
            kept = kept[np.argsort(distance[kept], kind="stable")]
            nearest_of_key = np.unique(keys[kept], return_index=True)[1]
            kept = kept[np.sort(nearest_of_key)]
            owners.append(np.full(len(kept), player))
            sources.append(rows[kept])
            distances.append(distance[kept])

        # Row 0 is always taken along, so that the block of rows is never empty.
        needed, places = np.unique(np.concatenate([[0], *sources]), return_inverse=True)
        return Moves(
            table=Frame(start, self._table.owners).then(self._table.rows(needed)),
            pool=encoded.then(self._pool.rows(needed)),
            players=len(self._players),
            owner=np.concatenate(owners),
            source=places[1:] + 1,
            distance=np.concatenate(distances),
        )

    def _column(self, place: int, cells: pd.Series, weights: FloatArray, rows: Array) -> _Column:
        """Describe a column from its `cells` in the background. `rows` hold the distinct values."""
        limits = self._limits
        kind = self._encoder.model.columns[place].kind
        codes, distinct = pd.factorize(cells.iloc[rows])

        may_move = not (kind == Kind.UNUSED or place in limits.fixed or place in limits.settings)
        permitted = (codes >= 0) & may_move  # No change makes a cell blank.
        if place in limits.permitted:
            permitted &= limits.permitted[place][rows]

        numbers = limits.in_order(place, cells)
        if numbers is None:
            return _Column(place, pd.Index(distinct), codes, permitted, None, None)
        is_ordered = place in limits.orders or not (kind in _UNORDERED or cells.dtype == bool)
        quantiles = _Quantiles.of(numbers, weights) if is_ordered else None
        return _Column(place, pd.Index(distinct), codes, permitted, numbers[rows], quantiles)

    def _changes(self, column: _Column, cell: pd.Series) -> _Changes:
        """Which of a column's values the row's `cell` may take, and how far each is from it."""
        if cell.isna().all():
            differs = column.codes >= 0
        else:
            (code,) = column.distinct.get_indexer(cell)
            differs = (column.codes != code) | (code < 0)

        permitted = column.permitted
        distances = np.ones(len(differs))
        if column.numbers is not None:
            start = self._limits.in_order(column.place, cell)
            if start is None:
                start = np.array([np.nan])
            direction = self._limits.directions.get(column.place)
            if direction:
                permitted = permitted & (direction * (column.numbers - start) > 0)
            if column.quantiles is not None and not np.isnan(start).any():
                shifts = column.quantiles.rank(column.numbers) - column.quantiles.rank(start)
                distances = np.where(np.isnan(column.numbers), 1, np.abs(shifts))
        return _Changes(permitted | ~differs, np.where(differs, distances, 0))

    def _keys_of(self, pool: Block) -> Array:
        """(players, rows) hashes, equal where the model cannot tell two values apart."""
        if self._thresholds is None:
            return pool.keys(len(self._players))
        return self._thresholds.keys(pool, len(self._players))

    def _equal_keys_score_alike(self) -> bool:
        """Whether random mixes keep their scores when each value gives way to one of its key."""
        rng = np.random.default_rng(0)
        drawn_rows = []
        stand_in_rows = []
        for keys, rows in zip(self._keys_of(self._pool), self._value_rows, strict=True):
            _, first_of_key, key_number = np.unique(
                keys[rows], return_index=True, return_inverse=True
            )
            drawn = rng.integers(len(rows), size=_MIXES_CHECKED)
            drawn_rows.append(rows[drawn])
            stand_in_rows.append(rows[first_of_key[key_number[drawn]]])
        scores = self._encoder.predict_mixes(self._pool, np.array(drawn_rows))
        stand_in_scores = self._encoder.predict_mixes(self._pool, np.array(stand_in_rows))
        return bool(np.allclose(scores, stand_in_scores, rtol=1e-9, atol=0))
