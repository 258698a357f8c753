"""Run one benchmark, or all, and print Markdown tables. docs/benchmarks.md gives the method."""

import argparse
import importlib
import os
import warnings
from pathlib import Path

NAMES = [
    path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of public tables")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    arguments = parser.parse_args()
    # Every tool gets one core, unless a table says otherwise.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    warnings.simplefilter("ignore")
    for name in arguments.names or NAMES:
        importlib.import_module(f"bench_{name}").main(arguments.tables.resolve())
