"""JSON Lines, or one JSON array of objects. It is read as the CSV file that it would make."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import Options
from xplain_cli.io.csv_file import CsvSource

# Numbers keep their spelling, so that no id passes through a float.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


class JsonLinesSource(CsvSource):
    def __init__(self, name: str, path: Path, expected: Sequence[str], options: Options) -> None:
        super().__init__(name, path, expected, replace(options, sep=",", skip_rows=0))

    def details(self) -> dict[str, object]:
        return {"format": "JSON Lines"}

    @cached_property
    def _keys(self) -> list[str]:
        """The columns' names: the keys of all the records, since one may leave out its blanks."""
        keys: dict[str, Any] = {}
        for record in self._objects():
            keys.update(record)
        return list(keys)

    def _objects(self) -> Iterator[dict[str, Any]]:
        """Yield the file's objects. A line that starts with "[" is read with all that follow it."""
        lines = super()._lines()
        for number, line in enumerate(lines, start=1):
            text = line.strip()
            if not text:
                continue
            try:
                decoded = _DECODER.decode("".join([line, *lines]) if text[0] == "[" else text)
            except json.JSONDecodeError as error:
                problem = (
                    f"Line {number + error.lineno - 1} of {self.name} is not JSON ({error.msg})"
                )
                raise XplainError(problem, "give one whole object on each line") from None
            for record in decoded if isinstance(decoded, list) else [decoded]:
                if not isinstance(record, dict):
                    problem = f"Line {number} of {self.name} holds something other than objects"
                    raise XplainError(problem, "give an object of columns and values for each row")
                yield record

    def _lines(self) -> Iterator[str]:
        """Yield the lines of the CSV file that the records would make, the header first."""
        rows = ([_text(record.get(key)) for key in self._keys] for record in self._objects())
        line = io.StringIO()
        writer = csv.writer(line)
        for row in chain([self._keys] if self._keys else [], rows):
            writer.writerow(row)
            yield from io.StringIO(line.getvalue(), newline="")
            line.seek(0)
            line.truncate()


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
