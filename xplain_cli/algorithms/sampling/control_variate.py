"""A control variate: a guess at each background row's Shapley values, from the other rows' draws.

A player's value against a background row is guessed by ridge regression on six terms: 1, q and |q|,
each alone and times D. Here q is how far that row's position is from the explained row's (see
`positions`), and D is the difference of their outputs. The guesses' mean over the whole background
is known exactly, so only what they miss is left to sample. This is the regression estimator of
survey sampling (Särndal, Swensson and Wretman, 1992). Terms are (players, 6, visited rows).
"""

import numpy as np

from xplain_cli.algorithms.sampling.design import Design, single
from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.core.arrays import Array

_STEPS = 3
_RIDGE = 3.0


class ControlVariate:
    def __init__(self, instance: InstanceGame, of_background: Array, of_row: Array) -> None:
        """The positions are (background rows, players) and (players,)."""
        self._instance, self._of_background, self._of_row = instance, of_background, of_row

    def _parts(self, background_rows: Array | slice) -> tuple[Array, Array, Array]:
        """1, q and |q| as (background rows, players), and 0 where a player does not differ."""
        ones = single(self._instance.differing[background_rows])
        offsets = self._of_background[background_rows] - self._of_row
        offsets *= ones
        return ones, offsets, np.abs(offsets)

    def fit(self, design: Design, output: int, odd: Array) -> tuple[Array, Array]:
        """Returns (visited rows, players) guesses, and the mean guess over the background.

        No row's guess uses its own draws, so a poor guess adds variance and no bias.
        """
        totals = self._instance.totals[:, output]
        factors = np.ones((2, len(totals)), np.float32)
        factors[1] = totals / (np.sqrt(np.mean(totals**2)) or 1.0)
        terms = np.empty((design.u.shape[1], 6, len(design.background_rows)), np.float32)
        for index, part in enumerate(self._parts(design.background_rows)):
            terms[:, 2 * index] = part.T
        np.multiply(terms[:, ::2], factors[1, design.background_rows], out=terms[:, 1::2])
        # Each player's coefficients are fitted apart, and repeating the step sorts out overlaps.
        weights = single(design.weight * (6 * len(design.background_rows) / design.weight.sum()))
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
        # Trust the guesses only as far as they predict the background rows left out of their fit.
        trust = min(max(_best_multiple(design.odd_part(guesses), odd, weights), 0), 1.2)
        guesses, coefficients = trust * guesses, trust * coefficients
        unvisited = self._instance.shares * ~design.covered
        mean = self._mean(coefficients.reshape(-1, 3, 2), factors, unvisited)
        return guesses, mean + self._instance.shares[design.background_rows] @ guesses

    def _mean(self, coefficients: Array, factors: Array, shares: Array) -> Array:
        """The weighted sum of centred guesses, without forming one for every background row."""
        mean = np.zeros(len(coefficients))
        if not shares.any():
            return mean
        weighted = single(factors * shares)
        over_sizes = single(1 / np.maximum(self._instance.sizes, 1))
        by_part = coefficients.transpose(1, 2, 0).copy()
        for some in self._instance.blocks():
            parts, sums = self._parts(some), np.zeros_like(over_sizes[some])
            for part, pair in zip(parts, by_part, strict=True):
                for weights, each in zip(weighted[:, some], pair, strict=True):
                    mean += (weights @ part) * each
                    sums += weights * (part @ each)
            mean -= (sums * over_sizes[some]) @ parts[0]
        return mean


def _best_multiple(effect: Array, target: Array, weights: Array) -> float:
    return float((weights * effect) @ target / ((weights * effect) @ effect or 1.0))
