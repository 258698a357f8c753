"""Exact values for any model, from every coalition of the features that differ."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from math import comb

import numpy as np

from xplain_cli.algorithms.method import Answer, Method
from xplain_cli.arrays import Array
from xplain_cli.games.game import Batch, Game, MaskedSamples, join_mixes

_PAIRS_COMPARED = 100_000
_CELLS_HELD = 4_000_000
_POWERS_OF_TWO = 2.0 ** np.arange(1001)


def coalitions_between(differing: Array) -> Array:
    """Model rows for pairs that differ in so many players. Both ends are known already."""
    return np.asarray(np.maximum(_POWERS_OF_TWO.take(differing, mode="clip") - 2, 0))


def cost(game: Game, keys: Array) -> Array:
    """The model rows needed for each row of (rows, players) keys."""
    return np.array([coalitions_between((game.point_keys != k).sum(axis=1)).sum() for k in keys])


def typical_cost(game: Game, keys: Array) -> float:
    most = max(4, _PAIRS_COMPARED // len(game.background))
    return float(cost(game, keys[:: -(-len(keys) // most)]).mean())


def shapley_weights(players: int, member: Array) -> Array:
    """(players, coalitions): each coalition's weight in each player's Shapley value."""
    by_size = np.array([1 / (players * comb(players - 1, s)) for s in range(players)] + [0.0])
    size = member.sum(axis=0)
    return np.asarray(np.where(member, by_size[size - 1], -by_size[size]))


class Enumeration(Method):
    name = "enumerate"

    def __init__(self, game: Game, evaluations: float) -> None:
        self.game = game
        self.baseline = game.background.baseline
        self.evaluations = evaluations
        self.seconds = evaluations * game.seconds_per_evaluation + 1e-7 * game.point_keys.size

    def cost_of_rows(self, play: Batch) -> Array:
        return cost(self.game, play.keys)

    def explain(self, play: Batch, outputs: Array) -> Answer:
        cells = len(play) * self.game.point_keys.size * outputs.shape[1]
        parts = np.array_split(np.arange(len(play)), min(len(play), 1 + cells // _CELLS_HELD))
        values, spent = zip(
            *(self._some(play.only(rows), outputs[rows]) for rows in parts), strict=True
        )
        return Answer.exact(np.concatenate(values), np.concatenate(spent))

    def _some(self, play: Batch, outputs: Array) -> tuple[Array, Array]:
        points = len(self.game.background)
        differing = np.vstack([play.differing(row) for row in range(len(play))])
        row, point = np.divmod(np.arange(len(differing)), points)
        values = pair_values(play, row, point, differing, outputs)
        values *= self.game.background.shares[point, None, None]
        total = values.reshape(len(play), points, *values.shape[1:]).sum(axis=1)
        spent = coalitions_between(differing.sum(axis=1)).reshape(len(play), points).sum(axis=1)
        return total.transpose(0, 2, 1), spent


@dataclass(frozen=True)
class _Piece:
    """A run of coalitions, for pairs that all differ in the same number of players."""

    pairs: Array
    member: Array  # (players that differ, coalitions)


def pair_values(play: Batch, row: Array, point: Array, differing: Array, outputs: Array) -> Array:
    """(pairs, players, c): the Shapley values of each row's game against a single point."""
    wanted = outputs[row]
    start = np.take_along_axis(play.game.background.scores[point], wanted, axis=1)
    end = np.take_along_axis(play.predictions[row], wanted, axis=1)
    sizes = differing.sum(axis=1)
    values = differing[:, :, None] * ((end - start) / np.maximum(sizes, 1)[:, None])[:, None, :]
    sent: deque[list[_Piece]] = deque()

    def blocks() -> Iterator[MaskedSamples]:
        for pieces in _pack(sizes, play.game.rows_per_call):
            sent.append(pieces)
            yield join_mixes([_mixes(piece, row, point, differing) for piece in pieces])

    for scores in play.stream(blocks(), int(coalitions_between(sizes).sum())):
        for piece in sent.popleft():
            pairs, (size, run) = piece.pairs, piece.member.shape
            mine, scores = np.split(scores, [len(pairs) * run])
            mine = np.take_along_axis(mine.reshape(len(pairs), run, -1), wanted[pairs, None], 2)
            gains = np.ascontiguousarray((mine - start[pairs, None]).transpose(0, 2, 1))
            shares = np.einsum("pcs,ks->pkc", gains, shapley_weights(size, piece.member))
            players = np.nonzero(differing[pairs])[1].reshape(len(pairs), size)
            values[pairs[:, None], players] += shares
    return np.asarray(values)


def _pack(sizes: Array, block: int) -> Iterator[list[_Piece]]:
    """Fill each model call, across explained rows and background points."""
    pieces: list[_Piece] = []
    room = block
    for size in np.unique(sizes[sizes > 1]).tolist():
        alike = np.flatnonzero(sizes == size)
        for first in range(1, 2**size - 1, block):
            codes = np.arange(first, min(first + block, 2**size - 1))
            member = (codes >> np.arange(size)[:, None] & 1).astype(bool)
            done = 0
            while done < len(alike):
                if room < len(codes):
                    yield pieces
                    pieces, room = [], block
                pairs = alike[done : done + room // len(codes)]
                pieces.append(_Piece(pairs, member))
                done += len(pairs)
                room -= len(pairs) * len(codes)
    if pieces:
        yield pieces


def _mixes(piece: _Piece, row: Array, point: Array, differing: Array) -> MaskedSamples:
    run = piece.member.shape[1]
    # Each differing player reads its own bit. For the others, either side is the same.
    bit = np.maximum(np.cumsum(differing[piece.pairs], axis=1) - 1, 0).T
    coalition = piece.member[bit].reshape(len(bit), -1)
    return MaskedSamples(
        np.repeat(row[piece.pairs], run), np.repeat(point[piece.pairs], run), coalition
    )
