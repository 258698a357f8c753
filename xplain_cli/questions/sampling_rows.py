"""Which rows a question about a whole file explains."""

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import count, option
from xplain_cli.questions import RowCount
from xplain_cli.runtime.job import Job

_SECONDS_ALLOWED = 60
_FEWEST_ROWS = 50


def choose_rows(job: Job, asked: RowCount) -> Array | None:
    """The numbers of a seeded sample of rows, or None for all. No clock has a say in it."""
    size = asked
    if size is None:
        seconds = sum(engine.seconds_per_row for engine in job.engines)
        size = max(_FEWEST_ROWS, int(float(f"{_SECONDS_ALLOWED / seconds:.1g}")))
    if size == "all" or size >= job.table.valid_rows:
        return None
    if asked is None:
        notice(
            f"Explaining a random sample of {size:,} of the {count(job.table.valid_rows, 'row')}; "
            f"{option('rows', 'N')} or {option('rows', 'all')} changes that."
        )
    rng = np.random.default_rng(job.options.seed)
    places = np.sort(rng.choice(job.table.valid_rows, size, replace=False))
    skipped = job.table.skipped
    return np.asarray(places + np.searchsorted(skipped - np.arange(len(skipped)), places, "right"))
