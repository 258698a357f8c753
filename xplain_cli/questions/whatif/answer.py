"""The answer to `whatif`: ways to change a row, and what each change contributes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from xplain_cli.core.records import SCHEMA, as_text
from xplain_cli.runtime.selection import Threshold

# A row's status.
FOUND = "found"
NONE_EXISTS = "none_exists"  # Every allowed candidate was tried.
NONE_FOUND = "none_found"  # The search was partial, so a way may still exist.


class FeatureChange(NamedTuple):
    """One feature's new value, and its share of the change in the prediction."""

    feature: str
    old: Any
    new: Any
    contribution: float


class Way(NamedTuple):
    """A counterfactual: a set of changes to a row, and the prediction after them."""

    prediction: float  # on the result's scale
    score: float  # `@prediction`, which the threshold refers to
    changes: list[FeatureChange]


@dataclass(frozen=True)
class WhatIf:
    """One row's answer: its present prediction, and the ways to change it."""

    row: int
    id: str | None
    class_: str | None
    scale: str
    prediction: float
    score: float  # as in `Way`
    threshold: Threshold | None
    status: str
    complete: bool  # No better way exists.
    evaluations: int  # the candidates that the search tried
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
                    "changes": [dict(zip(keys, change, strict=True)) for change in way.changes],
                }
                for way in self.options
            ],
        }

    def to_frame(self) -> pd.DataFrame:
        """A line for each change of each way."""
        lines = [
            (index, way.prediction, name, as_cell(old), as_cell(new), size)
            for index, way in enumerate(self.options, start=1)
            for name, old, new, size in way.changes
        ]
        columns = ["option", "prediction", "feature", "from", "to", "contribution"]
        return pd.DataFrame(lines, columns=columns)


def as_cell(value: Any) -> Any:
    """The value for one cell of a table. A group's dict of values becomes text."""
    return as_text(value) if isinstance(value, dict) else value
