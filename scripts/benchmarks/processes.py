"""Run xplain in a process of its own, as a command or from Python."""

import os
import pickle
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def xplain(*arguments, **variables):
    command = [sys.executable, "-m", "xplain_cli", *map(str, arguments)]
    subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)


class Worker:
    def __init__(self, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, __file__]
        self._process = subprocess.Popen(command, env=os.environ | variables, **pipes)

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
