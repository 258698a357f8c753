"""A link over a sum: rates beside shap, and one row as a whole command."""

from functools import partial

import numpy as np
import pandas as pd
import xgboost
from link_cases import link_cases, same_terms, with_shap
from measuring import print_header, print_row, timed
from processes import Worker

ROWS, SLOW_ROWS, PORTABLE_ROWS = 5000, 32, 2000


def rates(cases):
    """The times include set-up."""
    usual, portable = Worker(), Worker(NUMBA_CPU_NAME="generic")
    print_header("Milliseconds a row", "shap", "xplain", "Portable", "By default")
    for case in cases:
        rows = case.frame.sample(ROWS, replace=True, random_state=1)
        background, terms = same_terms(case)
        for worker in (usual, portable) if case is cases[0] else ():  # Compiling is timed apart.
            worker.explain(case.model, rows[:300], background)
        seconds, values = timed(partial(with_shap, case, rows[:SLOW_ROWS], background))
        times = (
            usual.explain(case.model, rows, background, **terms)[0] / ROWS,
            portable.explain(case.model, rows[:PORTABLE_ROWS], background, **terms)[0]
            / PORTABLE_ROWS,
            usual.explain(case.model, rows, case.frame)[0] / ROWS,
        )
        theirs = None if values is None else seconds * 1e3 / SLOW_ROWS
        print_row(case.name, theirs, *(1e3 * each for each in times))
    print(f"\nPeak memory {usual.explain(case.model, rows[:1], background)[2]:.0f} MB")


def memory():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 100))).add_prefix("x")
    model = xgboost.XGBClassifier(n_jobs=1, max_depth=4)
    some = frame[:10_000]
    model.fit(some, some @ (0.9 ** np.arange(100)) + some.x0 * some.x1 > 0)
    seconds, _, peak = Worker().explain(model, frame[:1000], frame)
    print(f"\n1,000 rows against 100,000 of 100 features: {seconds:.1f} s, peak {peak:.0f} MB")


def main(folder):
    cases = list(link_cases(folder))
    rates(cases)
    memory()
