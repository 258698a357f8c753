"""A wide sum and a head: rates beside the general sampler, and whole files."""

import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import joblib
import numpy as np
from bench_batches import measure
from measuring import geometric_mean, print_header, print_row, timed
from wide_cases import wide_cases

from xplain_cli import Explainer

SECONDS = 4


def in_general(model, background, **options):
    """An explainer that is kept from reading the model's form."""
    with patch("xplain_cli.engine.read_sums", return_value=None):
        return Explainer(model, background, **options)


def milliseconds(explainer, rows, first):
    """For each row, over as many as take a few seconds."""
    explainer.explain(rows[:2])
    seconds, _ = timed(partial(explainer.explain, rows[:first]))
    size = int(np.clip(first * SECONDS / seconds, first, len(rows)))
    return 1e3 * timed(partial(explainer.explain, rows[:size]))[0] / size


def main(folder):
    titles = (
        "General sampler",
        "xplain",
        "Gain",
        "The file, s",
        "Peak memory, MB",
    )
    print_header("Milliseconds a row", *titles)
    gains = []
    for case in wide_cases(folder):
        rows = case.frame.sample(frac=1, random_state=0)
        fast = milliseconds(Explainer(case.model, case.frame, jobs=1), rows, 32)
        slow = milliseconds(in_general(case.model, case.frame, jobs=1), rows, 4)
        gains.append(slow / fast)
        whole = (None, None)
        if fast < 30:
            with tempfile.TemporaryDirectory() as name:
                model, data, out = (
                    Path(name, each) for each in ("model.pkl", "data.csv", "out.csv")
                )
                joblib.dump(case.model, model)
                case.frame.to_csv(data, index=False)
                whole = measure("batch", model, data, "-o", out)
        print_row(case.name, slow, fast, f"{gains[-1]:.0f}×", *whole)
    print_row("Geometric mean", "", "", f"{geometric_mean(gains):.0f}×", "", "")
