"""One feature up close: its contribution against its value, and what accounts for the spread.

The spread is what is left of the contributions once the feature's own value is allowed for: the
residuals from a line through each narrow band of values. Another feature accounts for the share of
their variance that lies between the cells of (this feature's bucket of values, that feature's),
adjusted for the number of cells as R² is.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray, quantiles
from xplain_cli.core.records import Records, replicates_of, weights_of
from xplain_cli.core.setting import Setting
from xplain_cli.questions import RowCount
from xplain_cli.questions.buckets import as_numbers, bucket, stand_in
from xplain_cli.questions.summary.answer import ClassSummary, Summary, summarise
from xplain_cli.questions.totals import mean_errors
from xplain_cli.runtime.job import Job

# These two bound the time spent on choosing a feature to colour by.
_ROWS_COMPARED = 3_000
_MOST_CANDIDATES = 60
_ROWS_IN_A_BAND = 20  # A line is fitted through each run of so many rows, in order of value.
_LEAST_SHARE = 0.05  # A feature that accounts for less of the spread is not chosen.
_LEAST_SPREAD = 1e-3  # Residuals with a smaller share of the variance count as no spread.


@dataclass(frozen=True)
class ValueEffect:
    """The contributions of the rows in one bucket of the feature's values."""

    value: str
    rows: int
    mean_contribution: float
    std_error: float
    background_error: float
    low: float  # the 5th percentile of the contributions
    high: float  # the 95th


@dataclass(frozen=True)
class Dependence:
    """One feature's contributions against its values, for one class."""

    summary: Summary  # whose setting names this class
    sample: Records
    feature: int  # its position
    color: int | None  # the position of the feature to colour by
    color_share: float  # the share of the spread that this other feature accounts for
    by_value: list[ValueEffect]

    @property
    def setting(self) -> Setting:
        return self.summary.setting

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"class": self.setting.class_, **asdict(effect)} for effect in self.by_value
        )

    def to_json(self, _top: int | None) -> dict[str, Any]:
        names = self.sample.features
        return {
            **self.setting.to_json(),
            "rows": len(self.sample),
            "feature": names[self.feature],
            "color": None if self.color is None else names[self.color],
            "color_share": self.color_share,
            "by_value": [asdict(effect) for effect in self.by_value],
        }


def dependence(job: Job, asked: RowCount, feature: str, color: str | None) -> list[Dependence]:
    """Explain the rows, and give one feature's dependence for each class that `summary` shows."""
    players = job.engine.game.players
    index = players.named(feature, "feature")
    given = None if color is None else players.named(color, "color")
    return dependence_in(summarise(job, asked, index), index, given)


def dependence_in(summary: Summary, index: int, given: int | None) -> list[Dependence]:
    """For each class of the summary, the feature at `index` coloured by the `given` one.

    With none given, the colour is the feature that accounts for most of the spread.
    """
    results = []
    spread = Spread(summary.classes[0].sample)
    for of_class in summary.classes:
        if given is None:
            color, share = spread.best(of_class, index)
        else:
            color = given
            (share,) = spread.shares(of_class, index, [given])
        sample = of_class.sample
        setting = replace(summary.setting, class_=of_class.class_)
        of_sample = replace(summary, setting=setting, rows=len(sample))
        by_value = _by_value(sample, index, len(sample) / summary.rows_in_file)
        results.append(Dependence(of_sample, sample, index, color, share, by_value))
    return results


def _by_value(sample: Records, feature: int, share_of_file: float) -> list[ValueEffect]:
    """The feature's contributions in each bucket of its values: deciles, or levels."""
    names, codes = bucket(sample.values.iloc[:, feature], 10, sample._weights)
    contributions = sample.contributions[:, feature]
    replicates = replicates_of(sample)[:, :, :1]  # `summarise` kept only this feature's.
    errors = np.column_stack([sample.std_errors[:, feature], sample.background_errors[:, feature]])
    weights = weights_of(sample)
    effects = []
    for code, name in enumerate(names):
        inside = codes == code
        std_error, background_error = mean_errors(
            contributions[inside],
            errors[inside],
            replicates[inside],
            weights[inside],
            share_of_file,
        )
        low, high = quantiles(contributions[inside], weights[inside], [0.05, 0.95])
        effect = ValueEffect(
            value=name,
            rows=int(inside.sum()),
            mean_contribution=float(np.average(contributions[inside], weights=weights[inside])),
            std_error=float(std_error),
            background_error=float(background_error),
            low=float(low),
            high=float(high),
        )
        effects.append(effect)
    return effects


class Partner(NamedTuple):
    """The feature that accounts for most of another's spread."""

    feature: int | None  # None if none accounts for much
    share: float


class Spread:
    """Says which features account for the spread in another's contributions."""

    def __init__(self, sample: Records) -> None:
        self._rows = np.random.default_rng(0).permutation(len(sample))[:_ROWS_COMPARED]
        self._values = sample.values.iloc[self._rows]
        self._weights = weights_of(sample)[self._rows]
        self._buckets = []  # for each feature, each row's quintile or level
        for _, cells in self._values.items():
            _, codes = bucket(cells, 5, self._weights)
            self._buckets.append(codes)

    def best(self, of_class: ClassSummary, feature: int) -> Partner:
        """Of the class's leading features, the one that accounts for most of this one's spread."""
        others = [other for other in of_class.ranked[:_MOST_CANDIDATES] if other != feature]
        shares = self.shares(of_class, feature, others)
        if max(shares, default=0) < _LEAST_SHARE:
            return Partner(None, 0.0)
        return Partner(others[int(np.argmax(shares))], max(shares))

    def shares(self, of_class: ClassSummary, feature: int, others: Sequence[int]) -> list[float]:
        """The share of the feature's spread, from 0 to 1, that each of `others` accounts for."""
        contributions = of_class.sample.contributions[self._rows, feature]
        residuals = self._residuals(contributions, feature)
        if residuals.var() <= _LEAST_SPREAD * contributions.var() or not np.ptp(contributions):
            return [0.0] * len(others)
        return [self._adjusted_r_squared(residuals, feature, other) for other in others]

    def _adjusted_r_squared(self, residuals: FloatArray, feature: int, other: int) -> float:
        """How well the two features' buckets, crossed, predict the residuals. It is at least 0."""
        cells = self._buckets[feature] * (self._buckets[other].max() + 1) + self._buckets[other]
        degrees_of_freedom = len(residuals) - np.count_nonzero(np.bincount(cells))
        if not degrees_of_freedom:
            return 0.0
        within = self._weights @ self._centred(residuals, cells) ** 2 / degrees_of_freedom
        total = self._weights @ residuals**2
        return max(0.0, float(1 - within * (len(residuals) - 1) / total))

    def _residuals(self, contributions: FloatArray, feature: int) -> FloatArray:
        """The (rows,) contributions, less what the feature's own value predicts.

        That is each level's mean, or for numbers and dates a weighted line through each band.
        """
        cells = stand_in(self._values.iloc[:, feature])
        numbers = as_numbers(cells)
        if numbers is None and cells.dtype.kind != "M":
            levels, _ = pd.factorize(cells.astype(str).fillna(""))
            return self._centred(contributions, levels)
        ranks = cells.infer_objects().rank().to_numpy(float, na_value=np.nan)
        bands = np.nan_to_num(1 + ranks // _ROWS_IN_A_BAND).astype(np.intp)  # Blanks are band 0.
        positions = np.nan_to_num(ranks if numbers is None else numbers, posinf=0, neginf=0)
        x = self._centred(positions, bands)
        y = self._centred(contributions, bands)
        squares = np.bincount(bands, self._weights * x * x)
        slopes = np.bincount(bands, self._weights * x * y) / np.where(squares > 0, squares, 1)
        return np.asarray(y - slopes[bands] * x)

    def _centred(self, values: FloatArray, groups: IndexArray) -> FloatArray:
        """Each value less the weighted mean of its group."""
        totals = np.bincount(groups, self._weights * values)
        masses = np.bincount(groups, self._weights)
        return np.asarray(values - totals[groups] / masses[groups])
