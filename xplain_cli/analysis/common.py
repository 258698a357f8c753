"""What the whole-file analyses share."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.explanation import SCHEMA
from xplain_cli.feedback import notice
from xplain_cli.runtime.job import Job
from xplain_cli.text import count, option

RowCount = int | Literal["all"] | None
_SECONDS_ALLOWED = 60
_FEWEST_ROWS = 50


@dataclass(frozen=True)
class Setting:
    """What a result was computed for."""

    class_: str | None
    scale: str
    reference: str
    background_rows: int
    background_of: int
    lacks_offset: bool = False

    @classmethod
    def of(cls, job: Job, class_: str | None) -> "Setting":
        engine = job.engine
        sizes = (engine.background_rows, engine.background_of)
        return cls(class_, engine.model.scale, job.options.reference, *sizes, engine.lacks_offset)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "class": self.class_,
            "scale": self.scale,
            "background": {
                "reference": self.reference,
                "rows": self.background_rows,
                "of": self.background_of,
            },
        }


def choose_rows(job: Job, asked: RowCount) -> Array | None:
    """The numbers of a seeded sample of rows, or None for all. No clock has a say in it."""
    size = asked
    if size is None:
        seconds = sum(engine.seconds_per_row for engine in job.engines)
        size = max(_FEWEST_ROWS, int(float(f"{_SECONDS_ALLOWED / seconds:.1g}")))
    if size == "all" or size >= job.valid_rows:
        return None
    if asked is None:
        notice(
            f"Explaining a random sample of {size:,} of the {count(job.valid_rows, 'row')}; "
            f"{option('rows', 'N')} or {option('rows', 'all')} changes that."
        )
    rng = np.random.default_rng(job.options.seed)
    places = np.sort(rng.choice(job.valid_rows, size, replace=False))
    skipped = job.table.skipped
    return np.asarray(places + np.searchsorted(skipped - np.arange(len(skipped)), places, "right"))
