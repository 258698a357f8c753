"""The answer to `whatif`: ways to change a row, and what each change contributes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from xplain_cli.core.records import SCHEMA, as_text
from xplain_cli.runtime.selection import Threshold

FOUND, NONE_EXISTS, NONE_FOUND = "found", "none_exists", "none_found"


class Change(NamedTuple):
    feature: str
    old: Any
    new: Any
    contribution: float


class Way(NamedTuple):
    prediction: float  # on the result's scale
    score: float  # `@prediction`, which the threshold refers to
    changes: list[Change]


@dataclass(frozen=True)
class WhatIf:
    row: int
    id: str | None
    class_: str | None
    scale: str
    prediction: float
    score: float
    threshold: Threshold | None
    status: str
    complete: bool  # No better way exists.
    evaluations: int
    nearest: float | None  # the `@prediction` that came closest, if no way was found
    options: list[Way]

    def to_json(self, _top: int | None) -> dict[str, Any]:
        keys = ("feature", "from", "to", "contribution")
        return {
            "schema": SCHEMA,
            "row": self.row,
            "id": self.id,
            "class": self.class_,
            "scale": self.scale,
            "prediction": self.prediction,
            "status": self.status,
            "options": [
                {
                    "prediction": way.prediction,
                    "changes": [dict(zip(keys, each, strict=True)) for each in way.changes],
                }
                for way in self.options
            ],
        }

    def to_frame(self) -> pd.DataFrame:
        lines = [
            (index, way.prediction, name, as_cell(old), as_cell(new), size)
            for index, way in enumerate(self.options, start=1)
            for name, old, new, size in way.changes
        ]
        columns = ["option", "prediction", "feature", "from", "to", "contribution"]
        return pd.DataFrame(lines, columns=columns)


def as_cell(value: Any) -> Any:
    return as_text(value) if isinstance(value, dict) else value
