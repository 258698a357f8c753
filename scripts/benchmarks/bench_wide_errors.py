"""A wide sum and a head: the share of true values that the intervals hold."""

import numpy as np
from measuring import print_header, print_row
from wide_cases import wide_cases

from xplain_cli import Explainer

ROWS, BACKGROUND, SEEDS = 6, 60, 8


def coverage(case, rows):
    """The true values are enumerated on the model's own predict, against a few rows."""
    # Telco's alike columns play as one, so that every coalition can be afforded.
    group = {
        "online": "Online*",
        "streaming": "Streaming*",
        "home": ["Partner", "Dependents", "gender"],
    }
    group["support"] = ["DeviceProtection", "TechSupport"]
    background = case.frame.sample(BACKGROUND, random_state=2)
    options = {"group": group, "accept": "all"}
    truth = (
        Explainer(case.model, background, method="enumerate", **options).explain(rows).contributions
    )
    runs = [
        Explainer(case.model, background, method="sample", seed=seed, **options).explain(rows)
        for seed in range(SEEDS)
    ]
    held = np.array([np.abs(run.contributions - truth) <= 1.96 * run.std_errors for run in runs])
    return held[np.array([run.std_errors for run in runs]) > 0].mean()


def main(folder):
    print_header("Model", "Intervals hold")
    for case in wide_cases(folder):
        print_row(case.name, f"{coverage(case, case.frame.sample(ROWS, random_state=0)):.1%}")
