"""What the sampling benchmarks share: the cases, with their exact values."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
from cases import Case, sampling_cases

import xplain_cli
from xplain_cli.options import Options
from xplain_cli.runtime.job import Job, open_model

ROWS, BACKGROUND = 5, 100
ROUNDING = 1e-7  # The true values are only this good, since XGBoost predicts in float32.


@dataclass
class Problem:
    case: Case
    rows: pd.DataFrame
    background: pd.DataFrame

    def __post_init__(self):
        self.name = f"{self.case.name} ({self.rows.shape[1]})"
        scores, own = self.case.predict(self.background), self.case.predict(self.rows)
        spread = np.maximum(scores.max(), own) - np.minimum(scores.min(), own)
        self.default_error = 0.005 * spread

    @cached_property
    def truth(self):
        return self.explain(method="exact", max_evals=10**9).contributions

    def explain(self, **options):
        case = self.case
        settings = {"raw": case.raw, "class_": case.class_, "jobs": 1, "method": "sample"}
        return xplain_cli.explain(case.model, self.rows, self.background, **settings | options)

    @contextmanager
    def set_up(self):
        """The explainer, and the rows and ids as it takes them."""
        case = self.case
        class_ = None if case.class_ is None else str(case.class_)
        options = Options(
            raw=case.raw, class_=class_, method="sample", jobs=1, background_size="all"
        )
        with ExitStack() as cleanup:
            model = open_model(case.model, options)
            job = Job([model], self.rows, self.background, options, cleanup).prepare()
            rows = job.table.head
            yield job.engine, rows.frames[0], rows.ids

    def rmse(self, values):
        return float(np.sqrt(np.mean((np.asarray(values) - self.truth) ** 2)))


@cache
def problems(folder):
    return [Problem(case, *case.split(ROWS, BACKGROUND)) for case in sampling_cases(folder)]


def geometric_mean(ratios):
    return float(np.exp(np.mean(np.log(ratios))))
