"""Link functions: the cheap last step that turns a model's sums into its outputs.

A link takes an array of shape (sums, ...) and returns (outputs, ...) of the same float type. It
leaves its argument unchanged, and can be pickled. Two classes may share one output, the second's.
The sampler calls it on millions of float32 values, so each pass over the array counts.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from xplain_cli.core.arrays import Array

Link = Callable[[Array], Array]


def sigmoid(sums: Array) -> Array:
    # Several times quicker than scipy's expit, which has no vector code.
    with np.errstate(over="ignore"):
        values: Array = np.exp(-sums)
    values += 1
    return np.divide(1, values, out=values)


def softmax(sums: Array) -> Array:
    values: Array = sums - sums.max(axis=0)
    np.exp(values, out=values)
    values /= values.sum(axis=0)
    return values


def softplus(sums: Array) -> Array:
    return np.asarray(np.maximum(sums, 0) + np.log1p(np.exp(-np.abs(sums))))


def log_sigmoid(sums: Array) -> Array:
    """Its softmax is the sigmoids as shares of their total, even where all of them underflow."""
    return -softplus(-sums)


def signed_square(sums: Array) -> Array:
    return np.asarray(sums * np.abs(sums))


def normalise(scores: Array) -> Array:
    """One-vs-rest scores as shares of their total: equal shares where all are zero."""
    total = scores.sum(axis=0)
    if not total.all():
        scores = scores + (total == 0)
        total = scores.sum(axis=0)
    return np.asarray(scores / total)


def clip(low: float, high: float) -> Link:
    return partial(_clip, float(low), float(high))


def _clip(low: float, high: float, sums: Array) -> Array:
    return np.clip(sums, low, high)


def log_odds(link: Link | None, least: float) -> Link:
    """The logit of the probabilities that `link` gives, kept `least` away from 0 and 1."""
    if link is sigmoid:
        return clip(np.log(least / (1 - least)), np.log((1 - least) / least))
    return partial(_log_odds, link, least)


def _log_odds(link: Link | None, least: float, sums: Array) -> Array:
    double = sums.astype(float)  # In float32, 1 - p has too few digits.
    shares = np.clip(link(double) if link else double, least, 1 - least)
    return np.asarray(np.log(shares / (1 - shares)), sums.dtype)


def chain(first: Link | None, second: Link) -> Link:
    return second if first is None else partial(_chain, first, second)


def _chain(first: Link, second: Link, sums: Array) -> Array:
    return second(first(sums))


def affine(matrix: Array, offset: Array) -> Link:
    """For a `matrix` of (inputs, outputs)."""
    return partial(_affine, matrix, offset)


def _affine(matrix: Array, offset: Array, sums: Array) -> Array:
    # Not a matrix product, whose rounding depends on a value's place in the array.
    values = np.empty((len(offset), *sums.shape[1:]), sums.dtype)
    for output, weights in enumerate(matrix.T):
        values[output] = offset[output]
        for index in np.flatnonzero(weights):
            values[output] += float(weights[index]) * sums[index]
    return values


def side_by_side(links: Sequence[Link | None], sizes: Sequence[int]) -> Link:
    """Each link takes its own run of `sizes` sums, and their outputs follow one another."""
    return partial(_side_by_side, tuple(links), np.cumsum(sizes)[:-1])


def _side_by_side(links: Sequence[Link | None], starts: Array, sums: Array) -> Array:
    pairs = zip(links, np.split(sums, starts), strict=True)
    return np.concatenate([link(run) if link else run for link, run in pairs])


class Isotonic:
    """Interpolation between rising knots, constant beyond them.

    A binary search for each value is slow. The curve is flat nearly everywhere, so most values are
    looked up in an even grid, and only those in a cell near a slope are interpolated.
    """

    _CELLS = 2**14

    def __init__(self, knots: Array, values: Array) -> None:
        self._knots, self._values = np.asarray(knots, float), np.asarray(values, float)
        step = float(self._knots[-1] - self._knots[0] or 1) / (self._CELLS - 8)
        self._start, self._per_unit = float(self._knots[0]) - 4 * step, 1 / step
        edges = self._start + step * np.arange(-1, self._CELLS + 2)
        # A cell's neighbours must be flat too, since rounding may put a value in either.
        heights = np.interp(edges, self._knots, self._values)
        self._grid = np.where(heights[:-3] == heights[3:], heights[3:], np.nan)

    def __call__(self, sums: Array) -> Array:
        cells = (sums - self._start) * self._per_unit
        np.clip(cells, 0, self._CELLS - 1, out=cells)
        values: Array = self._grid.astype(sums.dtype).take(cells.astype(np.intp), mode="clip")
        sloping = np.isnan(values)
        values[sloping] = np.interp(sums[sloping], self._knots, self._values)
        return values
