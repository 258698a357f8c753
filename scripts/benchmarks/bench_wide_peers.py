"""A wide sum and a head: time to reach the default error, against other tools."""

from functools import cached_property

from bench_speed import first_close_run
from estimators import PEERS
from measuring import best_of, print_header, print_row
from sampled import BACKGROUND, ROWS, Problem
from wide_cases import wide_cases

LONGEST_SECONDS = 10
# Each library's best in the `accuracy` benchmark, with the likely winner first.
RIVALS = ("shapiq LeverageSHAP", "shap Sampling", "shap Permutation", "lightshap kernel")


class Sampled(Problem):
    @cached_property
    def truth(self):
        """Enumeration would take hours. This error is a tenth of the default one."""
        error = 0.1 * 1.96 * self.explain().std_errors.max(axis=1).min()
        return self.explain(error=error, max_evals=10**8, jobs=None).contributions


def main(folder):
    print_header(
        f"Seconds for {ROWS} rows",
        "xplain",
        "With set-up",
        "Fastest other tool",
        "Its time",
        "Ratio",
    )
    for case in wide_cases(folder):
        problem, times = Sampled(case, *case.split(ROWS, BACKGROUND)), {}
        for name in RIVALS:
            longest = min([LONGEST_SECONDS, *times.values()])
            times[name] = first_close_run(problem, PEERS[name], longest)[0]
        ours = [best_of(2, work)[0] for work in (problem.prepared(), problem.explain)]
        fastest = min(times, key=times.get)
        if times[fastest] < float("inf"):
            print_row(case.name, *ours, fastest, times[fastest], f"{times[fastest] / ours[0]:.0f}×")
        else:
            least = f"over {LONGEST_SECONDS / ours[0]:.0f}×"
            print_row(case.name, *ours, "None", f"over {LONGEST_SECONDS}", least)
