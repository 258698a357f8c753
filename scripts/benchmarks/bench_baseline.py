"""Each method against the baseline commit: its exact values, and its time for the same work."""

import numpy as np
from bench_trees import cases as tree_cases
from cases import adult_network, german, one_hot, sampling_cases
from measuring import print_header, print_row
from sklearn.linear_model import LogisticRegression
from versions import BASELINE, ROOT, Version, checkout


def work(folder):
    for name, *given in tree_cases(folder):
        yield f"`tree`: {name}", given, {"raw": True, "background_size": "all"}
    frame, target = german(folder)
    model = one_hot(frame, LogisticRegression()).fit(frame, target)
    yield "`additive`: German credit", (model, frame, frame), {"raw": True}
    case = adult_network(folder)
    yield f"`enumerate`: {case.name}", (case.model, *case.split(10, 100)), {"method": "exact"}
    for case in sampling_cases(folder):
        rows, background = case.split(5, 100)
        error = 0.005 * float(np.ptp(case.predict(background)))
        options = {"method": "sample", "error": error, "raw": case.raw, "class_": case.class_}
        yield f"`sample`: {case.name}", (case.model, rows, background), options


def main(folder):
    versions = Version(checkout()), Version(ROOT)
    print_header("Seconds, with set-up", BASELINE, "xplain", "Largest gap")
    for name, given, options in work(folder):
        turns = [[each.explain(*given, **options) for each in versions] for _ in range(2)]
        (_, old, _), (_, new, _) = turns[0]
        gap = None if "error" in options else f"{np.abs(new - old).max() / np.abs(old).max():.0e}"
        print_row(name, *(min(run[0] for run in runs) for runs in zip(*turns, strict=True)), gap)
