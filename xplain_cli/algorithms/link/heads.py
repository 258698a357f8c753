"""A model's heads along permutations, and an additive guess at them for the control variate.

Each kind of head has a compiled walk. It takes the (features, rows) of the explained rows and of
the draws' background rows, and gives (rows, 2, draws, players + 1, outputs): the scores after
each step, forward and in reverse, but for the two ends. It is made from the head, its features
listed by player, and the place in that list where each player's start.

The guess is a sum of one piecewise linear curve for each feature, fitted to mixed background rows.
Its Shapley values are known, so only what it misses is left to sample.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from xplain_cli.algorithms.compiling import U, kernel
from xplain_cli.algorithms.form import CheckedForm, Features
from xplain_cli.algorithms.link.kernel_sum import KernelWalk
from xplain_cli.algorithms.link.neighbours import NeighboursWalk
from xplain_cli.algorithms.link.network import NetworkWalk
from xplain_cli.algorithms.link.oblivious import ObliviousWalk
from xplain_cli.core.arrays import Array
from xplain_cli.models.heads import Head, KernelSum, Neighbours, Network, ObliviousTrees
from xplain_cli.models.trees import UnsupportedModel

_WALKS: dict[type[Head], Any] = {
    Network: NetworkWalk,
    KernelSum: KernelWalk,
    Neighbours: NeighboursWalk,
    ObliviousTrees: ObliviousWalk,
}
_ROWS_FITTED, _KNOTS, _MOST_CURVES = 4096, 17, 1000
_SINGLE_ROUNDING = 2e-4  # of the range of a head's scores


class _Prepared(NamedTuple):
    head: Head
    walk: Callable[[Array, Array, Array], Array]
    player: Array  # of each feature
    features: Array  # listed by player
    mix: Array  # (outputs, sums)
    curves: list[tuple[int, int, Array, Array]]  # feature, player, knots, (knots, sums) heights
    span: float  # of its scores


class Heads:
    """Only the players that the model uses take part, numbered in their own order."""

    def __init__(self, form: CheckedForm) -> None:
        self._pool = form.pool
        self._players = int(form.used.sum())
        self._parts: list[_Prepared] = []
        background = form.game.background
        rng = np.random.default_rng(0)
        self._sums = len(form.intercept)
        pairs = rng.choice(len(background), (2, _ROWS_FITTED), p=background.shares)
        is_first = rng.random((self._players, _ROWS_FITTED)) < rng.random(_ROWS_FITTED)
        for (head, mix), pool in zip(form.stated.heads, form.pool.inputs, strict=True):
            player = (form.used.cumsum() - 1)[background.pool.input_owners(head.sources)]
            features = player.argsort(kind="stable")
            starts = player[features].searchsorted(np.arange(self._players + 1))
            mixed = np.where(is_first[player], pool[:, pairs[0]], pool[:, pairs[1]])
            scores = head.predict(mixed.T)
            walk = _WALKS[type(head)](head, features, starts)
            curves = _curves(mixed, scores @ mix, player)
            self._parts.append(
                part := _Prepared(head, walk, player, features, mix, curves, np.ptp(scores))
            )
            self._check(
                part, pool[:, pairs[0, :16]], np.hstack([pool[:, pairs[1, :2]], _extremes(pool)])
            )

    def check(self, rows: Features) -> None:
        """A network takes a row's terms out again, so a huge one costs the others digits."""
        for part, own, pool in zip(self._parts, rows.inputs, self._pool.inputs, strict=True):
            if isinstance(part.head, Network):
                self._check(part, _extremes(own), pool[:, [0, -1, 0, -1]])

    def _check(self, part: _Prepared, own: Array, theirs: Array) -> None:
        """The walk is in float32, which may be too coarse for large numbers that cancel."""
        players, rng = self._players, np.random.default_rng(0)
        orders = rng.permuted(
            np.tile(np.arange(players, dtype=np.int32), (theirs.shape[1], 1)), axis=1
        )
        found = part.walk(own[part.features], theirs[part.features], orders)
        if not len(steps := np.unique(np.linspace(1, players - 1, 8).astype(int))[: players - 1]):
            return
        places = orders.argsort(axis=1)[:, part.player]
        is_own = np.stack([places, players - 1 - places])[:, :, None] < steps[:, None]
        mixed = np.where(is_own, own.T[:, None, None, None], theirs.T[:, None])
        expected = part.head.predict(mixed.reshape(-1, len(own)))
        misses = np.abs(found[:, :, :, steps].reshape(expected.shape) - expected)
        if not (misses <= _SINGLE_ROUNDING * (part.span + np.abs(expected) / 20) + 1e-12).all():
            raise UnsupportedModel(f"in single precision, its scores are off by {misses.max():.2g}")

    def guess(self, rows: Features) -> Array:
        """(sums, players, rows)."""
        terms = np.zeros((self._sums, self._players, rows.tested.shape[1]))
        for part, inputs in zip(self._parts, rows.inputs, strict=True):
            for feature, player, knots, heights in part.curves:
                for index, own in enumerate(heights.T):
                    terms[index, player] += np.interp(inputs[feature], knots, own)
        return terms

    def add_levels(self, rows: Features, others: Array, orders: Array, levels: Array) -> None:
        """Add the scores to (2, draws, sums, players + 1, rows)."""
        for part, own, pool in zip(self._parts, rows.inputs, self._pool.inputs, strict=True):
            found = part.walk(own[part.features], pool[:, others][part.features], orders)
            _add_mixed(np.asarray(found, np.float32), part.mix.astype(np.float32), levels)


@kernel
def _add_mixed(scores: Array, mix: Array, levels: Array) -> None:
    """The rows go from the first axis to the last, which numpy does several times more slowly."""
    for way, draw, output, index in np.ndindex(2, scores.shape[2], *mix.shape):
        own, factor = levels[way, draw, index], mix[output, index]
        for first in range(0, len(scores) * (factor != 0), 16):
            for place in range(len(own)):
                for row in range(first, min(first + 16, len(scores))):
                    own[place, U(row)] += factor * scores[U(row), way, draw, place, output]


def _extremes(rows: Array) -> Array:
    """The two of (features, rows) that hold the largest numbers."""
    return rows[:, np.abs(rows).max(axis=0).argsort()[-2:]]


def _curves(rows: Array, scores: Array, player: Array) -> list[tuple[int, int, Array, Array]]:
    """By ridge regression of (rows, sums) `scores` on the (features, rows)."""
    places = np.linspace(0, rows.shape[1] - 1, _KNOTS).astype(int)
    varying, knots, blocks = np.flatnonzero(np.ptp(rows, axis=1))[:_MOST_CURVES].tolist(), [], []
    for values in rows[varying]:
        distinct = np.unique(values)
        knots.append(
            distinct if len(distinct) <= 3 * _KNOTS else np.unique(np.sort(values)[places])
        )
        at = np.interp(values, knots[-1], np.arange(len(knots[-1])))
        below = np.minimum(at.astype(int), len(knots[-1]) - 2)
        cells = (
            np.append(1 + below - at, at - below),
            (np.tile(np.arange(len(at)), 2), np.append(below, below + 1)),
        )
        blocks.append(sparse.coo_matrix(cells, (len(at), len(knots[-1]))))
    if not blocks:
        return []
    design = sparse.hstack(blocks, format="csr")
    design.eliminate_zeros()
    fits = [lsqr(design, each - each.mean(), 1.0, 1e-4, 1e-4, iter_lim=100)[0] for each in scores.T]
    heights = np.split(np.transpose(fits), np.cumsum(list(map(len, knots)))[:-1])
    return list(zip(varying, player[varying].tolist(), knots, heights, strict=True))
