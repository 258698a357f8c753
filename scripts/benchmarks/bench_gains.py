"""`accuracy` beside sage-importance, and whole commands with outcomes and weights."""

import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial

import catboost
import joblib
import numpy as np
import sage
from bench_batches import measure
from cases import adult, boosted_trees, coded, german, one_hot, text_columns
from measuring import best_of, in_turns, print_header, print_row, timed
from processes import xplain

from xplain_cli import Explainer

SAGE_BACKGROUND, SAGE_SAMPLES = 128, 2048
READ_AND_PREDICT = """
import sys, joblib, pandas
model = joblib.load(sys.argv[1])
print([model.predict_proba(pandas.read_csv(name)).mean(axis=0) for name in sys.argv[2:]])
"""


def cases(folder):
    """Text is coded, since sage takes arrays. A fifth of the rows are held out."""
    frame, target = german(folder)
    quiet = {"verbose": 0, "allow_writing_files": False}
    # The settings of sage's own example.
    model = catboost.CatBoostClassifier(50, 0.3, 3, cat_features=text_columns(frame), **quiet)
    models = {"CatBoost, German credit": (model, frame, target)}
    models["XGBoost, Adult"] = (boosted_trees(), *adult(folder))
    for name, (model, frame, target) in models.items():
        frame, is_new = coded(frame).astype(int), frame.index % 5 == 0
        yield name, model.fit(frame[~is_new], target[~is_new]), frame[is_new], target[is_new]


def beside_sage(folder):
    titles = (
        "xplain",
        "Standard error",
        "sage",
        "Its time at that error",
        "Ratio",
        "Gap in errors",
    )
    print_header("Seconds for log loss", *titles)
    for name, model, frame, target in cases(folder):

        def ours(model=model, frame=frame, target=target):
            return Explainer(model, frame, jobs=1).accuracy(frame.assign(y=target), target="y")

        seconds, found = best_of(2, ours)
        found = found.to_frame().set_index("feature").loc[frame.columns]
        error, times = np.sqrt((found.std_error**2).mean()), {}
        imputer = sage.MarginalImputer(model.predict_proba, frame[:SAGE_BACKGROUND].to_numpy())
        for kind, keyword, size in (
            (sage.PermutationEstimator, "n_permutations", SAGE_SAMPLES),
            (sage.KernelEstimator, "n_samples", 16 * SAGE_SAMPLES),
        ):
            settings = {keyword: size, "detect_convergence": False, "bar": False}
            run = partial(kind(imputer, "cross entropy"), frame.to_numpy(), target.to_numpy())
            taken, theirs = timed(partial(run, **settings))
            gap = np.sqrt(np.mean((theirs.values - found.gain) ** 2) / np.mean(theirs.std**2))
            times[kind.__name__] = taken * np.mean(theirs.std**2) / error**2, gap
        kind = min(times, key=times.get)
        print_row(
            name,
            seconds,
            error,
            kind,
            times[kind][0],
            f"{times[kind][0] / seconds:,.0f}×",
            times[kind][1],
        )


def whole_commands(folder):
    frame, target = adult(folder)
    joblib.dump(one_hot(frame, boosted_trees()).fit(frame, target), "model.pkl")
    weights = np.random.default_rng(0).lognormal(0, 0.5, len(frame)).round(3)
    frame.assign(y=target, w=weights).to_csv("adult.csv", index=False)
    print_header("Seconds, on all of Adult", "Plain", "`--weight`", "Ratio")
    for command in ("accuracy --target y", "explain --row 5", "batch -o out.csv", "gap --by sex"):
        name, *flags = command.split()
        run = partial(xplain, name, "model.pkl", "adult.csv", *flags)
        plain, weighted = in_turns(2, run, partial(run, "--weight", "w"))
        print_row(f"`{command}`", plain, weighted, f"{weighted / plain:.2f}×")
    print_header(
        "Rows in each of two files",
        "Reading and predicting, s",
        "`gap`, s",
        "Ratio",
        "Peak memory, MB",
    )
    for rows in (250_000, 1_000_000):
        for seed, name in enumerate(files := ("a.csv", "b.csv")):
            frame.sample(rows, replace=True, random_state=seed).to_csv(name, index=False)
        script = [sys.executable, "-c", READ_AND_PREDICT, "model.pkl", *files]
        plain = timed(partial(subprocess.run, script, check=True, capture_output=True))[0]
        seconds, memory = measure("gap", "model.pkl", *files)
        print_row(f"{rows:,}", plain, seconds, f"{seconds / plain:.1f}×", memory)


def main(folder):
    xplain("compile")
    beside_sage(folder)
    with tempfile.TemporaryDirectory() as name, chdir(name):
        whole_commands(folder)
