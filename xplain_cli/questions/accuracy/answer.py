"""The answer to `accuracy`: the score, each feature's share of the gain, and the weak segments."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from xplain_cli.core.setting import Setting
from xplain_cli.games.metrics import Metric
from xplain_cli.questions.accuracy.calibration import MeanCalibration
from xplain_cli.questions.accuracy.leaks import Leak
from xplain_cli.questions.accuracy.segments import Segment


class Gain(NamedTuple):
    """A feature's part in how much better the model scores than its own mean prediction."""

    feature: str
    gain: float  # positive if the feature helps
    std_error: float  # of the estimate, for these very rows
    population_error: float  # if the rows were drawn again
    within_error: bool  # The gain is not significantly different from 0.
    possible_leak: bool


@dataclass(frozen=True)
class Accuracy:
    """How well a model predicts a table's outcomes, thanks to which features, and where not."""

    setting: Setting
    metric: Metric
    target: str
    score: float
    score_error: float  # if the rows were drawn again
    constant_score: float  # of the best constant
    baseline_score: float  # of giving every row the model's mean prediction
    auc: float | None  # if the outcomes are classes
    calibration: MeanCalibration | None  # None where the predictions only rank
    rows: int  # that are scored
    blank_rows: int  # left out for having no outcome
    gain_metric: Metric  # AUC where the model only ranks well, and otherwise `metric`
    gains: list[Gain]  # largest in size first
    tails: list[Gain]  # entry t is the sum of `gains[t:]`
    leaks: list[Leak]
    segments: list[Segment]
    is_recalibrated: bool  # The segments' expected scores allow for the model's miscalibration.

    @property
    def baseline_gain(self) -> float:
        """The baseline's gain over the best constant, which is 0 or less.

        With the features' gains, it adds up to the model's gain over that constant.
        """
        if self.gain_metric.is_auc:  # Every constant has an AUC of a half.
            return 0.0
        return self.constant_score - self.baseline_score

    def largest(self, top: int | None) -> list[Gain]:
        """The largest in size, from the most helpful down, and then the rest as one line."""
        shown = sorted(self.gains[:top], key=lambda line: -line.gain)
        return shown + self.tails[len(shown) : len(shown) + 1]

    def to_json(self, top: int | None) -> dict[str, Any]:
        return {
            **self.setting.to_json(),
            "metric": self.metric.name,
            "score": self.score,
            "score_error": self.score_error,
            "constant_score": self.constant_score,
            "baseline_score": self.baseline_score,
            "auc": self.auc,
            "calibration": self.calibration.to_json() if self.calibration else None,
            "rows": self.rows,
            "blank_rows": self.blank_rows,
            "gain_metric": self.gain_metric.name,
            "features": [line._asdict() for line in self.largest(top)],
            "weak_segments": [
                {**segment._asdict(), "rows_scored": segment.rows} for segment in self.segments
            ],
        }

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.largest(None))
