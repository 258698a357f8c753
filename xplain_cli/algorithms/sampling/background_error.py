"""The error that comes from cutting the background, for the samplers.

A contribution is a mean over background rows, so its variance is that of one row's Shapley value
times (1 − n/N)/n. A permutation and its reverse give a noisy Shapley value for one row. Two
independent ones from the same row share only the signal, so their covariance says how much of the
spread is real. That share is pooled over the players, since each one's own would be too rough.
"""

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.core.uncertainty import FOLDS, Uncertainty, student_widening
from xplain_cli.games.background import Background


def importance(scores: Array, shares: Array) -> Array:
    """Chances of being drawn. Rows with unusual scores carry most of the variance."""
    distance = np.abs(scores - shares @ scores).max(axis=1)
    chances = shares * (1 + distance / (shares @ distance or 1.0))
    return np.asarray(chances / chances.sum())


def from_repeats(
    first: Array, second: Array, values: Array, weights: Array, background: Background
) -> Uncertainty:
    """`first` and `second` are (..., draws, players), with these importance `weights`."""
    size = background.size
    scale = np.sqrt(weights / len(weights) * background.variance_factor * size / (size - 1))
    scale = (scale * student_widening(size))[:, None].astype(first.dtype)
    first, second = (
        (each - values[..., None, :].astype(each.dtype)) * scale for each in (first, second)
    )
    deviations = (first + second) / 2
    spread, signal = (deviations**2).sum(axis=-2), (first * second).sum(axis=-2)
    total = spread.sum(axis=-1, keepdims=True)
    real = np.clip(signal.sum(axis=-1, keepdims=True) / np.where(total > 0, total, 1), 0, 1)
    folds = [deviations[..., fold::FOLDS, :].sum(axis=-2) for fold in range(FOLDS)]
    return Uncertainty(real * spread, np.stack(folds, axis=-2) * np.sqrt(real)[..., None])
