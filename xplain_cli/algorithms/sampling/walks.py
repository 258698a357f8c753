"""Walks: from each point to the row in a random order of the players, and in the reverse order.

They need more model rows than pairs do, but next to no arithmetic of their own. That makes them
the quicker way for a cheap model with a small background.
"""

import numpy as np

from xplain_cli.algorithms.sampling.estimate import Estimate
from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.arrays import Array

# A few walks a point can miss a rare step, and the variance then runs low. With these allowances,
# the benchmark's intervals hold their share of the true values.
_WIDENING = 0.5  # on the standard error, over its degrees of freedom
_FLOOR = 0.03  # of the players' mean variance


class Walks:
    def __init__(self, instance: InstanceGame, rng: np.random.Generator) -> None:
        self._contest, self._rng = instance, rng
        self.rows_per_lap = int(2 * np.maximum(instance.sizes - 1, 0).sum())
        # (laps, points, outputs, players): each player's step. A lap walks from every point.
        self._steps = np.empty((0, *instance.totals.shape, instance.differing.shape[1]))

    def extend_to(self, laps: int) -> Estimate:
        instance = self._contest
        self._steps = np.concatenate([self._steps, self._walk(laps - len(self._steps))])
        values = np.einsum("b,bcp->cp", instance.shares, self._steps.mean(axis=0))
        spread = (self._steps - self._steps[0]).var(axis=0, ddof=1)
        spread[spread <= instance.noise**2] = 0
        parts = spread * (instance.shares**2 / laps)[:, None, None]
        variances = parts.sum(axis=0)
        # Satterthwaite's rule: a variance that comes from a few points has few degrees of freedom.
        over_freedom = ((parts / np.maximum(variances, 1e-300)) ** 2).sum(axis=0) / (laps - 1)
        floor = _FLOOR * variances.mean(axis=1, keepdims=True) * self._steps.any(axis=(0, 1))
        return Estimate(values, variances * (1 + _WIDENING * over_freedom) ** 2 + floor)

    def _walk(self, laps: int) -> Array:
        instance = self._contest
        points = np.tile(np.arange(len(instance.shares)), laps)
        differing = instance.differing[points]
        # Each player's place in its walk. Those that do not differ come last, and take no step.
        order = np.argsort(self._rng.random(differing.shape) + ~differing, axis=1)
        place = np.argsort(order, axis=1).astype(np.int16)
        taken = np.arange(differing.shape[1] + 1, dtype=np.int16)
        walk, size = np.nonzero((taken > 0) & (taken < instance.sizes[points, None]))
        inside, outside = instance.both_sides(points[walk], place[walk] < taken[size, None])
        # The complements, read backwards, are the reverse walk.
        levels = np.where(taken == 0, -0.5, 0.5)[:, None] * instance.totals[points, None]
        levels[walk, size] = (inside - outside) / 2
        steps = np.take_along_axis(np.diff(levels, axis=1), place[:, :, None], axis=1)
        steps *= differing[:, :, None] & (np.abs(steps) > instance.noise)
        return np.asarray(steps.transpose(0, 2, 1).reshape(laps, *self._steps.shape[1:]))
