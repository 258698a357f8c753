"""The interactions of pairs of players, I({i, j}) = Δ({i, j}) − Δ({i}) − Δ({j}), for many rows.

A plain sum of trees and terms gives them exactly. Any other model is evaluated against groups of
background rows, once for each distinct pair of values.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.base import in_threads
from xplain_cli.algorithms.sums import Sums
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Game

_ROWS_AT_ONCE = 2048


class Terms(NamedTuple):
    """Each is (groups, outputs, pairs, rows). Groups are independent; a lone one is exact."""

    interaction: Array
    joint: Array  # Δ({i, j})


def from_sums(
    sums: Sums, rows: Block, pairs: Array, outputs: list[int], shares: Array, threads: int
) -> Terms:
    """`pairs` is (pairs, 2), and `shares` are the background rows' weights."""
    players, forest, own = len(sums.game.players), sums.forest, sums.features(rows)
    others = sums.features(sums.game.background.rows(np.flatnonzero(shares)))
    shares, places = shares[shares > 0], np.full((players, players), -1, np.int32)
    places[pairs[:, 0], pairs[:, 1]] = places[pairs[:, 1], pairs[:, 0]] = np.arange(len(pairs))
    found = np.zeros((2, 1, len(outputs), len(pairs), len(rows)))

    def fill(task: tuple[int, slice]) -> None:
        place, some = task
        index = outputs[place] if len(sums.intercept) > 1 else 0  # Two classes may share one sum.
        table = np.ascontiguousarray(own.tested[:, some])
        singles, both = (np.zeros((size, table.shape[1])) for size in (players, len(pairs)))
        if forest is not None:
            from xplain_cli.algorithms.treeshap.pairs import add_pairs

            roots, leaves = forest.roots_of(index)
            add_pairs(
                forest.nodes,
                forest.codes,
                leaves,
                roots,
                forest.deepest,
                table,
                others.tested,
                shares,
                places,
                singles,
                both,
            )
        if len(own.terms):
            singles += own.terms[:, some, index] - (others.terms[:, :, index] @ shares)[:, None]
        found[0, 0, place, :, some] = both
        found[1, 0, place, :, some] = both + singles[pairs[:, 0]] + singles[pairs[:, 1]]
        if len(sums.intercept) < sums.game.background.scores.shape[1] and not outputs[place]:
            found[:, :, place, :, some] *= -1

    # Each part goes through the background again.
    step = -(-len(rows) // max(threads, len(rows) // max(_ROWS_AT_ONCE, len(shares) // 4)))
    parts = [slice(start, start + step) for start in range(0, len(rows), step)]
    list(in_threads(fill, [(place, p) for place in range(len(outputs)) for p in parts], threads))
    return Terms(*found)


def value_codes(rows: Block, players: int) -> Array:
    """(players, rows) numbers from 0, equal where two rows' encoded values are."""
    return np.array([np.unique(keys, return_inverse=True)[1] for keys in rows.keys(players)])


def distinct_values(codes: Array, members: Array) -> tuple[Array, Array]:
    """The first row with each value of one or two players, and each row's place among those."""
    joint = codes[members[0]] * codes.shape[1] + codes[members[-1]]
    return np.unique(joint, return_index=True, return_inverse=True)[1:]


def by_predicting(
    game: Game, rows: Block, pairs: Array, outputs: list[int], others: Array, shares: Array
) -> Terms:
    """`others` are background rows, and `shares` (groups, others) their weights in each group."""
    players, background = len(game.players), game.background
    codes, pool = value_codes(rows, players), background.rows(others).then(rows)
    sets = [*np.unique(pairs)[:, None], *pairs]
    firsts, places = zip(*(distinct_values(codes, members) for members in sets), strict=True)
    sizes = list(map(len, firsts))
    row = (np.concatenate(firsts) + len(others)).astype(np.int32)
    members = np.array([(each[0], each[-1]) for each in sets]).repeat(sizes, axis=0)
    step, means = max(1, pool.rows_per_call // len(others)), []
    for start in range(0, len(row), step):
        own, some = row[start : start + step], members[start : start + step]
        sources = np.tile(np.arange(len(others), dtype=np.int32), (players, len(own), 1))
        sources[some.T, np.arange(len(own))] = own[:, None]
        scores = game.encoder.predict_mixes(pool, sources.reshape(players, -1))[:, outputs]
        changes = scores.reshape(len(own), len(others), -1) - background.scores[others][:, outputs]
        means.append(np.einsum("nbc,gb->gcn", changes, shares))
        progress("Evaluating pairs", start + len(own), len(row))
    starts = np.cumsum([0, *sizes[:-1]])
    found = np.concatenate(means, axis=2)[:, :, starts[:, None] + np.array(places)]
    joint, (one, two) = found[:, :, -len(pairs) :], np.unique(pairs).searchsorted(pairs.T)
    return Terms(joint - found[:, :, one] - found[:, :, two], joint)
