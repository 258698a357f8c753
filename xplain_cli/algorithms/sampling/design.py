"""A paired sample, arranged for sums by background row. `estimator` defines u and the weights."""

import numpy as np
from scipy import sparse

from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.algorithms.sampling.paired import PairedSample
from xplain_cli.core.arrays import Array, FloatArray


class CoalitionDesign:
    """The pairs of a `PairedSample`, grouped by the background rows that they *visit*.

    Attributes:
        background_rows: (visited,) those rows.
        bounds, counts: (visited + 1,) where each one's pairs start, and (visited,) how many it has.
        differing, sizes: (visited, players) 1 where it differs from the row, and (visited,) its k.
        complete: (visited,) whether all of its pairs are in the sample.
        member: (pairs, players) each pair's coalition S.
        fraction: (pairs,) s/k.
        chance, weight: (pairs,) π, and a/π times the background row's share.
    """

    def __init__(self, instance: InstanceGame, pairs: PairedSample) -> None:
        self.member = pairs.member
        starts = np.flatnonzero(np.diff(pairs.background_row, prepend=-1))
        self.bounds = np.append(starts, len(pairs.background_row))
        self.counts = np.diff(self.bounds)
        self.background_rows = pairs.background_row[starts]  # those that were visited
        self.differing = single(instance.differing.take(self.background_rows, axis=0))
        self.complete = pairs.complete[self.background_rows]
        # Over all background rows: visited, or with nothing to sample.
        self.covered = instance.sizes < 2
        self.covered[self.background_rows] = True
        self.sizes = instance.sizes[self.background_rows]
        self.fraction = pairs.size / instance.sizes[pairs.background_row]
        self.chance, weight = pairs.weights()
        self.weight = weight * instance.shares[pairs.background_row]
        # u = 1_S - s/k on the players that differ: (pairs, players)
        self.u = pairs.member - self.per_pair(self.differing) * single(self.fraction)[:, None]
        self.u_squared = self.u**2
        self._by_background_row = sparse.csr_matrix(
            (np.ones(len(self.u), np.float32), np.arange(len(self.u)), self.bounds),
            (len(starts), len(self.u)),
        )

    def per_pair(self, values: FloatArray) -> FloatArray:
        """Repeat each visited background row's line of `values`, once for each of its pairs."""
        return np.repeat(values, self.counts, axis=0)

    def sum_by_background_row(self, weights: FloatArray, squares: bool = False) -> FloatArray:
        """The (visited, players) sums of (pairs,) `weights` times u, or times its square."""
        self._by_background_row.data[:] = weights
        return np.asarray(self._by_background_row @ (self.u_squared if squares else self.u))

    def odd_part(self, values: FloatArray) -> FloatArray:
        """The (pairs,) odd parts y of additive games with these (visited, players) `values`."""
        return np.asarray(
            np.einsum("np,np->n", self.u, self.per_pair(np.ascontiguousarray(values)))
        )

    def centred(self, values: FloatArray) -> FloatArray:
        """Shift each background row's values so that they sum to zero."""
        mean = np.einsum("vp->v", values) / single(self.sizes)
        return np.asarray(values - self.differing * mean[:, None])


def single(values: Array) -> FloatArray:
    """As float32, which is enough for the fits: the residuals correct their errors."""
    return np.asarray(values, np.float32)
