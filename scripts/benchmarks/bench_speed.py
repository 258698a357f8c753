"""Time to reach the default error, against other tools."""

from functools import partial

import numpy as np
from estimators import PEERS, CountingGame, on_every_row
from measuring import figure, geometric_mean, in_turns, print_header, print_row, timed
from sampled import ROWS, problems

STEP = 1.5
LONGEST_SECONDS = 15
NAMED = ("XGBoost pipeline, Adult", "shap Permutation")  # timed even if it is not the fastest
# The likely winners go first, since each tool stops once it is well behind the best so far.
ORDER = sorted(PEERS, key=lambda name: name not in ("shapiq LeverageSHAP", "shapiq OddSHAP"))


def first_close_run(problem, peer, longest):
    """The peer is told when to stop: only its first run that is close enough is timed.

    Close enough is every value within the default error, on all rows but one.
    Returns the seconds, and a function that repeats the run.
    """
    game, size, runs = CountingGame(problem.case, problem.rows, problem.background), 2000, 0
    while size < 3e6:
        run, size = partial(on_every_row, peer, game, size, 1), int(size * STEP)
        try:
            seconds, (values, _) = timed(run)
        except (ValueError, np.linalg.LinAlgError):  # too few rows for this tool
            continue
        close = np.abs(values - problem.truth).max(axis=1) <= problem.default_error
        if close.sum() >= ROWS - 1:
            return min(seconds, timed(run)[0]), run
        runs += 1
        if seconds > longest and runs > 1:  # The first may include compiling.
            break
    return np.inf, None


def main(folder):
    titles = ("xplain", "With set-up", "Fastest other tool", "Its time", "Ratio", "With set-up")
    print_header(f"Seconds for {ROWS} rows", *titles)
    ratios, notes = [], []
    for problem in problems(folder):
        times, runs = {}, {}
        for name in ORDER:
            longest = min([LONGEST_SECONDS, *(1.2 * seconds for seconds in times.values())])
            longest = LONGEST_SECONDS if (problem.case.name, name) == NAMED else longest
            times[name], runs[name] = first_close_run(problem, PEERS[name], longest)
        fastest = min(times, key=times.get)
        ours = (problem.prepared(), problem.explain)
        if runs[fastest] is None:
            nobody = f"None within {LONGEST_SECONDS} seconds"
            print_row(problem.name, *in_turns(3, *ours), nobody, None, None, None)
            continue
        rows, whole, theirs = in_turns(3, *ours, runs[fastest])
        if problem.case.name == NAMED[0] and runs[NAMED[1]]:
            *own, named = in_turns(3, *ours, runs[NAMED[1]])
            gains = f"{named / own[0]:.1f}×, or {named / own[1]:.1f}× with set-up"
            notes.append(f"{NAMED[0]}: {NAMED[1]} {figure(named)} s, {gains}")
        ratios.append((theirs / rows, theirs / whole))
        print_row(problem.name, rows, whole, fastest, theirs, *(f"{r:.1f}×" for r in ratios[-1]))
    means = [geometric_mean(column) for column in zip(*ratios, strict=True)]
    print("\nGeometric mean {:.1f}, or {:.1f} with set-up".format(*means), *notes, sep="\n")
