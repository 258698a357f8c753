"""The share of true values that the 95% intervals hold."""

import numpy as np
from measuring import print_header, print_row
from sampled import ROUNDING, problems

SETTINGS = {
    "Default error, stopping early": ({}, 20),
    "10,000 rows": ({"error": 0, "max_evals": 10_000}, 12),
    "50,000 rows": ({"error": 0, "max_evals": 50_000}, 6),
}


def held(problem, options, seeds):
    """Values that are reported as exact, and are, say nothing of the intervals."""
    hits = []
    for seed in range(100, 100 + seeds):
        found = problem.explain(seed=seed, **options)
        widths = np.where(found.std_errors > 0, 1.96 * found.std_errors, ROUNDING)
        inside = np.abs(found.contributions - problem.truth) <= widths
        hits += inside[(found.std_errors > 0) | ~inside].tolist()
    return f"{np.mean(hits):.1%}" if hits else "exact"


def main(folder):
    print_header("Model (features)", *SETTINGS)
    for problem in problems(folder):
        print_row(problem.name, *(held(problem, *setting) for setting in SETTINGS.values()))
