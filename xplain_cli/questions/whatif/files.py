"""A whole file's ways, as a table and in the formats that `batch` writes."""

from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, BinaryIO

import pandas as pd

from xplain_cli.io.formats import Format, SavedRecord, json_line
from xplain_cli.questions.whatif.answer import FOUND, NONE_EXISTS, NONE_FOUND, WhatIf, as_cell

_COLUMNS = {
    "row": int,
    "id": object,
    "class": object,
    "scale": object,
    "prediction": float,
    "status": object,
    "option": int,
    "new_prediction": float,
    "feature": object,
    "from": object,
    "to": object,
    "contribution": float,
}
_NO_CHANGE = (None, None, None, None)  # for feature, from, to and contribution


def as_table(answers: list[WhatIf]) -> pd.DataFrame:
    """A line for each change of each way. A row with no way has one line, with option 0."""
    lines: list[tuple[Any, ...]] = []
    for answer in answers:
        start = (
            answer.row,
            answer.id,
            answer.class_,
            answer.scale,
            answer.prediction,
            answer.status,
        )
        if not answer.options:
            lines.append((*start, 0, None, *_NO_CHANGE))
        for number, way in enumerate(answer.options, start=1):
            if not way.changes:
                lines.append((*start, number, way.prediction, *_NO_CHANGE))
            for feature, old, new, contribution in way.changes:
                change = (feature, as_cell(old), as_cell(new), contribution)
                lines.append((*start, number, way.prediction, *change))
    return pd.DataFrame(lines, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)


@dataclass(frozen=True)
class WaysFormat(Format):
    """Encodes a chunk's answers for the output file, and reads them back to check a resumed run."""

    def __call__(self, answers: list[Any]) -> Any:
        """The header and the lines, followed by the number of rows with each status."""
        statuses = [answer.status for answer in answers]
        counts = [statuses.count(status) for status in (FOUND, NONE_EXISTS, NONE_FOUND)]
        if self.suffix == ".jsonl":
            return b"", b"".join(json_line(answer.to_json(None)) for answer in answers), *counts
        return *self.encode_table(as_table(answers)), *counts

    def read(self, file: BinaryIO, rows: int) -> dict[tuple[int, str], SavedRecord]:
        """The first `rows` rows of a written file, by (row, ""), since there is only one class.

        The predictions that a row's ways reach stand in for its contributions.
        """
        saved = {}
        for row, group in islice(groupby(self._lines(file), itemgetter("row")), rows):
            lines = list(group)
            # JSON Lines nest the ways under `options`. A table has a line for each change.
            reached = [way["prediction"] for line in lines for way in line.get("options", ())]
            reached += [line["new_prediction"] for line in lines if line.get("new_prediction")]
            by_place = {str(place): float(value) for place, value in enumerate(reached)}
            saved[int(row), ""] = SavedRecord(float(lines[0]["prediction"]), 0.0, 0.0, by_place)
        return saved
