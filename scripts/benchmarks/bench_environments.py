"""Pickles from old libraries, each trained at home and explained by one tool install."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import in_turns, print_header, print_row, timed

from xplain_cli.environments import uv

ROOT = Path(__file__).resolve().parents[2]
TITANIC = ROOT / "sample_data/titanic.csv"
# The Python and the packages that train each.
HOMES = [
    ("3.9", "scikit-learn==1.0 numpy<1.22 pandas<1.4 scipy<1.8 joblib<1.2"),
    ("3.10", "scikit-learn==1.2.2 numpy<1.25 pandas<2 scipy<1.11"),
    ("3.11", "scikit-learn==1.4.1.post1 numpy<2 pandas<2.3 scipy<1.13"),
    ("3.12", "scikit-learn==1.6.1 numpy<2.1 pandas<2.3"),
    ("3.13", "scikit-learn==1.8.0 pandas"),
    ("3.9", "xgboost==1.7.6 scikit-learn==1.1.3 numpy<1.24 pandas<1.6"),
    ("3.8", "lightgbm==3.3.5 scikit-learn==1.0.2 numpy<1.24 pandas<1.6"),
]
DECIDING = """
import sys, time
from xplain_cli.cli.call import Call
from xplain_cli.cli.main import QUESTIONS
from xplain_cli.cli.launching import launch_for
call = Call(QUESTIONS["explain"], {"model": sys.argv[1], "data": sys.argv[2]})
start = time.perf_counter()
assert launch_for(call) is None
print(time.perf_counter() - start)
"""


def output(*command, **variables):
    settings = {"env": os.environ | variables, "capture_output": True, "check": True, "text": True}
    return subprocess.run(list(map(str, command)), **settings).stdout


def trained(folder, python, packages):
    folder.mkdir()
    uv.create(folder, uv.find_python(python, folder))
    uv.install(folder, uv.resolve(folder, ["--python", "env"], requirements=packages), "-p", "env")
    output(folder / "env/bin/python", ROOT / "tests/support/train_at_home.py", TITANIC, folder)
    return sorted(folder.glob("*.pkl"))


def measure(xplain, models):
    first = timed(partial(output, xplain, "inspect", models[0]))[0]
    errors, methods = [], set()
    for model in models:
        lines = output(xplain, "batch", model, TITANIC, "--json").splitlines()
        found = [json.loads(line)["prediction"] for line in lines]
        errors.append(np.abs(np.array(json.loads(model.with_suffix(".out").read_text())) - found))
        raw = output(xplain, "explain", model, TITANIC, "--row", 5, "--json", "--raw")
        methods.add(json.loads(raw)["method"])
    # The same command, started inside the environment, on the copy of xplain that runs there.
    inside = json.loads(output(xplain, "inspect", models[0], "--json"))["environment"]
    copy = max(Path(os.environ["XPLAIN_CACHE_DIR"]).glob("xplain-*"), key=os.path.getmtime)
    arguments = ("explain", models[0], TITANIC, "--row", 5)
    start = (inside["executable"], "-m", "xplain_cli")
    direct, moved = in_turns(
        7,
        partial(output, *start, *arguments, "--python", "current", PYTHONPATH=str(copy)),
        partial(output, xplain, *arguments),
    )
    ran = f"{inside['python']}, {inside['versions']['scikit-learn']}"
    return ran, np.max(errors), ", ".join(sorted(methods)), first, direct, moved - direct


def main(_):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.pop("VIRTUAL_ENV", None)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.chdir(scratch)
        os.environ["XPLAIN_CACHE_DIR"] = str(scratch / "cache")
        places = {"UV_TOOL_DIR": str(scratch / "tools"), "UV_TOOL_BIN_DIR": str(scratch)}
        output(uv.program(), "tool", "install", "--python", sys.executable, ROOT, **places)
        titles = ("Largest error", "Methods", "First run, s", "Inside, s", "Added, s")
        print_header("Trained with", "Ran on Python, scikit-learn", *titles)
        for number, (python, packages) in enumerate(HOMES):
            models = trained(scratch / str(number), python, packages.split())
            title = f"{packages.split()[0].replace('==', ' ')}, Python {python}"
            print_row(title, *measure(scratch / "xplain", models))
        own = scratch / "tools/xplain-cli/bin/python"
        output(own, ROOT / "scripts/train_samples.py", "own")
        times = [float(output(own, "-c", DECIDING, "own/titanic.pkl", TITANIC)) for _ in range(7)]
        print_header("A model that needs no other environment", "Milliseconds")
        print_row("Deciding so", 1000 * min(times))
        os.chdir(ROOT)
