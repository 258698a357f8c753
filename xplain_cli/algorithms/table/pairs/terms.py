"""Each pair's interaction and joint effect in each of some rows, against some background rows.

There are three ways to the same numbers. A plain sum of trees and terms gives them in one walk of
the trees. Behind a link, such as a boosted classifier's sigmoid, that takes one walk for each
background row. Otherwise the model itself predicts, once for each distinct pair of values.

Throughout, `pairs` is a (pairs, 2) array of players.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms.base import in_threads
from xplain_cli.algorithms.form import CheckedForm, Features
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress
from xplain_cli.games.background import Background
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Batch, Game

CELLS_AT_ONCE = 10_000_000  # 80 MB for each array of terms
_CELLS_IN_CACHE = 1 << 17  # a megabyte of sums, over which the link makes several passes
_FEWEST_ROWS_PER_WALK = 32  # With fewer, walking the trees costs more than the arithmetic.
_ROWS_PER_WALK = 2048  # Their flags at every depth of a tree stay in the cache.
# Each walk takes the whole background down the trees, so a large one is shared by more rows.
_BACKGROUND_ROWS_PER_ROW = 4


class Terms(NamedTuple):
    """Each array is (groups, outputs, pairs, rows)."""

    interaction: Array  # I({i, j})
    joint: Array  # Δ({i, j})


class BackgroundGroups(NamedTuple):
    """Groups of background rows, against each of which the terms are a mean."""

    rows: Array  # places in the background. Each belongs to one group.
    shares: Array  # (groups, rows) their weights, which add up to 1 in each group

    @classmethod
    def whole(cls, background: Background) -> "BackgroundGroups":
        return cls(np.arange(len(background)), background.shares[None])

    @classmethod
    def of_draws(cls, draws: Array) -> "BackgroundGroups":
        """From (groups, n) places in the background, of equal weight."""
        groups, size = draws.shape
        return cls(draws.ravel(), np.eye(groups).repeat(size, axis=1) / size)

    @classmethod
    def weighted(cls, weights: Array) -> "BackgroundGroups":
        """One group, from a weight for each row of the background."""
        rows = np.flatnonzero(weights)
        return cls(rows, weights[None, rows] / weights.sum())


@dataclass(frozen=True)
class Evaluator:
    """Computes terms from the model's form, or without one from its own predict."""

    game: Game
    outputs: list[int]
    form: CheckedForm | None  # trees and terms, with or without a link, and no heads

    def terms(
        self, frame: pd.DataFrame, pairs: Array, against: BackgroundGroups, threads: int = 1
    ) -> Terms:
        """The terms of the rows in `frame`, on which any form is first checked."""
        game = self.game
        if self.form is None:
            return by_predicting(game, game.encoder.encode(frame), pairs, self.outputs, against)
        checked = self.form.check(Batch(game, frame, *game.encoder.encode_and_predict(frame)))
        way = from_sums if self.form.stated.is_plain else through_link
        return way(self.form, checked.features, pairs, self.outputs, against, threads)


def from_sums(
    form: CheckedForm,
    rows: Features,
    pairs: Array,
    outputs: list[int],
    against: BackgroundGroups,
    threads: int,
) -> Terms:
    """The terms of a form with no link, against one group, whose mean is taken in the walk."""
    (shares,) = against.shares
    others = form.features(form.game.background.rows(against.rows))
    players = len(form.game.players)
    places = _places(players, pairs)
    row_count = rows.tested.shape[1]
    shape = (1, len(outputs), len(pairs), row_count)
    terms = Terms(np.empty(shape), np.empty(shape))

    def fill(task: tuple[int, slice]) -> None:
        place, part = task
        part_rows = np.arange(row_count)[part]
        effects = _Effects.zeros((), players, len(pairs), len(part_rows))
        index = form.output_map.index[outputs[place]]
        _add_effects(form, index, rows.take(part_rows), others, shares, places, effects)
        joint = effects.interactions + effects.singles[pairs[:, 0]]
        joint += effects.singles[pairs[:, 1]]
        sign = form.output_map.sign[outputs[place]]
        np.multiply(effects.interactions, sign, out=terms.interaction[0, place, :, part])
        np.multiply(joint, sign, out=terms.joint[0, place, :, part])

    rows_per_walk = max(_ROWS_PER_WALK, len(shares) // _BACKGROUND_ROWS_PER_ROW)
    parts = _parts(row_count, rows_per_walk, threads)
    tasks = [(place, part) for place in range(len(outputs)) for part in parts]
    list(in_threads(fill, tasks, threads))
    return terms


def through_link(
    form: CheckedForm,
    rows: Features,
    pairs: Array,
    outputs: list[int],
    against: BackgroundGroups,
    threads: int,
) -> Terms:
    """The terms of a link over trees and terms, with no call of the model.

    Against one background row z, the sum with a row's values of i and j is exactly
    f(z) + Δ({i}) + Δ({j}) + I({i, j}). The link is applied to that, and only then is a mean taken.
    """
    players = len(form.game.players)
    places = _places(players, pairs)
    first, second = pairs.T
    others = form.features(form.game.background.rows(against.rows))
    starts = form.predict(others).T[:, :, None, None]  # (sums, others, 1, 1)
    baselines = form.link(starts)
    wanted_scores = form.output_map.index[outputs]
    signs = form.output_map.sign[outputs, None, None]
    row_count = rows.tested.shape[1]

    def terms_of(part: slice) -> Terms:
        part_rows = rows.take(np.arange(row_count)[part])
        size = part_rows.tested.shape[1]
        alone = np.zeros((len(against.shares), len(outputs), players, size))
        joint = np.zeros((len(against.shares), len(outputs), len(pairs), size))
        for draw, group in enumerate(against.shares.argmax(axis=0)):
            other = others.take(np.array([draw]))
            effects = _Effects.zeros((len(starts),), players, len(pairs), size)
            for index in range(len(starts)):
                of_sum = _Effects(effects.singles[index], effects.interactions[index])
                _add_effects(form, index, part_rows, other, np.ones(1), places, of_sum)

            # In place, the effects become the sums with one player's values, and with a pair's.
            with_player, with_pair = effects
            with_pair += with_player[:, first]
            with_player += starts[:, draw]
            with_pair += with_player[:, second]
            for means, sums in ((alone, with_player), (joint, with_pair)):
                changes = form.link(sums)
                changes -= baselines[:, draw]
                changes *= against.shares[group, draw]
                for place, score in enumerate(wanted_scores):
                    means[group, place] += changes[score]
        alone *= signs
        joint *= signs
        return Terms(joint - alone[:, :, first] - alone[:, :, second], joint)

    in_cache = int(np.clip(_CELLS_IN_CACHE // len(pairs), _FEWEST_ROWS_PER_WALK, _ROWS_PER_WALK))
    parts = list(in_threads(terms_of, _parts(row_count, in_cache, threads), threads))
    return Terms(
        np.concatenate([part.interaction for part in parts], axis=-1),
        np.concatenate([part.joint for part in parts], axis=-1),
    )


def by_predicting(
    game: Game, rows: Block, pairs: Array, outputs: list[int], against: BackgroundGroups
) -> Terms:
    """The terms of any model. Rows that have the same values of a pair share their model calls."""
    players = np.unique(pairs)
    # A single player is taken as a pair with itself. The singles come first.
    sets = np.vstack([np.column_stack([players, players]), pairs])
    codes = value_codes(rows, len(game.players))

    first_rows = []  # for each set, the first row with each of its distinct values
    places = np.empty((len(sets), len(rows)), np.intp)  # of each row's value among all of those
    distinct_so_far = 0
    for number, (first, second) in enumerate(sets):
        joint_codes = codes[first] * len(rows) + codes[second]
        _, firsts, which = np.unique(joint_codes, return_index=True, return_inverse=True)
        first_rows.append(firsts)
        places[number] = distinct_so_far + which
        distinct_so_far += len(firsts)

    known = sets.repeat([len(firsts) for firsts in first_rows], axis=0)
    changes = _mean_changes(game, rows, np.concatenate(first_rows), known, outputs, against)
    alone = changes[:, :, places[: len(players)]]
    joint = changes[:, :, places[len(players) :]]
    first, second = players.searchsorted(pairs.T)
    return Terms(joint - alone[:, :, first] - alone[:, :, second], joint)


def value_codes(rows: Block, players: int) -> Array:
    """(players, rows) numbers from 0, equal where two rows' encoded values are."""
    return np.array([np.unique(keys, return_inverse=True)[1] for keys in rows.keys(players)])


def _mean_changes(
    game: Game, rows: Block, row: Array, known: Array, outputs: list[int], against: BackgroundGroups
) -> Array:
    """(groups, outputs, n): Δ for each of n rows, when its line of (n, 2) players is `known`."""
    players = len(game.players)
    others = len(against.rows)
    pool = game.background.rows(against.rows).then(rows)
    baselines = game.background.scores[against.rows][:, outputs]
    step = max(1, pool.rows_per_call // others)
    means = []
    for start in range(0, len(row), step):
        in_pool = others + row[start : start + step]
        sources = np.tile(np.arange(others, dtype=np.int32), (players, len(in_pool), 1))
        sources[known[start : start + step].T, np.arange(len(in_pool))] = in_pool[:, None]
        scores = game.encoder.predict_mixes(pool, sources.reshape(players, -1))[:, outputs]
        changes = scores.reshape(len(in_pool), others, -1) - baselines
        means.append(np.einsum("nbc,gb->gcn", changes, against.shares))
        progress("Evaluating pairs", start + len(in_pool), len(row))
    return np.concatenate(means, axis=2)


class _Effects(NamedTuple):
    """Effects on the form's sums, before any link."""

    singles: Array  # (..., players, rows) Δ({i})
    interactions: Array  # (..., pairs, rows) I({i, j})

    @classmethod
    def zeros(cls, leading: tuple[int, ...], players: int, pairs: int, rows: int) -> "_Effects":
        return cls(np.zeros((*leading, players, rows)), np.zeros((*leading, pairs, rows)))


def _add_effects(
    form: CheckedForm,
    index: int,
    rows: Features,
    others: Features,
    shares: Array,
    places: Array,
    effects: _Effects,
) -> None:
    """Add to `effects` those on one sum, against background rows `others` of weights `shares`."""
    singles, interactions = effects
    forest = form.forest
    if forest is not None:
        from xplain_cli.algorithms.treeshap.pairs import add_pairs

        roots, leaves = forest.roots_of(index)
        add_pairs(
            forest.nodes,
            forest.codes,
            leaves,
            roots,
            forest.deepest,
            rows.tested,
            others.tested,
            shares,
            places,
            singles,
            interactions,
        )
    if len(rows.terms):
        singles += rows.terms[:, :, index] - (others.terms[:, :, index] @ shares)[:, None]


def _places(players: int, pairs: Array) -> Array:
    """(players, players): each pair's place in `pairs`, or -1."""
    places = np.full((players, players), -1, np.int32)
    first, second = pairs.T
    places[first, second] = np.arange(len(pairs))
    places[second, first] = np.arange(len(pairs))
    return places


def _parts(rows: int, usual_rows: int, threads: int) -> list[slice]:
    """Equal runs of so many rows, of about the usual size, but at least one for each thread."""
    step = math.ceil(rows / max(threads, rows // usual_rows))
    return [slice(start, start + step) for start in range(0, rows, step)]
