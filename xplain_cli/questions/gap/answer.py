"""The answer to `gap`: each feature's share of the difference in mean prediction."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.records import SCHEMA
from xplain_cli.questions.gap.tables import Shift


class Group(NamedTuple):
    name: str
    rows: int
    mean_prediction: float


class Share(NamedTuple):
    feature: str
    contribution: float
    std_error: float
    population_error: float
    shifts: list[Shift]

    def margin(self, z: float) -> float:
        return z * float(np.hypot(self.std_error, self.population_error))


@dataclass(frozen=True)
class Gap:
    class_: str | None
    scale: str
    groups: tuple[Group, Group]
    shares: list[Share]  # largest first
    tails: list[Share]  # entry t is the sum of `shares[t:]`
    by: str | None = None  # the column whose levels the groups are

    @property
    def gap(self) -> float:
        return self.groups[1].mean_prediction - self.groups[0].mean_prediction

    def largest(self, top: int | None) -> list[Share]:
        """Features past `top` become one last line, so that the total holds."""
        return self.shares if top is None else self.shares[:top] + self.tails[top : top + 1]

    def to_json(self, top: int | None) -> dict[str, Any]:
        keys = Share._fields[:4]
        return {
            "schema": SCHEMA,
            "class": self.class_,
            "scale": self.scale,
            "groups": [group._asdict() for group in self.groups],
            "gap": self.gap,
            "contributions": [dict(zip(keys, s[:4], strict=True)) for s in self.largest(top)],
        }

    def to_frame(self) -> pd.DataFrame:
        a, b = self.groups
        lines = [(a.name, b.name, self.class_, *share[:4]) for share in self.shares]
        return pd.DataFrame(lines, columns=["a", "b", "class", *Share._fields[:4]])
