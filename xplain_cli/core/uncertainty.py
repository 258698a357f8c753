"""Standard errors that can be added up, over features or over rows.

The errors of one row's contributions are correlated, and so are those of rows that share draws or
a background. So each estimate comes with replicates: the deviations of its parts from their mean,
scaled so that their squares sum to the variance. The replicates of a sum are the sums of the
replicates. This is the method of random groups (Wolter, Introduction to Variance Estimation).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray

GROUPS = 32  # replicates of the sampling error
FOLDS = 10  # replicates of the background's error; each costs the tree algorithm a pass


class Uncertainty(NamedTuple):
    variances: FloatArray  # (..., players)
    replicates: FloatArray  # (..., replicates, players)


def stacked(parts: Sequence[Uncertainty]) -> Uncertainty:
    """Several estimates' errors, along a new first axis."""
    variances, replicates = zip(*parts, strict=True)
    return Uncertainty(np.array(variances), np.array(replicates))


def in_groups(deviations: FloatArray) -> FloatArray:
    """(GROUPS, ...) replicates, from (draws, ...) independent deviations dealt into groups."""
    padding = [(0, -len(deviations) % GROUPS)] + [(0, 0)] * (deviations.ndim - 1)
    return np.asarray(np.pad(deviations, padding).reshape(-1, GROUPS, *deviations.shape[1:]).sum(0))


def student_widening(parts: float) -> float:
    """The factor that widens a standard error which was estimated from only so many `parts`.

    It is Student's t quantile over the normal one, for a 95% interval.
    """
    from scipy.special import ndtri, stdtrit  # Most small jobs never need it.

    return float(stdtrit(parts - 1, 0.975) / ndtri(0.975))


def from_folds(values: FloatArray, sizes: FloatArray, variance_factor: float) -> Uncertainty:
    """The error of a mean over a sample, from its (..., folds, players) means over folds.

    `sizes` (folds,) are the sizes of the folds. `variance_factor` turns the variance of one row
    into that of the mean.
    """
    values = values - values[..., :1, :]  # so that equal folds give exactly no error
    mean = (values * (sizes / sizes.sum())[:, None]).sum(axis=-2, keepdims=True)
    scale = student_widening(len(sizes)) * np.sqrt(sizes * variance_factor / (len(sizes) - 1))
    replicates = (values - mean) * scale[:, None]
    return Uncertainty((replicates**2).sum(axis=-2), replicates)


def tail_variances(errors: Uncertainty, order: IndexArray, fixed_total: bool) -> FloatArray:
    """(records, players): entry t is the variance of the sum of a record's values `order[t:]`.

    Each is the sum of the variances, corrected by the correlation among the replicates. With a
    `fixed_total`, the first t values have the same variance, and the shorter side is used.
    """
    records = np.arange(len(order))
    variances = errors.variances[records, order.T]
    replicates = errors.replicates[records, :, order.T]
    tails = _cumulative(variances[::-1], replicates[::-1])[::-1]
    if fixed_total:
        half = len(tails) // 2
        tails[1 : half + 1] = _cumulative(variances[:half], replicates[:half])
    return tails.T


def _cumulative(variances: FloatArray, replicates: FloatArray) -> FloatArray:
    """(players, records): the variance of the sum of the first 1, 2, ... players' values.

    It takes (players, records) variances and (players, records, groups) replicates.
    """
    square_of_sum = np.empty(variances.shape)
    total = np.zeros(replicates.shape[1:], replicates.dtype)
    for player, of_player in enumerate(replicates):
        total += of_player
        square_of_sum[player] = np.einsum("ng,ng->n", total, total)
    sum_of_squares = np.einsum("png,png->pn", replicates, replicates).cumsum(axis=0, dtype=float)
    correction = np.divide(
        square_of_sum, sum_of_squares, out=np.ones(sum_of_squares.shape), where=sum_of_squares > 0
    )
    return np.asarray(variances.cumsum(axis=0) * correction)
