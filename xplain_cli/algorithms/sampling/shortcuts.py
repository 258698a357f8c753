"""Two cases that would be noise around a simple value: additive models, and null players.

Both are found by experiment, which is no proof, so a zero that rests on one keeps a small error.
"""

from collections.abc import Callable

import numpy as np

from xplain_cli.algorithms.sampling.instance import InstanceGame, RowEstimate
from xplain_cli.algorithms.sampling.paired import PairedSample
from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.core.uncertainty import GROUPS
from xplain_cli.games.encoder import precision
from xplain_cli.games.game import Game

_TRIALS = 1024  # pairs of background rows that swap players, in the search for null ones
_SUSPECT_MIXES = 8  # the most trials that are retraced player by player, in one round
_FLOOR = 0.03  # the variance of a zero that is not proved, as a share of the players' mean variance


def without_error(values: FloatArray) -> RowEstimate:
    return RowEstimate(
        values, np.zeros(values.shape), np.zeros((len(values), GROUPS, values.shape[1]))
    )


def doubt_zeros(instance: InstanceGame, estimate: RowEstimate, used: Mask) -> RowEstimate:
    """Give an error to each zero that is not proved: its player may act too rarely to be seen.

    `used` marks the players that the model may read. The others' zeros are proved.
    """
    floor = _FLOOR * estimate.variances.mean(axis=1)
    floor = np.where(floor > 0, floor, (instance.ranges / max(instance.spent, 1)) ** 2)
    zeros = (estimate.values == 0) & instance.differing.any(axis=0)
    return estimate._replace(variances=np.where(zeros, floor[:, None] * used, estimate.variances))


def additive_values(instance: InstanceGame, pairs: PairedSample, budget: int) -> RowEstimate | None:
    """The exact values if the model seems to be a sum of one term per player, and else None.

    That takes one model row for each distinct value of each player, which must fit the `budget`.
    """
    starts = instance.starts[pairs.background_row]
    slack = 100 * instance.noise

    # In an additive model, a coalition and its complement add up to the two ends.
    gaps = np.abs(pairs.inside + pairs.outside - starts - instance.end)
    if pairs.complete.all() or not len(starts) or (gaps > slack).any():
        return None
    keys = instance.batch.game.masker.draw_keys
    players = instance.differing.shape[1]
    distinct = [np.unique(column, return_index=True, return_inverse=True)[1:] for column in keys.T]
    background_row = np.concatenate([first for first, _ in distinct])
    player = np.repeat(np.arange(players), [len(first) for first, _ in distinct])
    needed = np.flatnonzero(instance.differing[background_row, player])
    if instance.spent + len(needed) > budget:
        return None

    # What the row's value of one player gains over each other value, with the rest present.
    gains = np.zeros((len(background_row), len(instance.end)))
    for part in np.array_split(needed, 1 + len(needed) * players // 2**24):
        all_but_one = np.arange(players) != player[part, None]
        gains[part] = instance.end - instance.values(background_row[part], all_but_one)
    gains[np.abs(gains) <= instance.noise] = 0
    terms = np.stack([gains[player == j][codes] for j, (_, codes) in enumerate(distinct)], axis=2)

    # Some interactions, such as a three-way XOR, pass the first test. They fail these.
    predicted = starts + np.einsum("ncp,np->nc", terms[pairs.background_row], pairs.member)
    misses = (np.abs(predicted - pairs.inside), np.abs(terms.sum(axis=2) - instance.totals))
    if any((miss > slack).any() for miss in misses):
        return None
    return without_error(np.einsum("b,bcp->cp", instance.shares, terms))


def seemingly_null(game: Game) -> Mask:
    """A mask of the players that change no score when background rows swap them."""
    rng = np.random.default_rng(0)
    background = game.background
    first, second = (np.resize(rng.permutation(len(background)), _TRIALS) for _ in range(2))
    first_sources = background.sources[:, first]
    second_sources = background.sources[:, rng.permutation(second)]

    def scores(trial: IndexArray, swapped: Mask) -> FloatArray:
        sources = np.where(swapped.T, second_sources[:, trial], first_sources[:, trial])
        return game.encoder.predict_mixes(background.pool, sources)

    known = background.scores[first]
    noise = precision(known) * game.magnitudes / 100
    return _unmoved(np.ones(len(game.players), bool), scores, known, noise, np.inf)


def null_for_row(
    instance: InstanceGame,
    pairs: PairedSample,
    suspects: Mask,
    room: int,
    rng: np.random.Generator,
) -> Mask:
    """A mask of the `suspects` that change no score for this row either.

    The test spends at most `room` model rows.
    """
    chosen = rng.permutation(len(pairs.background_row))[: room // 3]
    if not len(chosen):
        return np.zeros_like(suspects)

    def scores(trial: IndexArray, swapped: Mask) -> FloatArray:
        return instance.values(
            pairs.background_row[chosen[trial]], pairs.member[chosen[trial]] ^ swapped
        )

    return _unmoved(suspects, scores, pairs.inside[chosen], instance.noise, room)


def _unmoved(
    suspects: Mask,
    scores: Callable[[IndexArray, Mask], FloatArray],
    known: FloatArray,
    noise: FloatArray,
    room: float,
) -> Mask:
    """A mask of the suspects whose swapping moves no score, or of none if `room` runs out first.

    All suspects are swapped at once. Where that moves a score, those that did it are found and
    dropped, and the test is repeated.

    Args:
        scores: takes m trials' numbers and (m, players) masks of who is swapped, and gives (m,
            outputs).
        known: (trials, outputs) the scores with nobody swapped.
        noise: (outputs,) the largest change that is only rounding.
        room: the model rows that may be spent.
    """

    def moves(trial: IndexArray, swapped: Mask) -> Mask:
        return np.asarray((np.abs(scores(trial, swapped) - known[trial]) > noise).any(axis=1))

    suspects = suspects.copy()
    pending = np.arange(len(known))
    # Among so many suspects nearly any trial will show movement, so two are walked first.
    moved = pending[:2] if suspects.mean() > 0.5 else pending[:0]
    while suspects.any():
        listed = np.flatnonzero(suspects)
        moved = moved[: int(min(_SUSPECT_MIXES, room / 3 / len(listed)))]
        if len(moved):
            # Swap them one more at a time, so that two which matter only together are caught.
            steps = np.arange(len(suspects)) <= listed[:, None]
            walked = scores(
                np.repeat(moved, len(listed)), np.tile(steps & suspects, (len(moved), 1))
            )
            walked = walked.reshape(len(moved), len(listed), -1)
            changes = np.abs(np.diff(walked, axis=1, prepend=known[moved, None])) > noise
            suspects[listed[changes.any(axis=(0, 2))]] = False
            room -= len(moved) * len(listed)
        pending = pending[: int(min(len(pending), room / 2))]
        if not suspects.any() or not len(pending):
            break
        room -= len(pending)
        moved = pending[moves(pending, np.tile(suspects, (len(pending), 1)))]
        pending = moved
        if not len(pending):
            return suspects
    return np.zeros_like(suspects)


def room_for_null_test(spent: int, budget: int) -> int:
    """Model rows for telling a feature that is ignored from one that matters a little."""
    return max(spent // 25, min(400, budget // 5))


def zeroed(estimate: RowEstimate, players: Mask) -> RowEstimate:
    """Set these players to 0. Their noise goes back to the others, so that the total holds."""
    variances = estimate.variances * ~players
    shares = variances / np.maximum(variances.sum(axis=1, keepdims=True), 1e-300)
    noise = (estimate.values * players).sum(axis=1, keepdims=True)
    moved = shares[:, None] * (estimate.replicates * players).sum(axis=2, keepdims=True)
    values = estimate.values * ~players + shares * noise
    return RowEstimate(values, variances, estimate.replicates * ~players + moved)
