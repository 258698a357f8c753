"""A link over a sum: each tool's error against true values, and the share that intervals hold."""

import numpy as np
from link_cases import link_cases, same_terms, with_shap
from measuring import print_header, print_row

import xplain_cli

ROWS, SEEDS, TRUE_EVALUATIONS = 12, 8, 300_000


def main(folder):
    titles = ("shap", "xplain", "The true values' own", "Intervals hold")
    print_header("A row's worst error, as a share of that allowed", *titles)
    for case in link_cases(folder):
        rows, (background, terms) = case.frame.sample(ROWS, random_state=1), same_terms(case)
        given = (case.model, rows, background)
        # With a fixed budget the model-agnostic sampler runs, on the model's own predict.
        budget = {"error": 0, "max_evals": TRUE_EVALUATIONS, "method": "sample", "jobs": 1}
        truth = xplain_cli.explain(*given, **terms | budget)
        runs = [xplain_cli.explain(*given, **terms, seed=seed, jobs=1) for seed in range(SEEDS)]

        def worst(errors, allowed=terms["error"]):
            return f"{np.mean(np.abs(errors).max(axis=-1)) / allowed:.2f}"

        gaps = np.array([run.contributions - truth.contributions for run in runs])
        errors = np.array([run.std_errors for run in runs])
        held = np.abs(gaps) <= 1.96 * np.hypot(errors, truth.std_errors)
        theirs = with_shap(case, rows, background)
        print_row(
            case.name,
            None if theirs is None else worst(theirs - truth.contributions),
            worst(gaps),
            worst(truth.std_errors),
            f"{held[errors > 0].mean():.1%}",
        )
