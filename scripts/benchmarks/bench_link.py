"""A link over a sum: rates against the baseline commit and shap, and one row as a whole command."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import catboost
import joblib
import numpy as np
import pandas as pd
import xgboost
from cases import telco, text_columns
from link_cases import link_cases, same_terms, with_shap
from measuring import geometric_mean, in_turns, print_header, print_row, timed
from versions import BASELINE, ROOT, Version, checkout, environment

ROWS, SLOW_ROWS, PORTABLE_ROWS = 5000, 32, 2000


def rates(cases):
    """xplain's times include set-up. The baseline's, which are for few rows, leave it out."""
    old, new = Version(checkout()), Version(ROOT)
    portable = Version(ROOT, NUMBA_CPU_NAME="generic")
    titles = (BASELINE, "shap", "xplain", "Gain", "Portable", "Gain", "At the new defaults", "Gain")
    print_header("Milliseconds a row", *titles)
    gains = []
    for case in cases:
        rows = case.frame.sample(ROWS, replace=True, random_state=1)
        background, terms = same_terms(case)
        for version in (new, portable) if not gains else ():  # Compiling is timed apart.
            version.explain(case.model, rows[:300], background)

        def each(version, size, table, case=case, rows=rows, **options):
            return version.explain(case.model, rows[:size], table, **options)[0] * 1e3

        each(old, 2, background, **terms)
        slow = each(old, 2 + SLOW_ROWS, background, **terms) - each(old, 2, background, **terms)
        slow /= SLOW_ROWS
        slow_default = (each(old, 2 + SLOW_ROWS, case.frame) - each(old, 2, case.frame)) / SLOW_ROWS
        seconds, values = timed(partial(with_shap, case, rows[:SLOW_ROWS], background))
        times = (
            each(new, ROWS, background, **terms) / ROWS,
            each(portable, PORTABLE_ROWS, background, **terms) / PORTABLE_ROWS,
            each(new, ROWS, case.frame) / ROWS,
        )
        gains.append(np.array([slow, slow, slow_default]) / times)
        cells = (
            cell
            for pair in zip(times, gains[-1], strict=True)
            for cell in (pair[0], f"{pair[1]:.0f}×")
        )
        print_row(case.name, slow, None if values is None else seconds * 1e3 / SLOW_ROWS, *cells)
    means = [f"{geometric_mean(column):.0f}×" for column in np.transpose(gains)]
    print_row("Geometric mean", "", "", "", means[0], "", means[1], "", means[2])
    print(f"\nPeak memory {new.explain(case.model, rows[:1], background)[2]:.0f} MB")


def memory():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 100))).add_prefix("x")
    model = xgboost.XGBClassifier(n_jobs=1, max_depth=4)
    some = frame[:10_000]
    model.fit(some, some @ (0.9 ** np.arange(100)) + some.x0 * some.x1 > 0)
    seconds, _, peak = Version(ROOT).explain(model, frame[:1000], frame)
    print(f"\n1,000 rows against 100,000 of 100 features: {seconds:.1f} s, peak {peak:.0f} MB")


def counters(folder):
    """CatBoost's counters that combine columns need the general sampler."""
    frame, target = telco(folder)
    print_header("CatBoost, 200 trees, Telco's text columns", "Milliseconds a row")
    new = Version(ROOT)
    for most, size in ((1, 2000), (4, 40)):
        settings = {"max_ctr_complexity": most, "verbose": 0, "allow_writing_files": False}
        model = catboost.CatBoostClassifier(200, cat_features=text_columns(frame), **settings)
        new.explain(model.fit(frame, target), frame[: size // 10], frame)
        seconds = new.explain(model, frame[:size], frame)[0]
        print_row(f"`max_ctr_complexity={most}`, {size:,} rows", seconds * 1e3 / size)


def one_row(cases):
    print_header("Seconds for `explain --row 5`", BASELINE, "xplain")
    with tempfile.TemporaryDirectory() as name:
        model, data = Path(name, "model.pkl"), Path(name, "data.csv")
        command = [sys.executable, "-m", "xplain_cli", "explain", model, data, "--row", "5"]
        run = partial(subprocess.run, command, cwd=name, check=True, capture_output=True)
        settings = (
            environment(checkout()),
            environment(ROOT),
        )
        for each in settings:  # Compiling is timed apart.
            joblib.dump(cases[0].model, model)
            cases[0].frame.to_csv(data, index=False)
            run(env=each)
        for case in cases:
            joblib.dump(case.model, model)
            case.frame.to_csv(data, index=False)
            print_row(case.name, *in_turns(1, *(partial(run, env=each) for each in settings)))


def main(folder):
    cases = list(link_cases(folder))
    rates(cases)
    memory()
    counters(folder)
    one_row(cases)
