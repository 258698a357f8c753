"""Reasons as lines of CSV, JSON Lines or Parquet."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

from xplain_cli.core.records import Records
from xplain_cli.io.formats import Format, SavedRecord, json_line
from xplain_cli.questions.reasons.answer import Picker


@dataclass(frozen=True)
class ReasonsFormat(Format):
    """Encodes a chunk's reasons, and counts them."""

    pick: Picker

    @property
    def holds_background_error(self) -> bool:
        return True  # It decides what is a reason, even where it is not written.

    def __call__(self, explanations: list[Records]) -> Any:
        """A header and lines, followed by `Reasons.counts`."""
        reasons = self.pick(explanations)
        if self.suffix == ".jsonl":
            return b"", b"".join(map(json_line, reasons.records())), *reasons.counts()
        frame = reasons.to_frame()
        if self.suffix == ".csv":
            for name in frame.select_dtypes("boolean"):
                frame[name] = frame[name].to_numpy(object, na_value=None)
        return *self.encode_table(frame), *reasons.counts()

    def read(self, file: BinaryIO, rows: int) -> dict[tuple[int, str], SavedRecord]:
        """The first `rows` rows of a written file, by (row, ""), to check a resumed run.

        Their contributions are keyed by the reasons' places, since a table names no feature.
        """
        saved = {}
        for line in islice(self._lines(file), rows):
            if "reasons" in line:  # JSON Lines
                sizes = [reason["contribution"] for reason in line["reasons"]]
                error = max((reason["std_error"] for reason in line["reasons"]), default=0.0)
            else:
                sizes = [line[f"contribution_{place + 1}"] for place in range(self.pick.top)]
                error = 0.0
            by_place = {str(place): float(size) for place, size in enumerate(sizes) if size}
            saved[int(line["row"]), ""] = SavedRecord(
                float(line["prediction"]), 0.0, error, by_place
            )
        return saved
