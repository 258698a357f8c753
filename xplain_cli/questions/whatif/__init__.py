from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xplain_cli.core.options import Options, flag
from xplain_cli.questions import StreamParameters

DEFAULT_WAYS = 3


@dataclass(frozen=True)
class WhatIfParameters(StreamParameters):
    """What if this row were different, and what would have to change?"""

    top: int = flag(DEFAULT_WAYS, "N", "The most options to show for a row.", kind=int)
    set: Sequence[str] | Mapping[str, Any] = flag(
        (), "COL=VALUE", "Give this column a new value.", read=lambda changes: changes
    )
    above: float | None = flag(
        None, "T", "Find changes that take the prediction above T.", kind=float
    )
    below: float | None = flag(
        None, "T", "Find changes that take the prediction below T.", kind=float
    )
    fix: Sequence[str] = flag((), "COL", "Never change this column.")
    allow: Sequence[str] = flag(
        (), "CONDITION", "Change a column only to values such as 'age>=30'."
    )
    only_up: Sequence[str] = flag((), "COL", "This column may only rise.")
    only_down: Sequence[str] = flag((), "COL", "This column may only fall.")
    levels: Sequence[str] | Mapping[str, Sequence[Any]] = flag(
        (),
        "COL=LOW,...,HIGH",
        "The order of a text column's categories.",
        read=lambda orders: orders,
    )

    without = ("method", "error", "confidence", "reference", "all_classes")
    examples = (
        "model.pkl data.csv --row 5 --set age=30",
        "model.pkl data.csv --row 5 --below 0.3 --fix sex",
        "model.pkl data.csv --below 0.3 --only-up age -o ways.csv",
    )

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"command": "whatif"}

    def streams(self, options: Options) -> bool:
        return not options.picks_row and bool(self.output or self.resume or self.scheduler)
