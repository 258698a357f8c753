"""Which rows a question about a whole file explains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array, by_priority
from xplain_cli.core.feedback import notice
from xplain_cli.core.records import Records
from xplain_cli.core.text import count, option
from xplain_cli.questions import RowCount
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.scanning import Rows

_SECONDS_ALLOWED = 60
_FEWEST_ROWS = 50


class Choice(NamedTuple):
    """Some of a table's rows. Those of weight 0 do not count at all."""

    numbers: Array | None  # None for all
    weights: Array | None
    size: int
    of: int

    def weighted(self, records: Records) -> Records:
        if self.numbers is None or self.weights is None:
            return records
        return replace(records, _weights=self.weights[self.numbers.searchsorted(records.row)])

    def weighted_rows(self, rows: Rows) -> Rows:
        if self.numbers is None or self.weights is None:
            return rows
        return replace(rows, weights=self.weights[self.numbers.searchsorted(rows.numbers)])


def choose_rows(
    job: Job, asked: RowCount, among: Array | None = None, seconds: float = 0
) -> Choice:
    """A seeded sample of the table's rows, or of those `among` some. No clock has a say in it.

    `seconds` is the cost of a row, if that is not the cost of explaining it.
    """
    table, size, rng = job.table, asked, np.random.default_rng(job.options.seed)
    numbers, weights = among, None
    table.notice_unweighted(job.options)
    if table.weights is not None:
        parts = [(rows.numbers, rows.counts) for rows in table.chunks(0, among)]
        numbers, weights = map(np.concatenate, zip(*parts, strict=True))
        if not weights.any():
            raise table.weights.all_zero
        numbers, weights = numbers[weights > 0], weights[weights > 0]
    rows = table.valid_rows if numbers is None else len(numbers)
    if size is None:
        seconds = seconds or sum(engine.seconds_per_row for engine in job.engines)
        size = max(_FEWEST_ROWS, int(float(f"{_SECONDS_ALLOWED / seconds:.1g}")))
    if size == "all" or size >= rows:
        return Choice(numbers, weights, rows, rows)
    if asked is None:
        notice(
            f"Explaining a random sample of {size:,} of the {count(rows, 'row')}; "
            f"{option('rows', 'N')} or {option('rows', 'all')} changes that."
        )
    if weights is None:
        places = np.sort(rng.choice(rows, size, replace=False))
    else:
        places, weights = by_priority(weights, size, rng)
    if numbers is not None:
        return Choice(numbers[places], weights, size, rows)
    passed = np.searchsorted(table.skipped - np.arange(len(table.skipped)), places, "right")
    return Choice(places + passed, None, size, rows)
