"""Running sums of sampled residuals, and the estimate that they give.

Draws come in blocks, with one draw from each of `GROUPS` equally likely strata of the background,
so only the spread within strata is error. The true total of a row's values is known, which makes
the draws' total a second control variate: each player is regressed on it (Cochran, Sampling
Techniques, chapters 5 and 7). Arrays have the explained rows along their last axis.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.core.uncertainty import GROUPS

# A variance from few draws runs low when it misses a rare, large step, and stopping early favours
# that. With these corrections, the benchmark's intervals hold their share of the true values.
_LOST_DRAWS = 24
_FLOOR = 2.0  # draws' worth of the players' mean variance


class RunningSums(NamedTuple):
    sums: Array  # (2, c, groups, players, rows) float32, over even blocks and over odd ones
    squares: Array  # (c, players, rows)
    products: Array  # (c, players, rows) with the draw's total

    @classmethod
    def zeros(cls, outputs: int, players: int, rows: int) -> "RunningSums":
        sums = np.zeros((2, outputs, GROUPS, players, rows), np.float32)
        return cls(sums, *np.zeros((2, outputs, players, rows)))

    def rows(self, which: Array | slice) -> "RunningSums":
        """A slice is a view, and an index a copy."""
        if isinstance(which, slice):
            return RunningSums(*(array[..., which] for array in self))
        return RunningSums(*(array.take(which, axis=-1) for array in self))

    def add(self, block: int, groups: slice, residuals: Array) -> None:
        """`residuals` is (c, draws, players, rows)."""
        self.sums[block % 2, :, groups] += residuals
        self.squares[:] += np.einsum("cgpr,cgpr->cpr", residuals, residuals)
        self.products[:] += np.einsum("cgpr,cgr->cpr", residuals, residuals.sum(axis=2))

    def estimate(self, blocks: int, exact: Array, totals: Array) -> tuple[Array, Array, Array]:
        """Values, variances and regression coefficients, each (c, players, rows)."""
        sums, draws = self.sums[0] + self.sums[1], blocks * GROUPS
        squares = self.squares - np.einsum("cgpr,cgpr->cpr", sums, sums) / blocks
        products = self.products - np.einsum("cgpr,cgr->cpr", sums, sums.sum(axis=2)) / blocks
        spread = products.sum(axis=1, keepdims=True)
        usable = spread > 1e-4 * self.squares.sum(axis=1, keepdims=True)
        shares = products * usable / np.where(usable, spread, 1)
        values = exact + sums.sum(axis=1) / draws
        values -= shares * (values.sum(axis=1) - totals)[:, None]
        variances = (
            np.maximum(squares - shares * products, 0) / (draws - GROUPS) / (draws - _LOST_DRAWS)
        )
        variances += _FLOOR * variances.mean(axis=1, keepdims=True) / draws
        return values, variances, shares

    def replicates(self, blocks: int, shares: Array) -> Array:
        """(c, groups, players, rows): in each stratum, the even blocks' mean less the odd ones'."""
        even, odd = (blocks + 1) // 2, blocks // 2
        replicates = self.sums[0] * np.float32(odd / even) - self.sums[1]
        replicates *= np.float32(np.sqrt(even / odd) / (blocks * GROUPS))
        replicates -= shares[:, None].astype(np.float32) * replicates.sum(axis=2, keepdims=True)
        return np.asarray(replicates)
