"""A whole file's ways, as a table and in the formats that `batch` writes."""

from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, BinaryIO

import pandas as pd

from xplain_cli.io.formats import Format, SavedRecord, json_line
from xplain_cli.questions.whatif.answer import FOUND, NONE_EXISTS, NONE_FOUND, WhatIf, as_cell

_COLUMNS = {
    **{"row": int, "id": object, "class": object, "scale": object, "prediction": float},
    **{"status": object, "option": int, "new_prediction": float},
    **{"feature": object, "from": object, "to": object, "contribution": float},
}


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
