"""Link functions: the cheap last step that turns a model's sums into its outputs.

A link takes an array of shape (sums, ...) and returns (outputs, ...) of the same float type. It
leaves its argument unchanged, and can be pickled. Two classes may share one output, the second's.
The sampler calls it on millions of float32 values, so each pass over the array counts.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray

Link = Callable[[FloatArray], FloatArray]


def sigmoid(sums: FloatArray) -> FloatArray:
    # Several times quicker than scipy's expit, which has no vector code.
    with np.errstate(over="ignore"):
        values: FloatArray = np.exp(-sums)
    values += 1
    return np.divide(1, values, out=values)


def softmax(sums: FloatArray) -> FloatArray:
    values: FloatArray = sums - sums.max(axis=0)
    np.exp(values, out=values)
    values /= values.sum(axis=0)
    return values


def softplus(sums: FloatArray) -> FloatArray:
    return np.asarray(np.maximum(sums, 0) + np.log1p(np.exp(-np.abs(sums))))


def log_sigmoid(sums: FloatArray) -> FloatArray:
    """The log of the sigmoid.

    Its softmax is the sigmoids as shares of their total, even where all of them underflow.
    """
    return -softplus(-sums)


def signed_square(sums: FloatArray) -> FloatArray:
    return np.asarray(sums * np.abs(sums))


def normalise(scores: FloatArray) -> FloatArray:
    """One-vs-rest scores as shares of their total: equal shares where all are zero."""
    total = scores.sum(axis=0)
    if not total.all():
        scores = scores + (total == 0)
        total = scores.sum(axis=0)
    return np.asarray(scores / total)


def clip(low: float, high: float) -> Link:
    """The link that limits each sum to this range."""
    return partial(_clip, float(low), float(high))


def _clip(low: float, high: float, sums: FloatArray) -> FloatArray:
    return np.clip(sums, low, high)


def log_odds(link: Link | None, least: float) -> Link:
    """The link that gives the logit of `link`'s probabilities, kept `least` away from 0 and 1."""
    if link is sigmoid:
        return clip(np.log(least / (1 - least)), np.log((1 - least) / least))
    return partial(_log_odds, link, least)


def _log_odds(link: Link | None, least: float, sums: FloatArray) -> FloatArray:
    double = sums.astype(float)  # In float32, 1 - p has too few digits.
    shares = np.clip(link(double) if link else double, least, 1 - least)
    return np.asarray(np.log(shares / (1 - shares)), sums.dtype)


def chain(first: Link | None, second: Link) -> Link:
    """The link that applies `first`, if there is one, and then `second`."""
    return second if first is None else partial(_chain, first, second)


def _chain(first: Link, second: Link, sums: FloatArray) -> FloatArray:
    return second(first(sums))


def affine(matrix: FloatArray, offset: FloatArray) -> Link:
    """The link that multiplies by a `matrix` of (inputs, outputs), and adds `offset`."""
    return partial(_affine, matrix, offset)


def _affine(matrix: FloatArray, offset: FloatArray, sums: FloatArray) -> FloatArray:
    # Not a matrix product, whose rounding depends on a value's place in the array.
    values = np.empty((len(offset), *sums.shape[1:]), sums.dtype)
    for output, weights in enumerate(matrix.T):
        values[output] = offset[output]
        for index in np.flatnonzero(weights):
            values[output] += float(weights[index]) * sums[index]
    return values


def side_by_side(links: Sequence[Link | None], sizes: Sequence[int]) -> Link:
    """The link that gives each of these its own run of `sizes` sums, and joins their outputs."""
    return partial(_side_by_side, tuple(links), np.cumsum(sizes)[:-1])


def _side_by_side(links: Sequence[Link | None], starts: IndexArray, sums: FloatArray) -> FloatArray:
    pairs = zip(links, np.split(sums, starts), strict=True)
    return np.concatenate([link(run) if link else run for link, run in pairs])


class Isotonic:
    """The link that interpolates between rising knots, and is constant beyond them.

    A binary search for each value is slow. The curve is flat nearly everywhere, so most values are
    looked up in an even grid, and only those in a cell near a slope are interpolated.
    """

    _CELLS = 2**14  # in the grid
    _MARGIN = 4  # the cells beyond each end of the knots, so that the outermost ones are flat

    def __init__(self, knots: FloatArray, values: FloatArray) -> None:
        self._knots = np.asarray(knots, float)
        self._values = np.asarray(values, float)
        span = float(self._knots[-1] - self._knots[0] or 1)
        step = span / (self._CELLS - 2 * self._MARGIN)
        self._start = float(self._knots[0]) - self._MARGIN * step
        self._per_unit = 1 / step
        edges = self._start + step * np.arange(-1, self._CELLS + 2)
        heights = np.interp(edges, self._knots, self._values)
        # A cell's neighbours must be flat too, since rounding may put a value in either.
        is_flat = heights[:-3] == heights[3:]
        self._grid = np.where(is_flat, heights[3:], np.nan)

    def __call__(self, sums: FloatArray) -> FloatArray:
        cells = (sums - self._start) * self._per_unit
        np.clip(cells, 0, self._CELLS - 1, out=cells)
        values: FloatArray = self._grid.astype(sums.dtype).take(cells.astype(np.intp), mode="clip")
        sloping = np.isnan(values)
        values[sloping] = np.interp(sums[sloping], self._knots, self._values)
        return values
