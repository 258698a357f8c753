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
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Algorithm, Attribution, Offer, Problem
from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.games.game import Batch, Game
from xplain_cli.games.masker import MaskedSamples

_CELLS_HELD = 4_000_000  # of (rows, background rows, outputs, players) values at once
_FEW_ROWS = 10  # A smaller background is not taken to show what rows are typical.
_MOST_EVALUATIONS = 2.0**50  # for one row, even if exact values are asked for


class _Piece(NamedTuple):
    """Pairs that all differ in k players, and a run of m of their coalitions."""

    pairs: IndexArray
    member: Mask  # (k, m)


def shapley_weights(players: int, member: Mask) -> FloatArray:
    """Each coalition's signed weight in each player's Shapley value. Both are (players,
    coalitions).
    """
    by_size = np.array([1 / (players * comb(players - 1, s)) for s in range(players)] + [0.0])
    size = member.sum(axis=0)
    return np.asarray(np.where(member, by_size[size - 1], -by_size[size]))


def offer(problem: Problem) -> Offer | None:
    """Offer to enumerate, unless the background is not listed or a typical row is too much work."""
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
    if options.wants_exact:
        limit = _MOST_EVALUATIONS
    elif is_few:
        limit = budget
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

    def cost_of_rows(self, batch: Batch) -> FloatArray:
        return cost.evaluations(batch.keys, self.game.masker.draw_keys)

    def explain(self, batch: Batch, outputs: IndexArray, background_error: bool) -> Attribution:
        """Average each row's values over the background rows, and over each fold for the error."""
        background = self.game.background
        cells = len(batch) * self.game.masker.draw_keys.size * outputs.shape[1]
        values = []
        folds = []
        for rows in np.array_split(range(len(batch)), min(len(batch), 1 + cells // _CELLS_HELD)):
            by_background_row = values_by_background_row(batch, rows, outputs)
            values.append((by_background_row * background.shares[:, None, None]).sum(axis=1))
            if background_error:
                shares = background.folds / background.folds.sum(axis=1, keepdims=True)
                folds.append(np.einsum("fb,nbcp->ncfp", shares, by_background_row))
        error = background.error_from(np.concatenate(folds)) if background_error else None
        return Attribution(np.concatenate(values), self.cost_of_rows(batch), background_error=error)


def values_by_background_row(batch: Batch, rows: IndexArray, outputs: IndexArray) -> FloatArray:
    """The (rows, background rows, c, players) Shapley values of each pair's own game.

    `rows` are places in the batch. `outputs` is (rows of the batch, c): the outputs to explain.
    """
    background = batch.game.background
    differing = np.vstack([batch.differing(row) for row in rows])
    row = np.repeat(rows, len(background))
    background_row = np.tile(np.arange(len(background)), len(rows))
    wanted = outputs[row]
    start = np.take_along_axis(background.scores[background_row], wanted, axis=1)
    end = np.take_along_axis(batch.predictions[row], wanted, axis=1)

    # The two ends give each differing player an equal part of the change. The rest is added below.
    sizes = differing.sum(axis=1)
    values = differing[:, :, None] * ((end - start) / np.maximum(sizes, 1)[:, None])[:, None, :]
    sent: deque[list[_Piece]] = deque()

    def blocks() -> Iterator[MaskedSamples]:
        for pieces in _pack(sizes, batch.game.rows_per_call):
            sent.append(pieces)
            parts = [_masked_samples(piece, row, background_row, differing) for piece in pieces]
            yield MaskedSamples(*map(np.hstack, zip(*parts, strict=True)))

    for scores in batch.stream(blocks(), int(cost.coalitions_between(sizes).sum())):
        for pairs, member in sent.popleft():
            size, run = member.shape
            piece_scores, scores = np.split(scores, [len(pairs) * run])
            piece_scores = piece_scores.reshape(len(pairs), run, -1)
            piece_scores = np.take_along_axis(piece_scores, wanted[pairs, None], axis=2)
            gains = np.ascontiguousarray((piece_scores - start[pairs, None]).transpose(0, 2, 1))
            shares = np.einsum("pcs,ks->pkc", gains, shapley_weights(size, member))
            players = np.nonzero(differing[pairs])[1].reshape(len(pairs), size)
            values[pairs[:, None], players] += shares
    return np.asarray(values.reshape(len(rows), -1, *values.shape[1:]).transpose(0, 1, 3, 2))


def _pack(sizes: IndexArray, rows_per_call: int) -> Iterator[list[_Piece]]:
    """Yield the pieces for each model call, filled across explained rows and background rows.

    `sizes` is (pairs,): how many players differ. The empty and the full coalition are left out.
    """
    pieces: list[_Piece] = []
    room = rows_per_call
    for size in np.unique(sizes[sizes > 1]).tolist():
        alike = np.flatnonzero(sizes == size)
        for first in range(1, 2**size - 1, rows_per_call):
            codes = np.arange(first, min(first + rows_per_call, 2**size - 1))
            member = (codes >> np.arange(size)[:, None] & 1).astype(bool)
            done = 0
            while done < len(alike):
                if room < len(codes):
                    yield pieces
                    pieces = []
                    room = rows_per_call
                pairs = alike[done : done + room // len(codes)]
                pieces.append(_Piece(pairs, member))
                done += len(pairs)
                room -= len(pairs) * len(codes)
    if pieces:
        yield pieces


def _masked_samples(
    piece: _Piece, row: IndexArray, background_row: IndexArray, differing: Mask
) -> MaskedSamples:
    """Each of a piece's pairs with each of its coalitions, stated over all the players."""
    pairs, member = piece
    # Each differing player reads its own bit. For the others, either side is the same.
    bit = np.maximum(np.cumsum(differing[pairs], axis=1) - 1, 0).T
    run = member.shape[1]
    coalition = member[bit].reshape(len(bit), -1)
    return MaskedSamples(
        np.repeat(row[pairs], run), np.repeat(background_row[pairs], run), coalition
    )
