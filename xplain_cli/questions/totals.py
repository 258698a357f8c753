"""Figures by feature, with errors that stay right when features are added or rows are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from xplain_cli.core.arrays import Array, effective_size, scramble
from xplain_cli.core.moments import Moments
from xplain_cli.core.records import Records, replicates_of, weights_of
from xplain_cli.core.text import others
from xplain_cli.core.uncertainty import FOLDS, GROUPS

# Noise of one standard error about 0 has a mean absolute value of 0.8. Weighted as in `MeanSize`,
# this factor makes a 95% interval reach a little past that.
_NOISE_IN_SIZES = 0.7


@dataclass(frozen=True)
class Figures:
    """Arrays end in (…, features). The second-last axis of the errors is as in `uncertainty`."""

    values: Array
    replicates: Array  # (..., groups and folds, features); empty where the values are exact
    extra: Array  # (..., 2, features) variances beyond the replicates': sampling, background

    @classmethod
    def of(cls, explanation: Records) -> "Figures":
        """(records, features)."""
        replicates = replicates_of(explanation)
        variances = np.stack([explanation.std_errors, explanation.background_errors], axis=1) ** 2
        extra = np.maximum(variances - _by_kind(replicates**2), 0)
        return cls(explanation.contributions, replicates, extra)

    def __getitem__(self, index: object) -> "Figures":
        return Figures(*(getattr(self, each.name)[index] for each in fields(self)))

    def __sub__(self, other: "Figures") -> "Figures":
        """What two models share, such as their background, cancels."""
        own, theirs = self.replicates, other.replicates
        replicates = own - theirs if own.shape == theirs.shape else own if own.size else -theirs
        extra = self.extra + other.extra
        extra[..., 1, :] = (np.sqrt(self.extra[..., 1, :]) - np.sqrt(other.extra[..., 1, :])) ** 2
        return Figures(self.values - other.values, replicates, extra)

    def placed(self, columns: list[int], width: int) -> "Figures":
        """At these places among `width` features. The others are 0."""
        arrays = [np.zeros((*getattr(self, f.name).shape[:-1], width)) for f in fields(self)]
        for array, each in zip(arrays, fields(self), strict=True):
            array[..., columns] = getattr(self, each.name)
        return Figures(*arrays)

    def total(self, features: list[int]) -> tuple[float, float, float]:
        """For one line of figures: the sum over these features, and its two standard errors."""
        squares = self.replicates[:, features].sum(axis=1, keepdims=True) ** 2
        errors = np.sqrt(_by_kind(squares)[:, 0] + self.extra[:, features].sum(axis=1))
        return float(self.values[features].sum()), float(errors[0]), float(errors[1])


def largest_then_rest(
    names: Sequence[str], sizes: Array, top: int | None
) -> list[tuple[str, list[int]]]:
    """Lines of a name and its places: the `top` largest, then the rest as one, so totals hold."""
    ranked = np.argsort(-np.abs(sizes), kind="stable").tolist()
    lines = [(names[index], [index]) for index in ranked[:top]]
    rest = ranked[len(lines) :]
    return lines + [(others(len(rest)), rest)] * bool(rest)


def tail_sums(values: Array) -> Array:
    """Along the last axis, entry t is the sum of `values[t:]`."""
    return np.asarray(values[..., ::-1].cumsum(axis=-1)[..., ::-1])


def _by_kind(squares: Array) -> Array:
    parts = (squares[..., :GROUPS, :], squares[..., GROUPS:, :])
    return np.stack([part.sum(axis=-2) for part in parts], axis=-2)


def mean_errors(
    values: Array, errors: Array, replicates: Array, weights: Array, share_of_file: float
) -> tuple[float, float]:
    """The two standard errors of one feature's mean over some rows.

    `values` is (rows,), `errors` (rows, 2) and `replicates` (rows, groups and folds, 1).
    """
    extra = np.maximum(errors**2 - _by_kind(replicates**2)[:, :, 0], 0)
    shares = weights / weights.sum()
    sampling, background = _by_kind(np.tensordot(shares, replicates, 1) ** 2)[:, 0]
    moments = Moments.of(values, weights)
    size = effective_size(weights)
    # One row shows no spread, so its error is taken to be as large as its value.
    spread = moments.variance / (1 - 1 / size) if size > 1 + 1e-9 else moments.mean**2
    sampling += shares**2 @ extra[:, 0] + (1 - share_of_file) * spread / size
    background += (shares @ np.sqrt(extra[:, 1])) ** 2
    return float(np.sqrt(sampling)), float(np.sqrt(background))


class MeanSize:
    """The mean absolute value over rows, or the `signed` mean, gathered chunk by chunk."""

    def __init__(self, features: int, signed: bool = False) -> None:
        self._signed = signed
        self._replicates = np.zeros((GROUPS + FOLDS, features))
        self._independent, self._shared = np.zeros(features), np.zeros((2, features))
        self._sums, self._counts = np.zeros((GROUPS, features)), np.zeros(GROUPS)

    def add(self, figures: Figures, records: Records) -> None:
        """`figures` are (records, features)."""
        group, weights = (
            scramble(~records.row.astype(np.uint64)) % np.uint64(GROUPS),
            weights_of(records),
        )
        member = (group == np.arange(GROUPS, dtype=np.uint64)[:, None]) * weights
        signs = np.ones(figures.values.shape) if self._signed else np.sign(figures.values)
        self._sums += member @ (signs * figures.values)
        self._counts += member.sum(axis=1)
        if not figures.replicates.size:
            return
        self._replicates += np.einsum("np,ngp->gp", signs * weights[:, None], figures.replicates)
        self._independent += weights**2 @ figures.extra[:, 0]
        self._shared[1] += weights @ np.sqrt(figures.extra[:, 1])
        if self._signed:
            return
        # Near 0, noise adds to an absolute value on average, and more rows do not shrink that.
        variances = _by_kind(figures.replicates**2) + figures.extra
        with np.errstate(divide="ignore", invalid="ignore"):
            near = np.nan_to_num(np.exp(-0.5 * figures.values**2 / variances.sum(axis=1)))
        self._shared += _NOISE_IN_SIZES * np.tensordot(
            weights, np.sqrt(variances) * near[:, None], 1
        )

    def result(self, share_of_file: float) -> Figures:
        """If the rows are only a share of the file, their choice counts as sampling error."""
        size = self._counts.sum()
        values, replicates = self._sums.sum(axis=0) / size, self._replicates / size
        scale = np.sqrt((1 - share_of_file) * GROUPS / (GROUPS - 1)) / size
        replicates[:GROUPS] += scale * (self._sums - self._counts[:, None] * values)
        extra = (self._shared / size) ** 2
        extra[0] += self._independent / size**2
        return Figures(values, replicates, extra)
