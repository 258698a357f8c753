"""Timing and tables."""

import sys
import time
from pathlib import Path
from statistics import geometric_mean as geometric_mean

XPLAIN = Path(sys.executable).with_name("xplain")


def timed(work):
    """Returns the seconds taken, and the result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def best_of(times, work):
    return min((timed(work) for _ in range(times)), key=lambda outcome: outcome[0])


def in_turns(times, *works):
    """The best seconds for each. Taking turns spreads the machine's slow spells over all."""
    rounds = [[timed(work)[0] for work in works] for _ in range(times)]
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


def figure(number):
    if number is None:
        return "–"
    return f"{number:,.0f}" if 100 <= number < 1e9 else f"{number:.3g}"


def print_row(*cells):
    texts = (cell if isinstance(cell, str) else figure(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
