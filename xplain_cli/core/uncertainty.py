"""Standard errors that can be added up, over features or over rows.

The errors of one row's contributions are correlated, and so are those of rows that share draws or
a background. So each estimate comes with replicates: the deviations of its parts from their mean,
scaled so that their squares sum to the variance. The replicates of a sum are the sums of the
replicates. This is the method of random groups (Wolter, Introduction to Variance Estimation).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array

GROUPS = 32  # replicates of the sampling error
FOLDS = 10  # replicates of the background's error; each costs the tree algorithm a pass


class Uncertainty(NamedTuple):
    variances: Array  # (..., players)
    replicates: Array  # (..., replicates, players)


def stacked(parts: Sequence[Uncertainty]) -> Uncertainty:
    variances, replicates = zip(*parts, strict=True)
    return Uncertainty(np.array(variances), np.array(replicates))


def in_groups(deviations: Array) -> Array:
    """Replicates, from independent deviations along the first axis."""
    padding = [(0, -len(deviations) % GROUPS)] + [(0, 0)] * (deviations.ndim - 1)
    return np.asarray(np.pad(deviations, padding).reshape(-1, GROUPS, *deviations.shape[1:]).sum(0))


def student_widening(parts: float) -> float:
    """A variance from few parts is rough, so Student's t takes the place of the normal quantile."""
    from scipy.special import ndtri, stdtrit  # Most small jobs never need it.

    return float(stdtrit(parts - 1, 0.975) / ndtri(0.975))


def from_folds(values: Array, sizes: Array, variance_factor: float) -> Uncertainty:
    """The error of a mean over a sample, from its (..., folds, players) means over folds."""
    values = values - values[..., :1, :]  # so that equal folds give exactly no error
    mean = (values * (sizes / sizes.sum())[:, None]).sum(axis=-2, keepdims=True)
    scale = student_widening(len(sizes)) * np.sqrt(sizes * variance_factor / (len(sizes) - 1))
    replicates = (values - mean) * scale[:, None]
    return Uncertainty((replicates**2).sum(axis=-2), replicates)


def tail_variances(errors: Uncertainty, order: Array, fixed_total: bool) -> Array:
    """(records, players): entry t is the variance of the sum of a record's values `order[t:]`.

    Each is the sum of the variances, corrected by the correlation among the replicates. With a
    `fixed_total`, the first t values have the same variance, and the shorter side is used.
    """
    records = np.arange(len(order))
    variances, replicates = (
        errors.variances[records, order.T],
        errors.replicates[records, :, order.T],
    )
    tails = _cumulative(variances[::-1], replicates[::-1])[::-1]
    if fixed_total:
        half = len(tails) // 2
        tails[1 : half + 1] = _cumulative(variances[:half], replicates[:half])
    return tails.T


def _cumulative(variances: Array, replicates: Array) -> Array:
    """From (players, records) variances and (players, records, groups) replicates."""
    together, total = np.empty(variances.shape), np.zeros(replicates.shape[1:], replicates.dtype)
    for player, own in enumerate(replicates):
        total += own
        together[player] = np.einsum("ng,ng->n", total, total)
    apart = np.einsum("png,png->pn", replicates, replicates).cumsum(axis=0, dtype=float)
    correction = np.divide(together, apart, out=np.ones(apart.shape), where=apart > 0)
    return np.asarray(variances.cumsum(axis=0) * correction)
