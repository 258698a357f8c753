"""Two cases in which an estimate would be noise around a value that can be had exactly."""

from collections.abc import Callable

import numpy as np

from xplain_cli.algorithms.sampling.estimate import Estimate
from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.algorithms.sampling.pairs import Pairs
from xplain_cli.arrays import Array
from xplain_cli.games.encoder import rounding
from xplain_cli.games.game import Game

_TRIALS = 1024
_SUSPECT_MIXES = 8


def additive_values(instance: InstanceGame, pairs: Pairs, budget: int) -> Estimate | None:
    """If the model is a sum of one term per player, one model row per distinct value gives it."""
    starts, slack = instance.starts[pairs.point], 100 * instance.noise
    if (
        not len(starts)
        or np.abs(pairs.inside + pairs.outside - starts - instance.end).max() > slack
    ):
        return None
    keys, players = instance.play.game.point_keys, instance.differing.shape[1]
    distinct = [np.unique(column, return_index=True, return_inverse=True)[1:] for column in keys.T]
    point = np.concatenate([first for first, _ in distinct])
    player = np.repeat(np.arange(players), [len(first) for first, _ in distinct])
    needed = np.flatnonzero(instance.differing[point, player])
    if instance.spent + len(needed) > budget:
        return None
    gains = np.zeros((len(point), len(instance.end)))
    for part in np.array_split(needed, 1 + len(needed) * players // 2**24):
        all_but_one = np.arange(players) != player[part, None]
        gains[part] = instance.end - instance.values(point[part], all_but_one)
    gains[np.abs(gains) <= instance.noise] = 0
    terms = np.stack([gains[player == j][codes] for j, (_, codes) in enumerate(distinct)], axis=2)
    # Some interactions, such as a three-way XOR, pass the first test. They fail these.
    predicted = starts + np.einsum("ncp,np->nc", terms[pairs.point], pairs.member)
    misses = (np.abs(predicted - pairs.inside), np.abs(terms.sum(axis=2) - instance.totals))
    if max(miss.max() for miss in misses) > slack:
        return None
    values = np.einsum("b,bcp->cp", instance.shares, terms)
    return Estimate(values, terms.var(axis=0) / len(terms) * instance.drawn)


def never_matter(game: Game) -> Array:
    """The players that change no score when background points swap them. A mask."""
    rng, points = np.random.default_rng(0), game.background.points
    player_of, players = game.players.of_column, len(game.players)
    first, second = (np.resize(rng.permutation(points.shape[1]), _TRIALS) for _ in range(2))
    # Under both references a column's value is an index into the pool.
    base = points[:, first], points[:, rng.permutation(second)]

    def scores(trial: Array, swapped: Array) -> Array:
        return game.score(np.where(swapped.T[player_of], base[1][:, trial], base[0][:, trial]))

    known = game.background.scores[first]
    return _unmoved(np.ones(players, bool), scores, known, rounding(known) / 100, np.inf)


def ignored(
    instance: InstanceGame, pairs: Pairs, suspects: Array, room: int, rng: np.random.Generator
) -> Array:
    """Those of the suspects that change no score for this row either, in at most `room` rows."""
    chosen = rng.permutation(len(pairs.point))[: room // 3]
    if not len(chosen):
        return np.zeros_like(suspects)

    def scores(trial: Array, swapped: Array) -> Array:
        return instance.values(pairs.point[chosen[trial]], pairs.member[chosen[trial]] ^ swapped)

    return _unmoved(suspects, scores, pairs.inside[chosen], instance.noise, room)


def _unmoved(
    suspects: Array,
    scores: Callable[[Array, Array], Array],
    known: Array,
    noise: float,
    room: float,
) -> Array:
    """Swap all suspects at once. Where that moves a score, find which did it, and repeat."""

    def moves(trial: Array, swapped: Array) -> Array:
        return np.asarray((np.abs(scores(trial, swapped) - known[trial]) > noise).any(axis=1))

    suspects = suspects.copy()
    # Among so many suspects nearly any trial will show movement, so two are walked first.
    pending = np.arange(len(known))
    moved = pending[: 2 * (suspects.mean() > 0.5)]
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
        pending = moved = pending[moves(pending, np.tile(suspects, (len(pending), 1)))]
        if not len(pending):
            return suspects
    return np.zeros_like(suspects)


def room_for_ignored(spent: int, budget: int) -> int:
    """Model rows for telling a feature that is ignored from one that matters a little."""
    return max(spent // 25, min(400, budget // 5))


def without(found: Estimate, players: Array) -> Estimate:
    """Set these players to 0. Their noise goes back to the others, so that the total holds."""
    variances = found.variances * ~players
    shares = variances / np.maximum(variances.sum(axis=1, keepdims=True), 1e-300)
    noise = (found.values * players).sum(axis=1, keepdims=True)
    return Estimate(found.values * ~players + shares * noise, variances)
