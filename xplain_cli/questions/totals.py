"""Figures by feature, with errors that stay right when features are added or rows are averaged.

There are two kinds of error: from sampling, and from using only a part of the background. Errors
are correlated between features and between rows, so they are kept as replicates, which can be added
up (see `core.uncertainty`). The first `GROUPS` replicates are for the sampling error, and the
other `FOLDS` for the background's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, effective_size, scramble
from xplain_cli.core.moments import Moments
from xplain_cli.core.records import Records, replicates_of, weights_of
from xplain_cli.core.text import others
from xplain_cli.core.uncertainty import FOLDS, GROUPS

# The places of the two kinds of error, along an axis of length 2.
_SAMPLING = 0
_BACKGROUND = 1

# Noise of one standard error about 0 has a mean absolute value of 0.8. Weighted as in `MeanSize`,
# this factor makes a 95% interval reach a little past that.
_NOISE_IN_SIZES = 0.7


class FigureWithErrors(NamedTuple):
    value: float
    std_error: float  # from sampling
    background_error: float

    @property
    def combined_error(self) -> float:
        return math.hypot(self.std_error, self.background_error)


class StandardErrors(NamedTuple):
    sampling: float
    background: float


class RankedFeatures(NamedTuple):
    """One line of a ranking: a feature, or all the smaller ones together."""

    name: str
    places: list[int]  # among the features


@dataclass(frozen=True)
class Figures:
    """A figure for each feature, such as its contribution, with the errors of those figures."""

    values: FloatArray  # (..., features)
    replicates: FloatArray  # (..., groups and folds, features); empty where the values are exact
    extra: FloatArray  # (..., 2, features) each kind's variance beyond what the replicates show

    @classmethod
    def of(cls, explanation: Records) -> "Figures":
        """The (records, features) contributions of an explanation."""
        replicates = replicates_of(explanation)
        variances = np.stack([explanation.std_errors, explanation.background_errors], axis=1) ** 2
        extra = np.maximum(variances - _variances_by_kind(replicates), 0)
        return cls(explanation.contributions, replicates, extra)

    def __getitem__(self, index: Any) -> "Figures":
        """The figures of some records, which lie along the first axis."""
        return Figures(self.values[index], self.replicates[index], self.extra[index])

    def __sub__(self, other: "Figures") -> "Figures":
        """The difference of two models' figures. Errors that the models share cancel."""
        if self.replicates.shape == other.replicates.shape:
            replicates = self.replicates - other.replicates
        elif self.replicates.size:  # Only the other's figures are exact.
            replicates = self.replicates
        else:
            replicates = -other.replicates
        # Their sampling errors are independent, but they have the same background.
        extra = self.extra + other.extra
        background_error = np.sqrt(self.extra[..., _BACKGROUND, :])
        other_background_error = np.sqrt(other.extra[..., _BACKGROUND, :])
        extra[..., _BACKGROUND, :] = (background_error - other_background_error) ** 2
        return Figures(self.values - other.values, replicates, extra)

    def placed(self, columns: list[int], width: int) -> "Figures":
        """The same figures at these places among `width` features, with 0 for the others."""

        def widened(array: FloatArray) -> FloatArray:
            wide = np.zeros((*array.shape[:-1], width))
            wide[..., columns] = array
            return wide

        return Figures(widened(self.values), widened(self.replicates), widened(self.extra))

    def total(self, features: list[int]) -> FigureWithErrors:
        """The sum over the features at these places. The `values` must be (features,)."""
        replicates = self.replicates[:, features].sum(axis=1, keepdims=True)
        variances = _variances_by_kind(replicates)[:, 0] + self.extra[:, features].sum(axis=1)
        errors = np.sqrt(variances)
        return FigureWithErrors(
            value=float(self.values[features].sum()),
            std_error=float(errors[_SAMPLING]),
            background_error=float(errors[_BACKGROUND]),
        )


def largest_then_rest(
    names: Sequence[str], sizes: FloatArray, top: int | None
) -> list[RankedFeatures]:
    """The `top` features by absolute size, and then any others as one line, so that totals hold."""
    ranked = np.argsort(-np.abs(sizes), kind="stable").tolist()
    lines = [RankedFeatures(names[place], [place]) for place in ranked[:top]]
    rest = ranked[len(lines) :]
    if rest:
        lines.append(RankedFeatures(others(len(rest)), rest))
    return lines


def tail_sums(values: FloatArray) -> FloatArray:
    """Sums along the last axis, where entry t is the sum of `values[..., t:]`."""
    return np.asarray(values[..., ::-1].cumsum(axis=-1)[..., ::-1])


def _variances_by_kind(replicates: FloatArray) -> FloatArray:
    """The (..., 2, features) variances that (..., groups and folds, features) replicates show."""
    squares = replicates**2
    sampling = squares[..., :GROUPS, :].sum(axis=-2)
    background = squares[..., GROUPS:, :].sum(axis=-2)
    return np.stack([sampling, background], axis=-2)


def mean_errors(
    values: FloatArray,
    errors: FloatArray,
    replicates: FloatArray,
    weights: FloatArray,
    share_of_file: float,
) -> StandardErrors:
    """The two standard errors of one feature's mean over some rows.

    `values` is (rows,), `errors` (rows, 2) and `replicates` (rows, groups and folds, 1). If only a
    share of the file was explained, the choice of its rows counts as sampling error.
    """
    extra = np.maximum(errors**2 - _variances_by_kind(replicates)[:, :, 0], 0)
    shares = weights / weights.sum()
    sampling, background = _variances_by_kind(np.tensordot(shares, replicates, 1))[:, 0]

    moments = Moments.of(values, weights)
    rows = effective_size(weights)
    # One row shows no spread, so its error is taken to be as large as its value.
    variance = moments.variance / (1 - 1 / rows) if rows > 1 + 1e-9 else moments.mean**2

    # The rows' sampling errors are independent, so their variances add. They share the background,
    # so there the errors themselves add.
    sampling += shares**2 @ extra[:, _SAMPLING] + (1 - share_of_file) * variance / rows
    background += (shares @ np.sqrt(extra[:, _BACKGROUND])) ** 2
    return StandardErrors(float(np.sqrt(sampling)), float(np.sqrt(background)))


class MeanSize:
    """Each feature's mean absolute value over rows, or its `signed` mean, gathered by chunk."""

    def __init__(self, features: int, signed: bool = False) -> None:
        self._signed = signed
        # Rows fall into groups by a hash of their numbers. The spread between those groups shows
        # the error of explaining only some of the file.
        self._group_sums = np.zeros((GROUPS, features))
        self._group_weights = np.zeros(GROUPS)
        # The rows' own errors, as weighted sums.
        self._replicates = np.zeros((GROUPS + FOLDS, features))
        self._independent_variances = np.zeros(features)  # These shrink with more rows,
        self._shared_errors = np.zeros((2, features))  # and these, one of each kind, do not.

    def add(self, figures: Figures, records: Records) -> None:
        """Add (records, features) figures. The records give their row numbers and weights."""
        weights = weights_of(records)
        groups = scramble(~records.row.astype(np.uint64)) % np.uint64(GROUPS)
        weights_by_group = (groups == np.arange(GROUPS, dtype=np.uint64)[:, None]) * weights
        signs = np.ones(figures.values.shape) if self._signed else np.sign(figures.values)
        self._group_sums += weights_by_group @ (signs * figures.values)
        self._group_weights += weights_by_group.sum(axis=1)
        if not figures.replicates.size:  # The figures are exact.
            return
        self._replicates += np.einsum("np,ngp->gp", signs * weights[:, None], figures.replicates)
        self._independent_variances += weights**2 @ figures.extra[:, _SAMPLING]
        self._shared_errors[_BACKGROUND] += weights @ np.sqrt(figures.extra[:, _BACKGROUND])
        if not self._signed:
            self._shared_errors += _bias_of_sizes(figures, weights)

    def result(self, share_of_file: float) -> Figures:
        """The (features,) means. If the rows are a share of the file, their choice is an error."""
        total_weight = self._group_weights.sum()
        means = self._group_sums.sum(axis=0) / total_weight

        replicates = self._replicates / total_weight
        scale = np.sqrt((1 - share_of_file) * GROUPS / (GROUPS - 1)) / total_weight
        replicates[:GROUPS] += scale * (self._group_sums - self._group_weights[:, None] * means)

        extra = (self._shared_errors / total_weight) ** 2
        extra[_SAMPLING] += self._independent_variances / total_weight**2
        return Figures(means, replicates, extra)


def _bias_of_sizes(figures: Figures, weights: FloatArray) -> FloatArray:
    """(2, features): how much each kind of noise may add to the weighted sum of absolute values.

    Near 0, noise adds to an absolute value on average, and more rows do not shrink that.
    """
    variances = _variances_by_kind(figures.replicates) + figures.extra
    with np.errstate(divide="ignore", invalid="ignore"):
        nearness = np.nan_to_num(np.exp(-0.5 * figures.values**2 / variances.sum(axis=1)))
    biases = np.tensordot(weights, np.sqrt(variances) * nearness[:, None], 1)
    return np.asarray(_NOISE_IN_SIZES * biases)
