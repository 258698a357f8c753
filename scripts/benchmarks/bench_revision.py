"""Every command's values, error bars and time, beside those of another commit.

BEFORE names that commit, and defaults to the last one. PARTS may be `times` or `coverage` alone.
WORK names a folder that keeps the models and the other commit's results from run to run.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import joblib
import lightgbm
import numpy as np
from cases import adult, boosted_trees, california, one_hot, telco
from measuring import print_header, print_row, timed
from processes import ROOT
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge

FEW = "few.csv --background data.csv"  # 500 rows
TEN = "ten.csv --background data.csv"
COMMANDS = {
    "explain": "explain model.pkl data.csv --row 5",
    "batch": f"batch model.pkl {FEW}",
    "inspect": "inspect model.pkl data.csv",
    "interactions --row": "interactions model.pkl data.csv --row 5",
    "interactions": "interactions model.pkl data.csv",
    "effect": "effect model.pkl data.csv --feature {feature} --rows 3000",
    "compare": f"compare model.pkl linear.pkl {FEW} --target y --above {{threshold}}",
    "summary": "summary model.pkl data.csv --rows 500",
    "accuracy": "accuracy model.pkl data.csv --target y",
    "report": "report model.pkl data.csv --rows 500 --target y --by side -o report.html",
    "reasons": f"reasons model.pkl {FEW} --above {{threshold}} --accept wording",
    "gap": "gap model.pkl data.csv --by side",
    "gap --target": "gap model.pkl data.csv --by side --target y",
    "whatif": "whatif model.pkl data.csv --row 5 --above {threshold} --accept derived",
    "whatif -o": f"whatif model.pkl {TEN} --above {{threshold}} --accept derived -o ways.jsonl",
}
# These draw nothing, or only repeat the figures of the others.
WITHOUT_COVERAGE = (
    "explain",
    "inspect",
    "interactions --row",
    "report",
    "reasons",
    "whatif",
    "whatif -o",
)
SEEDS = 5
TIMINGS = int(os.environ.get("TIMINGS", 2))

# The figures that a JSON object may hold, each with the fields that make up its standard error.
ERRORS = ("std_error", "background_error")
FIGURES = {
    "shift": ("shift_error",),
    "contribution": ERRORS,
    "interaction": ERRORS,
    "partial_dependence": ERRORS,
    "mean_abs_contribution": ERRORS,
    "mean_abs_interaction": ERRORS,
    "mean_abs_difference": ERRORS,
    "mean_difference": ERRORS,
    "gain": ERRORS,
    **dict.fromkeys(("prediction", "baseline", "gap", "score", "share"), ()),
}
NAMES = ("row", "class", "feature", "value", "past_in")
ROUNDING = 1e-6  # of the largest figure of a kind


class Figure(NamedTuple):
    value: float
    error: float


@dataclass(frozen=True)
class Project:
    """A folder with a table, a model, and a linear model to compare it with."""

    title: str
    folder: Path
    feature: str
    threshold: float

    def run(self, code, command, seed):
        """The figures that a command gives, when xplain is imported from the folder `code`."""
        arguments = COMMANDS[command].format(feature=self.feature, threshold=self.threshold)
        done = subprocess.run(
            [sys.executable, "-m", "xplain_cli", *arguments.split(), "--json", f"--seed={seed}"],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(code)},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{arguments} failed for {self.title}: {done.stderr}")
        output = (self.folder / "ways.jsonl").read_text() if command == "whatif -o" else done.stdout
        return dict(figures_in([json.loads(line) for line in output.splitlines()], ""))


def figures_in(node, path):
    """Yields each figure in some JSON, under a path that does not depend on the order of lists."""
    if isinstance(node, list):
        for item in node:
            yield from figures_in(item, path)
    elif isinstance(node, dict):
        # A pair is named by its `features`, which in a whole answer are the figures themselves.
        names = NAMES if "schema" in node else (*NAMES, "features")
        path += str([node[name] for name in names if name in node])
        for key, item in node.items():
            if key in FIGURES and isinstance(item, float):
                error = np.linalg.norm([node.get(name) or 0 for name in FIGURES[key]])
                yield f"{path}/{key}", Figure(item, float(error))
            else:
                yield from figures_in(item, f"{path}/{key}")


def make_projects(tables, work):
    """One model is a link over trees, one is a plain sum, and one has no form that xplain reads."""
    logistic = LogisticRegression(max_iter=1000)
    quadratic = QuadraticDiscriminantAnalysis(reg_param=0.3)
    regressor = lightgbm.LGBMRegressor(verbose=-1)
    recipes = [
        ("XGBoost, Adult", adult, boosted_trees(), logistic, "age", 0.5),
        ("LightGBM, California", california, regressor, Ridge(), "median_income", 300_000),
        ("Quadratic discriminant, Telco", telco, quadratic, logistic, "tenure", 0.5),
    ]
    for title, load, estimator, linear, feature, threshold in recipes:
        folder = work / load.__name__
        if not folder.exists():
            folder.mkdir()
            frame, target = load(tables)
            frame = frame.dropna().sample(frac=1, random_state=0)
            target = target[frame.index]
            joblib.dump(one_hot(frame, estimator).fit(frame, target), folder / "model.pkl")
            joblib.dump(one_hot(frame, linear).fit(frame, target), folder / "linear.pkl")
            is_high = frame[feature] > frame[feature].median()
            table = frame.assign(y=target, side=np.where(is_high, "high", "low"))
            for name, rows in (("data", len(table)), ("few", 500), ("ten", 10)):
                table[:rows].to_csv(folder / f"{name}.csv", index=False)
        yield Project(title, folder, feature, threshold)


def check_out(revision, work):
    """A folder that holds the package as it was at this commit."""
    commit = subprocess.check_output(["git", "rev-parse", revision], cwd=ROOT, text=True).strip()
    folder = work / commit
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", commit, "xplain_cli"], cwd=ROOT)
        folder.mkdir()
        subprocess.run(["tar", "--extract"], input=archive, cwd=folder, check=True)
    return folder


def side_by_side(runs, paths):
    """The (runs, paths) values and errors."""
    table = np.array([[run[path] for path in paths] for run in runs]).reshape(len(runs), -1, 2)
    return table[..., 0], table[..., 1]


def of_kind(runs, is_shift):
    """The paths that all runs have. Shifts are in another unit, so they are judged apart."""
    shared = set.intersection(*map(set, runs))
    return sorted(path for path in shared if path.endswith("/shift") == is_shift)


def describe_change(before, after):
    """How far the values moved, in standard errors of their difference."""
    paths = sorted(before.keys() & after.keys())
    values, errors = side_by_side([before, after], paths)
    changes = np.abs(values[1] - values[0])
    moved = changes > ROUNDING * np.abs(values).max(axis=0, initial=0) + 1e-12
    missing = len(before.keys() ^ after.keys())
    note = f", and {missing} others" if missing else ""
    if not moved.any():
        return f"{len(paths):,} same{note}"
    with np.errstate(divide="ignore"):
        distances = changes[moved] / np.hypot(*errors[:, moved])
    return f"{moved.sum():,} of {len(paths):,} moved, by up to {distances.max():.1f} errors{note}"


def print_times(projects, old_code):
    for project in projects:
        print_header(project.title, "Values", "Seconds before", "After", "Ratio")
        for command in COMMANDS:
            seconds = {old_code: [], ROOT: []}
            figures = {}
            for code in [old_code, ROOT] * TIMINGS:
                elapsed, figures[code] = timed(lambda: project.run(code, command, 0))  # noqa: B023
                seconds[code].append(elapsed)
            before = min(seconds[old_code])
            after = min(seconds[ROOT])
            change = describe_change(figures[old_code], figures[ROOT])
            print_row(f"`{command}`", change, before, after, f"{after / before:.2f}")


def coverage(runs, other_runs, paths):
    """The share of 95% intervals that hold the mean of the other commit's runs, and their width.

    That mean is independent of these runs, and its own standard error widens each interval.
    """
    values, errors = side_by_side(runs, paths)
    other_values, other_errors = side_by_side(other_runs, paths)
    reference_error = np.sqrt((other_errors**2).mean(axis=0) / len(other_runs))
    misses = np.abs(values - other_values.mean(axis=0))
    rounding = ROUNDING * np.abs(values).max(axis=0) + 1e-12
    is_held = misses <= 1.96 * np.hypot(errors, reference_error) + rounding
    counts = (errors > 0) | ~is_held  # An exact value that is right says nothing of intervals.
    if not counts.any():
        return "exact", 0
    return f"{is_held[counts].mean():.1%}", errors[errors > 0].mean() if errors.any() else 0


def print_coverage(projects, old_code):
    run_before = joblib.Memory(old_code / "results", verbose=0).cache(Project.run)
    for project in projects:
        print_header(project.title, "Intervals hold, before", "After", "Mean error before", "After")
        for command in (name for name in COMMANDS if name not in WITHOUT_COVERAGE):
            before = [run_before(project, old_code, command, seed) for seed in range(SEEDS)]
            after = [project.run(ROOT, command, SEEDS + seed) for seed in range(SEEDS)]
            for is_shift in (False, True) if command == "gap" else (False,):
                paths = of_kind(before + after, is_shift)
                held_before, error_before = coverage(before, after, paths)
                held_after, error_after = coverage(after, before, paths)
                title = f"`{command}`" + (", shifts" if is_shift else "")
                print_row(title, held_before, held_after, error_before, error_after)


def main(tables):
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(os.environ.get("WORK", scratch)).resolve()
        work.mkdir(exist_ok=True)
        projects = list(make_projects(tables, work))
        old_code = check_out(os.environ.get("BEFORE", "HEAD"), work)
        parts = {"times": print_times, "coverage": print_coverage}
        for part in os.environ.get("PARTS", " ".join(parts)).split():
            parts[part](projects, old_code)
