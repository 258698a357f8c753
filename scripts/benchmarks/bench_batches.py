"""Time and peak memory as a batch grows, and a second core's gain.

XPLAIN_BENCH_ROWS sets the largest batch, in place of ten million rows.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import joblib
import psutil
from cases import adult, boosted_trees, one_hot
from measuring import print_header, print_row

BLOCK = 100_000
MOST_ROWS = int(os.environ.get("XPLAIN_BENCH_ROWS", 10_000_000))


def measure(*arguments):
    """Seconds, and the peak of all processes' resident memory in MB."""
    command = [sys.executable, "-P", "-m", "xplain_cli", *map(str, arguments), "--quiet"]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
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
        block = frame.sample(BLOCK, replace=True, random_state=0)
        lines = block.to_csv(index=False, header=False)
        raw, same = ("batch", model, data, "--raw", "-o", out), ("--background-size", 1000)
        block[:5000].to_csv(data, index=False)
        measure(*raw)  # Compiling is timed apart.
        print_header("Rows", "Background rows", "Seconds", "µs per row", "Peak memory, MB")
        for rows in sorted({BLOCK, MOST_ROWS}):
            with data.open("w") as file:
                file.writelines([",".join(frame) + "\n", *[lines] * (rows // BLOCK)])
            for label, flags in (("1,000", same), ("100,000, the default", ())):
                seconds, memory = measure(*raw, *flags)
                print_row(rows, label, seconds, seconds / rows * 1e6, memory)
        frame[:4000].to_csv(data, index=False)
        measure("batch", model, data, "-o", out)
        print_header(
            "Cores", "Seconds for 4,000 rows, no flags", "Rows a second", "Peak memory, MB"
        )
        for jobs in (1, 2):
            seconds, memory = measure("batch", model, data, "--jobs", jobs, "-o", out)
            print_row(jobs, seconds, 4000 / seconds, memory)
