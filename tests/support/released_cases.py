"""What version 0.1.0 (commit 05da42f) promised, and the inputs that show it.

The files in released/ were written by that version itself:

    PYTHONPATH=CHECKOUT_OF_05da42f python tests/support/released_cases.py
"""

import inspect
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import xplain_cli

RELEASED = Path(__file__).resolve().parents[1] / "released"
COMMANDS = ("explain", "batch", "inspect", "interactions", "compare", "summary", "report")
ANSWERS = (
    "explain model.pkl data.csv --row 1 --raw",
    "batch model.pkl data.csv --raw",
    "inspect model.pkl data.csv",
    "interactions model.pkl data.csv --row 1 --raw",
    "compare model.pkl other.pkl data.csv --row 1 --raw",
    "compare model.pkl other.pkl data.csv --raw",
    "summary model.pkl data.csv --raw",
    "report model.pkl data.csv -o report.html --raw --top 2",
)
BATCH = ("batch", "model.pkl", "data.csv", "--background", "background.csv")
STOPPED = {
    "sampled.csv": "--method sample --error 0.02 --seed 3",
    "long.csv": "--raw --layout long --top 3 --class 0",
    "grouped.jsonl": "--raw --group g=x1,x2",
    "wide.parquet": "--raw --top 4",
}


def write_inputs():
    """Into the current folder. The tables' bytes and the models' outputs are the same anywhere."""
    cells = (np.arange(1240)[:, None] * [37, 53, 71, 89, 97, 103] % 211 - 105) / 50
    frame = pd.DataFrame(cells).add_prefix("x")
    for name, part in (("data.csv", frame[:40]), ("background.csv", frame[40:])):
        Path(name).write_bytes(part.to_csv(index=False).replace("\r", "").encode())
    for name, last in (("model.pkl", 0.1), ("other.pkl", 0.3)):
        model = LogisticRegression().fit(frame, frame.x0 > 0)
        model.coef_, model.intercept_ = np.array([[1, -0.8, 0.6, 0.4, -0.2, last]]), np.array([0.3])
        joblib.dump(model, name)


def _fields(value, path=""):
    if isinstance(value, list):
        return {found for each in value for found in _fields(each, f"{path}[]")}
    if isinstance(value, dict):
        return {path} | {found for key in value for found in _fields(value[key], f"{path}.{key}")}
    return {path}


def interface(output_of):
    """The names that scripts may rely on. `output_of` runs a command."""
    found = {}
    for name in COMMANDS:
        lines = re.findall(r"^│ (--[\w-]+) +(-\w\b)?", output_of(name, "--help"), re.MULTILINE)
        found[f"{name} --help"] = {flag for line in lines for flag in line if flag}
    for command in ANSWERS:
        found[command] = _fields(json.loads(output_of(*command.split(), "--json").splitlines()[0]))
    for flags in ("--layout wide", "--layout wide --top 2", "--layout long"):
        found[f"header {flags}"] = {output_of(*BATCH, "--raw", *flags.split()).splitlines()[0]}
    found["xplain_cli"] = set(xplain_cli.__all__)
    result = xplain_cli.explain("model.pkl", "data.csv", raw=True)
    for name, value in (("Explanation", result), ("XplainError", xplain_cli.XplainError("a"))):
        found[name] = {each for each in set(dir(value)) - set(dir(Exception)) if each[0] != "_"}
    return {name: sorted(filter(None, names)) for name, names in found.items()}


def _record():
    import subprocess
    import sys

    def output_of(*arguments, code=""):
        command = [sys.executable, "-c", f"{code}\nfrom xplain_cli.cli.main import main; main()"]
        return subprocess.run([*command, *arguments], stdout=subprocess.PIPE, text=True).stdout

    # Ctrl-C, as the second chunk of six or seven rows is about to be saved.
    stop = """
from xplain_cli.explainer import Explainer
from xplain_cli.output.checkpoint import Checkpoint
Explainer.rows_per_task, append = 7, Checkpoint.append
def once(self, chunk):
    if self._size: raise KeyboardInterrupt
    append(self, chunk)
Checkpoint.append = once
"""
    write_inputs()
    parameters = list(inspect.signature(xplain_cli.explain).parameters.values())
    keywords = {each.name: each.default for each in parameters[3:]}
    pinned = {"names": interface(output_of), "keywords": keywords}
    (RELEASED / "interface.json").write_text(json.dumps(pinned, indent=1) + "\n")
    for name, flags in STOPPED.items():
        output_of(*BATCH, "-o", name, *flags.split(), code=stop)
        Path(f"{name}.partial/lock").unlink(missing_ok=True)
        shutil.copytree(f"{name}.partial", RELEASED / name, dirs_exist_ok=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        _record()
