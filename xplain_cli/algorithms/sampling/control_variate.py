"""A control variate: a guess at each background row's Shapley values, from the other rows' draws.

A player's value against a background row is guessed by ridge regression on six terms: 1, q and |q|,
each alone and times D. Here q is how far that row's position is from the explained row's (see
`positions`), and D is the difference of their outputs. The guesses' mean over the whole background
is known exactly, so only what they miss is left to sample. This is the regression estimator of
survey sampling (Särndal, Swensson and Wretman, 1992). Terms are (players, 6, visited rows).
"""

import numpy as np

from xplain_cli.algorithms.sampling.design import CoalitionDesign, single
from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.core.arrays import FloatArray, IndexArray

_STEPS = 3  # of descent, in fitting the coefficients
_RIDGE = 3.0  # the penalty, in units of one background row's mean weight
_MOST_TRUST = 1.2  # the largest factor by which the guesses may be scaled


class ControlVariate:
    """Fits the guesses for one explained row."""

    def __init__(
        self, instance: InstanceGame, of_background: FloatArray, of_row: FloatArray
    ) -> None:
        """The positions are (background rows, players) and (players,)."""
        self._instance = instance
        self._of_background = of_background
        self._of_row = of_row

    def _parts(
        self, background_rows: IndexArray | slice
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """1, q and |q| as (background rows, players), and 0 where a player does not differ."""
        ones = single(self._instance.differing[background_rows])
        offsets = self._of_background[background_rows] - self._of_row
        offsets *= ones
        return ones, offsets, np.abs(offsets)

    def fit(
        self, design: CoalitionDesign, output: int, odd: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Fit guesses to the (pairs,) `odd` parts of one output.

        Returns the (visited rows, players) guesses, and their (players,) mean over the whole
        background. No row's guess uses its own draws, so a poor guess adds variance and no bias.
        """
        totals = self._instance.totals[:, output]
        factors = np.ones((2, len(totals)), np.float32)  # 1 and D, scaled
        factors[1] = totals / (np.sqrt(np.mean(totals**2)) or 1.0)
        terms = self._terms(design, factors)

        # Each player's coefficients are fitted apart, and repeating the step sorts out overlaps.
        weights = single(design.weight * (6 * len(design.background_rows) / design.weight.sum()))
        mass = design.sum_by_background_row(weights, squares=True).T.copy()
        gram = (terms * mass[:, None]) @ terms.transpose(0, 2, 1)
        solver = single(np.linalg.inv(gram + _RIDGE * mass.mean() * np.eye(6))) @ terms
        leverage = np.einsum("ptv,ptv->pv", solver, terms)
        coefficients = np.zeros(gram.shape[:2], np.float32)
        residuals = odd
        for _ in range(_STEPS):
            pull = design.sum_by_background_row(weights * residuals).T.copy()
            change = (solver @ pull[:, :, None])[:, :, 0]
            effect = design.odd_part((change[:, None] @ terms)[:, 0].T)
            length = _best_multiple(effect, residuals, weights)
            coefficients += length * change
            residuals = residuals - length * effect

        # Take out of each row's guess what its own draws put in, by the leave-one-out formula.
        own_pull = (
            leverage * design.sum_by_background_row(weights * residuals).T / (1 - leverage * mass)
        )
        guesses = design.centred(((coefficients[:, None] @ terms)[:, 0] - own_pull).T.copy())

        # Trust the guesses only as far as they predict the background rows left out of their fit.
        trust = min(max(_best_multiple(design.odd_part(guesses), odd, weights), 0), _MOST_TRUST)
        guesses = trust * guesses
        coefficients = trust * coefficients
        unvisited = self._instance.shares * ~design.covered
        mean = self._mean(coefficients.reshape(-1, 3, 2), factors, unvisited)
        return guesses, mean + self._instance.shares[design.background_rows] @ guesses

    def _terms(self, design: CoalitionDesign, factors: FloatArray) -> FloatArray:
        """The (players, 6, visited rows) terms: each of the three parts, alone and times D."""
        terms = np.empty((design.u.shape[1], 6, len(design.background_rows)), np.float32)
        for index, part in enumerate(self._parts(design.background_rows)):
            terms[:, 2 * index] = part.T
        np.multiply(terms[:, ::2], factors[1, design.background_rows], out=terms[:, 1::2])
        return terms

    def _mean(
        self, coefficients: FloatArray, factors: FloatArray, shares: FloatArray
    ) -> FloatArray:
        """The (players,) sum of centred guesses over the background, weighted by `shares`.

        `coefficients` is (players, 3 parts, 2 factors). No guess is formed for any single row.
        """
        mean = np.zeros(len(coefficients))
        if not shares.any():
            return mean
        weighted = single(factors * shares)
        over_sizes = single(1 / np.maximum(self._instance.sizes, 1))
        by_part = coefficients.transpose(1, 2, 0).copy()
        for block in self._instance.blocks():
            parts = self._parts(block)
            sums = np.zeros_like(over_sizes[block])
            for part, pair in zip(parts, by_part, strict=True):
                for weights, by_player in zip(weighted[:, block], pair, strict=True):
                    mean += (weights @ part) * by_player
                    sums += weights * (part @ by_player)
            mean -= (sums * over_sizes[block]) @ parts[0]
        return mean


def _best_multiple(effect: FloatArray, target: FloatArray, weights: FloatArray) -> float:
    """The multiple of `effect` that is nearest to `target`, by weighted least squares."""
    return float((weights * effect) @ target / ((weights * effect) @ effect or 1.0))
