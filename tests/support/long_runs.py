"""A batch that is slow enough to interrupt, in processes of its own."""

import json
import os
import subprocess
import sys
import time

import psutil
from samples import numbers

# With SLOW set it waits while a file exists, so that a test can hold a run at any point.
SCRIPT = """
import os, time
import numpy as np

class Slow:
    def __init__(self, folder):
        self.folder = folder
    def predict(self, frame):
        if len(frame) > 1000 and os.environ.get("SLOW"):
            open(os.path.join(self.folder, f"busy-{os.getpid()}"), "w").close()
            time.sleep(0.02)
            while os.path.exists(os.path.join(self.folder, "hold")):
                time.sleep(0.01)
        x = frame.to_numpy().T  # Python's sum rounds alike for any number of rows.
        return np.tanh(x[0] * x[1] * x[2] + sum(x) / 3)

if __name__ == "__main__":
    import pickle
    with open("model.pkl", "wb") as file:
        pickle.dump(Slow(os.getcwd()), file)
"""
ROWS = 120
BATCH = [
    "batch",
    "model.pkl",
    "data.csv",
    "--import",
    "slow.py",
    "--error",
    "0",
    "--max-evals",
    "2000",
]


def prepare(folder):
    (folder / "slow.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "slow.py"], cwd=folder, check=True)
    numbers(ROWS, 14)[0].to_csv(folder / "data.csv", index=False)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


class Running:
    def __init__(self, folder, *flags, output="out.csv", **settings):
        self.folder, self._state = folder, folder / f"{output}.partial" / "state.json"
        # Small chunks give many points at which to stop.
        code = (
            "import signal, xplain_cli.algorithms.cost as e, xplain_cli.cli.main as m;"
            # A shell's background job inherits SIGINT as ignored, which one at a terminal does not.
            "signal.signal(signal.SIGINT, signal.default_int_handler);"
            "e.SECONDS_PER_TASK = 0.015; m.main()"
        )
        command = [sys.executable, "-c", code, *BATCH, "-o", output, *map(str, flags)]
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            env=os.environ | {"SLOW": "1"},
            **settings,
        )
        self._children = []

    def saved_rows(self):
        try:
            return json.loads(self._state.read_text())["rows"]
        except FileNotFoundError:
            return 0

    def hold_after(self, rows):
        wait_for(lambda: self.saved_rows() >= rows or self.process.poll() is not None)
        (self.folder / "hold").touch()
        assert self.process.poll() is None, self.process.stderr.read()
        self._children = psutil.Process(self.process.pid).children(recursive=True)

    def release(self):
        (self.folder / "hold").unlink(missing_ok=True)

    def busy_workers(self):
        pids = (int(path.name.partition("-")[2]) for path in self.folder.glob("busy-*"))
        return [pid for pid in pids if pid != self.process.pid and psutil.pid_exists(pid)]

    def end(self):
        """Returns the status and standard error, once every process that it started has gone."""
        err = self.process.communicate(timeout=120)[1]
        wait_for(lambda: not any(map(_is_alive, self._children)))
        self.release()
        assert "Traceback" not in err or self.process.returncode == -9, err
        return self.process.returncode, err


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
