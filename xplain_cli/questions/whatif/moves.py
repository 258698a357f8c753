"""The values that each feature of one row may change to, and how far away each one is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, scramble
from xplain_cli.games.blocks import Block, Frame
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players
from xplain_cli.models.column import Kind
from xplain_cli.models.trees import TreeEnsemble
from xplain_cli.runtime.conditions import CellTest
from xplain_cli.runtime.scanning import Rows

_UNORDERED = (Kind.LEVELS, Kind.CATEGORY, Kind.LABEL, Kind.TEXT, Kind.BOOLEAN)
_ROWS_CHECKED = 2000


@dataclass(frozen=True)
class Moves:
    """Move i gives player `owner[i]` its value in row `source[i]` of a pool. Row 0 is the start."""

    table: Frame  # the pool, as the model's columns
    pool: Block  # the same, encoded
    players: int
    owner: Array  # ascending
    source: Array
    distance: Array  # ascending within each player

    def only(self, which: Array) -> "Moves":
        arrays = (self.owner[which], self.source[which], self.distance[which])
        return Moves(self.table, self.pool, self.players, *arrays)

    def sources(self, candidates: Array) -> Array:
        """(players, n) rows of the pool, for (n, k) move numbers."""
        sources = np.zeros((self.players, len(candidates)), np.int32)
        sources[self.owner[candidates], np.arange(len(candidates))[:, None]] = self.source[
            candidates
        ]
        return sources

    def predict(self, encoder: Encoder, candidates: Array) -> Array:
        step = self.pool.rows_per_call
        parts = np.split(candidates, range(step, len(candidates), step))
        return np.vstack([encoder.predict_mixes(self.pool, self.sources(part)) for part in parts])

    def rows(self, answers: Sequence[Sequence[int]]) -> pd.DataFrame:
        """The start, changed by each list of move numbers."""
        if not answers:
            return self.table.whole()[:0]
        sources = np.hstack([self.sources(np.array([each], np.intp)) for each in answers])
        return self.table.mix(sources.__getitem__, len(answers)).whole()


def find_moves(
    encoder: Encoder,
    players: Players,
    start: pd.DataFrame,
    background: Rows,
    fixed: set[int],
    allowed: Mapping[int, Sequence[CellTest]],
) -> Moves:
    """Each value, or group's combination, that the background has. None makes a cell blank.

    `fixed` and `allowed` are by the model's column.
    """
    columns = encoder.model.columns
    both = Frame(start, players.of_column).then(Frame(background.frames[0], players.of_column))
    table, keys = both.whole(), both.keys(len(players))
    owner, source, distance = [], [], []
    for player, members in enumerate(players.members):
        rows = np.unique(keys[player], return_index=True)[1]
        fits, far = np.ones(len(rows), bool), np.zeros(len(rows))
        for column in members:
            cells = table.iloc[:, column]
            codes = pd.factorize(cells)[0]
            changes, permitted = codes[rows] != codes[0], codes[rows] >= 0
            permitted &= column not in fixed and columns[column].kind != Kind.UNUSED
            for test in allowed.get(column, ()):
                permitted &= test(cells.iloc[rows])
            fits &= permitted | ~changes
            far += changes * _distances(cells, background.counts, rows, columns[column].kind)
        order = np.flatnonzero(fits & (far > 0))
        order = order[np.argsort(far[order], kind="stable")]
        owner.append(np.full(len(order), player))
        source.append(rows[order])
        distance.append(far[order])
    needed, places = np.unique(np.concatenate([[0], *source]), return_inverse=True)
    kept = both.rows(needed)
    arrays = (np.concatenate(owner), places[1:], np.concatenate(distance))
    return Moves(kept, encoder.encode(kept.whole()), len(players), *arrays)


def _distances(cells: pd.Series, weights: Array, rows: Array, kind: Kind) -> Array:
    """From the first cell: the move in the others' quantiles, or 1 where there is no order."""
    if kind in _UNORDERED or cells.dtype.kind not in "fiuMm" or pd.isna(cells.iloc[0]):
        return np.ones(len(rows))
    places = pd.factorize(cells, sort=True)[0]
    sizes = np.bincount(places[1:] + 1, weights, places.max() + 2)[1:]
    ranks = (sizes.cumsum() - sizes / 2) / (sizes.sum() or 1)
    return np.asarray(np.abs(ranks[places[rows]] - ranks[places[0]]) * (places[rows] >= 0))


def distinct_moves(moves: Moves, encoder: Encoder, trees: TreeEnsemble | None) -> Moves:
    """Of the moves that the model cannot tell apart, the nearest. `trees` are the whole model."""
    kept, _ = _representatives(moves, moves.pool.keys(moves.players))
    if trees is not None and len(kept):
        fewer, twin = _representatives(moves, _interval_keys(moves, trees))
        # Trees are not trusted as read: random mixes must score as their twins do.
        twin_of = np.tile(np.arange(len(moves.pool)), (moves.players, 1))
        twin_of[moves.owner, moves.source] = twin
        starts = moves.owner.searchsorted(np.arange(moves.players + 1))[:, None]
        draws = np.random.default_rng(0).random((moves.players, _ROWS_CHECKED))
        picked = starts[:-1] + (draws * (np.diff(starts, axis=0) + 1)).astype(np.intp)
        sources = np.append(moves.source, 0)[picked] * (picked < starts[1:])
        twins = np.take_along_axis(twin_of, sources, axis=1)
        found, expected = (encoder.predict_mixes(moves.pool, each) for each in (sources, twins))
        if np.allclose(found, expected, rtol=1e-9, atol=0):
            kept = fewer
    return moves.only(kept)


def _representatives(moves: Moves, keys: Array) -> tuple[Array, Array]:
    """The first move with each key but the start's, and the pool row that stands for each move."""
    own = keys[moves.owner, moves.source]
    labelled = scramble(own) + moves.owner.astype(np.uint64)
    _, first, group = np.unique(labelled, return_index=True, return_inverse=True)
    differs = own != keys[moves.owner, 0]
    return np.sort(first[differs[first]]), moves.source[first[group]] * differs


def _interval_keys(moves: Moves, trees: TreeEnsemble) -> Array:
    """(players, pool rows) hashes, equal where two values go the same way at every split."""
    pool, splits = moves.pool, trees.joined("left") >= 0
    features, thresholds = trees.joined("feature")[splits], trees.joined("threshold")[splits]
    owners = pool.owners if trees.sources is None else pool.owners[trees.sources]
    by_level = {int(tree.feature[node]) for tree in trees.trees for node in tree.categories}
    tested = np.unique(features[features < len(owners)])
    table = pool.numbers(tested) if trees.recode is None else trees.recode(pool.whole()).T[tested]
    keys = np.zeros((moves.players, len(pool)), np.uint64)
    for feature, cells in zip(tested.tolist(), table, strict=True):
        with np.errstate(over="ignore"):
            cells = cells.astype(np.float32 if trees.single_precision else float).astype(float)
        codes = np.unique(thresholds[features == feature]).searchsorted(cells).astype(float)
        codes = cells if feature in by_level else codes
        if trees.tiny:
            codes = np.where(np.abs(cells) <= trees.tiny, -0.5, codes)
        codes = np.where(np.isnan(cells), -1.5, codes)
        keys[owners[feature]] = scramble(keys[owners[feature]]) ^ codes.view(np.uint64)
    return keys
