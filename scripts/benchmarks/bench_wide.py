"""A wide sum and a head: rates beside the general sampler, and whole files."""

import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import joblib
from bench_batches import measure
from cases import one_hot, telco
from measuring import geometric_mean, print_header, print_row, timed
from processes import xplain
from sklearn.ensemble import RandomForestClassifier
from wide_cases import wide_cases

from xplain_cli import Explainer

SECONDS = 4


def in_general(model, background, **options):
    """An explainer that is kept from reading the model's form."""
    with patch("xplain_cli.engine.read_form", return_value=None):
        return Explainer(model, background, **options)


def milliseconds(explainer, rows, first):
    """For each row, over as many as take a few seconds."""
    explainer.explain(rows[:2])
    size = first
    while (seconds := timed(partial(explainer.explain, rows[:size]))[0]) < SECONDS / 2:
        if size == len(rows):
            break
        size = int(min(size * SECONDS / seconds, len(rows)))
    return 1e3 * seconds / size


def rates(folder):
    print_header("Milliseconds a row", "General", "xplain", "Gain")
    gains = []
    for case in wide_cases(folder):
        rows = case.frame.sample(frac=1, random_state=0)
        fast = milliseconds(Explainer(case.model, case.frame, jobs=1), rows, 32)
        slow = milliseconds(in_general(case.model, case.frame, jobs=1), rows, 4)
        gains.append(slow / fast)
        print_row(case.name, slow, fast, f"{gains[-1]:.0f}×")
    print_row("Geometric mean", "", "", f"{geometric_mean(gains):.0f}×")


def whole_files(folder):
    frame, target = wide_cases(folder)[0].frame, telco(folder)[1]
    models = {case.name: case.model for case in wide_cases(folder)[1:]}
    forest = one_hot(frame, RandomForestClassifier(random_state=0))
    models["Default forest"] = forest.fit(frame, target)
    print_header("`batch`, 7,043 rows", "Seconds", "Peak memory, MB", "On one core", "Gain")
    with tempfile.TemporaryDirectory() as name:
        model, data, out = (Path(name, each) for each in ("model.pkl", "data.csv", "out.csv"))
        frame.to_csv(data, index=False)
        for name, fitted in models.items():
            joblib.dump(fitted, model)
            seconds, memory = measure("batch", model, data, "-o", out)
            alone = gain = None
            if 10 < seconds < 60:
                alone = measure("batch", model, data, "-o", out, "--jobs", 1)[0]
                gain = f"{alone / seconds:.1f}×"
            print_row(name, seconds, memory, alone, gain)


def main(folder):
    xplain("compile")
    rates(folder)
    whole_files(folder)
