"""RMSE at a fixed number of model rows, against other estimators."""

from unittest.mock import patch

import numpy as np
from estimators import PEERS, CountingGame, within_budget
from measuring import figure, geometric_mean, print_header, print_row
from sampled import ROUNDING, problems

from xplain_cli.models.model import Model

SEEDS = {10_000: (1, 2), 50_000: (1,)}  # by budget
COLUMNS = ("paper", "shap Sampling", "shap Permutation", "shap Kernel", "lightshap", "shapiq")


def ours(problem, budget):
    """The budget covers every row that reaches the model, checks included."""

    def run(max_evals, seed):
        with patch.object(Model, "finish", autospec=True, side_effect=Model.finish) as finish:
            found = problem.explain(error=0, max_evals=max_evals, seed=seed)
        spent = sum(call.args[1].shape[0] for call in finish.call_args_list)
        return found, spent / len(found)

    found, spent = run(budget, 0)
    runs = [run(budget - int(spent - found.evaluations.mean()) - 1, seed) for seed in SEEDS[budget]]
    assert all(spent <= budget for _, spent in runs)
    return problem.rmse([found.contributions for found, _ in runs])


def theirs(problem, budget):
    game, errors = CountingGame(problem.case, problem.rows, problem.background), {}
    for name, peer in PEERS.items():
        if (values := within_budget(peer, game, budget, SEEDS[budget])) is not None:
            errors[name] = problem.rmse(values)
    return errors


def main(folder):
    ratios = []
    for budget in SEEDS:
        print_header(f"RMSE × 10⁴ at {budget:,} rows", "xplain", *COLUMNS, "Ratio")
        for problem in problems(folder):
            error, errors = ours(problem, budget), theirs(problem, budget)
            best = [
                min(
                    (1e4 * e for name, e in errors.items() if name.startswith(column)), default=None
                )
                for column in COLUMNS
            ]
            exact = error < ROUNDING
            ratios += [] if exact else [min(errors.values()) / error]
            ratio = "exact" if exact else f"{ratios[-1]:.1f}×"
            print_row(problem.name, figure(1e4 * error * (not exact)), *best, ratio)
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}, lowest {np.min(ratios):.1f}")
