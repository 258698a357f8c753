"""The sampled pairs, arranged for sums by point."""

import numpy as np
from scipy import sparse

from xplain_cli.arrays import Array
from xplain_cli.methods.sample.contest import Contest
from xplain_cli.methods.sample.pairs import Pairs


class Design:
    def __init__(self, contest: Contest, pairs: Pairs) -> None:
        self.member = pairs.member
        starts = np.flatnonzero(np.diff(pairs.point, prepend=-1))
        self.bounds = np.append(starts, len(pairs.point))
        self.counts = np.diff(self.bounds)
        self.points = pairs.point[starts]  # those that were visited
        self.of_pair = np.repeat(np.arange(len(starts)), self.counts)
        self.differing = contest.differing[self.points]
        self.complete = pairs.complete[self.points]
        self.settled = contest.sizes < 2  # over all points: visited, or with nothing to sample
        self.settled[self.points] = True
        size = pairs.member.sum(axis=1)
        self.fraction = size / contest.sizes[pairs.point]
        self.chance, weight = pairs.weights(size)
        self.weight = weight * contest.shares[pairs.point]
        # u = 1_S - s/k on the players that differ: (pairs, players)
        self.u = pairs.member - self.fraction[:, None]
        self.u *= contest.differing[pairs.point]
        self.u_squared = self.u**2

    def per_point(self, values: Array) -> Array:
        return np.asarray(np.add.reduceat(values, self.bounds[:-1]))

    def sum_by_point(self, weights: Array, squares: bool = False) -> Array:
        """(visited points, players): the sum of weight times u, or times its square."""
        rows = sparse.csr_matrix((weights, np.arange(len(weights)), self.bounds))
        return np.asarray(rows @ (self.u_squared if squares else self.u))

    def odd_part(self, values: Array) -> Array:
        """What each pair would show if its point's game were additive, with these values."""
        return np.asarray(np.einsum("np,np->n", self.u, values[self.of_pair]))

    def centred(self, values: Array) -> Array:
        """Shift each point's values so that they sum to zero."""
        mean = values.sum(axis=1) / self.differing.sum(axis=1)
        return np.asarray(values - self.differing * mean[:, None])
