"""A whole file's ways, found by the workers and written as `batch` writes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, BinaryIO

import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress
from xplain_cli.io.formats import Format, SavedRecord, json_line
from xplain_cli.questions.whatif.answer import FOUND, NONE_EXISTS, NONE_FOUND, WhatIf, as_cell
from xplain_cli.questions.whatif.ways import WayFinder
from xplain_cli.runtime.executors import Executor
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.processes import Processes
from xplain_cli.runtime.scanning import Rows
from xplain_cli.runtime.tasks import ChunkResult

_ROWS_PER_TASK = 8
_COLUMNS = {
    **{"row": int, "id": object, "class": object, "scale": object, "prediction": float},
    **{"status": object, "option": int, "new_prediction": float},
    **{"feature": object, "from": object, "to": object, "contribution": float},
}


@dataclass(frozen=True)
class SearchJob(Job):
    """Its rows are searched, and not explained."""

    finder: WayFinder

    @property
    def _rows_per_task(self) -> int:
        return _ROWS_PER_TASK

    def run(
        self,
        finish: Any,
        only: Array | None = None,
        after: ChunkResult | None = None,
        workers: Executor | None = None,
        background_error: bool = True,
    ) -> Iterator[ChunkResult]:
        latest = after or ChunkResult(None, 0, 0, 0)
        if not self.table.valid_rows:  # An empty answer still has its columns.
            yield replace(latest, result=finish([]))
            return
        workers = workers or (self._keep(Processes(self.cores)) if self.cores > 1 else Executor())
        for chunk in workers.map(
            (self.finder, finish), _search, self._tasks(latest.next_row, only)
        ):
            yield (latest := replace(chunk, rows=latest.rows + chunk.rows))
            progress("Searching", latest.rows, self.table.valid_rows)


def _search(context: tuple[WayFinder, Any], rows: Rows) -> ChunkResult:
    finder, finish = context
    return ChunkResult(finish(finder(rows)), int(rows.numbers[-1]) + 1, len(rows), 0)


def as_table(answers: list[WhatIf]) -> pd.DataFrame:
    """A line for each change of each way. A row with no way has one line, with option 0."""
    lines: list[tuple[Any, ...]] = []
    for each in answers:
        start = (each.row, each.id, each.class_, each.scale, each.prediction, each.status)
        for number, way in enumerate(each.options, start=1):
            changes: list[tuple[Any, ...]] = [
                (c.feature, as_cell(c.old), as_cell(c.new), c.contribution) for c in way.changes
            ]
            lines += [(*start, number, way.prediction, *c) for c in changes or [(None,) * 4]]
        lines += [(*start, 0, *[None] * 5)] * (not each.options)
    return pd.DataFrame(lines, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)


@dataclass(frozen=True)
class WaysFormat(Format):
    def __call__(self, answers: list[Any]) -> Any:
        """A header and lines, followed by the number of rows with each status."""
        counts = [
            sum(each.status == s for each in answers) for s in (FOUND, NONE_EXISTS, NONE_FOUND)
        ]
        if self.suffix == ".jsonl":
            return b"", b"".join(json_line(each.to_json(None)) for each in answers), *counts
        return *self.encode_table(as_table(answers)), *counts

    def read(self, file: BinaryIO, rows: int) -> dict[tuple[int, str], SavedRecord]:
        found = {}
        for row, group in islice(groupby(self._lines(file), itemgetter("row")), rows):
            lines = list(group)
            ends = [way["prediction"] for line in lines for way in line.get("options", ())]
            ends += [line["new_prediction"] for line in lines if line.get("new_prediction")]
            by_place = {str(place): float(size) for place, size in enumerate(ends)}
            found[int(row), ""] = SavedRecord(float(lines[0]["prediction"]), 0.0, 0.0, by_place)
        return found
