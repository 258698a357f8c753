"""A control variate for g(f), from the exact Shapley values of f.

Against one background row b, a step in g(f) is close to w(x, b) times the same step in f, where w
is the mean slope of g between f(b) and f(x). Subtracting that from each sampled step, and adding
back its exact mean Σ_b w(x, b) φ_f(x, b), removes most of the variance. Any w is unbiased. To make
the exact part affordable, the background is cut into a few strata of similar f(b), which share w.

Source for control variates in Shapley sampling: Goldwasser and Hooker, Stabilizing estimates of
Shapley values with control variates (2024).
"""

import numpy as np

from xplain_cli.algorithms.form import CheckedForm, Features
from xplain_cli.algorithms.link.paths import Ends, Paths
from xplain_cli.algorithms.sums import Weighted
from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.models.links import Link
from xplain_cli.models.trees import UnsupportedModel

_STRATA = 5  # at most. Each costs one run of the exact method.
_ROWS_CLUSTERED = 2000  # The centres are found from at most so many background rows.
_PLACES = (np.arange(4) + 0.5) / 4  # where slopes are taken, on the line from f(b) to f(x)
_SMOOTHING = 0.7  # A central difference reaches at least so many spreads to each side.


class ExactPart:
    """Each stratum's share of the sums' Shapley values, with guesses in place of any heads."""

    def __init__(self, form: CheckedForm, paths: Paths, stratum: IndexArray) -> None:
        self._form = form
        background = form.game.background
        in_strata = [background.weights * (stratum == index) for index in range(stratum.max() + 1)]
        self.strata = [Weighted(form, weights) for weights in in_strata]
        self._shares = np.bincount(stratum, background.shares)
        within = np.array([weights / weights.sum() for weights in in_strata])
        self._starts = within @ paths.plain_starts
        self._guesses = within @ paths.guesses  # (sums, strata, players)
        self._rounding = form.weight_rounding * np.abs(paths.starts).max(axis=0)

    def shapley(self, rows: Features, ends: Ends, threads: int) -> FloatArray:
        """The (strata, sums, rows, used players) Shapley values, times each stratum's share.

        Raises `UnsupportedModel` if they do not add up to the change in the sums.
        """
        form = self._form
        allowed = form.rounding(ends.sums.T) + self._rounding
        total = np.zeros((len(self.strata), *ends.sums.shape, form.used.sum()))
        for stratum, index in np.ndindex(total.shape[:2]):
            values = self.strata[stratum].shapley(rows, index, threads)
            gap = np.abs(ends.plain[index] - self._starts[stratum, index] - values.sum(axis=1))
            if not (gap <= allowed[:, index] + 1e-9 * np.abs(values).sum(axis=1)).all():
                raise UnsupportedModel(f"as read, its sums' contributions miss by {gap.max():.2g}")
            values = values[:, form.used]
            if len(ends.guesses):
                values += ends.guesses[index].T - self._guesses[index, stratum]
            total[stratum, index] = self._shares[stratum] * values
        return total


def stratify(sums: FloatArray, weights: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Cluster (background rows, sums) by k-means. Returns each row's stratum, and the centres."""
    step = 1 + len(sums) // _ROWS_CLUSTERED
    sample = sums[::step]
    sample_weights = weights[::step]
    centres = np.average(sample, axis=0, weights=sample_weights)[None]
    for _ in range(_STRATA - 1):  # Starting from far-apart rows gives the tails their own strata.
        centres = np.vstack([centres, sample[_distances(sample, centres).min(axis=0).argmax()]])
    for _ in range(8):
        centres = _centres(sample, sample_weights, _distances(sample, centres).argmin(axis=0))[1]
    return _centres(sums, weights, _distances(sums, centres).argmin(axis=0))


def _distances(sums: FloatArray, centres: FloatArray) -> FloatArray:
    """The (centres, rows) squared distances."""
    return np.array([((sums - centre) ** 2).sum(axis=1) for centre in centres])


def _centres(
    sums: FloatArray, weights: FloatArray, nearest: IndexArray
) -> tuple[IndexArray, FloatArray]:
    """Number the clusters that have rows. Returns each row's number, and their weighted means."""
    stratum = np.unique(nearest, return_inverse=True)[1]
    totals = np.column_stack([np.bincount(stratum, weights * column) for column in sums.T])
    return stratum, totals / np.bincount(stratum, weights)[:, None]


def mean_slopes(
    link: Link, ends: FloatArray, centres: FloatArray, spread: FloatArray
) -> FloatArray:
    """The link's mean slope w from each stratum's centre to each of the (rows, sums) `ends`.

    Returns (sums, outputs, strata, rows), by central differences. Those are wide, since a
    permutation strays from the line by about the sums' `spread`.
    """
    starts = centres.T[:, :, None]
    moves = ends.T[:, None] - starts
    slopes = []
    for index, axis in enumerate(np.eye(len(starts))[:, :, None, None]):
        width = np.maximum(np.abs(moves[index]) / (2 * len(_PLACES)), _SMOOTHING * spread[index])
        line = (starts + place * moves for place in _PLACES)
        with np.errstate(all="ignore"):
            rise = sum(link(at + axis * width) - link(at - axis * width) for at in line)
            slopes.append(rise / (2 * len(_PLACES) * width))
    return np.asarray(np.nan_to_num(slopes, nan=0.0, posinf=0.0, neginf=0.0))
