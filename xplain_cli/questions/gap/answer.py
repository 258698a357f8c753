"""The answer to `gap`: the difference between two groups of rows, split among the features.

The difference is in the mean prediction, or in a score such as log loss.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.records import SCHEMA
from xplain_cli.games.metrics import Metric
from xplain_cli.questions.gap.rates import Ratio
from xplain_cli.questions.gap.tables import ColumnChange
from xplain_cli.runtime.selection import Threshold


class Group(NamedTuple):
    """The figures for one of the two groups of rows."""

    name: str
    rows: int
    mean_prediction: float | None  # None for a score over many classes
    score: float | None  # None without a target; NaN if there are too few outcomes for one
    share_past: float | None  # the share of predictions past the threshold, if there is one

    @property
    def level(self) -> float:
        """The figure whose difference is explained: any score, and else the mean prediction."""
        level = self.mean_prediction if self.score is None else self.score
        return float(level or 0)


class Share(NamedTuple):
    """One line of a gap: a feature, several features together, or the base rate."""

    feature: str
    contribution: float  # to the gap
    std_error: float  # of the estimate, for these very rows
    population_error: float  # if the rows were drawn again
    # How far the feature's Shapley values moved, in standard deviations of A's predictions.
    shift: float | None = None
    shift_error: float | None = None
    association: float | None = None  # with the column whose levels are compared
    changes: tuple[ColumnChange, ...] = ()  # in the feature's own values

    def margin(self, z: float) -> float:
        """The contribution's ± from both errors together, at `z` standard errors."""
        return z * float(np.hypot(self.std_error, self.population_error))


@dataclass(frozen=True)
class Gap:
    """The gap from group A to group B, for one class."""

    class_: str | None
    scale: str
    groups: tuple[Group, Group]  # A and B
    shares: list[Share]  # one for each feature, largest first
    tails: list[Share]  # entry t is the sum of `shares[t:]`, with their largest shift
    metric: Metric | None  # None for a gap in the mean prediction
    base_rate: Share | None  # the change in a constant prediction's score
    threshold: Threshold | None
    limit: float | None  # the largest shift that passes the check
    by: str | None  # the column whose levels the groups are
    weighted_by: str | None
    gap_error: float  # the standard error of drawing both groups again; NaN if one is a single row
    ratio: Ratio | None  # B's share past the threshold over A's, unless A's is 0
    # A's share over B's. It is given only where nothing but their spelling made A the reference.
    inverse_ratio: Ratio | None

    @property
    def gap(self) -> float:
        """B's level less A's."""
        group_a, group_b = self.groups
        return group_b.level - group_a.level

    @property
    def lacks_outcomes(self) -> bool:
        """Whether a group has no score. The gap and its shares are then NaN, but shifts are not."""
        return math.isnan(self.gap)

    @property
    def most_shifted(self) -> Share:
        return max(self.shares, key=lambda share: share.shift or 0)

    @property
    def passed(self) -> bool:
        """Whether no shift is above the limit."""
        return self.limit is None or (self.most_shifted.shift or 0) <= self.limit

    def largest(self, top: int | None) -> list[Share]:
        """The `top` largest shares and then the rest as one line, or all of them for None."""
        return self.shares if top is None else self.shares[:top] + self.tails[top : top + 1]

    def lines(self, top: int | None) -> list[Share]:
        """The lines that add up to the gap: any base rate, and then `largest(top)`."""
        # A constant's AUC never changes, so a gap in AUC has no base rate to show.
        is_gap_in_loss = self.metric is not None and not self.metric.is_auc
        if self.base_rate and is_gap_in_loss and not self.lacks_outcomes:
            return [self.base_rate, *self.largest(top)]
        return list(self.largest(top))

    def _share_fields(self, share: Share) -> dict[str, Any]:
        """What JSON and data frames show of a share."""
        fields = share._asdict()
        del fields["changes"]
        if not self.by:
            del fields["association"]
        return fields

    def _group_fields(self, group: Group) -> dict[str, Any]:
        fields = group._asdict()
        if not self.metric:
            del fields["score"]
        if not self.threshold:
            del fields["share_past"]
        return fields

    def to_json(self, top: int | None) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "schema": SCHEMA,
            "class": self.class_,
            "scale": self.scale,
            "groups": [self._group_fields(group) for group in self.groups],
            "gap": self.gap,
            "gap_error": self.gap_error,
            "contributions": [self._share_fields(share) for share in self.largest(top)],
        }
        if self.metric and self.base_rate:
            fields["metric"] = self.metric.name
            fields["base_rate"] = self.base_rate.contribution
        if self.threshold:
            fields["share_ratio"] = self.ratio.value if self.ratio else None
            fields["share_ratio_low"] = self.ratio.low if self.ratio else None
            fields["share_ratio_high"] = self.ratio.high if self.ratio else None
        if self.limit is not None:
            fields["passed"] = self.passed
        return fields

    def to_frame(self) -> pd.DataFrame:
        group_a, group_b = self.groups
        labels = {"a": group_a.name, "b": group_b.name, "class": self.class_}
        return pd.DataFrame([labels | self._share_fields(share) for share in self.lines(None)])
