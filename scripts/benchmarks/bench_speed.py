"""Time to reach the default error, against other tools and against plain walks."""

from contextlib import ExitStack

import numpy as np
import walks
from estimators import PEERS, CountingGame, on_every_row
from measuring import best_of, figure, print_header, print_row, timed
from sampled import ROWS, Problem, geometric_mean, problems

from xplain_cli.job import Job, open_model
from xplain_cli.options import Options

STEP = 1.5
LONGEST_SECONDS = 15
# The other estimators are less accurate than one of these, or slower, in the accuracy benchmark.
RIVALS = ("shap Sampling", "shap Permutation", "shapiq OddSHAP", "shapiq LeverageSHAP")


def time_to_error(problem, peer, longest):
    """The peer is told when to stop: only its first run that is close enough is timed.

    Close enough is every value within the default error, on all rows but one.
    """
    game, size = CountingGame(problem.case, problem.rows, problem.background), 2000
    while size < 3e6:
        try:
            seconds, (values, _) = timed(lambda size=size: on_every_row(peer, game, size, 1))
        except (ValueError, np.linalg.LinAlgError):  # too few rows for this tool
            seconds = 0
        else:
            close = np.abs(values - problem.truth).max(axis=1) <= problem.default_error
            if close.sum() >= ROWS - 1:
                return min(seconds, timed(lambda size=size: on_every_row(peer, game, size, 1))[0])
        if seconds > longest and size > 2000:
            break
        size = int(size * STEP)
    return np.inf


def against_walks(problem):
    """Seconds for the rows once xplain is set up, and those as a share of the time for walks."""
    case = problem.case
    class_ = None if case.class_ is None else str(case.class_)
    options = Options(raw=case.raw, class_=class_, method="sample", jobs=1)
    with ExitStack() as cleanup:
        model = open_model(case.model, options)
        job = Job([model], problem.rows, problem.background, options, cleanup).prepare()
        explainer, rows = job.explainer, job.table.head
        ours = best_of(4, lambda: explainer.explain(rows.frames[0], rows.ids))[0]
        arguments = (explainer, rows.frames[0], problem.default_error)
        return ours, ours / best_of(3, lambda: walks.to_default_error(*arguments))[0]


def main(folder):
    titles = (
        "xplain",
        "With set-up",
        "Fastest other tool",
        "Its time",
        "Ratio",
        "Share of walks' time",
        "The same, 1,000 rows",
    )
    print_header(f"Seconds for {ROWS} rows", *titles)
    ratios, with_set_up, notes = [], [], []
    for problem in problems(folder):
        ours, share = against_walks(problem)
        case, times = problem.case, {}
        larger = Problem(case, *case.split(ROWS, 1000)) if len(case.frame) >= 1000 else None
        for name in RIVALS:
            named = name == "shap Permutation" and "XGBoost" in case.name
            longest = LONGEST_SECONDS if named else min([LONGEST_SECONDS, *times.values()])
            times[name] = time_to_error(problem, PEERS[name], longest)
        fastest = min(times, key=times.get)
        whole = best_of(3, problem.explain)[0]
        ratios.append(times[fastest] / ours)
        with_set_up.append(times[fastest] / whole)
        shares = (f"{share:.0%}", "–" if larger is None else f"{against_walks(larger)[1]:.0%}")
        print_row(problem.name, ours, whole, fastest, times[fastest], f"{ratios[-1]:.1f}×", *shares)
        if "XGBoost" in case.name:
            seconds = times["shap Permutation"]
            notes.append(
                f"{case.name}: shap Permutation {figure(seconds)} s, {seconds / ours:.1f}×"
            )
    means = f"{geometric_mean(ratios):.1f}, or {geometric_mean(with_set_up):.1f} with set-up"
    print(f"\nGeometric mean {means}", *notes, sep="\n")
