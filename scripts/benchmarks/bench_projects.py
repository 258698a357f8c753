"""A newcomer's first command on saved projects, and then the commands that its error offers."""

import json
import os
import shlex
import subprocess
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from measuring import XPLAIN, print_header, print_row
from project_layouts import LAYOUTS

ROW = 5


def attempt(arguments, truth):
    """Returns whether the answer is right, or None with the commands that are offered."""
    done = subprocess.run([XPLAIN, *arguments], capture_output=True, text=True)
    if os.environ.get("VERBOSE"):
        print(f"$ xplain {shlex.join(arguments)}\n{done.stderr}{done.stdout[:140]} {truth}")
    if done.returncode:
        return None, [
            shlex.split(s)[1:] for s in done.stderr.partition("\nTry")[2].splitlines()[1:]
        ]
    found = json.loads(done.stdout)["prediction"]
    return bool(np.isclose(found, truth, rtol=1e-6, atol=1e-6)), []


def follow(arguments, truth):
    """How many commands must be pasted, or None. Of several, the user picks the right one."""
    is_right, offered = attempt(arguments, truth)
    if is_right is not None:
        return 0 if is_right else "Wrong"
    ends = [follow(each, truth) for each in offered]
    counts = [1 + each for each in ends if isinstance(each, int)]
    return min(counts) if counts else "Wrong" if "Wrong" in ends else None


def verdict(model, layout):
    arguments = ["explain", model, "data.csv", "--row", str(ROW), "--json"]
    truth = layout.predict(layout.table)[ROW]
    end, start = follow(arguments, truth), "Right"
    if end is None and layout.formulas:
        end, start = follow([*arguments, *layout.formulas], truth), "Right with the formulas"
    if not isinstance(end, int):
        return end or "Refused"
    return start + f", after {end} pasted" * bool(end)


def main(folder):
    def read(name):
        return pd.read_csv(folder / f"{name}.csv", sep=";" if name[:4] in ("wine", "bank") else ",")

    print_header("What was saved", "Given the folder", "Given the model's file")
    for build in LAYOUTS:
        with TemporaryDirectory() as scratch:
            os.chdir(scratch)
            layout = build(read)
            layout.table.to_csv("data.csv", index=False)
            alone = verdict(f"saved/{layout.model_file}", layout) if layout.model_file else "–"
            print_row(layout.title, verdict("saved", layout), alone)
            os.chdir(folder)
