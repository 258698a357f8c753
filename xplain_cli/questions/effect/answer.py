"""The answer to `effect`: the mean of the rows' own curves, and the rows that go the wrong way.

Partial dependence is Friedman's (2001), and accumulated local effects are Apley and Zhu's (2020).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.records import SCHEMA, as_text


class Point(NamedTuple):
    """The predictions when every row is given one value of the feature."""

    value: Any
    partial_dependence: float  # their mean
    std_error: float  # from taking a sample of the rows
    accumulated_effect: float | None  # None for a level or a blank, which has no neighbours
    low: float  # their 5th percentile
    high: float  # and their 95th


class WorstStep(NamedTuple):
    """The largest move of a row's prediction against the expected direction."""

    row: int
    start: Any  # the feature's value before the step
    end: Any  # and after it
    change: float  # in the prediction

    def to_json(self) -> dict[str, Any]:
        return {"row": self.row, "from": self.start, "to": self.end, "change": self.change}


class Violations(NamedTuple):
    """The result of checking that every row's prediction moves in the expected direction."""

    expected: str  # "increasing" or "decreasing"
    rows: int  # how many move the wrong way somewhere
    share: float  # their share of the table's weight
    worst: WorstStep | None
    values: int  # how many were tried
    is_proof: bool  # They cover every split of the trees.
    rows_checked: int  # the whole table, even where the curve rests on a sample

    @property
    def passed(self) -> bool:
        return self.rows == 0

    def to_json(self) -> dict[str, Any]:
        worst = self.worst.to_json() if self.worst else None
        return {"rows": self.rows, "share": self.share, "worst": worst, "proof": self.is_proof}


@dataclass(frozen=True)
class Effect:
    """How one class's prediction moves with one feature, while the others stay as they are."""

    class_: str | None
    scale: str
    feature: str
    rows: int  # that the curve rests on
    rows_in_file: int
    weighted_by: str | None
    points: list[Point]  # first any numbers or dates, rising, and then levels or a blank
    axis: pd.Series  # the values of those first points
    mean_prediction: float  # with the rows' real values
    examples: FloatArray  # (rows, points) a few rows' own curves
    violations: Violations | None  # if a direction is expected

    def to_json(self, _top: int | None) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "schema": SCHEMA,
            "class": self.class_,
            "scale": self.scale,
            "rows": self.rows,
            "feature": self.feature,
            "points": [point._asdict() for point in self.points],
        }
        if self.violations:
            fields["violations"] = self.violations.to_json()
            fields["passed"] = self.violations.passed
        return fields

    def to_frame(self) -> pd.DataFrame:
        # The value of a group of columns is a dict.
        values = [
            as_text(point.value) if isinstance(point.value, dict) else point.value
            for point in self.points
        ]
        frame = pd.DataFrame(self.points).assign(value=values)
        frame.insert(0, "class", self.class_)
        return frame
