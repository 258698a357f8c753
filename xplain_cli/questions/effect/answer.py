"""The answer to `effect`: the mean of the rows' own curves, and the rows that go the wrong way.

Partial dependence is Friedman's (2001), and accumulated local effects are Apley and Zhu's (2020).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.records import SCHEMA, as_text


class Point(NamedTuple):
    value: Any
    partial_dependence: float
    std_error: float  # from taking a sample of the rows
    accumulated_effect: float | None  # None for a level or a blank, which has no neighbours
    low: float
    high: float


class Worst(NamedTuple):
    row: int
    start: Any
    end: Any
    change: float


class Violations(NamedTuple):
    expected: str
    rows: int
    share: float
    worst: Worst | None
    values: int  # how many were tried
    is_proof: bool  # They cover every split of the trees.
    rows_checked: int  # the whole table, even where the curve rests on a sample

    @property
    def passed(self) -> bool:
        return self.rows == 0

    def to_json(self) -> dict[str, Any]:
        worst = self.worst and dict(zip(("row", "from", "to", "change"), self.worst, strict=True))
        return {"rows": self.rows, "share": self.share, "worst": worst, "proof": self.is_proof}


@dataclass(frozen=True)
class Effect:
    class_: str | None
    scale: str
    feature: str
    rows: int
    rows_in_file: int
    weighted_by: str | None
    points: list[Point]
    axis: pd.Series  # the values of the first points, which are in order
    mean_prediction: float
    examples: Array  # (rows, points) a few rows' own curves
    violations: Violations | None

    def to_json(self, _top: int | None) -> dict[str, Any]:
        found: dict[str, Any] = {
            "schema": SCHEMA,
            "class": self.class_,
            "scale": self.scale,
            "rows": self.rows,
        }
        found |= {"feature": self.feature, "points": [each._asdict() for each in self.points]}
        if self.violations:
            found |= {"violations": self.violations.to_json(), "passed": self.violations.passed}
        return found

    def to_frame(self) -> pd.DataFrame:
        values = [as_text(p.value) if isinstance(p.value, dict) else p.value for p in self.points]
        frame = pd.DataFrame(self.points).assign(value=values)
        frame.insert(0, "class", self.class_)
        return frame
