"""The answer to `accuracy`: the score, each feature's share of the gain, and the weak segments."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.setting import Setting
from xplain_cli.games.metrics import Metric
from xplain_cli.questions.accuracy.segments import Segment


class Gain(NamedTuple):
    feature: str
    gain: float
    std_error: float
    population_error: float
    within_error: bool
    possible_leak: bool

    def margin(self, z: float) -> float:
        return z * float(np.hypot(self.std_error, self.population_error))


@dataclass(frozen=True)
class Accuracy:
    setting: Setting
    metric: Metric
    target: str
    score: float
    score_error: float  # if the rows were drawn again
    constant_score: float
    rows: int
    blank_rows: int
    gains: list[Gain]  # largest in size first
    tails: list[Gain]  # entry t is the sum of `gains[t:]`
    segments: list[Segment]

    def largest(self, top: int | None) -> list[Gain]:
        """The largest in size, from the most helpful down, and then the rest as one line."""
        shown = sorted(self.gains[:top], key=lambda each: -each.gain)
        return shown + self.tails[len(shown) : len(shown) + 1]

    def to_json(self, top: int | None) -> dict[str, Any]:
        return {
            **self.setting.to_json(),
            "metric": self.metric.name,
            "score": self.score,
            "score_error": self.score_error,
            "constant_score": self.constant_score,
            "rows": self.rows,
            "blank_rows": self.blank_rows,
            "features": [each._asdict() for each in self.largest(top)],
            "weak_segments": [each._asdict() for each in self.segments],
        }

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.largest(None))
