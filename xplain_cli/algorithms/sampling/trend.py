"""A first guess at each point's Shapley values, learnt from the draws at the other points.

A player's value against a point is guessed from six terms: 1, q and |q|, each alone and times D.
Here q is how far the point's position is from the row's, and D is the row's score less the point's.
"""

import numpy as np

from xplain_cli.algorithms.sampling.design import Design, single
from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.arrays import Array

_STEPS = 3
_RIDGE = 3.0


class Trend:
    def __init__(self, instance: InstanceGame, of_points: Array, of_row: Array) -> None:
        """The positions are (points, players) and (players,)."""
        self._contest, self._of_points, self._of_row = instance, of_points, of_row

    def _parts(self, points: Array | slice) -> tuple[Array, Array, Array]:
        """1, q and |q| as (points, players), and 0 where a player does not differ."""
        ones = single(self._contest.differing[points])
        offsets = self._of_points[points] - self._of_row
        offsets *= ones
        return ones, offsets, np.abs(offsets)

    def fit(self, design: Design, output: int, odd: Array) -> tuple[Array, Array]:
        """Returns guesses for the visited points (points, players), and the mean guess over all.

        No point's guess uses its own draws, so a poor guess adds variance and no bias.
        """
        totals = self._contest.totals[:, output]
        factors = np.ones((2, len(totals)), np.float32)
        factors[1] = totals / (np.sqrt(np.mean(totals**2)) or 1.0)
        terms = np.empty((design.u.shape[1], 6, len(design.points)), np.float32)
        for index, part in enumerate(self._parts(design.points)):
            terms[:, 2 * index] = part.T
        np.multiply(terms[:, ::2], factors[1, design.points], out=terms[:, 1::2])
        # Each player's coefficients are fitted apart, and repeating the step sorts out overlaps.
        weights = single(design.weight * (6 * len(design.points) / design.weight.sum()))
        mass = design.sum_by_point(weights, squares=True).T.copy()
        gram = (terms * mass[:, None]) @ terms.transpose(0, 2, 1)
        spread = single(np.linalg.inv(gram + _RIDGE * mass.mean() * np.eye(6))) @ terms
        leverage = np.einsum("ptv,ptv->pv", spread, terms)
        coefficients, left = np.zeros(gram.shape[:2], np.float32), odd
        for _ in range(_STEPS):
            change = (spread @ design.sum_by_point(weights * left).T.copy()[:, :, None])[:, :, 0]
            effect = design.odd_part((change[:, None] @ terms)[:, 0].T)
            length = _best_multiple(effect, left, weights)
            coefficients += length * change
            left = left - length * effect
        own_pull = leverage * design.sum_by_point(weights * left).T / (1 - leverage * mass)
        guesses = design.centred(((coefficients[:, None] @ terms)[:, 0] - own_pull).T.copy())
        # Trust the trend only as far as it foretells the points that it has not seen.
        trust = min(max(_best_multiple(design.odd_part(guesses), odd, weights), 0), 1.2)
        guesses, coefficients = trust * guesses, trust * coefficients
        unvisited = self._contest.shares * ~design.settled
        mean = self._mean(coefficients.reshape(-1, 3, 2), factors, unvisited)
        return guesses, mean + self._contest.shares[design.points] @ guesses

    def _mean(self, coefficients: Array, factors: Array, shares: Array) -> Array:
        """The weighted sum of centred guesses, without forming one for every point."""
        mean = np.zeros(len(coefficients))
        if not shares.any():
            return mean
        weighted = single(factors * shares)
        over_sizes = single(1 / np.maximum(self._contest.sizes, 1))
        by_part = coefficients.transpose(1, 2, 0).copy()
        for some in self._contest.blocks():
            parts, sums = self._parts(some), np.zeros_like(over_sizes[some])
            for part, pair in zip(parts, by_part, strict=True):
                for weights, each in zip(weighted[:, some], pair, strict=True):
                    mean += (weights @ part) * each
                    sums += weights * (part @ each)
            mean -= (sums * over_sizes[some]) @ parts[0]
        return mean


def _best_multiple(effect: Array, target: Array, weights: Array) -> float:
    return float((weights * effect) @ target / ((weights * effect) @ effect or 1.0))
