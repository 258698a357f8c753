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
        found = self.pick(explanations)
        if self.suffix == ".jsonl":
            return b"", b"".join(map(json_line, found.records())), *found.counts()
        frame = found.to_frame()
        if self.suffix == ".csv":
            for name in frame.select_dtypes("boolean"):
                frame[name] = frame[name].to_numpy(object, na_value=None)
        return *self.encode_table(frame), *found.counts()

    def read(self, file: BinaryIO, rows: int) -> dict[tuple[int, str], SavedRecord]:
        found = {}
        for line in islice(self._lines(file), rows):
            places = [] if "reasons" in line else range(1, self.pick.top + 1)
            sizes = [line[f"contribution_{place}"] for place in places]
            sizes += [each["contribution"] for each in line.get("reasons", ())]
            error = max((each["std_error"] for each in line.get("reasons", ())), default=0.0)
            by_place = {str(place): float(size) for place, size in enumerate(sizes) if size}
            found[int(line["row"]), ""] = SavedRecord(
                float(line["prediction"]), 0.0, error, by_place
            )
        return found
