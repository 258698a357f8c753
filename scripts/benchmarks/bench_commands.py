"""Whole commands, start-up included, beside plain scripts."""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
import psutil
from cases import adult, ames, boosted_trees, coded, german, one_hot, telco
from measuring import in_turns, print_header, print_row, timed
from processes import ROOT, xplain
from sklearn.linear_model import LogisticRegression

ONLY_PREDICT = """
import sys, joblib, pandas
model = joblib.load(sys.argv[1])
print(model.predict_proba(pandas.read_csv(sys.argv[2]).iloc[[5]][model.feature_names_in_]))
"""


def saved(name, model, frame):
    files = Path(f"{name}.pkl").resolve(), Path(f"{name}.csv").resolve()
    joblib.dump(model, files[0])
    frame.to_csv(files[1], index=False)
    return files


def with_empty_cache(*arguments):
    with tempfile.TemporaryDirectory() as cache:
        xplain(*arguments, NUMBA_CACHE_DIR=cache)


def one_row(folder):
    subprocess.run([sys.executable, ROOT / "scripts/train_samples.py", "."], check=True)
    cases = {"Forest, Titanic sample": (Path("titanic.pkl"), ROOT / "sample_data/titanic.csv")}
    frame, target = german(folder)
    model = one_hot(frame, LogisticRegression()).fit(frame, target)
    cases["Logistic pipeline, German credit"] = saved("german", model, frame)
    frame, target = adult(folder)
    model = one_hot(frame, boosted_trees()).fit(frame, target)
    cases["XGBoost pipeline, Adult"] = saved("adult", model, frame)
    frame = coded(telco(folder)[0])
    target = frame.pop("Contract").astype(int)
    model = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(frame, target)
    cases["LightGBM, 3 classes, Telco"] = saved("telco", model, frame)
    titles = ("Script", "xplain", "Ratio", "xplain, empty cache", "Ratio")
    print_header("Seconds for `explain --row 5`", *titles)
    for name, files in cases.items():
        script = [sys.executable, "-c", ONLY_PREDICT, *files]
        command = ("explain", *files, "--row", 5)
        plain, warm, cold = in_turns(
            9,
            partial(subprocess.run, script, check=True, capture_output=True),
            partial(xplain, *command),
            partial(with_empty_cache, *command),
        )
        print_row(name, plain, warm, f"{warm / plain:.2f}×", cold, f"{cold / plain:.2f}×")


def compiling(folder):
    """The first batch's time, less that of the same batch again."""
    frame, target = adult(folder)
    frame = coded(frame).astype(int)
    models = {"XGBoost": boosted_trees(), "Then LightGBM": lightgbm.LGBMClassifier(verbose=-1)}
    print_header("Seconds compiling", "xplain")
    for name, model in models.items():
        command = (
            "batch",
            *saved("coded", model.fit(frame, target), frame),
            "--raw",
            "-o",
            "o.csv",
        )
        run = partial(xplain, *command, NUMBA_CACHE_DIR=str(Path("cache").resolve()))
        print_row(name, max(0.0, timed(run)[0] - timed(run)[0]))


def default_batch(folder):
    frame, target = adult(folder)
    files = saved("adult", one_hot(frame, boosted_trees()).fit(frame, target), frame)
    run = partial(xplain, "batch", *files, "-o", "out.csv")
    print_header(f"`batch`, XGBoost pipeline, {len(frame):,} rows of Adult", "Seconds")
    print_row("No flags", *in_turns(2, run))
    print_row("`--raw`", *in_turns(2, partial(run, "--raw")))


def interactions(folder):
    frame, target = ames(folder)
    model = one_hot(frame, lightgbm.LGBMRegressor(verbose=-1)).fit(frame, target)
    files = saved("ames", model, frame)
    print_header("Seconds for one row of Ames, LightGBM pipeline", "xplain")
    for command in ("interactions", "explain"):
        print_row(f"`{command}`", *in_turns(2, partial(xplain, command, *files, "--row", 5)))


def wide_tables():
    print_header("Features of a logistic regression", "Seconds for one row", "Peak memory, MB")
    for width in (1250, 2500, 5000):
        cells = np.random.default_rng(0).normal(size=(1000, width)).round(3)
        frame = pd.DataFrame(cells).add_prefix("x")
        files = saved("wide", LogisticRegression().fit(frame, cells[:, :20].sum(axis=1) > 0), frame)
        command = [sys.executable, "-m", "xplain_cli", "explain", *files, "--row", "5"]
        seconds, peak = timed(partial(peak_memory, command))
        print_row(f"{width:,}", seconds, peak)


def peak_memory(command):
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0
    return peak / 2**20


def main(folder):
    with tempfile.TemporaryDirectory() as name, chdir(name):
        xplain("compile")
        for table in (one_row, compiling, default_batch, interactions):
            table(folder)
        wide_tables()
