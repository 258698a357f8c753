"""A deep forest on few columns, as a whole command, against a script that uses Woodelf."""

import subprocess
import sys
import tempfile
from contextlib import chdir
from runpy import run_path

import joblib
import numpy as np
import pandas as pd
from cases import california
from measuring import print_header, print_row, timed
from processes import ROOT, xplain
from sklearn.ensemble import RandomForestRegressor

COLUMNS = ["longitude", "latitude", "housing_median_age", "population", "median_income"]
WOODELF = """
import joblib, pandas, woodelf
rows = pandas.read_csv("rows.csv")
explainer = woodelf.WoodelfExplainer(joblib.load("model.pkl"), pandas.read_csv("background.csv"))
pandas.DataFrame(explainer.shap_values(rows, verbose=False)).to_csv("theirs.csv", index=False)
"""


def main(folder):
    frame, target = california(folder)
    rows = frame[COLUMNS].sample(8000, random_state=0)
    model = RandomForestRegressor(100, random_state=0).fit(rows, target[rows.index])
    with tempfile.TemporaryDirectory() as name, chdir(name):
        joblib.dump(model, "model.pkl")
        rows.to_csv("rows.csv", index=False)
        rows[:1000].to_csv("background.csv", index=False)
        xplain("compile")
        command = ("batch", "model.pkl", "rows.csv", "--background", "background.csv")
        every = timed(lambda: xplain(*command, "-o", "ours.csv"))[0]
        one = timed(lambda: xplain(*command, "-o", "ours.csv", "--jobs", 1))[0]
        cold = timed(lambda: xplain(*command, "-o", "ours.csv", NUMBA_CACHE_DIR="empty"))[0]
        theirs = timed(lambda: subprocess.run([sys.executable, "-c", WOODELF], check=True))[0]
        values = pd.read_csv("ours.csv").filter(regex="|".join(COLUMNS)).to_numpy()[:, :5]
        others = pd.read_csv("theirs.csv").to_numpy()
    worst = np.abs(values - others).max(axis=1).argmax()
    brute_force = run_path(str(ROOT / "tests/support/oracle.py"))["shapley"]
    (truth,) = brute_force(model.predict, rows.iloc[[worst]], rows[:1000])
    gaps = [np.abs(each[worst] - truth).max() / np.abs(values).max() for each in (values, others)]
    print_header("Whole command", "Seconds", "Ratio")
    print_row("Woodelf script", theirs, "")
    runs = {"`xplain batch`": every, "With an empty kernel cache": cold, "On one core": one}
    for label, seconds in runs.items():
        print_row(label, seconds, f"{theirs / seconds:.0f}×")
    print("\nOff brute force where they differ most: xplain {:.0e}, Woodelf {:.0e}".format(*gaps))
