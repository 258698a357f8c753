"""What the sampling benchmarks share: the cases, with their exact values."""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
from cases import Case, sampling_cases

import xplain_cli

ROWS, BACKGROUND = 5, 100
ROUNDING = 1e-7  # The true values are only this good, since XGBoost predicts in float32.


@dataclass
class Problem:
    case: Case
    rows: pd.DataFrame
    background: pd.DataFrame

    def __post_init__(self):
        self.name = f"{self.case.name} ({self.rows.shape[1]})"

    @cached_property
    def default_error(self):
        scores, own = self.case.predict(self.background), self.case.predict(self.rows)
        spread = np.maximum(scores.max(), own) - np.minimum(scores.min(), own)
        return np.minimum(0.005 * spread, 0.05 * np.abs(self.truth).max(axis=1))

    @cached_property
    def truth(self):
        return self.explain(method="exact", max_evals=10**9).contributions

    def explain(self, **options):
        case = self.case
        settings = {"raw": case.raw, "class_": case.class_, "jobs": 1, "method": "sample"}
        return xplain_cli.explain(case.model, self.rows, self.background, **settings | options)

    def prepared(self):
        """A function that explains the rows, with the model and background set up beforehand."""
        case = self.case
        settings = {"raw": case.raw, "class_": case.class_, "jobs": 1, "method": "sample"}
        return partial(
            xplain_cli.Explainer(case.model, self.background, **settings).explain, self.rows
        )

    def rmse(self, values):
        return float(np.sqrt(np.mean((np.asarray(values) - self.truth) ** 2)))


@cache
def problems(folder):
    return [Problem(case, *case.split(ROWS, BACKGROUND)) for case in sampling_cases(folder)]
