"""Time and peak memory as a batch grows, and the gain from a second core."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import joblib
import psutil
from cases import adult, boosted_trees, one_hot
from measuring import XPLAIN, print_header, print_row


def measure(*arguments):
    """Seconds, and the peak of all processes' resident memory in MB."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([XPLAIN, *map(str, arguments), "--quiet"], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e6


def main(folder):
    frame, target = adult(folder)
    with tempfile.TemporaryDirectory() as name:
        model, data, out = (Path(name, each) for each in ("model.pkl", "data.csv", "out.csv"))
        joblib.dump(one_hot(frame, boosted_trees()).fit(frame, target), model)
        block = frame.sample(100_000, replace=True, random_state=0)
        lines = block.to_csv(index=False, header=False)
        block[:1000].to_csv(data, index=False)
        measure("batch", model, data, "--method", "sample")  # Compiling is timed apart.
        print_header("Rows", "Seconds", "µs per row", "Peak memory, MB")
        for repeats in (1, 10, 30):
            with data.open("w") as file:
                file.writelines([",".join(frame) + "\n", *[lines] * repeats])
            seconds, memory = measure("batch", model, data, "--raw", "-o", out)
            print_row(repeats * len(block), seconds, seconds / repeats / len(block) * 1e6, memory)
        frame.to_csv(data, index=False)
        print_header(
            "Cores", "Seconds for all of Adult, no flags", "Rows a second", "Peak memory, MB"
        )
        for jobs in (1, 2):
            seconds, memory = measure("batch", model, data, "--jobs", jobs, "-o", out)
            print_row(jobs, seconds, len(frame) / seconds, memory)
