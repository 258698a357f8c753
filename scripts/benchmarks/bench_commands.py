"""Whole commands, start-up included."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import joblib
from cases import adult, boosted_trees, coded
from measuring import XPLAIN, best_of, print_header, print_row, timed

ROOT = Path(__file__).resolve().parents[2]
ONLY_PREDICT = """
import sys, joblib, pandas
model = joblib.load(sys.argv[1])
print(model.predict_proba(pandas.read_csv(sys.argv[2]).iloc[[5]][model.feature_names_in_]))
"""


def seconds(*command, times=5, **settings):
    def run():
        subprocess.run(list(map(str, command)), check=True, capture_output=True, **settings)

    return best_of(times, run)[0]


def stages(arguments):
    """Seconds in each stage of a batch, run in this process, where the imports are done."""
    from xplain_cli.cli.main import run
    from xplain_cli.engine import Engine
    from xplain_cli.io.formats import Format
    from xplain_cli.runtime.checkpoint import Checkpoint
    from xplain_cli.runtime.job import Job

    spent = Counter()

    def watch(stage, owner, name):
        method = getattr(owner, name)

        def watched(*given, **named):
            taken, result = timed(lambda: method(*given, **named))
            spent[stage] += taken
            return result

        setattr(owner, name, watched)

    assert run(arguments) == 0
    watch("Reading", Job, "__init__"), watch("Reading", Job, "_scan")
    watch("Computing", Engine, "__init__"), watch("Computing", Engine, "explain")
    watch("Writing", Format, "__call__")
    watch("Writing", Checkpoint, "append"), watch("Writing", Checkpoint, "finish")
    for _ in range(5):
        run(arguments)
    return {stage: total / 5 for stage, total in spent.items()}


def main(folder):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        subprocess.run([sys.executable, ROOT / "scripts/train_samples.py", work], check=True)
        titanic = (work / "titanic.pkl", ROOT / "sample_data/titanic.csv")
        explain = (XPLAIN, "explain", *titanic, "--row", 5)
        no_cache = {**os.environ, "NUMBA_CACHE_DIR": name}
        frame, target = adult(folder)
        joblib.dump(boosted_trees().fit(coded(frame), target), work / "adult.pkl")
        coded(frame).astype(int).to_csv(work / "adult.csv", index=False)
        batch = ["batch", f"{work}/adult.pkl", f"{work}/adult.csv", "-o", f"{work}/out.csv"]
        batch += ["--raw", "--background-size", "100"]
        print_header("Command", "Seconds")
        print_row("`xplain --help`", seconds(XPLAIN, "--help"))
        print_row("`explain` on the Titanic sample", seconds(*explain))
        print_row(
            "A script that only loads and predicts",
            seconds(sys.executable, "-c", ONLY_PREDICT, *titanic),
        )
        print_row("The first `explain`, which compiles", seconds(*explain, times=1, env=no_cache))
        print_row("`batch`, XGBoost on Adult, all cores", seconds(XPLAIN, *batch))
        whole = seconds(XPLAIN, *batch, "--jobs", 1)
        print_row("The same on one core", whole)
        parts = stages([*batch, "--jobs", "1"])
        parts["Starting Python and loading the model"] = whole - sum(parts.values())
        for stage, taken in parts.items():
            print_row(f"… {stage.lower()} ({taken / whole:.0%})", taken)
