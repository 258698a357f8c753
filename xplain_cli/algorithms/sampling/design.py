"""A paired sample, arranged for sums by background row. `estimator` defines u and the weights."""

import numpy as np
from scipy import sparse

from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.algorithms.sampling.paired import PairedSample
from xplain_cli.core.arrays import Array


class Design:
    def __init__(self, instance: InstanceGame, pairs: PairedSample) -> None:
        self.member = pairs.member
        starts = np.flatnonzero(np.diff(pairs.background_row, prepend=-1))
        self.bounds = np.append(starts, len(pairs.background_row))
        self.counts = np.diff(self.bounds)
        self.background_rows = pairs.background_row[starts]  # those that were visited
        self.differing = single(instance.differing.take(self.background_rows, axis=0))
        self.complete = pairs.complete[self.background_rows]
        self.covered = (
            instance.sizes < 2
        )  # over all background rows: visited, or with nothing to sample
        self.covered[self.background_rows] = True
        self.sizes = instance.sizes[self.background_rows]
        self.fraction = pairs.size / instance.sizes[pairs.background_row]
        self.chance, weight = pairs.weights()
        self.weight = weight * instance.shares[pairs.background_row]
        # u = 1_S - s/k on the players that differ: (pairs, players)
        self.u = pairs.member - self.per_pair(self.differing) * single(self.fraction)[:, None]
        self.u_squared = self.u**2
        self._by_point = sparse.csr_matrix(
            (np.ones(len(self.u), np.float32), np.arange(len(self.u)), self.bounds),
            (len(starts), len(self.u)),
        )

    def per_pair(self, values: Array) -> Array:
        return np.repeat(values, self.counts, axis=0)

    def sum_by_point(self, weights: Array, squares: bool = False) -> Array:
        """(visited background rows, players): the sum of weight times u, or times its square."""
        self._by_point.data[:] = weights
        return np.asarray(self._by_point @ (self.u_squared if squares else self.u))

    def odd_part(self, values: Array) -> Array:
        """What each pair would show if the games were additive, with these values."""
        return np.asarray(
            np.einsum("np,np->n", self.u, self.per_pair(np.ascontiguousarray(values)))
        )

    def centred(self, values: Array) -> Array:
        """Shift each background row's values so that they sum to zero."""
        mean = np.einsum("vp->v", values) / single(self.sizes)
        return np.asarray(values - self.differing * mean[:, None])


def single(values: Array) -> Array:
    """The fits are in float32. They only steer the estimate, and the residuals correct them."""
    return np.asarray(values, np.float32)
