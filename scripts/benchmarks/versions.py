"""Run the working tree and an earlier commit side by side, each in a process of its own."""

import io
import os
import pickle
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BASELINE = "05da42f"


@cache
def checkout():
    """A folder with the baseline commit's package, compiled as an installer would leave it."""
    folder = Path(tempfile.gettempdir(), f"xplain-{BASELINE}")
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", BASELINE, "xplain_cli"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    for each in (folder, ROOT):
        subprocess.run([sys.executable, "-m", "compileall", "-q", each / "xplain_cli"], check=True)
    return folder


def environment(folder, **more):
    return os.environ | {"PYTHONPATH": str(folder)} | more


def xplain(folder, *arguments, **variables):
    """Run a command of the package in this folder."""
    command = [sys.executable, "-m", "xplain_cli", *map(str, arguments)]
    subprocess.run(command, env=environment(folder, **variables), check=True, capture_output=True)


class Version:
    def __init__(self, folder, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, __file__]
        self._process = subprocess.Popen(command, env=environment(folder, **variables), **pipes)

    def explain(self, model, rows, background, **options):
        """Returns the seconds on one core, the contributions, and the peak memory so far in MB."""
        pickle.dump((model, rows, background, options), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


def serve():
    import xplain_cli

    warnings.simplefilter("ignore")
    while sys.stdin.buffer.peek():
        *arguments, options = pickle.load(sys.stdin.buffer)
        start = time.perf_counter()
        found = xplain_cli.explain(*arguments, jobs=1, **options)
        seconds = time.perf_counter() - start
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        pickle.dump((seconds, found.contributions, memory), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
