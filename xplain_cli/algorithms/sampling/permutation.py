"""Antithetic permutation sampling.

From a background row, switch the players to the explained row's values in a random order, and again
in the reverse order. A player's mean step is an unbiased estimate of its Shapley value against that
row. Repeats from every background row give the variance. This takes more model rows than `paired`
does, but next to no arithmetic, so it is the quicker way for a cheap model and a small background.

Sources: Castro, Gómez and Tejada (2009); Mitchell and others (JMLR 2022) for the reverse order.
Steps are arrays of (draws, outputs, players).
"""

from collections.abc import Callable

import numpy as np

from xplain_cli.algorithms.sampling.instance import Estimate, InstanceGame
from xplain_cli.core.arrays import Array
from xplain_cli.core.uncertainty import in_groups

# A few draws from a row can miss a rare step, and the variance then runs low. With these two
# corrections, the benchmark's intervals hold their share of the true values.
_WIDENING = 0.5  # on the standard error, over its degrees of freedom
_FLOOR = 0.03  # of the players' mean variance


def antithetic_steps(instance: InstanceGame, others: Array, rng: np.random.Generator) -> Array:
    """One permutation and its reverse from each of these background rows."""

    def both_sides(draw: Array, coalition: Array) -> tuple[Array, Array]:
        return instance.both_sides(others[draw], coalition)

    steps = walk_both_ways(instance.differing[others], instance.totals[others], both_sides, rng)
    return np.asarray(steps * (np.abs(steps) > instance.noise[:, None]))


def walk_both_ways(
    differing: Array,
    totals: Array,
    both_sides: Callable[[Array, Array], tuple[Array, Array]],
    rng: np.random.Generator,
) -> Array:
    """For (draws, players) that differ and (draws, outputs) totals: each step, as a mean of two.

    `both_sides` scores some draws' (m, players) coalitions, and their complements.
    """
    # Each player's place in its permutation. Those that do not differ come last, and take no step.
    order = np.argsort(rng.random(differing.shape) + ~differing, axis=1)
    place = np.argsort(order, axis=1).astype(np.int16)
    taken = np.arange(differing.shape[1] + 1, dtype=np.int16)
    draw, size = np.nonzero((taken > 0) & (taken < differing.sum(axis=1)[:, None]))
    levels = np.where(taken == 0, -0.5, 0.5)[:, None] * totals[:, None]
    if len(draw):  # The complements, read backwards, are the reverse permutation.
        inside, outside = both_sides(draw, place[draw] < taken[size, None])
        levels[draw, size] = (inside - outside) / 2
    steps = np.take_along_axis(np.diff(levels, axis=1), place[:, :, None], axis=1)
    return np.asarray((steps * differing[:, :, None]).transpose(0, 2, 1))


def stratified_estimate(instance: InstanceGame, steps: Array) -> Estimate:
    """From the steps of several passes over the whole background, one after another."""
    steps = steps.reshape(-1, len(instance.shares), *steps.shape[1:])
    passes, means = len(steps), steps.mean(axis=0)
    spread = (steps - steps[0]).var(axis=0, ddof=1)
    spread[spread <= instance.noise[:, None] ** 2] = 0
    parts = spread * (instance.shares**2 / passes)[:, None, None]
    variances = parts.sum(axis=0)
    # Satterthwaite's rule: a variance that comes from a few rows has few degrees of freedom.
    over_freedom = ((parts / np.maximum(variances, 1e-300)) ** 2).sum(axis=0) / (passes - 1)
    floor = _FLOOR * variances.mean(axis=1, keepdims=True) * instance.differing.any(axis=0)
    # Successive differences are independent enough, and unlike deviations they do not cancel.
    scale = instance.shares[:, None, None] / np.sqrt(2 * passes * (passes // 2))
    deviations = (steps[1::2] - steps[: passes - 1 : 2]) * scale
    return Estimate(
        np.einsum("b,bcp->cp", instance.shares, means),
        variances * (1 + _WIDENING * over_freedom) ** 2 + floor,
        in_groups(deviations.reshape(-1, *means.shape[1:])).transpose(1, 0, 2),
    )
