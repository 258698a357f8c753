"""The error that comes from cutting the background, for the samplers.

A contribution is a mean over background rows, so its variance is that of one row's Shapley value
times (1 − n/N)/n. A permutation and its reverse give a noisy Shapley value for one row. Two
independent ones from the same row share only the signal, so their covariance says how much of the
spread is real. That share is pooled over the players, since each one's own would be too rough.
"""

import numpy as np

from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.core.arrays import FloatArray, IndexArray, stratified_sample
from xplain_cli.core.uncertainty import FOLDS, Uncertainty, student_widening
from xplain_cli.games.background import Background

# Background rows to walk from. A standard deviation from 60 draws is good to about a tenth.
_FEWEST_DRAWS = 60
_MOST_DRAWS = 400  # This bounds the cost for a row whose values took many model rows.


def importance(scores: FloatArray, shares: FloatArray) -> FloatArray:
    """Each background row's chance of being drawn, from its (rows, outputs) scores and its share.

    Rows with unusual scores carry most of the variance, and so are drawn more often.
    """
    distance = np.abs(scores - shares @ scores).max(axis=1)
    chances = shares * (1 + distance / (shares @ distance or 1.0))
    return np.asarray(chances / chances.sum())


def from_repeats(
    first: FloatArray,
    second: FloatArray,
    values: FloatArray,
    weights: FloatArray,
    background: Background,
) -> Uncertainty:
    """The background's error in (..., players) `values`, from two permutations for each drawn row.

    `first` and `second` are the (..., draws, players) steps, and `weights` the draws' importance
    weights.
    """
    size = background.size
    scale = np.sqrt(weights / len(weights) * background.variance_factor * size / (size - 1))
    scale = (scale * student_widening(size))[:, None].astype(first.dtype)
    first, second = (
        (steps - values[..., None, :].astype(steps.dtype)) * scale for steps in (first, second)
    )
    deviations = (first + second) / 2
    spread = (deviations**2).sum(axis=-2)
    signal = (first * second).sum(axis=-2)
    total = spread.sum(axis=-1, keepdims=True)
    real_share = np.clip(signal.sum(axis=-1, keepdims=True) / np.where(total > 0, total, 1), 0, 1)
    folds = [deviations[..., fold::FOLDS, :].sum(axis=-2) for fold in range(FOLDS)]
    return Uncertainty(
        real_share * spread, np.stack(folds, axis=-2) * np.sqrt(real_share)[..., None]
    )


def by_permutations(
    instance: InstanceGame, values: FloatArray, budget: int, rng: np.random.Generator
) -> Uncertainty:
    """The error of one row's (outputs, players) `values`, from the model's own predict.

    It takes about as many model rows as the values did, within a quarter of the `budget`.
    """
    rows_per_draw = 4 * instance.sizes.mean() + 1  # two permutations, each walked both ways
    wanted = np.clip(instance.spent / rows_per_draw, _FEWEST_DRAWS, _MOST_DRAWS)
    draws = int(max(min(wanted, budget / 4 / rows_per_draw), FOLDS))

    chances = importance(instance.starts, instance.shares)
    by_score = np.argsort(instance.totals[:, 0], kind="stable")
    drawn = by_score[stratified_sample(chances[by_score], (draws,), rng)]
    steps = _antithetic_steps(instance, np.tile(drawn, 2), rng)
    weights = instance.shares[drawn] / chances[drawn]
    background = instance.batch.game.background
    return from_repeats(steps[:, :draws], steps[:, draws:], values, weights, background)


def _antithetic_steps(
    instance: InstanceGame, drawn: IndexArray, rng: np.random.Generator
) -> FloatArray:
    """(outputs, draws, players): each player's mean step along a permutation and its reverse.

    Each draw has its own permutation, which leads from its background row to the explained row.
    """
    differing = instance.differing[drawn]
    # Each player's place in its permutation. Those that do not differ come last, and take no step.
    order = np.argsort(rng.random(differing.shape) + ~differing, axis=1)
    place = np.argsort(order, axis=1).astype(np.int16)

    # The complements of a permutation's coalitions, read backwards, are those of its reverse. So
    # the mean of the two steps is a step in half the difference between the two sides' scores.
    taken = np.arange(differing.shape[1] + 1, dtype=np.int16)
    levels = np.where(taken == 0, -0.5, 0.5)[:, None] * instance.totals[drawn, None]
    draw, size = np.nonzero((taken > 0) & (taken < differing.sum(axis=1)[:, None]))
    if len(draw):
        inside, outside = instance.both_sides(drawn[draw], place[draw] < taken[size, None])
        levels[draw, size] = (inside - outside) / 2

    steps = np.take_along_axis(np.diff(levels, axis=1), place[:, :, None], axis=1)
    is_real = differing[:, :, None] & (np.abs(steps) > instance.noise)
    return np.asarray((steps * is_real).transpose(2, 0, 1))
