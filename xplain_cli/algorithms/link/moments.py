"""Running sums of sampled residuals, and the estimate that they give.

Draws come in blocks, with one draw from each of `GROUPS` equally likely strata of the background,
so only the spread within strata is error. The true total of a row's values is known, which makes
the draws' total a second control variate: each player is regressed on it (Cochran, Sampling
Techniques, chapters 5 and 7). Arrays have the explained rows along their last axis. c is the number
of outputs explained for each row.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.uncertainty import GROUPS

# A variance from few draws runs low when it misses a rare, large step, and stopping early favours
# that. With these corrections, the benchmark's intervals hold their share of the true values.
_LOST_DRAWS = 24
_FLOOR = 2.0  # draws' worth of the players' mean variance


class RegressionEstimate(NamedTuple):
    """Each array is (c, players, rows)."""

    values: FloatArray
    variances: FloatArray
    coefficients: FloatArray  # of each player's step on the draw's total


class RunningSums(NamedTuple):
    """Sums over the draws so far of the residual steps, their squares and their products."""

    sums: FloatArray  # (2, c, groups, players, rows) float32, over even blocks and over odd ones
    squares: FloatArray  # (c, players, rows)
    products: FloatArray  # (c, players, rows) with the draw's total

    @classmethod
    def zeros(cls, outputs: int, players: int, rows: int) -> "RunningSums":
        sums = np.zeros((2, outputs, GROUPS, players, rows), np.float32)
        return cls(sums, *np.zeros((2, outputs, players, rows)))

    def rows(self, which: IndexArray | slice) -> "RunningSums":
        """The sums of some rows: views for a slice, and copies for an index."""
        if isinstance(which, slice):
            return RunningSums(*(array[..., which] for array in self))
        return RunningSums(*(array.take(which, axis=-1) for array in self))

    def add(self, block: int, groups: slice, residuals: FloatArray) -> None:
        """Add the (c, draws, players, rows) steps of the draws `groups` of one block."""
        self.sums[block % 2, :, groups] += residuals
        self.squares[:] += np.einsum("cgpr,cgpr->cpr", residuals, residuals)
        self.products[:] += np.einsum("cgpr,cgr->cpr", residuals, residuals.sum(axis=2))

    def estimate(self, blocks: int, exact: FloatArray, totals: FloatArray) -> RegressionEstimate:
        """Estimate the Shapley values after so many blocks.

        `exact` (c, players, rows) is the control variate's mean, and `totals` (c, rows) is what the
        values must add up to.
        """
        sums = self.sums[0] + self.sums[1]
        draws = blocks * GROUPS

        # Leave only the spread within strata.
        squares = self.squares - np.einsum("cgpr,cgpr->cpr", sums, sums) / blocks
        products = self.products - np.einsum("cgpr,cgr->cpr", sums, sums.sum(axis=2)) / blocks

        # Regress on the draw's total, unless that hardly varies.
        spread = products.sum(axis=1, keepdims=True)
        usable = spread > 1e-4 * self.squares.sum(axis=1, keepdims=True)
        coefficients = products * usable / np.where(usable, spread, 1)
        values = exact + sums.sum(axis=1) / draws
        values -= coefficients * (values.sum(axis=1) - totals)[:, None]
        variances = (
            np.maximum(squares - coefficients * products, 0)
            / (draws - GROUPS)
            / (draws - _LOST_DRAWS)
        )
        variances += _FLOOR * variances.mean(axis=1, keepdims=True) / draws
        return RegressionEstimate(values, variances, coefficients)

    def replicates(self, blocks: int, coefficients: FloatArray) -> FloatArray:
        """The (c, groups, players, rows) replicates of the error; see `core.uncertainty`.

        Each is a stratum's mean over even blocks less that over odd ones, scaled, after the
        regression.
        """
        even = (blocks + 1) // 2
        odd = blocks // 2
        replicates = self.sums[0] * np.float32(odd / even) - self.sums[1]
        replicates *= np.float32(np.sqrt(even / odd) / (blocks * GROUPS))
        replicates -= coefficients[:, None].astype(np.float32) * replicates.sum(
            axis=2, keepdims=True
        )
        return np.asarray(replicates)
