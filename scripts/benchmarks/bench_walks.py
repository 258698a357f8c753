"""Time to reach the default error, as a share of the time that plain walks take."""

from functools import partial

import numpy as np
import pandas as pd
import walks
from measuring import in_turns, print_header, print_row
from sampled import Problem, problems

ROWS = 10
BACKGROUNDS = (1, 10, 100, 1000, 100_000)


def background_of(case, size):
    """Past the size of the table, each row is the left half of one and the right of another."""
    if size <= len(case.frame):
        return case.split(ROWS, size)[1]
    left, right = np.random.default_rng(0).integers(len(case.frame), size=(2, size))
    half = case.frame.shape[1] // 2
    halves = (case.frame.iloc[left, :half], case.frame.iloc[right, half:])
    return pd.concat([each.reset_index(drop=True) for each in halves], axis=1)


def share(case, size):
    problem = Problem(case, case.split(ROWS, 1)[0], background_of(case, size))
    with problem.set_up() as (engine, frame, ids):
        ours = partial(engine.explain, frame, ids)
        theirs = partial(walks.to_default_error, engine, frame, problem.default_error)
        ours()  # Some of the set-up waits for the first row.
        seconds = in_turns(1, ours, theirs)
        if sum(seconds) < 4:  # Short times are the noisy ones.
            seconds = in_turns(int(min(9, 6 / sum(seconds) + 1)), ours, theirs)
    return f"{seconds[0] / seconds[1]:.0%}"


def main(folder):
    print_header("Share of walks' time, by background rows", *(f"{n:,}" for n in BACKGROUNDS))
    for problem in problems(folder):
        print_row(problem.name, *(share(problem.case, size) for size in BACKGROUNDS))
