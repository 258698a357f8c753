"""A model's heads along permutations, and an additive guess at them for the control variate.

A *head* is a part of a model that is neither plain trees nor linear terms, such as a network. Each
kind has a compiled *walk*. A walk is made from the head, its features listed by player, and where
each player's features start in that list. It is called with the (features, rows) of the explained
rows, the (features, draws) of the draws' background rows, and the (draws, players) orders. It
returns (rows, 2, draws, players + 1, outputs): the scores after each step, forward and in reverse,
but for the two ends.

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
from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.models.heads import Head, KernelSum, Neighbours, Network, ObliviousTrees
from xplain_cli.models.trees import UnsupportedModel

_WALKS: dict[type[Head], Any] = {
    Network: NetworkWalk,
    KernelSum: KernelWalk,
    Neighbours: NeighboursWalk,
    ObliviousTrees: ObliviousWalk,
}
_ROWS_FITTED = 4096  # mixed background rows to which the guess is fitted
_KNOTS = 17  # of a curve, at quantiles, unless its feature has few distinct values
_MOST_CURVES = 1000  # Any further features are left out of the guess.
_SINGLE_ROUNDING = 2e-4  # the error allowed in a walk, as a share of the range of a head's scores


class _Curve(NamedTuple):
    """One feature's piecewise linear part of the guess."""

    feature: int
    player: int
    knots: FloatArray  # (knots,)
    heights: FloatArray  # (knots, sums)


class _Prepared(NamedTuple):
    """A head with its walk and its guess."""

    head: Head
    walk: Callable[[FloatArray, FloatArray, IndexArray], FloatArray]
    player: IndexArray  # of each feature
    features: IndexArray  # listed by player
    mix: FloatArray  # (outputs, sums) how its scores add to the model's sums
    curves: list[_Curve]
    span: float  # of its scores


class Heads:
    """Walks and guesses for all of a model's heads, each checked against the head's own predict.

    Only the players that the model uses take part, numbered in their own order.
    """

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
            part = _Prepared(head, walk, player, features, mix, curves, np.ptp(scores))
            self._parts.append(part)
            starting_rows = np.hstack([pool[:, pairs[1, :2]], _extremes(pool)])
            self._check(part, pool[:, pairs[0, :16]], starting_rows)

    def check(self, rows: Features) -> None:
        """Raise `UnsupportedModel` if a network's walk to the most extreme of these rows is too
        coarse.

        A network's walk takes a row's terms out again, so a huge one costs the others digits.
        """
        for part, inputs, pool in zip(self._parts, rows.inputs, self._pool.inputs, strict=True):
            if isinstance(part.head, Network):
                self._check(part, _extremes(inputs), pool[:, [0, -1, 0, -1]])

    def _check(self, part: _Prepared, explained: FloatArray, background: FloatArray) -> None:
        """Raise `UnsupportedModel` unless a walk agrees with the head's predict at up to 8 steps.

        The walk is in float32, which may be too coarse for large numbers that cancel.
        """
        players = self._players
        rng = np.random.default_rng(0)
        orders = rng.permuted(
            np.tile(np.arange(players, dtype=np.int32), (background.shape[1], 1)), axis=1
        )
        walked = part.walk(explained[part.features], background[part.features], orders)
        steps = np.unique(np.linspace(1, players - 1, 8).astype(int))[: players - 1]
        if not len(steps):
            return
        places = orders.argsort(axis=1)[:, part.player]
        is_present = np.stack([places, players - 1 - places])[:, :, None] < steps[:, None]
        mixed = np.where(is_present, explained.T[:, None, None, None], background.T[:, None])
        expected = part.head.predict(mixed.reshape(-1, len(explained)))
        misses = np.abs(walked[:, :, :, steps].reshape(expected.shape) - expected)
        if not (misses <= _SINGLE_ROUNDING * (part.span + np.abs(expected) / 20) + 1e-12).all():
            raise UnsupportedModel(f"in single precision, its scores are off by {misses.max():.2g}")

    def guess(self, rows: Features) -> FloatArray:
        """Each player's term of the additive guess, as (sums, players, rows)."""
        terms = np.zeros((self._sums, self._players, rows.tested.shape[1]))
        for part, inputs in zip(self._parts, rows.inputs, strict=True):
            for feature, player, knots, heights in part.curves:
                for index, sum_heights in enumerate(heights.T):
                    terms[index, player] += np.interp(inputs[feature], knots, sum_heights)
        return terms

    def add_levels(
        self, rows: Features, background_rows: IndexArray, orders: IndexArray, levels: FloatArray
    ) -> None:
        """Add the heads' scores after each step to `levels` (2, draws, sums, players + 1, rows)."""
        for part, inputs, pool in zip(self._parts, rows.inputs, self._pool.inputs, strict=True):
            scores = part.walk(
                inputs[part.features], pool[:, background_rows][part.features], orders
            )
            _add_mixed(np.asarray(scores, np.float32), part.mix.astype(np.float32), levels)


@kernel
def _add_mixed(scores: FloatArray, mix: FloatArray, levels: FloatArray) -> None:
    """Add a walk's `scores`, times `mix` (outputs, sums), to `levels` as `add_levels` has them.

    The rows go from the first axis to the last, which numpy does several times more slowly.
    """
    for way, draw, output, index in np.ndindex(2, scores.shape[2], *mix.shape):
        sum_levels = levels[way, draw, index]
        factor = mix[output, index]
        for first in range(0, len(scores) * (factor != 0), 16):
            for place in range(len(sum_levels)):
                for row in range(first, min(first + 16, len(scores))):
                    sum_levels[place, U(row)] += factor * scores[U(row), way, draw, place, output]


def _extremes(rows: FloatArray) -> FloatArray:
    """The two of (features, rows) that hold the largest numbers."""
    return rows[:, np.abs(rows).max(axis=0).argsort()[-2:]]


def _curves(rows: FloatArray, scores: FloatArray, player: IndexArray) -> list[_Curve]:
    """Fit the guess, by ridge regression of (rows, sums) `scores` on the (features, rows)."""
    varying = np.flatnonzero(np.ptp(rows, axis=1))[:_MOST_CURVES].tolist()
    if not varying:
        return []
    knots = []
    blocks = []
    for values in rows[varying]:
        knots.append(_knots(values))
        blocks.append(_hat_functions(values, knots[-1]))
    design = sparse.hstack(blocks, format="csr")
    design.eliminate_zeros()
    fits = [
        lsqr(design, target - target.mean(), damp=1.0, atol=1e-4, btol=1e-4, iter_lim=100)[0]
        for target in scores.T
    ]
    heights = np.split(np.transpose(fits), np.cumsum(list(map(len, knots)))[:-1])
    fields = zip(varying, player[varying].tolist(), knots, heights, strict=True)
    return [_Curve(*curve) for curve in fields]


def _knots(values: FloatArray) -> FloatArray:
    """A feature's distinct values if they are few, and else its quantiles."""
    distinct = np.unique(values)
    if len(distinct) <= 3 * _KNOTS:
        return distinct
    places = np.linspace(0, len(values) - 1, _KNOTS).astype(int)
    return np.unique(np.sort(values)[places])


def _hat_functions(values: FloatArray, knots: FloatArray) -> Any:
    """The sparse (values, knots) weights that interpolate each value between its two knots."""
    at = np.interp(values, knots, np.arange(len(knots)))
    below = np.minimum(at.astype(int), len(knots) - 2)
    weights = np.append(1 + below - at, at - below)
    rows = np.tile(np.arange(len(at)), 2)
    columns = np.append(below, below + 1)
    return sparse.coo_matrix((weights, (rows, columns)), (len(at), len(knots)))
