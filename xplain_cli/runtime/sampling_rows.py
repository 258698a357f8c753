"""How many rows a question can afford, and which ones it takes.

Costs come from the cost model and never from a clock, so the same input always gets the same rows.
"""

import math
from typing import Literal

import numpy as np

from xplain_cli.core.arrays import IndexArray, by_priority
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import count, option
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import Choice
from xplain_cli.runtime.scanning import Table

_SECONDS_ALLOWED = 60  # on one core, for an answer about a whole file
_FEWEST_ROWS = 50  # A mean over fewer says little, however slow the model is.
_SECONDS_FOR_CHECK = 10  # for a check that must pass before a run, which may take hours
_MOST_ROWS_CHECKED = 5000  # A fault that so many rows do not show is rare.
_SECONDS_FOR_PREVIEW = 1  # for rows that are explained only to word a notice


def rows_for_check(job: Job) -> int:
    """How many rows to explain for a check that comes before the run itself."""
    return int(np.clip(_SECONDS_FOR_CHECK / job.seconds_per_row, _FEWEST_ROWS, _MOST_ROWS_CHECKED))


def rows_for_preview(job: Job) -> int:
    """How many rows can be explained with no wait to speak of. It is at least one."""
    return math.ceil(_SECONDS_FOR_PREVIEW / job.seconds_per_row)


def choose_rows(
    job: Job,
    asked: int | Literal["all"] | None,
    among: IndexArray | None = None,
    seconds: float = 0,
) -> Choice:
    """A seeded sample of the table's rows, or of those whose numbers are `among` some.

    It has as many rows as are `asked` for, or with None as many as are quick. `seconds` is the cost
    of a row, if that is not the cost of explaining it. Rows are drawn in proportion to any weights.
    """
    table = job.table
    table.notice_unweighted(job.options)
    candidates = _rows_that_count(table, among)
    size = asked
    if size is None:
        affordable = _SECONDS_ALLOWED / (seconds or job.seconds_per_row)
        round_number = int(float(f"{affordable:.1g}"))  # one significant digit
        size = max(_FEWEST_ROWS, round_number)
    if size == "all" or size >= candidates.size:
        return candidates
    if asked is None:
        notice(
            f"Explaining a random sample of {size:,} of the {count(candidates.size, 'row')}; "
            f"{option('rows', 'N')} or {option('rows', 'all')} changes that."
        )

    rng = np.random.default_rng(job.options.seed)
    weights = None
    if candidates.weights is None:
        places = np.sort(rng.choice(candidates.size, size, replace=False))
    else:
        places, weights = by_priority(candidates.weights, size, rng)
    if candidates.numbers is None:
        return Choice(_numbers_of_valid_rows(table, places), weights, size, candidates.size)
    return Choice(candidates.numbers[places], weights, size, candidates.size)


def _rows_that_count(table: Table, among: IndexArray | None) -> Choice:
    """All the valid rows, or all those `among` some, except those of weight 0."""
    if table.weights is None:
        return Choice.every_row(table) if among is None else Choice.exactly(among)
    parts = [(rows.numbers, rows.weights_or_ones) for rows in table.chunks(0, among)]
    numbers, weights = map(np.concatenate, zip(*parts, strict=True))
    if not weights.any():
        raise table.weights.all_zero
    has_weight = weights > 0
    size = int(has_weight.sum())
    return Choice(numbers[has_weight], weights[has_weight], size, size)


def _numbers_of_valid_rows(table: Table, places: IndexArray) -> IndexArray:
    """The numbers of the rows that are at these places among the table's valid rows."""
    valid_before_skipped = table.skipped - np.arange(len(table.skipped))
    return np.asarray(places + valid_before_skipped.searchsorted(places, "right"))
