"""Exact Shapley values for any model, from every coalition.

The game is the mean of one game per background row, in which only the k players that differ from
the explained row take part. In each,

    φ_j = Σ (v(S ∪ {j}) − v(S)) / (k C(k−1, |S|)), over coalitions S without j,

which takes 2^k − 2 model rows, since both ends are known. Source: Shapley, A value for n-person
games (1953). A *pair* here is an explained row with one background row.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial
from math import comb

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Algorithm, Attribution, Offer, Problem
from xplain_cli.core.arrays import Array
from xplain_cli.games.game import Batch, Game
from xplain_cli.games.masker import MaskedSamples

_CELLS_HELD = 4_000_000
_FEW_ROWS = 10
_MOST_EVALUATIONS = 2.0**50

# Pairs that all differ in k players, and a (k, m) run of their coalitions.
Piece = tuple[Array, Array]


def shapley_weights(players: int, member: Array) -> Array:
    """(players, coalitions): each coalition's weight in each player's Shapley value."""
    by_size = np.array([1 / (players * comb(players - 1, s)) for s in range(players)] + [0.0])
    size = member.sum(axis=0)
    return np.asarray(np.where(member, by_size[size - 1], -by_size[size]))


def offer(problem: Problem) -> Offer | None:
    """Decline a space that is not listed, and work that is too much for a typical row."""
    samples = problem.samples
    options = problem.options
    game = samples.game
    if game.masker.space is not None:
        return None
    draw_keys = game.masker.draw_keys
    cap = options.max_evals or np.inf
    budget = cost.enumeration_budget(game, problem.has_quick_sampler)
    # A background of a few rows says little of the data, so each row is judged alone.
    is_few = len(draw_keys) < _FEW_ROWS
    typical = cost.typical_evaluations(samples.keys if is_few else draw_keys, draw_keys)
    if options.wants_exact or is_few:
        limit = _MOST_EVALUATIONS if options.wants_exact else budget
    elif typical <= budget:
        limit = cost.HEADROOM * budget
    else:
        return None
    costs = cost.of_enumeration(game, typical)
    return Offer(Enumeration.name, partial(Enumeration, game), *costs, row_limit=min(cap, limit))


class Enumeration(Algorithm):
    name = "enumerate"

    def __init__(self, game: Game) -> None:
        self.game = game

    def cost_of_rows(self, batch: Batch) -> Array:
        return cost.evaluations(batch.keys, self.game.masker.draw_keys)

    def explain(self, batch: Batch, outputs: Array, background_error: bool) -> Attribution:
        background = self.game.background
        cells = len(batch) * self.game.masker.draw_keys.size * outputs.shape[1]
        values, folds = [], []
        for rows in np.array_split(range(len(batch)), min(len(batch), 1 + cells // _CELLS_HELD)):
            each = values_by_background_row(batch, rows, outputs)
            values.append((each * background.shares[:, None, None]).sum(axis=1))
            if background_error:
                shares = background.folds / background.folds.sum(axis=1, keepdims=True)
                folds.append(np.einsum("fb,nbcp->ncfp", shares, each))
        error = background.error_from(np.concatenate(folds)) if background_error else None
        return Attribution(np.concatenate(values), self.cost_of_rows(batch), background_error=error)


def values_by_background_row(batch: Batch, rows: Array, outputs: Array) -> Array:
    """(rows, background rows, c, players): the Shapley values of each pair's own game."""
    background = batch.game.background
    differing = np.vstack([batch.differing(row) for row in rows])
    row, other = np.repeat(rows, len(background)), np.tile(np.arange(len(background)), len(rows))
    wanted = outputs[row]
    start = np.take_along_axis(background.scores[other], wanted, axis=1)
    end = np.take_along_axis(batch.predictions[row], wanted, axis=1)
    sizes = differing.sum(axis=1)
    values = differing[:, :, None] * ((end - start) / np.maximum(sizes, 1)[:, None])[:, None, :]
    sent: deque[list[Piece]] = deque()

    def blocks() -> Iterator[MaskedSamples]:
        for pieces in _pack(sizes, batch.game.rows_per_call):
            sent.append(pieces)
            parts = [_masked_samples(piece, row, other, differing) for piece in pieces]
            yield MaskedSamples(*map(np.hstack, zip(*parts, strict=True)))

    for scores in batch.stream(blocks(), int(cost.coalitions_between(sizes).sum())):
        for pairs, member in sent.popleft():
            size, run = member.shape
            own, scores = np.split(scores, [len(pairs) * run])
            own = np.take_along_axis(own.reshape(len(pairs), run, -1), wanted[pairs, None], 2)
            gains = np.ascontiguousarray((own - start[pairs, None]).transpose(0, 2, 1))
            shares = np.einsum("pcs,ks->pkc", gains, shapley_weights(size, member))
            players = np.nonzero(differing[pairs])[1].reshape(len(pairs), size)
            values[pairs[:, None], players] += shares
    return np.asarray(values.reshape(len(rows), -1, *values.shape[1:]).transpose(0, 1, 3, 2))


def _pack(sizes: Array, block: int) -> Iterator[list[Piece]]:
    """Fill each model call, across explained rows and background rows."""
    pieces: list[Piece] = []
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
                pieces.append((pairs, member))
                done += len(pairs)
                room -= len(pairs) * len(codes)
    if pieces:
        yield pieces


def _masked_samples(piece: Piece, row: Array, other: Array, differing: Array) -> MaskedSamples:
    pairs, member = piece
    # Each differing player reads its own bit. For the others, either side is the same.
    bit = np.maximum(np.cumsum(differing[pairs], axis=1) - 1, 0).T
    run, coalition = member.shape[1], member[bit].reshape(len(bit), -1)
    return MaskedSamples(np.repeat(row[pairs], run), np.repeat(other[pairs], run), coalition)
